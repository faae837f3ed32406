"""The input of each kind of job. A queued job outlives an upgrade, so tags and field names must not change."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec

from maskwire.resources.origin import SchemaOrigin
from maskwire.resources.schemas import SchemaReference
from maskwire.versioning.adapters import AdaptersChange
from maskwire.versioning.examples import ExamplesChange


class JobInput(msgspec.Struct, frozen=True, tag_field="kind"):
    """The base of all inputs. A job with a higher `priority` runs first; the default suits one that a user awaits."""

    priority: ClassVar[int] = 20


class _WithFiles(JobInput, frozen=True, kw_only=True):
    examples: ExamplesChange | None = None
    adapters: AdaptersChange | None = None

    @property
    def changes_files(self) -> bool:
        return bool(self.examples or self.adapters)


class PublishJob(_WithFiles, frozen=True, tag="publish"):
    """Checks a schema, adds it as a version, and queues its builds."""

    name: str
    text: str
    version: str | None = None
    aliases: Sequence[SchemaReference] = ()
    reason: str | None = None
    origin: SchemaOrigin | None = None
    base: str | None = None


class CheckJob(_WithFiles, frozen=True, tag="check"):
    """A publish that stores nothing. With `against`, the schema is compared with that one version only."""

    name: str
    text: str
    version: str | None = None
    aliases: Sequence[SchemaReference] = ()
    against: str | None = None
    base: str | None = None
    pending: dict[str, str] = {}  # the text of each referenced version that is not published yet, by its URI


class DiffJob(JobInput, frozen=True, tag="diff"):
    """Compares two versions of a schema."""

    name: str
    old: str
    new: str


class VocabularyJob(JobInput, frozen=True, tag="vocabulary"):
    """Adds a vocabulary, and queues a build of every version for it."""

    name: str
    tokens: list[bytes]
    eos_ids: list[int]


class BuildJob(JobInput, frozen=True, tag="build"):
    """Compiles one version for one vocabulary."""

    priority = 10
    version_id: int
    vocabulary_id: int


class PatchJob(JobInput, frozen=True, tag="patch"):
    """Makes the patch between two files, which are named by their SHA-256."""

    priority = 30
    base: str
    target: str


class TokenMapJob(JobInput, frozen=True, tag="token_map"):
    """Makes the token map from a device's vocabulary to the cloud's."""

    priority = 10
    local_id: int
    remote_id: int
