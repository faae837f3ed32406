"""Updates a device's identity when its model file or its operator's options change."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from device_agent.store.records import DeviceIdentity
from device_agent.sync import model_info
from device_agent.sync.device import DeviceSync
from device_agent.sync.enrolment import DeviceOptions, check_fingerprint
from maskwire.errors import MaskwireError

WATCH_SECONDS = 2.0
RETRY_SECONDS = 60.0


async def apply_options(device: DeviceSync, options: DeviceOptions) -> None:
    """Applies the operator's options. If the model or the URL cannot be used, it raises and changes nothing."""
    identity = device.identity
    limit = options.store_limit or identity.store_limit
    identity = replace(identity, accepts=identity.accepts | dict(options.accepts), store_limit=limit)
    if options.registry is not None and options.registry != identity.registry:
        from maskwire.client.device_client import DeviceClient

        with DeviceClient(options.registry, device.key) as checked:
            identity = replace(identity, registry=checked.url)
    if options.vocabulary:
        identity = replace(identity, vocabulary=check_fingerprint(options.vocabulary), vocabulary_given=True)
    if options.model:
        path, given = model_info.storable_path(options.model), options.vocabulary is not None
        if (path, given) != (identity.model, identity.vocabulary_given) or _model_changed(identity):
            identity = await _read_model(replace(identity, model=path, vocabulary_given=given))
    if identity != device.identity:
        device.set_identity(identity)


async def check_model(device: DeviceSync) -> bool:
    """Reads the model again if its file has changed. If that fails, reports a problem and returns False."""
    try:
        if _model_changed(device.identity):
            read = await _read_model(device.identity)
            # The identity may have got a new broker while the model was being read.
            device.set_identity(replace(device.identity, model_file=read.model_file, vocabulary=read.vocabulary))
    except (MaskwireError, OSError) as error:
        device.set_problem("model_unreadable", str(error))
        return False
    device.set_problem("model_unreadable", None)
    return True


async def watch_model(device: DeviceSync) -> None:
    """Checks the model for ever. A file that is still being copied is not read until it stops changing."""
    if not device.identity.model:
        await asyncio.Event().wait()
    while device.identity.model:
        path, whole = Path(device.identity.model), await check_model(device)
        seen, waited = model_info.model_stamp(path), 0.0
        while model_info.model_stamp(path) == seen and waited < (WATCH_SECONDS if whole else RETRY_SECONDS):
            await asyncio.sleep(WATCH_SECONDS)
            waited += WATCH_SECONDS
        while seen != (seen := model_info.model_stamp(path)):
            await asyncio.sleep(WATCH_SECONDS)


def _model_changed(identity: DeviceIdentity) -> bool:
    known = identity.model_file.stamp if identity.model_file and identity.model_file.base is not None else None
    return bool(identity.model and known != model_info.model_stamp(Path(identity.model)))


async def _read_model(identity: DeviceIdentity) -> DeviceIdentity:
    """Reads the model in a child process, because a tokenizer takes more memory than the whole agent."""
    from maskwire.system import subprocesses

    assert identity.model
    path, tokenizer = Path(identity.model), not identity.vocabulary_given
    info = await subprocesses.call(f"reading the model {path}", model_info.read_model_info, path, tokenizer=tokenizer)
    return replace(identity, model_file=info.file, vocabulary=info.vocabulary or identity.vocabulary)
