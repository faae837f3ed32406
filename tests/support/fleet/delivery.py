"""Lets a rig's devices take models. They download from the rig's API, in this process, and the trial load is faked."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from device_agent.store.reader import KEY
from device_agent.sync.model_delivery import ModelDelivery
from device_agent.sync.models.sources import StoredModels
from maskwire.client.device_client import DeviceClient
from maskwire.protocol.messages import ProtocolError
from maskwire.protocol.signing import SigningKey
from tests.support.tiny_models import write_tiny_model

ERROR = "its trial load failed: out of memory"


def tiny_models(folder):
    """Three files with one vocabulary, by name."""
    return {name: write_tiny_model(folder / f"{name}.gguf", name) for name in ("llama", "lfm2", "mamba")}


def add_model(rig, name, path, client=None, **options):
    added = (client or rig.client).add_model(name, path, **options)
    if added.job:
        rig.finish(added.job)
    return added


def client_of(rig, device):
    return DeviceClient(rig.url, SigningKey.load(device.store.directory / KEY))


class _Source(StoredModels):
    def __init__(self, rig, device, broken):
        super().__init__(device.store.models)
        self._rig, self._device, self._broken = rig, device, broken

    async def _fetch(self, model, registry):
        with client_of(self._rig, self._device) as client:
            self._files.append(model, lambda offset: client.download(f"/v1/device/models/{model.sha256}", offset))

    async def try_loading(self, model, role, beside):
        if model.name == self._broken:
            raise ProtocolError("unusable", ERROR)


def deliver(rig, broken=None, only=None):
    """Lets the online devices prepare their models until all is quiet. `broken` has one that a device cannot load."""
    while True:
        rig.settle(1)
        jobs = [(each, job) for each in only or rig.devices.values() if each.online for job in each.core.model_jobs]
        if not (
            jobs := [(each, job) for each, job in jobs if job.can_start and job.stage != "waiting" and not job.error]
        ):
            return
        for device, job in jobs:
            source = _Source(rig, device, (broken or {}).get(device))
            with ThreadPoolExecutor(1) as thread:  # Playwright runs an event loop in this one
                thread.submit(asyncio.run, ModelDelivery(device.core, source, lambda: None).attempt(job)).result()


def running(device, role="language"):
    """The name of the delivered model that a device runs, or None for its own."""
    return model.name if (model := device.core.delivered_models.get(role)) else None
