"""The shapes and the inferred arguments to show inside a text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from attrs import evolve, frozen

from opspec.base.diagnostics import Span
from opspec.editor.document import Document
from opspec.ir.nodes import Node
from opspec.report.table import ports_text
from opspec.symbolic.show import show

_UNFINISHED = ("E_SYNTAX", "E_NAME", "E_ARGUMENT")


@frozen
class Hint:
    """Text to show before a place. A tentative one holds if an unfinished line changes nothing."""

    line: int
    column: int
    text: str
    kind: Literal["shape", "argument"]
    is_tentative: bool = False


def hints(document: Document, earlier: tuple[Document, Sequence[Hint]] | None = None) -> list[Hint]:
    """`earlier` is a version before this one, with its hints. They fill what a mistake hides."""
    found = _own(document)
    if broken := _broken_lines(document):
        if earlier and _still_hold(earlier[0], document):
            others = _carried(document, *earlier)
        else:
            others = _own(_without(document, broken))
        taken = broken | {hint.line for hint in found}
        found += [evolve(hint, is_tentative=True) for hint in others if hint.line not in taken]
    return sorted(found, key=lambda hint: (hint.line, hint.column))


def _broken_lines(document: Document) -> set[int]:
    return {
        d.span.line
        for d in document.first_diagnostics
        if d.code in _UNFINISHED and d.span and d.span.file == document.file
    }


def _still_hold(old: Document, new: Document) -> bool:
    """Old hints do not, once a line is left unfinished and something else is changed."""
    if not _broken_lines(old):
        return True
    head, tail = _unedited(old, new)
    edited = enumerate(new.lines[head : len(new.lines) - tail], head + 1)
    is_only_there = {number for number, line in edited if line.strip()} <= _broken_lines(new)
    return is_only_there and old.text != new.text  # or else an import or a spec has changed


def _own(document: Document) -> list[Hint]:
    runs: dict[Span, list[Node]] = {}
    for node in document.nodes:
        runs.setdefault(node.span, []).append(node)
    # A line shows what its last call gives, which is the outermost.
    last = {
        span.end[0]: span for span in sorted(runs, key=lambda s: (s.end, [-n for n in s.start]))
    }
    found = [
        Hint(*span.end, text, "shape")
        for span in last.values()
        if (text := over_runs(ports_text(node.outputs, False) for node in runs[span]))
    ]
    for span, nodes in runs.items():
        line, column = span.end
        before = document.lines[line - 1][: column - 1]
        if before.endswith(")") and (text := over_runs(map(inferred_text, nodes))):
            comma = "" if before[:-1].rstrip().endswith(("(", ",")) else ", "
            found.append(Hint(line, column - 1, comma + text, "argument"))
    return found


def inferred_text(node: Node) -> str:
    instance = node.instance
    names = [name for name in instance.op.names if name in instance.inferred] if instance else []
    return ", ".join(f"{name}={show(instance.sizes[name])}" for name in names if instance)


def over_runs(texts: Iterable[str]) -> str:
    """The first and the last, where the passes of a loop differ."""
    first, *others = dict.fromkeys(texts)
    return f"{first} … {others[-1]}" if others else first


def _without(document: Document, lines: set[int]) -> Document:
    kept = [
        f"{line[: len(line) - len(line.lstrip())]}pass" if number in lines else line
        for number, line in enumerate(document.lines, 1)
    ]
    return document.with_text("\n".join(kept))


def _carried(document: Document, old: Document, found: Sequence[Hint]) -> list[Hint]:
    """The hints of the lines before and after those that were edited."""
    head, tail = _unedited(old, document)
    moved = len(document.lines) - len(old.lines)
    return [
        hint if hint.line <= head else evolve(hint, line=hint.line + moved)
        for hint in found
        if not head < hint.line <= len(old.lines) - tail
    ]


def _unedited(old: Document, new: Document) -> tuple[int, int]:
    """How many lines are alike at the start, and how many at the end."""
    head = _alike(old.lines, new.lines)
    return head, _alike(old.lines[head:][::-1], new.lines[head:][::-1])


def _alike(first: Sequence[str], second: Sequence[str]) -> int:
    """How many lines both begin with."""
    pairs = list(zip(first, second, strict=False))
    return next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))
