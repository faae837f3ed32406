"""Offers the edits that mend a problem. Each keeps the rest of the author's text as it is."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import respace
from maskwire.jsontools.pointers import join_pointer
from maskwire.settings import SETTINGS_KEY
from maskwire_cli.lsp.completion import SETTINGS, setting_path, spelt
from maskwire_cli.lsp.outline import OutlineNode, TextSpan
from maskwire_cli.lsp.text import EditorText
from maskwire_cli.project.problems import SchemaProblem

TextChange = tuple[TextSpan, str]
_Fix = tuple[str, list[TextChange]]
_ADDITIONS = {"unbounded-string": ("maxLength", 200), "open-object": ("additionalProperties", False)}
_BOUNDS = (("minimum", "maximum"), ("minLength", "maxLength"), ("minItems", "maxItems"))


def quick_fixes(problem: SchemaProblem, node: OutlineNode, text: EditorText) -> Iterator[_Fix]:
    """Yields the title and the changes of each fix for a problem at `node`."""
    message, nodes = problem.message, text.outline.nodes
    if meant := re.search(r"""did you mean (["'])(.+)\1\?$""", message):
        yield from _replace(node.key or node.value, [meant[2]], text)
    elif (path := setting_path(node.pointer)) and path not in SETTINGS:
        yield from _replace(node.key, _near(node.name, (each[-1] for each in SETTINGS if each[:-1] == path[:-1])), text)
    elif path and node.scalar is not None:
        yield from _replace(node.value, SETTINGS[path].values, text)
    elif node.name == "$ref" and "points at nothing" in message:
        defined = (f"#{each}" for each in nodes if re.search(r"/(\$defs|definitions)/[^/]+$", each))
        yield from _replace(node.value, _near(node.scalar or "", defined), text)
    elif problem.code == "ascii-word" and node.scalar and "[" not in node.scalar:
        pattern = re.sub(r"\\.", lambda found: r"[\p{L}\p{N}_]" if found[0] == r"\w" else found[0], node.scalar)
        yield from _replace(node.value, [pattern], text)
    elif problem.code in _ADDITIONS and node.is_object and node.children:
        key, value = _ADDITIONS[problem.code]
        is_merged = any(each.name in ("$ref", "allOf", "anyOf", "oneOf", key) for each in node.children)
        if not is_merged:
            yield f"Add {key}: {jsontext.dumps(value)}", [_add_member(node, key, value, text)]
    elif (keyword := re.search(r"\(--defer (\S+)\)", message)) and (change := _defer(keyword[1], text)):
        yield f"Check {keyword[1]} after generation", [change]
    for least, most in _BOUNDS:
        low, high = (nodes.get(join_pointer(node.pointer, name)) for name in (least, most))
        if low and low.value and high and high.value and re.search(rf"{least} .*{most} |{most} .*{least} ", message):
            swapped = [(low.value, text.text[slice(*high.value)]), (high.value, text.text[slice(*low.value)])]
            yield f"Swap {least} and {most}", swapped


def state_version(name: str, version: str, project: EditorText) -> TextChange | None:
    """Returns the change that sets a schema's version in the project file, if the schema has a table of its own."""
    spelling = re.escape(name)
    header = rf"""^[ \t]*\[schemas\.(?:{spelling}|"{spelling}"|'{spelling}')\].*$((?:\n(?![ \t]*\[).*)*)"""
    if not (table := re.search(header, project.text, re.MULTILINE)):
        return None
    if old := re.compile(r"""^[ \t]*version[ \t]*=[ \t]*(["'].*?["'])""", re.MULTILINE).search(
        project.text, *table.span()
    ):
        return old.span(1), f'"{version}"'
    return (table.start(1), table.start(1)), f'\nversion = "{version}"'


def _near(word: str, words: Iterable[str]) -> list[str]:
    return get_close_matches(word, list(words), 2)


def _replace(span: TextSpan | None, values: Iterable[Any], text: EditorText) -> Iterator[_Fix]:
    for value in values if span else ():
        assert span is not None
        yield f"Change to {jsontext.dumps(value)}", [(span, spelt(value, text.is_json))]


def _defer(keyword: str, text: EditorText) -> TextChange | None:
    node = text.outline.nearest(join_pointer("", SETTINGS_KEY, "defer"))
    if node is None or node.value is None or node.scalar is not None:
        return None
    if node.name != "defer":
        key, value = ("defer", [keyword]) if node.pointer else (SETTINGS_KEY, {"defer": [keyword]})
        return _add_member(node, key, value, text) if node.is_object else None
    return _append(node, spelt(keyword, text.is_json), text)


def _add_member(node: OutlineNode, key: str, value: Any, text: EditorText) -> TextChange:
    return _append(node, f"{spelt(key, text.is_json)}: {respace(jsontext.dumps(value))}", text)


def _append(node: OutlineNode, addition: str, text: EditorText) -> TextChange:
    """Adds a member or an item to a container, laid out like the last one."""
    assert node.value is not None
    if not node.children:
        return (node.value[1] - 1,) * 2, addition
    start, end = node.children[-1].span
    lead = text.text[text.text.rfind("\n", 0, start) + 1 : start]
    if text.text[node.value[1] - 1] in "}]" and node.value[1] > end:
        return (end, end), (f",\n{lead}" if lead.isspace() else ", ") + addition
    indent = " " * len(lead) if node.is_object else lead
    if node.children[-1].scalar is None or "\n" in text.text[start:end]:
        return (start, start), f"{addition}\n{indent}"  # a block has no clear end, so the addition goes before it
    line_end = text.line(text.position(end).line)[1]
    return (line_end, line_end), f"\n{indent}{addition}"
