"""One module for several calls: checks that they can share it, and finds what its code may fix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from opspec.ir.graph import Block, Graph, Instance
from opspec.spec.evaluate.input_formulas import input_formulas
from opspec.symbolic.show import show
from opspec.symbolic.size import Size, Symbol, may_be_zero


class UnsharableError(Exception):
    """The message continues "the two calls ..."."""


def shared(instances: Sequence[Instance]) -> Instance:
    """The first instance, with a `forward` that suits the inputs of them all."""
    first, *others = distinct = list(dict.fromkeys(instances))
    if not others:
        return first
    for other in others:
        _compare(first, other)
    if first.is_composite:
        body = _shared_graph([instance.body for instance in distinct if instance.body])
        return first.with_body(body)
    if not first.run_names or all(_reads_the_same(first, other) for other in others):
        return first
    if len({tuple([len(shape) for shape, _ in each.inputs]) for each in distinct}) > 1:
        raise UnsharableError(f"give {first.op.name} inputs of different ranks")
    symbols: dict[tuple[object, ...], Size] = {}

    def general(column: tuple[Any, ...]) -> Any:
        """What the calls have in common, with a symbol for each size in which they differ."""
        if len(set(column)) == 1:
            return column[0]
        if all(isinstance(item, tuple) and len(item) == len(column[0]) for item in column):
            return type(column[0])(map(general, zip(*column, strict=True)))
        if not all(type(item) in (int, Size) for item in column):
            raise UnsharableError(f"give {first.op.name} different arguments")
        low = 0 if any(map(may_be_zero, column)) else 1
        return symbols.setdefault(column, Symbol(f"varying{len(symbols)}", low=low).size)

    shapes = general(tuple([tuple([shape for shape, _ in each.inputs]) for each in distinct]))
    args = general(tuple([each.given_args for each in distinct]))
    inferred = {n: general(tuple([each.inferred[n] for each in distinct])) for n in first.inferred}
    found = input_formulas(first.op, args, first.ports, shapes, inferred)
    merged = evolve(first, shared_formulas=found)
    if any(each.outer_sizes.keys() != merged.outer_sizes.keys() for each in distinct):
        raise UnsharableError(
            f"need different sizes for {first.op.name}, which its inputs do not tell"
        )
    return merged


def _reads_the_same(first: Instance, other: Instance) -> bool:
    ours, theirs = first.values_from_inputs, other.values_from_inputs
    return all(ours.get(name) == theirs.get(name) for name in first.run_names)


def check_wiring(first: Graph, other: Graph) -> None:
    def wiring(graph: Graph) -> object:
        calls = [
            (
                call.module.name,
                call.module.kind,
                call.inputs,
                call.outputs,
                call.measured,
                call.sizes,
                [check.condition for check in call.checks],
            )
            for call in graph.calls
        ]
        return calls, list(graph.inputs.values()), list(graph.outputs.values()), graph.optional

    if wiring(first) != wiring(other):
        raise UnsharableError("connect their layers in different ways")


def _shared_graph(graphs: Sequence[Graph]) -> Graph:
    for other in graphs[1:]:
        check_wiring(graphs[0], other)
    calls = []
    for alike in zip(*[graph.calls for graph in graphs], strict=True):
        callee, callees = alike[0].callee, [call.callee for call in alike]
        if isinstance(callee, Block):
            inner = [each.graph for each in callees if isinstance(each, Block)]
            callee = callee._replace(graph=_shared_graph(inner))
        else:
            callee = shared([each for each in callees if isinstance(each, Instance)])
        calls.append(alike[0]._replace(callee=callee))
    return evolve(graphs[0], calls=tuple(calls))


def _compare(first: Instance, other: Instance) -> None:
    name = first.op.name
    if first.op.spec is not other.op.spec or (first.ports, first.maybe) != (
        other.ports,
        other.maybe,
    ):
        raise UnsharableError(f"give {name} different inputs")
    if not first.is_composite:
        pairs = zip(first.build_time_values(), other.build_time_values(), strict=False)
        for (what, one), (_, another) in pairs:
            if one != another:
                raise UnsharableError(
                    f"build {name} differently: {what} {show(one)} and {show(another)}"
                )
