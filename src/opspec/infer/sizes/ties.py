"""Lets `tie=` determine sizes: tied weights have one shape."""

from __future__ import annotations

from opspec.base.diagnostics import Error
from opspec.infer.solver import TIE, Solver
from opspec.ir.weights import (
    Table,
    declared_weights,
    present_key,
    step_weights,
    tie_targets,
    ties_of,
    with_former_keys,
)
from opspec.symbolic.expression import escape
from opspec.symbolic.functions import same
from opspec.symbolic.scope import Need
from opspec.symbolic.size import Shape, unknowns


def constrain_ties(solver: Solver) -> None:
    """Equate tied weights' shapes. A tie that cannot be followed yet is checked at the end."""
    ties = list(ties_of(solver.graph))
    calls = {path: m for path, m in solver.graph.root.walk() if isinstance(m, int)} if ties else {}

    def lookup(key: str) -> tuple[int, Shape] | None:
        parts = key.split(".")
        for cut in range(1, len(parts)):
            if (index := calls.get(".".join(parts[:cut]))) is not None:
                table = _weights(solver, index)
                weight = table.get(present_key(table, ".".join(parts[cut:])))
                return (index, weight.shape) if weight else None
        return None

    for node, path, key, target in ties:
        mine = lookup(f"{path}.{key}")
        theirs = next(filter(None, map(lookup, tie_targets(path, target))), None)
        if mine and not theirs:
            solver.unfollowed_ties.append((node.site, target, unknowns(mine[1])))
        elif mine and theirs and unknowns(shapes := (mine[1], theirs[1])):
            template = (
                f"`{escape(key)}` is {{0}}, but is tied to `{escape(target)}`, which is {{1}}"
            )
            solver.require(Need(same(*shapes), TIE, template, shapes), mine[0])


def _weights(solver: Solver, index: int) -> Table:
    op = solver.graph.calls[index].op
    if step := solver.steps[index]:
        return step_weights(step, solver.settings.measure)
    if op is None or index not in solver.pending:
        return {}
    try:
        return with_former_keys(op, declared_weights(op, solver.pending[index].env, ""))
    except Error:  # a formula that needs numbers, such as one with a float
        return {}
