// Sends forms and refreshes live parts without leaving the page. The server always returns a whole page, and this
// script takes one element from it by id. So every form also works without scripts, and no markup is built here.

const TIMEOUT_MS = 60_000;
const SLOWEST_MS = 10_000;
const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex]";

const UNREACHABLE = "This page has stopped updating: the registry does not answer. Trying again.";
const SIGNED_OUT = "This page has stopped updating, because you are signed out. Sign in again in another tab.";
const HELD = "There is newer information. The page updates when you close the dialog or clear the selection.";

const turns = new WeakMap();
const fieldsOf = (part) => [...(part?.querySelectorAll("textarea[name], select[name], input[name]:not([type=hidden], [type=file])") ?? [])];

// An input method, as for Chinese, loses its unfinished word if the field is replaced.
let composition;
addEventListener("compositionstart", () => {
  composition = new Promise((resolve) => addEventListener("compositionend", () => setTimeout(resolve), { once: true }));
});

// XMLHttpRequest, as it parses a document without the string-to-markup step that the security policy forbids.
function load(method, address, body) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open(method, address);
    request.responseType = "document";
    request.timeout = TIMEOUT_MS;
    request.onloadend = () => {
      const { status, response, responseURL } = request;
      resolve({ ok: status === 200, status, page: response, url: responseURL });
    };
    request.send(body);
  });
}

function replace(old, fresh) {
  const focused = [...old.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const { textContent, selectionStart, selectionEnd } = document.activeElement;
  old.replaceWith(fresh);
  // Move the focus only to a control with the same text: Enter must not land on a different button that has taken its place.
  const successor = fresh.querySelectorAll(FOCUSABLE)[focused];
  if (successor?.matches("textarea")) {
    successor.focus({ preventScroll: true });
    successor.setSelectionRange(selectionStart, selectionEnd);
  } else if (successor?.textContent === textContent) successor.focus({ preventScroll: true });
  fresh.dispatchEvent(new Event("replaced", { bubbles: true }));
  if (fresh.dataset.live) follow(fresh);
  for (const part of fresh.querySelectorAll("[data-live]")) follow(part);
}

function isInUse(part) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && part.contains(selection.anchorNode);
  return selected || part.matches(":active") || part.querySelector(":popover-open, [aria-busy]");
}

// A page that is not up to date always says why.
function explainDelay(text) {
  const toast = document.getElementById("unreachable");
  if (text && toast.textContent !== text) toast.textContent = text;
  toast.hidden = !text;
}

export async function follow(part) {
  const interval = 1000 * part.dataset.live;
  const shown = part.outerHTML;
  for (let wait = interval; ; ) {
    await new Promise((resolve) => setTimeout(resolve, wait));
    if (!part.isConnected) return;
    if (document.hidden) continue;
    const { ok, page, url } = await load("GET", part.dataset.source ?? location.href);
    const fresh = ok && page?.getElementById(part.id);
    if (!part.isConnected) return;
    if (ok && page?.body.matches(".signed-out") && !part.dataset.source) return location.assign(url);
    const isHeld = fresh && fresh.outerHTML !== shown && isInUse(part);
    explainDelay(!fresh ? (ok && page?.body.matches(".signed-out") ? SIGNED_OUT : UNREACHABLE) : isHeld && HELD);
    wait = Math.max(interval, Math.min(wait * (fresh ? 1.1 : 2), fresh ? 2000 : SLOWEST_MS));
    if (fresh && fresh.outerHTML !== shown && !isHeld) {
      document.getElementById("main").prepend(...part.querySelectorAll(".problem"));
      return replace(part, fresh);
    }
  }
}

function showProblem(form, page) {
  let problem = page?.getElementById("problem");
  if (!problem) {
    problem = Object.assign(document.createElement("p"), { className: "problem note bad", role: "alert" });
    problem.textContent = "The registry did not answer, so this may or may not have happened. Check, then try again.";
  }
  // A form that is only a button has no room for it, and a dialog that was closed meanwhile would hide it.
  const dialog = form.closest("[popover]");
  const isBare = dialog ? !dialog.matches(":popover-open") : !form.querySelector("label");
  (isBare ? document.getElementById("main") : form).prepend(problem);
  problem.scrollIntoView({ block: "nearest" });
  form.dispatchEvent(new Event("refused", { bubbles: true }));
}

// A verdict is about the text that was sent, and must not stand beside another.
function dropVerdict(part) {
  part?.querySelector("[data-verdict]")?.remove();
}

addEventListener("input", ({ target }) => dropVerdict(document.getElementById(target.form?.dataset.swap)));

// Copies into the answer what was typed while the request ran. `before` has each field's value at its start.
function keepTyped(before, fresh) {
  for (const [field, value] of before) {
    const successor = field.value !== value && fieldsOf(fresh).find(({ name }) => name === field.name);
    if (!successor) continue;
    successor.value = field.value;
    dropVerdict(fresh);
  }
}

// After a new sign-in in another tab, this page's forms take the new proof. If it is the same person with the same role
// and team, the request is sent again. It was refused before it changed anything.
async function post(address, body) {
  const answer = await load("POST", address, body);
  const proof = answer.page?.querySelector("#sign-out [name=proof]")?.value;
  if (answer.status !== 403 || !proof || proof === body.get("proof")) return answer;
  for (const field of document.querySelectorAll("[name=proof]")) field.value = proof;
  const [was, is] = [document, answer.page].map((page) => page.querySelector(".me p"));
  const isSame = was?.textContent === is.textContent;
  was?.replaceWith(is);
  body.set("proof", proof);
  return isSame ? load("POST", address, body) : answer;
}

addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  // Ignore a second click. An automatic preview does not count as a click, and is replaced by the next request.
  if (form.ariaBusy) return;
  const turn = Symbol();
  turns.set(form, turn);
  const address = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, submitter));
  if (!submitter?.matches("[data-on-change]")) form.ariaBusy = "true";
  const before = fieldsOf(document.getElementById(form.dataset.swap)).map((field) => [field, field.value]);
  const { ok, page, url } = await post(address, body);
  await composition;
  // A form that has left the page was replaced by a newer answer.
  if (turns.get(form) !== turn || !form.isConnected) return;
  form.ariaBusy = null;
  for (const earlier of document.querySelectorAll(".problem")) earlier.remove();
  const fresh = ok && page?.getElementById(form.dataset.swap);
  if (!ok) {
    dropVerdict(document.getElementById(form.dataset.swap));
    showProblem(form, page);
  } else if (!fresh) location.assign(url);
  else {
    keepTyped(before, fresh);
    replace(document.getElementById(fresh.id), fresh);
    if (!submitter?.matches("[data-on-change]")) fresh.querySelector(".note")?.scrollIntoView({ block: "nearest" });
  }
});

// A dialog's error goes away with the dialog.
addEventListener("beforetoggle", ({ target }) => target.querySelector(".problem")?.remove(), true);

for (const part of document.querySelectorAll("[data-live]")) follow(part);

// A notice is for this visit, and not for a reload or a shared link.
const address = new URL(location);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}
