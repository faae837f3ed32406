// Keyboard shortcuts, copying, previews that follow their form, and reading a file into a form.

const CHORD_MS = 1500;
let chordUntil = 0;

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing || event.defaultPrevented) return;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    target.form.requestSubmit();
  } else if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select, textarea")) {
    return;
  } else if (event.timeStamp < chordUntil) {
    chordUntil = 0;
    document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.click();
  } else if (key === "g") {
    chordUntil = event.timeStamp + CHORD_MS;
  } else if (key === "/") {
    document.querySelector("[data-search]")?.focus();
  } else if (key === "?") {
    document.getElementById("keys")?.togglePopover();
  } else {
    return;
  }
  event.preventDefault();
});

addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  // Without TLS there is no clipboard to write to, and the selection is left for the user to copy.
  getSelection().selectAllChildren(button.previousElementSibling);
  await navigator.clipboard?.writeText(button.previousElementSibling.textContent);
});

addEventListener("change", ({ target }) => target.form?.querySelector("[data-on-change]")?.click());

// A list that depends on another, as versions do on their schema, has no choices until the form is sent.
addEventListener("change", ({ target }) => {
  const dependent = target.dataset.resets && target.form.elements[target.dataset.resets];
  if (dependent) dependent.length = 1;
});

// A draft must not wait for the next person who signs in.
document.getElementById("sign-out")?.addEventListener("submit", () => addEventListener("pagehide", () => sessionStorage.clear()));

// Forms are sent URL-encoded, so a file travels in Base64, in the fields NAME_name and NAME_data.
addEventListener("change", ({ target }) => {
  if (!target.dataset.attachAs || !target.files.length) return;
  const [file] = target.files;
  const [name, data] = ["name", "data"].map((part) => target.form.elements[`${target.dataset.attachAs}_${part}`]);
  const reader = new FileReader();
  reader.onload = () => {
    [name.value, data.value] = [file.name, reader.result.split(",")[1] ?? ""];
    target.value = "";
    target.form.dispatchEvent(new Event("attached"));
  };
  reader.readAsDataURL(file);
});

document.querySelector(".side [aria-current]")?.parentElement.scrollTo({
  left: document.querySelector(".side [aria-current]").offsetLeft - innerWidth / 3,
});
