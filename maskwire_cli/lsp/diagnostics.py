"""Finds a problem's exact place in an open file, and gives it the protocol's form."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from lsprotocol import types

from compiler_worker.sources.languages import LANGUAGES
from compiler_worker.sources.reading import read_text
from maskwire.errors import MaskwireError
from maskwire.jsontools.pointers import ancestors
from maskwire.versioning.inspection import SCHEME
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
    if not is_here(problem, text):
        return _reference_to(Path(problem.path).resolve(), problem.pointer, text)
    nodes = text.outline.nodes.values()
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
    start, end = text.line(problem.line - 1 if is_here(problem, text) else _import_of(Path(problem.path), text))
    if problem.column is not None and is_here(problem, text):
        return min(start + problem.column - 1, end), min(start + problem.column, end)
    return end - len(text.text[start:end].lstrip()), end


def _reference_to(path: Path, pointer: str | None, text: EditorText) -> OutlineNode | None:
    """Returns the `$ref` that leads to a place in another file, through whichever files lie between."""
    waiting = [(node, file, part) for node, file, part in _references(text) if file != text.path]
    seen = {text.path: {""}}
    for first, file, part in waiting:
        if file == path and (pointer is None or part in ancestors(pointer)):
            return first
        if not seen.setdefault(file, set()) & {*ancestors(part)}:
            seen[file].add(part)
            with suppress(OSError, ValueError, MaskwireError):
                onward = _references_on_disk(file, file.stat().st_mtime_ns) if file.is_file() else []
                waiting += ((first, to, inner) for node, to, inner in onward if part in ancestors(node.pointer))
    return next(iter([first for first, file, _ in waiting if file == path] + [each[0] for each in waiting]), None)


def _references(text: EditorText) -> list[tuple[OutlineNode, Path, str]]:
    """Returns each `$ref` to a file, with that file and the pointer into it."""
    found = []
    for node in (each for each in text.outline.nodes.values() if each.name == "$ref" and each.scalar):
        address, _, part = unquote(node.scalar or "").partition("#")
        if not address.startswith(SCHEME) and "\0" not in address:
            found.append((node, (text.path.parent / address).resolve() if address else text.path, part))
    return found


@lru_cache(64)
def _references_on_disk(path: Path, modified: int) -> list[tuple[OutlineNode, Path, str]]:
    return _references(EditorText(path, read_text(path, quiet=True), len))


def _import_of(path: Path, text: EditorText) -> int:
    """Returns the line of source code that imports a file, or else its first import."""
    named = rf"""^.*\b(?:import|from)\b.*[/"'. ]{re.escape(path.stem)}\b"""
    found = re.search(named, text.text, re.MULTILINE) or re.search(r"^import\b", text.text, re.MULTILINE)
    return text.position(found.start()).line if found else 0
