"""The handlers of the Language Server Protocol."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from compiler_worker.sources.reading import read_text
from maskwire.errors import MaskwireError
from maskwire.system.threads import in_daemon_thread
from maskwire_cli.lsp import diagnostics
from maskwire_cli.lsp.completion import SETTINGS, completions, setting_path
from maskwire_cli.lsp.fixes import TextChange, quick_fixes, state_version
from maskwire_cli.lsp.inspecting import describe_field, explain_text
from maskwire_cli.lsp.text import EditorText
from maskwire_cli.lsp.workspace import OpenFile, SchemaWorkspace

HOVER_SECONDS = 10

# Whole texts are synced, because pygls splits lines differently from editors when it applies a partial change.
server = LanguageServer("maskwire", version("maskwire"), types.TextDocumentSyncKind.Full)
workspace = SchemaWorkspace(
    server.text_document_publish_diagnostics,
    lambda text: server.window_show_message(types.ShowMessageParams(types.MessageType.Info, text)),
)


def _text(path: Path, source: str) -> EditorText:
    return EditorText(path.resolve(), source, server.workspace.position_codec.client_num_units)


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def did_open(params: types.DidOpenTextDocumentParams) -> None:
    document = params.text_document
    if path := to_fs_path(document.uri):
        workspace.open(document.uri, _text(Path(path), document.text), document.version)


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
    workspace.files_changed()


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def did_change_watched_files(params: types.DidChangeWatchedFilesParams) -> None:
    workspace.files_changed()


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
    if file is None or (file.language and not file.is_saved):
        return None
    text, requests, pointer, content = file.text, file.requests, None, None
    if file.language is None:
        node = await in_daemon_thread(lambda: text.outline.at(text.offset(params.position)))
        pointer = node.pointer if node else ""
        if setting := SETTINGS.get(setting_path(pointer) or ()):
            return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, setting.meaning))
    with suppress(MaskwireError, TimeoutError):  # the diagnostics say what is wrong
        for request in requests:
            asking = workspace.ask(file, request, describe_field, pointer, params.position.line + 1)
            # Editors often cancel a hover. Ending its child then would cost the next one a new process.
            answer = await asyncio.shield(asyncio.wait_for(asking, HOVER_SECONDS))
            if content := answer.content:
                break
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, content)) if content else None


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
    for problem in answer.problems:
        shown = diagnostics.diagnostic(problem, text)
        if not wanted.start.line <= shown.range.start.line <= wanted.end.line:
            continue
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
        file.may_run = True
        workspace.check(file)


@server.command("maskwire.explain")
async def explain(uri: str, text: str) -> Any:
    """Says why `text` is forbidden, with the automaton's graph. A Python file is run."""
    if (file := workspace.files.get(uri)) is None:
        return {"error": "the schema's file is not open"}
    await workspace.read_requests(file, is_asked=True)
    try:
        return (await workspace.ask(file, file.requests[0], explain_text, text)).content
    except MaskwireError as error:
        return {"error": str(error)}
