"""Python counts lines and characters. A browser counts UTF-16 units from the start of the text."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate

from opspec.base.diagnostics import Span
from opspec.editor.document import Place


class Offsets:
    def __init__(self, text: str) -> None:
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._doubles = [found.start() for found in re.finditer("[\U00010000-\U0010ffff]", text)]

    def of(self, place: Place) -> int:
        """A place beyond its line is at the line's end, and one beyond the text at the text's."""
        line, column = place
        if line >= len(self._starts):
            index = self._starts[-1] - 1
        else:
            index = min(self._starts[line - 1] + column, self._starts[line]) - 1
        return index + bisect_left(self._doubles, index)

    def range(self, span: Span) -> dict[str, int]:
        return {"from": self.of(span.start), "to": self.of(span.end)}

    def place(self, offset: int) -> Place:
        index = offset - sum(at + count < offset for count, at in enumerate(self._doubles))
        line = bisect_right(self._starts, index)
        return line, index - self._starts[line - 1] + 1
