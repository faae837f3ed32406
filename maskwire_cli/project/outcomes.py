"""What checking or publishing found out about one schema."""

from dataclasses import dataclass, field
from typing import Any, Literal

from compiler_worker.sources import ConvertedSchema
from maskwire.labels.examples import Example
from maskwire.resources.checks import CheckReport
from maskwire.resources.evaluation import Evaluation
from maskwire.versioning.submission import SubmittedSchema
from maskwire_cli.project.file import ProjectEntry
from maskwire_cli.project.problems import ProblemPlacer, SchemaProblem

# "valid" is the best result with no registry.
SchemaState = Literal["unchecked", "refused", "valid", "unchanged", "admitted", "published"]


@dataclass
class SchemaOutcome:
    """A schema's result, with all that is needed to publish it.

    `sha256` is the hash of its schema, examples and adapter. `restored` is the number of an older version that comes
    from the lock file, because the registry lacks it.
    """

    entry: ProjectEntry
    state: SchemaState = "unchecked"
    version: str | None = None
    report: CheckReport | None = None
    evaluation: Evaluation | None = None
    problems: list[SchemaProblem] = field(default_factory=list)
    source: ConvertedSchema | None = None
    examples: list[Example] | None = None
    cases: list[Example] | None = None
    adapter: bytes | None = None
    sha256: str = ""
    base: str | None = None
    restored: str | None = None

    @property
    def has_passed(self) -> bool:
        return self.state not in ("unchecked", "refused")

    @property
    def schema_sha256(self) -> str:
        """The hash that a registry gives the schema alone."""
        assert self.source is not None
        return SubmittedSchema.of(self.entry.name, self.source.schema).sha256

    def judge(self, report: CheckReport, references: dict[str, Any]) -> None:
        """Takes the state, the version and the problems from a check's report."""
        assert self.source is not None
        self.report, self.version = report, report.version
        self.state = "refused" if not report.admitted else "unchanged" if report.step == "none" else "admitted"
        self.problems += ProblemPlacer(self.source, self.entry.path, references).of_report(report, self.entry.name)

    def fail(self, state: SchemaState, problem: SchemaProblem) -> None:
        self.state = state
        self.problems.append(problem)
