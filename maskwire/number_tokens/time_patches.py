"""New times for a finished transcript. A patch is replayed through the automaton, and taken whole or not at all."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import respace
from maskwire.jsontools.pointers import join_pointer, value_at
from maskwire.jsontools.spans import find_spans
from maskwire.matching.grammar import Grammar
from maskwire.number_tokens.places import find_place
from maskwire.number_tokens.positions import Position
from maskwire.validator import Validator

MAX_TIMES = 100_000
MAX_PATCH_BYTES = 8 << 20
MAX_SHIFT = 10.0  # seconds by which a patch may move a time, unless the caller allows more

_LARGEST = 10**13

Time = int | float | Decimal


class TimePatchError(MaskwireError):
    """A patch to a transcript's times cannot be made or was refused. The transcript has not changed."""


def transcript_id(document: Any) -> str:
    """Returns the SHA-256 of a document's compact JSON, by which a patch names its transcript."""
    return hashlib.sha256(jsontext.dumps(document).encode()).hexdigest()


@dataclass(frozen=True)
class TimePatch:
    """New times by JSON Pointer, in the schema's own unit, for the document whose `transcript_id` is `transcript`."""

    transcript: str
    times: Mapping[str, Time]

    def __post_init__(self) -> None:
        if not (isinstance(self.transcript, str) and isinstance(self.times, Mapping)):
            raise TimePatchError("a patch needs a transcript's id, and an object of times by JSON Pointer")
        if len(self.times) > MAX_TIMES:
            raise TimePatchError(f"the patch has {len(self.times):,} times, but the limit is {MAX_TIMES:,}")
        for pointer, value in self.times.items():
            if not is_time(value):
                raise TimePatchError(f"the time for {pointer!r:.80} must be a number from 0 to {_LARGEST:.0e}")
        object.__setattr__(self, "times", dict(self.times))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a patch. Raises TimePatchError."""
        if len(text) > MAX_PATCH_BYTES:
            raise TimePatchError(f"the patch is larger than the limit of {MAX_PATCH_BYTES >> 20} MiB")
        try:
            members = jsontext.loads(text)
        except jsontext.JSONTextError as error:
            raise TimePatchError(f"the patch cannot be read: {error}") from None
        if not (isinstance(members, dict) and members.keys() == {"transcript", "times"}):
            raise TimePatchError('a patch must be an object with "transcript" and "times", and nothing else')
        return cls(**members)

    def to_json(self) -> str:
        return jsontext.dumps({"transcript": self.transcript, "times": self.times})

    def apply(
        self, grammar: Grammar, document: Any, *, duration: float | None = None, max_shift: float = MAX_SHIFT
    ) -> Any:
        """Return a new document with all of the times, or raise TimePatchError. `document` is never changed.

        No time may move by more than `max_shift` seconds, or lie after `duration`, the seconds of the recording.
        """
        if self.transcript != (own := transcript_id(document)):
            raise TimePatchError(f"the patch is for the transcript {self.transcript[:12]!a}, but this is {own[:12]!a}")
        self._check_times(grammar, document, math.inf if duration is None else duration, max_shift)
        text = respace(jsontext.dumps(document)).encode()
        spans, parts, copied = find_spans(text, finished=True), list[bytes](), 0
        for pointer in sorted(self.times, key=lambda pointer: spans[pointer].start):
            plain = format(abs(Decimal(str(self.times[pointer]))), "f")
            parts += (
                text[copied : spans[pointer].start],
                (plain.rstrip("0").rstrip(".") if "." in plain else plain).encode(),
            )
            copied = spans[pointer].end or 0
        patched = jsontext.loads(text := b"".join([*parts, text[copied:]]))
        is_accepted = Position.start(grammar).ends_with(text)
        if is_accepted and not grammar.deferred:
            return patched
        for error in Validator(grammar.schema, grammar.references).errors(patched):
            raise TimePatchError(f"the patched transcript fails at {error.pointer or 'its root'}: {error.message:.200}")
        if not is_accepted:
            example = "a time with more than 6 decimals, keys in another order, or a value that needs a grant"
            raise TimePatchError(f"the masks do not allow the patched transcript, as with {example}")
        return patched

    def _check_times(self, grammar: Grammar, document: Any, duration: float, max_shift: float) -> None:
        place = find_place(grammar, are_times=True)
        items, scale = value_at(document, place.pointer), place.per_second
        count = len(items) if isinstance(items, list) else 0
        pointers = {join_pointer(place.pointer, index, *path) for index in range(count) for path in place.numbers}
        for pointer, value in self.times.items():
            if pointer not in pointers or not is_time(old := value_at(document, pointer)):
                raise TimePatchError(f"a patch may change only the segments' times, and {pointer!r:.80} is not one")
            if (shift := abs(float(value) - float(old)) / scale) > max_shift:
                raise TimePatchError(f"the patch moves {pointer} by {shift:.4g} s, but the limit is {max_shift:g} s")
            if float(value) / scale > duration:
                raise TimePatchError(f"the patch puts {pointer} after the recording's end, at {duration:.2f} s")


def is_time(value: Any) -> bool:
    if not isinstance(value, int | float | Decimal) or isinstance(value, bool) or value != value:
        return False
    return value == 0 or 1e-30 < value <= _LARGEST
