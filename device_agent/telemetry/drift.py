"""Counts, for each field, the signs that a schema no longer fits the model's input.

`uplink/field_values.py` decides which keys and values the counters may show. To detect a repeated value, only its hash
is kept, and only in memory.
"""

import bisect
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from device_agent.results import GeneratedToken
from device_agent.uplink.field_values import FieldValueGate, reportable_key
from maskwire import Grammar
from maskwire.inspection.fields import SchemaField
from maskwire.jsontools.pointers import join_pointer
from maskwire.jsontools.spans import Span, find_spans, parse_generated
from maskwire.protocol.counters import MAX_FIELD_CHARS, MAX_FIELDS, VALUE_MARK

# Later values of a long document are not looked at, which bounds the work.
MAX_VALUES = 2000


class _CountedField(NamedTuple):
    field: SchemaField
    declared: frozenset[str]
    max_length: Any
    max_items: Any


class FieldCounter:
    """Counts the fields of one grammar's documents. Threads may share it."""

    def __init__(self, grammar: Grammar, directory: Path) -> None:
        self._fields = {"": _counted_field(SchemaField.root(grammar.schema, grammar.references))}
        self._gate = FieldValueGate(grammar, directory)
        self._last: dict[str, int] = {}
        self._lock = threading.Lock()

    def count(
        self, tokens: Sequence[GeneratedToken], refused: Collection[str] = (), *, share: bool = False
    ) -> dict[str, dict[str, int]]:
        """Returns one document's counters, by field name. The values at `refused` count as forced by the masks."""
        text = b"".join(token.data for token in tokens)
        offsets = itertools.accumulate((len(token.data) for token in tokens), initial=0)
        overruled = [offset for offset, token in zip(offsets, tokens, strict=False) if token.overruled]
        spans, counts = find_spans(text, finished=True), defaultdict[str, Counter[str]](Counter)
        values: dict[str, list[bytes]] = defaultdict(list)
        with self._lock:
            queue = [("", "", document := parse_generated(text))]
            for pointer, name, value in queue:
                place, span = self._fields[name], spans[pointer]
                if isinstance(value, dict | list):
                    queue += itertools.islice(self._children(pointer, name, value), MAX_VALUES - len(queue))
                if isinstance(value, dict):
                    continue
                counts[name]["seen"] += 1
                if isinstance(value, str | list):
                    cap = place.max_length if isinstance(value, str) else place.max_items
                    counts[name]["at_cap"] += cap is not None and len(value) >= cap
                if not isinstance(value, list):
                    values[name].append(text[span.start : span.end])
                    is_forced = pointer in refused or _is_forced(span, overruled, quoted=isinstance(value, str))
                    counts[name]["forced"] += is_forced
                    if shown := self._gate.reportable(name, pointer, value, values[name][-1], document, share):
                        counts[name][VALUE_MARK + shown] += 1
            for name, written in values.items():
                digest = hash(tuple(written))
                counts[name].update(compared=name in self._last, repeated=self._last.get(name) == digest)
                self._last[name] = digest
        return {name: {key: int(n) for key, n in each.items() if n} for name, each in counts.items()}

    def _children(self, pointer: str, name: str, value: dict[str, Any] | list[Any]) -> list[tuple[str, str, Any]]:
        place, found = self._fields[name], []
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, child in itertools.islice(members, MAX_VALUES):
            step = reportable_key(key, place.declared)
            child_name = join_pointer(name, step)
            if child_name not in self._fields:
                if len(self._fields) >= MAX_FIELDS or len(child_name) > MAX_FIELD_CHARS or min(child_name) < " ":
                    continue
                self._fields[child_name] = _counted_field(place.field.child(step))
            found.append((join_pointer(pointer, str(key)), child_name, child))
        return found


def _counted_field(field: SchemaField) -> _CountedField:
    return _CountedField(field, frozenset(field.names()), field.cap("maxLength"), field.cap("maxItems"))


def _is_forced(span: Span, overruled: Sequence[int], *, quoted: bool) -> bool:
    """Returns whether the mask overruled the model. At a closing quote that only shows a limit, so it is ignored."""
    assert span.end is not None
    return bisect.bisect_left(overruled, span.lead) < bisect.bisect_left(overruled, span.end - quoted)
