"""Checks examples against a schema. What a text does not state is never a fault, even if the schema requires it."""

import copy
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from maskwire.inspection.field_tree import field_tree
from maskwire.inspection.fields import SchemaField
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.labels.examples import Example, ExamplesError, stated, text_key
from maskwire.validator import Validator, Violation

MAX_LISTED = 10

# The keywords that only a missing value can break.
_PRESENCE = ("required", "dependentRequired", "minProperties", "minItems", "minContains")
# Below these, a keyword is a condition or plain data.
_NOT_RELAXED = ("not", "if", "const", "enum")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


class ExampleChecker:
    """Finds the faults of examples against one schema."""

    def __init__(self, schema: Any, references: Mapping[str, Any] | None = None) -> None:
        self._root = SchemaField.root(schema, references)
        self._fields = field_tree(schema, references)
        self._strict = Validator(schema, references)
        self._relaxed = Validator(_relaxed(schema), {uri: _relaxed(each) for uri, each in (references or {}).items()})

    def unknown_fields(self, document: Any) -> dict[str, str]:
        """Returns the pointer of each stated member that the schema does not name, with a message."""
        return dict(_unknown_fields(stated(document), self._root, ""))

    def without_unknown_fields(self, document: Any) -> tuple[Any, set[str]]:
        """Returns a document without the members that the schema does not name, and the fields that had a value."""
        if unknown := [pointer for pointer, _ in _unknown_fields(document, self._root, "")]:
            document = copy.deepcopy(document)
        fields = set()
        for pointer in unknown:
            if stated(_at(document, pointer.rpartition("/")[0]).pop(split_pointer(pointer)[-1])) is not None:
                fields.add(re.sub(r"/[0-9]+(?=/)", "/*", pointer))
        return document, fields

    def unmentioned_fields(self, documents: Sequence[Any]) -> list[str]:
        """Returns the fields that no document has, not even as null. The items of an array are one field, `*`."""
        found, waiting = [], [(documents, self._root, "")]
        for values, field, pointer in waiting:
            if items := [item for value in values if isinstance(value, list) for item in value]:
                waiting.append((items, field.child("*"), f"{pointer}/*"))
            objects = [value for value in values if isinstance(value, dict)]
            for name in field.names() if objects else ():
                if members := [value[name] for value in objects if name in value]:
                    waiting.append((members, field.child(name), join_pointer(pointer, name)))
                else:
                    found.append(join_pointer(pointer, name))
        return found

    def check(self, example: Example) -> tuple[list[str], list[str]]:
        """Returns an example's faults and its warnings, each with its pointer."""
        document, value = example.document, stated(example.document)
        if document is None and self._root.names():
            return ['"document" is null; write {} if the text states nothing'], []
        if unknown := self.unknown_fields(document):
            return list(unknown.values()), []
        faults, warnings = list[str](), list[str]()
        is_valid = value is None or self._strict.is_valid(document) or self._strict.is_valid(value)
        for cause in () if is_valid else self._relaxed.causes(value):
            found, message = _at(value, cause.pointer), f"{cause.message} (at {cause.pointer or 'the root'})"
            if cause.keyword == "maxLength" and isinstance(found, str) and found in example.text:
                # The label is right about the text, so it still teaches where such a value is.
                warnings.append(f"{message}, so extraction would flag it")
            elif not (found is None or cause.keyword in (*_PRESENCE, "dependencies") or _matches_two(cause)):
                faults.append(message)
        return faults, warnings + [
            f"{leaf!r:.80} is not in the text, so it cannot teach where to copy that value from (at {pointer:.200})"
            for pointer, leaf in (() if faults else leaves(value))
            if isinstance(leaf, str)
            and leaf not in example.text
            and self._is_missing(leaf, value, pointer, example.text)
        ]

    def _is_missing(self, leaf: str, value: Any, pointer: str, text: str) -> bool:
        """Returns whether a copied value is not in its text. One with a pattern may be spelled otherwise there."""
        node = self._fields
        for step in split_pointer(pointer):
            if node.kind == "written":
                return False
            branch = node.branch(value.get(node.tag)) if node.tag and isinstance(value, dict) else None
            key = int(step) if isinstance(value, list) else step
            node, value = (branch or node).child(key), value[key]
        return node.kind == "copied" and not (node.has_pattern and _bare(leaf) in _bare(text))


