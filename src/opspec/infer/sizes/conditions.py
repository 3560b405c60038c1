"""The conditions that run-time sizes must meet: simplified, and checked for sense."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping

from attrs import frozen

from opspec.base.diagnostics import listing
from opspec.infer.fault import Cause, worded
from opspec.infer.solver import Solver
from opspec.symbolic.condition import (
    Comparison,
    Condition,
    Truth,
    as_range,
    as_remainder,
    conjuncts,
    sides,
)
from opspec.symbolic.search import Effort, UndecidedError, connected, solutions
from opspec.symbolic.show import predicate, show
from opspec.symbolic.size import Atom, Dim, Size, Symbol, leaves, substitute

_LARGE = math.lcm(*range(1, 17)) * 2**10
_PERIOD = 4096


@frozen
class EntryCondition:
    """A condition, and the constraint of the first call that needs it, if one is known."""

    condition: Condition
    cause: Cause | None

    def __str__(self) -> str:
        return show(self.condition)


def refine(truths: Iterable[Truth], steps: Mapping[str, int]) -> dict[str, tuple[int, Truth]]:
    """New steps for the symbols that must be multiples of more, with a condition that says so.

    Writing such a size as a multiple turns its floors into exact divisions, which print simply.
    """
    found: dict[str, tuple[int, Truth]] = {}
    current = {truth: truth for truth in truths}
    while True:
        origin, multiple = next(
            ((o, m) for o, t in current.items() if (m := _multiple(t))), (None, None)
        )
        if origin is None or multiple is None:
            return found
        symbol, factor = multiple
        step = found.get(symbol.name, (steps.get(symbol.name, 1),))[0] * factor
        found[symbol.name] = step, origin
        finer: dict[Atom, Dim] = {symbol: factor * Symbol(symbol.name, step, symbol.low).size}
        current = {o: substitute(truth, finer) for o, truth in current.items()}


def _multiple(truth: Truth) -> tuple[Symbol, int] | None:
    if isinstance(truth, Comparison) and truth.sign == "==" and (found := as_remainder(truth)):
        size, modulus, remainder = found
        if isinstance(size, Size) and len(size.terms) == 1 and not remainder:
            (((symbol, *others), coefficient),) = size.terms.items()
            factor = modulus // math.gcd(modulus, coefficient)
            if isinstance(symbol, Symbol) and not others and 1 < factor <= symbol.high:
                return symbol, factor
    return None


def entry_conditions(
    solver: Solver, steps: Mapping[str, int], causes: Mapping[str, Cause], effort: Effort
) -> list[EntryCondition]:
    """The conditions, with the bounds on each size merged. Adds a fault if they make no sense."""
    multiples = [
        EntryCondition(Comparison("==", multiple), causes.get(name))
        for name, step in steps.items()
        if isinstance(multiple := Symbol(name).size % step, Size)
    ]
    ends: dict[tuple[Atom, int], tuple[int, Cause]] = {}
    others: list[EntryCondition] = []
    for truth, constraint in solver.conditions.items():
        assert not isinstance(truth, bool)
        if isinstance(truth, Comparison) and truth.sign == ">=" and (found := as_range(truth)):
            symbol, low, high = found
            for sign, end, own in ((1, low, symbol.low), (-1, high, symbol.high)):
                if sign * end > sign * ends.get((symbol, sign), (own,))[0]:
                    ends[symbol, sign] = end, constraint
        else:
            others.append(EntryCondition(truth, constraint))
    ranges = [
        EntryCondition(Comparison(">=", size), constraint)
        for (symbol, sign), (end, constraint) in sorted(
            ends.items(), key=lambda e: (e[0][0], -e[0][1])
        )
        if isinstance(size := sign * getattr(symbol, "step", 1) * (symbol.size - end), Size)
    ]
    for group in connected([*ranges, *others], lambda entry: leaves(entry.condition)):
        _check(solver, group, effort)
    return [*multiples, *ranges, *others]


def _check(solver: Solver, group: list[EntryCondition], effort: Effort) -> None:
    """Refuse conditions that no size meets, and an equation that leaves a size only one value."""
    equations = [
        entry
        for entry in group
        if getattr(entry.condition, "sign", "") == "==" and not as_remainder(entry.condition)
    ]
    for entry in equations:
        if entry.cause and _only_by_chance(entry.condition):
            (symbol,) = leaves(entry.condition)
            name = getattr(symbol, "name", "")
            solver.conflict(entry.cause).notes = (f"they grow at different rates with {name}",)
            return None
    for entries in [*([entry] for entry in equations), group]:
        symbols = sorted(leaves(tuple(entry.condition for entry in entries)))
        conditions = [
            part for e in entries for part in conjuncts(e.condition) if not isinstance(part, bool)
        ]
        enough = 1 if entries is group else 2
        try:
            found = list(itertools.islice(solutions(conditions, symbols, effort), enough))
        except UndecidedError:
            continue
        if not found or (entries is not group and len(found) == 1):
            return _refuse(solver, entries, symbols, found)
    return None


def _only_by_chance(equation: Condition) -> bool:
    """Whether both sides grow with one size, but at different rates, as with a missing stride."""
    if not isinstance(equation, Comparison) or len(equation.leaves) > 1:
        return False
    if any(isinstance(side, int) for side in sides(equation.size)):
        return False
    holds = predicate([equation], list(equation.leaves))
    return not any(map(holds, range(_LARGE, _LARGE + _PERIOD)))


def _refuse(
    solver: Solver, entries: list[EntryCondition], symbols: list[Atom], found: list[tuple[int, ...]]
) -> None:
    causes = [entry.cause for entry in entries if entry.cause]
    fault = solver.conflict(causes[-1])
    names = [getattr(symbol, "name", "") for symbol in symbols]
    if found:
        values = [getattr(s, "step", 1) * n for s, n in zip(symbols, found[0], strict=True)]
        only = listing(f"{name} = {value}" for name, value in zip(names, values, strict=True))
        fault.helps = (f"only {only} fits: if that is meant, write the number in the contract",)
    elif len(entries) > 1:
        fault.message = (
            f"no {listing(names)} meets {listing(f'`{entry}`' for entry in entries[:6])}"
        )
        fault.causes = causes[:-1]
    else:
        fault.message = f"{worded(causes[-1].need, {})}, whatever {listing(names)} may be"
