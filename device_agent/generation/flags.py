"""Lists the leaves of a document as fields, and flags the ones that need review."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from device_agent.generation.decoding.draft import DocumentDraft
from device_agent.generation.guards import NOT_GRANTED
from device_agent.generation.schema_cache import tree_of
from device_agent.results import FieldResult
from maskwire import Grammar
from maskwire.inspection.fields import SchemaField
from maskwire.jsontools.pointers import ancestors, join_pointer, leaves, value_at

if TYPE_CHECKING:
    from maskwire.validator import Violation

# A model that leaves a value empty with less confidence than this may have missed it.
MIN_EMPTY_CONFIDENCE = 0.5

# These reasons say only that a value may be wrong, so a reason that says what is wrong replaces them.
DOUBTS = ("uncertain", "written")

_CUT = "the token budget cut this value short"
_UNASKED = 'the model wrote this value, as it cannot be copied from the text; "source": "written" accepts that'

Fields = dict[str, FieldResult]


def fields_of_draft(draft: DocumentDraft) -> Fields:
    """Returns the leaves that the model wrote. A leaf's confidence is the probability of its tokens."""
    spans, pieces = draft.spans(), draft.save()
    starts = [*itertools.accumulate((len(piece.data) for piece in pieces), initial=0)]
    totals = [*itertools.accumulate((piece.logprob for piece in pieces), initial=0.0)]
    fields = {}
    for pointer, value in leaves(draft.document()):
        span = spans[pointer]
        first, last = bisect.bisect_right(starts, span.start) - 1, bisect.bisect_left(starts, span.end or 0)
        fields[pointer] = FieldResult(value, None, min(1.0, math.exp(totals[last] - totals[first])), False)
    if not draft.closed_by_budget:
        return fields
    offset = next((start for start, piece in zip(starts, pieces, strict=False) if piece.narrowed), 0)
    for pointer in _cut_pointers(draft, fields, offset):
        fields[pointer] = fields.get(pointer, FieldResult(None, None, 0.0, False)).flagged("budget", _CUT)
    return fields


def _cut_pointers(draft: DocumentDraft, fields: Fields, offset: int) -> Iterator[str]:
    """From `offset` on, the budget chose the text. Yields the values there, and those that it may have left out."""
    spans, document = draft.spans(), draft.document()
    last = offset - draft.text[offset - 1 : offset].isdigit()  # only the next token ends a number
    cut = [each for each in fields if (spans[each].end or 0) > last]
    yield from cut
    if any(spans[each].start < offset for each in cut):
        return
    around = [pointer for pointer, span in spans.items() if span.is_container and span.start < offset < (span.end or 0)]
    if not around:
        return
    container = value_at(document, pointer := around[-1])
    if isinstance(container, list):
        steps: list[Any] = [] if cut and pointer in ancestors(cut[0]) else [len(container)]
    else:
        names = SchemaField.root(draft.grammar.schema, draft.grammar.references).at(pointer).names()
        ends = {name: spans[join_pointer(pointer, name)].end or 0 for name in container}
        before = [index for index, name in enumerate(names) if name in container and ends[name] <= offset]
        steps = [name for name in names[max(before, default=-1) + 1 :] if name not in container]
    yield from (join_pointer(pointer, step) for step in steps)
    if not (cut or steps):
        yield [each for each in fields if pointer in ancestors(each)][-1]


def unread_fields(grammar: Grammar, reason: str, message: str = "") -> Fields:
    """Returns each leaf as null and flagged, for an input that could not be read."""
    from maskwire.labels.columns import column_paths

    columns = column_paths(tree_of(grammar), []) if grammar.schema is not None else [()]
    paths = (itertools.takewhile(lambda step: isinstance(step, str), path) for path in columns)
    return {join_pointer("", *path): FieldResult(None, None, 0.0, True, reason, message) for path in paths}


def flag_unasked(fields: Fields, grammar: Grammar) -> Fields:
    """Flags the values that the model wrote for a text, unless the author asked for that."""
    tree, flagged = tree_of(grammar), dict(fields)
    for pointer, field in fields.items():
        is_empty = field.value is None and field.confidence >= MIN_EMPTY_CONFIDENCE
        is_asked = tree.at(pointer).source == "written" or any(tree.at(each).is_constant for each in ancestors(pointer))
        if not (field.review or is_empty or is_asked):
            flagged[pointer] = field.flagged("written", _UNASKED)
    return flagged


def flag_violations(fields: Fields, reasons: Mapping["Violation", str]) -> Fields:
    """Flags the leaves at or below each violation. A violation that names an absent value adds a field for it."""
    flagged, below = dict(fields), dict[str, list[str]]()
    for pointer in fields if reasons else ():
        for each in ancestors(pointer):
            below.setdefault(each, []).append(pointer)
    for violation, reason in sorted(reasons.items(), key=lambda each: -each[0].pointer.count("/")):
        for pointer in below.get(violation.pointer, [violation.pointer]):
            field = flagged.get(pointer, FieldResult(None, None, 0.0, False))
            if not field.review or field.reason in DOUBTS or reason == NOT_GRANTED:
                flagged[pointer] = field.flagged(reason, violation.message)
    return flagged


def without(value: Any, pointers: set[str], shown: Mapping[str, Any], pointer: str = "") -> Any:
    """Returns a document without the values at `pointers`, or with those in `shown`. An item becomes null."""
    if pointer in shown:
        return shown[pointer]
    if isinstance(value, dict):
        members = ((name, join_pointer(pointer, name)) for name in value)
        return {n: without(value[n], pointers, shown, at) for n, at in members if at in shown or at not in pointers}
    if isinstance(value, list):
        items = ((item, join_pointer(pointer, index)) for index, item in enumerate(value))
        return [without(item, pointers, shown, at) if at in shown or at not in pointers else None for item, at in items]
    return value
