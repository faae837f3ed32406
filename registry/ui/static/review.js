// The review page's keys. Each presses the control that names it in aria-keyshortcuts.

const press = (key) => document.querySelector(`#review [aria-keyshortcuts="${CSS.escape(key)}"]`)?.click();

addEventListener("keydown", (event) => {
  const { key, target } = event;
  // A key that is held down must not judge cases that no one has seen.
  if (event.defaultPrevented || event.repeat || event.isComposing || document.querySelector(":popover-open")) return;
  const isTyping = target.matches("input, select, textarea");
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    target.blur();
    press("a");
  } else if (key === "Escape" && isTyping) {
    target.blur();
  } else if (isTyping || event.ctrlKey || event.metaKey || event.altKey) {
    return;
  } else if (key === "e") {
    const row = document.querySelector(".value:has(.badge.warn)") ?? document.querySelector(".value");
    const control = row?.querySelector("input, select, textarea, button");
    control?.focus();
    control?.select?.();
  } else {
    return press(key);
  }
  event.preventDefault();
});
