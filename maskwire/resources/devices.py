"""API bodies for devices, their enrolment and their credentials."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from maskwire.protocol.definitions import MAX_LABELS, Digest, Label, LabelKey, Labels
from maskwire.protocol.messages import Formats, Problem, Ranges, Usage
from maskwire.protocol.signing import Envelope
from maskwire.resources.rollouts import PinInfo

MAX_TOKEN_USES = 10_000_000
MAX_TOKEN_SECONDS = 3650 * 86_400
DEFAULT_TOKEN_SECONDS = 86_400


class EnrolmentTokenRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A request for an enrolment token. `expires_in` is in seconds.

    Each device that enrols gets the `labels`, and belongs to `team`. The default is the caller's own team, if any.
    """

    name: Label
    uses: Annotated[int, Meta(ge=1, le=MAX_TOKEN_USES)] = 1
    expires_in: Annotated[int, Meta(ge=1, le=MAX_TOKEN_SECONDS)] = DEFAULT_TOKEN_SECONDS
    labels: Labels = field(default_factory=dict)
    team: str | None = None


class EnrolmentTokenInfo(Struct):
    """An enrolment token, without its secret."""

    name: str
    labels: dict[str, str]
    uses: int
    max_uses: int
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    team: str | None = None


class NewEnrolmentToken(EnrolmentTokenInfo, kw_only=True):
    """A new enrolment token with its secret, `token`, which is given only this once."""

    token: str


class TokenRevocation(Struct, forbid_unknown_fields=True):
    """A request to revoke an enrolment token. With `devices`, the devices that it enrolled are revoked too."""

    name: Label
    devices: bool = False


class LabelChanges(Struct, forbid_unknown_fields=True):
    """The labels to set on a device. A null value removes that label."""

    labels: Annotated[dict[LabelKey, Label | None], Meta(max_length=2 * MAX_LABELS)]


class DeviceMove(Struct, forbid_unknown_fields=True):
    """The team to move a device to. With null, the device belongs to no team."""

    team: str | None


class StarterRequest(Struct, forbid_unknown_fields=True):
    """A request for the signed state that a factory image starts with.

    `token_sha256` is the hash of the image's enrolment token, which decides the team of its devices.
    """

    vocabulary: Digest
    formats: Formats
    accepts: Ranges = field(default_factory=dict)
    token_sha256: Digest | None = None


class Enrolment(Struct):
    """The answer to an enrolment. The device checks the chain of key lists, `keys`, against the root in its token."""

    device: str
    broker: str
    keys: list[Envelope]
    vocabulary_known: bool


class Readmission(Struct):
    """The id of a device that has been admitted again after a restore."""

    device: str


class DeviceCredentials(Struct):
    """What a device needs to reach the broker. `admission` is null until the gateway has signed one."""

    broker: str
    keys: list[Envelope]
    admission: Envelope | None
    broker_authority: str | None


class Revocations(Struct):
    """The certificate revocation list for the broker, in PEM form."""

    crl: str


class DeviceSchema(Struct):
    """One schema on a device. The device reports `version`, and the registry wants it to run `desired_version`."""

    version: str | None
    sha256: str | None
    desired_version: str | None
    arrival: str | None
    transferred: int | None


class DeviceModel(Struct):
    """The model that a device runs in one role, and the one that it should run. Null is its own file, or none.

    While the two differ, `stage` is downloading, checking or waiting, and the device has `received` bytes.
    """

    name: str | None
    desired_name: str | None
    stage: str | None
    received: int | None


class DeviceInfo(Struct):
    """A device and its last report. `copied` is true while several agents run on copies of its store.

    `pins` has those that decide its versions. The `schemas` of a revoked device are those that it last reported.
    """

    id: str
    name: str
    vocabulary: str
    agent: str | None
    labels: dict[str, str]
    online: bool
    in_sync: bool
    ahead: bool
    sequence: int
    reported_sequence: int
    key_list: int
    enrolled_at: datetime
    reported_at: datetime | None
    revoked_at: datetime | None
    accepts: dict[str, str]
    schemas: dict[str, DeviceSchema]
    problems: list[Problem]
    refused: dict[str, int]
    usage: list[Usage]
    copied: bool = False
    team: str | None = None
    pins: list[PinInfo] = []
    models: dict[str, DeviceModel] = {}
