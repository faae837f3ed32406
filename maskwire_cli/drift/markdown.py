"""Writes drift advice, and a pull request's description, as Markdown.

Whatever a schema or a device wrote stands in a code span or block, where it cannot become a link, a mention or one of
GitLab's quick actions.
"""

import re
from collections.abc import Iterable

from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer
from maskwire.resources.checks import CheckReport
from maskwire.resources.evaluation import Evaluation
from maskwire.resources.rollouts import FieldAdvice
from maskwire_cli.project.scores import without_case_text
from maskwire_cli.render.checks import describe_check, summarise
from maskwire_cli.render.output import printable
from maskwire_cli.render.scores import describe_evaluation

# GitHub takes 65,536 characters, and a description has four sections, the marks, and what people add.
MAX_SECTION_CHARS = 10_000
_START, _END = "<!-- maskwire drift rewrites the text from here -->", "<!-- maskwire drift: to here;"
_OWN_PART = re.compile(f"(?s){_START}.*\n{_END}[^>]*-->")


def code(text: str) -> str:
    """Returns a code span that nothing in the text can end."""
    fence, text = _fence(text, 1), printable(text)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def describe_advice(advice: Iterable[FieldAdvice]) -> list[str]:
    """Returns a list item for each piece of advice."""
    lines = []
    for each in advice:
        values = ", ".join(f"{code(jsontext.dumps(value))} ×{count:,}" for value, count in each.values)
        notes = [f" Seen: {values}." if values else "", f" Suggested: {code(each.change)}." if each.change else ""]
        field = code(each.field) if each.field else "The document"
        lines.append(f"- {field}: {each.advice} (of {each.sample:,}).{''.join(notes)}")
    return lines


def describe_request(sections: Iterable[list[str]], marks: Iterable[str]) -> str:
    """Returns a description. It ends with a hidden mark for each edit, by which a later run knows a closed request."""
    return "\n\n".join([_START, *map("\n".join, sections), f"{_END} {' '.join(marks)} -->"])


def replace_request(old: str, new: str) -> str:
    """Returns the description `old` with `new` in it. What people have written above or below stays."""
    found = _OWN_PART.search(old)
    return old[: found.start()] + new + old[found.end() :] if found else f"{old}\n\n{new}".strip()


def describe_edits(edits: Iterable[tuple[str, str, object]]) -> list[str]:
    """Returns the section on what the commit changes, which may be less than the evidence suggests."""
    items = [
        f"- {code(join_pointer(pointer, keyword))} "
        + (
            f"gains {code(jsontext.dumps(value[-1]))}"
            if isinstance(value, list)
            else f"becomes {code(jsontext.dumps(value))}"
        )
        for pointer, keyword, value in edits
    ]
    return ["## Changes", "", *_within_limit(items)]


def describe_evidence(title: str, documents: int, advice: Iterable[FieldAdvice]) -> list[str]:
    """Returns the section on what devices have reported."""
    return [
        *("## Evidence", "", f"From {documents:,} documents of {code(title)} on devices.", ""),
        *_within_limit(describe_advice(advice)),
        *("", "Text from devices is left out. `maskwire drift` shows the values that they share."),
    ]


def describe_verdict(name: str, report: CheckReport, major: str | None, has_project: bool) -> list[str]:
    """Returns the section on compatibility. `major` is the version that the author has to state, if there is one."""
    if major:
        how = f'set `version = "{major}"` for it in `maskwire.toml`' if has_project else f"give `--version {major}`"
        verdict = f"This is a breaking change. To publish it, {how}. Until then, `maskwire check` refuses it."
    elif report.admitted:
        verdict = (
            f"It would be published as {report.version}" + f", a {report.step} change" * bool(report.previous) + "."
        )
    else:
        verdict = f"It would be refused: {code(summarise(report)[:1000])}"
    return ["## Verdict", "", verdict, *_block(describe_check(report, name))]


def describe_score(evaluation: Evaluation | None) -> list[str]:
    """Returns the section on the labelled cases."""
    if evaluation is None:
        return ["## Score", "", "It was not scored."]
    lines = describe_evaluation(without_case_text(evaluation), by_field=True)
    return ["## Score", *(_block(lines) or ["", "There is no score, because there are no labelled cases."])]


def _block(lines: list[str]) -> list[str]:
    lines = _within_limit([f" {printable(line)}" for line in lines])  # a quick action must start its line
    fence = _fence("\n".join(lines), 3)
    return ["", f"{fence}text", *lines, fence] if lines else []


def _fence(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _within_limit(lines: list[str]) -> list[str]:
    size = 0
    for index, line in enumerate(lines):
        if (size := size + len(line) + 1) > MAX_SECTION_CHARS:
            return [*lines[:index], "", f"… and {len(lines) - index:,} more lines"]
    return lines
