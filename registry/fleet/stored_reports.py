"""Decides how much of a report to store. No I/O.

A device in use sends higher counters with every heartbeat, and usually nothing else that is new. Its report then stays
as it is, and only the counters are stored, compressed, as its *later usage*. The next whole report clears them.
"""

import zlib
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

_NO_USAGE = Raw(b"[]")
_FIELDS = msgspec.json.Decoder(dict[str, Raw])


class _CountedVersion(Struct, frozen=True):
    schema: str
    version: str


class StoredReport(NamedTuple):
    """The last `report` that said anything new besides its counters, and any counters that came after it."""

    report: bytes | None
    later_usage: bytes | None

    def usage(self) -> bytes:
        """Returns the newest usage, as JSON."""
        if self.later_usage:
            return zlib.decompress(self.later_usage)
        return bytes(_FIELDS.decode(self.report or b"{}").get("usage", _NO_USAGE))

    def is_repeated_by(self, payload: bytes) -> bool:
        """Returns whether a report, which need not be verified, differs in nothing but its own number."""
        return (usage := self._usage_if_rest_is_same(payload)) is not None and usage == self.usage()

    def after(self, payload: bytes) -> "StoredReport":
        """Returns what to store after a verified report. It returns `self` if the report only repeats it."""
        if (usage := self._usage_if_rest_is_same(payload)) is not None:
            if usage == (before := self.usage()):
                return self
            # The stored report always names every counted version, so that its readers miss none.
            if _versions(usage) == _versions(before):
                return StoredReport(self.report, zlib.compress(usage))
        return StoredReport(payload, None)

    def _usage_if_rest_is_same(self, payload: bytes) -> bytes | None:
        try:
            old, new = _FIELDS.decode(self.report or b""), _FIELDS.decode(payload)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        usage, varying = new.get("usage", _NO_USAGE), {"counter": None, "usage": None}
        return bytes(usage) if old | varying == new | varying else None


def _versions(usage: bytes) -> set[_CountedVersion]:
    return msgspec.json.decode(usage, type=set[_CountedVersion])
