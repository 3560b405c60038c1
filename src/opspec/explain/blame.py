"""Words faults as diagnostics, and tells which lines determined each inferred argument."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen

from opspec.base.diagnostics import Diagnostic, Label, Span
from opspec.frontend.graph import diagnose
from opspec.infer.contract import End
from opspec.infer.fault import OPEN_CODES, Fault
from opspec.infer.solver import Solver
from opspec.infer.trace import Tracer
from opspec.spec.evaluate.probe import axes_in
from opspec.symbolic.show import plain, show
from opspec.symbolic.size import unknowns

_MAX_LABELS = 8


@frozen
class Inference:
    """An inferred argument, and the places that determined it."""

    node: str
    op: str
    argument: str
    value: Any
    span: Span
    sources: tuple[Label, ...]


def span_of(solver: Solver, where: Any) -> Span | None:
    if where is None or isinstance(where, End):
        return where.span if where else None
    node = solver.graph.calls[where] if isinstance(where, int) else where
    return solver.graph.source.span(node.site)


def diagnostic(fault: Fault, tracer: Tracer) -> Diagnostic:
    solver = tracer.solver
    sources = tracer.sources(fault.axes, fault.causes)
    for tensor in fault.tensors:
        where, (shape, dtype) = tracer.setter_of(tensor, fault.code == "E_DTYPE")
        sources[where] = f"gives {dtype if fault.code == 'E_DTYPE' else show(shape)}"
    where, message, helps, notes = fault.where, fault.message, list(fault.helps), list(fault.notes)
    if isinstance(where, End) and fault.code not in OPEN_CODES:
        # The call that set the wrong size is more often the thing to change than the contract.
        sources[where] = f"asks for {where.dtype if fault.code == 'E_DTYPE' else show(where.shape)}"
        if solver.graph.source.origin:
            message = f"its body does not give what its `shape` declares: {message}"
            return Diagnostic("E_SPEC", message, solver.graph.source.origin)
        last = [tracer.producers[tensor] for tensor in fault.tensors]
        where = next((source for source in (*last, *sources) if isinstance(source, int)), where)
    elif isinstance(where, int) and (op := solver.graph.calls[where].op):
        message = f"{op.name}{' ' if message.startswith('needs ') else ': '}{message}"
        types = [solver.types[tensor] for tensor in solver.graph.calls[where].inputs]
        if fault.code == "E_CONSTRAINT" and all(types):
            ports = op.tensor_names(solver.graph.calls[where].ports)
            shapes = [show(solver.system.resolve(shape)) for shape, _ in types[:6]]
            notes.append("it is given " + ", ".join(map("{}={}".format, ports, shapes)))
            if op.spec.broadcasting and _would_stretch([shape for shape, _ in types]):
                helps.append(f"to stretch axes of size 1, use {op.spec.broadcasting}")
        if fault.rule and f"`{fault.rule}`" not in message:
            notes.append(f"the spec of {op.name} requires `{fault.rule}`")
    if fault.code == "E_DTYPE":
        helps.append(
            "state the dtype in the contract, as in `ids[B, T]:int64`, or convert it with a cast"
        )

    if where is None or isinstance(where, End):
        base = Diagnostic(fault.code, message, span_of(solver, where))
    else:
        node = solver.graph.calls[where] if isinstance(where, int) else where
        base = diagnose(solver.graph.source, node.site, node.trail, fault.code, message)
    labels = _labels(solver, {source: text for source, text in sources.items() if source != where})
    inner = fault.inner or Diagnostic("", "")
    return evolve(
        base,
        labels=(*labels, *base.labels, *inner.labels),
        notes=(*base.notes, *notes, *(inner.notes if fault.code == "E_SPEC" else ())),
        helps=(*helps, *inner.helps),
    )


def _would_stretch(shapes: list[Any]) -> bool:
    return len({len(shape) for shape in shapes}) > 1 or any(
        a != b and 1 in (a, b) for a, b in zip(shapes[0], shapes[-1], strict=True)
    )


def _labels(solver: Solver, sources: dict[Any, str]) -> list[Label]:
    labels = []
    for where, text in list(sources.items())[:_MAX_LABELS]:
        if span := span_of(solver, where):
            trail = solver.graph.calls[where].trail if isinstance(where, int) else None
            if trail and isinstance(trail[1], ast.For):
                text += f", in iteration {trail[2][0] + 1}"
            elif trail:
                text += f", in the block called on line {solver.graph.source.span(trail[1]).line}"
            labels.append(Label(span, text))
    return labels


def inferences(solver: Solver) -> Iterator[Inference]:
    """Every argument that the network left out and that a size filled in."""
    tracer = Tracer(solver)
    for path, index in solver.graph.root.walk():
        if not isinstance(index, int):
            continue
        call, step = solver.graph.calls[index], solver.steps[index]
        span = solver.graph.source.span(call.site)
        for (name, arg), given in zip(step.op.spec.args.items(), call.args, strict=True):
            value = step.env[name]
            left_open = (
                given is None
                or (isinstance(given, tuple) and given != value and arg.partial)
                or (isinstance(given, tuple) and None in given)
            )
            if not (left_open and (arg.binds or arg.default_from)):
                continue
            probed = solver.probe(index).env.get(name)
            places = [(call.inputs[position], axis) for position, axis in axes_in(probed)]
            fresh = solver.pending[index].solved.get(name) if index in solver.pending else None
            if arg.binds or places:
                sources = tracer.sources(places, solver.system.support(unknowns(fresh)))
                sources.pop(index, None)
                yield Inference(
                    path, step.op.name, name, plain(value), span, tuple(_labels(solver, sources))
                )
