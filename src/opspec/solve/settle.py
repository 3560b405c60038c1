"""Takes a solver from its forward pass to a verdict: ties, coupled groups, and weight options."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from opspec.diagnostics import listing
from opspec.expr.functions import same
from opspec.expr.scope import Need
from opspec.expr.show import show
from opspec.expr.size import Shape, Unknown, unknowns
from opspec.language.graph import Call
from opspec.solve.contract import Hole
from opspec.solve.evaluation import Slot
from opspec.solve.fault import Fault
from opspec.solve.groups import Assignment, Group, open_groups, search
from opspec.solve.solver import TIE, Solver
from opspec.solve.step import Solution
from opspec.solve.weights import (
    declared_weights,
    solution_weights,
    step_weights,
    tie_targets,
    ties_of,
)

_MAX_AMBIGUITIES = 20


def settle(solver: Solver) -> Solution | None:
    """The solution, or `None` with the reasons in `solver.faults`."""
    graph = solver.graph
    solver.forward()
    if solver.system.rank:
        if graph.has_options:
            _constrain_ties(solver)
        if len(solver.system.values) < len(solver.system.rank):
            _search(solver)
    if solver.pending or solver.system.rank:
        solver.complete()
    if solver.faults or graph.problems:
        return None
    needs = [
        Need(truth, c.need.rule, c.need.template, c.need.values)
        for truth, c in solver.conditions.items()
    ]
    solution = Solution(graph, solver.steps, solver.types, needs)
    if graph.has_options:

        def complain(node: Any, code: str, message: str, *helps: str) -> None:
            solver.faults.append(Fault(code, node, message, helps=helps))

        solution_weights(solution, solver.settings.measure, complain)
    return None if solver.faults else solution


def _constrain_ties(solver: Solver) -> None:
    """Equate tied weights' shapes. A tie that cannot be followed yet is checked at the end."""
    ties = list(ties_of(solver.graph))
    calls = {path: m for path, m in solver.graph.root.walk() if isinstance(m, int)} if ties else {}

    def lookup(key: str) -> tuple[int, Shape] | None:
        parts = key.split(".")
        for cut in range(1, len(parts)):
            if (index := calls.get(".".join(parts[:cut]))) is not None:
                op = solver.graph.calls[index].op
                if step := solver.steps[index]:
                    table = step_weights(step, solver.settings.measure)
                elif op and index in solver.pending and not op.schedule.late:
                    table = declared_weights(op, solver.pending[index][1].env, "")
                else:
                    table = {}
                weight = table.get(".".join(parts[cut:]))
                return (index, weight.shape) if weight else None
        return None

    for node, path, key, target in ties:
        mine = lookup(f"{path}.{key}")
        theirs = next(filter(None, map(lookup, tie_targets(path, target))), None)
        if mine and theirs:
            template = f"`{key}` is {{0}}, but is tied to `{target}`, which is {{1}}"
            if (
                "{" not in key + target
                and "}" not in key + target
                and unknowns((mine[1], theirs[1]))
            ):
                solver.require(
                    Need(same(mine[1], theirs[1]), TIE, template, (mine[1], theirs[1])), mine[0]
                )
        elif isinstance(node, Call) and mine:
            solver.unfollowed_ties.append((node, target, unknowns(mine[1])))


def _search(solver: Solver) -> None:
    system = solver.system
    composites = {
        index: unknowns(system.resolve((types, *ev.fresh.values())))
        for index, (types, ev) in solver.pending.items()
        if (op := solver.graph.calls[index].op) and op.spec.body
    }
    tainted = set(unknowns(tuple([system.resolve(u.size) for u in _tainted(solver)])))
    holders: dict[Unknown, list[int]] = {}
    for index, own in composites.items():
        for unknown in own[:1]:
            holders.setdefault(unknown, []).append(index)
    for group in open_groups(system, list(composites.values())):
        if not tainted.isdisjoint(group.unknowns) or len(solver.faults) >= _MAX_AMBIGUITIES:
            continue
        inside = [index for unknown in group.unknowns for index in holders.get(unknown, ())]
        search(group, system, partial(_accepts, solver, inside))
        if len(group.found) == 1 and not group.undecided:
            system.assign(group.found[0], group.constraints)
        elif group.found or group.undecided:
            solver.examples.update(group.found[0] if group.found else {})
            solver.faults.append(_unsettled(solver, group))
        else:
            solver.faults.append(_unsatisfiable(solver, group))


def _accepts(solver: Solver, composites: list[int], values: Assignment) -> bool:
    return all(solver.works(index, values) for index in composites)


def _tainted(solver: Solver) -> Iterator[Unknown]:
    """Unknowns that a mistake may have kept from being determined."""
    yield from solver.tainted
    if solver.graph.problems:
        read = {t for call in solver.graph.calls for t in call.inputs} | set(solver.graph.outputs)
        for tensor in solver.open - read:
            yield from unknowns(solver.types[tensor])


def _unsettled(solver: Solver, group: Group) -> Fault:
    first, second = group.found if len(group.found) == 2 else ({}, {})
    unknown = next((u for u in group.unknowns if first.get(u) != second.get(u)), group.unknowns[0])
    where: Any
    if isinstance(unknown, Hole):
        where, what = unknown.end, f"axis {unknown.axis} of `{unknown.end.name}`"
        fix = "write the size in the contract"
    else:
        assert isinstance(unknown, Slot)
        where = unknown.owner
        op = solver.graph.calls[where].op
        what = f"`{unknown.name}{'' if unknown.position is None else f'[{unknown.position}]'}`"
        fix = f"give `{unknown.name}` a value"
        if not (op and unknown.name in op.index):
            fix = "fix the size with a later call or in the contract"
    if not first:
        message = f"the solver reached its limit before it could settle {what}"
        return Fault("E_UNDECIDED", where, message, helps=(fix,))
    message = (
        f"nothing determines {what}: {show(first[unknown])} and {show(second[unknown])} both work"
    )
    helps = [fix]
    for node, target, blocked in solver.unfollowed_ties:
        if unknown in unknowns(solver.system.resolve(tuple([u.size for u in blocked]))):
            line = solver.graph.source.span(node.site).line
            helps.append(
                f"the tie on line {line} would fix it, but finds no `{target}` of known shape"
            )
    return Fault("E_AMBIGUOUS", where, message, helps=tuple(helps))


def _unsatisfiable(solver: Solver, group: Group) -> Fault:
    labels = listing(f"`{unknown.label}`" for unknown in group.unknowns[:4])
    equations = [c for c in group.constraints if getattr(c.truth, "sign", "==") == "=="]
    shown = (equations or group.constraints)[-6:]
    together = (
        listing(f"`{show(constraint.truth)}`" for constraint in shown) or "the composite's body"
    )
    where = shown[-1].where if shown else getattr(group.unknowns[0], "owner", None)
    fault = Fault("E_CONSTRAINT", where, f"no value of {labels} satisfies {together}")
    involved = unknowns(tuple([constraint.need.truth for constraint in shown]))
    fault.causes = [*shown, *solver.system.support(involved)]
    solver.tainted.update(group.unknowns)
    return fault
