"""Tries edits of a network's text, by checking the edited text."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from attrs import frozen

from opspec.base.diagnostics import Diagnostic, Edit, Span
from opspec.frontend.source import Source

# Limits count work and not time. The unit is the solver's, about one call.
_EFFORT_BUDGET = 4000
_LEAST_EFFORT = 100
_CHARACTERS_PER_UNIT = 40

# The diagnostics of a text, without advice, and the effort that finding them took.
Check = Callable[[str], tuple[Sequence[Diagnostic], float]]


@frozen
class Effect:
    """Whether edits remove a diagnostic, and those that they bring, as placed in the new text."""

    removes: bool
    new_here: tuple[Diagnostic, ...]  # on the diagnostic's lines, or on none of the text's
    new_elsewhere: tuple[Diagnostic, ...]

    @property
    def mends_line(self) -> bool:
        return self.removes and not self.new_here

    @property
    def is_clean(self) -> bool:
        return self.mends_line and not self.new_elsewhere


class Text:
    """A source's characters, by span."""

    def __init__(self, text: str, file: str) -> None:
        self.text, self.file, self.lines = text, file, text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self.lines)]

    def holds(self, span: Span | None) -> bool:
        return span is not None and span.file == self.file

    def extent(self, span: Span) -> tuple[int, int]:
        start, stop = [self._starts[line - 1] + at - 1 for line, at in (span.start, span.end)]
        return start, stop

    def at(self, span: Span) -> str:
        return self.text[slice(*self.extent(span))]

    def span(self, start: int, stop: int) -> Span:
        first, last = [self.text.count("\n", 0, offset) for offset in (start, stop)]
        column, line = start - self._starts[first], self.lines[first]
        if first == last:
            return Span(self.file, first + 1, column + 1, stop - start, line)
        end = last + 1, stop - self._starts[last] + 1
        return Span(self.file, first + 1, column + 1, len(line) - column, line, end)

    def edited(self, edits: Iterable[Edit]) -> str:
        text = self.text
        for edit in sorted(edits, key=lambda edit: edit.span.start, reverse=True):
            start, stop = self.extent(edit.span)
            text = text[:start] + edit.replacement + text[stop:]
        return text


class EditChecker:
    """`known` are the text's own diagnostics. However large it is, one edit can be tried."""

    def __init__(self, source: Source, known: Sequence[Diagnostic], check: Check) -> None:
        self.source, self.text, self.check = source, Text(source.text, source.file), check
        self.known = Counter(self._identity(diagnostic, ()) for diagnostic in known)
        gave_up = any(diagnostic.code == "E_LIMIT" for diagnostic in known)
        self.budget: float = 0 if gave_up else _EFFORT_BUDGET

    def run(self, target: Diagnostic, edits: Sequence[Edit]) -> Effect:
        if self.budget <= 0:
            return Effect(False, (), ())
        text = self.text.edited(edits)
        found, effort = self.check(text)
        self.budget -= max(_LEAST_EFFORT, effort + len(text) / _CHARACTERS_PER_UNIT)
        span = target.span
        lines = {None, *(range(span.line, span.end[0] + 1) if span else ())}
        lines.update(edit.span.line for edit in edits)
        left, here, elsewhere = self.known.copy(), [], []
        for diagnostic in found:
            identity = self._identity(diagnostic, edits)
            if left[identity]:
                left[identity] -= 1
            elif identity[0] in lines:
                here.append(diagnostic)
            else:
                elsewhere.append(diagnostic)
        return Effect(left[self._identity(target, ())] > 0, tuple(here), tuple(elsewhere))

    def statement_with(self, node: ast.AST) -> ast.stmt | None:
        """The innermost statement of the text that holds `node`."""
        waiting: list[tuple[ast.AST, ast.stmt]] = [(top, top) for top in self.source.statements]
        line = getattr(node, "lineno", 0)
        for part, statement in waiting:
            if isinstance(part, ast.stmt):
                statement = part
                if not part.lineno <= line <= (part.end_lineno or line):
                    continue
            if part is node:
                return statement
            waiting += [(child, statement) for child in ast.iter_child_nodes(part)]
        return None

    def _identity(self, found: Diagnostic, edits: Sequence[Edit]) -> tuple[int | None, str, str]:
        """By the line that it would have without the edits."""
        line = found.line if self.text.holds(found.span) else None
        for edit in sorted(edits, key=lambda edit: edit.span.start):
            if line and line > edit.span.line:
                added = edit.replacement.count("\n") - (edit.span.end[0] - edit.span.line)
                line = max(edit.span.line, line - added)
        return line, found.code, found.message
