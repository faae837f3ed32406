"""Completes the settings under "x-maskwire", and describes them."""

import dataclasses
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, get_args
from urllib.parse import unquote

from lsprotocol import types

from compiler_worker.frontend.keywords import ASSERTIONS
from compiler_worker.frontend.quota import Quota
from compiler_worker.options import CHOICES, CompileOptions
from maskwire.inspection.marks import MARKS
from maskwire.inspection.sources import SOURCES
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.settings import SETTINGS_KEY, Settings
from maskwire.versioning.inspection import DATA_KEYWORDS, NAMING_KEYWORDS
from maskwire_cli.lsp.outline import Outline
from maskwire_cli.lsp.text import EditorText

MAX_FIELDS = 1000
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
    "quota": "The most time and memory that a build may state.",
    "token_ms": "The most milliseconds for one token.",
    "memory_mb": "The most megabytes for one generation.",
    "retries": "How often to retry a value that breaks a deferred keyword.",
    "min_probability": "A value fails if the model's confidence in it is below this number.",
    "ask_for": "Whether to ask the cloud for a failed field, or for a draft of the whole document.",
    "timeout": "Seconds to wait for the cloud or the webhook.",
    "defaults": "Whether a failed or missing value may be replaced by its `default`.",
    "review": "With `relaxed`, a partial result has a failed value without its `pattern` or `format`.",
    "temperature_floor": "The lowest temperature, whatever the caller asks for.",
    "structural_bias": "Added to the logits of tokens that close a string, an array or an object.",
    "cloud_completion": "Whether a cloud model may be asked to repair a failed value.",
    "webhook": "Whether each document may be sent to the webhook, which checks it.",
    "upload": "Whether results may be uploaded to the registry.",
    "private": "The fields that never leave the device.",
    "report_values": "The fields whose values are counted for drift advice.",
    "upload_cases": "Whether the texts of flagged, corrected and stopped cases may go to the registry for review.",
    "send_audio": "Whether a recording may go to the cloud for better times.",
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
    for each in dataclasses.fields(Quota):
        helps["quota", each.name] = SettingHelp(f"{_MEANINGS.get(each.name, '')} Default: `{each.default}`.")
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
    typed = next(re.finditer(r'^[\w$/*-]*"?', before[::-1]))[0][::-1]
    rest = next(re.finditer(r'^[\w$/*-]*"?' if typed.startswith('"') else r"^[\w$/*-]*", after))[0]
    span, head = (offset - len(typed), offset + len(rest)), text.text[: offset - len(typed)]
    is_yaml_key = not text.is_json and not before.removesuffix(typed).strip()
    outline = Outline(head + (f'"{_CURSOR}"' if text.is_json else _CURSOR + ": 0" * is_yaml_key), text.is_json)
    node = next((each for each in outline.nodes.values() if _CURSOR in (each.name, each.scalar)), None)
    if node is None:
        return []
    if node.name == _CURSOR:
        parent = node.pointer.rpartition("/")[0]
        around = (each.nodes[parent].children for each in (outline, text.outline) if parent in each.nodes)
        taken = {each.name for members in around for each in members if each.span[0] != span[0]}
        colon = "" if after[len(rest) :].lstrip().startswith(":") else ": "
        offers = {
            name: (spelt(name, text.is_json) + colon, about) for name, about in _keys(parent) if name not in taken
        }
    else:
        values = setting_values(node.pointer, text.outline)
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


def setting_values(pointer: str, outline: Outline) -> list[Any]:
    """Returns the values that the setting or the list's item at a pointer may have, if they can be listed."""
    path = setting_path(pointer) or ()
    if path[:-1] == ("defer",):
        return sorted(ASSERTIONS)
    if path[:-1] in (("privacy", "private"), ("privacy", "report_values")):
        root = pointer.partition(f"/{SETTINGS_KEY}/")[0]
        return list(dict.fromkeys(each for each in islice(_fields(outline, root), MAX_FIELDS) if each))
    return list(SETTINGS[path].values) if path in SETTINGS else []


def _fields(outline: Outline, root: str) -> Iterator[str]:
    """Yields the pointer into a document for each subschema, the outer ones first. It follows a `$ref` in the file."""
    waiting: list[tuple[str, str, tuple[str, ...]]] = [(root, "", ())]
    for pointer, field, followed in waiting:
        yield field
        for member in outline.nodes[pointer].children if pointer in outline.nodes else ():
            if member.name == "properties":
                waiting += ((each.pointer, join_pointer(field, each.name), followed) for each in member.children)
            elif member.name in ("items", "additionalProperties") and member.is_object:
                waiting.append((member.pointer, join_pointer(field, "*"), followed))
            elif member.name in ("allOf", "anyOf", "oneOf"):
                waiting += ((each.pointer, field, followed) for each in member.children)
            elif member.name == "$ref" and (to := member.scalar or "").startswith("#") and to not in followed:
                waiting.append((root + unquote(to[1:]), field, (*followed, to)))


def _keys(parent: str) -> list[tuple[str, str]]:
    path, keywords = setting_path(parent), _keywords(parent)
    if path is None:
        holds_names = keywords and keywords[-1] in NAMING_KEYWORDS
        is_data = any(each in DATA_KEYWORDS for each in keywords)
        return [] if holds_names or is_data else [(SETTINGS_KEY, "Maskwire's settings and marks.")]
    is_inner = any(each in ASSERTIONS or each in NAMING_KEYWORDS for each in keywords)
    return [
        (each[-1], help.meaning)
        for each, help in SETTINGS.items()
        if each[:-1] == path and (not is_inner or each[0] in ("source", *MARKS))
    ]


def _keywords(pointer: str) -> list[str]:
    """Returns a pointer's steps. A step that names a field or a definition is left empty."""
    keywords: list[str] = []
    for step in split_pointer(pointer):
        keywords.append("" if keywords and keywords[-1] in NAMING_KEYWORDS else step)
    return keywords
