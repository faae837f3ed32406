"""DSSE envelopes signed with Ed25519, and the chain of key lists that starts at the root key.

A signature covers the payload's type and exact bytes, so nothing is ever serialised a second time to be checked.
"""

import hmac
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Self, TypeVar

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import MAX_KEY_LISTS, MAX_MESSAGE_BYTES, one_line, sha256_hex
from maskwire.protocol.messages import KeyList, ProtocolError, SignedMessage, WireRecord
from maskwire.system.files import write_atomically

_Message = TypeVar("_Message", bound=SignedMessage)
_Record = TypeVar("_Record", bound=WireRecord)


class KeyFileError(MaskwireError):
    """A key file is missing, is unreadable, or does not match the other key files."""


class Signature(WireRecord, frozen=True):
    """One signature of an envelope. `keyid` is only a hint, and is not trusted."""

    sig: bytes
    keyid: str = ""


class Envelope(WireRecord, frozen=True, rename={"payload_type": "payloadType"}):
    """A signed payload. `keys` extends DSSE: it has signed key lists that the receiver may not have yet."""

    payload: bytes
    payload_type: str
    signatures: Annotated[tuple[Signature, ...], msgspec.Meta(max_length=8)]
    keys: Annotated[tuple["Envelope", ...], msgspec.Meta(max_length=MAX_KEY_LISTS)] = ()

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, message: bytes, limit: int = MAX_MESSAGE_BYTES) -> Self:
        if len(message) > limit:
            raise ProtocolError("oversized", f"a message has {len(message)} bytes; the limit is {limit}")
        return _decode(message, cls)

    def verify(self, kind: type[_Message], public_keys: Iterable[bytes]) -> _Message:
        """Return the payload if one of the keys signed it as a `kind`. Otherwise raise ProtocolError."""
        signed = pre_authentication_encoding(self.payload_type, self.payload)
        if not any(
            _is_valid_signature(key, signature.sig, signed) for key in public_keys for signature in self.signatures
        ):
            raise ProtocolError("signature", f"a {kind.__name__} is not signed by a trusted key")
        return self.unverified(kind)

    def unverified(self, kind: type[_Message]) -> _Message:
        """Return the payload without checking its signature. Use it only to find the key to verify it with."""
        if self.payload_type != kind.payload_type:
            raise ProtocolError("payload_type", f"the type is not {kind.payload_type} but {self.payload_type[:80]!r}")
        return _decode(self.payload, kind)


class SigningKey:
    """An Ed25519 private key. With no argument, a new key is generated."""

    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        self._key = key or Ed25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw()
        self._fingerprint = key_fingerprint(self.public)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), password=None)
        except OSError as error:
            raise KeyFileError(f"cannot read the key {path}: {error.strerror}") from error
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise KeyFileError(f"{path} is not an unencrypted private key in PEM form") from error
        if not isinstance(key, Ed25519PrivateKey):
            raise KeyFileError(f"{path} is not an Ed25519 key")
        return cls(key)

    def save(self, path: Path) -> None:
        pem = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        write_atomically(path, pem, private=True)

    def sign(self, message: SignedMessage, keys: Sequence[Envelope] = ()) -> Envelope:
        return self.sign_bytes(message.payload_type, msgspec.json.encode(message), keys)

    def sign_bytes(self, payload_type: str, payload: bytes, keys: Sequence[Envelope] = ()) -> Envelope:
        signature = self._key.sign(pre_authentication_encoding(payload_type, payload))
        return Envelope(payload, payload_type, (Signature(signature, self._fingerprint),), tuple(keys))


def key_fingerprint(public_key: bytes) -> str:
    """Returns the hash that identifies a public key."""
    return sha256_hex(public_key)


def device_id(public_key: bytes) -> str:
    """Derive a device's id from its key, so enrolling twice is harmless and no device can claim another's id."""
    return key_fingerprint(public_key)[:32]


def enrolment_tag(token_sha256: str, public_key: bytes) -> str:
    """Compute a proof that this key's owner has the enrolment token. Nobody can use it to enrol another key."""
    return hmac.new(token_sha256.encode(), public_key, "sha256").hexdigest()


def pre_authentication_encoding(payload_type: str, payload: bytes) -> bytes:
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def next_root(key_list: KeyList) -> bytes:
    """Return the only key that may sign the lists after this one."""
    return key_list.successor or key_list.root


def verify_key_list(envelope: Envelope, root: bytes) -> KeyList:
    """Returns the key list if `root` signed it and is the root that it names. Otherwise raises ProtocolError."""
    key_list = envelope.verify(KeyList, [root])
    if key_list.root != root:
        raise ProtocolError("signature", f"key list {key_list.number} names a root key that did not sign it")
    return key_list


def verify_chain(chain: Sequence[Envelope]) -> list[KeyList]:
    """Check that the numbers rise, and that each list is signed by the root that the previous list names."""
    lists: list[KeyList] = []
    for envelope in chain:
        key_list = verify_key_list(envelope, next_root(lists[-1]) if lists else envelope.unverified(KeyList).root)
        if lists and key_list.number <= lists[-1].number:
            raise ProtocolError("stale", f"key list {key_list.number} cannot follow key list {lists[-1].number}")
        lists.append(key_list)
    return lists


def _is_valid_signature(public_key: bytes, signature: bytes, signed: bytes) -> bool:
    """libsodium takes half of OpenSSL's time, and also refuses the weak keys under which anything verifies."""
    try:
        VerifyKey(public_key).verify(signed, signature)
    except CryptoError:
        return False
    return True


def _decode(data: bytes, kind: type[_Record]) -> _Record:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(
            "malformed", one_line(f"a message is not a well-formed {kind.__name__}: {error}")
        ) from error
