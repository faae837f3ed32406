"""Enrols a device. It makes its own key, proves that it holds it, and pins the root key that its token names."""

import contextlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from device_agent.store import reader, records
from device_agent.store.interface import DeviceStorage
from device_agent.store.reader import BLOBS, FACTORY, FILES, IDENTITY, KEY, StoreError
from device_agent.store.records import STORE_FORMAT, DeviceIdentity, Ledger, Manifest
from device_agent.store.writer import CERTIFICATE, INCOMING, LOCK, StoreWriter
from device_agent.sync import model_info, trust
from device_agent.sync.device import formats_for
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import Label, sha256_hex
from maskwire.protocol.messages import EnrolmentRequest
from maskwire.protocol.signing import Envelope, SigningKey, device_id, enrolment_tag
from maskwire.protocol.transport import parse_broker_url

if TYPE_CHECKING:
    from maskwire.client import Client
    from maskwire.resources.devices import DeviceCredentials, Enrolment

POLL_SECONDS = 0.1


class EnrolmentError(MaskwireError):
    """A token, a name or a path cannot be used to enrol."""


@dataclass(frozen=True)
class DeviceOptions:
    """An operator's settings for a device. `vocabulary` is a fingerprint to use instead of the model's own."""

    model: Path | None = None
    vocabulary: str | None = None
    accepts: Mapping[str, str] = field(default_factory=dict)
    store_limit: int | None = None
    registry: str | None = None

    def examine(self) -> tuple[str | None, records.ModelFile | None, str]:
        """Reads the model. Returns its path, its hash, and the vocabulary's fingerprint."""
        if self.vocabulary is not None:
            check_fingerprint(self.vocabulary)
        if self.model is None:
            if self.vocabulary is None:
                raise EnrolmentError("name the device's model with --model, or its fingerprint with --vocabulary")
            return None, None, self.vocabulary
        path = model_info.storable_path(self.model)
        info = model_info.read_model_info(self.model, tokenizer=self.vocabulary is None)
        return path, info.file, self.vocabulary or info.vocabulary or ""


def check_fingerprint(vocabulary: str) -> str:
    """Returns `vocabulary`, or raises EnrolmentError if it is not a whole fingerprint."""
    if not re.fullmatch(r"[0-9a-f]{64}", vocabulary):
        raise EnrolmentError("--vocabulary takes all 64 hex digits of a fingerprint: see 'maskwire vocab list --json'")
    return vocabulary


def token_root_fingerprint(token: str) -> str:
    """Returns the fingerprint of the root key that a device with this token must pin."""
    if not re.fullmatch(r"[^.]+\.[0-9a-f]{64}", token):
        raise EnrolmentError("MASKWIRE_ENROLL_TOKEN is not an enrolment token: see 'maskwire enroll-token create'")
    return token.rpartition(".")[2]


def signed_request(key: SigningKey, token: str, identity: DeviceIdentity, copy_of: str | None = None) -> Envelope:
    """Returns an enrolment request, which proves that the device holds `key` and `token`."""
    tag = enrolment_tag(sha256_hex(token.encode()), key.public)
    formats = formats_for(identity.model_file)
    return key.sign(
        EnrolmentRequest(key.public, tag, identity.name, identity.vocabulary, formats, identity.accepts, copy_of)
    )


