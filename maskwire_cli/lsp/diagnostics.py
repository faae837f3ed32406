"""Finds a problem's exact place in an open file, and gives it the protocol's form."""

import re
from pathlib import Path

from lsprotocol import types

from compiler_worker.sources.languages import LANGUAGES
from maskwire_cli.lsp.outline import OutlineNode, TextSpan
from maskwire_cli.lsp.text import EditorText
from maskwire_cli.project.problems import SchemaProblem

MAX_DIAGNOSTICS = 200
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
    "hint": types.DiagnosticSeverity.Hint,
}


def shown_problems(problems: list[SchemaProblem], text: EditorText) -> list[SchemaProblem]:
    """Returns the problems to show in a file, the worst first. Hints about the files that it includes are left out."""
    kept = (each for each in dict.fromkeys(problems) if each.severity != "hint" or is_here(each, text))
    return sorted(kept, key=lambda each: _SEVERITIES[each.severity])[:MAX_DIAGNOSTICS]


def is_here(problem: SchemaProblem, text: EditorText) -> bool:
    """Whether a problem is in this file, and not in one that it includes."""
    return Path(problem.path).resolve() == text.path


def node_of(problem: SchemaProblem, text: EditorText) -> OutlineNode | None:
    """Returns the part of a JSON or YAML file that a problem is about, or the `$ref` that leads to it."""
    if text.path.suffix.lower() in LANGUAGES:
        return None
    nodes = text.outline.nodes.values()
    if not is_here(problem, text):
        files = [each for each in nodes if each.name == "$ref" and not (each.scalar or "#").startswith("#")]
        return next(iter([each for each in files if Path(problem.path).name in (each.scalar or "")] + files), None)
    if problem.pointer is not None:
        return text.outline.nearest(problem.pointer)
    start, end = text.line(problem.line - 1)
    named = re.match(r'"(.*?)" is not a keyword', problem.message)
    return next((each for each in nodes if named and each.name == named[1] and start <= each.span[0] < end), None)


def diagnostic(problem: SchemaProblem, text: EditorText) -> types.Diagnostic:
    """Returns a problem as the editor shows it."""
    found = types.Diagnostic(
        text.range(span_of(problem, text)),
        problem.message,
        _SEVERITIES[problem.severity],
        code=problem.code,
        source="maskwire",
    )
    if not is_here(problem, text):
        path, start = Path(problem.path).resolve(), types.Position(problem.line - 1, 0)
        found.message = f"{path.name}:{problem.line}: {problem.message}"
        place = types.Location(path.as_uri(), types.Range(start, start))
        found.related_information = [types.DiagnosticRelatedInformation(place, problem.message)]
    return found


def span_of(problem: SchemaProblem, text: EditorText) -> TextSpan:
    """Returns a key with its scalar value, the key or the bracket of a container, a character, or a whole line."""
    if node := node_of(problem, text):
        start, end = node.span
        if node.scalar is None:
            end = node.key[1] if node.key else start + 1
        return start, min(end, text.line(text.position(start).line)[1])
    start, end = text.line(problem.line - 1 if is_here(problem, text) else 0)
    if problem.column is not None and is_here(problem, text):
        return min(start + problem.column - 1, end), min(start + problem.column, end)
    return end - len(text.text[start:end].lstrip()), end
