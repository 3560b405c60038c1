"""Whole numbers that record what is done with them, so that it can be done again with others."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from opspec.frontend.values import MAX_BITS


class Tape:
    """Each step computes a new number, or is a test whose outcome the unfolding depended on."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self.blanks = [Blank(self, place, number) for place, number in enumerate(numbers)]
        self._steps: list[tuple[Callable[[Any, Any], Any], Any, Any, bool | None]] = []

    def record(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        sides = [side.value if type(side) is Blank else side for side in (a, b)]
        if not (all(map(_is_whole, sides)) and _is_whole(result := function(*sides))):
            raise TypeError("only whole numbers are followed")
        self._steps.append((function, a, b, result if type(result) is bool else None))
        if type(result) is bool:
            return result
        self.blanks.append(Blank(self, len(self.blanks), result))
        return self.blanks[-1]

    def replay(self, numbers: Sequence[int]) -> list[int] | None:
        """Each blank's value from these numbers, or `None` if they would take another path."""
        found = list(numbers)
        for function, a, b, outcome in self._steps:
            try:
                result = function(
                    found[a.place] if type(a) is Blank else a,
                    found[b.place] if type(b) is Blank else b,
                )
            except ZeroDivisionError:
                return None
            if outcome is None and _is_whole(result):
                found.append(result)
            elif result is not outcome:
                return None
        return found


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) and value.bit_length() <= MAX_BITS


def _recorded(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return (
        lambda blank, other: blank.tape.record(function, blank, other),
        lambda blank, other: blank.tape.record(function, other, blank),
    )


class Blank:
    """Any use that is not recorded raises `TypeError`, or is refused by the language."""

    def __init__(self, tape: Tape, place: int, value: int) -> None:
        self.tape, self.place, self.value = tape, place, value

    __add__, __radd__ = _recorded(operator.add)
    __sub__, __rsub__ = _recorded(operator.sub)
    __mul__, __rmul__ = _recorded(operator.mul)
    __floordiv__, __rfloordiv__ = _recorded(operator.floordiv)
    __mod__, __rmod__ = _recorded(operator.mod)
    __lt__, __gt__ = _recorded(operator.lt)
    __le__, __ge__ = _recorded(operator.le)

    def __eq__(self, other: object) -> Any:
        is_word = other is None or isinstance(other, str)
        return not is_word and self.tape.record(operator.eq, self, other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.tape.record(operator.eq, self, self.value)
        return self.value


def filled(value: Any, numbers: Sequence[int]) -> Any:
    """A constant with a number in the place of each blank."""
    if type(value) is Blank:
        return numbers[value.place]
    if type(value) is dict:
        return {key: filled(item, numbers) for key, item in value.items()}
    return tuple([filled(item, numbers) for item in value]) if type(value) is tuple else value
