"""Keeps the keys and values of prompts' fixed starts on disk, so that a new process need not decode them again.

A file's name is a hash of the model, the runtime and the tokens. It begins with a hash of that name and of its data,
so a file that is damaged, cut short or renamed never reaches llama.cpp.
"""

import contextlib
import hashlib
from pathlib import Path

from maskwire.system.files import open_atomically

MAX_BYTES = 256 << 20  # of the files in one folder; those that were used last are kept

_HASH_BYTES = 32


class PrefixFile:
    """A folder that cannot be read or written only costs time."""

    def __init__(self, folder: Path, key: str) -> None:
        self.path = folder / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()}.prefix"

    def read(self) -> bytes | None:
        """Returns the data, or None if the file is missing or does not verify."""
        try:
            with self.path.open("rb") as file:
                digest, data = file.read(_HASH_BYTES), file.read(min(MAX_BYTES, self.path.stat().st_size))
        except OSError:
            return None
        if digest != self._digest(data):
            return None
        with contextlib.suppress(OSError):
            self.path.touch(mode=0o600)
        return data

    def write(self, data: bytes) -> None:
        if (room := MAX_BYTES - len(data) - _HASH_BYTES) < 0:
            return
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for other in sorted(self.path.parent.glob("*.prefix"), key=lambda each: -each.stat().st_mtime_ns):
                if (room := room - other.stat().st_size) < 0:
                    other.unlink()
            with open_atomically(self.path, private=True) as file:
                file.writelines([self._digest(data), data])

    def _digest(self, data: bytes) -> bytes:
        (digest := hashlib.sha256(self.path.name.encode())).update(data)
        return digest.digest()
