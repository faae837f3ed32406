"""The messages that the registry and devices exchange.

A reader ignores fields and codes that it does not know, so a message can grow by optional fields. A change that an
old reader must not ignore needs a new payload type.
"""

import struct
import zlib
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from maskwire.errors import MaskwireError
from maskwire.protocol import definitions
from maskwire.protocol.counters import FIELD_COUNTERS, MAX_FIELD_CHARS, MAX_FIELD_VALUES, MAX_FIELDS, MAX_VALUE_CHARS
from maskwire.protocol.definitions import (
    MAX_SCHEMAS,
    MAX_VERSION_FILES,
    Count,
    DeviceId,
    Digest,
    Label,
    SchemaName,
    VersionText,
)

PublicKey = Annotated[bytes, Meta(min_length=32, max_length=32)]
Code = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,31}$(?!\n)")]
Ranges = Annotated[dict[SchemaName, definitions.RangeText], Meta(max_length=MAX_SCHEMAS)]
Counters = Annotated[dict[Code, Count], Meta(max_length=definitions.MAX_COUNTERS)]
_FieldName = Annotated[str, Meta(max_length=MAX_FIELD_CHARS, pattern=r"^(/[^\x00-\x1f]*)?$(?!\n)")]
_FieldCounter = Annotated[str, Meta(max_length=MAX_VALUE_CHARS + 1, pattern=r"^[^\x00-\x1f]+$(?!\n)")]
_FieldCounters = Annotated[dict[_FieldCounter, Count], Meta(max_length=2 * len(FIELD_COUNTERS) + MAX_FIELD_VALUES)]
_FormatList = Annotated[tuple[Annotated[int, Meta(ge=0, lt=2**31)], ...], Meta(max_length=32)]
ModelSize = Annotated[int, Meta(ge=1, le=definitions.MAX_MODEL_BYTES)]
_BY_ROLE = Meta(max_length=definitions.MAX_MODEL_ROLES)

BSDIFF4 = "bsdiff4"
ZLIB = "zlib"


class ProtocolError(MaskwireError):
    """A message or a blob is refused, and must not be acted on. Refusals are counted by `code`."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class WireRecord(Struct, frozen=True, omit_defaults=True):
    """The base class of everything that is sent or stored."""


class SignedMessage(WireRecord, frozen=True):
    """A record that is sent in a signed envelope, with its own payload type."""

    payload_type: ClassVar[str]


class Blob(WireRecord, frozen=True):
    """The hash and the size that identify some bytes."""

    sha256: Digest
    size: Annotated[int, Meta(ge=1, le=definitions.MAX_BLOB_BYTES)]

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(definitions.sha256_hex(data), len(data))


class Transfer(WireRecord, frozen=True):
    """One way to obtain a file: download `blob` and decode it. If it is a patch, apply it to `base`."""

    encoding: Code
    blob: Blob
    base: Digest | None = None
    inline: bytes | None = None


class DesiredFile(WireRecord, frozen=True):
    """A file that the device should hold, and the ways to obtain it, best first."""

    blob: Blob
    transfers: tuple[Transfer, ...] = ()


Attachments = Annotated[dict[definitions.AttachmentName, DesiredFile], Meta(max_length=definitions.MAX_ATTACHMENTS)]


class Release(WireRecord, frozen=True):
    """One build of one version, with that version's settings, and its other files by kind, such as "examples"."""

    version: VersionText
    build: Count
    artifact: DesiredFile
    settings: dict[str, Any] = field(default_factory=dict)
    files: Annotated[dict[Code, DesiredFile], Meta(max_length=MAX_VERSION_FILES)] = field(default_factory=dict)

    def all_files(self) -> list[DesiredFile]:
        return [self.artifact, *self.files.values()]


class Assignment(WireRecord, frozen=True):
    """The release of a schema that a device should use, and optionally one that it should try in shadow mode."""

    active: Release
    shadow: Release | None = None


class Problem(WireRecord, frozen=True):
    """A failure or a missing build. If `schema` is None, it concerns the whole device."""

    code: Code
    detail: Annotated[str, Meta(max_length=definitions.MAX_DETAIL_CHARS, pattern=r"^[^\x00-\x1f\x7f]*$(?!\n)")]
    schema: SchemaName | None = None


