import base64
import json
import random
import zlib

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from maskwire.protocol.messages import Chunk, DesiredState, FetchRequest, KeyList, ProtocolError
from maskwire.protocol.signing import (
    Envelope,
    KeyFileError,
    Signature,
    SigningKey,
    pre_authentication_encoding,
    verify_chain,
)

STATE = DesiredState("d" * 32, 3, "a" * 64)


def test_the_encoding_is_the_one_in_the_dsse_specification():
    encoded = pre_authentication_encoding("http://example.com/HelloWorld", b"hello world")
    assert encoded == b"DSSEv1 29 http://example.com/HelloWorld 11 hello world"


def test_an_envelope_can_be_checked_without_our_code():
    key = SigningKey()
    wire = json.loads(key.sign(STATE).encode())
    payload, kind = base64.b64decode(wire["payload"]), wire["payloadType"]
    signed = f"DSSEv1 {len(kind)} {kind} {len(payload)} ".encode() + payload
    Ed25519PublicKey.from_public_bytes(key.public).verify(base64.b64decode(wire["signatures"][0]["sig"]), signed)
    assert json.loads(payload) == {"device": "d" * 32, "sequence": 3, "vocabulary": "a" * 64}


def test_no_damaged_envelope_gives_another_message():
    key, generator, refused = SigningKey(), random.Random(3), 0
    wire = key.sign(STATE).encode()
    for _ in range(1500):
        at = generator.randrange(len(wire))
        damaged = wire[:at] + generator.randbytes(generator.randint(0, 2)) + wire[at + 1 :]
        try:
            assert Envelope.decode(damaged).verify(DesiredState, [key.public]) == STATE
        except ProtocolError:
            refused += 1
    assert refused > 1000
    with pytest.raises(ProtocolError):
        Envelope.decode(b'{"keys":[' * 100_000)


def test_a_weak_key_and_a_short_signature_verify_nothing():
    neutral = (1).to_bytes(32, "little")
    signed = SigningKey().sign(KeyList(1, neutral, ()))
    for signature in (neutral + bytes(32), b"short"):
        with pytest.raises(ProtocolError, match="not signed by a trusted key"):
            Envelope(signed.payload, signed.payload_type, (Signature(signature),)).verify(KeyList, [neutral])


def test_a_signature_serves_for_one_kind_of_message():
    key = SigningKey()
    with pytest.raises(ProtocolError, match=r"the type is not application/vnd\.maskwire\.fetch"):
        key.sign(STATE).verify(FetchRequest, [key.public])


def test_fields_from_a_later_release_are_ignored():
    key = SigningKey()
    payload = json.dumps({"device": "d" * 32, "sequence": 3, "vocabulary": "a" * 64, "later": [1]}).encode()
    assert key.sign_bytes(DesiredState.payload_type, payload).verify(DesiredState, [key.public]) == STATE


def test_only_the_named_successor_continues_a_chain():
    old, new = SigningKey(), SigningKey()
    handover = old.sign(KeyList(1, old.public, (), new.public))
    assert [each.number for each in verify_chain([handover, new.sign(KeyList(2, new.public, ()))])] == [1, 2]
    for bad in (
        old.sign(KeyList(2, old.public, ())),
        new.sign(KeyList(1, new.public, ())),
        new.sign(KeyList(2, old.public, ())),
    ):
        with pytest.raises(ProtocolError):
            verify_chain([handover, bad])


def test_a_key_file_is_private_and_a_bad_one_is_named(tmp_path):
    key, path = SigningKey(), tmp_path / "online.key"
    key.save(path)
    assert (SigningKey.load(path).public, path.stat().st_mode & 0o777) == (key.public, 0o600)
    path.write_text("junk")
    for bad in (path, tmp_path / "missing.key"):
        with pytest.raises(KeyFileError, match=bad.name):
            SigningKey.load(bad)


def test_a_chunk_has_a_fixed_layout_and_a_size_limit():
    chunk = Chunk("ab" * 32, 258, b"data")
    body = b"MWC1" + b"\xab" * 32 + b"\x02\x01\0\0\0\0\0\0data"
    assert chunk.encode() == body + zlib.crc32(body).to_bytes(4, "little")
    assert Chunk.decode(chunk.encode()) == chunk
    for bad in (b"", chunk.encode()[:44], b"X" + chunk.encode()[1:], chunk.encode() + bytes(65_533)):
        with pytest.raises(ProtocolError):
            Chunk.decode(bad)
