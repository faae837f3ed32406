"""Reduces a drift report to what may go into a repository, and to edits of single keywords.

More people can read a repository than a registry, and its history is for ever. So no text that a device sent goes
there: a string or a key stays only if the schema itself has it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from maskwire.inspection.fields import SchemaField
from maskwire.inspection.private_fields import FieldPrivacy
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.resources.rollouts import DriftReport, FieldAdvice
from maskwire.settings import Settings


class KeywordEdit(NamedTuple):
    """A new value for a keyword of the subschema at `pointer`."""

    pointer: str
    keyword: str
    value: Any


class DriftSuggestion(NamedTuple):
    """The advice that may be shown, and the edits that the author's schema still needs."""

    advice: list[FieldAdvice]
    edits: list[KeywordEdit]


def suggest_edits(report: DriftReport, published: Any, current: Any) -> DriftSuggestion:
    """`published` is the schema that the report is about, and `current` is the one in the repository."""
    suggested, advice = jsontext.loads(bytes(report.schema)), []
    root = SchemaField.root(published)
    for each in report.advice:
        field = root.at(each.field)
        is_shared = all(_shares_values(schema, each.field) for schema in (published, current))
        known = [value for part in field.schemas for value in part.get("enum", ())]
        values = [pair for pair in each.values if is_shared and (not isinstance(pair[0], str) or pair[0] in known)]
        change = each.change
        if each.kind == "constant" and change:
            # Fields can share a definition, and so a default that came from another field's values.
            holder = SchemaField.root(suggested).at(each.field).schemas[0]
            if not (
                values and "default" in holder and jsontext.dumps(holder["default"]) == jsontext.dumps(values[0][0])
            ):
                holder.pop("default", None)
                change = None
        advice.append(replace(each, field=_declared_name(root, each.field), values=values, change=change))
    return DriftSuggestion(advice, list(_edits(published, suggested, current, "")))


def _shares_values(schema: Any, name: str) -> bool:
    settings = Settings.of(schema)
    privacy = FieldPrivacy.of(schema, {}, settings).at(name)
    # A schema that is only referred to is not at hand, and may make the field private.
    return name in settings.privacy.report_values and privacy.field.whole and not privacy.is_private


def _declared_name(field: SchemaField, name: str) -> str:
    steps = []
    for step in split_pointer(name):
        steps.append(step if step in field.names() else "*")
        field = field.child(step)
    return join_pointer("", *steps)


def _edits(old: Any, new: Any, current: Any, pointer: str) -> Iterator[KeywordEdit]:
    """Yields what changes from `old` to `new`, but for the keywords that the author has already changed."""
    if isinstance(old, list) and isinstance(new, list) and isinstance(current, list) and len(old) == len(current):
        for index, parts in enumerate(zip(old, new, current, strict=True)):
            yield from _edits(*parts, join_pointer(pointer, index))
    elif isinstance(old, dict) and isinstance(new, dict) and isinstance(current, dict):
        for key, value in new.items():
            if key in old and old[key] == value:
                continue
            if isinstance(value, dict) or (isinstance(value, list) and key != "enum"):
                yield from _edits(old[key], value, current.get(key), join_pointer(pointer, key))
            elif (key in current, current.get(key)) == (key in old, old.get(key)):
                yield KeywordEdit(pointer, key, value)
