// The Publish page: it keeps the draft and its base version, opens files, and ties each result to the text it is about.

import { Editor } from "./editor.js";
import { follow } from "./updates.js";

const SAVE_MS = 300;
const ONE_VERSION = ["version", "reason", "examples_action", "examples_name", "examples_data"];
const FIELDS = ["name", "base", "base_name", ...ONE_VERSION];

const form = document.getElementById("draft");
const results = document.getElementById("results");
const editor = new Editor(form.elements.schema);
const fields = FIELDS.map((name) => form.elements[name]).filter(Boolean);
// The draft stays in this tab, through a reload or a sign-in, for its author alone. Signing out removes it.
const currentKey = () => `maskwire-draft:${document.querySelector(".me strong").title}:${location.search}`;
let storageKey = currentKey();
const outcome = () => document.getElementById("outcome");

const read = () => ({ schema: editor.text, ...Object.fromEntries(fields.map(({ name, value }) => [name, value])) });
const differs = (draft, ...ignored) => Object.entries(read()).some(([name, value]) => !ignored.includes(name) && draft[name] !== value);
const opened = read();
let [published, sent, sentTo, saving, suggestedName] = [opened];

function write(draft) {
  editor.text = draft.schema;
  for (const field of fields) field.value = draft[field.name] ?? field.value;
}

// Returns false if the browser has no room for the draft.
function save() {
  try {
    sessionStorage.removeItem(storageKey);
    storageKey = currentKey(); // The author may have signed in again with another token.
    // A job that still runs may publish the draft, so the next visit has to see how it ended.
    const job = isEdited() ? undefined : outcome().dataset.source;
    if (differs(published)) sessionStorage.setItem(storageKey, JSON.stringify({ ...read(), job }));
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

// What was sent is now `version`. An earlier version with the same content is no base: the draft has seen more.
function takeVersion(version, isNew) {
  const name = sent.name.trim();
  const base = sent.base_name === name ? sent.base : "";
  if (isNew || version.localeCompare(base, "en", { numeric: true }) > 0) setBase(version, name);
  // The number, the reason and the examples belong to that version, and must not go into the next one.
  for (const field of isNew ? ONE_VERSION : []) {
    if (form.elements[field]?.value === sent[field]) form.elements[field].value = sent[field] = opened[field];
  }
  published = Object.assign(sent, { base: read().base, base_name: read().base_name });
  document.getElementById("restored").hidden = true;
}

function takeResult() {
  const { stored, step } = outcome().dataset;
  if (stored && sent && published !== sent) takeVersion(stored, step !== "none");
  for (const offer of results.querySelectorAll("[data-new-base]")) offer.hidden = false;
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
form.addEventListener("submit", (event) => {
  if (form.ariaBusy) return;
  const action = event.submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  // The second click of a double click would start a second job, whose result would hide that of the first.
  if (action === sentTo && !differs(sent) && outcome().querySelector(".busy")) {
    event.preventDefault();
    return event.stopPropagation();
  }
  [sent, sentTo] = [read(), action];
  // The last result goes at once: it must not stand beside an error, or arrive late and pass for the new one.
  outcome().replaceWith(Object.assign(document.createElement("div"), { id: "outcome" }));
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
  // A name that came from another file follows this one. A name that was typed stays.
  const { name } = form.elements;
  if (!name.value || name.value === suggestedName) {
    name.value = suggestedName = opener.elements.file_name.value.replace(/(\.schema)?\.json$/i, "");
  }
  update();
});

const kept = JSON.parse(sessionStorage.getItem(storageKey));
if (kept) write(kept);
if (kept?.job) {
  sent = read();
  Object.assign(outcome().dataset, { live: 0.4, source: kept.job });
  follow(outcome());
}
document.getElementById("restored").hidden = !kept;
update();
