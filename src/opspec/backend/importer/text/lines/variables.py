"""Names a block's variables. One name serves several whose lives do not overlap."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from opspec.backend.importer.text.lines.hints import TELLING, Hints
from opspec.backend.importer.text.names import variable_name, variants
from opspec.backend.importer.text.structure.wiring import Source, Use, Wiring

_Life = tuple[float, float]
_SHORT = 12
_WHOLE_BLOCK = (0.0, float("inf"))
# Stands for a variable until all are known. No name of the original's keeps such a letter.
_MARK = "\N{GREEK SMALL LETTER LAMDA}"


class Variables:
    """`reserved` has the names that no variable may have, and `used` gains each that is given."""

    def __init__(
        self, wiring: Wiring, hints: Hints, reserved: Sequence[Container[str]], used: set[str]
    ) -> None:
        self.wiring, self.hints, self.reserved, self.used = wiring, hints, reserved, used
        self.names: dict[Source, str] = {}
        self.marks: dict[Source, str] = {}  # of those that the text reads, and so has to assign
        self.readers: defaultdict[Source, list[Use]] = defaultdict(list)
        self.writers: defaultdict[Source, list[Source]] = defaultdict(list)
        for source, variable in wiring.variables.items():
            self.writers[variable].append(source)
        for use in wiring.may_be_implicit:
            for variable in filter(None, wiring.choices(use)):
                self.readers[variable].append(use)
        self._positions = {each: n for n, each in enumerate(wiring.block.statements(), 1)}
        self._loops = [
            (self._positions[part.statements[0]], self._positions[part.statements[-1]])
            for part in wiring.block.parts
            if part.passes is not None
        ]
        self._given: set[str] = set()  # the parameters' names, which suit what is made of them
        self._lives: defaultdict[str, list[_Life]] = defaultdict(list)

    def claim(self, wanted: str) -> str:
        """A name for something else, which has it throughout the block."""
        return self._free(variants(variable_name(wanted)), _WHOLE_BLOCK)

    def fix(self, variable: Source, name: str) -> None:
        self.names[variable] = name
        self._lives[name].append(self._life(variable))

    def declare(self, variable: Source) -> str:
        if variable not in self.names:
            self.names[variable] = self._free(self._candidates(variable), self._life(variable))
            self._given.update([] if variable.statement else [self.names[variable]])
        return self.names[variable]

    def read(self, variable: Source) -> str:
        """Its name if it has one yet, and otherwise a mark for `named` to replace."""
        mark = f"{_MARK}{len(self.marks)}".ljust(self.length(variable), _MARK)
        return self.marks.setdefault(variable, self.names.get(variable, mark))

    def length(self, variable: Source) -> int:
        """That of the name that it is likely to get."""
        first, second = itertools.islice(self._candidates(variable), 2)
        return len(self.names.get(variable) or (second if first == "h" else first))

    def named(self, lines: list[str]) -> list[str]:
        """A tensor that goes round a loop picks first, and then those that are soon used."""

        def rank(variable: Source) -> tuple[bool, bool, float]:
            start, stop = self._life(variable)
            is_main = all(source.number == 0 for source in self.writers[variable])
            is_carried = len(self.writers[variable]) > 1
            return not (is_main and is_carried), stop - start > 2, start

        names = {self.marks[each]: self.declare(each) for each in sorted(self.marks, key=rank)}
        return [
            re.sub(rf"{_MARK}\d+{_MARK}*", lambda m: names.get(m[0], m[0]), line) for line in lines
        ]

    def _free(self, candidates: Iterator[str], life: _Life) -> str:
        name = next(
            name
            for name in candidates
            if not any(name in names for names in self.reserved)
            if all(stop < life[0] or life[1] < start for start, stop in self._lives[name])
        )
        self._lives[name].append(life)
        self.used.add(name)
        return name

    def _life(self, variable: Source) -> _Life:
        """In statements, each of which reads and half a step later writes."""
        at, end = self._positions, len(self._positions) + 1
        writes = [at[s.statement] + 0.5 if s.statement else 0 for s in self.writers[variable]]
        reads = [at[use.statement] if use.statement else end for use in self.readers[variable]]
        start, stop = min(writes + reads), max(writes + reads)
        for first, last in self._loops:
            is_inside = first <= start and stop < last + 1
            is_carried = min(reads, default=end) < min(writes)
            if start < last + 1 and stop >= first and (is_carried or not is_inside):
                start, stop = min(start, first - 0.25), max(stop, last + 0.75)
        return 0 if variable in self.wiring.unset else start, stop

    def _candidates(self, variable: Source) -> Iterator[str]:
        writers = self.writers[variable]
        by_source = [self.wiring.tensors_of(source) for source in writers]
        tensors = [tensor for own in by_source for tensor in own]
        wishes = [variable_name(name) for own in by_source for name in self.hints.names_for(own)]
        is_activation = self.hints.is_activation(tensors[0] if tensors else None)
        if Source(None, 0) in writers and (is_activation or not wishes or writers[1:]):
            yield "x"
        is_given = any(source.statement is None for source in writers)
        is_side = is_given or any(s.number for s in writers) or self._is_passed_aside(variable)
        if is_side or not is_activation:
            yield from wishes
            if is_given and not wishes:
                wishes = [self._parameter_name(variable)]
            yield from variants(wishes[0]) if wishes else ()
        if len(writers) == 1:
            yield from (wish for wish in wishes if wish in TELLING or wish in self._given)
        yield from ("h", *[wish for wish in wishes if len(wish) <= _SHORT], "y", "z", *wishes)
        yield from variants("h")

    def _parameter_name(self, variable: Source) -> str:
        """What skips layers is only joined to other tensors, or added to one."""
        calls = [use.statement and use.statement.first.call for use in self.readers[variable]]
        specs = [call.op.spec for call in calls if call and len(call.inputs) > 1]
        joins = [spec for spec in specs if spec.stretch or spec.shape.inputs[0].variadic]
        return "skip" if len(joins) == len(calls) else "context"

    def _is_passed_aside(self, variable: Source) -> bool:
        """Whether blocks take it, and never as their main input."""
        uses = self.readers[variable]
        passed = [use for use in uses if use.statement and use.statement.first.children]
        return bool(passed) and all(use.number for use in passed)
