"""Hints and diagnostics as the editor shows them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opspec.base.diagnostics import Diagnostic, Span, counted
from opspec.editor.hints import Hint
from opspec.editor.playground.offsets import Offsets
from opspec.editor.playground.question import Answer

# Laying out more than these could hold up the page.
MOST_HINTS = 5000
_MOST_DETAILS = 20
_LONGEST = 300  # letters of one text


def clipped(text: str, most: int = _LONGEST) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def checked(
    text: str, file: str, hints: Sequence[Hint], diagnostics: Sequence[Diagnostic], status: str = ""
) -> Answer:
    """The answer to `check`. `status` is shown if nothing is wrong."""
    offsets = Offsets(text)
    return {
        "hints": [
            {
                "at": offsets.of((hint.line, hint.column)),
                "text": clipped(hint.text),
                "kind": hint.kind,
                "isTentative": hint.is_tentative,
            }
            for hint in hints[:MOST_HINTS]
        ],
        "diagnostics": [_shown(diagnostic, file, offsets) for diagnostic in diagnostics],
        "status": counted(len(diagnostics), "mistake") if diagnostics else clipped(status),
    }


def _shown(diagnostic: Diagnostic, file: str, offsets: Offsets) -> Answer:
    """Only this text can be underlined or fixed."""
    span = diagnostic.span if diagnostic.span and diagnostic.span.file == file else None
    fixes = [fix for fix in diagnostic.fixes if all(e.span.file == file for e in fix.edits)]
    details = [
        *(f"{_named(label.span, file)}: {label.message}" for label in diagnostic.labels),
        *diagnostic.notes,
        *(text for text in diagnostic.helps if all(text != fix.help for fix in fixes)),
    ]
    return {
        "code": diagnostic.code,
        "message": clipped(diagnostic.message, 1000),
        **({"line": span.line, **offsets.range(span)} if span else {}),
        "details": [clipped(text) for text in details[:_MOST_DETAILS]],
        "fixes": [
            {
                "help": clipped(fix.help),
                "changes": [{**offsets.range(e.span), "insert": e.replacement} for e in fix.edits],
            }
            for fix in fixes[:_MOST_DETAILS]
        ],
    }


def _named(span: Span, file: str) -> str:
    if span.file == file:
        return f"line {span.line}"
    name = "the example" if span.file.startswith("<") else Path(span.file).name
    return f"{name}, line {span.line}"
