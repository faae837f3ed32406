"""A disk that goes wrong at its Nth operation: a create, a write, an fsync, a rename or a removal."""

import errno
import os
import stat
from pathlib import Path

_TAKES_SPACE = ("create", "write", "fsync", "rename", "mkdir")


class PowerCut(BaseException):
    pass


class FaultyDisk:
    """`fault` is "error" (once), "full" (from then on) or "power" (nothing more happens, and unsynced data is torn).

    `operations` lists what was tried. A write that fails has written half its bytes.
    """

    def __init__(self, monkeypatch, folder, fault=None, at=None):
        self.folder, self.fault, self.at, self.operations = folder, fault, at, []
        self._unsynced_files, self._unsynced_folders = set(), set()
        real = {name: getattr(os, name) for name in ("open", "fdopen", "fsync", "replace", "unlink", "mkdir")}
        open_path = Path.open

        def create(path, flags, *more, **named):
            if flags & os.O_CREAT:
                self._step("create")
            return real["open"](path, flags, *more, **named)

        def fsync(descriptor):
            self._step("fsync")
            status = os.fstat(descriptor)
            (self._unsynced_folders if stat.S_ISDIR(status.st_mode) else self._unsynced_files).discard(status.st_ino)

        def replace(source, target):
            self._step("rename")
            if Path(target).name == "manifest.json":
                blobs = (folder / "blobs").stat().st_ino
                assert blobs not in self._unsynced_folders, "a power cut could keep this manifest and lose its blob"
            real["replace"](source, target)
            self._unsynced_folders.add(Path(target).parent.stat().st_ino)

        def guarded(name, operation):
            return lambda *arguments, **named: (self._step(operation), real[name](*arguments, **named))[1]

        monkeypatch.setattr(os, "open", create)
        monkeypatch.setattr(os, "fsync", fsync)
        monkeypatch.setattr(os, "replace", replace)
        monkeypatch.setattr(os, "unlink", guarded("unlink", "remove"))
        monkeypatch.setattr(os, "mkdir", guarded("mkdir", "mkdir"))
        monkeypatch.setattr(os, "fdopen", lambda *arguments: _File(self, real["fdopen"](*arguments)))
        monkeypatch.setattr(
            Path,
            "open",
            lambda path, mode="r", *more, **named: (
                open_path(path, mode, *more, **named) if "r" in mode else _File(self, open_path(path, mode, **named))
            ),
        )

    def tear_unsynced(self):
        for path in self.folder.rglob("*"):
            if path.is_file() and path.stat().st_ino in self._unsynced_files:
                os.truncate(path, path.stat().st_size // 2)

    def _step(self, operation):
        self.operations.append(operation)
        if self.fault is None or len(self.operations) <= self.at:
            return
        if self.fault == "power":
            raise PowerCut
        if self.fault == "full" and operation in _TAKES_SPACE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if self.fault == "error" and len(self.operations) == self.at + 1:
            raise OSError(errno.EIO, os.strerror(errno.EIO))


class _File:
    def __init__(self, disk, file):
        self._disk, self._file = disk, file
        self.flush, self.fileno, self.close, self.truncate = file.flush, file.fileno, file.close, file.truncate

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._file.close()

    def write(self, data):
        self._disk._unsynced_files.add(os.fstat(self.fileno()).st_ino)
        self._file.write(data[: len(data) // 2])
        self._disk._step("write")
        self._file.write(data[len(data) // 2 :])
        return len(data)
