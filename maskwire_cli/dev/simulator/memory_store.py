"""A device's store in memory. Devices that hold the same blob share its bytes, but each obtains and checks its own."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from device_agent.store.records import (
    STORE_FORMAT,
    DeviceIdentity,
    Ledger,
    Manifest,
    StoredCredentials,
    StoredRecord,
    TrustAnchor,
)
from device_agent.store.writer import load_pack
from maskwire import FormatError, Grammar, Vocabulary
from maskwire.protocol.messages import Blob, Chunk, Usage
from maskwire.protocol.signing import SigningKey
from maskwire_cli.dev.simulator.faults import MODEL, SimulatedFault, faults_of
from maskwire_cli.dev.simulator.models import SimulatedModels
from maskwire_cli.dev.simulator.traffic import Traffic


class SharedFiles:
    """The files that the devices share. Each starts with `pack`, as if from a factory image, or else downloads it."""

    def __init__(self, pack: bytes, broken: Collection[SimulatedFault], folder: Path, rate: float) -> None:
        self.pack, self.broken, self.folder = Blob.of(pack), broken, folder
        self.blobs = {self.pack.sha256: pack}
        self.vocabularies: dict[tuple[str, str], Vocabulary] = {}
        self.packs: dict[str, asyncio.Event] = {}  # by vocabulary, for the models that are rolled out
        self.shared_packs = {self.pack}
        self.traffic = Traffic(rate, self._open)

    def _open(self, pack: Blob, artifact: Blob) -> Grammar:
        vocabulary = next(each for (sha256, _), each in self.vocabularies.items() if sha256 == pack.sha256)
        return Grammar.from_bytes(self.blobs[artifact.sha256], vocabulary)


class MemoryStore:
    """The agent's store for one simulated device. It calls `on_fatal` if it loads a version that makes it silent."""

    audit_seconds = math.inf

    def __init__(
        self, shared: SharedFiles, number: int, key: SigningKey, identity: DeviceIdentity, anchor: TrustAnchor
    ) -> None:
        self._shared, self._key = shared, key
        self._faults, self._latency = faults_of(number, shared.broken), shared.traffic.pick_latency()
        self.models = SimulatedModels(shared.packs, self._faults)
        self.on_fatal: Callable[[], object] = lambda: None
        self._identity, self._ledger, self._manifest = identity, Ledger(STORE_FORMAT, anchor), Manifest(STORE_FORMAT)
        self._credentials: StoredCredentials | None = None
        self._held: set[str] = set()
        self._counted = self._manifest, time.monotonic()
        self._partial: dict[str, bytearray] = {}

    def key(self) -> SigningKey:
        return self._key

    def identity(self) -> DeviceIdentity:
        return self._identity

    def ledger(self) -> Ledger:
        return self._ledger

    def manifest(self) -> Manifest:
        return self._manifest

    def credentials(self) -> StoredCredentials | None:
        return self._credentials

    def save(self, record: StoredRecord) -> None:
        match record:
            case Ledger():
                self._ledger = record
            case Manifest():
                self._apply_faults(record)
                self._manifest = record
            case DeviceIdentity():
                self._identity = record
            case StoredCredentials():
                self._credentials = record

    def keep_spare(self, identity: DeviceIdentity, anchor: TrustAnchor) -> None:
        """Does nothing, because records in memory cannot be damaged."""

    def is_intact(self, kind: type[StoredRecord]) -> bool:
        return True

    def client_files(self, certificate: str) -> tuple[str, str]:
        path = self._shared.folder / self._identity.device
        if not path.with_suffix(".key").exists():
            self._key.save(path.with_suffix(".key"))
        path.write_text(certificate)
        return str(path), str(path.with_suffix(".key"))

    def is_whole(self, blob: Blob) -> bool:
        return blob.sha256 in self._held or blob in self._shared.shared_packs

    def damage(self, blob: Blob) -> str | None:
        return None if self.is_whole(blob) else f"blob {blob.sha256[:12]} is not held"

    def read_blob(self, sha256: str) -> bytes:
        return self._shared.blobs[sha256]

    def add_blob(self, blob: Blob, data: bytes) -> None:
        self._shared.blobs.setdefault(blob.sha256, data)
        self._held.add(blob.sha256)

    def try_loading(self, pack: Blob, vocabulary: str, artifacts: Collection[Blob]) -> None:
        loaded = self._shared.vocabularies
        if (pack.sha256, vocabulary) not in loaded:
            loaded[pack.sha256, vocabulary] = load_pack(self.read_blob(pack.sha256), vocabulary)
        if awaited := self._shared.packs.get(vocabulary):
            self._shared.shared_packs.add(pack)
            awaited.set()
        for blob in artifacts:
            Grammar.from_bytes(self.read_blob(blob.sha256), loaded[pack.sha256, vocabulary])

    def downloaded(self, sha256: str) -> int:
        return len(self._partial.get(sha256, b""))

    def append(self, chunk: Chunk) -> None:
        self._partial.setdefault(chunk.sha256, bytearray()).extend(chunk.data)

    def take_download(self, sha256: str) -> bytes:
        return bytes(self._partial.pop(sha256))

    def sweep(self, files: set[str], downloads: set[str]) -> None:
        self._held &= files
        self._partial = {sha256: data for sha256, data in self._partial.items() if sha256 in downloads}

    def read_spool(self, counted: Sequence[str]) -> dict[str, tuple[Usage, ...]]:
        """The documents since the last report, under the versions that were active then: each swap is reported."""
        (manifest, since), now, traffic = self._counted, time.monotonic(), self._shared.traffic
        self._counted = self._manifest, now
        usage = traffic.usage(
            manifest, int(now * traffic.rate) - int(since * traffic.rate), self._latency, self._faults
        )
        return {str(now): usage} if usage else {}

    def _apply_faults(self, manifest: Manifest) -> None:
        """A version that does not load fails like a real one, so the agent keeps its version and reports it."""
        if any((model.name, MODEL, "silent") in self._faults for model in manifest.models.values()):
            self.on_fatal()
        for name, entry in manifest.schemas.items() if self._faults else ():
            if any((name, each.version, "load") in self._faults for each in (entry.active, entry.shadow) if each):
                raise FormatError("it fails on this device (simulate --break)")
            if (name, entry.active.version, "silent") in self._faults:
                self.on_fatal()
