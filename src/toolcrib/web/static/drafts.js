// Keeps the values typed into each `data-draft` form, by draft key and field name, until the tab is reloaded.

const drafts = new Map();

addEventListener("input", ({ target: { form } }) => {
  if (form?.dataset.draft) drafts.set(form.dataset.draft, new FormData(form));
});

export function restoreDrafts(root) {
  for (const form of root.querySelectorAll("form[data-draft]")) {
    const draft = drafts.get(form.dataset.draft);
    for (const field of form.querySelectorAll("input:not([type=hidden]), select, textarea")) {
      if (!draft?.get(field.name)) continue;
      field.value = draft.get(field.name);
      // Every value that the form would submit must be visible.
      field.closest("details")?.toggleAttribute("open", true);
      if (form.hidden) setExpanded(form, true, root);
    }
  }
}

export function deleteDraft(form) {
  drafts.delete(form.dataset.draft);
}

// Show or hide `element`, and update the button that controls it.
export function setExpanded(element, isExpanded, root = document) {
  element.hidden = !isExpanded;
  root.querySelector(`[aria-controls="${CSS.escape(element.id)}"]`).ariaExpanded = String(isExpanded);
}
