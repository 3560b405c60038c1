"""An op's run-time sizes as formulas in the shapes of its own inputs, for its `forward`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.op import Op
from opspec.symbolic.pack import each
from opspec.symbolic.size import Atom, Dim, Shape, Size, Symbol, leaves, substitute, unknowns
from opspec.symbolic.system import System


def input_formulas(
    op: Op,
    args: tuple[object, ...],
    ports: tuple[str, ...],
    shapes: Sequence[Shape],
    inferred: Mapping[str, object],
) -> dict[str, object]:
    """The op's names, over symbols named like `x.shape[1]`. One out of reach stays unknown."""
    symbols: dict[Dim, Size] = {}
    for position, (port, shape) in enumerate(zip(ports, shapes, strict=True)):
        if op.spec.shape.inputs[-1].variadic and port == ports[-1]:
            port = f"{port}[{position - ports.index(port)}]"
        for axis, size in enumerate(shape):
            if isinstance(size, Size):
                symbols.setdefault(size, Symbol(f"{port}.shape[{axis}]").size)
    readable: dict[Atom, Dim] = {}
    for size, symbol in symbols.items():
        if isinstance(size, Size) and len(size.leaves) == 1:
            (leaf,) = size.leaves
            factor, offset = size.terms.get((leaf,), 0), size.terms.get((), 0)
            if factor and size == factor * leaf.size + offset:
                readable.setdefault(leaf, (symbol - offset) // factor)

    system, maker = System[None](), Evaluation(op.name, 0, {}, None)

    def from_inputs(size: Dim) -> Dim:
        if size in symbols or leaves(size) <= readable.keys():
            return symbols.get(size) or substitute(size, readable)
        unknown = maker.unknown("size", len(system.rank))
        system.declare(unknowns(unknown)[0], False)
        return unknown

    evaluator = evaluator_of(op)
    given = {name: each(from_inputs, value) for name, value in inferred.items()}
    renamed = [tuple([symbols.get(size, size) for size in shape]) for shape in shapes]
    ev = evaluator.evaluate(args, ports, renamed, given=given)
    for need in ev.scope.needs:
        system.add(need, None)
    return {name: system.resolve(v) for name, v in evaluator.with_late_values(ev.env).items()}
