// Draws the server's answer. Every text from a schema or a model goes in as a text node, never as markup.
const SMALLEST_SCALE = 0.65;
const editor = acquireVsCodeApi();
const [box, verdict, graph] = ["text", "verdict", "graph"].map((id) => document.getElementById(id));

const maker = (namespace) => (name, attributes, ...children) => {
  const element = document.createElementNS(namespace, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children.filter(Boolean));
  return element;
};
const html = maker("http://www.w3.org/1999/xhtml");
const svg = maker("http://www.w3.org/2000/svg");
const code = (text) => html("code", {}, text);

function describe({ explanation: found, place, name }) {
  const reason = found.reason ?? found.deferred;
  const lines = name ? [html("p", { class: "legend" }, "The schema ", code(name))] : [];
  if (found.reason) lines.push(html("pre", {}, found.accepted, html("mark", {}, found.refused)));
  if (reason) {
    const link = place && html("a", { href: "#" }, `${place.path.split("/").pop()}, line ${place.line}`);
    link?.addEventListener("click", () => editor.postMessage({ place }));
    const outcome = html("b", { class: "refused" }, found.reason ? "Forbidden by " : "Refused after generation by ");
    const where = ` at ${reason.pointer || "the root"}: ${reason.message}. `;
    lines.push(html("p", {}, outcome, code(reason.keyword), where, link));
  } else if (found.accepted) {
    const outcome = found.is_complete ? "Allowed, and complete." : "Allowed so far.";
    lines.push(html("p", {}, html("b", { class: "allowed" }, outcome)));
  }
  if (found.completion) {
    const lead = found.accepted ? "The shortest allowed ending: " : "The shortest document: ";
    lines.push(html("p", {}, lead, code(found.completion)));
  }
  return lines;
}

function draw({ boxes, links, width, height, box_width, is_whole }) {
  const optional = (required) => (required ? "" : "optional");
  const node = ({ x, y, mark, label, lines, rows, middles, height }) =>
    svg(
      "g",
      { class: mark, transform: `translate(${x} ${y})` },
      svg("title", {}, label),
      svg("rect", { width: box_width, height, rx: 5 }),
      ...lines.map((line, index) => svg("text", { class: "label", x: 12, y: 15 + 18 * index }, line)),
      ...rows.map(([name, required], row) => svg("text", { class: optional(required), x: 12, y: middles[row] }, name)),
    );
  const paths = links.map((link) => svg("path", { class: optional(link.required), d: link.path }));
  const legend = "The text ends in the bold state, and has passed the tinted ones. Dashed lines are optional.";
  const attributes = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The automaton" };
  const picture = svg("svg", attributes, ...paths, ...boxes.map(node));
  picture.style.width = `clamp(${SMALLEST_SCALE * width}px, 100%, ${width}px)`;
  return [
    html("p", { class: "legend" }, legend, !is_whole && " Only the states nearest the start are shown."),
    html("div", { class: "scrolled" }, picture),
  ];
}

addEventListener("message", ({ data: { text, answer } }) => {
  if (!answer) {
    box.value = text;
    box.focus();
    return;
  }
  graph.classList.toggle("stale", Boolean(answer.error));
  if (answer.error) {
    verdict.replaceChildren(html("p", { class: "refused" }, answer.error));
  } else {
    verdict.replaceChildren(...describe(answer));
    graph.replaceChildren(...draw(answer.drawing));
    graph.querySelector(".current")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
});
box.addEventListener("input", () => editor.postMessage({ text: box.value }));
editor.postMessage({ ready: true });
