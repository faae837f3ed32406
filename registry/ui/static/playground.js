// The playground's selection and its wait for the worker, and the upload of a file of cases.

// A string's length counts UTF-16 units, but the registry counts code points, and an emoji is one of those.
function codePointsBefore(container, node, offset) {
  const range = new Range();
  range.selectNodeContents(container);
  const side = range.comparePoint(node, offset);
  if (side < 0) return 0;
  if (side === 0) range.setEnd(node, offset);
  return [...range.toString()].length;
}

// The last selection is remembered, because a tap on a button clears it before the click arrives.
document.addEventListener("selectionchange", () => {
  const marked = document.getElementById("marked");
  const selection = getSelection();
  if (!marked || selection.isCollapsed) return;
  const range = selection.getRangeAt(0);
  const start = codePointsBefore(marked, range.startContainer, range.startOffset);
  const end = codePointsBefore(marked, range.endContainer, range.endOffset);
  if (start === end) return;
  const { elements } = marked.closest("form");
  elements.selection_start.value = start;
  elements.selection_end.value = end;
  for (const button of document.querySelectorAll("button[name=select]")) button.disabled = false;
});

const asked = new WeakSet();

function askAgain() {
  const form = document.getElementById("waiting");
  if (!form || asked.has(form)) return;
  asked.add(form);
  form.requestSubmit();
}

new MutationObserver(askAgain).observe(document.getElementById("main"), { childList: true });

addEventListener("change", ({ target }) => {
  if (!target.matches("[data-upload]")) return;
  const { elements } = target.form;
  const [file] = target.files;
  elements.content.value = "";
  if (!file) return;
  target.setCustomValidity("The file is still being read.");
  const reader = new FileReader();
  reader.onloadend = () => {
    elements.file_name.value = file.name;
    elements.content.value = reader.result?.split(",").pop() ?? "";
    target.setCustomValidity("");
  };
  reader.readAsDataURL(file);
});

// A browser reports no change when the same file is chosen again, even if it has been edited since.
addEventListener("click", ({ target }) => {
  if (target.matches("[data-upload]")) target.value = "";
});
