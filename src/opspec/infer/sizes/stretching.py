"""Keeps a size to infer from being stretched, however early it turns out to be 1.

An op stretches every number 1 that it is given. Which of those were inferred follows from the
graph alone, so the order of the lines does not matter.
"""

from __future__ import annotations

from opspec.base.lazy import lazy
from opspec.frontend.draft import DraftCall
from opspec.infer.fault import TensorAxis
from opspec.infer.solver import Solver
from opspec.infer.trace import Tracer
from opspec.spec.evaluate.evaluation import Slot
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.evaluate.stretching import OperandAxis, agreement, aligned, operands_of
from opspec.symbolic.scope import Scope
from opspec.symbolic.size import unknowns

_NEVER = ", and a size to infer is never stretched"


class Stretching:
    """Adds to a solver what the calls that stretch need beyond their own relations."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self._inferred: dict[TensorAxis, bool] = {}

    @lazy
    def tracer(self) -> Tracer:
        return Tracer(self.solver)

    def constrain(self, call: DraftCall) -> None:
        """Before the call is evaluated. Binding one unknown may turn another axis into a 1."""
        bound = -1
        while bound != len(self.solver.system.values):
            bound = len(self.solver.system.values)
            for number, axes in self._axes_with_a_one(call):
                self._constrain_axis(call, number, axes)

    def _axes_with_a_one(self, call: DraftCall) -> list[tuple[int, list[OperandAxis]]]:
        assert call.op
        shapes = [self.solver.system.resolve(self.solver.types[t][0]) for t in call.inputs]
        if not any(1 in shape for shape in shapes):
            return []
        operands = operands_of(call.op, call.ports, shapes)
        met = enumerate(aligned(operands) if operands else ())
        return [(number, axes) for number, axes in met if any(axis.stretches for axis in axes)]

    def _constrain_axis(self, call: DraftCall, number: int, axes: list[OperandAxis]) -> None:
        assert call.op
        fixed = [
            axis
            for axis in axes
            if axis.stretches
            and not self._is_inferred((call.inputs[axis.operand.position], axis.axis))
        ]
        held = [axis for axis in axes if axis not in fixed]
        scope = Scope()
        scope.rule = evaluator_of(call.op).shape_rule
        if one := next((axis for axis in held if axis.stretches), None):
            for other in held:
                self.solver.require(agreement(scope, other, one, _NEVER), call)
        elif held and unknowns(held[0].size):
            if (call.index, number) in self.solver.unstretched:
                self.solver.require(agreement(scope, fixed[0], held[0]), call)
            else:
                self.solver.facing_a_one[call.index, number] = held[0].size

    def _is_inferred(self, place: TensorAxis) -> bool:
        """Whether an unknown went into this size."""
        known, stack = self._inferred, [place]
        while stack:
            top = stack[-1]
            parents = [] if top in known else self._parents(top)
            if waiting := [parent for parent in parents if parent not in known]:
                stack += waiting
                continue
            if top not in known:
                known[top] = self._makes_unknown(top) or any(known[p] for p in parents)
            stack.pop()
        return known[place]

    def _parents(self, place: TensorAxis) -> list[TensorAxis]:
        """Any of the axes that a call lines up may be the one that gives the size."""
        parents, call = self.tracer.parents(place), self.tracer.producers[place[0]]
        if not (parents and isinstance(call, DraftCall) and call.op and call.op.spec.stretch):
            return parents
        shapes = [self.solver.types[tensor][0] for tensor in call.inputs]
        for axes in aligned(operands_of(call.op, call.ports, shapes)):
            met = [(call.inputs[axis.operand.position], axis.axis) for axis in axes]
            if any(own in parents for own in met):
                parents = [*parents, *met]
        return parents

    def _makes_unknown(self, place: TensorAxis) -> bool:
        solver, (tensor, axis) = self.solver, place
        call = self.tracer.producers[tensor]
        if not isinstance(call, DraftCall):
            return bool(call.shape and unknowns(call.shape[axis]))
        if call.index not in solver.pending or not solver.pending[call.index].own:
            return False
        shapes = solver.probe(call).outputs
        formula = shapes[call.outputs.index(tensor)][axis : axis + 1] if shapes else ()
        return any(isinstance(unknown, Slot) for unknown in unknowns(formula))
