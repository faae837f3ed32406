"""Decides whether texts may go to a server. As for all else that leaves a device, the schema must agree too."""

from pathlib import Path

from device_agent.errors import GenerationError
from device_agent.generation.active_grammars import Pinned
from device_agent.uplink.local_only import is_local_only
from device_agent.uplink.redaction import FieldRedactor
from maskwire.settings import Settings
from maskwire.system.network import is_loopback


class PrivacyError(GenerationError):
    """Nothing was sent, because the schema or the device's switch keeps texts on this machine."""


def check_may_send(directory: Path, pinned: Pinned, host: str, settings: Settings | None = None) -> None:
    """Raises PrivacyError unless texts may go to `host`. A call's own `settings` can forbid more, but not less."""
    if is_loopback(host):
        return
    refusal = f"no text of {pinned.name!r} may go to {host}"
    if is_local_only(directory):
        raise PrivacyError(f"{refusal}: this device is local-only")
    for each in filter(None, [Settings.of(pinned.grammar.schema), settings]):
        if not each.privacy.cloud_completion:
            raise PrivacyError(f"{refusal}: the schema does not set x-maskwire.privacy.cloud_completion")
        # A private value can be removed only after a model has found it.
        root = FieldRedactor.root(pinned.grammar, each)
        if root.is_private or root.next_steps or root.has_marks:
            raise PrivacyError(f"{refusal}: the schema has private fields, and the server would read their values")
