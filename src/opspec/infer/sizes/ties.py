"""Lets `tie=` determine sizes: tied weights have one shape."""

from __future__ import annotations

from opspec.base.diagnostics import Error
from opspec.frontend.draft import DraftCall
from opspec.infer.solver import TIE, Solver
from opspec.ir.graph import UnbuiltError
from opspec.ir.weights import Weights, declared_weights, present_key, tie_targets, with_former_keys
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.symbolic.expression import escape
from opspec.symbolic.functions import same
from opspec.symbolic.scope import Need
from opspec.symbolic.size import Shape, unknowns


def constrain_ties(solver: Solver) -> None:
    """Equate tied weights' shapes. A tie that cannot be followed yet is checked at the end."""
    members = dict(solver.draft.root.walk())

    def lookup(key: str) -> tuple[DraftCall, Shape] | None:
        parts = key.split(".")
        for cut in range(1, len(parts)):
            if isinstance(call := members.get(".".join(parts[:cut])), DraftCall):
                table = _weights(solver, solver.draft.calls[call.index])
                weight = table.get(present_key(table, ".".join(parts[cut:])))
                return (solver.draft.calls[call.index], weight.shape) if weight else None
        return None

    for path, member in members.items():
        if isinstance(member, DraftCall) and isinstance(member.same_as, DraftCall):
            _equate_widths(solver, member.same_as.index, member.index)
        for key, target in member.options.tie.items() if member.options else ():
            mine = lookup(f"{path}.{key}")
            theirs = next(filter(None, map(lookup, tie_targets(path, target))), None)
            if mine and not theirs:
                span = solver.draft.source.span(member.site)
                solver.unfollowed_ties.append((span, target, unknowns(mine[1])))
            elif mine and theirs and unknowns(shapes := (mine[1], theirs[1])):
                other = f"`{escape(target)}`, which is {{1}}"
                template = f"`{escape(key)}` is {{0}}, but is tied to {other}"
                solver.require(Need(same(*shapes), TIE, template, shapes), mine[0])


def _equate_widths(solver: Solver, first: int, again: int) -> None:
    """Two calls of one module have the sizes that it is built with in common."""
    call = solver.draft.calls[again]
    both = [solver.instances.get(index) or solver.pending.get(index) for index in (first, again)]
    if not (call.op and both[0] and both[1]):
        return
    op = call.op
    for name in [name for name, arg in op.spec.args.items() if arg.binds]:
        sizes = both[0].sizes[name], both[1].sizes[name]
        is_fixed = op.spec.body or not {name, op.spec.args[name].binds}.isdisjoint(op.fixed_names)
        if is_fixed and unknowns(sizes):
            template = f"`{name}` is {{1}}, but was {{0}} in the first call of this module"
            solver.require(Need(same(*sizes), TIE, template, sizes), call)


def _weights(solver: Solver, call: DraftCall) -> Weights:
    if instance := solver.instances.get(call.index):
        try:
            return instance.weights
        except UnbuiltError:
            return {}
    if call.op is None or call.index not in solver.pending:
        return {}
    try:
        values = evaluator_of(call.op).with_late_values(solver.pending[call.index].sizes)
        return with_former_keys(call.op, declared_weights(call.op, values, ""))
    except Error:  # a formula that needs numbers, such as one with a float
        return {}
