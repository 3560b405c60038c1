"""Connects the protocol's methods to the workspace, on pygls."""

from __future__ import annotations

import asyncio
import importlib.metadata
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from opspec.base.interrupt import Interrupted, interrupted_when
from opspec.editor.pages import op_page
from opspec.editor.server import answers
from opspec.editor.server.messages import Messages, markdown
from opspec.editor.server.projects import Projects
from opspec.editor.server.worker import Worker
from opspec.editor.server.workspace import OpenFile, Workspace

_T = TypeVar("_T")


class _Request(NamedTuple):
    """One that `gives_way` is dropped when an edit follows it, since the editor will ask again."""

    answer: Callable[[OpenFile, Messages, Any], object]
    options: object = None
    gives_way: bool = False


_REQUESTS = {
    types.TEXT_DOCUMENT_INLAY_HINT: _Request(answers.inlay_hints, gives_way=True),
    types.TEXT_DOCUMENT_CODE_ACTION: _Request(
        answers.quick_fixes,
        types.CodeActionOptions([types.CodeActionKind.QuickFix]),
        gives_way=True,
    ),
    types.TEXT_DOCUMENT_HOVER: _Request(answers.hover_at),
    types.TEXT_DOCUMENT_DEFINITION: _Request(answers.definition_at),
    types.TEXT_DOCUMENT_COMPLETION: _Request(
        answers.completions_at, types.CompletionOptions([".", '"', "'"], resolve_provider=True)
    ),
    types.TEXT_DOCUMENT_SIGNATURE_HELP: _Request(
        answers.signature_at, types.SignatureHelpOptions(["(", ","], ["=", ")"])
    ),
}


class Server:
    """`folders` hold specs for every file, beside those of its project."""

    def __init__(self, folders: Sequence[Path]) -> None:
        # Texts are small, so the editor sends each whole, and we cannot drift from its copy.
        version = importlib.metadata.version("opspec")
        self._pygls = LanguageServer("opspec", version, types.TextDocumentSyncKind.Full)
        self._workspace = Workspace(Projects(folders, Path.cwd()))
        self._worker = Worker(self._publish, self._in_a_pause)
        self._edits = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        handlers: dict[str, Callable[[Any], Any]] = {
            types.INITIALIZE: self._initialize,
            types.TEXT_DOCUMENT_DID_OPEN: self._edited,
            types.TEXT_DOCUMENT_DID_CHANGE: self._edited,
            types.TEXT_DOCUMENT_DID_CLOSE: self._closed,
            types.COMPLETION_ITEM_RESOLVE: self._with_page,
        }
        for method, handler in handlers.items():
            self._pygls.feature(method)(partial(handler))  # pygls marks it, which no method allows
        for method, request in _REQUESTS.items():
            self._pygls.feature(method, request.options)(partial(self._answer, request))

    def serve(self) -> None:
        """On standard input and output, until the editor ends it."""
        # pygls closes what it writes to, and the command still has to flush its own stream.
        self._pygls.start_io(stdout=os.fdopen(os.dup(sys.stdout.fileno()), "wb"))

    def _initialize(self, params: types.InitializeParams) -> None:
        self._loop = asyncio.get_running_loop()
        if root := _path_of(self._pygls.workspace.root_uri or ""):
            self._workspace.projects.root = root

    def _edited(
        self, params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams
    ) -> None:
        uri, version = params.text_document.uri, params.text_document.version
        text = self._pygls.workspace.get_text_document(uri).source
        self._edits += 1
        self._worker.submit(partial(self._workspace.put, uri, _path_of(uri), text, version))

    def _closed(self, params: types.DidCloseTextDocumentParams) -> None:
        def close() -> None:
            self._workspace.close(uri := params.text_document.uri)
            cleared = types.PublishDiagnosticsParams(uri, [])
            self._send(self._pygls.text_document_publish_diagnostics, cleared)

        self._worker.submit(close)

    async def _answer(self, request: _Request, params: Any) -> object:
        edits = self._edits

        def answer() -> object:
            file = self._workspace.current(params.text_document.uri)
            if not (file and file.document):
                return None
            with interrupted_when(lambda: request.gives_way and self._edits != edits):
                return request.answer(file, self._messages(file), params)

        return await self._on_worker(answer)

    async def _with_page(self, item: types.CompletionItem) -> types.CompletionItem:
        def resolved() -> types.CompletionItem:
            file = self._workspace.current(item.data) if isinstance(item.data, str) else None
            if file and file.registry and item.label in file.registry:
                item.documentation = markdown(op_page(item.label, file.registry))
            return item

        return await self._on_worker(resolved)

    async def _on_worker(self, job: Callable[[], _T]) -> _T:
        try:
            return await asyncio.wrap_future(self._worker.submit(job))
        except Interrupted:
            raise asyncio.CancelledError from None

    def _in_a_pause(self) -> None:
        self._workspace.projects.reload_edited_builtins()
        importlib.import_module("z3")  # the first edit that needs it would otherwise wait for it

    def _publish(self) -> None:
        for file, found, is_indirect in self._workspace.reports():
            diagnostics = list(map(self._messages(file).diagnostic, found))
            params = types.PublishDiagnosticsParams(file.uri, diagnostics, file.version)
            self._send(self._pygls.text_document_publish_diagnostics, params)
            abilities = self._pygls.client_capabilities.workspace
            if (
                is_indirect
                and abilities
                and abilities.inlay_hint
                and abilities.inlay_hint.refresh_support
            ):
                self._send(self._pygls.workspace_inlay_hint_refresh, None)

    def _send(self, method: Callable[[_T], object], params: _T) -> None:
        """From the worker. Only the loop's thread may write."""
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(method, params)

    def _messages(self, file: OpenFile) -> Messages:
        return Messages(file, self._workspace, self._pygls.workspace.position_codec)


def _path_of(uri: str) -> Path | None:
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return Path(path) if path else None
