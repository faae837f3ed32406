"""A device's metrics for Prometheus. They are read from its store, so they cover every application on it."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace
from prometheus_client import CollectorRegistry, Metric, start_http_server

from device_agent.store import spool
from device_agent.store.reader import SPOOL, StoreReader
from maskwire.errors import MaskwireError
from maskwire.protocol.metrics import gauge, render_metrics, usage_metrics

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(store: StoreReader) -> bytes:
    """Returns the metrics in Prometheus's text format."""
    return render_metrics(_collect(store))


def _collect(store: StoreReader) -> list[Metric]:
    # The spool comes first: a batch that the agent takes meanwhile is then named in the ledger, and counts once.
    waiting = itertools.islice((store.directory / SPOOL).glob("*.json"), spool.MAX_FILES)
    batches = {path.name: spool.read_batch(path) for path in waiting}
    ledger, manifest = store.ledger(), store.manifest()
    fresh = (usage for name, batch in batches.items() if name not in ledger.spooled for usage in batch)
    of_any_model = (replace(usage, model=None) for usage in (*ledger.usage, *fresh))
    totals = {(usage.schema, usage.version): usage.counters for usage in spool.sum_usage((), of_any_model)}
    versions = [
        (name, installed.version, role, 1)
        for name, entry in manifest.schemas.items()
        for role, installed in (("active", entry.active), ("shadow", entry.shadow))
        if installed
    ]
    problems = Counter(problem.code for problem in ledger.problems)
    return [
        gauge("maskwire_device_schema", "1 for each version in use.", ["schema", "version", "role"], versions),
        gauge("maskwire_device_problems", "Problems that the agent reports.", ["code"], problems.items()),
        gauge("maskwire_device_spool_files", "Batches of counters in the spool.", [], [(len(batches),)]),
        *usage_metrics("maskwire_device", totals),
    ]


@contextlib.contextmanager
def serve_metrics(store: StoreReader, port: int) -> Iterator[None]:
    """Serves the metrics on loopback, in a thread."""

    class Collector:
        def collect(self) -> list[Metric]:
            return _collect(store)

    registry = CollectorRegistry()
    registry.register(Collector())
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise MaskwireError(f"cannot listen on port {port} for metrics: {error.strerror}") from None
    with server:
        try:
            yield
        finally:
            server.shutdown()
