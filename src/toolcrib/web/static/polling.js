// Periodically updates the live regions, the feeds and the count of pending approval requests.

import { sendRequest } from "./api.js";
import { isPagePending, loadPage } from "./navigation.js";
import { UpdateError, clearErrorBanner, reportErrors, setOffline } from "./notifications.js";
import { getFeedCursor, prependFeedRows, replaceRegion } from "./regions.js";
import { updateTimestamps } from "./timestamps.js";

const POLL_INTERVAL_MS = 1000;
const OFFLINE_TIMEOUT_MS = 5000;
// A response with this many rows may have been cut at the server's page size.
const FULL_BATCH_ROWS = 100;
const main = document.querySelector("main");

main.addEventListener("pageload", () => {
  for (const region of main.querySelectorAll("[data-live][data-once]")) reportErrors(() => updateRegion(region));
});

export async function pollForever() {
  if (!document.hidden) {
    // A suspended server or a broken tunnel accepts a request and never responds.
    const offlineTimer = setTimeout(() => setOffline(true), OFFLINE_TIMEOUT_MS);
    await reportErrors(updatePage);
    clearTimeout(offlineTimer);
    updateTimestamps();
  }
  setTimeout(pollForever, POLL_INTERVAL_MS);
}

export async function updatePendingApprovals() {
  const requestList = document.querySelector("[data-fingerprint]");
  const { count, fingerprint } = JSON.parse(await fetchText("/approvals/pending"));
  document.getElementById("pending-count").textContent = count || "";
  if (!requestList?.isConnected || requestList.dataset.fingerprint === fingerprint || isPagePending) return;
  // Never replace a request that the user may be about to approve.
  if (requestList.querySelector("form")) document.getElementById("list-changed").hidden = false;
  else await loadPage({ inPlace: true });
}

async function updatePage() {
  await updatePendingApprovals();
  if (isPagePending && main.ariaBusy !== "true") await loadPage({ inPlace: true });
  const feedUpdates = [...main.querySelectorAll("[data-feed]")].map(updateFeed);
  const regionUpdates = [...main.querySelectorAll("[data-live]:not([data-once])")].map(updateRegion);
  // Wait for all of them, because a feed that is still loading at the next poll would get its rows twice.
  const results = await Promise.allSettled([...feedUpdates, ...regionUpdates]);
  const failure = results.find(({ status }) => status === "rejected");
  if (failure) throw failure.reason;
  setOffline(false);
  clearErrorBanner();
}

async function updateRegion(region) {
  const html = await fetchText(region.dataset.live);
  const selection = getSelection();
  // Replacing the region would discard a selection, or a click whose button is still down.
  const isInUse = region.matches(":active") || (!selection.isCollapsed && region.contains(selection.anchorNode));
  if (!isInUse) replaceRegion(region, html);
}

async function updateFeed(feed) {
  const path = feed.dataset.feed;
  const separator = path.includes("?") ? "&" : "?";
  const html = await fetchText(`${path}${separator}after=${getFeedCursor(feed)}`);
  if (feed.isConnected && prependFeedRows(feed, html) >= FULL_BATCH_ROWS) await updateFeed(feed);
}

async function fetchText(path) {
  const response = await sendRequest(path);
  if (!response.ok) throw new UpdateError(await response.text());
  return response.text();
}
