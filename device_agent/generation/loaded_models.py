"""Loads a device's model, and the next one after a swap. A pinned version keeps the model that it was compiled for."""

import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from device_agent.errors import GenerationError
from device_agent.generation.active_grammars import Pinned
from device_agent.generation.model import Model
from device_agent.store.reader import Snapshot, Store, StoreReader, stamp_of
from maskwire.adapter_file import base_fingerprint
from maskwire.protocol.messages import DesiredModel


class DeliveredProjector:
    """Gives the path of the device's projector, if it belongs to the language model that is at `model` now.

    After the device has swapped both, this gives the last projector, because a pinned version still uses its model.
    """

    def __init__(self, store: Store, model: Path) -> None:
        self._store, self._model, self._stamp = store, model, stamp_of(model)
        self._last = store.snapshot()

    def __call__(self) -> Path | None:
        snapshot = self._store.snapshot()
        if snapshot.model_path == self._last.model_path or self._fits(snapshot):
            self._last = snapshot
        return last.projector_path if self._fits(last := self._last) else None

    def _fits(self, snapshot: Snapshot) -> bool:
        return snapshot.projector_base is not None and snapshot.projector_base == self._base

    @cached_property
    def _base(self) -> str | None:
        """It is read only if there is a projector. By then, the path may have another file than the loaded one."""
        return base_fingerprint(self._model) if self._stamp and stamp_of(self._model) == self._stamp else None


class LoadedModels:
    """Holds the device's current model, or the `fixed` one. An earlier model is freed when its last user ends."""

    def __init__(self, store: StoreReader, load: Callable[[Path], Model], fixed: Path | None) -> None:
        self._store, self._load, self._fixed = store, load, fixed
        self._lock, self._closed = threading.Lock(), False
        snapshot, own = store.snapshot(), store.identity().model
        self._path = fixed or snapshot.model_path or store.model_path()
        self.names = {Path(own).stem} if own and not fixed else set()  # all that the model has been called
        self._current: Model | None = self._named(self._path, None if fixed else snapshot.delivered_model)
        self._in_use = weakref.WeakValueDictionary({self._path: self._current})
        self._pinned: dict[int, Model] = {}  # by the id of a Pinned, for as long as that exists

    def is_for(self, path: Path | None) -> bool:
        """Returns whether a version that was pinned with the model at `path` is generated with that model."""
        return self._fixed in (None, path)

    def get(self, pinned: Pinned | None) -> Model:
        """Returns the model for `pinned`, or else the device's current model."""
        with self._lock:
            if self._closed:
                raise GenerationError("the generator is closed")
            if pinned and id(pinned) in self._pinned:
                return self._pinned[id(pinned)]
            wanted = pinned or self._store.snapshot()
            path = self._fixed or wanted.model_path or self._path
            if path != self._path and path == self._store.snapshot().model_path:
                # The old model goes first, because a small device may not have the memory for both.
                self._path, self._current = path, None
            model = self._in_use.get(path)
            if model is None or (pinned and self._is_replaced(model, pinned)):
                model = self._in_use[path] = self._named(path, wanted.delivered_model)
            if path == self._path:
                self._current = model
            if pinned:
                self._pinned[id(pinned)] = model
                weakref.finalize(pinned, self._pinned.pop, id(pinned), None)
            return model

    def close(self) -> None:
        with self._lock:
            models = {*self._in_use.values(), *self._pinned.copy().values()}
            for model in models:
                model.check_may_close()
            self._closed = True
        for model in models:
            model.close()

    def _named(self, path: Path, delivered: DesiredModel | None) -> Model:
        model = self._load(path)
        model.name = delivered.name if delivered else model.name
        self.names.add(model.name)
        return model

    def _is_replaced(self, model: Model, pinned: Pinned) -> bool:
        """An operator may have put another tokenizer at the same path, or the agent may have mended a damaged file."""
        is_other = pinned.grammar.vocabulary.fingerprint != model.fingerprint or pinned.delivered_model is not None
        return is_other and not self._fixed and model.is_stale() and model.path.exists()
