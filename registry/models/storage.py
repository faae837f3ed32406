"""Keeps model files in a folder or in S3-compatible storage. A file is named by its SHA-256, and never changes."""

import abc
import asyncio
import contextlib
import hashlib
import tempfile
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from pathlib import Path
from typing import BinaryIO

from maskwire.errors import MissingExtraError
from maskwire.protocol.definitions import one_line
from maskwire.system.files import sync_folder
from registry.db.database import Database
from registry.errors import ConflictError, NotFoundError, ServiceUnavailableError
from registry.settings import settings

CHUNK_BYTES = 1 << 20
# S3 takes at most 10,000 parts, which must hold the largest model.
PART_BYTES = 8 << 20
# One request to the bucket reads this much, so a slow device holds no connection open there, and little memory here.
RANGE_BYTES = 4 << 20
EMBEDDED_FOLDER = "registry.models"
NOT_SET_UP = "the registry has no storage for models: set MASKWIRE_MODEL_STORAGE to a folder, or to s3://BUCKET"


class ModelStorage(abc.ABC):
    """Where the files are. A failure raises ServiceUnavailableError, and a missing file NotFoundError."""

    @abc.abstractmethod
    def staging_folder(self) -> Path:
        """Returns the folder in which an upload is written and checked before `put` takes it."""

    @abc.abstractmethod
    async def put(self, sha256: str, path: Path) -> None:
        """Stores a file from the staging folder, whole or not at all. It may move the file."""

    @abc.abstractmethod
    async def size(self, sha256: str) -> int: ...

    @abc.abstractmethod
    def read(self, sha256: str, start: int, end: int) -> AsyncIterator[bytes]:
        """Yields the bytes from `start` up to `end`, a few megabytes at a time."""

    @abc.abstractmethod
    async def delete(self, sha256: str) -> None: ...

    @abc.abstractmethod
    def local_file(self, sha256: str) -> contextlib.AbstractAsyncContextManager[Path]:
        """Gives a path to the file for the length of the block."""


def open_storage(database: Database) -> ModelStorage | None:
    """Returns the storage that the settings name. An embedded registry has a folder beside its database."""
    location = settings.model_storage
    if location is None and database.url is None:
        location = Path(str(database.engine.url.database)).with_name(EMBEDDED_FOLDER)
    if location is None:
        return None
    return FolderStorage(location) if isinstance(location, Path) else BucketStorage(location)


def required(storage: ModelStorage | None) -> ModelStorage:
    if storage is None:
        raise ConflictError(NOT_SET_UP)
    return storage


class FolderStorage(ModelStorage):
    """A folder that every API and worker process can reach."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def staging_folder(self) -> Path:
        with storage_errors():
            self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    async def put(self, sha256: str, path: Path) -> None:
        with storage_errors():
            path.replace(self._folder / _file_name(sha256))
            await asyncio.to_thread(sync_folder, self._folder)

    async def size(self, sha256: str) -> int:
        with storage_errors(sha256):
            return (self._folder / _file_name(sha256)).stat().st_size

    async def read(self, sha256: str, start: int, end: int) -> AsyncIterator[bytes]:
        with storage_errors(sha256), (self._folder / _file_name(sha256)).open("rb") as file:
            file.seek(start)
            for offset in range(start, end, CHUNK_BYTES):
                yield await asyncio.to_thread(file.read, min(CHUNK_BYTES, end - offset))

    async def delete(self, sha256: str) -> None:
        with storage_errors():
            (self._folder / _file_name(sha256)).unlink(missing_ok=True)

    @contextlib.asynccontextmanager
    async def local_file(self, sha256: str) -> AsyncIterator[Path]:
        await self.size(sha256)
        yield self._folder / _file_name(sha256)


class BucketStorage(ModelStorage):
    """A bucket at s3://BUCKET/PREFIX. Its endpoint and credentials come from the usual AWS_* variables."""

    def __init__(self, url: str) -> None:
        try:
            from obstore.exceptions import BaseError
            from obstore.store import S3Store
        except ImportError:
            raise MissingExtraError("S3-compatible storage for models", "s3") from None
        self._error = BaseError
        with storage_errors(kind=BaseError):
            retries = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
            self._store = S3Store.from_url(url, retry_config=retries)  # type: ignore[arg-type]

    def staging_folder(self) -> Path:
        return Path(tempfile.gettempdir())

    async def put(self, sha256: str, path: Path) -> None:
        with storage_errors(kind=self._error):
            await self._store.put_async(_file_name(sha256), path, chunk_size=PART_BYTES, max_concurrency=2)

    async def size(self, sha256: str) -> int:
        with storage_errors(sha256, self._error):
            return (await self._store.head_async(_file_name(sha256)))["size"]

    async def read(self, sha256: str, start: int, end: int) -> AsyncIterator[bytes]:
        for offset in range(start, end, RANGE_BYTES):
            with storage_errors(sha256, self._error):
                last = min(offset + RANGE_BYTES, end)
                part = await self._store.get_range_async(_file_name(sha256), start=offset, end=last)
            yield bytes(part)

    async def delete(self, sha256: str) -> None:
        with storage_errors(kind=self._error):
            await self._store.delete_async(_file_name(sha256))

    @contextlib.asynccontextmanager
    async def local_file(self, sha256: str) -> AsyncIterator[Path]:
        with tempfile.TemporaryDirectory(prefix="maskwire-model-") as folder:
            path = Path(folder, _file_name(sha256))
            with storage_errors(), path.open("wb") as file:
                found = await copy_hashed(self.read(sha256, 0, await self.size(sha256)), file)
            if found != sha256:
                raise ServiceUnavailableError(f"the model file {sha256[:12]} is damaged in the storage: add it again")
            yield path


async def copy_hashed(chunks: AsyncIterator[bytes], file: BinaryIO) -> str:
    """Writes the chunks, and returns their SHA-256. The event loop waits for neither the disk nor the hash."""
    digest, waiting = hashlib.sha256(), bytearray()

    def write() -> None:
        digest.update(waiting)
        file.write(waiting)
        waiting.clear()

    async for chunk in chunks:
        waiting += chunk
        if len(waiting) >= CHUNK_BYTES:
            await asyncio.to_thread(write)
    await asyncio.to_thread(write)
    return digest.hexdigest()


@contextlib.contextmanager
def storage_errors(needed: str | None = None, kind: type[Exception] = OSError) -> Iterator[None]:
    """Turns a failure of the storage into the registry's error. `needed` is the hash of a file that must exist."""
    try:
        yield
    except (OSError, kind) as error:
        if needed and isinstance(error, FileNotFoundError):
            advice = "run 'maskwire model add' for it again"
            raise NotFoundError(f"the storage lacks the model file {needed[:12]}: {advice}") from error
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ServiceUnavailableError(f"the registry cannot use its storage for models: {one_line(cause)}") from error


def _file_name(sha256: str) -> str:
    return f"{sha256}.gguf"
