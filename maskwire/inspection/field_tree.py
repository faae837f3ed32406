"""Reads a schema as a tree of fields, in which each leaf has a source: copied, converted, chosen or written."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, cast

from maskwire.inspection.sources import Source
from maskwire.inspection.value_schema import ANY_VALUE, OPEN_TYPES, SchemaSummary, ValueSchema, either, subschema
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import split_pointer
from maskwire.validator import Validator
from maskwire.validator.formats import FORMATS
from maskwire.validator.multimodal import BOX_FORMATS
from maskwire.validator.values import equality_key, exact

MAX_FIELDS = 2000  # that are found in a text
MAX_SEARCHED_FIELDS = 500  # below one field, to learn whether the model writes all of it

FieldKind = Literal["object", "array", "union", "copied", "converted", "chosen", "written"]
FieldTarget = Literal["string", "integer", "number", "date", "time", "date-time", "duration"]

_CONVERTED_FORMATS = ("date-time", "date", "time", "duration")


def field_tree(schema: Any, references: Mapping[str, Any] | None = None) -> FieldNode:
    """Returns the root of the fields of `schema`, which must be one that compiles."""
    return FieldNode(subschema(Validator(schema, references).root, {}), (), required=True)


def leaves_of(node: FieldNode) -> Iterator[FieldNode]:
    """Yields the leaves that are found in the text. A recursive schema is followed only until it repeats."""
    if node.kind in ("object", "union", "array"):
        children = [*node.members.values(), *node.prefix, *filter(None, [node.item])]
        for child in children if not node.recursion else ():
            yield from leaves_of(child)
    elif node.kind != "written" and not node.is_constant:
        yield node


class FieldNode:
    """One place in a document. Its children are read on first use, so a recursive schema gives an endless tree.

    `path` holds member names, with None for any item of an array, and its index for an item of `prefix`.
    `required` is whether the parent must have this key or item.
    """

    def __init__(
        self,
        schema: ValueSchema,
        path: tuple[str | None, ...],
        *,
        required: bool,
        parent: FieldNode | None = None,
        summary: SchemaSummary | None = None,
    ) -> None:
        self.path, self.required, self.parent = path, required, parent
        self.summary = summary or schema.summary
        # The author's setting, here or further up.
        self.source: Source | None = self.summary.source or (parent.source if parent else None)
        self._schema = schema

    def __repr__(self) -> str:
        return f"FieldNode({self.path}, {self.kind})"

    @cached_property
    def kind(self) -> FieldKind:
        """A container or a source. A container in which the model writes every value is one written leaf."""
        if self._own_kind not in ("object", "array"):
            return self._own_kind
        if self._is_all_written():
            return "written"
        return "union" if self.tag is not None else self._own_kind

    @property
    def description(self) -> str:
        """The description, or else the title, on one line."""
        return self.summary.description

    @cached_property
    def nullable(self) -> bool:
        """Whether null is valid here."""
        return self.fault(None) is None

    @property
    def is_constant(self) -> bool:
        """Whether every document has the same value here, so that the text need not be read for it."""
        return self._own_kind == "chosen" and len(self.options) <= (self.required and not self.nullable)

    @cached_property
    def recursion(self) -> int:
        """How many containers above this one have the same subschemas. Use it to end a walk of the whole tree."""
        node, count = self.parent, 0
        while node:
            count += bool(self._identity) and node.path != self.path and node._identity == self._identity
            node = node.parent
        return count

    @cached_property
    def members(self) -> Mapping[str, FieldNode]:
        """An object's members in declared order. A union has those of all its branches."""
        summary = self.summary
        declared = summary.members if "object" in summary.likely_types else {}
        children = {name: self._child(schema, name, name in summary.required) for name, schema in declared.items()}
        if self.tag is not None:
            children[self.tag].summary = self._described_tag(children[self.tag].summary)
        return {name: node for name, node in children.items() if node._is_possible}

    @cached_property
    def item(self) -> FieldNode | None:
        """The items after `prefix`. It is None if there can be none, or if the schema describes only the prefix."""
        summary = self.summary
        is_full = summary.max_items is not None and summary.max_items <= len(summary.prefix)
        if "array" not in summary.likely_types or is_full or (summary.prefix and not summary.item):
            return None
        node = self._child(summary.item or ANY_VALUE, None, False)
        return node if node._is_possible else None

    @cached_property
    def prefix(self) -> Sequence[FieldNode]:
        """The first items of an array, where each has a schema of its own."""
        schemas = self.summary.prefix[: self.max_items] if "array" in self.summary.likely_types else ()
        return [self._child(schema, str(index), index < self.min_items) for index, schema in enumerate(schemas)]

    @property
    def min_items(self) -> int:
        return self.summary.min_items

    @property
    def max_items(self) -> int | None:
        return self.summary.max_items

    @property
    def tag(self) -> str | None:
        """The member whose value tells a union's branches apart. `members[tag]` has the options of all branches."""
        return self._tagged[0]

    @cached_property
    def branches(self) -> Sequence[FieldNode]:
        """A union's branches. Each is an object at the same path, whose member `tag` lists its own options."""
        return list(map(self._narrowed, self._tagged[1]))

    @cached_property
    def variants(self) -> Sequence[FieldNode]:
        """The kinds of object that were merged into this one, because no tag tells them apart."""
        return list(map(self._narrowed, self.summary.alternatives)) if self.tag is None else []

    @cached_property
    def options(self) -> tuple[Any, ...]:
        """The values that the schema lists, without null. There are none if only null is valid."""
        return tuple(jsontext.loads(jsontext.dumps(each.value)) for each in self._constants)

    @cached_property
    def option_descriptions(self) -> tuple[str, ...]:
        """What each option means, or "" if the schema does not say."""
        return tuple(each.description for each in self._constants)

    @cached_property
    def target(self) -> FieldTarget:
        """What a span is turned into. Where an integer or any string is allowed, the span stays a string."""
        types = self.summary.likely_types or {_type_of(option) for option in self.options}
        numeric = "number" if "number" in types else "integer" if "integer" in types else None
        formats = [name for name in _CONVERTED_FORMATS if name in self.summary.values_of("format")]
        if "string" in types and self.source == "copied":
            return "string"
        if "string" in types and formats:
            return cast(FieldTarget, formats[0])
        # Pydantic spells a decimal as a number or a string, and Protobuf a long integer as one or a string of digits.
        is_text = "string" in types and numeric != "number" and not self.has_pattern and self.source != "converted"
        return cast(FieldTarget, "string" if is_text else numeric or "string")

    @cached_property
    def has_pattern(self) -> bool:
        """Whether a pattern or a format restricts the string."""
        formats = self.summary.values_of("format")
        return bool(self.summary.values_of("pattern")) or any(str(name) in FORMATS for name in formats)

    def fault(self, value: Any) -> str | None:
        """Says why `value` breaks this field's own subschemas, or returns None. Other fields are not considered."""
        violation = self._schema.violation(value)
        return violation.message if violation else None

    def branch(self, tag_value: Any) -> FieldNode | None:
        """Returns the branch of a union whose tag has this value."""
        key, tag = equality_key(exact(tag_value)), self.tag or ""
        return next((each for each in self.branches if key in each.summary.members[tag].summary.constants), None)

    def child(self, step: str | int) -> FieldNode:
        """Returns the field of a member or an item. One that the schema does not describe allows any value."""
        if isinstance(step, str):
            return self.members.get(step) or self._child(ANY_VALUE, step, False)
        return self.prefix[step] if step < len(self.prefix) else self.item or self._child(ANY_VALUE, None, False)

    def at(self, pointer: str) -> FieldNode:
        """Returns the field that a JSON Pointer names."""
        node = self
        for step in split_pointer(pointer):
            is_index = step.isascii() and step.isdigit() and len(step) < 10 and step not in node.members
            node = node.child(int(step) if is_index else step)
        return node

    def _narrowed(self, summary: SchemaSummary) -> FieldNode:
        return FieldNode(self._schema, self.path, required=self.required, parent=self, summary=summary)

    def _child(self, schema: ValueSchema, step: str | None, required: bool) -> FieldNode:
        return FieldNode(schema, (*self.path, step), required=required, parent=self)

    @property
    def _is_possible(self) -> bool:
        return bool(self.summary.types or self.summary.constants or self.nullable)

    @cached_property
    def _identity(self) -> frozenset[int]:
        containers = ("properties", "items", "prefixItems")
        return frozenset(id(part) for part in self.summary.parts if any(name in part for name in containers))

    @cached_property
    def _constants(self) -> list[Any]:
        if self.summary.types == OPEN_TYPES:
            return []
        return [each for each in self.summary.constants.values() if self.fault(each.value) is None]

    @cached_property
    def _own_kind(self) -> FieldKind:
        summary, types = self.summary, self.summary.likely_types
        is_box = any(name in BOX_FORMATS for name in summary.values_of("format"))
        if types == OPEN_TYPES or is_box or any(each is not False for each in summary.values_of("timed_segments")):
            return "written"
        if "object" in types and summary.members:
            return "object"
        if "array" in types and (summary.item or summary.prefix):
            return "array"
        if types == {"object"} and False in summary.values_of("additionalProperties"):
            return "written" if summary.values_of("patternProperties") else "object"
        if self.source == "written" or (types and types <= {"object", "array"}):
            return "written"
        listed = {_type_of(option) for option in self.options}
        can_copy = self.source == "copied" and listed == {"string"}
        can_convert = self.source == "converted" and bool(listed) and listed <= {"string", "integer", "number"}
        if not (types or can_copy or can_convert):
            return "chosen"
        return "copied" if self.target == "string" else "converted"

    def _is_all_written(self) -> bool:
        """Searches breadth first for a value that is found in the text. A constant says nothing about the text."""
        queue, has_written = deque([self]), False
        for _ in range(MAX_SEARCHED_FIELDS):
            if not queue:
                break
            node = queue.popleft()
            if node._own_kind in ("object", "array"):
                if node is self or not node.recursion:
                    queue += [*node.members.values(), *node.prefix, *filter(None, [node.item])]
            elif node._own_kind == "written":
                has_written = True
            elif not node.is_constant:
                return False
        return has_written

    @cached_property
    def _tagged(self) -> tuple[str | None, list[SchemaSummary]]:
        """Finds the member that splits the alternatives into the most groups. Each group is merged into a branch."""
        alternatives = self.summary.alternatives
        best: tuple[str | None, list[list[SchemaSummary]]] = (None, [[]])
        for name in alternatives[0].members if alternatives else ():
            if not all(name in each.members and not each.members[name].summary.types for each in alternatives):
                continue
            groups: dict[frozenset[Hashable], list[SchemaSummary]] = {}
            for each in alternatives:
                groups.setdefault(frozenset(each.members[name].summary.constants), []).append(each)
            is_disjoint = all(groups) and sum(map(len, groups)) == len(frozenset[Hashable]().union(*groups))
            if is_disjoint and len(groups) > len(best[1]):
                best = name, list(groups.values())
        merged = [dataclasses.replace(either(group), alternatives=()) for group in best[1] if group]
        return best[0], merged

    def _described_tag(self, summary: SchemaSummary) -> SchemaSummary:
        """Gives each option of the tag its branch's own description."""
        constants, branches = dict(summary.constants), self._tagged[1]
        shared = set.intersection(*({id(part) for part in each.parts} for each in branches))
        for branch in branches:
            own = dataclasses.replace(branch, parts=tuple(part for part in branch.parts if id(part) not in shared))
            for key in branch.members[self.tag or ""].summary.constants.keys() & constants.keys():
                constants[key] = constants[key]._replace(description=constants[key].description or own.description)
        return dataclasses.replace(summary, constants=constants)


def _type_of(value: Any) -> str:
    kinds = ((bool, "boolean"), (str, "string"), (int, "integer"), (list, "array"), (dict, "object"))
    return next((name for kind, name in kinds if isinstance(value, kind)), "number")
