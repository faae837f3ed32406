// Puts the Ace editor in the place of a text area, and marks places in its JSON.

// Ace empties elements through innerHTML. This policy lets it do that, and still refuses all markup.
globalThis.trustedTypes?.createPolicy("default", { createHTML: (markup) => (markup === "" ? "" : null) });
ace.config.set("useStrictCSP", true);

const LEXEME = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s"{}[\],:]+/g;

// Maps the JSON Pointer of each member and item to the offsets of its key, or of its first lexeme.
function findPlaces(text) {
  const places = new Map();
  const levels = [];
  let pointer = "";
  for (const { 0: lexeme, index } of text.matchAll(LEXEME)) {
    const level = levels.at(-1);
    if (lexeme === "}" || lexeme === "]") levels.pop();
    else if (lexeme === ",") level.next = true;
    else if (lexeme !== ":") {
      if (level?.next) {
        const step = level.isList ? level.items++ : JSON.parse(lexeme).replaceAll("~", "~0").replaceAll("/", "~1");
        [pointer, level.next] = [`${level.pointer}/${step}`, false];
      }
      if (!places.has(pointer)) places.set(pointer, [index, index + lexeme.length]);
      if (lexeme === "{" || lexeme === "[") levels.push({ pointer, isList: lexeme === "[", items: 0, next: true });
    }
  }
  return places;
}

export class Editor {
  #markers = [];
  #ranges = new WeakMap();

  constructor(area) {
    const box = Object.assign(document.createElement("div"), { id: "editor" });
    const label = area.labels[0];
    area.after(box);
    this.ace = ace.edit(box, {
      value: area.value,
      useWorker: false,
      mode: "ace/mode/json",
      theme: { cssClass: "ace-maskwire" },
      placeholder: area.placeholder,
      tabSize: 2,
      wrap: true,
      newLineMode: "unix",
      showPrintMargin: false,
      enableKeyboardAccessibility: true,
    });
    // These load more scripts, or are the browser's own keys.
    this.ace.commands.removeCommands(["showSettingsMenu", "openCommandPalette", "gotoline"]);
    const input = this.ace.textInput.getElement();
    input.id = label.htmlFor = "editor-input";
    input.setAttribute("aria-labelledby", label.id);
    [area.hidden, area.required] = [true, false];
  }

  get text() {
    return this.ace.getValue();
  }

  set text(text) {
    this.ace.setValue(text, -1);
  }

  // Marks the place that each element names: data-place is LINE:COLUMN, and data-pointer is a JSON Pointer.
  mark(elements) {
    const { session } = this.ace;
    for (const marker of this.#markers.splice(0)) session.removeMarker(marker);
    const places = elements.some((each) => "pointer" in each.dataset) && findPlaces(this.text);
    const annotations = elements.map((element) => {
      const range = "pointer" in element.dataset ? this.#atPointer(places, element.dataset.pointer) : this.#at(element.dataset.place);
      const type = element.dataset.severity ?? "error";
      this.#ranges.set(element, range);
      this.#markers.push(session.addMarker(range, `fault ${type}`, "text"));
      return { ...range.start, type, text: element.dataset.message };
    });
    session.setAnnotations(annotations);
    return annotations.map(({ row }) => row + 1);
  }

  show(element) {
    const { start } = this.#ranges.get(element);
    this.ace.gotoLine(start.row + 1, start.column, false);
    this.ace.centerSelection();
  }

  // What was removed is marked at the part that held it.
  #atPointer(places, pointer) {
    while (!places.has(pointer)) pointer = pointer.slice(0, pointer.lastIndexOf("/"));
    return ace.Range.fromPoints(...places.get(pointer).map((offset) => this.ace.session.doc.indexToPosition(offset)));
  }

  // The registry counts code points, and the editor counts UTF-16 units.
  #at(place) {
    const [row, characters] = place.split(":").map((number) => number - 1);
    const column = [...this.ace.session.getLine(row)].slice(0, characters).join("").length;
    return new ace.Range(row, column, row, column + 1);
  }
}
