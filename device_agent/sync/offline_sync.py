"""Syncs a device that has no network. The device reads its state from a folder, and writes its report there."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from device_agent.store.reader import StoreError
from device_agent.store.records import STORE_FORMAT, StoredCredentials
from device_agent.sync import factory
from device_agent.sync.device import DeviceSync
from device_agent.sync.enrolment import DeviceOptions, signed_request
from device_agent.sync.identity_updates import apply_options, check_model
from device_agent.sync.model_delivery import ModelDelivery
from device_agent.sync.models.sources import StoredModels
from maskwire.protocol import multipart, offline_bundle
from maskwire.protocol.definitions import MAX_ENVELOPE_BYTES, Channel
from maskwire.protocol.messages import ProtocolError
from maskwire.protocol.signing import Envelope


class OfflineSyncResult(NamedTuple):
    """The outcome of a sync. `refusal` says why the state or the credentials in the folder were refused."""

    report: Path
    found_state: bool
    refusal: str | None


def sync_offline(directory: Path, folder: Path, options: DeviceOptions) -> OfflineSyncResult:
    """Applies the state in `folder`. It always writes a report, so that the next sync can fix any problem."""
    if not folder.is_dir():
        raise offline_bundle.BundleError(f"{folder} is not a folder")
    with factory.open_store(directory) as store:
        blobs = offline_bundle.BlobFolder(folder)
        device = DeviceSync(store, lambda *unsent: None, blobs.read)
        asyncio.run(apply_options(device, options))
        asyncio.run(check_model(device))
        incoming = folder / f"{device.identity.device}{offline_bundle.STATE_SUFFIX}"
        refusal = _apply_state_file(device, incoming) if incoming.exists() else None
        device.advance(0.0)
        asyncio.run(_deliver_model(device, StoredModels(store.models, blobs)))

        report = device.report(stopping=True, admitted=True)
        if report is None:
            raise StoreError(f"{directory} cannot be written, so no report was made")
        token = None if device.credentials else factory.factory_token(directory)
        enrolment = signed_request(device.key, token, device.identity) if token else None
        outgoing = incoming.with_suffix(offline_bundle.REPORT_SUFFIX)
        envelope = Envelope.decode(report, MAX_ENVELOPE_BYTES)
        bundled = offline_bundle.BundledReport(offline_bundle.BUNDLE_FORMAT, envelope, enrolment)
        offline_bundle.write_bundle_file(outgoing, bundled)
        return OfflineSyncResult(outgoing, incoming.exists(), refusal)


async def _deliver_model(device: DeviceSync, source: StoredModels) -> None:
    delivery = ModelDelivery(device, source, lambda: device.advance(0.0))
    await delivery.attempt_all()
    await delivery.repair()


def _apply_state_file(device: DeviceSync, path: Path) -> str | None:
    try:
        parcel = offline_bundle.read_bundle_file(path, offline_bundle.BundledState)
    except offline_bundle.BundleError as error:
        return str(error)
    for message in multipart.split(parcel.state.encode()):
        if refusal := device.receive(Channel.STATE, message):
            return f"{path} is refused: {refusal}"
    try:
        if parcel.admission:
            credentials = StoredCredentials(STORE_FORMAT, parcel.admission, parcel.broker_authority)
            device.take_credentials(credentials, (), parcel.broker)
    except ProtocolError as error:
        return f"the admission in {path} is refused: {error}"
    return None
