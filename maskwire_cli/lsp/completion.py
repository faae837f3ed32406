"""Completes the settings under "x-maskwire", and describes them."""

import dataclasses
import re
from typing import Any, NamedTuple, get_args

from lsprotocol import types

from compiler_worker.frontend.keywords import ASSERTIONS
from compiler_worker.options import CHOICES, CompileOptions
from maskwire.inspection.marks import MARKS
from maskwire.inspection.sources import SOURCES
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.settings import SETTINGS_KEY, Settings
from maskwire.versioning.inspection import DATA_KEYWORDS, NAMING_KEYWORDS
from maskwire_cli.lsp.outline import Outline
from maskwire_cli.lsp.text import EditorText

_CURSOR = "__cursor__"
_MEANINGS = {
    "source": "Where the value comes from.",
    "sensitive": "The grant without which the masks keep these values out.",
    "bind": "The name of a list to which a device may limit this string.",
    "extra_keys": "Whether only declared keys are generated, or any valid key.",
    "key_order": "Whether keys come in the declared order, or in any.",
    "whitespace": "Whether whitespace may vary, or the separators are fixed.",
    "defer": "Keywords to check after generation, where the masks cannot enforce them.",
    "audit": "Whether to refuse a publish while the audit finds a risk.",
    "instructions": "Tells the model how to read the texts.",
    "precision": "The share of unflagged values that should be right.",
}


class SettingHelp(NamedTuple):
    """What a setting means, and its values if they can be listed."""

    meaning: str
    values: tuple[Any, ...] = ()


def _helps() -> dict[tuple[str, ...], SettingHelp]:
    """Reads the settings from the classes that check them, so that a new one is completed too."""
    values = CHOICES | {"source": SOURCES, "audit": (True, False)}
    names = ("source", *MARKS, *CompileOptions.__dataclass_fields__)
    helps: dict[tuple[str, ...], SettingHelp]
    helps = {(name,): SettingHelp(_MEANINGS.get(name, ""), values.get(name, ())) for name in names}
    waiting: list[tuple[tuple[str, ...], Any]] = [((), Settings)]
    for path, section in waiting:
        for each in dataclasses.fields(section):
            if dataclasses.is_dataclass(each.default):
                helps[(*path, each.name)] = SettingHelp((each.default.__doc__ or "").partition("\n")[0])
                waiting.append(((*path, each.name), each.default))
                continue
            rule = f"It must be {each.metadata['expected']}. Default: `{jsontext.dumps(each.default)}`."
            listed = (
                (True, False) if each.type is bool else get_args(each.type) if isinstance(each.default, str) else ()
            )
            helps[(*path, each.name)] = SettingHelp(f"{_MEANINGS.get(each.name, '')} {rule}".strip(), listed)
    return helps


SETTINGS = _helps()


def setting_path(pointer: str) -> tuple[str, ...] | None:
    """Returns the steps of a pointer after "x-maskwire", or None if it is not inside that."""
    steps = split_pointer(pointer)
    return tuple(steps[steps.index(SETTINGS_KEY) + 1 :]) if SETTINGS_KEY in steps else None


def spelt(value: Any, is_json: bool) -> str:
    """Writes a key or a value for the file's syntax."""
    is_word = isinstance(value, str) and re.fullmatch(r"(?!(?i:null|true|false)$)[A-Za-z$/][\w$/-]*", value)
    return value if is_word and not is_json else jsontext.dumps(value)


def completions(text: EditorText, position: types.Position) -> list[types.CompletionItem]:
    """Finds what belongs at the cursor, by putting a placeholder there and reading the text up to it."""
    offset, (line_start, line_end) = text.offset(position), text.line(position.line)
    before, after = text.text[line_start:offset], text.text[offset:line_end]
    typed = next(re.finditer(r'^[\w$/-]*"?', before[::-1]))[0][::-1]
    rest = next(re.finditer(r'^[\w$/-]*"?' if typed.startswith('"') else r"^[\w$/-]*", after))[0]
    span, head = (offset - len(typed), offset + len(rest)), text.text[: offset - len(typed)]
    is_yaml_key = not text.is_json and not before.removesuffix(typed).strip()
    outline = Outline(head + (f'"{_CURSOR}"' if text.is_json else _CURSOR + ": 0" * is_yaml_key), text.is_json)
    node = next((each for each in outline.nodes.values() if _CURSOR in (each.name, each.scalar)), None)
    if node is None:
        return []
    if node.name == _CURSOR:
        parent = node.pointer.rpartition("/")[0]
        taken = {each.name for each in outline.nodes[parent].children}
        colon = "" if after[len(rest) :].lstrip().startswith(":") else ": "
        offers = {
            name: (spelt(name, text.is_json) + colon, about) for name, about in _keys(parent) if name not in taken
        }
    else:
        values = _values(node.pointer, text.outline)
        offers = {spelt(each, False): (spelt(each, text.is_json), "") for each in values}
    return [
        types.CompletionItem(
            label,
            kind=types.CompletionItemKind.Property if node.name == _CURSOR else types.CompletionItemKind.Value,
            documentation=types.MarkupContent(types.MarkupKind.Markdown, about) if about else None,
            filter_text='"' * typed.startswith('"') + label,
            text_edit=types.TextEdit(text.range(span), new_text),
        )
        for label, (new_text, about) in offers.items()
    ]


def _keys(parent: str) -> list[tuple[str, str]]:
    steps, path = split_pointer(parent), setting_path(parent)
    if path is None:
        is_named = len(steps) > 1 and steps[-2] in NAMING_KEYWORDS
        holds_no_keywords = steps and steps[-1] in (*NAMING_KEYWORDS, *DATA_KEYWORDS) and not is_named
        return [] if holds_no_keywords else [(SETTINGS_KEY, "Maskwire's settings and marks.")]
    is_inner = bool({*NAMING_KEYWORDS, "items", "prefixItems", "anyOf", "oneOf", "allOf"} & set(steps))
    return [
        (each[-1], help.meaning)
        for each, help in SETTINGS.items()
        if each[:-1] == path and (not is_inner or each[0] in ("source", *MARKS))
    ]


def _values(pointer: str, outline: Outline) -> list[Any]:
    path = setting_path(pointer) or ()
    if path[:-1] == ("defer",):
        return sorted(ASSERTIONS)
    if path[:-1] in (("privacy", "private"), ("privacy", "report_values")):
        fields = (re.fullmatch(r"(?:/properties/[^/]+|/items)+", each) for each in outline.nodes)
        steps = (re.findall(r"/properties(/[^/]+)|/items", each[0]) for each in fields if each)
        return ["".join(step or join_pointer("", "*") for step in each) for each in steps]
    return list(SETTINGS[path].values) if path in SETTINGS else []
