// Loads pages into <main>, and keeps the URL, the title and the scroll position consistent with them.

import { sendRequest } from "./api.js";
import { clearErrorBanner, closeConfirmation, extractNotice, reportErrors, showToast } from "./notifications.js";
import { parseHtml, replacePreservingState, replaceRegion } from "./regions.js";

const FILTER_DEBOUNCE_MS = 90;
const main = document.querySelector("main");
// The scroll position that each URL had when the user left it.
const scrollPositions = new Map();

// The URL of the page on the screen. While another page loads, `location` is already that page's.
export let displayedUrl = new URL(location);
// True from a page request until its response arrives. It stays true after a failure, so that polling retries.
export let isPagePending = false;
// Identifies the latest page request, so that a slow response never replaces a later one.
let latestRequestId = 0;
let filterTimer;

// With `inPlace`, the user's input and scroll position are preserved if the path is unchanged.
export async function loadPage({ inPlace = false, scrollTop = 0 } = {}) {
  const response = await fetchCurrentPage();
  if (!response) return;
  const page = parseHtml(response.html);
  const isSamePage = inPlace && displayedUrl.pathname === location.pathname;
  scrollPositions.set(displayedUrl.href, scrollY);
  displayedUrl = new URL(location);
  replacePreservingState(isSamePage ? main : parseHtml(""), page, () => main.replaceChildren(page));
  updateTitleAndMenu();
  if (!isSamePage) {
    closeConfirmation();
    clearErrorBanner();
    scrollTo(0, scrollTop);
  }
  if (!isSamePage || document.activeElement === document.body) main.focus({ preventScroll: true });
  main.dispatchEvent(new Event("pageload"));
}

// `inPlaceTarget` is the link's `data-in-place` attribute, if it has one.
export async function navigateTo(url, inPlaceTarget) {
  cancelScheduledFilter();
  if (url !== getCurrentPath()) history.pushState(null, "", url);
  await loadPage({ inPlace: inPlaceTarget !== undefined });
  if (inPlaceTarget) document.getElementById(inPlaceTarget)?.scrollIntoView();
}

export function loadPageFromHistory() {
  return loadPage({ scrollTop: scrollPositions.get(location.href) });
}

// Put the fields of a `data-region` form into the URL's query, and update its region.
export async function applyFilter(form) {
  displayedUrl.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", displayedUrl);
  const response = await fetchCurrentPage();
  if (!response) return;
  const region = document.getElementById(form.dataset.region);
  if (response.ok && region) replaceRegion(region, response.html);
  else showToast(extractNotice(response.html));
}

export function scheduleFilter(form) {
  cancelScheduledFilter();
  filterTimer = setTimeout(() => {
    if (form.isConnected) reportErrors(() => applyFilter(form));
  }, FILTER_DEBOUNCE_MS);
}

export function cancelScheduledFilter() {
  clearTimeout(filterTimer);
}

function getCurrentPath() {
  return location.pathname + location.search;
}

// Return `{ok, html}`, or null if the user has requested another page in the meantime.
async function fetchCurrentPage() {
  const requestId = ++latestRequestId;
  isPagePending = true;
  main.ariaBusy = "true";
  try {
    const response = await sendRequest(getCurrentPath());
    const html = await response.text();
    if (requestId !== latestRequestId) return null;
    isPagePending = false;
    return { ok: response.ok, html };
  } finally {
    if (requestId === latestRequestId) main.ariaBusy = "false";
  }
}

function updateTitleAndMenu() {
  const projectName = document.getElementById("project").textContent;
  document.title = [main.querySelector("h1")?.textContent, projectName, "Toolcrib"].filter(Boolean).join(" · ");
  const sectionPath = `/${location.pathname.split("/")[1]}`.replace("/items", "/");
  for (const link of document.querySelectorAll("#menu a")) {
    link.ariaCurrent = link.pathname === sectionPath ? "page" : null;
  }
}
