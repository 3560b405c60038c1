"""Lets the solver go on past a call that fails, so that one mistake gives one diagnostic."""

from __future__ import annotations

from opspec.frontend.draft import DraftCall
from opspec.infer.fault import Fault
from opspec.infer.solver import Solver
from opspec.ir.graph import TensorType
from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.evaluate.probe import axes_in
from opspec.symbolic.size import Size, Unknown, unknowns
from opspec.symbolic.system import Constraint


def go_past(
    solver: Solver,
    call: DraftCall,
    types: tuple[TensorType, ...],
    ev: Evaluation,
    dtypes: list[str],
) -> None:
    """Record the call's first broken need, and give its outputs sizes that cause no others."""
    solver.tainted.update(unknowns((types, solver.arguments.get(call.index))))
    broken = [need for need in ev.broken if solver.lost.isdisjoint(unknowns(need.values))]
    if not ev.broken:
        message, tensors = str(ev.rank_error), list(call.inputs)
        solver.faults.append(Fault("E_CONSTRAINT", call, message, tensors=tensors))
    if not broken:
        lose(solver, call)
        return
    solver.pending.pop(call.index, None)
    fault = solver.conflict(Constraint(False, broken[0], call))
    probed = solver.probe(call)
    if not probed.outputs or not ev.outputs:
        lose(solver, call)
        return
    assert call.op
    own_doing = any(
        arg.type == "int" and not arg.binds and name in fault.names
        for name, arg in call.op.spec.args.items()
    )
    clashing = {axis for need in broken for axis in solver.axes_of(call, need)}
    for tensor, shape, traced, dtype in zip(
        call.outputs, ev.outputs, probed.outputs, dtypes, strict=True
    ):
        sizes = []
        for axis, (size, formula) in enumerate(zip(shape, traced, strict=True)):
            sources = {(call.inputs[position], n) for position, n in axes_in(formula)}
            copied = len(sources) == 1 and isinstance(getattr(formula, "atom", None), Unknown)
            constant = isinstance(formula, int) and formula > 0
            sound = constant or (copied and (own_doing or sources.isdisjoint(clashing)))
            sizes.append(size if sound else _stand_in(solver, tensor, axis))
        solver.types[tensor] = tuple(sizes), dtype
    solver.open.update(dict.fromkeys(call.outputs, 0))


def lose(solver: Solver, call: DraftCall) -> None:
    """Give the outputs of a call that cannot be evaluated a rank, and nothing more."""
    known = [solver.types[tensor] for tensor in call.inputs if tensor in solver.types]
    solver.tainted.update(unknowns(tuple(known)))
    for tensor in call.outputs:
        ranks = solver.lookahead.ranks_of(call, tensor) if call.inputs else []
        if known and len(known[0][0]) in ranks:
            ranks = [len(known[0][0])]
        if len(ranks) == 1:
            shape = tuple([_stand_in(solver, tensor, axis) for axis in range(ranks[0])])
            solver.types[tensor], solver.open[tensor] = (shape, ""), 0


def is_left_out(solver: Solver, call: DraftCall, types: tuple[TensorType, ...]) -> bool:
    """Whether a mistake hides what the call is given, and the draft's patience with those is spent.

    Each costs a symbolic evaluation, and seldom gives a shape.
    """
    patience = solver.draft.patience
    if patience is None:
        return False
    is_hidden = len(types) < len(call.inputs) or not solver.lost.isdisjoint(unknowns(types))
    if is_hidden:
        solver.hidden_calls += 1
    return is_hidden and solver.hidden_calls > patience


def _stand_in(solver: Solver, tensor: int, axis: int) -> Size:
    unknown = Unknown(f"lost {tensor}.{axis}", "?")
    solver.system.declare(unknown, False)
    solver.tainted.add(unknown)
    solver.lost.add(unknown)
    return unknown.size
