"""Changes one keyword in an author's JSON or YAML file, and keeps its layout, comments and encoding."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from compiler_worker.sources.reading import is_json, strict_json, without_fence
from maskwire.jsontools import jsontext
from maskwire.jsontools.editing import rewrite_json
from maskwire.jsontools.pointers import join_pointer, split_pointer, with_value
from maskwire.system.text_files import open_text


def edit_file(path: Path, encoding: str | None, pointer: str, keyword: str, value: Any) -> None:
    """Sets a keyword of the object at `pointer`. If the value is a list, it is the old one with one more item."""
    opened = open_text(io.BytesIO(path.read_bytes()), path, encoding, quiet=True)
    text = opened.read()
    mark, text = "\ufeff" * text.startswith("\ufeff"), text.removeprefix("\ufeff")
    inner = without_fence(text)
    start, end, new = (_json_edit if is_json(path, inner) else _yaml_edit)(inner, pointer, keyword, value)
    new = re.sub(r" *\r?\n", "\r\n" if "\r\n" in text else "\n", new)
    path.write_bytes((mark + text[:start] + new + text[end:]).encode(opened.encoding, "backslashreplace"))


def _json_edit(text: str, pointer: str, keyword: str, value: Any) -> tuple[int, int, str]:
    # Comments become spaces, so the one part that differs has the same offsets in the author's text.
    old = strict_json(text)
    new = rewrite_json(old, with_value(jsontext.loads(old), join_pointer(pointer, keyword), value))
    start = _shared(old, new)
    tail = _shared(old[start:][::-1], new[start:][::-1])
    return start, len(old) - tail, new[start : len(new) - tail]


def _shared(old: str, new: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _yaml_edit(text: str, pointer: str, keyword: str, value: Any) -> tuple[int, int, str]:
    # Any other document of a schema's file is empty, as after a last "---".
    node = next(each for each in YAML(typ="safe", pure=True).compose_all(text) if each.id != "scalar")
    for step in split_pointer(pointer):
        node = node.value[int(step)] if node.id == "sequence" else _members(node)[step]
    if (old := _members(node).get(keyword)) is None:
        member = f"{keyword}: {jsontext.dumps(value)}"
        if not node.value:
            return node.end_mark.index - 1, node.end_mark.index - 1, member
        first = node.value[0][0].start_mark
        return first.index, first.index, member + (", " if node.flow_style else "\n" + " " * first.column)
    if not isinstance(value, list):
        return old.start_mark.index, old.end_mark.index, jsontext.dumps(value)
    last, item = old.value[-1], jsontext.dumps(value[-1])
    if old.flow_style:
        return last.end_mark.index, last.end_mark.index, f", {item}"
    end = next(re.compile(r"\r?\n|\Z").finditer(text, last.end_mark.index)).start()
    dash = text.rindex("-", 0, last.start_mark.index)
    column = dash - text.rfind("\n", 0, dash) - 1
    return end, end, f"\n{' ' * column}- {item}"


def _members(node: Any) -> dict[str, Any]:
    return {key.value: value for key, value in node.value}
