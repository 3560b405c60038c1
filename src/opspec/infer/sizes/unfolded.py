"""The composites that unfold where they are called: a body gives what its `shape` declares."""

from __future__ import annotations

from opspec.base.diagnostics import Error
from opspec.frontend.measures import OpenSizeError, SpecValue
from opspec.frontend.values import FollowOnError
from opspec.infer.contract import End
from opspec.infer.solver import Solver
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.symbolic.size import leaves


def check_unfolded_outputs(solver: Solver) -> None:
    for call in [block.declared for block in solver.draft.contracted if block.declared]:
        assert call.op
        names, span = call.op.tensor_names(call.op.output_ports(call.args)), solver.span_of(call)
        for name, declared, tensor in zip(names, call.outputs, call.results, strict=True):
            if declared in solver.types:
                end = End(f"{call.op.name}.{name}", *solver.types[declared], span)
                solver.inner_ends[end] = tensor
                solver.check_output(end, tensor)


def value_of(solver: Solver, wanted: SpecValue) -> object:
    """May raise `OpenSizeError`, or `FollowOnError` after a mistake in its call."""
    op = solver.draft.calls[wanted.call].op
    found = solver.instances.get(wanted.call) or solver.pending.get(wanted.call)
    if not (op and found):
        raise FollowOnError
    resolve = solver.system.resolve
    values = {n: resolve(v) if n in op.value_names else v for n, v in found.sizes.items()}
    if wanted.name in values:
        return values[wanted.name]
    try:
        return evaluator_of(op).with_late_values(values)[wanted.name]
    except Error:
        read = {name for action in op.schedule.late for name in action.needs}
        if open_sizes := leaves(tuple([values.get(name) for name in read])):
            raise OpenSizeError(wanted, tuple([leaf.size for leaf in sorted(open_sizes)])) from None
        raise
