"""What calls require of sizes that depend on data. The model can check that only as it runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from opspec.base.diagnostics import listing
from opspec.infer.contract import End
from opspec.infer.fault import Cause
from opspec.infer.solver import Solver
from opspec.ir.graph import Check
from opspec.symbolic.condition import Comparison, Truth, as_remainder, at_least
from opspec.symbolic.show import show
from opspec.symbolic.size import Dim, Size, Symbol, from_data, leaves, linear_in, substitute


def settle_checks(solver: Solver) -> None:
    """Drop the checks that the bounds imply. Refuse those that they break, or only luck meets."""
    bounds = {s: most for each in solver.instances.values() for s, most in each.bounds.items()}
    for site, checks in solver.checks.items():
        for truth, cause in list(checks.items()):
            if _at_the_bounds(truth, bounds, -1) is True:
                del checks[truth]
            elif (
                _at_the_bounds(truth, bounds, 1) is False
                or isinstance(site, End)
                or _pins_one_size(truth)
            ):
                _refuse(solver, cause, bounds)


def _at_the_bounds(truth: Truth, bounds: Mapping[Symbol, Dim], sign: int) -> Truth:
    """An inequality at the bound of each size that helps it (`sign` 1), or that harms it (-1)."""
    if not isinstance(truth, Comparison) or truth.sign != ">=":
        return truth
    size: Dim = truth.size
    for symbol, most in reversed(list(bounds.items())):
        parts = linear_in(size, symbol) if isinstance(size, Size) else None
        if parts and isinstance(parts[0], int) and sign * parts[0] > 0:
            size = parts[0] * most + parts[1]
    return at_least(size, 0)


def _pins_one_size(truth: Truth) -> bool:
    """Two such sizes are often equal, as when one mask selects from two tensors."""
    if not isinstance(truth, Comparison) or truth.sign != "==" or as_remainder(truth):
        return False
    return len(from_data(truth)) == 1


def _refuse(solver: Solver, cause: Cause, bounds: Mapping[Symbol, Dim]) -> None:
    solver.conflict(cause).notes = tuple(
        f"{symbol.name} depends on the data"
        + (f", and is from {symbol.low} to {show(bounds[symbol])}" if symbol in bounds else "")
        for symbol in from_data(cause.truth)
    )


def sizes_tested(condition: Truth, axes: Collection[Dim]) -> list[Size]:
    """The sizes to read for a check: an axis that it compares with a number, or else its leaves."""
    if isinstance(condition, Comparison) and (axis := _without_number(condition.size)) in axes:
        return [axis]
    return [leaf.size for leaf in sorted(leaves(condition))]


def check_for(condition: Truth, read: Mapping[Size, Dim], op: str) -> Check:
    """`read` has the `sizes_tested`, over the axes of tensors."""
    names = listing(symbol.name for symbol in from_data(condition))
    words = f"{op} needs {show(condition)}, which fails for the {names} that this data gives"
    if isinstance(condition, Comparison) and (axis := _without_number(condition.size)) in read:
        size = read[axis] + (condition.size - axis)
        assert isinstance(size, Size)
        return Check(Comparison(condition.sign, size), words)
    return Check(substitute(condition, {s: read[s.size] for s in leaves(condition)}), words)


def _without_number(size: Size) -> Size:
    return Size({monomial: n for monomial, n in size.terms.items() if monomial})
