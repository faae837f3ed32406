"""Collects what `maskwire agent status` shows. It only reads the store, so the agent need not be running."""

from collections.abc import Iterator

import msgspec

from device_agent.store.reader import StoredExamples, StoreReader
from device_agent.store.records import Manifest
from device_agent.uplink.outbox import Outbox
from maskwire import FormatError
from maskwire.protocol.definitions import EXAMPLES, one_line
from maskwire.protocol.messages import Blob, DesiredState, Problem, Usage


class StoredSchemaStatus(msgspec.Struct):
    """One installed schema. `arrival` is "patch", "whole" or "held". `transferred` is in bytes, with all its files.

    With an `adapter_path`, texts are read with that adapter, and otherwise with the examples.
    """

    version: str
    path: str
    sha256: str
    size: int
    arrival: str
    transferred: int
    previous_version: str | None
    shadow_version: str | None
    examples: int
    examples_path: str | None
    adapter_path: str | None


class StoreStatus(msgspec.Struct):
    """What a device runs, and its problems and counters."""

    device: str
    name: str
    model: str | None
    vocabulary: str
    vocabulary_path: str | None
    sequence: int
    accepts: dict[str, str]
    schemas: dict[str, StoredSchemaStatus]
    attachments: dict[str, str]
    problems: list[Problem]
    refused: dict[str, int]
    usage: list[Usage]


def read_status(store: StoreReader) -> StoreStatus:
    """Reads a device's status. It hashes the files in use, so it finds damage at once."""
    identity, ledger, manifest = store.identity(), store.ledger(), store.manifest()
    state = msgspec.json.decode(ledger.state, type=DesiredState) if ledger.state else None
    problems = []
    in_use = [(manifest.pack, "the vocabulary pack", None), *_schema_files(manifest)]
    for blob, what, name in in_use:
        if blob and (damage := store.damage(blob)):
            problems.append(
                Problem("damaged", one_line(f"{what} is damaged, and the agent will fetch it again: {damage}"), name)
            )
    examples = {
        n: store.blob_path(e.active.files[EXAMPLES].sha256)
        for n, e in manifest.schemas.items()
        if EXAMPLES in e.active.files
    }
    counts = {}
    for name, path in examples.items():
        try:
            counts[name] = len(StoredExamples(path))
        except FormatError as error:
            problems.append(Problem("damaged", one_line(f"{name}: {error}"), name))
    problems += [problem for problem in ledger.problems if problem.code != "damaged"]
    problems += [Problem("results_set_aside", one_line(each)) for each in Outbox(store.directory).problems()]
    return StoreStatus(
        device=identity.device,
        name=identity.name,
        model=manifest.model or identity.model,
        vocabulary=manifest.vocabulary or identity.vocabulary,
        vocabulary_path=str(store.blob_path(manifest.pack.sha256)) if manifest.pack else None,
        sequence=state.sequence if state else 0,
        accepts=identity.accepts,
        schemas={
            name: StoredSchemaStatus(
                version=entry.active.version,
                path=str(store.blob_path(entry.active.artifact.sha256)),
                sha256=entry.active.artifact.sha256,
                size=entry.active.artifact.size,
                arrival=entry.active.arrival,
                transferred=entry.active.transferred,
                previous_version=entry.previous[0].version if entry.previous else None,
                shadow_version=entry.shadow.version if entry.shadow else None,
                examples=counts.get(name, 0),
                examples_path=str(examples[name]) if name in examples else None,
                adapter_path=str(store.blob_path(entry.active.adapter.sha256)) if entry.active.adapter else None,
            )
            for name, entry in manifest.schemas.items()
        },
        attachments={name: str(store.blob_path(blob.sha256)) for name, blob in manifest.attachments.items()},
        problems=[*problems, *(state.lacking if state else ())],
        refused=ledger.refused,
        usage=list(ledger.usage),
    )


def _schema_files(manifest: Manifest) -> Iterator[tuple[Blob | None, str, str]]:
    for name, entry in manifest.schemas.items():
        yield entry.active.artifact, f"the artifact of {name}", name
        yield entry.active.adapter, f"the adapter of {name}", name
