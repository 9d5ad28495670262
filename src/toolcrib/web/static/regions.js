// Inserts the server's HTML into the page, and preserves the user's input, focus and scroll positions.

import { restoreDrafts } from "./drafts.js";
import { updateTimestamps } from "./timestamps.js";

// Must match `_MAX_FEED_ROWS` in web/pages/activity.py.
const MAX_FEED_ROWS = 500;
const FOCUSABLE_SELECTOR = "a, button, summary, input, select, textarea";
// The HTML that each region had when it arrived from the server.
const sourceHtmlByRegion = new WeakMap();

export function parseHtml(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// Replace `region` with the element of the same id in `html`, unless that is unchanged.
export function replaceRegion(region, html) {
  const newRegion = parseHtml(html).getElementById(region.id);
  if (!newRegion || !region.isConnected || sourceHtmlByRegion.get(region) === newRegion.outerHTML) return;
  sourceHtmlByRegion.set(newRegion, newRegion.outerHTML);
  replacePreservingState(region, newRegion, () => region.replaceWith(newRegion));
}

// Call `replace`, and move expanded sections, drafts, form results and the focus from `oldRoot` to `newRoot`.
export function replacePreservingState(oldRoot, newRoot, replace) {
  const findCounterpart = (element) => newRoot.querySelector(`#${CSS.escape(element.id)}`);
  const elementToFocus = findElementToFocus(oldRoot, newRoot);
  const scrollPositions = [...oldRoot.querySelectorAll("pre[id]")].map((pre) => [findCounterpart(pre), pre.scrollTop]);
  for (const details of oldRoot.querySelectorAll("details[id]")) {
    findCounterpart(details)?.toggleAttribute("open", details.open);
  }
  // Move the element itself, because a running call will write its result into it.
  // An approval request is not moved, because it may have been answered.
  for (const outcome of oldRoot.querySelectorAll(".outcome:not(:has(.request))")) {
    findCounterpart(outcome)?.replaceWith(outcome);
  }
  restoreDrafts(newRoot);
  markUnreadRequests(oldRoot, newRoot);
  replace();
  for (const [pre, scrollTop] of scrollPositions) pre?.scrollTo(0, scrollTop);
  elementToFocus?.focus({ preventScroll: true });
  updateTimestamps();
}

function findElementToFocus(oldRoot, newRoot) {
  if (!oldRoot.contains(document.activeElement)) return undefined;
  const focusKey = getFocusKey(document.activeElement);
  if (!focusKey) return undefined;
  return [...newRoot.querySelectorAll(FOCUSABLE_SELECTOR)].find((element) => getFocusKey(element) === focusKey);
}

function getFocusKey(element) {
  return element.id || element.getAttribute("href") || element.closest("details")?.id;
}

// A user who has read several approval requests must not mistake a changed one for the one that they read.
function markUnreadRequests(oldRoot, newRoot) {
  const oldCards = [...oldRoot.querySelectorAll("[data-request]")];
  if (oldCards.length === 0) return;
  const readIds = oldCards.filter((card) => card.querySelector(".unread").hidden).map((card) => card.dataset.request);
  for (const card of newRoot.querySelectorAll("[data-request]")) {
    card.querySelector(".unread").hidden = readIds.includes(card.dataset.request);
  }
}

// Rows are numbered, newest first. The top row is the only cursor, so the cursor always agrees with the display.
export function getFeedCursor(feed) {
  return feed.firstElementChild?.dataset.number ?? 0;
}

// Add the rows in `html` to the top of `feed`, and return their count.
export function prependFeedRows(feed, html) {
  const rows = [...parseHtml(html).children];
  for (const row of rows) row.classList.add("new-row");
  feed.prepend(...rows);
  while (feed.children.length > MAX_FEED_ROWS) feed.lastElementChild.remove();
  const olderLink = document.querySelector("[data-older]");
  if (olderLink && feed.children.length === MAX_FEED_ROWS) {
    const url = new URL(olderLink.href);
    url.searchParams.set("before", feed.lastElementChild.dataset.number);
    olderLink.href = url;
    olderLink.hidden = false;
  }
  return rows.length;
}
