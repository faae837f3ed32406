"""Opens a store for the agent, and handles the first boot of a factory image and the factory reset."""

import contextlib
import logging
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import msgspec

from device_agent.store import records
from device_agent.store.reader import (
    BLOBS,
    FACTORY,
    FILES,
    IDENTITY,
    KEY,
    LEARNED,
    SPOOL,
    StoreError,
    StoreReader,
    read_record,
)
from device_agent.store.records import STORE_FORMAT, DeviceIdentity, FactoryImage, Ledger, Manifest
from device_agent.store.writer import CERTIFICATE, INCOMING, LOCK, StoreWriter
from device_agent.sync import trust
from device_agent.sync.device import DeviceSync
from device_agent.sync.enrolment import token_root_fingerprint
from device_agent.uplink.outbox import Outbox
from maskwire.protocol.definitions import one_line
from maskwire.protocol.messages import DesiredState, FactoryState, ProtocolError
from maskwire.protocol.offline_bundle import BlobFolder
from maskwire.protocol.signing import Envelope, SigningKey, device_id
from maskwire.system.files import sync_folder

STARTER = "starter.json"

log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_store(directory: Path) -> Iterator[StoreWriter]:
    """Locks and repairs a store. On a factory image, it first makes the device."""
    if not any((directory / FILES[kind]).exists() for kind in (DeviceIdentity, records.SpareCopy, FactoryImage)):
        StoreReader(directory).identity()
    with StoreWriter(directory) as store:
        store.repair()
        if is_image(directory) and not (directory / IDENTITY).exists():
            _first_boot(store)
        if device_id(store.key().public) != store.identity().device:
            raise StoreError(f"{directory / KEY} is not this device's key: run 'maskwire agent reenroll'")
        # Applications that run as other users of the store's group leave their counters here.
        with contextlib.suppress(OSError):
            (directory / SPOOL).mkdir()
            (directory / SPOOL).chmod(0o2775)
        if is_image(directory):
            _unpack_starter(store)
        yield store


def is_image(directory: Path) -> bool:
    return (directory / FILES[FactoryImage]).exists()


def factory_token(directory: Path) -> str | None:
    try:
        return read_record(directory, FactoryImage).token
    except StoreError:
        return None


def reset(directory: Path) -> str | None:
    """Removes the device's key, state, schemas and delivered models, and returns its id. A factory folder stays."""
    if not (directory / LOCK).exists() and not any((directory / name).exists() for name in FILES.values()):
        raise StoreError(f"{directory} is not a device's store, so nothing was removed")
    with StoreWriter(directory) as store:
        try:
            identity = store.identity()
        except StoreError:
            identity = None
        _wipe(store, identity.model if identity else None)
        Outbox(directory).discard()
    return identity.device if identity else None


def _wipe(store: StoreWriter, own_model: str | None) -> None:
    # With these two gone, in this order, what a power cut leaves is no device, and is never repaired into one.
    for kind in (records.SpareCopy, DeviceIdentity):
        (store.directory / FILES[kind]).unlink(missing_ok=True)
        sync_folder(store.directory)
    names = (KEY, CERTIFICATE, *(FILES[kind] for kind in (Ledger, Manifest, records.StoredCredentials)))
    for path in (*(store.directory / name for name in names), *store.leftovers()):
        path.unlink(missing_ok=True)
    for folder in (BLOBS, INCOMING, LEARNED, SPOOL):
        if (store.directory / folder).exists():
            shutil.rmtree(store.directory / folder)
    store.models.sweep((), own_model)
    sync_folder(store.directory)


def _first_boot(store: StoreWriter) -> None:
    """Makes the device's key and identity without a network. The device enrols when a network is available."""
    image, path = read_record(store.directory, FactoryImage), store.directory / FACTORY / STARTER
    try:
        envelope = Envelope.decode(path.read_bytes())
        anchor = trust.pin(envelope.keys, token_root_fingerprint(image.token))
        starter = envelope.verify(FactoryState, anchor.online)
    except ProtocolError as refusal:
        raise StoreError(f"{path} is refused: {refusal}") from refusal
    if starter.vocabulary != image.vocabulary:
        raise StoreError(f"{path} is for vocabulary {starter.vocabulary[:12]}, not {image.vocabulary[:12]}")

    _wipe(store, image.model)
    key = SigningKey()
    key.save(store.directory / KEY)
    device = device_id(key.public)
    # As number 0, it gives way to whatever the registry says first.
    files = starter.vocabulary, starter.pack, starter.schemas, starter.lacking
    state = DesiredState(device, 0, *files, attachments=starter.attachments, models={**starter.models})
    store.save(Ledger(STORE_FORMAT, anchor, msgspec.json.encode(state)))
    store.save(Manifest(STORE_FORMAT))
    identity = DeviceIdentity(
        STORE_FORMAT,
        device=device,
        name=one_line(socket.gethostname())[:128] or device,
        registry=image.registry,
        broker=None,
        model=image.model,
        vocabulary=image.vocabulary,
        accepts=image.accepts,
        vocabulary_given=image.vocabulary_given,
        store_limit=image.store_limit,
    )
    store.save(identity)
    log.info("first boot: this is device %s", device)


def _unpack_starter(store: StoreWriter) -> None:
    """Installs the image's schemas. It runs at every start until the first sync, to finish an interrupted boot."""
    state = store.ledger().state
    if state is not None and msgspec.json.decode(state, type=DesiredState).sequence == 0:
        DeviceSync(store, lambda *unsent: None, BlobFolder(store.directory / FACTORY).read).advance(0.0)
