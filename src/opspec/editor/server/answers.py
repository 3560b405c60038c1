"""The answer to each request about an open file."""

from __future__ import annotations

from lsprotocol import types

from opspec.base.diagnostics import Diagnostic
from opspec.editor.completion import completions
from opspec.editor.definitions import definition
from opspec.editor.document import Document
from opspec.editor.hover import hover
from opspec.editor.server.messages import Messages, markdown
from opspec.editor.server.workspace import OpenFile
from opspec.editor.signatures import signature_help


def inlay_hints(
    file: OpenFile, messages: Messages, params: types.InlayHintParams
) -> list[types.InlayHint]:
    first, last = params.range.start.line + 1, params.range.end.line + 1
    return [messages.hint(hint) for hint in file.hints() if first <= hint.line <= last]


def quick_fixes(
    file: OpenFile, messages: Messages, params: types.CodeActionParams
) -> list[types.CodeAction]:
    """For the mistakes on the lines asked about, wherever on them the cursor is."""
    first, last = params.range.start.line + 1, params.range.end.line + 1

    def is_here(found: Diagnostic) -> bool:
        return bool(found.span and found.span.line <= last and first <= found.span.end[0])

    # Editors ask at each move of the cursor, which should not wait for advice on other lines.
    if not any(map(is_here, file.diagnostics(with_advice=file.is_advised))):
        return []
    mistakes = filter(is_here, file.diagnostics(with_advice=True))
    return [messages.quick_fix(fix, found) for found in mistakes for fix in found.fixes]


def hover_at(file: OpenFile, messages: Messages, params: types.HoverParams) -> types.Hover | None:
    document, place = file.document, messages.positions.place(params.position)
    assert document
    found = hover(document, place) if isinstance(document, Document) else document.hover(place)
    if found is None:
        return None
    return types.Hover(markdown(found.markdown), messages.positions.range(found.span))


def definition_at(
    file: OpenFile, messages: Messages, params: types.DefinitionParams
) -> types.Location | None:
    document, place = file.document, messages.positions.place(params.position)
    assert document
    if isinstance(document, Document):
        span = definition(document, place)
    else:
        span = document.definition(place)
    return messages.location(span) if span else None


def completions_at(
    file: OpenFile, messages: Messages, params: types.CompletionParams
) -> list[types.CompletionItem]:
    if not isinstance(file.document, Document):
        return []
    place = messages.positions.place(params.position)
    return messages.completions(completions(file.document, place), place)


def signature_at(
    file: OpenFile, messages: Messages, params: types.SignatureHelpParams
) -> types.SignatureHelp | None:
    if not isinstance(file.document, Document):
        return None
    found = signature_help(file.document, messages.positions.place(params.position))
    return messages.signature(found) if found else None
