// Keyboard shortcuts. Each handler returns true if the browser's default action must be prevented.

addEventListener("keydown", (event) => {
  // During composition, the arrow keys and Enter belong to the input method.
  if (event.isComposing) return;
  const handleKey = event.key === "Enter" ? handleEnterKey : handleNavigationKey;
  if (handleKey(event)) event.preventDefault();
});

// Ignore key repeat, except where Enter only inserts a line break.
function handleEnterKey({ target, repeat, shiftKey, ctrlKey, metaKey }) {
  if (!target.matches("textarea")) return repeat;
  const isSubmit = ctrlKey || metaKey || (target.matches(".line") && !shiftKey);
  if (isSubmit && !repeat) target.form.requestSubmit();
  return isSubmit;
}

function handleNavigationKey({ target, key }) {
  const searchBox = document.querySelector("[type=search]");
  if (key === "/" && searchBox && !target.matches("input, textarea, select")) {
    searchBox.select();
    return true;
  }
  const focusOrder = [...document.querySelectorAll("[type=search], .hit")];
  const direction = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (direction && focusOrder.includes(target)) {
    focusOrder[focusOrder.indexOf(target) + direction]?.focus();
    return true;
  }
  return false;
}
