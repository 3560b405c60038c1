"""Our records as the protocol's, with places counted as the editor counts them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from opspec.base.diagnostics import Diagnostic, Fix, Span
from opspec.editor.completion import Completion
from opspec.editor.document import Place
from opspec.editor.hints import Hint
from opspec.editor.server.workspace import OpenFile, Workspace
from opspec.editor.signatures import SignatureHelp

_KINDS = {
    "op": types.CompletionItemKind.Function,
    "block": types.CompletionItemKind.Function,
    "variable": types.CompletionItemKind.Variable,
    "argument": types.CompletionItemKind.Property,
    "value": types.CompletionItemKind.EnumMember,
    "file": types.CompletionItemKind.Module,
    "keyword": types.CompletionItemKind.Keyword,
}
_BOM = "\ufeff"
_LINE_END = re.compile(r"\r\n|\r|\n")  # not `splitlines`, which also cuts at a form feed


class Positions:
    """Of one text. Spans leave out a BOM, which an editor may count."""

    def __init__(self, text: str, codec: PositionCodec) -> None:
        self._lines, self._codec = _LINE_END.split(text), codec
        self._skipped = 1 if text.startswith(_BOM) else 0
        self.line_end = found[0] if (found := _LINE_END.search(text)) else "\n"

    def place(self, position: types.Position) -> Place:
        index = min(position.line, len(self._lines) - 1)
        line = self._lines[index]
        units = min(position.character, self._codec.client_num_units(line))
        column = self._codec.position_from_client_units([line], types.Position(0, units)).character
        return index + 1, max(column - (0 if index else self._skipped), 0) + 1

    def position(self, place: Place) -> types.Position:
        index = min(place[0], len(self._lines)) - 1
        before = self._lines[index][: place[1] - 1 + (0 if index else self._skipped)]
        return types.Position(index, self._codec.client_num_units(before))

    def range(self, span: Span) -> types.Range:
        return types.Range(self.position(span.start), self.position(span.end))


class Messages:
    """Those about one file, whose spans may also be in others."""

    def __init__(self, file: OpenFile, workspace: Workspace, codec: PositionCodec) -> None:
        self._file, self._workspace, self._codec = file, workspace, codec
        self.positions = Positions(file.text, codec)
        self._texts = {file.name: (file.uri, self.positions)}

    def location(self, span: Span) -> types.Location:
        uri, positions = self._text(span.file)
        return types.Location(uri, positions.range(span))

    def diagnostic(self, found: Diagnostic) -> types.Diagnostic:
        assert found.span
        lines = [found.message, *(f"note: {note}" for note in found.notes)]
        lines += [f"help: {text}" for text in found.helps]
        related = [
            types.DiagnosticRelatedInformation(self.location(label.span), label.message)
            for label in found.labels
        ]
        return types.Diagnostic(
            self.positions.range(found.span),
            "\n".join(lines),
            types.DiagnosticSeverity.Error,
            code=found.code,
            source="opspec",
            related_information=related or None,
        )

    def quick_fix(self, fix: Fix, found: Diagnostic) -> types.CodeAction:
        changes: dict[str, list[types.TextEdit]] = {}
        for edit in fix.edits:
            uri, positions = self._text(edit.span.file)
            text = edit.replacement.replace("\n", positions.line_end)
            changes.setdefault(uri, []).append(types.TextEdit(positions.range(edit.span), text))
        return types.CodeAction(
            fix.help,
            types.CodeActionKind.QuickFix,
            [self.diagnostic(found)],
            is_preferred=len(found.fixes) == 1,
            edit=types.WorkspaceEdit(changes),
        )

    def hint(self, hint: Hint) -> types.InlayHint:
        is_shape = hint.kind == "shape"
        return types.InlayHint(
            self.positions.position((hint.line, hint.column)),
            hint.text,
            types.InlayHintKind.Type if is_shape else types.InlayHintKind.Parameter,
            tooltip="As it was without the unfinished line" if hint.is_tentative else None,
            padding_left=is_shape,
        )

    def completions(self, found: Sequence[Completion], place: Place) -> list[types.CompletionItem]:
        end = self.positions.position(place)
        starts = {each.column: self.positions.position((place[0], each.column)) for each in found}
        return [
            types.CompletionItem(
                each.label,
                kind=_KINDS[each.kind],
                detail=each.detail or None,
                documentation=markdown(each.doc) if each.doc else None,
                sort_text=f"{index:05}",
                text_edit=types.TextEdit(types.Range(starts[each.column], end), each.label),
                # An op's page is sent only for the item that the user comes to.
                data=self._file.uri if each.kind == "op" else None,
            )
            for index, each in enumerate(found)
        ]

    def signature(self, found: SignatureHelp) -> types.SignatureHelp:
        def offset(index: int) -> int:
            return int(self._codec.client_num_units(found.label[:index]))

        parameters = [
            types.ParameterInformation((offset(start), offset(stop)), markdown(doc))
            for start, stop, doc in found.parameters
        ]
        # Left out, it would mean the first. Editors mark none for one past the last.
        active = len(parameters) if found.active is None else found.active
        signature = types.SignatureInformation(found.label, markdown(found.doc), parameters, active)
        return types.SignatureHelp([signature], 0, active)

    def _text(self, name: str) -> tuple[str, Positions]:
        if name not in self._texts:
            file = self._workspace.open_file(name)
            text = file.text if file else self._workspace.saved_text(name)
            uri = file.uri if file else Path(name).absolute().as_uri()
            self._texts[name] = uri, Positions(text, self._codec)
        return self._texts[name]


def markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)