def check_examples(examples: Sequence[Example], schema: Any, references: Mapping[str, Any] | None = None) -> list[str]:
    """Returns warnings. Raises ExamplesError, which names the place and the pointer of the first few faults."""
    checker, faults, warnings = ExampleChecker(schema, references), list[str](), list[str]()
    seen: dict[object, tuple[str, Any]] = {}
    for place, example in _placed(examples):
        for messages, found in zip((faults, warnings), checker.check(example), strict=True):
            messages += (f"{place}: {message}" for message in found)
        key, value = (text_key(example.text), example.reference_time), stated(example.document)
        if key in seen and seen[key][1] != value:
            earlier, difference = seen[key][0].rpartition(", ")[2], _difference(seen[key][1], value)
            warnings.append(f"{place}: {earlier} has the same text with another document{difference}; the later wins")
        seen[key] = place, value
    if faults:
        raise ExamplesError("the examples do not fit the schema: " + "; ".join(first_few(faults, "faults")))
    return first_few(warnings, "warnings about the examples")


def first_few(messages: list[str], noun: str) -> list[str]:
    """Shortens a list of messages, and counts those that it leaves out."""
    rest = len(messages) - MAX_LISTED
    return messages if rest <= 1 else [*messages[:MAX_LISTED], f"and {rest:,} more {noun}"]


def leaves(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the pointer and the value of each stated scalar."""
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(member, join_pointer(pointer, step))
    elif value is not None:
        yield pointer, value


def _bare(text: str) -> str:
    """Keeps only the letters and digits, in one width and case, and with 三 as 3."""
    kept = filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold())
    return "".join(f"{unicodedata.numeric(each):g}" if each.isnumeric() else each for each in kept)


def _placed(examples: Sequence[Example]) -> Iterator[tuple[str, Example]]:
    return ((example.place or f"example {number}", example) for number, example in enumerate(examples, 1))


def _difference(one: Any, other: Any) -> str:
    old, new = dict(leaves(one)), dict(leaves(other))
    pointer = next((each for each in old | new if old.get(each) != new.get(each)), "")
    values = (f"{jsontext.dumps(side.get(pointer)):.80}" for side in (old, new))
    return f": {' against '.join(values)} (at {pointer or 'the root'})"


def _unknown_fields(value: Any, field: SchemaField, pointer: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict | list):
                yield from _unknown_fields(item, field.child(str(index)), join_pointer(pointer, index))
    elif isinstance(value, dict):
        names = field.names()
        is_open = not names or not field.whole or any(map(_allows_other_keys, field.schemas))
        for key, member in value.items():
            where = join_pointer(pointer, key)
            if not is_open and key not in names:
                folded = {name.casefold(): name for name in names}
                near = get_close_matches(key.casefold(), folded, 1)
                hint = f"did you mean {folded[near[0]]!r}?" if near else f"the fields are {', '.join(names):.200}"
                yield where, f"the schema has no field {key!r:.80} (at {where:.200}): {hint}"
            elif isinstance(member, dict | list):
                yield from _unknown_fields(member, field.child(key), where)


def _allows_other_keys(part: dict[str, Any]) -> bool:
    others = (part.get(keyword, False) for keyword in ("additionalProperties", "unevaluatedProperties"))
    return bool(part.get("patternProperties")) or any(other is not False for other in others)


def _relaxed(schema: Any) -> Any:
    """Copies a schema without the keywords that ask for a value, so that a branch is judged by what is there."""
    if isinstance(schema, list):
        return [_relaxed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    relaxed = {}
    for keyword, argument in schema.items():
        if keyword in _NAMED_SUBSCHEMAS and isinstance(argument, dict):
            relaxed[keyword] = {name: _relaxed(each) for name, each in argument.items()}
        elif keyword not in _PRESENCE:
            relaxed[keyword] = argument if keyword in _NOT_RELAXED else _relaxed(argument)
    return relaxed


def _matches_two(cause: Violation) -> bool:
    """Without their required members, two branches of a `oneOf` may both fit."""
    return cause.keyword == "oneOf" and "matches both" in cause.message


def _at(value: Any, pointer: str) -> Any:
    for step in split_pointer(pointer):
        value = value[int(step)] if isinstance(value, list) else value[step]
    return value
