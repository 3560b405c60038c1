"""What evaluating a relation requires of its sizes, beyond the value that it gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, overload

from attrs import frozen

from opspec.symbolic.condition import (
    Comparison,
    Junction,
    Truth,
    all_of,
    any_of,
    equal,
    negate,
    pick,
)
from opspec.symbolic.pack import Pack, Result, each
from opspec.symbolic.size import Dim, Size


@frozen(eq=False)
class Rule:
    """A line of a spec, as a diagnostic quotes it, and the names that it depends on."""

    text: str
    names: frozenset[str] = frozenset()


class Need(NamedTuple):
    """A requirement that is broken (`False`) or still open. `template` words the breach."""

    truth: Truth
    rule: Rule
    template: str
    values: tuple[object, ...]


def truth(value: object) -> Truth:
    if isinstance(value, bool | Comparison | Junction):
        return value
    return negate(equal(value, 0)) if isinstance(value, Size) else bool(value)


_NO_RULE = Rule("")


class Scope:
    """Collects needs. Compiled expressions call it for division and for branches."""

    __slots__ = ("branches", "guard", "needs", "rule")

    def __init__(self) -> None:
        self.needs: list[Need] = []
        self.rule = _NO_RULE
        self.guard: Truth = True
        self.branches = 0  # choices made on sizes that were still open

    def require(self, needed: Truth, template: str, *values: object) -> None:
        if needed is not True and self.guard is not True:
            needed = any_of((negate(self.guard), needed))
        if needed is not True:
            self.needs.append(Need(needed, self.rule, template, values))

    @overload
    def divide(self, top: Dim, bottom: Dim, template: str) -> Dim: ...
    @overload
    def divide(self, top: float | Pack, bottom: float | Pack, template: str) -> object: ...
    def divide(self, top: Any, bottom: Any, template: str) -> object:
        if isinstance(top, tuple) or isinstance(bottom, tuple):
            return each(lambda a, b: self.divide(a, b, template), top, bottom)
        if isinstance(top, float) or isinstance(bottom, float):
            return top / bottom
        whole = top // bottom
        self.require(equal(whole * bottom, top), template, bottom, top)
        return whole

    def under(self, condition: Truth, compute: Callable[[], Result]) -> Result:
        """Compute a value whose needs count only where `condition` holds."""
        self.branches += 1
        outer, self.guard = self.guard, all_of((self.guard, condition))
        try:
            return compute()
        finally:
            self.guard = outer

    def branch(
        self, test: object, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> Any:
        holds = truth(test)
        if isinstance(holds, bool):
            return then() if holds else otherwise()
        a, b = self.under(holds, then), self.under(negate(holds), otherwise)
        if isinstance(a, bool | Comparison | Junction):
            return all_of((any_of((negate(holds), a)), any_of((holds, truth(b)))))
        return each(lambda x, y: pick(holds, x, y), a, b)

    def both(self, first: object, second: Callable[[], object]) -> Truth:
        holds = truth(first)
        if isinstance(holds, bool):
            return holds and truth(second())
        return all_of((holds, truth(self.under(holds, second))))

    def either(self, first: object, second: Callable[[], object]) -> Truth:
        holds = truth(first)
        if isinstance(holds, bool):
            return holds or truth(second())
        return any_of((holds, truth(self.under(negate(holds), second))))
