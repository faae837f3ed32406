"""Which desired states a device believes. No I/O and no clock, so a wrong date cannot stop a device.

1. Enrolment pins the root key whose fingerprint the token carries.
2. A key list counts if the pinned root signed it and its number is higher than any seen. It replaces the online keys,
   and the root too if it names a successor.
3. A desired state counts if an online key signed it, it names this device and this vocabulary, and its sequence
   number is higher than any accepted.
4. A stolen online key could sign a number that no registry can continue above. The next key list voids such a number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from device_agent.store.records import Anchor, Credentials, Identity
from maskwire.messages import Admission, DesiredState, KeyList, Refused
from maskwire.protocol import MAX_RESUMED_NUMBER, digest_of
from maskwire.signing import Envelope, device_id, key_fingerprint, next_root, verify_key_list


@dataclass(frozen=True)
class Accepted:
    state: DesiredState
    payload: bytes

    @cached_property
    def digest(self) -> str:
        return digest_of(self.payload)


def pin(chain: Sequence[Envelope], root_fingerprint: str) -> Anchor:
    for index, envelope in enumerate(chain):
        root = envelope.unverified(KeyList).root
        if key_fingerprint(root) == root_fingerprint:
            return advance(_anchor(verify_key_list(envelope, root)), chain[index + 1 :])
    raise Refused("signature", f"the registry's root key is not the one in the token ({root_fingerprint[:12]})")


def advance(anchor: Anchor, key_lists: Sequence[Envelope]) -> Anchor:
    for envelope in key_lists:
        if envelope.unverified(KeyList).number > anchor.number:
            anchor = _anchor(verify_key_list(envelope, anchor.root))
    return anchor


def admit(
    envelope: Envelope, identity: Identity, anchor: Anchor, last: Accepted | None, floor: int = 0
) -> tuple[Anchor, Accepted]:
    """Raises Refused. A repeat of the last state is not a fault, and gives `last` back.

    `floor` is the lowest number to accept when the last state itself has been lost.
    """
    newer = advance(anchor, envelope.keys)
    state = envelope.verify(DesiredState, newer.online)
    if state.device != identity.device:
        raise Refused("other_device", f"the desired state is for device {state.device}, not {identity.device}")
    if last and envelope.payload == last.payload:
        return newer, last
    lowest = last.state.sequence + 1 if last else floor
    if state.sequence < lowest and not (lowest > MAX_RESUMED_NUMBER and newer is not anchor):
        raise Refused("stale", f"desired state {state.sequence} is not newer than {lowest - 1}")
    if state.vocabulary != identity.vocabulary:
        found, expected = state.vocabulary[:12], identity.vocabulary[:12]
        raise Refused("vocabulary", f"the desired state is for vocabulary {found}, and this model has {expected}")
    return newer, Accepted(state, envelope.payload)


def check_credentials(credentials: Credentials, identity: Identity, anchor: Anchor) -> Admission:
    """They may have come over plain HTTP or on a stick, so only the signature makes them the registry's."""
    admission = credentials.admission.verify(Admission, anchor.online)
    if (named := device_id(admission.request.public_key)) != identity.device:
        raise Refused("other_device", f"the admission is for device {named}, not {identity.device}")
    authority = credentials.broker_authority
    if admission.broker_authority != (digest_of(authority.encode()) if authority else None):
        raise Refused("signature", "the broker's authority is not the one that the admission names")
    return admission


def _anchor(key_list: KeyList) -> Anchor:
    return Anchor(next_root(key_list), key_list.number, key_list.online)
