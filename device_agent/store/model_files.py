"""The models that the registry delivered. They are read and written in small pieces, whatever their size.

A download grows in `<sha256>.part`, and becomes `<sha256>.gguf` only after it has matched that hash.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from device_agent.store.reader import DELIVERED, REHASH_SECONDS, delivered_path, stamp_of
from maskwire.protocol.messages import DesiredModel
from maskwire.system.files import sync_folder

# A download leaves a tenth of the model's size free, up to this, so that schemas and counters can still be written.
MAX_RESERVE_BYTES = 64 * 1024 * 1024
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_OUR_NAME = re.compile(r"[0-9a-f]{64}\.(gguf|part)")


class ModelFiles:
    """The folder of delivered models. A method that writes may raise OSError."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._folder = directory, directory / DELIVERED
        self._verified: dict[str, tuple[tuple[int, ...], float]] = {}

    def path(self, model: DesiredModel) -> Path:
        return delivered_path(self.directory, model)

    def received(self, model: DesiredModel) -> int:
        """Returns how many of the model's bytes are on the disk. They may not have been verified."""
        for path in (self._partial(model), self.path(model)):
            with contextlib.suppress(OSError):
                return min(path.stat().st_size, model.size)
        return 0

    def missing_space(self, model: DesiredModel) -> int:
        """Returns how many more free bytes the rest of the download needs."""
        partial = self._partial(model)
        rest = model.size - (partial.stat().st_size if partial.exists() else 0)
        return max(0, rest + _reserve(model) - shutil.disk_usage(self.directory).free) if rest > 0 else 0

    def append(self, model: DesiredModel, read_from: Callable[[int], Iterable[bytes]]) -> None:
        """Adds to the download what `read_from(offset)` yields. It never writes more than the model's size."""
        if not self._folder.is_dir():
            self._folder.mkdir()
            sync_folder(self.directory)
        with self._partial(model).open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # the downloader of an agent that was killed may still be ending
            size = os.fstat(file.fileno()).st_size
            try:
                for piece in read_from(size) if size < model.size else ():
                    if self.missing_space(model):
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                    rest = memoryview(piece)[: model.size - size]
                    while rest:
                        written = file.write(rest)
                        size, rest = size + written, rest[written:]
                    if size == model.size:
                        break
            except OSError as error:
                if error.errno in NO_SPACE:
                    file.truncate(max(0, size - _reserve(model)))
                raise

    def finish(self, model: DesiredModel) -> bool:
        """Puts a complete download in its place. If it does not match its hash, removes it and returns False."""
        partial = self._partial(model)
        if not _matches(partial, model):
            partial.unlink(missing_ok=True)
            return False
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(self.path(model))
        sync_folder(self._folder)
        self._verified[model.sha256] = stamp_of(self.path(model)), time.monotonic()
        return True

    def is_verified(self, model: DesiredModel) -> bool:
        """Returns whether the file matched its hash within a day, and has not been written since. It reads nothing."""
        stamp, hashed_at = self._verified.get(model.sha256, (None, 0.0))
        return stamp == stamp_of(self.path(model)) and time.monotonic() < hashed_at + REHASH_SECONDS

    def verify(self, model: DesiredModel) -> bool:
        """Hashes the file, and returns whether it is whole."""
        stamp = stamp_of(self.path(model))
        if not _matches(self.path(model), model):
            self._verified.pop(model.sha256, None)
            return False
        self._verified[model.sha256] = stamp, time.monotonic()
        return True

    def sweep(self, keep: Collection[str], own: str | None) -> None:
        """Removes the models and downloads with any other hash, but never the operator's `own` file."""
        for path in self._folder.glob("*"):
            is_own = own is not None and os.path.realpath(path) == os.path.realpath(own)
            if _OUR_NAME.fullmatch(path.name) and path.stem not in keep and not is_own:
                with contextlib.suppress(OSError):
                    path.unlink()

    def _partial(self, model: DesiredModel) -> Path:
        return self.path(model).with_suffix(".part")


def _reserve(model: DesiredModel) -> int:
    return min(model.size // 10, MAX_RESERVE_BYTES)


def _matches(path: Path, model: DesiredModel) -> bool:
    try:
        with path.open("rb") as file:
            is_sized = os.fstat(file.fileno()).st_size == model.size
            return is_sized and hashlib.file_digest(file, "sha256").hexdigest() == model.sha256
    except OSError:
        return False
