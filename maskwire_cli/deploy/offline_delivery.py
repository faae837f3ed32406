"""Prepares files for devices that have no network: factory images, and the answers to offline reports."""

import shutil
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from device_agent.store.reader import FACTORY, FILES, IDENTITY, KEY, StoreError, encode_record, protect_folder
from device_agent.store.records import DEFAULT_STORE_LIMIT, STORE_FORMAT, FactoryImage
from device_agent.sync import model_info, trust
from device_agent.sync.device import formats_for
from device_agent.sync.enrolment import DeviceOptions, EnrolmentError, token_root_fingerprint
from device_agent.sync.factory import STARTER
from maskwire.client import Client
from maskwire.protocol import offline_bundle
from maskwire.protocol.definitions import sha256_hex
from maskwire.protocol.messages import DesiredFile, DesiredState, FactoryState, Report
from maskwire.resources.devices import StarterRequest
from maskwire.system.files import write_atomically


def make_image(
    directory: Path, choices: DeviceOptions, client: Client, token: str, model_path: str | None, url: str | None
) -> FactoryState:
    """Prepares a factory image. Its state is verified as a device will, so a bad image is found before it is copied."""
    root = token_root_fingerprint(token)
    for name in (FACTORY, IDENTITY, KEY):
        if (directory / name).exists():
            raise StoreError(f"{directory} already holds {name}: prepare an image in a new folder")
    if model_path and not PurePosixPath(model_path).is_absolute():
        raise EnrolmentError("--model-path must be absolute")
    with Client(url or client.url, token) as device_client:
        registry = device_client.url
    model, model_file, vocabulary = choices.examine()

    request = StarterRequest(vocabulary, formats_for(model_file), dict(choices.accepts), sha256_hex(token.encode()))
    envelope = client.starter(request)
    starter = envelope.verify(FactoryState, trust.pin(envelope.keys, root).online)
    image = FactoryImage(
        STORE_FORMAT,
        registry=registry,
        token=token,
        model=model_info.storable_path(Path(model_path)) if model_path else model,
        vocabulary=vocabulary,
        accepts=dict(choices.accepts),
        vocabulary_given=choices.vocabulary is not None,
        store_limit=choices.store_limit or DEFAULT_STORE_LIMIT,
    )
    (directory / FACTORY).mkdir(parents=True)
    try:
        _fetch(client, starter.files(), (), offline_bundle.BlobFolder(directory / FACTORY))
        write_atomically(directory / FACTORY / STARTER, envelope.encode())
        write_atomically(directory / FILES[FactoryImage], encode_record(image), private=True)
    except BaseException:
        shutil.rmtree(directory / FACTORY)
        raise
    protect_folder(directory)
    return starter


def answer_report(client: Client, path: Path) -> DesiredState:
    """Delivers one report, and writes the device's desired state beside it, with the blobs that the device lacks."""
    bundle = offline_bundle.read_bundle_file(path, offline_bundle.BundledReport)
    reply = client.deliver(bundle)
    state = reply.state.unverified(DesiredState)
    _fetch(client, state.files(), bundle.report.unverified(Report).held, offline_bundle.BlobFolder(path.parent))
    offline_bundle.write_bundle_file(path.with_name(f"{state.device}{offline_bundle.STATE_SUFFIX}"), reply)
    return state


def _fetch(
    client: Client, files: Iterable[DesiredFile], held: Collection[str], folder: offline_bundle.BlobFolder
) -> None:
    """Downloads each patch and its whole file too, because a second trip to the device costs more than the bytes."""
    for file in files:
        for transfer in file.transfers if file.blob.sha256 not in held else ():
            if transfer.inline is None and not folder.has(transfer.blob):
                folder.add(transfer.blob, client.blob(transfer.blob))
