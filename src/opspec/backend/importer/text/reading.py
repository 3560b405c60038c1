"""Reads two texts of one program back, to see that they make the same calls on the same weights."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from opspec.backend.importer.program import Call, Program, Written
from opspec.backend.importer.text.values.arguments import needed_arguments
from opspec.base.diagnostics import Error
from opspec.frontend.draft import Draft, DraftCall
from opspec.frontend.measures import Axes, Known, computed
from opspec.frontend.source import Source
from opspec.frontend.unfold import unfold
from opspec.frontend.values import Reading
from opspec.ir.weights import Holder, Weight, WeightTable
from opspec.symbolic.scope import Scope


def are_same_graph(program: Program, a: Written, b: Written) -> bool:
    try:
        return list(facts_of(program, a)) == list(facts_of(program, b))
    except (Error, ValueError):
        return False


def facts_of(program: Program, written: Written) -> Iterator[object]:
    """All that decides what the text computes, and none of its names."""
    calls = list(program.root.calls())
    sizes = {name: Axes(name, 0, axis) for axis, name in enumerate(program.sizes)}
    inputs, outputs = dict.fromkeys(program.inputs), list(program.outputs)
    draft = unfold(
        Source(written.text),
        calls[0].op.registry,
        inputs,
        outputs,
        sizes,
        {},
        Reading(),
        program.optional,
    )
    if draft.diagnostics:
        raise Error(*draft.diagnostics)
    for drafted, call in zip(draft.calls, calls, strict=True):
        first = drafted.same_as if isinstance(drafted.same_as, DraftCall) else drafted
        module = first.index if call.weights else None
        yield drafted.op and drafted.op.name, drafted.ports, drafted.inputs, module
        yield _arguments(program, call, drafted)
    yield draft.outputs
    yield from _weights(draft, calls, written)


def _arguments(program: Program, call: Call, drafted: DraftCall) -> dict[str, object]:
    """At the example's sizes, and with axes counted from the first."""
    known = Known({0: tuple(program.sizes.values())}, lambda _: None)
    values = computed(drafted.args, known, Scope()) if drafted.measured else drafted.args
    assert isinstance(values, tuple)
    args = needed_arguments(evolve(call, args=dict(zip(call.op.names, values, strict=True))))
    tensors = [*[number for _, number in call.inputs], *call.outputs]
    for name, value in args.items():
        if (
            isinstance(value, tuple)
            and value[-1:] == (None,)
            and isinstance(own := call.args.get(name), tuple)
        ):
            args[name] = (*value[:-1], own[-1])  # which the others leave to be inferred
        if call.op.spec.args[name].type == "axis" and isinstance(value, int) and value < 0:
            args[name] = value + max(program.tensors[number].rank for number in tensors)
    # `4` and `4.0` are one number, except beside integers.
    is_float = program.tensors[tensors[0]].dtype == program.dtype
    return args if is_float else {name: repr(value) for name, value in args.items()}


def _weights(draft: Draft, calls: list[Call], written: Written) -> Iterator[object]:
    holders, places = [], dict[str, tuple[int, str]]()
    for path, member in draft.root.walk():
        if member.same_as is None:
            own = calls[member.index].weights if isinstance(member, DraftCall) else {}
            if isinstance(member, DraftCall):
                places.update({f"{path}.{key}": (member.index, key) for key in own})
            weights = {key: Weight((), "", weight.buffer) for key, weight in own.items()}
            holders.append(Holder(path, member.options, weights))
    table = WeightTable(holders)
    yield [diagnostic.message for _, diagnostic in table.diagnostics]
    yield len(written.weights)
    for key, weight in table.weights.items():
        yield (
            places[key],
            written.weights.get(key),
            weight.trainable,
            places.get(weight.tied_to or ""),
        )
