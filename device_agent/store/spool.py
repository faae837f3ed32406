"""Counters that applications leave in the store, for the agent to report.

An application writes each batch as a new file in `spool/`. The agent adds the files to the totals in its ledger, with
their names, and only then removes them, so a crash on either side counts nothing twice. A batch holds names and
numbers, and no prompt or document; only a field that opts in has its short values counted.
"""

import contextlib
import logging
import os
import secrets
import stat
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from device_agent.store.reader import SPOOL
from device_agent.store.records import STORE_FORMAT, SpoolBatch
from maskwire.protocol.counters import FIELD_COUNTERS, MAX_FIELD_VALUES, MAX_FIELDS, VALUE_MARK
from maskwire.protocol.definitions import MAX_COUNTED_VERSIONS, MAX_COUNTERS
from maskwire.protocol.messages import Usage
from maskwire.system.files import write_atomically

FLUSH_SECONDS = 5.0
MAX_FILES = 1000
MAX_FILE_BYTES = 1024 * 1024
# Every heartbeat carries the totals, so those of fields are kept only for the versions that are in use.
FIELD_VERSIONS_PER_SCHEMA = 2
MAX_FIELD_COUNTERS = 4096
_MAX_TOTAL = 2**53

log = logging.getLogger(__name__)


class Spool(contextlib.AbstractContextManager["Spool"]):
    """Writes counters every few seconds, and keeps them in memory while it cannot. Threads may share it."""

    def __init__(self, directory: str | os.PathLike[str], model: str | None = None) -> None:
        """`model` is the SHA-256 of the delivered model whose work is counted, or None for any other."""
        self._folder, self._model = Path(directory).absolute() / SPOOL, model
        self._lock = threading.Lock()
        self._waiting: tuple[Usage, ...] = ()
        self._timer: threading.Timer | None = None
        self._failure_logged = False

    def add(
        self, schema: str, version: str, counters: Mapping[str, int], fields: Mapping[str, dict[str, int]] | None = None
    ) -> None:
        """Adds to a version's counters. Raises ValueError for a name or a number that a report cannot carry."""
        given = {"schema": schema, "version": version, "counters": dict(counters), "fields": dict(fields or {})}
        usage = msgspec.convert(given | {"model": self._model}, Usage)
        with self._lock:
            self._waiting = sum_usage(self._waiting, [usage])
            if self._timer is None:
                self._timer = threading.Timer(FLUSH_SECONDS, self.close)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        """Writes the waiting counters. The spool can still be used afterwards."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            try:
                if self._waiting and self._write():
                    self._waiting = ()
            except OSError as error:
                if not self._failure_logged:
                    log.warning("counters cannot be written to %s: %s", self._folder, error.strerror)
                self._failure_logged = True

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _write(self) -> bool:
        self._folder.mkdir(exist_ok=True)
        if sum(1 for _ in self._folder.iterdir()) >= MAX_FILES:
            return False
        path = self._folder / f"{secrets.token_hex(12)}.json"
        try:
            write_atomically(path, msgspec.json.encode(SpoolBatch(STORE_FORMAT, self._waiting)))
        except OSError:
            # Only the folder's sync failed, so the batch is there to be counted.
            if not path.exists():
                raise
        return True


def sum_usage(totals: Iterable[Usage], more: Iterable[Usage]) -> tuple[Usage, ...]:
    """Adds `more` to `totals`, most recent last. Past the limits, the oldest versions and newest names are dropped."""
    sums = {(usage.schema, usage.version, usage.model): usage for usage in totals}
    for usage in more:
        earlier = sums.pop(key := (usage.schema, usage.version, usage.model), None)
        counters = Counter(earlier.counters if earlier else {})
        counters.update(usage.counters)
        kept = {name: min(count, _MAX_TOTAL) for name, count in list(counters.items())[:MAX_COUNTERS]}
        sums[key] = replace(usage, counters=kept, fields=_fields(earlier, usage))
    return _with_fewer_fields(list(sums.values())[-MAX_COUNTED_VERSIONS:])


def _fields(earlier: Usage | None, usage: Usage) -> dict[str, dict[str, int]]:
    fields = dict(earlier.fields) if earlier else {}
    for name, more in usage.fields.items():
        if name in fields or len(fields) < MAX_FIELDS:
            sums = fields[name] = dict(fields.get(name, {}))
            for counter, count in more.items():
                is_value = counter.startswith(VALUE_MARK)
                has_room = is_value and sum(each.startswith(VALUE_MARK) for each in sums) < MAX_FIELD_VALUES
                if counter in sums or counter in FIELD_COUNTERS or has_room:
                    sums[counter] = min(sums.get(counter, 0) + count, _MAX_TOTAL)
    return fields


def _with_fewer_fields(totals: list[Usage]) -> tuple[Usage, ...]:
    room, versions = MAX_FIELD_COUNTERS, Counter[str]()
    for index, usage in reversed(list(enumerate(totals))):
        if usage.fields:
            versions[usage.schema] += 1
            size = sum(map(len, usage.fields.values())) + len(usage.fields)
            if size > room or versions[usage.schema] > FIELD_VERSIONS_PER_SCHEMA:
                totals[index] = replace(usage, fields={})
            else:
                room -= size
    return tuple(totals)


def read_batch(path: Path) -> tuple[Usage, ...]:
    """Reads one batch. Other users may write in the spool, so anything but a small, valid file counts as empty."""
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return ()
        try:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                batch = msgspec.json.decode(os.read(descriptor, MAX_FILE_BYTES), type=SpoolBatch)
                if batch.format == STORE_FORMAT:
                    return batch.usage
        finally:
            os.close(descriptor)
    log.warning("%s is not a batch of counters, and is dropped", path)
    return ()