def enrol(directory: Path, options: DeviceOptions, client: "Client", name: str) -> tuple[DeviceIdentity, bool]:
    """Enrols a device, or leaves no files. Returns its identity, and whether the registry has its vocabulary."""
    token_root_fingerprint(client.token)
    _check_name(name)
    if directory.exists() and not directory.is_dir():
        raise StoreError(f"{directory} is not a folder")
    if (directory / IDENTITY).exists():
        raise StoreError(
            f"{directory} is already enrolled: use 'maskwire agent run', or 'maskwire agent reenroll' for a copy"
        )
    if (directory / FACTORY).exists():
        raise StoreError(f"{directory} is a factory image, and enrols itself: use 'maskwire agent run'")
    model, model_file, vocabulary = options.examine()

    made = [folder for folder in (directory, *directory.parents) if not folder.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    had_key = _resumes_enrolment(directory)
    with StoreWriter(directory) as store:
        try:
            if not had_key:
                SigningKey().save(directory / KEY)
            draft = DeviceIdentity(
                STORE_FORMAT,
                device=device_id(store.key().public),
                name=name,
                registry=client.url,
                broker=None,
                model=model,
                vocabulary=vocabulary,
                accepts=dict(options.accepts),
                model_file=model_file,
                vocabulary_given=options.vocabulary is not None,
                store_limit=options.store_limit or records.DEFAULT_STORE_LIMIT,
            )
            answer, anchor = _request_enrolment(client, store.key(), draft)
            identity = replace(draft, broker=answer.broker)
            for record in (Ledger(STORE_FORMAT, anchor), Manifest(STORE_FORMAT), identity):
                store.save(record)
            reader.protect_folder(store.directory)
            return identity, answer.vocabulary_known
        except Exception:
            for file in (LOCK,) if had_key else (IDENTITY, FILES[Ledger], FILES[Manifest], KEY, LOCK):
                (directory / file).unlink(missing_ok=True)
            for folder in made:
                with contextlib.suppress(OSError):
                    folder.rmdir()
            raise


def reenrol(directory: Path, client: "Client", name: str) -> tuple[DeviceIdentity, str]:
    """Gives a copied store a new key, and keeps its schemas and results. Returns the identity and the old id.

    Nothing changes until the registry has answered. If it is cut short after that, it can be run again.
    """
    token_root_fingerprint(client.token)
    _check_name(name)
    reader.StoreReader(directory).identity()
    with StoreWriter(directory) as store:
        store.repair()
        old, key = store.identity(), SigningKey()
        draft = replace(old, device=device_id(key.public), name=name, registry=client.url)
        answer, anchor = _request_enrolment(client, key, draft, old.device)
        # Without the spare, no repair can bring the old identity back. The key goes first and the identity last, so an
        # agent refuses to start on anything in between.
        for file in (FILES[records.SpareCopy], FILES[records.StoredCredentials], CERTIFICATE):
            (directory / file).unlink(missing_ok=True)
        key.save(directory / KEY)
        store.save(Ledger(STORE_FORMAT, anchor, spooled=store.ledger().spooled))
        store.save(replace(store.manifest(), sequence=0))
        store.save(identity := replace(draft, broker=answer.broker))
    return identity, old.device


def await_credentials(directory: Path, seconds: float) -> bool:
    """Waits for the gateway to issue credentials. If it returns False, the agent asks again when it runs."""
    from maskwire.client.device_client import DeviceClient

    deadline = time.monotonic() + seconds
    with StoreWriter(directory) as store, DeviceClient(store.identity().registry, store.key()) as client:
        while time.monotonic() < deadline:
            with contextlib.suppress(MaskwireError):
                if save_credentials(store, client.credentials()):
                    return True
            time.sleep(POLL_SECONDS)
    return False


def save_credentials(store: DeviceStorage, answer: "DeviceCredentials") -> bool:
    """Verifies and saves the credentials in the registry's answer. Returns False if none have been issued yet."""
    if answer.admission is None:
        return False
    credentials = records.StoredCredentials(STORE_FORMAT, answer.admission, answer.broker_authority)
    trust.check_credentials(credentials, store.identity(), trust.advance(store.ledger().anchor, answer.keys))
    store.save(credentials)
    return True


def _check_name(name: str) -> None:
    try:
        msgspec.convert(name, Label).encode()
    except (msgspec.ValidationError, UnicodeEncodeError):
        raise EnrolmentError("a device's name must have 1 to 128 printable characters") from None


def _resumes_enrolment(directory: Path) -> bool:
    """Returns whether an earlier enrolment was interrupted. Its key is reused, so the device is listed only once."""
    found = [name for name in (KEY, FILES[Ledger], FILES[Manifest], BLOBS, INCOMING) if (directory / name).exists()]
    try:
        # A key that has signed reports cannot start counting them again.
        unused = FILES[Ledger] not in found or not reader.read_record(directory, Ledger).counter_ceiling
    except StoreError:
        unused = False
    if found and not (KEY in found and unused):
        raise StoreError(
            f"{directory} has no {IDENTITY} but already holds {', '.join(found)}: 'maskwire agent run' repairs a "
            "damaged store; otherwise enrol in another folder"
        )
    return bool(found)


def _request_enrolment(
    client: "Client", key: SigningKey, draft: DeviceIdentity, copy_of: str | None = None
) -> tuple["Enrolment", records.TrustAnchor]:
    answer = client.enrol(signed_request(key, client.token, draft, copy_of))
    anchor = trust.pin(answer.keys, token_root_fingerprint(client.token))
    parse_broker_url(answer.broker)
    return answer, anchor
