"""Writes a device's store. Only one process at a time may write, and no file is ever changed in place."""

import contextlib
import fcntl
import logging
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self, TypeVar

from device_agent.store import reader, records, spool
from device_agent.store.model_files import ModelFiles
from device_agent.store.reader import BLOBS, FILES, KEY, REHASH_SECONDS, SPOOL, StoreError, StoreReader, stamp_of
from device_agent.store.records import STORE_FORMAT, DeviceIdentity, Ledger, Manifest, SpareCopy, StoredRecord
from maskwire import FormatError, Grammar, Vocabulary
from maskwire.protocol.messages import Blob, Chunk, Usage
from maskwire.system.files import TEMPORARY_SUFFIX, sync_folder, write_atomically

CERTIFICATE = "device.crt"
INCOMING = "incoming"
LOCK = "lock"
# An application that dies while writing a batch leaves its temporary file.
ABANDONED_SECONDS = 3600

_File = TypeVar("_File", bound=StoredRecord)

log = logging.getLogger(__name__)


class StoreWriter(StoreReader):
    """Implements `DeviceStorage` on disk. Use it as a context manager, which holds the store's lock."""

    audit_seconds = 2.0

    def __enter__(self) -> Self:
        self._lock = (self.directory / LOCK).open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise StoreError(f"another agent is already running on {self.directory}: stop it first") from None
        self._verified: dict[str, tuple[tuple[int, ...], float]] = {}
        self._saved = {kind: stamp_of(self.directory / name) for kind, name in FILES.items()}
        self._spare: SpareCopy | None = None
        self._manifest: Manifest | None = None
        self.models = ModelFiles(self.directory)
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()

    def repair(self) -> None:
        """Rebuilds damaged JSON files. A manifest needs the spare, as a device keeps schemas that its state omits."""
        spare, identity = self._read_if_whole(SpareCopy), self._read_if_whole(DeviceIdentity)
        ledger, manifest = self._read_if_whole(Ledger), self._read_if_whole(Manifest)
        self._manifest = manifest or (spare and spare.manifest) or Manifest(STORE_FORMAT)
        repairs: list[StoredRecord] = []
        if spare and ledger is None:
            repairs.append(Ledger(STORE_FORMAT, spare.anchor, floor=self._manifest.sequence))
        if (spare or identity) and manifest is None:
            repairs.append(self._manifest)
        if spare and (identity is None or identity.device != spare.identity.device):
            repairs.append(spare.identity)
        for record in repairs:
            log.warning("%s was damaged, and is rebuilt", self.directory / FILES[type(record)])
            self.save(record)
        self._spare = spare

    def credentials(self) -> records.StoredCredentials | None:
        return self._read_if_whole(records.StoredCredentials)

    def save(self, record: StoredRecord) -> None:
        kind = type(record)
        # A failed save may still have renamed the file into place.
        self._saved.pop(kind, None)
        write_atomically(self.directory / FILES[kind], reader.encode_record(record))
        self._saved[kind] = stamp_of(self.directory / FILES[kind])
        if isinstance(record, Manifest):
            self._manifest = record

    def keep_spare(self, identity: DeviceIdentity, anchor: records.TrustAnchor) -> None:
        spare = SpareCopy(STORE_FORMAT, identity, anchor, self._manifest)
        if spare != self._spare or not self.is_intact(SpareCopy):
            self.save(spare)
            self._spare = spare

    def is_intact(self, kind: type[StoredRecord]) -> bool:
        return self._saved.get(kind) == stamp_of(self.directory / FILES[kind])

    def client_files(self, certificate: str) -> tuple[str, str]:
        path = self.directory / CERTIFICATE
        if not path.is_file() or path.read_bytes() != certificate.encode():
            write_atomically(path, certificate.encode())
        return str(path), str(self.directory / KEY)

    def read_blob(self, sha256: str) -> bytes:
        return self.blob_path(sha256).read_bytes()

    def add_blob(self, blob: Blob, data: bytes) -> None:
        if not (self.directory / BLOBS).is_dir():
            (self.directory / BLOBS).mkdir()
            sync_folder(self.directory)
        write_atomically(self.blob_path(blob.sha256), data)
        self._verified[blob.sha256] = stamp_of(self.blob_path(blob.sha256)), time.monotonic()

    def is_whole(self, blob: Blob) -> bool:
        """Checks a blob. It hashes the file once a day, and whenever the file's metadata has changed."""
        stamp = stamp_of(self.blob_path(blob.sha256))
        known, hashed_at = self._verified.get(blob.sha256, (None, 0.0))
        if known != stamp or time.monotonic() > hashed_at + REHASH_SECONDS:
            if self.damage(blob):
                return False
            self._verified[blob.sha256] = stamp, time.monotonic()
        return True

    def try_loading(self, pack: Blob, vocabulary: str, artifacts: Collection[Blob]) -> None:
        loaded = load_pack(self.read_blob(pack.sha256), vocabulary)
        for blob in artifacts:
            Grammar.from_bytes(self.read_blob(blob.sha256), loaded)

    def downloaded(self, sha256: str) -> int:
        path = self._partial(sha256)
        return path.stat().st_size if path.exists() else 0

    def append(self, chunk: Chunk) -> None:
        """Appends a chunk without fsync. If a power cut damages the file, it fails its hash and is fetched again."""
        self._partial(chunk.sha256).parent.mkdir(exist_ok=True)
        with self._partial(chunk.sha256).open("ab") as file:
            file.write(chunk.data)

    def take_download(self, sha256: str) -> bytes:
        data = self._partial(sha256).read_bytes()
        self._partial(sha256).unlink()
        return data

    def sweep(self, files: set[str], downloads: set[str]) -> None:
        """Removes all other blobs and downloads. A reader that has mapped a removed file can go on using it."""
        unwanted = self.leftovers()
        for folder, keep in ((BLOBS, files), (INCOMING, downloads)):
            unwanted += [path for path in (self.directory / folder).glob("*") if path.name not in keep]
        for path in unwanted:
            self._verified.pop(path.name, None)
            with contextlib.suppress(OSError):
                path.unlink()

    def leftovers(self) -> list[Path]:
        """Returns the temporary files of interrupted writes."""
        names = {*FILES.values(), KEY, CERTIFICATE}
        return [
            path for path in self.directory.glob(f".*{TEMPORARY_SUFFIX}") if path.name[1:].rsplit(".", 2)[0] in names
        ]

    def read_spool(self, counted: Sequence[str]) -> dict[str, tuple[Usage, ...]]:
        batches: dict[str, tuple[Usage, ...]] = {}
        gone = {*counted}
        for path in sorted((self.directory / SPOOL).glob("*"), key=lambda path: path.name not in gone):
            if path.name in gone:
                try:
                    path.unlink()
                except OSError:
                    batches[path.name] = ()
            elif path.suffix == TEMPORARY_SUFFIX:
                with contextlib.suppress(OSError):
                    if abs(time.time() - path.lstat().st_mtime) > ABANDONED_SECONDS:
                        path.unlink()
            elif path.suffix == ".json" and path.name.isascii() and len(batches) < spool.MAX_FILES:
                batches[path.name] = spool.read_batch(path)
        # The ledger is about to forget the names, so a power cut must not bring the files back.
        if counted and (self.directory / SPOOL).is_dir():
            sync_folder(self.directory / SPOOL)
        return batches

    def _read_if_whole(self, kind: type[_File]) -> _File | None:
        try:
            return reader.read_record(self.directory, kind)
        except reader.DamagedFileError:
            return None

    def _partial(self, sha256: str) -> Path:
        return self.directory / INCOMING / sha256


def load_pack(data: bytes, vocabulary: str) -> Vocabulary:
    """Loads a vocabulary pack. Raises FormatError if its fingerprint is not `vocabulary`."""
    loaded = Vocabulary.from_bytes(data)
    if loaded.fingerprint != vocabulary:
        found, expected = loaded.fingerprint[:12], vocabulary[:12]
        raise FormatError(f"it is for vocabulary {found}, but the model's tokenizer is {expected}")
    return loaded
