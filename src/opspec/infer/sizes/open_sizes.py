"""Searches for the sizes that propagation left open, and says where there are none or several."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from opspec.base.diagnostics import listing
from opspec.frontend.draft import DraftCall
from opspec.infer.contract import Hole
from opspec.infer.fault import Fault, Site
from opspec.infer.passes import objections
from opspec.infer.sizes.groups import Assignment, Group, open_groups, search
from opspec.infer.solver import Solver
from opspec.spec.evaluate.evaluation import Slot
from opspec.symbolic.show import show
from opspec.symbolic.size import Unknown, unknowns

_MAX_AMBIGUITIES = 20


def search_open_sizes(solver: Solver) -> None:
    system, calls = solver.system, solver.draft.calls
    composites = {
        calls[index]: unknowns(system.resolve((waiting.inputs, *waiting.own.values())))
        for index, waiting in solver.pending.items()
        if (op := calls[index].op) and op.spec.body
    }
    tainted = set(unknowns(tuple([system.resolve(u.size) for u in _tainted(solver)])))
    holders: dict[Unknown, list[DraftCall]] = {}
    for call, own in composites.items():
        if own:
            holders.setdefault(own[0], []).append(call)
    for group in open_groups(system, list(composites.values())):
        if not tainted.isdisjoint(group.unknowns) or len(solver.faults) >= _MAX_AMBIGUITIES:
            continue
        inside = [call for unknown in group.unknowns for call in holders.get(unknown, ())]
        objected: list[Fault] = []
        search(group, system, partial(_parts_accept, solver, inside, objected))
        solver.effort += group.effort.spent
        alike = len(objected) > 1 and len({(f.site, f.message) for f in objected}) == 1
        if len(group.found) == 1 and not group.undecided:
            system.assign(group.found[0], group.constraints)
        elif alike and not group.found:  # the body's reason does not depend on the unknowns
            solver.faults.append(objected[0])
            solver.tainted.update(group.unknowns)
        elif group.found or group.undecided:
            solver.examples.update(group.found[0] if group.found else {})
            solver.faults.append(_undetermined(solver, group))
        else:
            solver.faults.append(_unsatisfiable(solver, group))


def _parts_accept(
    solver: Solver, composites: list[DraftCall], objected: list[Fault], values: Assignment
) -> bool:
    for call in composites:
        if faults := objections(solver, call, values):
            objected.append(faults[0])
            return False
    return True


def _tainted(solver: Solver) -> Iterator[Unknown]:
    """Unknowns that a mistake may have kept from being determined."""
    yield from solver.tainted
    if solver.draft.diagnostics:
        read = {t for call in solver.draft.calls for t in call.inputs} | set(solver.draft.outputs)
        for tensor in solver.open.keys() - read:
            yield from unknowns(solver.types[tensor])


def _owner(solver: Solver, unknown: Unknown) -> Site:
    if isinstance(unknown, Slot):
        return solver.draft.calls[unknown.owner]
    assert isinstance(unknown, Hole)
    ends = solver.inputs if unknown.is_input else solver.outputs
    return next(end for end in ends if end.name == unknown.port)


def _undetermined(solver: Solver, group: Group) -> Fault:
    first, second = group.found if len(group.found) == 2 else ({}, {})
    unknown = next((u for u in group.unknowns if first.get(u) != second.get(u)), group.unknowns[0])
    site = _owner(solver, unknown)
    if isinstance(unknown, Hole):
        what, fix = f"axis {unknown.axis} of `{unknown.port}`", "write the size in the contract"
    else:
        assert isinstance(unknown, Slot) and isinstance(site, DraftCall)
        what = f"`{unknown.name}{'' if unknown.position is None else f'[{unknown.position}]'}`"
        fix = f"give `{unknown.name}` a value"
        if not (site.op and unknown.name in site.op.index):
            fix = "fix the size with a later call or in the contract"
    if not first:
        message = f"the solver reached its limit before it could settle {what}"
        return Fault("E_UNDECIDED", site, message, helps=(fix,))
    both = f"{show(first[unknown])} and {show(second[unknown])} both work"
    ties = [
        f"the tie on line {span.line} would fix it, but finds no `{target}` of known shape"
        for span, target, blocked in solver.unfollowed_ties
        if unknown in unknowns(solver.system.resolve(tuple([u.size for u in blocked])))
    ]
    return Fault("E_AMBIGUOUS", site, f"nothing determines {what}: {both}", helps=(fix, *ties))


def _unsatisfiable(solver: Solver, group: Group) -> Fault:
    labels = listing(f"`{unknown.label}`" for unknown in group.unknowns[:4])
    equations = [c for c in group.constraints if getattr(c.truth, "sign", "==") == "=="]
    shown = (equations or group.constraints)[-6:]
    together = listing(f"`{show(cause.truth)}`" for cause in shown) or "the composite's body"
    site = shown[-1].site if shown else _owner(solver, group.unknowns[0])
    fault = Fault("E_CONSTRAINT", site, f"no value of {labels} satisfies {together}")
    involved = unknowns(tuple([cause.need.truth for cause in shown]))
    fault.causes = [*shown, *solver.system.support(involved)]
    solver.tainted.update(group.unknowns)
    return fault
