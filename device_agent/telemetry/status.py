"""Collects what `maskwire agent status` shows. It only reads the store, so the agent need not be running."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from device_agent.store.model_files import ModelFiles
from device_agent.store.reader import StoredExamples, StoreReader
from device_agent.store.records import MODEL_DAMAGED, DeviceIdentity, Ledger, Manifest
from device_agent.uplink.outbox import Outbox
from maskwire import FormatError
from maskwire.protocol.definitions import EXAMPLES, LANGUAGE, PROJECTOR, SPEECH, one_line, role_title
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


class StoredModelStatus(msgspec.Struct):
    """The model that runs. One that is not `delivered` is the device's own, and may have no file."""

    name: str | None
    path: str | None
    sha256: str | None
    delivered: bool
    previous_name: str | None  # of the delivered model that is kept for a rollback


class NextModelStatus(msgspec.Struct):
    """The model that the device is preparing. It has no `name` or `size` if it is the device's own, or none."""

    name: str | None
    stage: str
    received: int
    size: int | None


class StoreStatus(msgspec.Struct):
    """What a device runs, and its problems and counters."""

    device: str
    name: str
    model: StoredModelStatus
    next_model: NextModelStatus | None
    vocabulary: str
    vocabulary_path: str | None
    sequence: int
    accepts: dict[str, str]
    schemas: dict[str, StoredSchemaStatus]
    attachments: dict[str, str]
    problems: list[Problem]
    refused: dict[str, int]
    usage: list[Usage]
    speech_model: StoredModelStatus | None = None
    next_speech_model: NextModelStatus | None = None
    projector: StoredModelStatus | None = None
    next_projector: NextModelStatus | None = None


def read_status(store: StoreReader) -> StoreStatus:
    """Reads a device's status. It hashes the files in use, so it finds damage at once. The agent hashes the model."""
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
    files = ModelFiles(store.directory)
    for role, model in manifest.models.items():
        if files.received(model) < model.size and all(problem.code != MODEL_DAMAGED for problem in problems):
            detail = f"the {role_title(role)} {model.name} is missing or cut short, and the agent will fetch it again"
            problems.append(Problem(MODEL_DAMAGED, detail))
    problems += [each.error for each in ledger.model_progress.values() if each.error]
    problems += [Problem("results_set_aside", one_line(each)) for each in Outbox(store.directory).problems()]
    return StoreStatus(
        device=identity.device,
        name=identity.name,
        model=_model(files, identity, manifest, state),
        next_model=_next_model(LANGUAGE, files, ledger, manifest, state),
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
        speech_model=_delivered(SPEECH, files, manifest),
        next_speech_model=_next_model(SPEECH, files, ledger, manifest, state),
        projector=_delivered(PROJECTOR, files, manifest),
        next_projector=_next_model(PROJECTOR, files, ledger, manifest, state),
    )


def _model(files: ModelFiles, own: DeviceIdentity, manifest: Manifest, state: DesiredState | None) -> StoredModelStatus:
    if delivered := _delivered(LANGUAGE, files, manifest):
        return delivered
    path, applied = manifest.model or own.model, manifest.applied_models(own, state).get(LANGUAGE)
    name = applied.name if applied else Path(path).stem if path else None
    sha256 = own.model_file.sha256 if own.model_file and path == own.model else None
    return StoredModelStatus(name, path, sha256, False, _previous_name(LANGUAGE, files, manifest))


def _delivered(role: str, files: ModelFiles, manifest: Manifest) -> StoredModelStatus | None:
    if (model := manifest.models.get(role)) is None:
        return None
    previous = _previous_name(role, files, manifest)
    return StoredModelStatus(model.name, str(files.path(model)), model.sha256, True, previous)


def _previous_name(role: str, files: ModelFiles, manifest: Manifest) -> str | None:
    kept = manifest.kept_models.get(role)
    return kept.name if kept and files.received(kept) == kept.size else None


def _next_model(
    role: str, files: ModelFiles, ledger: Ledger, manifest: Manifest, state: DesiredState | None
) -> NextModelStatus | None:
    progress, desired = ledger.model_progress.get(role), state.models.get(role) if state else None
    if progress is None or desired == manifest.models.get(role):
        return None
    if desired is None or progress.sha256 is None:
        return NextModelStatus(None, progress.stage, 0, None)
    return NextModelStatus(desired.name, progress.stage, files.received(desired), desired.size)


def _schema_files(manifest: Manifest) -> Iterator[tuple[Blob | None, str, str]]:
    for name, entry in manifest.schemas.items():
        yield entry.active.artifact, f"the artifact of {name}", name
        yield entry.active.adapter, f"the adapter of {name}", name
