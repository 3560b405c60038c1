"""Where a name is defined: in the text, in a file that it imports, or in a spec."""

from __future__ import annotations

import re
from pathlib import Path

from opspec.base.diagnostics import Error, Span
from opspec.editor.document import Document, Place
from opspec.editor.reading.callees import callee_of
from opspec.editor.reading.cursor import cursor_at
from opspec.editor.reading.names import imported_file, meaning
from opspec.spec.registry import Registry

_MODULE = re.compile(r"\s*from\s+(\.?)([\w.]*)")


def definition(document: Document, place: Place) -> Span | None:
    cursor = cursor_at(document.lines, place)
    name, place = cursor.word, (cursor.line, cursor.column)
    if not cursor.is_name:
        return None
    module = _MODULE.match(document.lines[cursor.line - 1])
    if module and module.start(2) < cursor.column <= module.end(2):
        file = imported_file(document, module[2].split("."), bool(module[1]))
        return start_of(file.file) if file else None
    if cursor.is_keyword and cursor.call:
        callee = callee_of(document, cursor.call.name, place)
        parameter = callee.parameter(name) if callee else None
        return parameter.span if parameter else None
    meant = meaning(document, name, place, cursor.is_called)
    if isinstance(meant, Document):
        return start_of(meant.file)
    return meant.span if meant else spec_of(name, document.registry)


def spec_of(name: str, registry: Registry) -> Span | None:
    """That of an op or of a fragment, even if it does not load."""
    try:
        return start_of(registry.path(name))
    except (KeyError, Error):
        return None


def start_of(file: str | Path) -> Span:
    return Span(str(file), 1, 1, 0, "")
