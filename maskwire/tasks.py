"""The tasks that the registry hands to the compiler worker, and their results.

A task is the costly part of a job. It holds all of its input and touches no database, so it can run in a sandbox.
`registry.jobs` makes the tasks and stores their results; `compiler_worker.jobs` runs them.
"""

import math
from typing import Generic, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import EXAMPLES, sha256_hex
from maskwire.resources.checks import CheckReport, WorstCase
from maskwire.resources.schemas import AdapterDetails
from maskwire.versioning.adapters import AdaptersChange
from maskwire.versioning.examples import ExamplesChange
from maskwire.versioning.history import FileHashes, PairVerdict, PastVersion, VersionHistory
from maskwire.versioning.submission import SchemaText

Result = TypeVar("Result")


class TaskError(MaskwireError):
    """A task was refused or went past a limit. Running it again would end the same way."""

    def __init__(self, detail: str, pointer: str | None = None) -> None:
        super().__init__(detail if pointer is None else f"{detail} (at {pointer or 'the root'})")
        self.detail, self.pointer = detail, pointer


class Task(Struct, Generic[Result]):
    """The base of all tasks. Its parameter is the type of the task's result."""


class BuiltFile(Struct):
    """A file for devices, as it is and compressed. `vocabulary` is the fingerprint that it is stored under."""

    data: bytes
    compressed: bytes
    vocabulary: str


class BuiltArtifact(BuiltFile):
    """An artifact, with the number of sample documents that verified it."""

    states: int
    samples: int
    warnings: tuple[str, ...]
    worst_case: WorstCase


class PackTask(Task[BuiltFile]):
    """Makes a vocabulary pack."""

    tokens: list[bytes]
    eos_ids: list[int]


class BuildTask(Task[BuiltArtifact]):
    """Compiles a schema for a vocabulary pack, and verifies the artifact. It names the version's `files` by hash.

    A version that was built before there was a quota has none, so that it can still be built for any vocabulary.
    """

    schema: SchemaText
    pack: bytes
    files: dict[str, str] = {}
    has_quota: bool = True


class QuotaVerdict(Struct):
    """A schema's worst case for one vocabulary. If that is over its quota, `refusal` says why, and `pointer` where."""

    worst_case: WorstCase
    refusal: str | None = None
    pointer: str | None = None

    def added_to(self, report: CheckReport) -> CheckReport:
        if self.refusal:
            report = CheckReport(admitted=False, reason=self.refusal, mode=report.mode, pointer=self.pointer)
        return replace(report, worst_case=self.worst_case)


class QuotaTask(Task[QuotaVerdict]):
    """Finds the worst case that a build for this vocabulary pack would state."""

    schema: SchemaText
    pack: bytes


class PreparedFile(Struct):
    """One of a version's files, as it is and compressed. Examples have a `count`, and an adapter has `details`."""

    data: bytes
    compressed: bytes
    count: int = 1
    details: AdapterDetails | None = None


class PreparedFiles(Struct):
    """A new version's examples and adapters, by kind. With a `refusal`, the version cannot be published."""

    files: dict[str, PreparedFile] = {}
    warnings: list[str] = []
    refusal: str | None = None

    @property
    def hashes(self) -> FileHashes:
        return tuple(sorted((kind, sha256_hex(file.data)) for kind, file in self.files.items()))

    @property
    def example_count(self) -> int:
        return self.files[EXAMPLES].count if EXAMPLES in self.files else 0

    def added_to(self, report: CheckReport) -> CheckReport:
        """Completes a schema's report. A fault in the schema comes first, as it may be why the files do not fit."""
        if self.refusal and report.pointer is None:
            return CheckReport(admitted=False, reason=self.refusal, mode=report.mode)
        return replace(report, warnings=report.warnings + self.warnings, examples=self.example_count)


class FilesTask(Task[PreparedFiles]):
    """Makes a new version's examples and adapters from the `current` ones, which the version `source` has, by kind.

    With `pruned`, deleted cases were taken out of the current examples.
    """

    schema: SchemaText
    current: dict[str, bytes]
    source: str
    examples: ExamplesChange | None
    adapters: AdaptersChange | None = None
    pruned: bool = False


class PatchTask(Task[bytes | None]):
    """Makes a patch from `base` to `target`. The result is None if it is no smaller than the compressed target."""

    base: bytes
    target: bytes
    compressed_size: int


class TokenMapTask(Task[BuiltFile]):
    """Makes the token map from a device's vocabulary to the cloud's. The result has the cloud's fingerprint."""

    local_pack: bytes
    remote_pack: bytes


class ProofCache(Struct):
    """What an earlier check of the same schema proved. It stays true as the history grows: versions never change."""

    warnings: list[str] | None = None
    verdicts: list[tuple[str | None, str | None, PairVerdict]] = []


class CheckTask(Task[tuple[bytes, ProofCache]]):
    """Decides whether a schema can be published. The result has a `CheckReport`, as JSON because its witnesses are.

    `past_schemas` has the versions that `history.relevant` names. `lost` has the versions that the registry lost in a
    restore, each with the (vocabulary, artifact) pairs that devices reported; `packs` has those vocabularies.
    After the amount of work that `proof_seconds` stands for, the remaining verdicts are "unknown". `files` are the new
    version's, and `files_sent` says whether the author asked to change them.
    """

    schema: SchemaText
    sha256: str
    stated: str | None
    history: VersionHistory
    past_schemas: dict[str, SchemaText]
    lost: dict[str, set[tuple[str, str]]] = {}
    packs: dict[str, bytes] = {}
    cache: ProofCache = field(default_factory=ProofCache)
    proof_seconds: float = math.inf
    files: FileHashes = ()
    files_sent: bool = False


class DiffTask(Task[bytes]):
    """Compares two versions of a schema. The result is a `DiffReport` as JSON."""

    old: PastVersion
    old_schema: SchemaText
    new: str
    new_schema: SchemaText
    proof_seconds: float = math.inf
