"""Which desired states a device believes. No I/O and no clock, so a wrong date cannot stop a device.

1. Enrolment pins the root key whose fingerprint the token carries.
2. A key list counts if the pinned root signed it and its number is higher than any seen. It replaces the online keys,
   and the root too if it names a successor.
3. A desired state counts if an online key signed it, it names this device and this vocabulary, and its sequence
   number is higher than any accepted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from device_agent.records import Anchor, Identity
from maskwire.messages import DesiredState, KeyList, Refused
from maskwire.signing import Envelope, key_fingerprint, next_root, verify_key_list


@dataclass(frozen=True)
class Accepted:
    state: DesiredState
    payload: bytes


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


def admit(message: bytes, identity: Identity, anchor: Anchor, last: Accepted | None) -> tuple[Anchor, Accepted]:
    """Raises Refused. A repeat of the last state is not a fault, and gives `last` back."""
    envelope = Envelope.decode(message)
    anchor = advance(anchor, envelope.keys)
    state = envelope.verify(DesiredState, anchor.online)
    if state.device != identity.device:
        raise Refused("other_device", f"the desired state is for device {state.device}, not {identity.device}")
    if last and envelope.payload == last.payload:
        return anchor, last
    if last and state.sequence <= last.state.sequence:
        raise Refused("stale", f"desired state {state.sequence} is not newer than {last.state.sequence}")
    if state.vocabulary != identity.vocabulary:
        found, expected = state.vocabulary[:12], identity.vocabulary[:12]
        raise Refused("vocabulary", f"the desired state is for vocabulary {found}, and this model has {expected}")
    return anchor, Accepted(state, envelope.payload)


def _anchor(key_list: KeyList) -> Anchor:
    return Anchor(next_root(key_list), key_list.number, key_list.online)
