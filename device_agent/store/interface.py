"""The storage that sync needs. `StoreWriter` implements it on disk, and the simulator implements it in memory."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from device_agent.store.records import DeviceIdentity, Ledger, Manifest, StoredCredentials, StoredRecord, TrustAnchor
from maskwire.protocol.messages import Blob, Chunk, DesiredModel, Usage
from maskwire.protocol.signing import SigningKey


class ModelStorage(Protocol):
    """The models that the registry delivered. Every method is quick, whatever their size."""

    def path(self, model: DesiredModel) -> Path: ...

    def received(self, model: DesiredModel) -> int: ...

    def is_verified(self, model: DesiredModel) -> bool: ...

    def sweep(self, keep: Collection[str], own: str | None) -> None:
        """Removes the models and downloads with any other hash, but never the operator's `own` file."""


class DeviceStorage(Protocol):
    """A device's records, blobs and partial downloads. Any method that writes may raise OSError."""

    @property
    def audit_seconds(self) -> float:
        """How often to look for files that another process has changed."""

    @property
    def models(self) -> ModelStorage: ...

    def key(self) -> SigningKey: ...

    def identity(self) -> DeviceIdentity: ...

    def ledger(self) -> Ledger: ...

    def manifest(self) -> Manifest: ...

    def credentials(self) -> StoredCredentials | None: ...

    def save(self, record: StoredRecord) -> None: ...

    def keep_spare(self, identity: DeviceIdentity, anchor: TrustAnchor) -> None: ...

    def is_intact(self, kind: type[StoredRecord]) -> bool:
        """Returns whether the file is unchanged since it was last saved successfully."""

    def client_files(self, certificate: str) -> tuple[str, str]:
        """Returns the paths of the certificate and the key, because TLS reads them only from files."""

    def is_whole(self, blob: Blob) -> bool:
        """Returns whether the blob matches its hash. It is fast, because it may trust an earlier check."""

    def damage(self, blob: Blob) -> str | None: ...

    def read_blob(self, sha256: str) -> bytes: ...

    def add_blob(self, blob: Blob, data: bytes) -> None: ...

    def try_loading(self, pack: Blob, vocabulary: str, artifacts: Collection[Blob]) -> None:
        """Raises MaskwireError unless the pack is for `vocabulary` and every artifact loads with it."""

    def downloaded(self, sha256: str) -> int: ...

    def append(self, chunk: Chunk) -> None: ...

    def take_download(self, sha256: str) -> bytes: ...

    def sweep(self, files: set[str], downloads: set[str]) -> None:
        """Removes every other blob and partial download."""

    def read_spool(self, counted: Sequence[str]) -> dict[str, tuple[Usage, ...]]:
        """Removes the `counted` batches, and returns the rest by name. One that cannot be removed is returned empty."""
