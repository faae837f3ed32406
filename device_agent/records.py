"""The JSON files of a device's store. Each opens with `format`; readers ignore fields that they do not know."""

from typing import Any

from msgspec import field

from maskwire.messages import Blob, Problem, PublicKey, Ranges, Record, Usages
from maskwire.protocol import AttachmentName, DeviceId, Digest, SchemaName, VersionText

STORE_FORMAT = 1


class Stored(Record, frozen=True):
    format: int


class Identity(Stored, frozen=True):
    """device.json. Enrolment writes it last, so a folder is enrolled exactly when it exists."""

    device: DeviceId
    name: str
    registry: str
    broker: str
    model: str
    vocabulary: Digest
    accepts: Ranges = field(default_factory=dict)


class Installed(Record, frozen=True):
    """An artifact that passed every check, and how it got here."""

    version: VersionText
    artifact: Blob
    arrival: str
    transferred: int
    settings: dict[str, Any] = field(default_factory=dict)


class Entry(Record, frozen=True):
    """One schema. `previous` lists the artifacts kept for a rollback, newest first."""

    active: Installed
    shadow: Installed | None = None
    previous: tuple[Installed, ...] = ()


class Manifest(Stored, frozen=True):
    """manifest.json: what applications should use. Renaming a new one into place is the swap.

    `vocabulary` and `model` are those that the pack is for. They lag behind the identity's during a change of model.
    """

    pack: Blob | None = None
    schemas: dict[SchemaName, Entry] = field(default_factory=dict)
    attachments: dict[AttachmentName, Blob] = field(default_factory=dict)
    vocabulary: Digest | None = None
    model: str | None = None


class Anchor(Record, frozen=True):
    """Whom the device trusts: the pinned root, and the online keys in the newest key list that it has seen."""

    root: PublicKey
    number: int
    online: tuple[PublicKey, ...]


class Ledger(Stored, frozen=True):
    """ledger.json: what the agent must not forget. No report has used a counter above `counter_ceiling`."""

    anchor: Anchor
    state: bytes | None = None
    counter_ceiling: int = 0
    problems: tuple[Problem, ...] = ()
    refused: dict[str, int] = field(default_factory=dict)


class Batch(Stored, frozen=True):
    """A file in the spool: what an application has counted since its last one."""

    usage: Usages
