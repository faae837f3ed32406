"""Loads a speech model or a projector when it is first needed, and again when the device has swapped it."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from device_agent.errors import NoModelError

_Loaded = TypeVar("_Loaded")

ModelSource = str | os.PathLike[str] | Callable[[], Path | None] | None


class OnDemand(Generic[_Loaded]):
    """`source` is a path, or a function that gives the current one. `missing` is the error if there is none."""

    def __init__(self, source: ModelSource, load: Callable[[Path], _Loaded], missing: str) -> None:
        self._source, self._load, self._missing = source, load, missing
        self._lock = threading.Lock()
        self._loaded: tuple[Path, _Loaded] | None = None

    @property
    def path(self) -> Path | None:
        given = self._source() if callable(self._source) else self._source
        return None if given is None else Path(given)

    def get(self) -> _Loaded:
        with self._lock:
            if (path := self.path) is None:
                raise NoModelError(self._missing)
            if self._loaded is None or self._loaded[0] != path:
                self._loaded = None  # the old one goes first, because a small device may not have room for both
                self._loaded = path, self._load(path)
            return self._loaded[1]

    def forget(self) -> None:
        """Lets go of what was loaded. It is freed when its last user ends."""
        self._loaded = None
