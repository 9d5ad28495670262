// Authenticated requests to the server. web/auth.py explains the token, the reconnect key and the proof.

let sessionToken;
let expectedProof;
// Kept in memory only, because a program that later listens on this port can read the browser's storage.
let reconnectKey;

// The server cannot be reached, or the response did not come from it.
export class OfflineError extends Error {}

// Return the project's name, or null if neither the URL nor the browser's storage has this run's token.
export async function openSession() {
  const urlToken = /^#token=([\w-]+)$/.exec(location.hash)?.[1];
  if (urlToken) history.replaceState(null, "", location.pathname + location.search);
  for (const candidateToken of [urlToken, localStorage.getItem("token")].filter(Boolean)) {
    const response = await fetchWithToken("/session", candidateToken, { method: "POST" });
    if (response.ok) {
      const session = await response.json();
      storeSession(session, response.headers.get("Toolcrib-Proof"));
      return session.project;
    }
  }
  return null;
}

// Return the response if it carries our server's proof, and otherwise throw `OfflineError`.
export async function sendRequest(path, options) {
  const initialProof = expectedProof;
  const response = await fetchWithToken(path, sessionToken, options);
  if (response.headers.get("Toolcrib-Proof") === initialProof) return response;
  const runId = response.headers.get("Toolcrib-Run");
  if (response.status === 401 && runId) {
    // A concurrent request may already have reconnected.
    if (expectedProof === initialProof) await reconnectSession(runId);
    const retryProof = expectedProof;
    const retryResponse = await fetchWithToken(path, sessionToken, options);
    if (retryResponse.headers.get("Toolcrib-Proof") === retryProof) return retryResponse;
  }
  throw new OfflineError();
}

// Exchange the reconnect key of an earlier run for the token and key of the run `runId`.
async function reconnectSession(runId) {
  const [credential, reconnectProof] = await Promise.all([
    deriveSecret(reconnectKey, `token ${runId}`),
    deriveSecret(reconnectKey, `proof ${runId}`),
  ]);
  const response = await fetchWithToken("/session", credential, { method: "POST" });
  if (response.headers.get("Toolcrib-Proof") !== reconnectProof) throw new OfflineError();
  const session = await response.json();
  storeSession(session, await deriveSecret(session.key, `proof ${runId}`));
}

function storeSession(session, proof) {
  reconnectKey = session.key;
  sessionToken = session.token;
  expectedProof = proof;
  localStorage.setItem("token", sessionToken);
}

async function fetchWithToken(path, token, options) {
  try {
    return await fetch(`/ui${path}`, { ...options, redirect: "error", headers: { Authorization: `Bearer ${token}` } });
  } catch {
    throw new OfflineError();
  }
}

// Must match `_derive_secret` in web/auth.py.
async function deriveSecret(key, purpose) {
  const encoder = new TextEncoder();
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const hmacKey = await crypto.subtle.importKey("raw", encoder.encode(key), algorithm, false, ["sign"]);
  const signature = new Uint8Array(await crypto.subtle.sign("HMAC", hmacKey, encoder.encode(purpose)));
  return Array.from(signature, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
