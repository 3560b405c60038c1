"""Lets the solver go on past a call that fails, so that one mistake gives one diagnostic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opspec.frontend.graph import Call
from opspec.infer.fault import Fault
from opspec.infer.sizes.system import Constraint
from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.evaluate.probe import axes_in
from opspec.symbolic.size import Shape, Unknown, unknowns

if TYPE_CHECKING:
    from opspec.infer.solver import Solver


def fail(
    solver: Solver, index: int, call: Call, types: Any, ev: Evaluation, dtypes: list[Any]
) -> None:
    """Record the call's first broken need, and give its outputs sizes that cause no others."""
    solver.tainted.update(unknowns(types))
    broken = [need for need in ev.broken if solver.lost.isdisjoint(unknowns(need.values))]
    if ev.broken and not broken:
        return lose(solver, index, call)
    if not broken:
        message, tensors = str(ev.mismatch), list(call.inputs)
        solver.faults.append(Fault("E_CONSTRAINT", index, message, tensors=tensors))
        return lose(solver, index, call)
    solver.pending.pop(index, None)
    fault = solver.conflict(Constraint(False, broken[0], index))
    probed = solver.probe(index)
    if not probed.outputs or not ev.outputs:
        return lose(solver, index, call)
    assert call.op
    own_doing = any(
        arg.type == "int" and not arg.binds and name in fault.names
        for name, arg in call.op.spec.args.items()
    )
    clashing = {axis for need in broken for axis in solver.axes_of(index, need)}
    for tensor, shape, traced, dtype in zip(
        call.outputs, ev.outputs, probed.outputs, dtypes, strict=True
    ):
        sizes = []
        for axis, (size, formula) in enumerate(zip(shape, traced, strict=True)):
            sources = {(call.inputs[position], n) for position, n in axes_in(formula)}
            copied = len(sources) == 1 and isinstance(getattr(formula, "atom", None), Unknown)
            constant = isinstance(formula, int) and formula > 0
            sound = constant or (copied and (own_doing or sources.isdisjoint(clashing)))
            sizes.append(size if sound else _wild(solver, tensor, axis))
        solver.types[tensor] = tuple(sizes), dtype
    solver.open.update(dict.fromkeys(call.outputs, 0))
    return None


def lose(solver: Solver, index: int, call: Call) -> None:
    """Give the outputs of a call that cannot be evaluated a rank, and nothing more."""
    known = [solver.types[tensor] for tensor in call.inputs if solver.types[tensor]]
    solver.tainted.update(unknowns(tuple(known)))
    for tensor in call.outputs:
        ranks = solver.lookahead.ranks_of(index, tensor) if call.inputs else []
        same = len(known[0][0]) if known else None
        if same in ranks or len(ranks) == 1:
            shape: Shape = tuple(
                [_wild(solver, tensor, i) for i in range(same if same in ranks else ranks[0])]
            )
            solver.types[tensor] = shape, None
            solver.open[tensor] = 0


def _wild(solver: Solver, tensor: int, axis: int) -> Any:
    unknown = Unknown(f"lost {tensor}.{axis}", "?")
    solver.system.declare(unknown, False)
    solver.tainted.add(unknown)
    solver.lost.add(unknown)
    return unknown.size
