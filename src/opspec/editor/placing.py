"""Finds where in a text to underline a mistake that may be in another file, or in none."""

from __future__ import annotations

import re
from pathlib import Path

from attrs import evolve

from opspec.base.diagnostics import Diagnostic, Label, Span
from opspec.editor.document import Text


def placed(diagnostic: Diagnostic, text: Text) -> Diagnostic:
    """With a span in this text. One that it had elsewhere becomes its first label."""
    span = diagnostic.span
    if span and span.file == text.file:
        return diagnostic
    own = next((label for label in diagnostic.labels if label.span.file == text.file), None)
    labels = [label for label in diagnostic.labels if label is not own]
    if span is None:
        return evolve(diagnostic, span=own.span if own else _first(text), labels=tuple(labels))
    path = Path(span.file)
    return evolve(
        diagnostic,
        message=f"in {path.name}, line {span.line}: {diagnostic.message}",
        span=own.span if own else _mention(path.stem, text) or _first(text),
        labels=(Label(span, "the mistake is here"), *labels),
    )


def _mention(name: str, text: Text) -> Span | None:
    """The import of a file, or the first call of a spec's op."""
    word = re.compile(rf"\b{re.escape(name)}\b")
    for number, line in enumerate(text.lines, 1):
        if found := word.search(line.partition("#")[0]):
            return text.span(number, found.start() + 1, len(name))
    return None


def _first(text: Text) -> Span:
    """The first line that is not a comment."""
    lines = enumerate(text.lines, 1)
    number = next((n for n, line in lines if line.lstrip()[:1] not in ("", "#")), 1)
    return text.span(number, 1, len(text.lines[number - 1]))
