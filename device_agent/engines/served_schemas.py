"""Finds a server's schemas in an agent's store, and leaves counters there for the gates of a rollout."""

import atexit
import os
import threading

from cachetools import LRUCache

from device_agent.errors import UnknownSchema
from device_agent.generation.active_grammars import ActiveGrammars
from device_agent.store.reader import StoreReader
from device_agent.store.spool import Spool
from maskwire.engines import Completion
from maskwire.engines.vllm.admission import SchemaVersion
from maskwire.jsontools.pointers import leaves
from maskwire.jsontools.spans import parse_generated
from maskwire.protocol.counters import latency_counter
from maskwire.protocol.definitions import check_name, check_version

MAX_KEPT_VERSIONS = 256


class ServedSchemas:
    """The active version of each schema, and the versions that this process has served before. Threads may share it."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self._grammars, self._spool = ActiveGrammars(StoreReader(directory)), Spool(directory)
        self._lock = threading.Lock()
        self._served = LRUCache[tuple[str, str], SchemaVersion](MAX_KEPT_VERSIONS)
        atexit.register(self._spool.close)

    def find(self, reference: str) -> SchemaVersion:
        """Takes NAME for the active version, or NAME@VERSION, with which a long job keeps its version in a rollout."""
        name, at, version = reference.partition("@")
        check_name(name)
        try:
            pinned = self._grammars.get(name)
        except UnknownSchema:  # whose message has a path of this machine
            held = ", ".join(sorted(self._grammars.store.snapshot().schemas)) or "none yet"
            raise UnknownSchema(f"this server has no schema {name!r} (it has {held})") from None
        with self._lock:
            self._served[name, pinned.version] = SchemaVersion(name, pinned.version, pinned.grammar)
            if found := self._served.get((name, check_version(version) if at else pinned.version)):
                return found
        raise UnknownSchema(f"this server has version {pinned.version} of the schema {name!r}, and not {version}")

    def count(self, name: str, version: str, completion: Completion | None, seconds: float) -> None:
        """Counts a finished request, or a failed one if there is no `completion`."""
        if completion is None:
            self._spool.add(name, version, {"calls": 1, "errors": 1})
            return
        milliseconds = max(0, round(seconds * 1000))
        values = [value for _, value in leaves(parse_generated(completion.text))]
        counts = {
            "calls": 1,
            "generations": 1,
            "fields": len(values),
            "fields_null": sum(value in (None, "") for value in values),
            "tokens": len(completion.tokens),
            "budget_closed": int(completion.closed_by_budget),
            "latency_ms": milliseconds,
            latency_counter(milliseconds): 1,
        }
        self._spool.add(name, version, {counter: count for counter, count in counts.items() if count})
