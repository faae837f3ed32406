"""The write side of the store. One process at a time holds it, and no file is ever changed in place."""

import contextlib
import fcntl
from pathlib import Path
from typing import Self

import msgspec

from device_agent.records import Identity, Ledger, Manifest
from device_agent.store import BLOBS, IDENTITY, LEDGER, MANIFEST, Store, StoreError
from maskwire.files import TEMPORARY_SUFFIX, write_atomically
from maskwire.messages import Blob, Chunk

INCOMING = "incoming"
LOCK = "lock"


class Writer(Store):
    def __enter__(self) -> Self:
        self._lock = (self.directory / LOCK).open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise StoreError(f"another agent is already running on {self.directory}") from None
        self._verified: dict[str, tuple[int, ...]] = {}
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()

    def save(self, record: Identity | Ledger | Manifest) -> None:
        name = {Identity: IDENTITY, Ledger: LEDGER, Manifest: MANIFEST}[type(record)]
        write_atomically(self.directory / name, msgspec.json.format(msgspec.json.encode(record)) + b"\n")

    def add_blob(self, blob: Blob, data: bytes) -> None:
        (self.directory / BLOBS).mkdir(exist_ok=True)
        write_atomically(self.blob_path(blob.sha256), data)
        self._verified[blob.sha256] = self._stamp(blob)

    def is_whole(self, blob: Blob) -> bool:
        """Hashes a file once, and again whenever the file system shows that it has changed."""
        stamp = self._stamp(blob)
        if self._verified.get(blob.sha256) != stamp:
            if self.damage(blob):
                return False
            self._verified[blob.sha256] = stamp
        return True

    def downloaded(self, sha256: str) -> int:
        path = self._partial(sha256)
        return path.stat().st_size if path.exists() else 0

    def append(self, chunk: Chunk) -> None:
        """Not synced: a partial file that a power cut spoils fails its hash, and is fetched again."""
        self._partial(chunk.sha256).parent.mkdir(exist_ok=True)
        with self._partial(chunk.sha256).open("ab") as file:
            file.write(chunk.data)

    def take_download(self, sha256: str) -> bytes:
        data = self._partial(sha256).read_bytes()
        self._partial(sha256).unlink()
        return data

    def sweep(self, files: set[str], downloads: set[str]) -> None:
        """Removes all else. A reader that has a removed file mapped keeps it until it lets go."""
        unwanted = list(self.directory.glob(f".*.json.*{TEMPORARY_SUFFIX}"))
        for folder, keep in ((BLOBS, files), (INCOMING, downloads)):
            unwanted += [path for path in (self.directory / folder).glob("*") if path.name not in keep]
        for path in unwanted:
            self._verified.pop(path.name, None)
            with contextlib.suppress(OSError):
                path.unlink()

    def _partial(self, sha256: str) -> Path:
        return self.directory / INCOMING / sha256

    def _stamp(self, blob: Blob) -> tuple[int, ...]:
        try:
            status = self.blob_path(blob.sha256).stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
