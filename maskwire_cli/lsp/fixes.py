"""Offers the edits that mend a problem. Each keeps the rest of the author's text as it is."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from typing import Any
from urllib.parse import unquote

from compiler_worker.automata.formats import FORMATS
from compiler_worker.sources.reading import parse_file
from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import respace
from maskwire.jsontools.pointers import ancestors, join_pointer, value_at
from maskwire.settings import SETTINGS_KEY
from maskwire_cli.lsp.completion import SETTINGS, setting_path, setting_values, spelt
from maskwire_cli.lsp.outline import TYPES, OutlineNode, TextSpan
from maskwire_cli.lsp.text import DATA_SUFFIXES, EditorText
from maskwire_cli.project.problems import SchemaProblem

TextChange = tuple[TextSpan, str]
_Fix = tuple[str, list[TextChange]]
_MAX_LENGTH = 200
_BOUNDS = (("minimum", "maximum"), ("minLength", "maxLength"), ("minItems", "maxItems"))
# With one of these, other subschemas describe the same value, and may name fields of their own.
_MERGING = {"$ref", "allOf", "anyOf", "oneOf", "not", "if", "dependencies", "dependentSchemas", "dependentRequired"}
_YAML_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")


def quick_fixes(problem: SchemaProblem, node: OutlineNode, text: EditorText) -> Iterator[_Fix]:
    """Yields the title and the changes of each fix for a problem at `node`. The file can be read after each."""
    if problem.pointer not in (None, node.pointer):
        return  # a YAML alias or merge brought the problem here, and it must be mended where it was written
    with suppress(MaskwireError):  # the text has changed since it was checked
        for title, changes in _candidates(problem, node, text):
            with suppress(MaskwireError):  # such as a key that is there already
                _parse(text, changes)
                yield title, changes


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


def _parse(text: EditorText, changes: Iterable[TextChange] = ()) -> Any:
    source = text.text
    for (start, end), new in sorted(changes, reverse=True):
        source = source[:start] + new + source[end:]
    return parse_file(text.path, None, {text.path: source}).value


def _candidates(problem: SchemaProblem, node: OutlineNode, text: EditorText) -> Iterator[_Fix]:
    if problem.code == "ascii-word":
        is_key = node.pointer.rpartition("/")[0].endswith("/patternProperties")
        span, pattern = (node.key, node.name) if is_key else (node.value, node.scalar)
        yield from _replace(span, [_with_any_script(pattern)] if pattern else [], text)
    elif problem.code in ("unbounded-string", "open-object"):
        if node.is_object and (member := _missing_limit(problem.code, node.pointer, _parse(text))):
            yield f"Add {member[0]}: {jsontext.dumps(member[1])}", [_add_member(node, *member, text)]
    elif problem.code in ("schema", "source"):
        yield from _respellings(problem.message, node, text)
        yield from _swaps(problem.message, node, text)
        if (keyword := re.search(r"\(--defer (\S+)\)", problem.message)) and (change := _defer(keyword[1], text)):
            yield f"Check {keyword[1]} after generation", [change]


def _respellings(message: str, node: OutlineNode, text: EditorText) -> Iterator[_Fix]:
    path = setting_path(node.pointer)
    if meant := re.search(r"""did you mean (["'])(.+)\1\?$""", message):
        yield from _replace(node.key or node.value, [meant[2]], text)
    elif path:
        yield from _setting_respellings(path, node, text)
    elif node.name == "$ref":
        yield from _replace(node.value, _near_references(message, node.scalar or "", text), text)
    elif node.name == "format" and "is an annotation" in message:
        yield from _replace(node.value, _near(node.scalar or "", FORMATS, 0.8), text)
    elif node.name == "type" and message.startswith("type must be"):
        for each in (each for each in node.children or [node] if each.scalar not in TYPES):
            yield from _replace(each.value, _near((each.scalar or "").lower(), TYPES), text)


def _setting_respellings(path: tuple[str, ...], node: OutlineNode, text: EditorText) -> Iterator[_Fix]:
    """A name is mended only to the nearest of all settings: `upload_cases` in `privacy` does not mean `upload`."""
    for each in (node, *node.children):
        here = (*path, each.name) if each is not node else path
        if each.key and here not in SETTINGS:
            nearest = _near(each.name, {known[-1] for known in SETTINGS})[:1]
            yield from _replace(each.key, [name for name in nearest if (*here[:-1], name) in SETTINGS], text)
        elif each.scalar is not None and (values := setting_values(each.pointer, text.outline)):
            if each.key and each is node:
                yield from _replace(each.value, values if len(values) > 1 else (), text)
            elif not each.key and each.scalar not in values:
                yield from _replace(each.value, _near(each.scalar, values), text)


def _near_references(message: str, reference: str, text: EditorText) -> list[str]:
    address, mark, fragment = reference.partition("#")
    if "points at nothing" in message and not address:
        defined = [each for each in text.outline.nodes if re.search(r"/(\$defs|definitions)/[^/]+$", each)]
        names = _near(unquote(fragment).rpartition("/")[2], {each.rpartition("/")[2] for each in defined})
        return [f"#{each}" for name in names for each in defined if each.endswith(f"/{name}")]
    if "no such file" in message:
        wanted, folder = text.path.parent / unquote(address), address[: address.rfind("/") + 1]
        files = (each for each in wanted.parent.glob("*") if each.suffix in DATA_SUFFIXES and each != text.path)
        return [f"{folder}{name}{mark}{fragment}" for name in _near(wanted.name, (each.name for each in files), 0.8)]
    return []


def _swaps(message: str, node: OutlineNode, text: EditorText) -> Iterator[_Fix]:
    for least, most in _BOUNDS:
        low, high = (text.outline.nodes.get(join_pointer(node.pointer, name)) for name in (least, most))
        if low and low.value and high and high.value and least in message and most in message:
            first, second = text.text[slice(*low.value)], text.text[slice(*high.value)]
            with suppress(ArithmeticError):  # no plain number, such as one that other fields share by a YAML anchor
                if Decimal(first) > Decimal(second):
                    yield f"Swap {least} and {most}", [(low.value, second), (high.value, first)]


def _missing_limit(rule: str, pointer: str, document: Any) -> tuple[str, Any] | None:
    """Returns the member that ends an audit's finding, unless it would forbid what the schema asks for."""
    schema = value_at(document, pointer)
    if not isinstance(schema, dict) or schema.keys() & _MERGING:
        return None
    if rule == "unbounded-string":
        least = schema.get("minLength", 0)
        return ("maxLength", _MAX_LENGTH) if isinstance(least, int) and least < _MAX_LENGTH else None
    around = (value_at(document, each) for each in ancestors(pointer)[1:])
    if any(isinstance(each, dict) and each.keys() & _MERGING for each in around):
        return None
    named, required = schema.get("properties"), schema.get("required", [])
    is_complete = isinstance(named, dict) and isinstance(required, list) and named.keys() >= {*map(str, required)}
    return ("additionalProperties", False) if is_complete and named and "minProperties" not in schema else None


def _with_any_script(pattern: str) -> str:
    def widen(found: re.Match[str]) -> str:
        if found[0] == r"\w":
            return r"[\p{L}\p{N}_]"
        # In a class, a hyphen beside \w is a plain hyphen. Beside what replaces \w, it could make a range.
        inner = re.compile(r"(-?)\\w(-?)|\\.")
        return inner.sub(lambda m: m[0] if m[1] is None else r"\p{L}\p{N}_" + r"\-" * bool(m[1] or m[2]), found[0])

    return re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]", widen, pattern)


