// Toasts, the confirmation dialog, and the banners for a lost connection and a failed update.

import { OfflineError } from "./api.js";
import { parseHtml } from "./regions.js";

const TEXT_TOAST_MS = 4000;
const ERROR_TOAST_MS = 12000;
const dialog = document.querySelector("dialog");
const errorBanner = document.getElementById("update-error");

// The server answered a periodic update with an error page, which is the `message`.
export class UpdateError extends Error {}

// Run `action`, and show a banner if it fails.
export async function reportErrors(action) {
  try {
    await action();
  } catch (error) {
    // A connection that drops in the middle of a response throws a TypeError.
    if (error instanceof OfflineError || error instanceof TypeError) setOffline(true);
    else if (error instanceof UpdateError) showErrorBanner(extractNotice(error.message));
    else console.error(error);
  }
}

export function setOffline(isOffline) {
  document.getElementById("offline").hidden = !isOffline;
}

export function clearErrorBanner() {
  errorBanner.replaceChildren();
}

function showErrorBanner(notice) {
  setOffline(false);
  if (errorBanner.textContent !== (notice.textContent ?? notice)) errorBanner.replaceChildren(notice);
}

// Return the notice element of an error page, or `html` itself if it has none.
export function extractNotice(html) {
  return parseHtml(html).querySelector(".notice") ?? html;
}

export function showToast(content) {
  const toast = document.createElement("div");
  toast.append(content);
  document.getElementById("toasts").replaceChildren(toast);
  setTimeout(() => toast.remove(), typeof content === "string" ? TEXT_TOAST_MS : ERROR_TOAST_MS);
}

// Resolve to true if the user confirms.
export function requestConfirmation(question, confirmLabel) {
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = confirmLabel;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

export function closeConfirmation() {
  dialog.close();
}
