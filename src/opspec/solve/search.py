"""Lists the solutions of what propagation left coupled: by ranges and trial, then with z3."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from opspec.expr.condition import Comparison, Condition, Junction, as_range
from opspec.expr.show import predicate
from opspec.expr.size import Applied, Atom, Size

_TRIALS = 4096
# z3's own measure of work. Unlike a timeout, it gives the same verdict on every machine.
RESOURCE_LIMIT = 1_000_000

Item = TypeVar("Item")


class Undecided(Exception):
    """The search reached its limit."""


def connected(items: Iterable[Item], links: Callable[[Item], Iterable[Atom]]) -> list[list[Item]]:
    """Groups of items that share variables, directly or through others, in their first order."""
    items = list(items)
    holders: dict[Atom, list[int]] = {}
    variables = [list(links(item)) for item in items]
    for index, own in enumerate(variables):
        for variable in own:
            holders.setdefault(variable, []).append(index)
    groups, seen = [], set()
    for start in range(len(items)):
        if start not in seen:
            seen.add(start)
            members = [start]
            for index in members:
                for other in [
                    i for variable in variables[index] for i in holders.pop(variable, ())
                ]:
                    if other not in seen:
                        seen.add(other)
                        members.append(other)
            groups.append([items[index] for index in sorted(members)])
    return groups


def solutions(
    conditions: Iterable[Condition], variables: Sequence[Atom]
) -> Iterator[tuple[int, ...]]:
    """Every solution, small ones first where that is cheap. May raise `Undecided`."""
    spans = {variable: (variable.low, variable.high) for variable in variables}
    coupled = []
    for condition in conditions:
        if found := as_range(condition):
            variable, low, high = found
            spans[variable] = max(low, spans[variable][0]), min(high, spans[variable][1])
        else:
            coupled.append(condition)
    complete = math.prod(max(0, high - low + 1) for low, high in spans.values()) <= _TRIALS
    side = _TRIALS if complete else max(2, int(_TRIALS ** (1 / len(spans))))
    box = [range(low, min(high + 1, low + side)) for low, high in spans.values()]
    holds = predicate(coupled, variables)
    seen = []
    for values in itertools.islice(itertools.product(*box), _TRIALS):
        if holds(*values):
            seen.append(values)
            yield values
    if not complete:
        yield from _z3_solutions(coupled, spans, seen)


def _z3_solutions(
    conditions: list[Condition], spans: dict[Atom, tuple[int, int]], seen: list[tuple[int, ...]]
) -> Iterator[tuple[int, ...]]:
    import z3

    context = z3.Context()  # one for each search: contexts are not thread-safe, and they learn
    terms = {variable: z3.Int(f"v{index}", context) for index, variable in enumerate(spans)}

    def translate(value: Any) -> Any:
        if isinstance(value, Junction):
            return (z3.And if value.word == "and" else z3.Or)(*map(translate, value.parts))
        if isinstance(value, Comparison):
            size = translate(value.size)
            return {"==": size == 0, "!=": size != 0, ">=": size >= 0}[value.sign]
        if isinstance(value, Size):
            products = [
                math.prod(map(translate, m), start=n) for m, n in sorted(value.terms.items())
            ]
            return sum(products[1:], products[0])
        if isinstance(value, Applied):
            a, b, *more = map(translate, value.operands)
            if value.kind == "pick":
                return z3.If(a, b, *more)
            return (
                a / b if value.kind == "floor" else z3.If((a >= b) == (value.kind == "max"), a, b)
            )
        return z3.IntVal(value, context) if isinstance(value, int) else terms[value]

    facts = [translate(condition) for condition in conditions]
    facts += [z3.And(low <= terms[v], terms[v] <= high) for v, (low, high) in spans.items()]
    while True:
        # A fresh solver each time: z3 is stronger on nonlinear problems when not incremental.
        solver = z3.Solver(ctx=context)
        solver.set("rlimit", RESOURCE_LIMIT)
        solver.add(*facts)
        for values in seen:
            solver.add(z3.Or(*[t != n for t, n in zip(terms.values(), values, strict=True)]))
        verdict = solver.check()
        if verdict == z3.unsat:
            return
        if verdict != z3.sat:
            raise Undecided
        model = solver.model()
        seen.append(tuple(model.eval(term, True).as_long() for term in terms.values()))
        yield seen[-1]
