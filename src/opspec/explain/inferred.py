"""Tells which lines determined each inferred argument."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import frozen

from opspec.base.diagnostics import Label, Span
from opspec.explain.blame import labels_of
from opspec.frontend.draft import DraftCall, as_written
from opspec.infer.solver import Solver
from opspec.infer.trace import Tracer
from opspec.spec.evaluate.probe import axes_in
from opspec.symbolic.show import plain
from opspec.symbolic.size import unknowns


@frozen
class Inference:
    """An inferred argument, and the places that determined it."""

    node: str
    op: str
    argument: str
    value: object
    span: Span
    sources: tuple[Label, ...]


def inferences(solver: Solver) -> Iterator[Inference]:
    """Every argument that the network left out and that a size filled in."""
    tracer = Tracer(solver)
    for path, call in solver.draft.root.walk():
        if not isinstance(call, DraftCall):
            continue
        instance, waiting = solver.instances[call.index], solver.pending.get(call.index)
        source = solver.draft.source
        span = source.span(as_written(source, call.site, call.trail)[0])
        for (name, arg), given in zip(instance.op.spec.args.items(), call.args, strict=True):
            value = instance.sizes[name]
            has_gaps = isinstance(given, tuple) and (
                None in given or (arg.partial and given != value)
            )
            if not ((given is None or has_gaps) and (arg.binds or arg.default_from)):
                continue
            probed = solver.probe(call).env.get(name)
            places = [(call.inputs[position], axis) for position, axis in axes_in(probed)]
            if arg.binds or places:
                own = unknowns(waiting.own.get(name)) if waiting else []
                sources = tracer.sources(places, solver.system.support(own))
                sources.pop(call, None)
                labels = labels_of(solver, sources)
                yield Inference(path, instance.op.name, name, plain(value), span, labels)
