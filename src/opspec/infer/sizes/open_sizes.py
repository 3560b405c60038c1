"""Takes a solver from its forward pass to a verdict: ties, coupled groups, and weight options."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from opspec.base.diagnostics import listing
from opspec.infer.contract import Hole
from opspec.infer.fault import Fault
from opspec.infer.sizes.groups import Assignment, Group, open_groups, search
from opspec.infer.sizes.ties import constrain_ties
from opspec.infer.solver import Solver
from opspec.ir.instance import Solution
from opspec.ir.weights import (
    solution_weights,
)
from opspec.spec.evaluate.evaluation import Slot
from opspec.symbolic.scope import Need
from opspec.symbolic.show import show
from opspec.symbolic.size import Unknown, unknowns

_MAX_AMBIGUITIES = 20


def settle(solver: Solver) -> Solution | None:
    """The solution, or `None` with the reasons in `solver.faults`."""
    graph = solver.graph
    solver.forward()
    if solver.system.rank:
        if graph.has_options:
            constrain_ties(solver)
        if len(solver.system.values) < len(solver.system.rank):
            _search(solver)
    if solver.pending or solver.system.rank:
        solver.complete()
    if solver.faults or graph.diagnostics:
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


def _search(solver: Solver) -> None:
    system = solver.system
    composites = {
        index: unknowns(system.resolve((waiting.inputs, *waiting.solved.values())))
        for index, waiting in solver.pending.items()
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
        refusals: list[Fault] = []
        search(group, system, partial(_accepts, solver, inside, refusals))
        solver.effort += group.effort.spent
        alike = len(refusals) > 1 and len({(f.where, f.message) for f in refusals}) == 1
        if len(group.found) == 1 and not group.undecided:
            system.assign(group.found[0], group.constraints)
        elif alike and not group.found:  # the body's reason does not depend on the unknowns
            solver.faults.append(refusals[0])
            solver.tainted.update(group.unknowns)
        elif group.found or group.undecided:
            solver.examples.update(group.found[0] if group.found else {})
            solver.faults.append(_unsettled(solver, group))
        else:
            solver.faults.append(_unsatisfiable(solver, group))


def _accepts(
    solver: Solver, composites: list[int], refusals: list[Fault], values: Assignment
) -> bool:
    for index in composites:
        if faults := solver.objections(index, values):
            refusals.append(faults[0])
            return False
    return True


def _tainted(solver: Solver) -> Iterator[Unknown]:
    """Unknowns that a mistake may have kept from being determined."""
    yield from solver.tainted
    if solver.graph.diagnostics:
        read = {t for call in solver.graph.calls for t in call.inputs} | set(solver.graph.outputs)
        for tensor in solver.open.keys() - read:
            yield from unknowns(solver.types[tensor])


def _unsettled(solver: Solver, group: Group) -> Fault:
    first, second = group.found if len(group.found) == 2 else ({}, {})
    unknown = next((u for u in group.unknowns if first.get(u) != second.get(u)), group.unknowns[0])
    where: Any
    if isinstance(unknown, Hole):
        ends = solver.inputs if unknown.is_input else solver.outputs
        where = next((end for end in ends if end.name == unknown.port), None)
        what = f"axis {unknown.axis} of `{unknown.port}`"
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
    for site, target, blocked in solver.unfollowed_ties:
        if unknown in unknowns(solver.system.resolve(tuple([u.size for u in blocked]))):
            line = solver.graph.source.span(site).line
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