class DesiredModel(WireRecord, frozen=True):
    """A model's file, which a device downloads over HTTP.

    A language model has a vocabulary and a base fingerprint. A projector has the `base` of the model that it is for.
    """

    name: SchemaName
    sha256: Digest
    size: ModelSize
    vocabulary: Digest | None = None
    base: Label | None = None


class ModelSwitch(WireRecord, frozen=True):
    """What a device should run once it has swapped its language model. It installs all of it with that model."""

    vocabulary: Digest
    pack: DesiredFile | None = None
    schemas: Annotated[dict[SchemaName, Assignment], Meta(max_length=MAX_SCHEMAS)] = field(default_factory=dict)
    lacking: tuple[Problem, ...] = ()
    attachments: Attachments = field(default_factory=dict)

    def files(self) -> list[DesiredFile]:
        return _files(self.pack, self.schemas, self.attachments)


class DesiredState(SignedMessage, frozen=True):
    """What one device should run. A schema, or a model's role, that it does not name stays as it is.

    The device gives up its version of each `withdrawn` schema: for the one in `schemas`, or else for none.

    In `models`, None means the device's own language model, or no media model. The projector is the one for the desired
    language model. The other fields are for the model that the device last reported, so its schemas are updated during
    a long download. While that is not the desired language model, `switch` is given too.
    """

    payload_type = "application/vnd.maskwire.state.v1+json"

    device: DeviceId
    sequence: Count
    vocabulary: Digest
    pack: DesiredFile | None = None
    schemas: Annotated[dict[SchemaName, Assignment], Meta(max_length=MAX_SCHEMAS)] = field(default_factory=dict)
    lacking: tuple[Problem, ...] = ()
    heartbeat_seconds: Annotated[int, Meta(ge=1, le=86_400)] = definitions.DEFAULT_HEARTBEAT_SECONDS
    report_counter: Count = 0  # of the last accepted report, so that a store restored from a backup can continue
    issued: Count = 0  # the registry's time in milliseconds; the device echoes it, in case the registry was restored
    attachments: Attachments = field(default_factory=dict)
    withdrawn: Annotated[tuple[SchemaName, ...], Meta(max_length=2 * MAX_SCHEMAS)] = ()
    models: Annotated[dict[Code, DesiredModel | None], _BY_ROLE] = field(default_factory=dict)
    switch: ModelSwitch | None = None

    def files(self) -> list[DesiredFile]:
        """Returns every file but the models."""
        return [*_files(self.pack, self.schemas, self.attachments), *(self.switch.files() if self.switch else ())]


class FactoryState(SignedMessage, frozen=True):
    """What a factory image runs until it hears from the registry. It names no device, and fills only an empty store.

    `models` has only media models, because the image's language model is the device's own.
    """

    payload_type = "application/vnd.maskwire.starter.v1+json"

    vocabulary: Digest
    pack: DesiredFile
    schemas: dict[SchemaName, Assignment] = field(default_factory=dict)
    lacking: tuple[Problem, ...] = ()
    attachments: Attachments = field(default_factory=dict)
    models: Annotated[dict[Code, DesiredModel], _BY_ROLE] = field(default_factory=dict)

    def files(self) -> list[DesiredFile]:
        return _files(self.pack, self.schemas, self.attachments)


def _files(
    pack: DesiredFile | None, schemas: dict[str, Assignment], attachments: dict[str, DesiredFile]
) -> list[DesiredFile]:
    releases = [release for each in schemas.values() for release in (each.active, each.shadow) if release]
    return [*filter(None, [pack]), *(file for each in releases for file in each.all_files()), *attachments.values()]


class AdmissionRequest(SignedMessage, frozen=True):
    """Asks a device that the registry does not know to send its `Admission`."""

    payload_type = "application/vnd.maskwire.summons.v1+json"

    device: DeviceId


