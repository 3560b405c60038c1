"""Statements with holes for their values, and the loops that runs of them are rolled into.

Passes are rolled up only where they are the same text around their holes, so a loop always does
what its passes would.
"""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count, groupby, product
from typing import NamedTuple

from opspec.backend.emit.source.units import MARK, Line, Origin
from opspec.backend.emit.source.values import literal_source

# Strings are written with escapes, so none of these is ever in one.
HOLE, _OPEN, _CLOSE = "\x01", "\x02", "\x03"
_PLACE = re.compile(f"{_OPEN}(.*?){_CLOSE}")
_NUMBER = re.compile(r"[1-9][0-9]{0,8}|0")
_ECHOES = re.compile(rf"{MARK.pattern}\((?P<echoes>(?:(?P<word>\w+)=(?P=word)(?:, |(?=\))))+)")
_LONGEST_PERIOD = 8
Shapes = tuple[tuple[str, ...], ...]


class Hole(NamedTuple):
    """A value as source, and a name for it. One with no name is a number in a layer's name."""

    text: str
    name: str = ""


class Step(NamedTuple):
    text: str
    holes: tuple[Hole, ...] = ()
    shapes: Shapes = ()
    origin: Origin | None = None
    depth: int = 0


class Pass(NamedTuple):
    """One time through one of a graph's loops."""

    loop: int
    number: int


class Entry(NamedTuple):
    """The statements for a call, and the loops that it is in, outermost first."""

    passes: tuple[Pass, ...]
    steps: list[Step]


def is_spellable(name: str) -> bool:
    """Whether it can follow a dot. Python normalises such names, and mangles some in a class."""
    is_word = name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")
    return is_word and (name.isascii() or unicodedata.normalize("NFKC", name) == name)


def attribute(owner: str, path: str) -> str:
    for name in path.split("."):
        is_plain = is_spellable(name)
        owner = f"{owner}.{name}" if is_plain else f"getattr({owner}, {literal_source(name)})"
    return owner


def place(name: str, in_loop: bool) -> tuple[str, tuple[Hole, ...]]:
    """A layer of `self`. In a loop, the numbers in its name are holes."""
    if not in_loop:
        return f"{_OPEN}{name}{_CLOSE}", ()
    holes = tuple(map(Hole, _NUMBER.findall(name)))
    return f"{_OPEN}{_NUMBER.sub(f'{{{HOLE}}}', name)}{_CLOSE}", holes


def reach(path: str, in_loop: bool) -> tuple[str, tuple[Hole, ...]]:
    """A layer of `self`, at any depth."""
    first, _, rest = path.partition(".")
    owner, holes = place(first, in_loop)
    return attribute(owner, rest) if rest else owner, holes


def counters(taken: Collection[str]) -> Iterator[str]:
    names = (name for n in count() for name in ("ijk" if n == 0 else [f"i{n}"]))
    return (name for name in names if name not in taken)


def rolled(entries: Iterable[Entry], taken: Collection[str] = ()) -> list[Step]:
    """The steps, with loops that count in variables other than those `taken`."""
    return [_with_names_fixed(step) for step in _rolled(entries, 0, taken)]


def _rolled(entries: Iterable[Entry], level: int, taken: Collection[str]) -> list[Step]:
    steps: list[Step] = []
    for loop, run in groupby(entries, lambda e: e.passes[level].loop if e.passes[level:] else None):
        if loop is None:
            steps += [step for entry in run for step in entry.steps]
            continue
        counter = next(counters(taken))
        passes = [
            (number, _rolled(own, level + 1, {*taken, counter}))
            for number, own in groupby(run, lambda entry: entry.passes[level].number)
        ]
        steps += _Roller([p for p in passes if p[1]], counter, taken).steps()
    return steps


