// The entry point: opens the session and handles the page's events. Templates select behaviour with attributes:
//   data-live="PATH"     A region that is fetched again at each poll, or with data-once, once after the page loads.
//   data-feed="PATH"     A list that gains the rows after its newest one at each poll.
//   data-region="ID"     A GET form that updates the element ID.
//   data-outcome="ID"    A POST form whose response is displayed in the element ID.
//   data-confirm="TEXT"  A form that asks for confirmation first.
//   data-draft="KEY"     A form whose typed values are kept under KEY.
//   data-in-place="ID"   A link that keeps the scroll position, or with an ID, scrolls to that element.

import { openSession } from "./api.js";
import { setExpanded } from "./drafts.js";
import { submitForm } from "./forms.js";
import {
  applyFilter,
  cancelScheduledFilter,
  loadPage,
  loadPageFromHistory,
  navigateTo,
  scheduleFilter,
} from "./navigation.js";
import { reportErrors } from "./notifications.js";
import { pollForever } from "./polling.js";
import "./shortcuts.js";

// Null until a session is open.
let projectName = null;

async function startSession() {
  const wasOpen = projectName !== null;
  projectName = (await openSession()) ?? projectName;
  document.getElementById("locked").hidden = projectName !== null;
  if (projectName === null) return;
  document.getElementById("project").textContent = projectName;
  if (!wasOpen) setTimeout(pollForever);
  await loadPage();
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || projectName === null) return;
  event.preventDefault();
  if (link.matches(".skip")) document.querySelector("main").focus();
  else reportErrors(() => navigateTo(link.pathname + link.search, link.dataset.inPlace));
});

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  // The second click of a double click would repeat the action, or hit whatever has moved under the pointer.
  if (button && event.detail > 1) {
    event.preventDefault();
    return;
  }
  const controlledElement = document.getElementById(button?.getAttribute("aria-controls"));
  if (!controlledElement) return;
  setExpanded(controlledElement, controlledElement.hidden);
  controlledElement.querySelector("textarea")?.focus();
});

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.closest("dialog")) return;
  event.preventDefault();
  reportErrors(() => (form.dataset.region ? applyFilter(form) : submitForm(form, event.submitter)));
});

addEventListener("input", ({ target }) => {
  if (target.form?.dataset.region) scheduleFilter(target.form);
});

history.scrollRestoration = "manual";
addEventListener("popstate", () => {
  cancelScheduledFilter();
  // Pasting the dashboard's link into this tab changes only the fragment, which also fires `popstate`.
  const needsSession = location.hash !== "" || projectName === null;
  reportErrors(needsSession ? startSession : loadPageFromHistory);
});

// Another tab has opened this run's link and stored its token.
addEventListener("storage", () => {
  if (projectName === null) reportErrors(startSession);
});

reportErrors(startSession);
