"""The solver's two passes over a draft's calls.

The first evaluates each call, with an unknown for each size that its inputs do not give, and
propagates the constraints on those at once. The second evaluates the calls that met an unknown
again, with the answers, which also checks them.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from opspec.base.diagnostics import Error
from opspec.base.interrupt import stop_if_overtaken
from opspec.frontend.draft import DraftCall
from opspec.infer.contract import Hole
from opspec.infer.dtypes import infer_inputs, output_dtypes
from opspec.infer.fault import Fault
from opspec.infer.instances import UnbuildableError, buildable_needs
from opspec.infer.recovery import go_past, is_left_out, lose
from opspec.infer.sizes.arguments import measure, needs_number
from opspec.infer.sizes.imported import check_imported_outputs
from opspec.infer.sizes.stretching import Stretching
from opspec.infer.sizes.unfolded import check_unfolded_outputs
from opspec.infer.solver import Pending, Solver
from opspec.ir.graph import Instance, TensorType, Values
from opspec.spec.evaluate.evaluation import NOTHING_GIVEN, Evaluation, OpenRankError
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.op import Op
from opspec.symbolic.scope import Need
from opspec.symbolic.size import (
    Atom,
    Dim,
    Size,
    Symbol,
    Unknown,
    has_unknown,
    leaves,
    substitute,
    unknowns,
)

_MAX_FAULTS = 2000  # most are repeats from loops, which are reported once
_BODY_EFFORT = 20  # about the calls in a body
_MOST_INSTANCES = 20_000

# Each instance with its conditions, by op, arguments and input types: equal calls cost one.
_instances: dict[object, tuple[Instance, list[Need]]] = {}


def first_pass(solver: Solver) -> None:
    stop_if_overtaken()
    _type_inputs(solver)
    types, compute = solver.types, solver.task.compute
    stretching = Stretching(solver)
    for call in solver.draft.calls:
        if solver.system.rank and call.op and call.op.spec.stretch and solver.is_typed(call):
            stretching.constrain(call)
        given = tuple([types[tensor] for tensor in call.inputs if tensor in types])
        if not call.measured and (known := _instances.get(_key(call, call.args, given, compute))):
            _accept(solver, call, *known)
        elif is_left_out(solver, call, given):
            solver.tainted.update(unknowns(given))
        elif len(solver.faults) < _MAX_FAULTS:
            _visit(solver, call, given)
    check_unfolded_outputs(solver)
    check_imported_outputs(solver)
    solver.check_outputs()


def second_pass(solver: Solver) -> None:
    system, types = solver.system, solver.types
    for tensor in solver.draft.root.inputs.values():
        types[tensor] = system.resolve(types[tensor])
    failed = {fault.site for fault in solver.faults}
    is_sound = not (solver.faults or solver.tainted or solver.draft.diagnostics)
    if is_sound:
        solver.open.clear()
    for index, waiting in list(solver.pending.items()):
        call = solver.draft.calls[index]
        inferred = {name: system.resolve(value) for name, value in waiting.own.items()}
        if is_sound and not solver.faults:  # the calls before this one gave it final types
            _visit(solver, call, tuple([types[tensor] for tensor in call.inputs]), inferred)
        elif call not in failed and solver.tainted.isdisjoint(
            unknowns((waiting.inputs, *waiting.own.values()))
        ):
            given = system.resolve(waiting.inputs)
            if all(dtype for _, dtype in given) and not unknowns((given, *inferred.values())):
                _visit(solver, call, given, inferred)
    if solver.pending and not solver.faults:
        check_unfolded_outputs(solver)
        check_imported_outputs(solver)
        solver.check_outputs()


def objections(solver: Solver, call: DraftCall, values: Mapping[Atom, Dim]) -> list[Fault]:
    """Why a pending composite's body would refuse the sizes that `values` give it."""
    waiting, resolve = solver.pending[call.index], solver.system.resolve
    inferred = {name: substitute(resolve(value), values) for name, value in waiting.own.items()}
    scratch = Solver(solver.task, solver.lengths)
    types = substitute(resolve(waiting.inputs), values)
    for tensor in call.measured:
        scratch.types[tensor] = substitute(resolve(solver.types[tensor]), values)
    scratch.types.update(zip(call.inputs, types, strict=True))
    _visit(scratch, call, types, inferred)
    solver.effort += _BODY_EFFORT
    return scratch.faults


def _type_inputs(solver: Solver) -> None:
    draft, system = solver.draft, solver.system
    tensors = list(draft.root.inputs.values())
    ends = [*solver.inputs, *solver.outputs]
    pairs = list(zip([*tensors, *draft.outputs], ends, strict=True))
    dtypes = {t: end.dtype for t, end in reversed(pairs) if end.dtype and t is not None}
    if not all(end.dtype for end in solver.inputs):
        dtypes = infer_inputs(draft, dtypes, solver.task.compute)
    for tensor, end in zip(tensors, solver.inputs, strict=True):
        solver.types[tensor] = end.shape or (), dtypes[tensor]
    for end in ends:
        for unknown in unknowns(end.shape):
            assert isinstance(unknown, Hole)
            system.declare(unknown, unknown.is_input)
            if unknown.is_input:
                system.static.add(unknown)
                solver.open[solver.tensor_of(end)] = 0
        for need in end.needs:
            solver.require(need, end)


