"""Prints the outcomes of a check or a publish: as text, JSON, a forge's annotations, or a Markdown summary."""

import re
from collections import Counter
from os.path import relpath
from pathlib import Path

import click
import msgspec

from compiler_worker.sources import ConvertedSchema
from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.checks import CheckReport
from maskwire.resources.evaluation import Evaluation
from maskwire_cli.project.file import ProjectEntry
from maskwire_cli.project.outcomes import SchemaOutcome
from maskwire_cli.project.problems import SchemaProblem, source_problem
from maskwire_cli.project.scores import without_case_text
from maskwire_cli.render.checks import describe_changes, summarise
from maskwire_cli.render.output import print_result, printable
from maskwire_cli.render.scores import describe_evaluation

MAX_MARKDOWN_CHARS = 60_000  # a comment on GitHub holds 65,536
MAX_SECTION_CHARS = 10_000
MAX_TABLE_ROWS = 100
_GITHUB_LEVELS = {"error": "error", "warning": "warning"}
_GITLAB_LEVELS = {"error": "blocker", "warning": "minor"}
_WORDS = {"unchecked": "not checked"}


def print_outcomes(outcomes: list[SchemaOutcome], form: str | None, summary: Path | None) -> None:
    """Prints in one of the forms text, json, github, gitlab and markdown. Adds the Markdown to the file `summary`."""
    if form == "json":
        print_result(True, {"ok": not has_errors(outcomes), "schemas": list(map(_facts, outcomes))}, "")
    elif form == "gitlab":
        print_result(True, [_code_quality(*each) for each in _distinct(outcomes)], "")
    elif form == "github":
        click.echo("\n".join([*(_workflow_command(*each) for each in _distinct(outcomes)), _totals(outcomes)]))
    elif form:
        click.echo(_markdown(outcomes) if form == "markdown" else _text(outcomes))
    if summary:
        with summary.open("a", encoding="utf-8") as file:
            file.write(_markdown(outcomes) + "\n")


def print_report(
    name: str,
    file: str,
    source: ConvertedSchema,
    report: CheckReport,
    evaluation: Evaluation | None,
    form: str,
    summary: Path | None,
) -> None:
    """Prints the check of a single file for a CI job. Text and JSON are left to the caller."""
    outcome = SchemaOutcome(ProjectEntry(name, file), source=source, evaluation=evaluation)
    outcome.problems += (source_problem("warning", text, outcome.entry.path) for text in source.warnings)
    outcome.judge(report, {})
    print_outcomes([outcome], None if form in ("text", "json") else form, summary)


def has_errors(outcomes: list[SchemaOutcome]) -> bool:
    """Whether any schema has a problem that fails the command."""
    return any(problem.severity == "error" for each in outcomes for problem in each.problems)


def _facts(outcome: SchemaOutcome) -> dict[str, object]:
    entry = outcome.entry
    facts = {"name": entry.name, "file": entry.file, "state": outcome.state, "version": outcome.version}
    return {**facts, "problems": outcome.problems, "check": outcome.report, "evaluation": outcome.evaluation}


def _result(outcome: SchemaOutcome) -> str:
    words, report = _WORDS.get(outcome.state, outcome.state), outcome.report
    if outcome.state == "unchanged":
        return f"unchanged, {outcome.version}"
    if outcome.state in ("admitted", "published") and report:
        step = f"a {report.step} change from {report.previous}" if report.previous else "the first version here"
        return f"{words} as {outcome.version}, {'from the lock file' if outcome.restored else step}"
    return words


def _advice(outcome: SchemaOutcome) -> list[str]:
    report = outcome.report
    return [summarise(report)] if report and any(each.code == "breaking" for each in outcome.problems) else []


def _changes(outcome: SchemaOutcome) -> list[str]:
    if (report := outcome.report) and report.outdated:
        return [f"Changes in {report.outdated.newer}:", *describe_changes(report.outdated.changes)]
    return [f"Changes since {report.previous}:", *describe_changes(report.changes)] if report and report.changes else []


def _is_notable(outcome: SchemaOutcome) -> bool:
    return bool(outcome.problems) or outcome.state not in ("unchanged", "valid")


