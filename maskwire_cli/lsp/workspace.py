"""Keeps the open files, checks each one when it or a file that it reads changes, and never shows a stale result."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

from lsprotocol import types
from msgspec.structs import replace

from compiler_worker.sandbox import runner
from compiler_worker.sources.languages import LANGUAGES
from compiler_worker.sources.reading import MAX_FILE_BYTES, parse_file, read_text
from maskwire.errors import MaskwireError
from maskwire.resources.schemas import SchemaReference
from maskwire.system.threads import in_daemon_thread
from maskwire.tasks import TaskError
from maskwire_cli.lsp.analysis import BREAKS, SchemaAnswer, SchemaRequest, analyse
from maskwire_cli.lsp.breaks import further_breaks
from maskwire_cli.lsp.diagnostics import diagnostic, shown_problems
from maskwire_cli.lsp.outline import Outline
from maskwire_cli.lsp.published import RegistryCache
from maskwire_cli.lsp.text import DATA_SUFFIXES, EditorText
from maskwire_cli.project.file import PROJECT_FILE, Project, ProjectEntry, find_project
from maskwire_cli.project.lock import ProjectLock
from maskwire_cli.project.problems import SchemaProblem

TYPING_SECONDS = 0.1
STALE_SECONDS = 2  # a check of an old text may run so long, because ending it costs the next one a new process
SLOW_SECONDS = 6
CHECK_LIMITS = runner.SandboxLimits(seconds=180)
MAX_CHILDREN = 4
RECOGNISED_CHARS = 64 * 1024

_SCHEMA_TAG = re.compile(r"@(?:minimum|maximum|(?:min|max)(?:Length|Items)|pattern|x-maskwire)\b|\bbuf\.validate\b")

log = logging.getLogger(__name__)


@dataclass
class OpenFile:
    """A file in the editor. `requests` has one for each of its schemas, and is empty if it holds none.

    `edited_since` has the other files that changed after its last check began. Only its answer tells if it read them.
    `is_chosen` says that the author asked for checks, and `may_run` lets the next one run a Python file.
    """

    uri: str
    text: EditorText
    version: int | None
    is_saved: bool = True
    is_due: bool = False
    is_chosen: bool = False
    may_run: bool = False
    checking: asyncio.Task[None] | None = None
    requests: list[SchemaRequest] = field(default_factory=list)
    pins: set[SchemaReference] = field(default_factory=set)
    answer: SchemaAnswer = field(default_factory=SchemaAnswer)
    edited_since: set[str] = field(default_factory=set)

    @property
    def language(self) -> str | None:
        """The programming language, or None for JSON and YAML."""
        return LANGUAGES.get(self.text.path.suffix.lower())

    @property
    def is_unsaved_code(self) -> bool:
        return self.language is not None and not self.is_saved


class SchemaWorkspace:
    """The open files, by URI. `publish` sends a file's diagnostics to the editor, and `tell` shows a message."""

    def __init__(self, publish: Callable[[types.PublishDiagnosticsParams], None], tell: Callable[[str], None]) -> None:
        self._tell, self._tell_once = tell, cache(tell)
        self.files: dict[str, OpenFile] = {}
        self._publish, self._registry = publish, RegistryCache(self._check_all)
        self._children = asyncio.Semaphore(MAX_CHILDREN)
        self._inspections: dict[object, asyncio.Task[SchemaAnswer | MaskwireError]] = {}

    def open(self, uri: str, text: EditorText, version: int | None) -> None:
        self.close(uri)
        self.files[uri] = OpenFile(uri, text, version)
        self.check(self.files[uri])
        self._check_readers_of(self.files[uri])

    def change(self, file: OpenFile, text: EditorText, version: int | None) -> None:
        file.text, file.version, file.is_saved = text, version, False
        if file.language is None:
            self.check(file)
            self._check_readers_of(file)
        else:
            with suppress(MaskwireError):  # an editor reloads a file that git has changed, and reports no save
                file.is_saved = read_text(text.path, quiet=True) == text.text
            self.check(file)

    def close(self, uri: str) -> None:
        if file := self.files.pop(uri, None):
            if file.checking:
                file.checking.cancel()
            self._publish(types.PublishDiagnosticsParams(uri, []))
            self._check_readers_of(file)

    def stop(self) -> asyncio.Future[Any]:
        """Cancels all work. The result is done once every busy child has ended."""
        tasks = [*(each.checking for each in self.files.values() if each.checking), *self._inspections.values()]
        for task in tasks:
            task.cancel()
        return asyncio.gather(*tasks, return_exceptions=True)

    def files_changed(self, paths: Collection[Path]) -> None:
        """Checks what these changes on disk may affect. A file with an error may have lacked one of the files."""
        self._registry.expire()
        if any(each.stem == Path(PROJECT_FILE).stem for each in paths):
            self._check_all()
            return
        names, languages = set(map(str, paths)), {LANGUAGES.get(each.suffix.lower()) for each in paths}
        for file in (each for each in self.files.values() if each.language != "pydantic"):
            file.edited_since |= names
            may_import = file.requests and file.language and file.language in languages
            is_unsettled = any(each.severity == "error" or each.code == "registry" for each in file.answer.problems)
            if may_import or is_unsettled or not names.isdisjoint((str(file.text.path), *file.answer.files)):
                self.check(file)

    def check_on_request(self, file: OpenFile) -> None:
        """Checks a file that may not look like a schema, and says if nothing is wrong. A Python file is run, once."""

        text = file.text

        def report(checking: asyncio.Task[None]) -> None:
            is_current = file.text is text and not checking.cancelled()
            if is_current and all(each.severity == "hint" for each in file.answer.problems):
                self._tell(f"Maskwire found no problem in {text.path.name}.")

        if file.is_unsaved_code:
            self._tell(f"Save {file.text.path.name} first: Maskwire reads source code from the disk.")
            return
        file.is_chosen = file.may_run = True
        self.check(file)
        if file.checking:
            file.checking.add_done_callback(report)

    def check(self, file: OpenFile) -> None:
        """Starts a check, or makes the running one repeat. Source code is checked only as it is saved."""
        if file.is_unsaved_code:
            file.may_run = False
            return
        file.is_due = True
        if file.checking is None or file.checking.done():
            file.checking = asyncio.create_task(self._check_until_current(file))

    async def read_requests(self, file: OpenFile, *, is_asked: bool = False) -> list[SchemaProblem]:
        """Finds the schemas in a file, and returns a problem if its project cannot be read."""
        text, problems = file.text, []
        try:
            project, lock = await in_daemon_thread(_read_project, text.path)
        except MaskwireError as error:
            problems.append(SchemaProblem("warning", "project", str(error), str(text.path)))
            project, lock = _no_project(text.path)
        entries = project.entries_in(text.path)
        if not entries and (is_asked or file.is_chosen or await in_daemon_thread(_holds_a_schema, file, text)):
            entries = [ProjectEntry(text.path.stem.removesuffix(".schema"), str(text.path))]
        if file.language == "pydantic" and not is_asked:
            entries = []
        texts = [each.text for each in self.files.values() if each.language is None]
        unsaved = {each.path: each.text for each in texts if len(each.text) <= MAX_FILE_BYTES}
        may_run = text.path if is_asked else None
        file.requests = [SchemaRequest(each, project, lock, unsaved, may_run=may_run) for each in entries]
        return problems if file.requests else []

    async def inspect(
        self,
        file: OpenFile,
        request: SchemaRequest,
        limits: runner.SandboxLimits,
        function: Callable[[Any], SchemaAnswer],
        *more: object,
    ) -> Any:
        """Returns the content of a hover or an explanation, or None if a newer one of its kind took its place.

        Only one of each kind runs, so they never hold up the checks. It goes on if the editor cancels it, because
        ending its child would cost the next one a new process.
        """

        async def answer() -> SchemaAnswer | MaskwireError:
            try:
                return await self._ask(file, request, limits, function, *more)
            except MaskwireError as error:
                return error

        if older := self._inspections.get(function):
            older.cancel()
        task = self._inspections[function] = asyncio.create_task(answer())
        await asyncio.wait([task])
        if isinstance(found := SchemaAnswer() if task.cancelled() else task.result(), MaskwireError):
            raise MaskwireError(_cause(found))
        return found.content

    async def _ask(
        self,
        file: OpenFile,
        request: SchemaRequest,
        limits: runner.SandboxLimits,
        function: Callable[[Any], SchemaAnswer],
        *more: object,
    ) -> SchemaAnswer:
        """Calls `function` in a sandbox, with the request and `more`. Fetches the versions that it refers to."""
        while True:
            pins = list(file.pins)
            for pin, (found, problem) in zip(
                pins, await asyncio.gather(*map(self._registry.version, pins)), strict=True
            ):
                request.versions[pin.uri] = found
                request.unread |= {pin.uri: problem} if problem else {}
            answer = await runner.run(limits, function, (request, *more) if more else request)
            if not answer.missing:
                return answer
            file.pins.update(answer.missing)

    def _check_all(self) -> None:
        for file in self.files.values():
            if file.language != "pydantic":
                self.check(file)

    def _check_readers_of(self, changed: OpenFile) -> None:
        for file in self.files.values():
            if file is not changed and file.language != "pydantic":
                file.edited_since.add(str(changed.text.path))
                if str(changed.text.path) in file.answer.files:
                    self.check(file)

    async def _check_until_current(self, file: OpenFile) -> None:
        """Shows what `maskwire check` would find, and only then looks for further breaks."""
        while file.is_due:
            await asyncio.sleep(0 if file.is_saved else TYPING_SECONDS)
            file.is_due, text = False, file.text
            file.edited_since.clear()
            broken: list[tuple[SchemaRequest, SchemaAnswer]] = []
            if not (answer := await self._unless_stale(file, self._check_once(file, broken), SLOW_SECONDS)):
                continue
            await self._show(file, text, answer)
            if broken and (more := await self._unless_stale(file, self._further_breaks(file, broken), inf)):
                places = {(each.path, each.line, each.pointer) for each in answer.problems if each.code in BREAKS}
                if new := [each for each in more.problems if (each.path, each.line, each.pointer) not in places]:
                    await self._show(file, text, replace(answer, problems=answer.problems + new))

    async def _unless_stale(
        self, file: OpenFile, work: Coroutine[Any, Any, SchemaAnswer], slow_seconds: float
    ) -> SchemaAnswer | None:
        """Returns the answer of some work, or None if another check is due. After a while, it says that it is slow."""
        task, text, slow_at = asyncio.create_task(work), file.text, time.monotonic() + slow_seconds
        try:
            while not (await asyncio.wait([task], timeout=STALE_SECONDS))[0] and not file.is_due:
                if file.requests and time.monotonic() >= slow_at:
                    message, slow_at = "still checking: this schema is slow to compile", inf
                    await self._show(file, text, SchemaAnswer([SchemaProblem("note", "slow", message, str(text.path))]))
        finally:
            task.cancel()
            await asyncio.wait([task])  # until its child has ended
        return None if file.is_due else task.result()

    async def _show(self, file: OpenFile, text: EditorText, answer: SchemaAnswer) -> None:
        def place() -> list[types.Diagnostic]:
            answer.problems = shown_problems(answer.problems, text)
            return [diagnostic(each, text) for each in answer.problems]

        diagnostics = await in_daemon_thread(place)
        if not file.edited_since.isdisjoint(answer.files):
            self.check(file)
        elif file.text is text and not file.is_due:
            file.answer = answer
            self._publish(types.PublishDiagnosticsParams(file.uri, diagnostics, file.version))

    async def _check_once(self, file: OpenFile, broken: list[tuple[SchemaRequest, SchemaAnswer]]) -> SchemaAnswer:
        """Checks each schema in a file. Those with a break and with several edits are added to `broken`."""
        is_asked, file.may_run, path = file.may_run, False, str(file.text.path)
        whole = SchemaAnswer()
        try:
            whole.problems += await self.read_requests(file, is_asked=is_asked)
            for request in file.requests:
                whole.problems += await self._add_history(request)
                async with self._children:
                    answer = await self._ask(file, request, CHECK_LIMITS, analyse)
                if len(answer.edits) > 1 and file.language != "pydantic":
                    broken.append((request, answer))
                whole.problems += answer.problems
                whole.files, whole.major = whole.files + answer.files, answer.major
        except Exception as error:
            if not isinstance(error, TaskError):
                log.exception("checking %s failed", path)
            whole.problems.append(SchemaProblem("warning", "failed", f"not checked: {_cause(error)}", path))
        return whole

    async def _further_breaks(self, file: OpenFile, broken: list[tuple[SchemaRequest, SchemaAnswer]]) -> SchemaAnswer:
        whole = SchemaAnswer()
        with suppress(MaskwireError):  # the first break is shown already
            for request, first in broken:
                async with self._children:
                    answer = await self._ask(file, request, CHECK_LIMITS, further_breaks, first.previous, first.edits)
                whole.problems += answer.problems
        return whole

    async def _add_history(self, request: SchemaRequest) -> list[SchemaProblem]:
        """With a project file, only a listed schema has a name. With none, the file's own name is tried."""
        entry, listed = request.entry, request.project.entries
        if listed and listed.get(entry.name) != entry:
            return []
        if not os.environ.get("MASKWIRE_URL"):
            if listed:
                self._tell_once("Maskwire finds no breaking changes, because MASKWIRE_URL is not set for this editor.")
            return []
        request.published, problem = await self._registry.schema(entry, request.lock)
        if problem is None:
            return []
        outcome = (
            "compared with what the registry had earlier" if request.published else "not compared with the registry"
        )
        return [SchemaProblem("note", "registry", f"{outcome}: {problem}", str(entry.path))]


def _cause(error: Exception) -> str:
    """Words a sandbox's error for an editor, where a worker's settings do not apply."""
    return re.sub(r" \(MASKWIRE_\w+\)", "", str(error)).replace("the job", "the check")


def _read_project(path: Path) -> tuple[Project, ProjectLock]:
    project = find_project(path.parent)
    return (project, ProjectLock.of(project)) if project else _no_project(path)


def _no_project(path: Path) -> tuple[Project, ProjectLock]:
    return Project(path.with_name(PROJECT_FILE), {}), ProjectLock(path, {}, {})


def _holds_a_schema(file: OpenFile, text: EditorText) -> bool:
    """Judges a file that no project lists. A schema stays one while it is half-typed."""
    if file.language:
        return bool(_SCHEMA_TAG.search(text.text))
    if text.path.suffix.lower() not in DATA_SUFFIXES or len(text.text) > MAX_FILE_BYTES:
        return False
    if Outline(text.text[:RECOGNISED_CHARS], text.is_json).looks_like_a_schema():
        return True
    if not (file.requests and text.text.strip()):
        return False
    try:
        parse_file(text.path, None, {text.path: text.text})
    except MaskwireError:
        return True
    return False
