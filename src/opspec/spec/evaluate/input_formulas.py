"""Run-time sizes of a step as formulas in its own inputs' shapes, for its `forward`."""

from __future__ import annotations

from typing import Any

from opspec.infer.sizes.system import System
from opspec.ir.instance import Step
from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.evaluate.evaluator import OpEvaluator
from opspec.symbolic.pack import each
from opspec.symbolic.size import Atom, Dim, Size, Symbol, leaves, substitute, unknowns


def local_sizes(step: Step) -> dict[str, Any]:
    """The step's names, over symbols named like `x.shape[1]`. One out of reach stays unknown."""
    local: dict[Dim, Size] = {}
    shapes = []
    for position, (shape, _) in enumerate(step.inputs):
        port = step.ports[position]
        if step.op.spec.shape.inputs[-1].variadic and port == step.ports[-1]:
            port = f"{port}[{position - step.ports.index(port)}]"
        for axis, size in enumerate(shape):
            if isinstance(size, Size):
                local.setdefault(size, Symbol(f"{port}.shape[{axis}]").size)
        shapes.append(tuple([local.get(size, size) for size in shape]))

    readable: dict[Atom, Dim] = {}
    for size, symbol in local.items():
        if isinstance(size, Size) and len(size.leaves) == 1:
            (leaf,) = size.leaves
            factor, offset = size.terms.get((leaf,), 0), size.terms.get((), 0)
            if factor and size == factor * leaf.size + offset:
                readable.setdefault(leaf, (symbol - offset) // factor)

    system, maker = System(), Evaluation(step.op.name, 0, {}, None)

    def localise(size: Dim) -> Any:
        if size in local or leaves(size) <= readable.keys():
            return local.get(size) or substitute(size, readable)
        unknown = maker.unknown("size", len(system.rank))
        system.declare(unknowns(unknown)[0], False)
        return unknown

    program = OpEvaluator.of(step.op)
    given = {name: each(localise, value) for name, value in step.solved.items()}
    ev = program.evaluate(step.given_args, step.ports, shapes, given=given)
    for need in ev.scope.needs:
        system.add(need, None)
    return {name: system.resolve(value) for name, value in program.name_the_rest(ev.env).items()}
