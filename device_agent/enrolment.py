"""Enrolling a device: it makes its own key, proves that it holds it, and pins the root that its token names."""

import contextlib
import re
from pathlib import Path

import msgspec

from device_agent import trust
from device_agent.device import FORMATS, model_vocabulary
from device_agent.records import STORE_FORMAT, Identity, Ledger, Manifest
from device_agent.store import BLOBS, IDENTITY, KEY, LEDGER, MANIFEST, StoreError
from device_agent.writer import INCOMING, LOCK, Writer
from maskwire.client import Client
from maskwire.errors import MaskwireError
from maskwire.messages import EnrolmentRequest
from maskwire.protocol import Label, digest_of
from maskwire.signing import SigningKey, device_id
from maskwire.transport import parse_broker_url


class EnrolmentError(MaskwireError):
    """A token, a name or a path that cannot be used to enrol."""


def enrol(directory: Path, model: Path, client: Client, name: str, accepts: dict[str, str]) -> tuple[Identity, bool]:
    """The new identity, and whether the registry has the model's vocabulary. A failure leaves nothing behind."""
    if not re.fullmatch(r"[^.]+\.[0-9a-f]{64}", client.token):
        raise EnrolmentError(
            "MASKWIRE_ENROLL_TOKEN is not an enrolment token, which ends with a root key's fingerprint"
        )
    try:
        msgspec.convert(name, Label).encode()
    except (msgspec.ValidationError, UnicodeEncodeError):
        raise EnrolmentError("a device's name takes 1 to 128 printable characters") from None
    try:
        str(model.absolute()).encode()
    except UnicodeEncodeError:
        raise EnrolmentError(f"the model's path is not UTF-8, and so cannot be stored: {str(model)!a}") from None
    if directory.exists() and not directory.is_dir():
        raise StoreError(f"{directory} is not a folder")
    vocabulary = model_vocabulary(model)

    made = [folder for folder in (directory, *directory.parents) if not folder.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    if (directory / IDENTITY).exists():
        raise StoreError(f"{directory} is already enrolled: use 'maskwire agent run', or enrol in another folder")
    had_key = _resumes_enrolment(directory)
    with Writer(directory) as store:
        try:
            if not had_key:
                SigningKey().save(directory / KEY)
            return _introduce(store, model, vocabulary, client, name, accepts)
        except Exception:
            for file in (LOCK,) if had_key else (LEDGER, MANIFEST, KEY, LOCK):
                (directory / file).unlink(missing_ok=True)
            for folder in made:
                with contextlib.suppress(OSError):
                    folder.rmdir()
            raise


def _resumes_enrolment(directory: Path) -> bool:
    """Whether an enrolment here was cut short. Its key is used again, so that the device is not listed twice."""
    found = [name for name in (KEY, LEDGER, MANIFEST, BLOBS, INCOMING) if (directory / name).exists()]
    try:
        # A key that has signed reports cannot start counting them again.
        unused = (
            LEDGER not in found
            or not msgspec.json.decode((directory / LEDGER).read_bytes(), type=Ledger).counter_ceiling
        )
    except (msgspec.DecodeError, UnicodeDecodeError):
        unused = False
    if found and not (KEY in found and unused):
        raise StoreError(f"{directory} has no {IDENTITY} but already holds {', '.join(found)}: enrol in another folder")
    return bool(found)


def _introduce(
    store: Writer, model: Path, vocabulary: str, client: Client, name: str, accepts: dict[str, str]
) -> tuple[Identity, bool]:
    key = store.key()
    request = EnrolmentRequest(key.public, digest_of(client.token.encode()), name, vocabulary, FORMATS, accepts)
    answer = client.enrol(key.sign(request))
    anchor = trust.pin(answer.keys, root_fingerprint=client.token.rpartition(".")[2])
    parse_broker_url(answer.broker)
    identity = Identity(
        STORE_FORMAT, device_id(key.public), name, client.url, answer.broker, str(model.absolute()), vocabulary, accepts
    )
    store.save(Ledger(STORE_FORMAT, anchor))
    store.save(Manifest(STORE_FORMAT))
    store.save(identity)
    return identity, answer.vocabulary_known
