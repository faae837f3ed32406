"""API bodies for schemas and their versions."""

import re
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from maskwire.protocol.definitions import MAX_EXAMPLES_BYTES, InvalidNameError
from maskwire.resources.checks import Mode, Step
from maskwire.resources.origin import MAX_ORIGIN_BYTES, SchemaOrigin
from maskwire.resources.vocabularies import BuildInfo

MAX_SCHEMA_BYTES = 4 * 1024 * 1024
MAX_ADAPTER_BYTES = 16 * 1024 * 1024
# Room for a schema, for its origin once that is escaped as JSON, for examples with their places, and for an adapter.
MAX_PUBLISH_BYTES = MAX_SCHEMA_BYTES + 2 * MAX_ORIGIN_BYTES + MAX_EXAMPLES_BYTES * 5 // 4 + MAX_ADAPTER_BYTES * 4 // 3
MAX_NOTE_CHARS = 2000
MAX_SUBJECT_CHARS = 512
DEFAULT_DEPRECATION = "use a newer version"

# Any text but control characters; tabs and line breaks are allowed.
Note = Annotated[str, Meta(min_length=1, max_length=MAX_NOTE_CHARS, pattern=r"^[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]*$")]


def check_subject(name: str) -> str:
    """Check a name that the registry can hold, as Confluent's clients may send. `check_name` is the devices' rule."""
    # In a URL, "." and ".." would be steps of the path.
    if not re.fullmatch(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_SUBJECT_CHARS}}}", name) or name in (".", ".."):
        raise InvalidNameError(
            f"{name[:140]!r} is not a schema name: it must have 1 to {MAX_SUBJECT_CHARS} characters, "
            "none of them a control character, and not be '.' or '..'"
        )
    return name


class ExampleBody(Struct, omit_defaults=True):
    """A text with its right document. Messages about it name `read_from`, such as "a.jsonl, line 3"."""

    text: str
    document: Any
    reference_time: str | None = None
    read_from: Annotated[str, Meta(max_length=MAX_NOTE_CHARS)] | None = None
    model_labelled: bool = False


class VersionExamples(Struct):
    """The examples of a version, each as {"text", "document"} with optional "reference_time" and "model_labelled"."""

    examples: list[Raw]


class _CheckOptions(Struct, kw_only=True):
    base: str | None = None
    examples: list[ExampleBody] | None = None
    add_examples: list[ExampleBody] | None = None
    adapter: bytes | None = None
    no_adapters: bool = False


class CheckRequest(_CheckOptions, forbid_unknown_fields=True):
    """A schema to check. Without `version`, the registry computes the version number.

    `base` is the version that the author started from. The new version continues that major, and is refused if it would
    follow any other version, such as one that a colleague has published since.

    The version keeps the examples of the one before. `examples` replaces them, and `add_examples` adds to them.
    Examples reach every device that runs the version.

    `adapter` is a file that `maskwire train` wrote. It replaces the one for the same base model. The version keeps the
    other adapters of the one before, unless its examples or its fields change, or `no_adapters` is true.
    """

    schema: Any
    version: str | None = None


class DryRunRequest(CheckRequest, forbid_unknown_fields=True):
    """A schema to check. `pending` has the versions that it refers to and that will be published before it.

    Each key is a reference, such as "maskwire:address@1.1.0". A schema that is checked with any gets no score.
    """

    pending: dict[str, Any] = {}


class PublishRequest(CheckRequest, forbid_unknown_fields=True):
    """A schema to publish. `origin` is stored with a new version, but is not part of its identity."""

    reason: Note | None = None
    origin: SchemaOrigin | None = None


class DiffRequest(Struct, forbid_unknown_fields=True):
    """Two versions to compare."""

    old: str
    new: str = "latest"


class SchemaUpdate(Struct, forbid_unknown_fields=True):
    """A new compatibility mode for a schema."""

    mode: Mode


class VersionUpdate(Struct, forbid_unknown_fields=True):
    """A version's deprecation note, which tells users what to do instead. Null removes it."""

    deprecation: Note | None


class SchemaReference(Struct, frozen=True):
    """The version that a `$ref` to `uri` means."""

    uri: str
    name: str
    version: str


class SemanticGuardReport(Struct):
    """Whether an adapter's guard is `on`, the share of unseen phrasings that it `caught`, and that of clean texts."""

    on: bool
    phrasings: int
    caught: float | None = None
    false_alarms: float | None = None


class AdapterReport(Struct):
    """What a training measured on its `held_out` examples, with the quantised file `model`."""

    examples: int = 0
    held_out: int = 0
    f1: float | None = None
    unflagged_right: float | None = None
    coverage: float | None = None
    model: Annotated[str, Meta(max_length=MAX_NOTE_CHARS)] | None = None
    guard: SemanticGuardReport | None = None
    seconds: float | None = None


class AdapterDetails(Struct):
    """An adapter for the base model whose fingerprint is `base`."""

    base: str
    base_name: str
    sha256: str
    size: int
    report: AdapterReport


class VersionInfo(Struct):
    """A version. `step` is the real size of the change from `previous`, whatever the version number says.

    `reason` is the author's note. `breaks` says why the version had to be a major one. `language` is that of its
    origin, if it has one. `sha256` is the hash of the schema, and `examples` is the number of its examples.
    """

    id: int
    name: str
    version: str
    ordinal: int
    sha256: str
    created_at: datetime
    published_by: str
    language: str | None
    previous: str | None
    step: Step
    reason: str | None
    breaks: str | None
    deprecation: str | None
    deleted_at: datetime | None
    devices: int
    references: list[SchemaReference]
    warnings: list[str]
    builds: list[BuildInfo]
    examples: int
    examples_sha256: str | None
    adapters: list[AdapterDetails] = []


class VersionDetail(VersionInfo, kw_only=True):
    """A version, with its schema as raw JSON."""

    schema: Raw


class SchemaInfo(Struct):
    """A schema. `versions` and `latest` (the highest) leave out deleted versions. `title` is that of the latest.

    `deprecated` has those of `latest` and `rolled_out` that are deprecated.
    """

    name: str
    title: str | None
    mode: Mode
    versions: int
    latest: str | None
    rolled_out: str | None
    deprecated: list[str] = []


class DeletedVersions(Struct):
    """The versions of the schema `name` that were deleted."""

    name: str
    versions: list[str]