def _near(word: str, words: Iterable[str], cutoff: float = 0.6) -> list[str]:
    return get_close_matches(word, list(words), 2, cutoff)


def _bare(span: TextSpan, text: EditorText) -> TextSpan:
    """Leaves out a YAML anchor or tag, and the line end after a block scalar."""
    start, end = span
    if properties := _YAML_PROPERTIES.match(text.text, start, end):
        start = properties.end()
    return start, start + len(text.text[start:end].rstrip())


def _replace(span: TextSpan | None, values: Iterable[Any], text: EditorText) -> Iterator[_Fix]:
    if span and not text.text.startswith("*", span[0]):
        for value in values:
            yield f"Change to {jsontext.dumps(value)}", [(_bare(span, text), spelt(value, text.is_json))]


def _defer(keyword: str, text: EditorText) -> TextChange | None:
    """In a tool's definition, the settings belong to the schema inside it."""
    root, *others = text.outline.wrapped_schemas() or [""]
    node = text.outline.nearest(join_pointer(root, SETTINGS_KEY, "defer"))
    if others or node is None or node.value is None or node.scalar is not None:
        return None
    if node.name != "defer":
        key, value = (SETTINGS_KEY, {"defer": [keyword]}) if node.pointer == root else ("defer", [keyword])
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
    if text.text.startswith(("{", "["), _bare(node.value, text)[0]):
        return (end, end), (f",\n{lead}" if lead.isspace() else ", ") + addition
    indent = " " * len(lead) if node.is_object else lead
    if not node.children[-1].scalar or "\n" in text.text[start:end]:
        return (start, start), f"{addition}\n{indent}"  # a block has no clear end, so the addition goes before it
    line_end = text.line(text.position(end).line)[1]
    return (line_end, line_end), f"\n{indent}{addition}"
