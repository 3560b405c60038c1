"""Lists the solutions of what propagation left coupled: by trying ranges, then with z3."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from opspec.base.interrupt import stop_if_overtaken
from opspec.symbolic.condition import Comparison, Condition, Junction, as_range, at_least, rises
from opspec.symbolic.show import compiled, predicate
from opspec.symbolic.size import Applied, Atom, Dim, Size, bounds, linear_in

_MOST_CANDIDATES = 200_000
_FIRST_CANDIDATES = 4096
# z3's own measure of work. Unlike a timeout, it gives the same verdict on every machine.
RESOURCE_LIMIT = 2_000_000
_CANDIDATE_EFFORT, _Z3_EFFORT = 0.02, 500
_USUAL_LENGTH, _LETTER_EFFORT = 2000, 0.005  # longer conditions cost more to compile and to try

Item = TypeVar("Item")


class UndecidedError(Exception):
    """The search reached its limit."""


class Effort:
    """Work done, in units of about one call's evaluation."""

    spent = 0.0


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
    conditions: Iterable[Condition], variables: Sequence[Atom], effort: Effort | None = None
) -> Iterator[tuple[int, ...]]:
    """Every solution, small ones first where that is cheap. May raise `UndecidedError`."""
    effort = effort or Effort()
    spans = {variable: (variable.low, variable.high) for variable in variables}
    coupled = []
    for condition in conditions:
        if found := as_range(condition):
            variable, low, high = found
            spans[variable] = max(low, spans[variable][0]), min(high, spans[variable][1])
        else:
            coupled.append(condition)
    for condition in coupled:
        _narrow(condition, spans)
    # One variable of an equation follows from the others, so its range need not be walked.
    derived, formula = _derivable(coupled, spans)
    walked = [variable for variable in variables if variable != derived]
    compute, holds = compiled(formula, walked), predicate(coupled, variables)
    ranges = [range(spans[variable][0], spans[variable][1] + 1) for variable in walked]
    complete = math.prod(max(0, own.stop - own.start) for own in ranges) <= _MOST_CANDIDATES
    if not complete:
        ranges = [own[: max(2, int(_FIRST_CANDIDATES ** (1 / len(ranges))))] for own in ranges]
    candidates = itertools.product(*ranges) if all(ranges) else ()
    length = len(repr(coupled))
    effort.spent += length * _LETTER_EFFORT
    seen = []
    for values in itertools.islice(candidates, _MOST_CANDIDATES if complete else _FIRST_CANDIDATES):
        effort.spent += _CANDIDATE_EFFORT * max(1, length / _USUAL_LENGTH)
        if derived:
            value, position = compute(*values), variables.index(derived)
            if not spans[derived][0] <= value <= spans[derived][1]:
                continue
            values = (*values[:position], value, *values[position:])
        if holds(*values):
            seen.append(values)
            yield values
    if not complete:
        yield from _z3_solutions(coupled, spans, seen, effort)


def _derivable(
    conditions: list[Condition], spans: dict[Atom, tuple[int, int]]
) -> tuple[Atom | None, Dim]:
    """The widest variable that an equation gives as a quotient of the others, and that formula."""
    equations = [c.size for c in conditions if isinstance(c, Comparison) and c.sign == "=="]
    for variable in sorted(spans, key=lambda atom: spans[atom][1] - spans[atom][0])[::-1]:
        for size in equations:
            if variable in size.leaves and (parts := linear_in(size, variable)):
                factor, rest = parts
                low, high = bounds(factor)
                if low > 0 or high < 0:
                    return variable, -rest // factor if low > 0 else rest // -factor
    return None, 0


def _narrow(condition: Condition, spans: dict[Atom, tuple[int, int]]) -> None:
    """Where an equation only rises, each variable is largest when the others are least."""
    if not isinstance(condition, Comparison) or condition.sign != "==":
        return
    if rises(size := condition.size) or rises(size := -size):
        for variable in condition.leaves:
            least = {other: spans[other][0] for other in condition.leaves if other != variable}
            limit = at_least(0, size.substitute(least))
            low, high = spans[variable]
            if limit is False:
                spans[variable] = low, low - 1
            elif isinstance(limit, Comparison) and (found := as_range(limit)):
                spans[variable] = low, min(high, found[2])


def _z3_solutions(
    conditions: list[Condition],
    spans: dict[Atom, tuple[int, int]],
    seen: list[tuple[int, ...]],
    effort: Effort,
) -> Iterator[tuple[int, ...]]:
    import z3

    context = z3.Context()  # one for each search: contexts are not thread-safe, and they learn
    terms = {variable: z3.Int(f"v{index}", context) for index, variable in enumerate(spans)}
    known: dict[Atom, object] = dict(terms)
    facts = [_translated(condition, known, context) for condition in conditions]
    facts += [z3.And(low <= terms[v], terms[v] <= high) for v, (low, high) in spans.items()]
    while True:
        blocked = [
            z3.Or(*[term != n for term, n in zip(terms.values(), values, strict=True)])
            for values in seen
        ]
        # The core solver decides most cases at once; the default one has other tactics to try.
        for make in (z3.SimpleSolver, z3.Solver):
            stop_if_overtaken()
            solver = make(ctx=context)
            solver.set("rlimit", RESOURCE_LIMIT)
            solver.add(*facts, *blocked)
            effort.spent += _Z3_EFFORT
            if (verdict := solver.check()) != z3.unknown:
                break
            effort.spent += 10 * _Z3_EFFORT
        if verdict == z3.unsat:
            return
        if verdict != z3.sat:
            raise UndecidedError
        model = solver.model()
        seen.append(tuple(model.eval(term, True).as_long() for term in terms.values()))
        yield seen[-1]


def _translated(value: Dim | Condition | Atom, terms: dict[Atom, object], context: object) -> Any:
    """`terms` gains each floor and extreme, since nested ones repeat those inside many times.

    Not a closure: a recursive one is a cycle, which would keep the context's many megabytes.
    """
    import z3

    def each(parts: Iterable[Dim | Condition | Atom]) -> list[Any]:
        return [_translated(part, terms, context) for part in parts]

    if isinstance(value, Junction):
        return (z3.And if value.word == "and" else z3.Or)(*each(value.parts))
    if isinstance(value, Comparison):
        (size,) = each([value.size])
        return {"==": size == 0, "!=": size != 0, ">=": size >= 0}[value.sign]
    if isinstance(value, Size):
        products = [math.prod(each(m), start=n) for m, n in sorted(value.terms.items())]
        return sum(products[1:], products[0])
    if isinstance(value, Applied) and value not in terms:
        a, b, *more = each(value.operands)
        if value.kind == "pick":
            terms[value] = z3.If(a, b, *more)
        elif value.kind == "floor":
            terms[value] = a / b
        else:
            terms[value] = z3.If((a >= b) == (value.kind == "max"), a, b)
    return z3.IntVal(value, context) if isinstance(value, int) else terms[value]
