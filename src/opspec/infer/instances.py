"""Turns an evaluation with no unknown left into a step, and checks what only then can be."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from attrs import evolve

from opspec.base.diagnostics import Diagnostic, Error, Label, listing
from opspec.frontend.graph import Graph
from opspec.infer.bodies import body_graph
from opspec.infer.contract import End
from opspec.ir.instance import Solution, Step
from opspec.ir.weights import declared_weights
from opspec.spec.evaluate.input_formulas import local_sizes
from opspec.spec.format import python
from opspec.symbolic.pack import Pack
from opspec.symbolic.scope import truth
from opspec.symbolic.show import show
from opspec.symbolic.size import Size, Symbol, leaves, unknowns

SolveBody = Callable[[Graph, list[End], list[End]], Solution]


class Unfit(Exception):
    """A call whose sizes all fit, but which cannot be built. `names` are the spec's, at fault."""

    def __init__(self, diagnostic: Diagnostic, names: frozenset[str] = frozenset()) -> None:
        self.diagnostic, self.names = diagnostic, names


def finish(step: Step, solve_body: SolveBody) -> None:
    op, sizes = step.op, step.sizes
    if op.spec.body is not None:
        step.body = _expand(step, solve_body)
        step.conditions = step.conditions + step.body.conditions
        return
    for name in op.fixed_names:
        value = sizes.get(name)
        if type(value) in (Size, Pack) and leaves(value):
            _check_fixed(step)
            break
    if step.solved and leaves(tuple(step.solved.values())):
        _check_reachable(step)


def _uses(step: Step) -> Iterator[tuple[str, Any]]:
    spec = step.op.spec
    assert spec.torch
    choices = {f"its weight `{key}`": entry for key, entry in (spec.weights or {}).items()}
    codes = [*python.snippets(spec.torch), (("torch", "forward"), spec.torch.forward)]
    for what, entry in [*choices.items(), *((f"its `{key[-1]}`", code) for key, code in codes)]:
        when = entry.when if entry else None
        if when and when.names <= step.env.keys():
            yield f"whether {what} applies would depend on", truth(when.evaluate(step.env))
        elif when:  # it also reads a name of `each`
            read = tuple([step.env.get(name) for name in sorted(when.names)])
            yield f"whether {what} applies would depend on", read
    for key, weight in declared_weights(step.op, step.env, step.compute).items():
        yield f"its weight `{key}` would have the shape", weight.shape
    for _, code in python.snippets(spec.torch):
        if code.when is None or truth(code.when.evaluate(step.env)) is not False:
            for name in sorted(python.names(code.code)[0] & set(step.op.fixed_names)):
                yield f"`{name}`, which its module is built with, would be", step.env.get(name)


def _check_fixed(step: Step) -> None:
    for what, value in _uses(step):
        if symbols := sorted(leaf.name for leaf in leaves(value) if isinstance(leaf, Symbol)):
            varying = frozenset(name for name in step.op.fixed_names if leaves(step.env.get(name)))
            derived = [
                n for n, arg in step.op.spec.args.items() if arg.default_from and n in varying
            ]
            verb = "are" if len(symbols) > 1 else "is"
            message = f"{what} {show(value)}, but {listing(symbols)} {verb} known only at run time"
            fix = f"write numbers for {listing(symbols)} in the contract, or pool those axes first"
            helps = (f"give `{derived[0]}` a value" if derived else fix,)
            raise Unfit(Diagnostic("E_CONSTRAINT", message, helps=helps), varying)


def _check_reachable(step: Step) -> None:
    forward = step.op.spec.torch and step.op.spec.torch.forward
    sizes = local_sizes(step)
    for name in sorted(python.names(forward.code)[0]) if forward else ():
        if unknowns(sizes.get(name)):
            message = (
                f"`{name}` would be {show(step.env[name])}, which its inputs' shapes do not tell"
            )
            raise Unfit(Diagnostic("E_CONSTRAINT", message, helps=("fix one of those sizes",)))


def _expand(step: Step, solve_body: SolveBody) -> Solution:
    op = step.op
    try:
        graph = body_graph(step)
        outputs = op.output_ports(step.given_args)
        ins = [End(name, *kind) for name, kind in zip(graph.root.inputs, step.inputs, strict=True)]
        outs = [End(name, *kind) for name, kind in zip(outputs, step.outputs, strict=True)]
        return solve_body(graph, ins, outs)
    except Error as caught:
        inner = caught.diagnostics[0]
    labels = [Label(inner.span, f"in the definition of {op.name}")] if inner.span else []
    at_fault = inner.code in ("E_SYNTAX", "E_NAME", "E_AMBIGUOUS")
    code = "E_SPEC" if at_fault else inner.code
    raise Unfit(evolve(inner, code=code, span=None, labels=tuple(labels)), frozenset(op.names))
