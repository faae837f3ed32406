"""Prepares files for devices that have no network: factory images, and the answers to offline reports."""

import shutil
import threading
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from device_agent.store.reader import FACTORY, FILES, IDENTITY, KEY, StoreError, encode_record, protect_folder, stamp_of
from device_agent.store.records import DEFAULT_STORE_LIMIT, STORE_FORMAT, FactoryImage
from device_agent.sync import model_info, trust
from device_agent.sync.device import formats_for
from device_agent.sync.enrolment import DeviceOptions, EnrolmentError, token_root_fingerprint
from device_agent.sync.factory import STARTER
from maskwire.client import Client
from maskwire.protocol import offline_bundle
from maskwire.protocol.definitions import sha256_hex
from maskwire.protocol.messages import DesiredFile, DesiredModel, DesiredState, FactoryState, Report
from maskwire.resources.devices import StarterRequest
from maskwire.system.files import write_atomically

_model_lock = threading.Lock()
_whole_models: dict[Path, tuple[int, ...]] = {}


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
        _fetch(client, starter.files(), (), folder := offline_bundle.BlobFolder(directory / FACTORY))
        for each in starter.models.values():
            _fetch_model(client, each, folder)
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
    report, folder = bundle.report.unverified(Report), offline_bundle.BlobFolder(path.parent)
    _fetch(client, state.files(), report.held, folder)
    own = report.own_model.sha256 if report.own_model else report.model
    for model in state.models.values():
        if model and model.sha256 not in (own, *report.held):
            _fetch_model(client, model, folder)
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


def _fetch_model(client: Client, model: DesiredModel, folder: offline_bundle.BlobFolder) -> None:
    """Downloads or hashes a model once, however many devices need it."""
    path = folder.path(model)
    with _model_lock:
        if _whole_models.get(path) != stamp_of(path) and not folder.has_model(model):
            folder.add_model(model, client.download(f"/v1/model-files/{model.sha256}"))
        _whole_models[path] = stamp_of(path)