class _Roller:
    def __init__(
        self, passes: list[tuple[int, list[Step]]], counter: str, taken: Collection[str]
    ) -> None:
        self.numbers, self.passes = [n for n, _ in passes], [steps for _, steps in passes]
        self.counter, self.taken = counter, taken
        forms: dict[object, int] = {}
        self.forms = [
            forms.setdefault(tuple([(s.depth, s.text) for s in steps]), len(forms))
            for steps in self.passes
        ]

    def steps(self) -> Iterator[Step]:
        start = 0
        while start < len(self.passes):
            periods = range(1, _LONGEST_PERIOD + 1)
            runs = [(period, self._repeats(start, period)) for period in periods]
            period, repeats = max(runs, key=lambda run: run[0] * run[1] if run[1] > 1 else 0)
            loop, used = self._best(start, period, repeats) if repeats > 1 else ([], 0)
            yield from loop or self.passes[start]
            start += used or 1

    def _repeats(self, start: int, period: int) -> int:
        forms, stop = self.forms, start + period
        while stop < len(forms) and forms[stop] == forms[stop - period]:
            stop += 1
        return (stop - start) // period

    def _best(self, start: int, period: int, repeats: int) -> tuple[list[Step], int]:
        """A loop and how many passes it stands for. A table of values is the last resort."""
        # The first and the last pass often differ from the rest, and values may take turns.
        for times, first, last in product(range(1, _LONGEST_PERIOD + 1), (0, 1), (0, 1)):
            begin, rest = start + period * first, (repeats - first - last) // times
            is_worthwhile = rest > 2 or (times, first, last) == (1, 0, 0)
            if is_worthwhile and (loop := self._loop(begin, period * times, rest)):
                before = [step for steps in self.passes[start:begin] for step in steps]
                return [*before, *loop], period * (first + times * rest)
        if repeats > 2:
            return self._loop(start, period, repeats, may_list=True), period * repeats
        return [], 0

    def _loop(self, start: int, period: int, repeats: int, may_list: bool = False) -> list[Step]:
        rounds = [
            [step for steps in self.passes[at : at + period] for step in steps]
            for at in range(start, start + period * repeats, period)
        ]
        first = self.numbers[start] if period == 1 else 0
        table: dict[tuple[str, ...], str] = {}
        body = []
        for alike in zip(*rounds, strict=True):
            texts, holes = [], []
            for column in zip(*[step.holes for step in alike], strict=True):
                values, name = tuple([hole.text for hole in column]), column[0].name
                formula = _formula(values, name, self.counter, first)
                if formula is None and not may_list:
                    return []
                if formula is None:
                    word = f"{name or 'number'}_{self.counter}"
                    while values not in table and (word in table.values() or word in self.taken):
                        word = f"{name or 'number'}{len(word)}{len(table)}_{self.counter}"
                        word += "_" if word in self.taken else ""
                    formula = table.setdefault(values, word), []
                texts.append(formula[0])
                holes += formula[1]
            step, shapes = alike[0], common_shapes([step.shapes for step in alike])
            text = _joined(step.text, texts)
            body.append(Step(text, tuple(holes), shapes, step.origin, step.depth + 1))
        return [self._head(first, repeats, table, body), *body]

    def _head(
        self, first: int, repeats: int, table: dict[tuple[str, ...], str], body: list[Step]
    ) -> Step:
        counts = any(re.search(rf"(?<![\w.]){self.counter}\b", step.text) for step in body)
        if not table:
            start = f"{first}, " if first else ""
            text = f"for {self.counter if counts else '_'} in range({start}{HOLE}):"
            return Step(text, (Hole(str(first + repeats), "depth"),))
        words, rows = ", ".join(table.values()), map(", ".join, zip(*table, strict=True))
        listed = Hole(
            f"[{', '.join(f'({row})' if len(table) > 1 else row for row in rows)}]", "settings"
        )
        if not counts:
            return Step(f"for {words} in {HOLE}:", (listed,))
        words = f"({words})" if len(table) > 1 else words
        start = f", {first}" if first else ""
        return Step(f"for {self.counter}, {words} in enumerate({HOLE}{start}):", (listed,))


def _formula(
    values: tuple[str, ...], name: str, counter: str, first: int
) -> tuple[str, list[Hole]] | None:
    """The values of a loop's passes, in terms of its counter."""
    if len(set(values)) == 1:
        return HOLE, [Hole(values[0], name)]
    if not all(value.isdecimal() for value in values) or (name and len(values) < 3):
        return None
    numbers = list(map(int, values))
    stride = numbers[1] - numbers[0]
    if all(number == numbers[0] + stride * index for index, number in enumerate(numbers)):
        term = counter if stride == 1 else f"{stride} * {counter}"
        return f"{term} + {HOLE}", [Hole(str(numbers[0] - stride * first), name)]
    if all(number == numbers[0] << index for index, number in enumerate(numbers)):
        factor, rest = divmod(numbers[0], 1 << first)
        return None if rest else (f"{factor} * 2**{counter}".removeprefix("1 * "), [])
    if all(number << index == numbers[0] for index, number in enumerate(numbers)):
        return f"{numbers[0] << first} // 2**{counter}", []
    return None


def common_shapes(all_shapes: Sequence[Shapes]) -> Shapes:
    """With `_` for each axis on which they differ."""
    if len({tuple(map(len, shapes)) for shapes in all_shapes}) > 1:
        return ()
    return tuple(
        tuple([axis[0] if len(set(axis)) == 1 else "_" for axis in zip(*alike, strict=True)])
        for alike in zip(*all_shapes, strict=True)
    )


def _joined(template: str, texts: Iterable[str]) -> str:
    if HOLE not in template:
        return template
    text, *pieces = template.split(HOLE)
    for value, piece in zip(texts, pieces, strict=True):
        if text.endswith(" + ") and (value == "0" or value[0] == "-"):
            text, value = text[:-3], "" if value == "0" else f" - {value[1:]}"
        text += value + piece
    return text


def _with_names_fixed(step: Step) -> Step:
    if all(hole.name for hole in step.holes):
        return step
    text = _joined(step.text, [HOLE if hole.name else hole.text for hole in step.holes])
    return step._replace(text=text, holes=tuple([hole for hole in step.holes if hole.name]))


def line_of(step: Step, texts: Iterable[str], depth: int, comment: str = "") -> Line:
    """The step with `texts` in its holes."""
    text = _joined(step.text, texts)
    text = _ECHOES.sub(_by_position, text)
    if (match := _PLACE.match(text)) and text.startswith(" = ", match.end()):
        name = _name_source(match[1])
        if name[-1] == '"':
            text = f"self.add_module({name}, {text[match.end() + 3 :]})"
    return Line(depth + step.depth, _PLACE.sub(_spelled, text), comment, step.origin)


def _by_position(match: re.Match[str]) -> str:
    """`f(a, b)` for `f(a=a, b=b)`. Calls of classes list their arguments in order."""
    return match[0].removesuffix(match["echoes"]) + re.sub(r"\w+=", "", match["echoes"])


def _name_source(template: str) -> str:
    """A name as a word where it can be one, or else as a string."""
    name = re.sub(r"\{(\d+)\}", r"\1", template) if "{" in template else template
    if "{" in name:
        return "f" + literal_source(name)
    return name if is_spellable(name) else literal_source(name)


def _spelled(match: re.Match[str]) -> str:
    name = _name_source(match[1])
    if name[0] == '"':
        return f"self.get_submodule({name})"
    return f"getattr(self, {name})" if name[-1] == '"' else f"self.{name}"
