"""The handlers of the Language Server Protocol."""

import asyncio
import os
import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from compiler_worker.sandbox import runner
from compiler_worker.sources.reading import read_text
from maskwire.errors import MaskwireError
from maskwire.system.threads import in_daemon_thread
from maskwire_cli.lsp import diagnostics
from maskwire_cli.lsp.completion import SETTINGS, completions, setting_path
from maskwire_cli.lsp.fixes import TextChange, quick_fixes, state_version
from maskwire_cli.lsp.inspecting import describe_field, explain_text
from maskwire_cli.lsp.text import EditorText
from maskwire_cli.lsp.workspace import CHECK_LIMITS, OpenFile, SchemaWorkspace

HOVER_LIMITS = runner.SandboxLimits(seconds=10)
MAX_FIXED = 10
_NOT_OPEN = "this is not an open file of JSON, YAML, TypeScript, Protobuf or Python"
_SUFFIXES = {"json": ".json", "jsonc": ".jsonc", "yaml": ".yaml"}

# Whole texts are synced, because pygls splits lines differently from editors when it applies a partial change.
server = LanguageServer("maskwire", version("maskwire"), types.TextDocumentSyncKind.Full)
workspace = SchemaWorkspace(
    server.text_document_publish_diagnostics,
    lambda text: server.window_show_message(types.ShowMessageParams(types.MessageType.Info, text)),
)


@server.feature(types.INITIALIZED)
def initialized(params: types.InitializedParams) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, _end_by_signal, number)


def _end_by_signal(number: int) -> None:
    """Ends the children first. Each has its own session, so it would compile on after the editor has gone."""

    def end(_: object) -> None:
        runner.close_idle()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)  # an ordinary exit would wait for the thread that reads standard input

    workspace.stop().add_done_callback(end)


def _text(path: Path, source: str) -> EditorText:
    return EditorText(path.resolve(), source, server.workspace.position_codec.client_num_units)


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def did_open(params: types.DidOpenTextDocumentParams) -> None:
    document = params.text_document
    if path := to_fs_path(document.uri):
        workspace.open(document.uri, _text(Path(path), document.text), document.version)
    elif document.uri.startswith("untitled:") and (suffix := _SUFFIXES.get(document.language_id)):
        name = re.sub(r"\W", "-", document.uri.removeprefix("untitled:"))  # it is read as if saved in the open folder
        text = _text(Path(server.workspace.root_path or "", name + suffix), document.text)
        workspace.open(document.uri, text, document.version)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def did_change(params: types.DidChangeTextDocumentParams) -> None:
    if (file := workspace.files.get(params.text_document.uri)) and params.content_changes:
        workspace.change(file, _text(file.text.path, params.content_changes[-1].text), params.text_document.version)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def did_save(params: types.DidSaveTextDocumentParams) -> None:
    if file := workspace.files.get(params.text_document.uri):
        file.is_saved = True
        if file.language == "pydantic":
            workspace.check(file)  # which does not run it, but clears what an earlier run found
        workspace.files_changed([file.text.path])


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def did_change_watched_files(params: types.DidChangeWatchedFilesParams) -> None:
    workspace.files_changed([Path(path).resolve() for each in params.changes if (path := to_fs_path(each.uri))])


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def did_close(params: types.DidCloseTextDocumentParams) -> None:
    workspace.close(params.text_document.uri)


async def _schema_file(uri: str) -> OpenFile | None:
    """Returns an open file if it holds a schema now."""
    if file := workspace.files.get(uri):
        await workspace.read_requests(file)
    return file if file and file.requests else None


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def hover(params: types.HoverParams) -> types.Hover | None:
    file = await _schema_file(params.text_document.uri)
    if file is None or file.is_unsaved_code:
        return None
    text, requests, pointer, place, content = file.text, file.requests, None, None, None
    if file.language is None:
        if not (token := await in_daemon_thread(lambda: text.outline.token_at(text.offset(params.position)))):
            return None
        pointer, place = token[0].pointer, text.range(token[1])
        path = setting_path(pointer) or ()
        content = next((SETTINGS[each].meaning for each in (path, path[:-1]) if each in SETTINGS), None)
    for request in requests:
        with suppress(MaskwireError):  # the diagnostics say what is wrong
            content = content or await workspace.inspect(
                file, request, HOVER_LIMITS, describe_field, pointer, params.position.line + 1
            )
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, content), place) if content else None


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=['"']))
async def completion(params: types.CompletionParams) -> list[types.CompletionItem]:
    file = await _schema_file(params.text_document.uri)
    return await in_daemon_thread(completions, file.text, params.position) if file and not file.language else []


@server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
async def code_action(params: types.CodeActionParams) -> list[types.CodeAction]:
    file = workspace.files.get(params.text_document.uri)
    return await in_daemon_thread(lambda: list(_actions(file, params.range))) if file else []


def _actions(file: OpenFile, wanted: types.Range) -> Iterator[types.CodeAction]:
    text, answer = file.text, file.answer
    placed = [(each, diagnostics.diagnostic(each, text)) for each in answer.problems]
    on_lines = [each for each in placed if wanted.start.line <= each[1].range.start.line <= wanted.end.line]
    touched = [each for each in on_lines if each[1].range.start <= wanted.end and wanted.start <= each[1].range.end]
    for problem, shown in (touched or on_lines)[:MAX_FIXED]:
        if diagnostics.is_here(problem, text) and (node := diagnostics.node_of(problem, text)):
            for title, changes in quick_fixes(problem, node, text):
                yield _action(title, shown, file.uri, text, changes)
        if problem.code == "breaking" and answer.major and len(file.requests) == 1:
            name, path = file.requests[0].entry.name, file.requests[0].project.path.resolve()
            opened = next((each for each in workspace.files.values() if each.text.path == path), None)
            if not path.exists():
                continue
            project = opened.text if opened else _text(path, read_text(path))
            if change := state_version(name, answer.major, project):
                title = f"State version {answer.major} in {path.name}"
                yield _action(title, shown, opened.uri if opened else path.as_uri(), project, [change])


def _action(
    title: str, shown: types.Diagnostic, uri: str, text: EditorText, changes: list[TextChange]
) -> types.CodeAction:
    edit = types.WorkspaceEdit({uri: [types.TextEdit(text.range(span), new_text) for span, new_text in changes]})
    return types.CodeAction(title, types.CodeActionKind.QuickFix, [shown], edit=edit)


@server.command("maskwire.check")
def check(uri: str) -> None:
    """Checks a file even if it does not look like a schema. A Python file is run."""
    if file := workspace.files.get(uri):
        workspace.check_on_request(file)
    else:
        server.window_show_message(types.ShowMessageParams(types.MessageType.Info, f"Not checked: {_NOT_OPEN}."))


@server.command("maskwire.explain")
async def explain(uri: str, text: str, *line: int) -> Any:
    """Says why `text` is forbidden, with the automaton's graph. A Python file is run.

    A `line`, counted from 0, chooses among a file's schemas.
    """
    if (file := workspace.files.get(uri)) is None:
        return {"error": _NOT_OPEN}
    if file.is_unsaved_code:
        return {"error": f"save {file.text.path.name} first: source code is read from the disk"}
    await workspace.read_requests(file, is_asked=True)
    try:
        found = await workspace.inspect(file, file.requests[0], CHECK_LIMITS, explain_text, text, 1 + sum(line[:1]))
    except MaskwireError as error:
        return {"error": str(error)}
    if found and (place := found["place"]):
        place["uri"] = uri if Path(place["path"]) == file.text.path else Path(place["path"]).as_uri()
    return found or {"error": "a newer question took its place"}
