// The Publish page: it keeps the draft and its base version, opens files, and ties each result to the text it is about.

import { Editor } from "./editor.js";

const SAVE_MS = 300;
const FIELDS = ["name", "version", "reason", "base", "base_name", "examples_action", "examples_name", "examples_data"];

const form = document.getElementById("draft");
const results = document.getElementById("results");
const editor = new Editor(form.elements.schema);
const fields = FIELDS.map((name) => form.elements[name]).filter(Boolean);
// The draft stays in this tab, through a reload or a sign-in. Signing out removes it.
const storageKey = `maskwire-draft:${location.search}`;

const read = () => ({ schema: editor.text, ...Object.fromEntries(fields.map(({ name, value }) => [name, value])) });
const differs = (draft, ...ignored) => Object.entries(read()).some(([name, value]) => !ignored.includes(name) && draft[name] !== value);
const opened = read();
let [published, sent, saving] = [opened];

function write(draft) {
  editor.text = draft.schema;
  for (const field of fields) field.value = draft[field.name] ?? field.value;
}

// Returns false if the browser has no room for the draft.
function save() {
  try {
    sessionStorage.removeItem(storageKey);
    if (differs(published)) sessionStorage.setItem(storageKey, JSON.stringify(read()));
    return true;
  } catch {
    return !differs(published);
  }
}

function setBase(version, name) {
  form.elements.base.value = version;
  form.elements.base_name.value = name;
}

// Whether the form is not what the last result is about. The reason and the base change no verdict that is shown.
const isEdited = () => sent && differs(sent, "reason", "base", "base_name");

function update() {
  const { base, base_name, name } = read();
  const line = document.getElementById("based-on");
  line.textContent = base && base_name === name.trim() ? `Based on ${base}` : "";
  const edited = isEdited();
  if (edited) for (const verdict of results.querySelectorAll(".note.good")) verdict.remove();
  document.getElementById("edited").hidden = !edited;
  clearTimeout(saving);
  saving = setTimeout(save, SAVE_MS);
}

function markResult() {
  const faults = isEdited() ? [] : [...document.querySelectorAll("main :is([data-place], [data-pointer])")];
  editor.mark(faults).forEach((line, index) => Object.assign(faults[index], { textContent: `Line ${line}`, hidden: false }));
  const first = faults.find((each) => each.dataset.severity !== "warning");
  if (first) editor.show(first);
}

function takeResult() {
  const version = document.getElementById("outcome").dataset.published;
  if (version && sent) {
    const name = sent.name.trim();
    published = { ...sent, base: version, base_name: name };
    setBase(version, name);
    document.getElementById("restored").hidden = true;
  }
  markResult();
  update();
}

editor.ace.on("input", () => {
  if (isEdited()) editor.mark([]);
  update();
});
editor.ace.commands.addCommand({ name: "dryRun", bindKey: "Ctrl-Enter|Cmd-Enter", exec: () => form.requestSubmit() });
form.addEventListener("input", update);
form.addEventListener("attached", update);
form.addEventListener("formdata", ({ formData }) => formData.set("schema", editor.text));
form.addEventListener("submit", () => {
  if (form.ariaBusy) return;
  sent = read();
  // The last result goes at once: it must not stand beside an error, or arrive late and pass for the new one.
  document.getElementById("outcome").replaceWith(Object.assign(document.createElement("div"), { id: "outcome" }));
  editor.mark([]);
  update();
});
addEventListener("replaced", ({ target }) => target.id === "outcome" && takeResult());
addEventListener("refused", ({ target }) => target === form && markResult());
addEventListener("beforeunload", (event) => save() || event.preventDefault());

document.getElementById("main").addEventListener("click", ({ target }) => {
  if (target.matches("[data-place], [data-pointer]")) {
    editor.show(target);
    editor.ace.focus();
  } else if (target.dataset.newBase) {
    setBase(target.dataset.newBase, sent.name.trim());
    target.disabled = true;
    update();
  } else if (target.id === "discard") {
    write(opened);
    document.getElementById("restored").hidden = true;
    update();
  }
});

// The registry decodes the file, because a browser takes every file for UTF-8.
const opener = document.getElementById("opener");
opener.addEventListener("attached", () => opener.requestSubmit());
addEventListener("replaced", ({ target }) => {
  if (target.id !== "opened") return;
  editor.text = target.querySelector("textarea").value;
  form.elements.name.value ||= opener.elements.file_name.value.replace(/(\.schema)?\.json$/i, "");
  update();
});

const kept = sessionStorage.getItem(storageKey);
if (kept) write(JSON.parse(kept));
document.getElementById("restored").hidden = !kept;
update();
