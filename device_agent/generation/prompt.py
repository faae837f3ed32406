"""Builds the prompt for values that the model writes. The masks enforce the shape, but only the prompt gives meaning.

It shows no example, because small models copy values from examples. The user's text comes last, so that all before it
stays in llama.cpp's cache from one request to the next.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from maskwire import Grammar
from maskwire.inspection.fields import SchemaField
from maskwire.jsontools import jsontext
from maskwire.settings import Settings

MAX_FIELDS_SIZE = 4000  # characters; a larger schema loses its deepest fields first
MAX_DESCRIPTION_SIZE = 300
MAX_CHOICES = 24

Prompt = str | Sequence[Mapping[str, str]]

_INSTRUCTION = (
    "Fill in the fields from the text and answer in JSON. Copy names and numbers exactly. "
    "Use null for anything that the text does not say."
)
_BOXES = {
    "bbox_xyxy_norm": "a box [x1, y1, x2, y2] in fractions from 0 to 1, with x1 < x2 and y1 < y2",
    "bbox_xyxy": "a box [x1, y1, x2, y2] in whole numbers, with x1 < x2 and y1 < y2",
}


def build_messages(grammar: Grammar, text: str, instructions: str = "", *, system_role: bool) -> list[dict[str, str]]:
    """Returns the messages that ask for a document. Without `system_role`, the user gives the instruction."""
    if grammar.schema is None:
        return [{"role": "user", "content": text}]
    outline = _SchemaOutline(grammar.schema, grammar.references)
    if fields := outline.fields():
        task, text = _INSTRUCTION, "\n".join(filter(None, ["Fields:", outline.summary(), fields, f"\nText: {text}"]))
    else:
        task = f"Answer in JSON. {outline.answer()}".strip()
    guidance = "\n\n".join(filter(None, [task, Settings.of(grammar.schema).instructions, instructions]))
    return normalize_conversation([{"role": "user", "content": text}], guidance, system_role=system_role)


def describe_schema(grammar: Grammar) -> str:
    """Describes the schema in words, for a conversation's instructions. Returns "" for a regex or choices."""
    if grammar.schema is None:
        return ""
    outline = _SchemaOutline(grammar.schema, grammar.references)
    if fields := outline.fields():
        lines = [outline.summary(), "Answer in JSON, with these fields:", fields]
    else:
        lines = [f"Answer in JSON. {outline.answer()}".strip()]
    return "\n".join(filter(None, [Settings.of(grammar.schema).instructions, *lines]))


def describe_fields(grammar: Grammar) -> str:
    """Returns one line for each field, with its type and description."""
    return _SchemaOutline(grammar.schema, grammar.references).fields()


def normalize_conversation(
    messages: Sequence[Mapping[str, str]], guidance: str, *, system_role: bool
) -> list[dict[str, str]]:
    """Returns `messages` in a form that every template accepts: instructions, then user and assistant in turns."""
    instructions = [message["content"] for message in messages if message["role"] == "system"]
    opening = {
        "role": "system" if system_role else "user",
        "content": "\n\n".join(filter(None, [*instructions, guidance])),
    }
    turns = [opening] if opening["content"] else []
    for message in messages:
        if message["role"] == "system":
            continue
        if turns and turns[-1]["role"] == message["role"]:
            turns[-1]["content"] += f"\n\n{message['content']}"
        else:
            turns.append({"role": message["role"], "content": message["content"]})
    first = int(bool(turns) and turns[0]["role"] == "system")
    if not turns[first:] or turns[first]["role"] != "user":  # as when an application opens with a greeting
        turns.insert(first, {"role": "user", "content": ""})
    return turns


class _SchemaOutline:
    """Summarises a schema for the model. It need not be complete, so it skips what it cannot resolve."""

    def __init__(self, schema: Any, references: Mapping[str, Any]) -> None:
        self._root = SchemaField.root(schema, references)

    def summary(self) -> str:
        return _meaning(self._root, _text(self._root, "description"))

    def answer(self) -> str:
        types, meaning = self._types(self._root), self.summary() or _text(self._root, "title")
        return " ".join(filter(None, [types and f"The answer is of type {types}.", meaning]))

    def fields(self) -> str:
        """Lists the fields in the schema's order. The walk is breadth first, so the size limit cuts the deepest."""
        lines: dict[tuple[int, ...], str] = {}
        queue: deque[Any] = deque([((), "", self._root, frozenset())])
        size = 0
        while queue and size < MAX_FIELDS_SIZE:
            place, path, field, above = queue.popleft()
            members = field.declared_children(above)
            above |= set(map(id, field.schemas))
            for index, (name, child) in enumerate(members):
                child_path = f"{path}[]" if name is None else f"{path}.{name}".removeprefix("" if path else ".")
                line = "" if name is None else self._line(child_path, child)
                if (size := size + len(line) + 1) > MAX_FIELDS_SIZE:
                    break
                lines[(*place, index)] = line
                queue.append(((*place, index), child_path, child, above))
        return "\n".join(line for _, line in sorted(lines.items()) if line)

    def _line(self, path: str, field: SchemaField) -> str:
        types, meaning = self._types(field), _meaning(field, _text(field, "description") or _text(field, "title"))
        return f"- {path}" + (f" ({types})" if types else "") + (f": {meaning}" if meaning else "")

    def _types(self, field: SchemaField, *, with_items: bool = True) -> str:
        types: list[str] = []
        for part in field.schemas:
            if box := _BOXES.get(str(part.get("format"))):
                types += [box if kind == "array" else str(kind) for kind in _list(part.get("type", "array"))]
                continue
            if choices := [part["const"]] if "const" in part else _list(part.get("enum")):
                types += (jsontext.dumps(choice)[:MAX_DESCRIPTION_SIZE] for choice in choices[: MAX_CHOICES + 1])
                continue
            for kind in map(str, _list(part.get("type"))):
                if kind == "array" and with_items:
                    items = self._types(field.items, with_items=False)
                    kind = f"array of {items}" if items else kind
                types.append(f"{part['format']} string" if kind == "string" and "format" in part else kind)
        if types and any(part.get(name) is True for part in field.schemas for name in ("nullable", "x-nullable")):
            types.append("null")
        types = list(dict.fromkeys(types))
        return " | ".join(types[:MAX_CHOICES] + ["..."] * (len(types) > MAX_CHOICES))


def _meaning(field: SchemaField, description: str) -> str:
    """Returns the description, followed by the rule for timed segments if the field has one."""
    for part in field.schemas:
        if (settings := part.get("timed_segments", False)) is not False:
            names = settings if isinstance(settings, dict) else {}
            start, end = (names.get(role, role) for role in ("start", "end"))
            order = f"segments in order of time, each with {start} < {end}, and none overlapping"
            return f"{description}; {order}" if description else order
    return description


def _text(field: SchemaField, keyword: str) -> str:
    texts = (part[keyword] for part in field.schemas if isinstance(part.get(keyword), str))
    return " ".join(next(texts, "").split())[:MAX_DESCRIPTION_SIZE]


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
