"""Models for simulated devices. A device pretends to download and to load one, and really swaps its artifacts."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from pathlib import Path

from maskwire.protocol.definitions import LANGUAGE, MEDIA_ROLES
from maskwire.protocol.messages import DesiredModel, ProtocolError
from maskwire_cli.dev.simulator.faults import MODEL

FIRST_DEVICE_SECONDS = 30


class SimulatedModels:
    """Implements `ModelStorage` and `ModelSource` for one device.

    `packs` is shared. It has an event for each vocabulary, which is set once any device has loaded its pack.
    """

    roles: tuple[str, ...] = (LANGUAGE, *MEDIA_ROLES)

    def __init__(self, packs: dict[str, asyncio.Event], faults: Collection[tuple[str, str, str]]) -> None:
        self._packs, self._faults, self._held = packs, faults, set[str]()
        self.on_shared_pack: Callable[[], object] = lambda: None

    def path(self, model: DesiredModel) -> Path:
        return Path(model.sha256)

    def received(self, model: DesiredModel) -> int:
        return model.size if self.is_verified(model) else 0

    def is_verified(self, model: DesiredModel) -> bool:
        return model.sha256 in self._held

    def sweep(self, keep: Collection[str], own: str | None) -> None:
        self._held.intersection_update(keep)

    async def holds(self, model: DesiredModel) -> bool:
        return self.is_verified(model)

    async def obtain(self, model: DesiredModel, registry: str) -> None:
        self._held.add(model.sha256)

    async def try_loading(self, model: DesiredModel, role: str, beside: str | None) -> None:
        """Only the first device fetches the model's pack, which is large. The others wait for it, and share it."""
        if (model.name, MODEL, "load") in self._faults:
            raise ProtocolError("unusable", "its trial load fails on this device (simulate --break)")
        mine = asyncio.Event()
        if role == LANGUAGE and (loaded := self._packs.setdefault(model.vocabulary or "", mine)) is not mine:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(loaded.wait(), FIRST_DEVICE_SECONDS)
            self.on_shared_pack()