def _totals(outcomes: list[SchemaOutcome]) -> str:
    counts = Counter(_WORDS.get(each.state, each.state) for each in outcomes)
    return ", ".join(f"{count:,} {words}" for words, count in sorted(counts.items()))


def _text(outcomes: list[SchemaOutcome]) -> str:
    lines = []
    for outcome in filter(_is_notable, outcomes):
        details = [
            printable(f"{relpath(each.path)}:{each.line}: {each.severity}: {each.message}") for each in outcome.problems
        ]
        details += [*_advice(outcome), *_changes(outcome), *describe_evaluation(outcome.evaluation)]
        lines += [f"{outcome.entry.name}: {_result(outcome)}", *(f"  {line}" for line in details)]
    return "\n".join([*lines, f"Schemas: {_totals(outcomes)}"])


def _distinct(outcomes: list[SchemaOutcome]) -> list[tuple[str, SchemaProblem]]:
    """Returns each problem with its schema's name, and its path in the repository. A shared file's appears once."""
    found: dict[SchemaProblem, str] = {}
    for outcome in outcomes:
        for problem in outcome.problems:
            message = "; ".join([problem.message, *(_advice(outcome) if problem.code == "breaking" else [])])
            placed = msgspec.structs.replace(problem, path=_in_repository(problem.path), message=message)
            found.setdefault(placed, outcome.entry.name)
    return [(name, problem) for problem, name in found.items()]


def _in_repository(path: str) -> str:
    """A forge reads paths from the top of the repository, whichever folder the command runs in."""
    here = Path.cwd()
    top = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    return Path(relpath(path, top)).as_posix()


def _workflow_command(name: str, problem: SchemaProblem) -> str:
    def escaped(text: str, special: str) -> str:
        return re.sub(f"[{special}]", lambda found: f"%{ord(found[0]):02X}", printable(text))

    place = f"file={escaped(problem.path, '%:,')},line={problem.line},title={escaped(name, '%:,')}"
    return f"::{_GITHUB_LEVELS.get(problem.severity, 'notice')} {place}::{escaped(problem.message, '%')}"


def _code_quality(name: str, problem: SchemaProblem) -> dict[str, object]:
    return {
        "description": f"{name}: {problem.message}",
        "check_name": f"maskwire/{problem.code}",
        "fingerprint": sha256_hex(msgspec.json.encode([name, problem.path, problem.pointer, problem.message])),
        "severity": _GITLAB_LEVELS.get(problem.severity, "info"),
        "location": {"path": problem.path, "lines": {"begin": problem.line}},
    }


def _markdown(outcomes: list[SchemaOutcome]) -> str:
    """Failed schemas come first. All that an author wrote goes in code blocks, where it cannot become markup."""
    shown = sorted(filter(_is_notable, outcomes), key=lambda each: not has_errors([each]))
    parts = [f"## Maskwire: {_totals(outcomes)}"]
    if shown:
        rows = (f"| `{each.entry.name}` | {_result(each)} |" for each in shown[:MAX_TABLE_ROWS])
        more = [f"| … | {len(shown) - MAX_TABLE_ROWS:,} more |"] * (len(shown) > MAX_TABLE_ROWS)
        parts.append("\n".join(["| Schema | Result |", "|---|---|", *rows, *more]))
    for outcome in shown:
        problems = [
            printable(f"{_in_repository(each.path)}:{each.line}: {each.severity}: {each.message}")
            for each in outcome.problems
        ]
        details = [*problems, *_advice(outcome), *_changes(outcome)]
        scores = outcome.evaluation and without_case_text(outcome.evaluation)
        if body := "\n".join([*details, *describe_evaluation(scores, by_field=True)]):
            body = body[:MAX_SECTION_CHARS] + "…" * (len(body) > MAX_SECTION_CHARS)
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
            parts.append(f"### `{outcome.entry.name}`\n\n{fence}text\n{body}\n{fence}")
    kept, size = parts[:1], 0
    kept += (part for part in parts[1:] if (size := size + len(part) + 2) <= MAX_MARKDOWN_CHARS)
    return "\n\n".join(kept + ["The rest is left out. `maskwire check` prints all of it."] * (len(kept) < len(parts)))
