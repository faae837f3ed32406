"""Writes the artifact's section that tells the copy mask which fields are not copied from the text.

It is an automaton over the steps of a JSON Pointer, so that it also describes a recursive schema. Fields with the
same subschemas share a state. runtime/copy/pointers.c reads it.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from compiler_worker.limits import check_work_limit
from maskwire.inspection.field_tree import FieldNode, field_tree
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer
from maskwire.matching.file_format import pack_words

_CONVERTED_FORMATS = ("date-time", "date", "time", "duration")
_MAY_HAVE_RULES = re.compile(r'"uniqueItems"|"source": ?"|"format": ?"(?:date|time|duration)')
_ANY_STEP = b""
_COPY_FREE, _COPY_NOTHING, _COPY_LITERALS, _FIRST_STATE = 0, 1, 2, 4


def exempt_section(schema: Any, references: Mapping[str, Any]) -> bytes:
    """Returns the EXMT section, which is empty if every free string is copied."""
    if not _MAY_HAVE_RULES.search(jsontext.dumps([schema, references])):
        return b""
    fields, edges = _explore(field_tree(schema, references))
    rules = [_rule(field) for field in fields]

    # A rule alone is a state with no edges. A field needs more only if some field below it has another rule.
    parents = defaultdict(list)
    for parent, _, child in edges:
        parents[child].append(parent)
    states, pending = rules.copy(), [parent for parent, _, child in edges if rules[parent] != rules[child]]
    while pending:
        if states[number := pending.pop()] < _FIRST_STATE:
            states[number] += _FIRST_STATE * (number + 1)
            pending += parents[number]

    has_any_step = {parent for parent, step, _ in edges if step == _ANY_STEP}
    records = [
        pack_words([states[parent], states[child], len(step)]) + step + bytes(-len(step) % 4)
        for parent, step, child in edges
        if states[parent] >= _FIRST_STATE and (states[child] != rules[parent] or parent in has_any_step)
    ]
    return pack_words(states[:1]) + b"".join(records) if states[0] else b""


def _explore(root: FieldNode) -> tuple[list[FieldNode], list[tuple[int, bytes, int]]]:
    """Numbers the different fields from the root, and lists each edge as a parent, a step and a child."""
    fields, numbers, edges = [root], {_identity(root): 0}, []
    for parent, field in enumerate(fields):
        check_work_limit()
        for step, child in _children(field):
            if (number := numbers.setdefault(_identity(child), len(fields))) == len(fields):
                fields.append(child)
            edges.append((parent, step, number))
    return fields, edges


def _children(field: FieldNode) -> Iterator[tuple[bytes, FieldNode]]:
    for steps in (field.members.items(), enumerate(field.prefix)):
        yield from ((join_pointer("", step).encode(errors="replace"), child) for step, child in steps)
    if field.item:
        yield _ANY_STEP, field.item


def _identity(field: FieldNode) -> Hashable:
    return field.source, _rule(field), frozenset(map(id, field.summary.parts)), frozenset(field.summary.members)


def _rule(field: FieldNode) -> int:
    if field.source not in (None, "copied") or field.target in _CONVERTED_FORMATS:
        return _COPY_NOTHING
    # Under uniqueItems, a pattern with few values is compiled as if it were an enum.
    is_listed = field.has_pattern and field.parent and any(field.parent.summary.values_of("uniqueItems"))
    return _COPY_LITERALS if (field.source or is_listed) and field.kind == "copied" else _COPY_FREE
