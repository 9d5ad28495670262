// Submits POST forms. The server responds with JSON if it changed something, and otherwise with HTML to display.

import { sendRequest } from "./api.js";
import { deleteDraft } from "./drafts.js";
import { displayedUrl, loadPage, navigateTo } from "./navigation.js";
import { extractNotice, requestConfirmation, showToast } from "./notifications.js";
import { updatePendingApprovals } from "./polling.js";
import { parseHtml } from "./regions.js";

// The submission whose response each `.outcome` element displays.
const submissionByOutcome = new WeakMap();

export async function submitForm(form, button) {
  const outcome = document.getElementById(form.dataset.outcome);
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = JSON.stringify(Object.fromEntries(new FormData(form, button)));
  if ((outcome ?? form).ariaBusy === "true") return;
  if (form.dataset.confirm) {
    const isConfirmed = await requestConfirmation(form.dataset.confirm, button?.textContent ?? "Yes");
    if (!isConfirmed) return;
  }
  await sendSubmission({ form, action, body, outcome, pagePath: displayedUrl.pathname });
}

// The user may be on another page when the response arrives. The response must not affect that page.
async function sendSubmission(submission) {
  const { form, action, body, outcome } = submission;
  const busyElement = outcome ?? form;
  busyElement.ariaBusy = "true";
  try {
    const response = await sendRequest(action, { method: "POST", body }).catch((error) => {
      outcome?.replaceChildren();
      showToast("The server did not respond, so this may not have been done.");
      throw error;
    });
    if (response.headers.get("Content-Type") === "application/json") {
      await handleChange(submission, await response.json());
    } else {
      showOutcome(submission, response.ok, await response.text());
    }
  } finally {
    busyElement.ariaBusy = "false";
  }
}

function showOutcome(submission, isSuccess, html) {
  const { outcome } = submission;
  if (!outcome?.isConnected) {
    showToast(isSuccess ? "The call has ended: see Activity" : extractNotice(html));
    return;
  }
  submissionByOutcome.set(outcome, submission);
  outcome.replaceChildren(parseHtml(html));
  outcome.scrollIntoView({ block: "nearest" });
}

async function handleChange({ form, action, pagePath }, { notice, redirect }) {
  // If `form` belongs to an approval request inside an outcome, this is the submission that needed the approval.
  const blockedSubmission = submissionByOutcome.get(form.closest(".outcome"));
  blockedSubmission?.outcome.replaceChildren();
  deleteDraft(form);
  showToast(notice);
  if (pagePath === location.pathname) {
    if (redirect) await navigateTo(redirect);
    else await loadPage({ inPlace: true });
  }
  // Repeat exactly the submission that was approved, whatever its form contains by now.
  if (blockedSubmission && action === "/approvals/approve") await sendSubmission(blockedSubmission);
  await updatePendingApprovals();
}
