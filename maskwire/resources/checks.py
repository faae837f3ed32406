"""API bodies that report how two schemas compare."""

from enum import StrEnum
from typing import Literal

from msgspec import Raw, Struct

# Backward: the new schema reads all that the old one writes. Forward: the old one reads all that the new one writes.
Direction = Literal["backward", "forward"]
Status = Literal["compatible", "incompatible", "unknown"]
Step = Literal["first", "none", "patch", "minor", "major"]

WEAKER_GUARD = "a value no longer needs the grant"  # how such a loosening's description begins


class Mode(StrEnum):
    """A compatibility mode: which changes are allowed without an explicit new major version."""

    NONE = "NONE"
    BACKWARD = "BACKWARD"
    FORWARD = "FORWARD"
    FULL = "FULL"
    BACKWARD_TRANSITIVE = "BACKWARD_TRANSITIVE"
    FORWARD_TRANSITIVE = "FORWARD_TRANSITIVE"
    FULL_TRANSITIVE = "FULL_TRANSITIVE"


DEFAULT_MODE = Mode.FULL_TRANSITIVE


class CompatibilityFinding(Struct):
    """One comparison with an old `version`, which `devices` devices run. It is `blocking` if the mode refuses it.

    If the two are incompatible, `witness` is a document that the writer allows, and the reader rejects at `pointer`.
    """

    version: str
    direction: Direction
    status: Status
    reason: str
    witness: Raw
    pointer: str | None
    devices: int
    blocking: bool


class PrivacyLoosening(Struct):
    """One way in which the new schema lets more data leave a device than the old `version` does."""

    version: str
    description: str


class SchemaChange(Struct):
    """One difference in the text. `pointer` is into the new schema, or into the old one if something was removed."""

    kind: Literal["added", "removed", "changed"]
    pointer: str
    description: str


class OutdatedBase(Struct):
    """The author started from `base`, but the new version would follow `newer`, which has the `changes`."""

    base: str
    newer: str
    changes: list[SchemaChange] = []


class WorstCase(Struct, frozen=True):
    """The most microseconds that one token takes on the reference machine, and the bytes that one generation needs."""

    token_us: int
    memory_bytes: int

    def __str__(self) -> str:
        return f"{self.token_us / 1e3:.2f} ms a token and {self.memory_bytes / 1e6:.2f} MB"


class CheckReport(Struct, kw_only=True):
    """Whether a schema may be published, and as which `version`. `step` is the size of the change from `previous`.

    `checked` maps each compared version to the number of devices that run it, and `findings` has the comparisons that
    failed. If the schema itself is invalid, `pointer` is the place at fault. Any `loosenings` make it a major version.
    `results_may_change` names the changes to the prompt, the settings and the examples. `examples` is the number of
    examples that the new version has. `outdated` is set if it is refused because of the request's `base`.
    `worst_case` is that of a new version's build for the registry's largest vocabulary.
    """

    admitted: bool
    reason: str
    mode: Mode
    version: str | None = None
    previous: str | None = None
    step: Step | None = None
    pointer: str | None = None
    checked: dict[str, int] = {}
    findings: list[CompatibilityFinding] = []
    loosenings: list[PrivacyLoosening] = []
    results_may_change: list[str] = []
    changes: list[SchemaChange] = []
    warnings: list[str] = []
    examples: int = 0
    outdated: OutdatedBase | None = None
    worst_case: WorstCase | None = None


class DiffReport(Struct):
    """A comparison of two versions. They are `equivalent` if they write and read the same documents."""

    old: str
    new: str
    changes: list[SchemaChange]
    equivalent: bool
    backward: CompatibilityFinding
    forward: CompatibilityFinding
    loosenings: list[PrivacyLoosening] = []
    results_may_change: list[str] = []
