"""Decides which desired states a device accepts. It has no I/O and no clock, so a wrong date cannot stop a device.

1. Enrolment pins the root key whose fingerprint the token carries.
2. A key list counts if the pinned root signed it and its number is higher than any seen. It replaces the online keys,
   and the root too if it names a successor.
3. A desired state counts if an online key signed it, it names this device and this vocabulary, and its sequence
   number is higher than any accepted. One that names the language model may be for another vocabulary: a swap and a
   rollback can cross on the way. Its files are still used only with their own vocabulary.
4. A stolen online key could sign a number that no registry can continue above. The next key list voids such a number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from device_agent.store.records import DeviceIdentity, StoredCredentials, TrustAnchor
from maskwire.protocol.definitions import LANGUAGE, MAX_RESUMED_NUMBER, sha256_hex
from maskwire.protocol.messages import Admission, DesiredState, KeyList, ProtocolError
from maskwire.protocol.signing import Envelope, device_id, key_fingerprint, next_root, verify_key_list


@dataclass(frozen=True)
class AcceptedState:
    """A verified desired state, with its exact bytes."""

    state: DesiredState
    payload: bytes

    @cached_property
    def digest(self) -> str:
        return sha256_hex(self.payload)


def pin(chain: Sequence[Envelope], root_fingerprint: str) -> TrustAnchor:
    """Finds the root key with this fingerprint in `chain`, and follows the key lists after it."""
    for index, envelope in enumerate(chain):
        root = envelope.unverified(KeyList).root
        if key_fingerprint(root) == root_fingerprint:
            return advance(_anchor(verify_key_list(envelope, root)), chain[index + 1 :])
    raise ProtocolError("signature", f"the registry's root key is not the one in the token ({root_fingerprint[:12]})")


def advance(anchor: TrustAnchor, key_lists: Sequence[Envelope]) -> TrustAnchor:
    """Verifies each newer key list, and returns the keys to trust after them."""
    for envelope in key_lists:
        if envelope.unverified(KeyList).number > anchor.number:
            anchor = _anchor(verify_key_list(envelope, anchor.root))
    return anchor


def admit(
    envelope: Envelope, identity: DeviceIdentity, anchor: TrustAnchor, last: AcceptedState | None, floor: int = 0
) -> tuple[TrustAnchor, AcceptedState]:
    """Verifies a desired state, or raises ProtocolError. A repeat of the last state is allowed, and returns `last`.

    `floor` is the lowest number to accept when the last state itself has been lost.
    """
    newer = advance(anchor, envelope.keys)
    state = envelope.verify(DesiredState, newer.online)
    if state.device != identity.device:
        raise ProtocolError("other_device", f"the desired state is for device {state.device}, not {identity.device}")
    if last and envelope.payload == last.payload:
        return newer, last
    lowest = last.state.sequence + 1 if last else floor
    if state.sequence < lowest and not (lowest > MAX_RESUMED_NUMBER and newer is not anchor):
        raise ProtocolError("stale", f"desired state {state.sequence} is not newer than the last one, {lowest - 1}")
    if state.vocabulary != identity.vocabulary and LANGUAGE not in state.models:
        found, expected = state.vocabulary[:12], identity.vocabulary[:12]
        raise ProtocolError("vocabulary", f"the desired state is for vocabulary {found}, and this model has {expected}")
    return newer, AcceptedState(state, envelope.payload)


def check_credentials(credentials: StoredCredentials, identity: DeviceIdentity, anchor: TrustAnchor) -> Admission:
    """Verifies credentials. They may have come over plain HTTP or in a file, so only the signature counts."""
    admission = credentials.admission.verify(Admission, anchor.online)
    if (named := device_id(admission.request.public_key)) != identity.device:
        raise ProtocolError("other_device", f"the admission is for device {named}, not {identity.device}")
    authority = credentials.broker_authority
    if admission.broker_authority != (sha256_hex(authority.encode()) if authority else None):
        raise ProtocolError("signature", "the broker's certificate authority is not the one that the registry signed")
    return admission


def _anchor(key_list: KeyList) -> TrustAnchor:
    return TrustAnchor(next_root(key_list), key_list.number, key_list.online)