class Formats(WireRecord, frozen=True):
    """The formats and the kinds of a version's `files` that a device reads, and whether it reads a state in `parts`.

    `models` lists the roles for which it can download, test and swap a model.
    """

    artifact: _FormatList
    pack: _FormatList
    parts: bool = False
    files: Annotated[tuple[Code, ...], Meta(max_length=32)] = ()
    models: Annotated[tuple[Code, ...], _BY_ROLE] = ()

    def for_base(self, base: str | None) -> Self:
        """Returns these formats, asking only for the adapters of the base model with this fingerprint, if any."""
        others = [kind for kind in self.files if not kind.startswith(definitions.ADAPTER)]
        return replace(self, files=(*others, *([definitions.adapter_kind(base)] if base else [])))

    def has_base(self, base: str | None) -> bool:
        """Returns whether the device's language model has this base fingerprint."""
        return base is not None and definitions.adapter_kind(base) in self.files


class AppliedVersion(WireRecord, frozen=True):
    """What a device runs for one schema. `arrival` is "patch", "whole" or "held"."""

    version: VersionText
    sha256: Digest
    arrival: Code
    transferred: Annotated[int, Meta(ge=0, le=definitions.MAX_BLOB_BYTES)]
    shadow: Digest | None = None
    files: Annotated[dict[Code, Digest], Meta(max_length=MAX_VERSION_FILES)] = field(default_factory=dict)


class AppliedModel(WireRecord, frozen=True):
    """A model from the registry that a device runs."""

    name: SchemaName
    sha256: Digest


class OwnModel(WireRecord, frozen=True):
    """The model that a device's operator gave it, to which a rollback may return. It may have no file."""

    vocabulary: Digest
    sha256: Digest | None = None
    base: Label | None = None


class ModelProgress(WireRecord, frozen=True):
    """How far a device is with a desired model that it does not run yet. `sha256` is None for its own, or none.

    `stage` is "downloading", "checking" or "waiting" (for what goes with it). After an `error`, it tries again.
    """

    sha256: Digest | None
    stage: Code
    received: Annotated[int, Meta(ge=0, le=definitions.MAX_MODEL_BYTES)] = 0
    error: Problem | None = None


class Usage(WireRecord, frozen=True):
    """The totals that applications counted for one version and one model, since the device first ran them.

    `model` is the SHA-256 of a model from the registry, or None for the device's own.
    """

    schema: SchemaName
    version: VersionText
    counters: Counters
    fields: Annotated[dict[_FieldName, _FieldCounters], Meta(max_length=MAX_FIELDS)] = field(default_factory=dict)
    model: Digest | None = None


Usages = Annotated[tuple[Usage, ...], Meta(max_length=definitions.MAX_COUNTED_VERSIONS)]
_HELD_PER_SCHEMA = (definitions.PREVIOUS_ARTIFACTS_KEPT + 6) * (1 + MAX_VERSION_FILES)
_MAX_HELD = MAX_SCHEMAS * _HELD_PER_SCHEMA + 4 * definitions.MAX_ATTACHMENTS + 4 * definitions.MAX_MODEL_ROLES


class Report(SignedMessage, frozen=True):
    """What one device runs. The device sends it after every change, and as its heartbeat."""

    payload_type = "application/vnd.maskwire.report.v1+json"

    device: DeviceId
    counter: Count
    sequence: Count
    key_list: Count
    vocabulary: Digest
    formats: Formats
    agent: Label
    state: Digest | None = None
    issued: Count = 0
    schemas: Annotated[dict[SchemaName, AppliedVersion], Meta(max_length=MAX_SCHEMAS)] = field(default_factory=dict)
    held: Annotated[tuple[Digest, ...], Meta(max_length=_MAX_HELD)] = ()  # blobs, and models from the registry
    accepts: Ranges = field(default_factory=dict)
    problems: Annotated[tuple[Problem, ...], Meta(max_length=2 * MAX_SCHEMAS + definitions.MAX_ATTACHMENTS + 8)] = ()
    refused: Counters = field(default_factory=dict)
    stopping: bool = False
    model: Digest | None = None  # the SHA-256 of the language model that it runs
    usage: Usages = ()
    admission: bytes | None = None  # an encoded envelope that answers an AdmissionRequest
    run: definitions.RunId | None = None  # random, and new each time the agent starts
    base: Label | None = None  # the base fingerprint of the language model that it runs
    models: Annotated[dict[Code, AppliedModel], _BY_ROLE] = field(default_factory=dict)
    own_model: OwnModel | None = None  # given while it runs a language model from the registry
    model_progress: Annotated[dict[Code, ModelProgress], _BY_ROLE] = field(default_factory=dict)