def _key(
    call: DraftCall, args: tuple[object, ...], types: tuple[TensorType, ...], compute: str
) -> tuple[object, ...]:
    key = call.op, args, call.ports, types, compute, call.maybe
    if call.op and call.op.numbers:  # 2 equals 2.0, but integers take only the one
        return *key, *[repr(args[index]) for index in call.op.numbers]
    return key


def _accept(solver: Solver, call: DraftCall, instance: Instance, needs: list[Need]) -> None:
    solver.instances[call.index] = instance
    solver.types.update(zip(call.outputs, instance.outputs, strict=True))
    for need in needs:
        solver.note(need, call)
    for name in instance.op.spec.may_be_zero:
        if len(found := leaves(instance.sizes.get(name))) == 1:
            solver.often_zero.update(s.name for s in found if isinstance(s, Symbol) and not s.home)


def _visit(
    solver: Solver, call: DraftCall, types: tuple[TensorType, ...], inferred: Values = NOTHING_GIVEN
) -> None:
    stop_if_overtaken()
    op, compute = call.op, solver.task.compute
    if op is None or len(types) < len(call.inputs):
        lose(solver, call)
        return
    bound = [solver.open[tensor] for tensor in call.inputs if tensor in solver.open]
    if bound and min(bound) != len(solver.system.values):
        types = solver.system.resolve(types)
    is_open = bool(bound) and has_unknown(types)
    args, needs = call.args, []
    if call.measured:
        if not (measured := measure(solver, call)):
            lose(solver, call)
            return
        args, needs, is_open = measured.args, measured.needs, is_open or measured.is_open
    if op.data_sizes:
        inferred = {**inferred, **solver.data_sizes(call, op.data_sizes)}
    key = () if is_open else (*_key(call, args, types, compute), *inferred.items())
    if (solver.pending or call.measured) and not is_open and (known := _instances.get(key)):
        _accept(solver, call, known[0], needs + known[1])
        return

    try:
        ev = _evaluate(solver, call, args, types, inferred)
    except Error as caught:
        if not leaves(args) or caught.code == "E_LIMIT":
            raise
        solver.faults.append(needs_number(call, args))
        del solver.arguments[call.index]
        lose(solver, call)
        return
    dtypes = [dtype for _, dtype in types]
    words = op.input_dtypes_at(ev.env) if ev.outputs and not ev.broken else None
    results, refused = output_dtypes(op, args, call.ports, dtypes, compute, words)
    if refused:
        position, message = refused[0]
        solver.faults.append(Fault("E_DTYPE", call, message, tensors=[call.inputs[position]]))
    if not ev.outputs or (ev.scope.needs and ev.broken):
        go_past(solver, call, types, ev, results)
        return
    outputs = tuple(zip(ev.outputs, results, strict=True))
    if is_open or ev.fresh or refused or "" in dtypes:
        _defer(solver, call, op, Pending(types, outputs, ev.env, ev.fresh), needs + ev.scope.needs)
        return
    sizes = MappingProxyType(ev.env), MappingProxyType(inferred)
    instance = Instance(
        op, args, call.ports, types, outputs, compute, *sizes, solver.task.parts, call.maybe
    )
    try:
        own = ev.scope.needs + buildable_needs(instance)
    except UnbuildableError as caught:
        inner = caught.diagnostic
        solver.faults.append(
            Fault(inner.code, call, inner.message, names=caught.names, inner=inner)
        )
        solver.types.update(zip(call.outputs, outputs, strict=True))
        return
    if len(_instances) >= _MOST_INSTANCES:
        _instances.clear()
    _instances[key] = instance, own
    _accept(solver, call, instance, needs + own)


def _evaluate(
    solver: Solver,
    call: DraftCall,
    args: tuple[object, ...],
    types: tuple[TensorType, ...],
    inferred: Values,
) -> Evaluation:
    """Where the op leaves a rank open, the calls that follow choose it."""
    assert call.op
    evaluate, index = evaluator_of(call.op).evaluate, call.index
    shapes = [shape for shape, _ in types]
    try:
        return evaluate(args, call.ports, shapes, index, inferred, solver.lengths.get(index))
    except OpenRankError:
        lengths = solver.lookahead.extensions(call, args, tuple(map(len, shapes)))
    solver.lengths[index] = lengths[0]
    if len(lengths) > 1:
        solver.choices[index] = lengths
    return evaluate(args, call.ports, shapes, index, inferred, lengths[0])


def _defer(solver: Solver, call: DraftCall, op: Op, waiting: Pending, needs: list[Need]) -> None:
    system = solver.system
    solver.pending[call.index] = waiting
    for tensor, kind in zip(call.outputs, waiting.outputs, strict=True):
        solver.types[tensor], solver.open[tensor] = kind, len(system.values)
    for name, value in waiting.own.items():
        for unknown in unknowns(value):
            system.declare(unknown, name in op.index)
    for name in op.fixed_names:
        size = waiting.sizes.get(name)
        if type(size) is Size and isinstance(size.atom, Unknown):
            system.static.add(size.atom)
    for need in needs:
        if unknowns(need.truth):
            solver.require(need, call)
