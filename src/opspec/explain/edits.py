"""Tries edits of a network, of a file that it imports or of a spec, by checking it again."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from attrs import frozen

from opspec.base.diagnostics import Diagnostic, Edit, Span
from opspec.frontend.source import Source

# Limits count work and not time. The unit is the solver's, about one call.
_EFFORT_BUDGET = 4000
_LEAST_EFFORT = 100
_CHARACTERS_PER_UNIT = 40

# Diagnostics without advice, and the effort that finding them took.
Checked = tuple[Sequence[Diagnostic], float]


class Trials(NamedTuple):
    """`text_of` a file is `None` where it cannot be edited. `check` takes a file and its new text.

    `check_given` respells a word in the constants and shapes given apart from the text, and is
    `None` if they do not have it.
    """

    text_of: Callable[[str], str | None]
    check: Callable[[str, str], Checked]
    check_given: Callable[[str, str], Checked | None]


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


_NO_EFFECT = Effect(False, (), ())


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

    def __init__(self, source: Source, known: Sequence[Diagnostic], trials: Trials) -> None:
        self.source, self.known, self.trials = source, known, trials
        self.text = Text(source.text, source.file)
        self._texts: dict[str, Text | None] = {source.file: self.text}
        gave_up = any(diagnostic.code == "E_LIMIT" for diagnostic in known)
        self.budget: float = 0 if gave_up else _EFFORT_BUDGET

    def text_of(self, file: str) -> Text | None:
        if file not in self._texts:
            found = self.trials.text_of(file)
            self._texts[file] = None if found is None else Text(found, file)
        return self._texts[file]

    def run(self, target: Diagnostic, edits: Sequence[Edit]) -> Effect:
        """The edits are of one file."""
        text = self.text_of(edits[0].span.file)
        if self.budget <= 0 or text is None:
            return _NO_EFFECT
        return self._effect(target, text, edits, self.trials.check(text.file, text.edited(edits)))

    def run_given(self, target: Diagnostic, word: str, replacement: str) -> Effect:
        checked = self.trials.check_given(word, replacement) if self.budget > 0 else None
        return self._effect(target, self.text, (), checked) if checked else _NO_EFFECT

    def _effect(
        self, target: Diagnostic, text: Text, edits: Sequence[Edit], checked: Checked
    ) -> Effect:
        found, effort = checked
        self.budget -= max(_LEAST_EFFORT, effort + len(self.text.text) / _CHARACTERS_PER_UNIT)
        span = self._place(target, text)
        lines: set[int | None] = {*(range(span.line, span.end[0] + 1) if span else ())}
        lines.update(edit.span.line for edit in edits)
        if text is self.text:  # what it calls in other files is this line's doing
            lines.add(None)
        left = Counter(self._identity(diagnostic, text, ()) for diagnostic in self.known)
        here, elsewhere = [], []
        for diagnostic in found:
            identity = self._identity(diagnostic, text, edits)
            if left[identity]:
                left[identity] -= 1
            elif identity[0] in lines:
                here.append(diagnostic)
            else:
                elsewhere.append(diagnostic)
        return Effect(left[self._identity(target, text, ())] > 0, tuple(here), tuple(elsewhere))

    def _place(self, found: Diagnostic, text: Text) -> Span | None:
        """A mistake in a spec's body is reported at the call, with a label in the spec."""
        labels = [label.span for label in found.labels] if text.file.endswith(".toml") else []
        return next(filter(text.holds, [found.span, *labels]), None)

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

    def _identity(
        self, found: Diagnostic, text: Text, edits: Sequence[Edit]
    ) -> tuple[int | None, str, str]:
        """By the line of `text` that it would have without the edits."""
        span = self._place(found, text)
        line = span.line if span else None
        for edit in sorted(edits, key=lambda edit: edit.span.start):
            if line and line > edit.span.line:
                added = edit.replacement.count("\n") - (edit.span.end[0] - edit.span.line)
                line = max(edit.span.line, line - added)
        return line, found.code, found.message