class FetchRequest(SignedMessage, frozen=True):
    """A device's request for part of a blob that its desired state names."""

    payload_type = "application/vnd.maskwire.fetch.v1+json"

    device: DeviceId
    sha256: Digest
    offset: Annotated[int, Meta(ge=0, lt=definitions.MAX_BLOB_BYTES)]
    length: Annotated[int, Meta(ge=1, le=definitions.MAX_CHUNK_BYTES)]


class KeyList(SignedMessage, frozen=True):
    """The keys that may sign desired states, and the next root key if there is one. It is signed by `root`."""

    payload_type = "application/vnd.maskwire.keys.v1+json"

    number: Count
    root: PublicKey
    online: tuple[PublicKey, ...]
    successor: PublicKey | None = None


class EnrolmentRequest(SignedMessage, frozen=True):
    """A device's request to join the fleet, signed by `public_key`."""

    payload_type = "application/vnd.maskwire.enrolment.v1+json"

    public_key: PublicKey
    token: Digest  # the `enrolment_tag` for that key
    name: Label
    vocabulary: Digest
    formats: Formats
    accepts: Ranges = field(default_factory=dict)
    copy_of: DeviceId | None = None  # its former id, if it was a copy of another device


class Admission(SignedMessage, frozen=True):
    """The registry's signed record of an enrolment. It readmits a device that is missing from a restored database."""

    payload_type = "application/vnd.maskwire.admission.v1+json"

    request: EnrolmentRequest
    labels: definitions.Labels
    key_list: Count
    renew_at: Count  # a Unix time
    token: str | None = None  # the name of the enrolment token
    certificate: str | None = None
    broker_authority: Digest | None = None  # the SHA-256 of the broker's CA certificate, in PEM form
    broker: str | None = None  # replaces the address from enrolment; signed because a password may be sent there


class RequestProof(SignedMessage, frozen=True):
    """Authenticates one HTTP request from a device. `target` starts at /v1/, and `time` is a Unix time."""

    payload_type = "application/vnd.maskwire.proof.v1+json"

    device: DeviceId
    method: str
    target: str
    body: Digest
    time: Count
    nonce: Annotated[bytes, Meta(min_length=16, max_length=16)]


_CHUNK_HEADER = struct.Struct("<4s32sQ")
_CHUNK_MAGIC = b"MWC1"
_CHUNK_CHECKSUM = struct.Struct("<I")  # without it, one damaged chunk would waste the whole download


class Chunk(NamedTuple):
    """Part of a blob. It is not signed, because the hash of the whole blob is in the signed desired state."""

    sha256: str
    offset: int
    data: bytes

    def encode(self) -> bytes:
        body = _CHUNK_HEADER.pack(_CHUNK_MAGIC, bytes.fromhex(self.sha256), self.offset) + self.data
        return body + _CHUNK_CHECKSUM.pack(zlib.crc32(body))

    @classmethod
    def decode(cls, message: bytes) -> Self:
        body = message[: -_CHUNK_CHECKSUM.size]
        size = len(body) - _CHUNK_HEADER.size
        if size > definitions.MAX_CHUNK_BYTES:
            raise ProtocolError("oversized", f"a chunk holds {size} bytes; the limit is {definitions.MAX_CHUNK_BYTES}")
        if size < 1 or not message.startswith(_CHUNK_MAGIC):
            raise ProtocolError("malformed", "a message on the chunk topic is not a chunk")
        if not message.endswith(_CHUNK_CHECKSUM.pack(zlib.crc32(body))):
            raise ProtocolError("malformed", "a chunk fails its checksum")
        _, sha256, offset = _CHUNK_HEADER.unpack_from(body)
        return cls(sha256.hex(), offset, body[_CHUNK_HEADER.size :])
