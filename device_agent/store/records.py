"""The JSON files of a device's store. Each starts with `format`, and readers ignore unknown fields."""

from typing import Any

from msgspec import field

from maskwire.protocol.definitions import (
    ADAPTER,
    LANGUAGE,
    PREVIOUS_ARTIFACTS_KEPT,
    AttachmentName,
    DeviceId,
    Digest,
    SchemaName,
    VersionText,
)
from maskwire.protocol.messages import (
    AppliedModel,
    Blob,
    DesiredModel,
    DesiredState,
    ModelProgress,
    Problem,
    PublicKey,
    Ranges,
    Usages,
    WireRecord,
)
from maskwire.protocol.signing import Envelope

STORE_FORMAT = 1
DEFAULT_STORE_LIMIT = 1000 * 1000 * 1000
MODEL_DAMAGED = "model_damaged"  # the code of a problem


class StoredRecord(WireRecord, frozen=True):
    """The base class of the JSON files in a device's store."""

    format: int


class ModelFile(WireRecord, frozen=True):
    """A model's hash and file metadata. The model is read again only when the metadata changes.

    `base` is the fingerprint of its base model, which decides the adapters that it can use. It is empty for a
    file with no weights, and None until it has been read.
    """

    sha256: Digest
    stamp: tuple[int, ...]
    base: str | None = None


class DeviceIdentity(StoredRecord, frozen=True):
    """device.json. Enrolment writes it last, so a folder is enrolled exactly when it exists.

    `model`, `vocabulary` and `model_file` are of the device's own model, even while it runs one from the registry.
    A device from a factory image has no `broker` until the registry has heard of it. With `vocabulary_given`, the
    fingerprint came from the operator, and the model's tokenizer is never read.
    """

    device: DeviceId
    name: str
    registry: str
    broker: str | None
    model: str | None
    vocabulary: Digest
    accepts: Ranges = field(default_factory=dict)
    model_file: ModelFile | None = None
    vocabulary_given: bool = False
    store_limit: int = DEFAULT_STORE_LIMIT


class InstalledArtifact(WireRecord, frozen=True):
    """An artifact that passed every check, how it arrived, and its version's other `files`, by kind."""

    version: VersionText
    artifact: Blob
    arrival: str
    transferred: int
    settings: dict[str, Any] = field(default_factory=dict)
    files: dict[str, Blob] = field(default_factory=dict)

    def blobs(self) -> list[Blob]:
        return [self.artifact, *self.files.values()]

    @property
    def adapter(self) -> Blob | None:
        """The version's adapter. A device is sent only the one for its own base model."""
        return next((blob for kind, blob in self.files.items() if kind.startswith(ADAPTER)), None)


class ManifestEntry(WireRecord, frozen=True):
    """One schema. `previous` lists the artifacts kept for a rollback, newest first."""

    active: InstalledArtifact
    shadow: InstalledArtifact | None = None
    previous: tuple[InstalledArtifact, ...] = ()

    def replaced_by(self, fresh: InstalledArtifact) -> "ManifestEntry":
        previous = [old for old in (self.active, *self.previous) if old.artifact != fresh.artifact]
        return ManifestEntry(fresh, previous=tuple(previous[:PREVIOUS_ARTIFACTS_KEPT]))


class Manifest(StoredRecord, frozen=True):
    """manifest.json: the versions that applications should use. An update renames a new manifest into place.

    `vocabulary` and `model` are those that the pack is for. They lag behind the identity's during a change of model.
    `sequence` is that of the desired state under which it was written.

    `models` are those from the registry that run, by role. `kept_models` and `kept_blobs` are what ran before the last
    swap, so that a rollback needs no download.
    """

    pack: Blob | None = None
    schemas: dict[SchemaName, ManifestEntry] = field(default_factory=dict)
    attachments: dict[AttachmentName, Blob] = field(default_factory=dict)
    vocabulary: Digest | None = None
    model: str | None = None
    sequence: int = 0
    models: dict[str, DesiredModel] = field(default_factory=dict)
    kept_models: dict[str, DesiredModel] = field(default_factory=dict)
    kept_blobs: tuple[Blob, ...] = ()

    def artifacts_in_use(self) -> list[Blob]:
        return [each.artifact for entry in self.schemas.values() for each in (entry.active, entry.shadow) if each]

    def blobs_in_use(self) -> list[Blob]:
        files = [blob for entry in self.schemas.values() for blob in entry.active.files.values()]
        return [*filter(None, [self.pack]), *self.artifacts_in_use(), *files, *self.attachments.values()]

    def all_blobs(self) -> list[Blob]:
        kept = [blob for entry in self.schemas.values() for old in entry.previous for blob in old.blobs()]
        return [*self.blobs_in_use(), *kept, *self.kept_blobs]

    def applied_models(self, own: DeviceIdentity, state: DesiredState | None) -> dict[str, AppliedModel]:
        """Returns the registry's models that run. The device's own file is one, if the state names its very bytes."""
        desired = state.models.get(LANGUAGE) if state else None
        is_own = desired and own.model_file and desired.sha256 == own.model_file.sha256
        running = ({LANGUAGE: desired} if desired and is_own else {}) | self.models
        return {role: AppliedModel(model.name, model.sha256) for role, model in running.items()}


class TrustAnchor(WireRecord, frozen=True):
    """The keys that the device trusts: the pinned root, and the online keys of the newest key list."""

    root: PublicKey
    number: int
    online: tuple[PublicKey, ...]


class Ledger(StoredRecord, frozen=True):
    """ledger.json: what the agent must remember across restarts. No report has used a counter above `counter_ceiling`.

    `spooled` names the batches that `usage` includes. If damage lost `state`, `floor` is the lowest sequence to accept.
    """

    anchor: TrustAnchor
    state: bytes | None = None
    counter_ceiling: int = 0
    problems: tuple[Problem, ...] = ()
    refused: dict[str, int] = field(default_factory=dict)
    usage: Usages = ()
    spooled: tuple[str, ...] = ()
    floor: int = 0
    model_progress: dict[str, ModelProgress] = field(default_factory=dict)


class SpareCopy(StoredRecord, frozen=True):
    """spare.json: a second copy of the data that no registry could send again. `manifest` may be one update behind."""

    identity: DeviceIdentity
    anchor: TrustAnchor
    manifest: Manifest | None = None


class StoredCredentials(StoredRecord, frozen=True):
    """credentials.json: the verified admission, and the broker's certificate authority that it names."""

    admission: Envelope
    broker_authority: str | None = None


class FactoryImage(StoredRecord, frozen=True):
    """factory/factory.json: the settings that every device made from an image starts with. It holds no device key."""

    registry: str
    token: str
    model: str | None
    vocabulary: Digest
    accepts: Ranges = field(default_factory=dict)
    vocabulary_given: bool = False
    store_limit: int = DEFAULT_STORE_LIMIT


class SpoolBatch(StoredRecord, frozen=True):
    """A file in the spool: what an application has counted since its last one."""

    usage: Usages
