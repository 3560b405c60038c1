"""What may be typed at a place."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

from attrs import frozen

from opspec.base.dtypes import BYTES
from opspec.editor.document import Document, Place
from opspec.editor.pages import prose
from opspec.editor.reading.callees import Callee, callee_of
from opspec.editor.reading.cursor import Cursor, cursor_at
from opspec.editor.reading.names import Binding, imported_file, top_level, visible
from opspec.editor.signatures import parameter_at
from opspec.frontend.calls.options import INITIALIZERS
from opspec.frontend.constants import FUNCTIONS
from opspec.frontend.imports.library import SUFFIX, ZOO, key_of

Kind = Literal["op", "block", "variable", "argument", "value", "file", "keyword"]
_STATEMENTS = ("def", "for", "if", "elif", "else", "return", "from", "import")
_MODULE = re.compile(r"\s*(?:from|import)\s+(\.?)((?:\w+\.)*)")
_IMPORTED = re.compile(r"\s*from\s+(\.?)([\w.]*)\s+import\s+\(?\s*(?:[\w ]+,\s*)*")
_DTYPE = re.compile(r"[^=()]*\w\??\[[^=()]*\]\s*:\s*")
_NEW_NAME = re.compile(r"\s*(?:def\s[^=]*|for\s(?!.*\bin\b).*)|.*(?:\bas\s+|\.)")


@frozen
class Completion:
    """`label` replaces the text from `column` to the cursor. An op's `doc` is its `op_page`."""

    label: str
    kind: Kind
    column: int
    detail: str = ""
    doc: str = ""


def completions(document: Document, place: Place) -> list[Completion]:
    """The likeliest first. The editor keeps those that match what is typed."""
    found: dict[str, Completion] = {}
    for each in _candidates(document, cursor_at(document.lines, place), place):
        found.setdefault(each.label, each)
    return list(found.values())


def _candidates(document: Document, cursor: Cursor, place: Place) -> Iterator[Completion]:
    if cursor.is_in_comment or (cursor.is_code and cursor.word[:1].isdigit()):
        return
    call, column = cursor.call, cursor.column
    callee = callee_of(document, call.name, place) if call else None
    parameter = parameter_at(document, callee, call) if call and callee else None
    values = parameter.values if parameter else ()
    if cursor.quote is not None:
        words = [value[1:-1] for value in values if value.startswith('"')]
        yield from _all(words, "value", cursor.quote + 1)
    elif module := _MODULE.fullmatch(cursor.before):
        yield from _all(_files(document, module[2].split(".")[:-1], module[1]), "file", column)
    elif module := _IMPORTED.fullmatch(cursor.before):
        yield from _importable(
            document, list(filter(None, module[2].split("."))), module[1], column
        )
    elif _DTYPE.fullmatch(cursor.before) and not cursor.before.lstrip().startswith(_STATEMENTS):
        yield from _all(BYTES, "value", column)
    elif not _NEW_NAME.fullmatch(cursor.before):
        yield from _all(values, "value", column)
        if callee and cursor.starts_argument:
            yield from _keywords(callee, cursor)
        if parameter and parameter.name == "init":
            yield from _all(INITIALIZERS, "block", column)
        names = [
            each for each in visible(document, place) if each.span.start != (cursor.line, column)
        ]
        yield from (_named(each, column) for each in names)
        yield from _all(document.registry, "op", column)
        yield from _all(FUNCTIONS, "block", column)
        is_statement = not (call or cursor.before.strip())
        yield from _all(
            _STATEMENTS if is_statement else ("True", "False", "None"), "keyword", column
        )


def _all(labels: Iterable[str], kind: Kind, column: int) -> list[Completion]:
    return [Completion(label, kind, column) for label in labels]


def _keywords(callee: Callee, cursor: Cursor) -> Iterator[Completion]:
    assert cursor.call
    later = re.findall(r"(\w+)\s*=(?!=)", cursor.after.partition(")")[0])
    given, sign = {*cursor.call.keywords, *later}, "" if cursor.is_keyword else "="
    for each in callee.parameters:
        by_name = each.kind != "tensor" or each.is_optional
        if by_name and not each.takes_the_rest and each.name not in given:
            yield Completion(
                each.name + sign, "argument", cursor.column, each.label, prose(each.doc)
            )


def _named(binding: Binding, column: int) -> Completion:
    kind: Kind = "block" if binding.is_block or binding.is_import else "variable"
    return Completion(binding.name, kind, column, binding.span.text.strip()[:80])


def _importable(document: Document, words: list[str], dot: str, column: int) -> list[Completion]:
    file = imported_file(document, words, bool(dot))
    if file is None:
        return _all(_files(document, words, dot), "file", column)
    whole = _all(words[-1:], "file", column) if file.source.contract else []
    offered = [b for b in top_level(file) if b.is_block or b.name not in file.tensor_names]
    return [*whole, *(_named(each, column) for each in offered)]


def _files(document: Document, words: list[str], dot: str) -> list[str]:
    """The networks in a folder, and its folders that have some."""
    library, names = document.library(), [] if words or dot else [ZOO]
    key = key_of("", [*words, "_"], bool(dot))
    if path := library.path(key):
        names += [
            name for name in library.names_beside(key) if path.with_stem(name) != library.first
        ]
        with suppress(OSError), os.scandir(path.parent) as entries:
            folders = sorted(entry.name for entry in entries if entry.is_dir())
            names += [name for name in folders if any((path.parent / name).glob(f"*{SUFFIX}"))]
    return [name for name in names if name.isidentifier()]
