"""The bodies of the REST API, shared by the registry and its client. A client ignores fields that it does not know."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Raw, Struct

from maskwire.messages import Problem
from maskwire.protocol import Label
from maskwire.signing import Envelope

MAX_SCHEMA_BYTES = 4 * 1024 * 1024
MAX_VOCABULARY_BYTES = 32 * 1024 * 1024
MAX_PAGE_ITEMS = 500

_Item = TypeVar("_Item")


class Page(Struct, Generic[_Item]):
    """Part of a list. Pass `next` as `after` to get the rest."""

    items: list[_Item]
    next: int | None


class ErrorBody(Struct):
    """An RFC 9457 problem. `pointer` is the place in the schema, where there is one."""

    title: str
    status: int
    detail: str
    type: str = "about:blank"
    pointer: str | None = None


class PublishRequest(Struct, forbid_unknown_fields=True):
    schema: Any
    version: str | None = None


class VocabularyRequest(Struct, forbid_unknown_fields=True):
    """Only the tokens travel; the worker derives the pack from them."""

    name: Label
    tokens: list[bytes]
    eos_ids: list[Annotated[int, Meta(ge=0, lt=2**31)]]


class RolloutRequest(Struct, forbid_unknown_fields=True):
    version: str
    all: bool = False


class RollbackRequest(Struct, forbid_unknown_fields=True):
    to: str | None = None


class JobResult(Struct):
    """A publish gives `version`; adding a vocabulary gives `vocabulary`. `created` is false if it was there already."""

    created: bool
    version: str | None = None
    vocabulary: str | None = None


class JobError(Struct):
    detail: str
    pointer: str | None = None


class JobInfo(Struct):
    """`state` is queued, running, succeeded or failed. The counts are of the builds that this job started."""

    id: int
    kind: str
    state: str
    result: JobResult | None
    error: JobError | None
    builds: int
    builds_unfinished: int
    builds_failed: int
    build_errors: list[JobError]


class VocabularyInfo(Struct):
    fingerprint: str
    name: str
    tokens: int
    created_at: datetime


class BuildInfo(Struct):
    """`state` is ready or failed. `size` is the artifact's, and `compressed_size` what sending it whole costs."""

    id: int
    vocabulary: str
    vocabulary_name: str
    format: int
    compiler_revision: str
    state: str
    sha256: str | None
    size: int | None
    compressed_size: int | None
    states: int | None
    samples: int | None
    warnings: list[str]
    error: str | None


class VersionInfo(Struct):
    id: int
    name: str
    version: str
    ordinal: int
    sha256: str
    created_at: datetime
    warnings: list[str]
    builds: list[BuildInfo]


class VersionDetail(VersionInfo):
    schema: Raw


class SchemaInfo(Struct):
    name: str
    versions: int
    latest: str
    rolled_out: str | None


class DeviceCounts(Struct):
    """Every device is in one group. `other` are meant to stay on another version, or lack a build."""

    total: int = 0
    applied: int = 0
    pending: int = 0
    offline: int = 0
    failed: int = 0
    other: int = 0


class Arrivals(Struct):
    """How many devices got the version in one way, and the bytes that took in all."""

    devices: int
    transferred: int


class RolloutInfo(Struct):
    """The newest rollout. `current_version` differs from `version` after a rollback; the counts are about it."""

    id: int
    name: str
    version: str
    state: str
    current_version: str
    started_at: datetime
    devices: DeviceCounts
    arrivals: dict[str, Arrivals]
    builds: list[BuildInfo]


class DeviceSchema(Struct):
    """`version` is what the device reports, and `desired_version` what the registry asks of it."""

    version: str | None
    sha256: str | None
    desired_version: str | None
    arrival: str | None
    transferred: int | None


class DeviceInfo(Struct):
    id: str
    name: str
    vocabulary: str
    agent: str | None
    online: bool
    in_sync: bool
    ahead: bool
    sequence: int
    reported_sequence: int
    enrolled_at: datetime
    reported_at: datetime | None
    accepts: dict[str, str]
    schemas: dict[str, DeviceSchema]
    problems: list[Problem]
    refused: dict[str, int]


class Enrolment(Struct):
    """`keys` is the registry's chain of key lists, which the device checks against the root in its token."""

    device: str
    broker: str
    keys: list[Envelope]
    vocabulary_known: bool
