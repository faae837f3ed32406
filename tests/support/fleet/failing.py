"""Makes a rig's device fail to load one version."""

from device_agent.store.records import Manifest
from maskwire import MaskwireError

ERROR = "this device cannot load it"


def fail_to_load(device, name, version):
    def save(record, save=device.store.save):
        entry = record.schemas.get(name) if isinstance(record, Manifest) else None
        if entry and version in [each.version for each in (entry.active, entry.shadow) if each]:
            raise MaskwireError(ERROR)
        save(record)

    device.store.save = save
