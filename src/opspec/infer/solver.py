"""One pass over a graph.

Each call is evaluated forward, with an unknown for each size that its inputs do not give. The
constraints on those are propagated at once and searched at the end. Calls that met an unknown
are then evaluated again with the answers, which also checks them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from attrs import define

from opspec.base.diagnostics import counted
from opspec.frontend.graph import Call, Graph
from opspec.infer.contract import CONTRACT, End, Hole
from opspec.infer.dtypes import infer_inputs, output_dtypes
from opspec.infer.fault import Fault, worded
from opspec.infer.instances import Unfit, finish
from opspec.infer.memo import keep
from opspec.infer.ranks import Lookahead
from opspec.infer.recovery import fail, lose
from opspec.infer.sizes.system import Constraint, System
from opspec.ir.instance import Measure, Solution, Step
from opspec.spec.evaluate.evaluation import NOTHING_GIVEN, Evaluation, OpenRankError
from opspec.spec.evaluate.evaluator import OpEvaluator
from opspec.spec.evaluate.probe import culprits, probe
from opspec.spec.op import Op
from opspec.symbolic.condition import Truth, conjuncts, equal
from opspec.symbolic.scope import Need, Rule
from opspec.symbolic.show import show
from opspec.symbolic.size import Size, Unknown, has_unknown, substitute, unknowns

_MAX_FAULTS = 2000  # most are repeats from loops, which are reported once
# The rule of a tie's constraint, which belongs to no spec.
TIE = Rule("")


@define
class Settings:
    compute: str
    measure: Measure
    solve: Callable[[Settings, Graph, list[End], list[End]], Solution]

    def solve_body(self, graph: Graph, inputs: list[End], outputs: list[End]) -> Solution:
        return self.solve(self, graph, inputs, outputs)


class Solver:
    """`lengths` fixes the open pack of some calls; `choices` tells where others had several."""

    def __init__(
        self,
        graph: Graph,
        inputs: list[End],
        outputs: list[End],
        settings: Settings,
        lengths: Mapping[int, int],
    ) -> None:
        self.graph, self.inputs, self.outputs, self.settings = graph, inputs, outputs, settings
        self.lengths = dict(lengths)
        self.choices: dict[int, list[int]] = {}
        # A tensor's type is `None` where a mistake left even its rank unknown.
        self.types: list[Any] = [None] * graph.tensors
        self.steps: list[Any] = [None] * len(graph.calls)
        self.pending: dict[int, Step] = {}
        # Tensors that may hold an unknown, each with how many had been bound when it was typed.
        self.open: dict[int, int] = {}
        self.system = System()
        self.tainted: set[Unknown] = set()
        self.examples: dict[Any, Any] = {}
        self.unfollowed_ties: list[tuple[Any, str, list[Unknown]]] = []
        self.faults: list[Fault] = []
        self.effort: float = len(graph.calls) + 20  # searches add theirs
        self.conditions: dict[Truth, Constraint] = {}
        self.lost: set[Unknown] = set()  # stand-ins for the sizes that a mistake hides
        self._probes: dict[Any, Evaluation] = {}

    def forward(self) -> None:
        """Evaluate every call, and propagate."""
        self._start()
        types, steps, compute = self.types, self.steps, self.settings.compute
        for index, call in enumerate(self.graph.calls):
            inputs = call.inputs
            given = (types[inputs[0]],) if len(inputs) == 1 else self._types_of(call)
            program = call.op and call.op.compiled
            step = program and program.steps.get((call.args, call.ports, given, compute))
            if step and not step.conditions and len(call.outputs) == 1:
                steps[index], types[call.outputs[0]] = step, step.outputs[0]
            elif step:
                self._accept(index, step)
            elif len(self.faults) < _MAX_FAULTS:
                self._visit(index, call, given)
        self.check_outputs()

    def complete(self) -> None:
        """Evaluate the pending calls again, with what the system has found."""
        for tensor in self.graph.root.inputs.values():
            self.types[tensor] = self.system.resolve(self.types[tensor])
        failed = {fault.where for fault in self.faults}
        settled = not (self.faults or self.tainted or self.graph.diagnostics)
        if settled:
            self.open.clear()
        for index, waiting in list(self.pending.items()):
            call, types, fresh = self.graph.calls[index], waiting.inputs, waiting.solved
            solved = fresh and {name: self.system.resolve(value) for name, value in fresh.items()}
            if settled and not self.faults:  # the calls before this one gave it final types
                self._visit(index, call, self._types_of(call), solved)
            elif index not in failed and self.tainted.isdisjoint(
                unknowns((types, *fresh.values()))
            ):
                types = self.system.resolve(types)
                if all(dtype for _, dtype in types) and not unknowns((types, *solved.values())):
                    self._visit(index, call, types, solved)
        if self.pending and not self.faults:
            self.check_outputs()

    def objections(self, index: int, values: Mapping[Any, Any]) -> list[Fault]:
        """Why a pending composite's body would refuse the sizes that `values` give it."""
        waiting = self.pending[index]
        types = substitute(self.system.resolve(waiting.inputs), values)
        solved = {n: substitute(self.system.resolve(v), values) for n, v in waiting.solved.items()}
        trial = Solver(self.graph, self.inputs, self.outputs, self.settings, self.lengths)
        trial._visit(index, self.graph.calls[index], types, solved)
        return trial.faults

    def probe(self, index: int) -> Evaluation:
        call = self.graph.calls[index]
        ranks = tuple([len(self.types[tensor][0]) for tensor in call.inputs])
        key = call.op, call.args, call.ports, ranks, self.lengths.get(index)
        if key not in self._probes:
            self._probes[key] = probe(call, ranks, key[-1])
        return self._probes[key]

    def axes_of(self, where: Any, need: Need, at_the_time: bool = False) -> list[tuple[int, int]]:
        """The (tensor, axis) pairs behind a need, with sizes as now or as when it arose."""
        if isinstance(where, End):
            tensor = self.tensor_of(where)
            return [(tensor, need.values[2])] if len(need.values) == 3 else []
        if not isinstance(where, int) or need.rule is TIE:
            return []
        inputs = self.graph.calls[where].inputs
        waiting = self.pending.get(where)
        types = waiting.inputs if waiting else [self.types[tensor] for tensor in inputs]
        shapes, solved = tuple([shape for shape, _ in types]), waiting.solved if waiting else {}
        if not at_the_time:
            shapes = self.system.resolve(shapes)
            solved = {name: self.system.resolve(value) for name, value in solved.items()}
        found = culprits(self.probe(where), need.rule, shapes, solved)
        return [(inputs[position], axis) for position, axis in found]

    def tensor_of(self, end: End) -> Any:
        ends = [*self.inputs, *self.outputs]
        return [*self.graph.root.inputs.values(), *self.graph.outputs][ends.index(end)]

    def require(self, need: Need, where: Any) -> None:
        if self.lost and not self.lost.isdisjoint(involved := unknowns((need.truth, need.values))):
            self.tainted.update(involved)  # whatever it says follows from an earlier mistake
        elif need.truth is False:
            self.conflict(Constraint(False, need, where))
        elif unknowns(need.truth):
            self.system.add(need, where)
            while self.system.conflicts:
                self.conflict(self.system.conflicts.pop(0))
        elif need.truth is not True:
            self._note(need, where)

    def conflict(self, constraint: Constraint) -> Fault:
        need, where = constraint.need, constraint.where
        involved = unknowns((need.truth, *need.values))
        self.tainted.update(involved)
        fault = Fault("E_CONSTRAINT", where, worded(need, self.system.values), need.rule.text)
        fault.axes, fault.names = self.axes_of(where, need), need.rule.names
        fault.causes = self.system.support(involved)
        self.faults.append(fault)
        return fault

    def check_outputs(self) -> None:
        for end, tensor in zip(self.outputs, self.graph.outputs, strict=True):
            if tensor is None or self.types[tensor] is None:
                self.tainted.update(unknowns(end.shape))
                continue
            shape, dtype = self.types[tensor]
            if end.dtype and dtype and end.dtype != dtype:
                message = f"the output `{end.name}` is {dtype}, but should be {end.dtype}"
                self.faults.append(Fault("E_DTYPE", end, message, tensors=[tensor]))
            if end.shape is None or end.shape == shape:
                continue
            wanted = self.system.resolve(end.shape)
            if len(shape) != len(wanted):
                self.tainted.update(unknowns((shape, wanted)))
                has = (
                    f"{show(self.system.resolve(shape))} has {counted(len(shape), 'axis', 'axes')}"
                )
                message = f"the output `{end.name}` should be {show(wanted)}, but {has}"
                self.faults.append(Fault("E_CONSTRAINT", end, message, tensors=[tensor]))
                continue
            template = f"axis {{2}} of the output `{end.name}` is {{0}}, but should be {{1}}"
            for axis, (got, size) in enumerate(zip(shape, wanted, strict=True)):
                self.require(Need(equal(got, size), CONTRACT, template, (got, size, axis)), end)

    @cached_property
    def lookahead(self) -> Lookahead:
        pairs = zip(self.outputs, self.graph.outputs, strict=True)
        wanted = {t: len(end.shape) for end, t in pairs if t is not None and end.shape is not None}
        types = self.types
        return Lookahead(self.graph, wanted, lambda t: types[t] and len(types[t][0]))

    def _start(self) -> None:
        tensors = list(self.graph.root.inputs.values())
        ends = [*self.inputs, *self.outputs]
        pairs = zip([*tensors, *self.graph.outputs], ends, strict=True)
        dtypes = {t: end.dtype for t, end in reversed(list(pairs)) if end.dtype and t is not None}
        if not all(end.dtype for end in self.inputs):
            dtypes = infer_inputs(self.graph, dtypes, self.settings.compute)
        for tensor, end in zip(tensors, self.inputs, strict=True):
            self.types[tensor] = end.shape, dtypes[tensor]
        for end in ends:
            for unknown in unknowns(end.shape) if not self.graph.source.origin else ():
                assert isinstance(unknown, Hole)
                self.system.declare(unknown, unknown.is_input)
                if unknown.is_input:
                    self.system.static.add(unknown)
                    self.open[self.tensor_of(end)] = 0
            for need in end.needs:
                self.require(need, end)

    def _types_of(self, call: Call) -> tuple[Any, ...]:
        return tuple(map(self.types.__getitem__, call.inputs))

    def _accept(self, index: int, step: Step) -> None:
        self.steps[index] = step
        for position, tensor in enumerate(self.graph.calls[index].outputs):
            self.types[tensor] = step.outputs[position]
        for need in step.conditions:
            self._note(need, index)

    def _note(self, need: Need, where: Any) -> None:
        for part in conjuncts(need.truth):
            if part not in self.conditions:
                self.conditions[part] = Constraint(part, need, where)

    def _visit(
        self, index: int, call: Call, types: Any, solved: Mapping[str, Any] = NOTHING_GIVEN
    ) -> None:
        op, compute = call.op, self.settings.compute
        if op is None or None in types:
            return lose(self, index, call)
        is_open = False
        for tensor in call.inputs if self.open else ():
            if tensor in self.open:
                is_open = True
                if self.open[tensor] != len(self.system.values):
                    types = self.system.resolve(types)
                    break
        is_open = is_open and has_unknown(types)
        program: OpEvaluator = op.compiled or OpEvaluator.of(op)
        key: Any = not is_open and (call.args, call.ports, types, compute, *solved.items())
        if key and self.pending and (step := program.steps.get(key)):
            return self._accept(index, step)
        quick = is_open or op.spec.body is None  # a body needs all the sizes
        if outputs := quick and program.shortcuts.outputs(call, types, compute, solved):
            step = Step(op, call.args, call.ports, types, outputs, compute, None, solved, [])
            if is_open:
                return self._defer(index, call, step)
            keep(program.steps, key, step)
            return self._accept(index, step)

        shapes, dtypes = zip(*types, strict=True)
        try:
            ev = program.evaluate(
                call.args, call.ports, shapes, index, solved, self.lengths.get(index)
            )
        except OpenRankError:
            lengths = self.lookahead.extensions(index, tuple(map(len, shapes)))
            self.lengths[index] = lengths[0]
            if len(lengths) > 1:
                self.choices[index] = lengths
            ev = program.evaluate(call.args, call.ports, shapes, index, solved, lengths[0])
        wrong: list[tuple[int, str]] = []
        results = output_dtypes(op, call, dtypes, compute, wrong)
        if wrong:
            position, message = wrong[0]
            self.faults.append(Fault("E_DTYPE", index, message, tensors=[call.inputs[position]]))
        if not ev.outputs or (ev.scope.needs and ev.broken):
            return fail(self, index, call, types, ev, results)

        outputs = tuple(zip(ev.outputs, results, strict=True))
        step = Step(
            op, call.args, call.ports, types, outputs, compute, ev.env, solved, ev.scope.needs
        )
        if is_open or ev.fresh or wrong or None in dtypes:
            step.solved = ev.fresh
            self._defer(index, call, step)
            return self._constrain(index, op, ev)
        return self._finish(index, step, key)

    def _finish(self, index: int, step: Step, key: Any) -> None:
        try:
            finish(step, self.settings.solve_body)
        except Unfit as unfit:
            inner = unfit.diagnostic
            self.faults.append(
                Fault(inner.code, index, inner.message, names=unfit.names, inner=inner)
            )
            for tensor, kind in zip(self.graph.calls[index].outputs, step.outputs, strict=True):
                self.types[tensor] = kind
        else:
            keep(step.op.compiled.steps, key, step)
            self._accept(index, step)

    def _defer(self, index: int, call: Call, waiting: Step) -> None:
        self.pending[index] = waiting
        for position, tensor in enumerate(call.outputs):
            self.types[tensor] = waiting.outputs[position]
            self.open[tensor] = len(self.system.values)

    def _constrain(self, index: int, op: Op, ev: Evaluation) -> None:
        for name, value in ev.fresh.items():
            for unknown in unknowns(value):
                self.system.declare(unknown, name in op.index)
        for name in op.fixed_names:
            size = ev.env.get(name)
            if type(size) is Size and isinstance(size.atom, Unknown):
                self.system.static.add(size.atom)
        for need in ev.scope.needs:
            if unknowns(need.truth):
                self.require(need, index)
