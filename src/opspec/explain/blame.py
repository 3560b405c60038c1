"""Words a fault as a diagnostic, with the lines that set the sizes in it."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from opspec.base.diagnostics import Diagnostic, Label
from opspec.frontend.draft import DraftCall, as_written, diagnose
from opspec.infer.contract import End
from opspec.infer.fault import OPEN_CODES, Fault, Site
from opspec.infer.solver import Solver
from opspec.infer.trace import Tracer
from opspec.spec.op import Op
from opspec.symbolic.show import show

_MAX_LABELS = 8


def blamed(fault: Fault, tracer: Tracer) -> Diagnostic:
    solver, of_dtype = tracer.solver, fault.code == "E_DTYPE"
    sources = tracer.sources(fault.axes, fault.causes)
    for tensor in fault.tensors:
        first = tracer.last_change(tensor, of_dtype)
        shape, dtype = solver.system.resolve(solver.types[first])
        sources[tracer.producers[first]] = f"gives {dtype if of_dtype else show(shape)}"

    site, said = (
        fault.site,
        Diagnostic(fault.code, fault.message, None, (), fault.notes, fault.helps),
    )
    if isinstance(site, DraftCall):
        said = _about_call(said, fault, site, site.op, solver) if site.op else said
    elif fault.code not in OPEN_CODES:
        if (origin := solver.draft.source.origin) and site not in solver.inner_ends:
            message = f"its body does not give what its `shape` declares: {fault.message}"
            return Diagnostic("E_SPEC", message, origin)
        # The call that set the wrong size is more often the thing to change than the contract.
        sources[site] = f"asks for {site.dtype if of_dtype else show(site.shape)}"
        suspects = [*(tracer.producers[tensor] for tensor in fault.tensors), *sources]
        site = next((other for other in suspects if isinstance(other, DraftCall)), site)

    if isinstance(site, End):
        located = Diagnostic(said.code, said.message, site.span)
    else:
        located = diagnose(solver.draft.source, site.site, site.trail, said.code, said.message)
    others = labels_of(
        solver, {other: text for other, text in sources.items() if other is not site}
    )
    inner = fault.inner or Diagnostic("", "")
    return evolve(
        located,
        labels=(*others, *located.labels, *inner.labels),
        notes=(*located.notes, *said.notes, *(inner.notes if fault.code == "E_SPEC" else ())),
        helps=(*said.helps, *inner.helps),
    )


def _about_call(
    said: Diagnostic, fault: Fault, call: DraftCall, op: Op, solver: Solver
) -> Diagnostic:
    """With the op's name, the shapes that it is given and the rule of its spec."""
    message = f"{op.name}{' ' if said.message.startswith('needs ') else ': '}{said.message}"
    notes = list(said.notes)
    if fault.code == "E_CONSTRAINT" and solver.is_typed(call):
        shapes = [solver.types[tensor][0] for tensor in call.inputs]
        shown = [show(solver.system.resolve(shape)) for shape in shapes[:6]]
        given = map("{}={}".format, op.tensor_names(call.ports), shown)
        notes.append(f"it is given {', '.join(given)}")
    if fault.rule and f"`{fault.rule}`" not in message:
        notes.append(f"the spec of {op.name} requires `{fault.rule}`")
    return evolve(said, message=message, notes=tuple(notes))


def labels_of(solver: Solver, sources: Mapping[Site, str]) -> tuple[Label, ...]:
    labels = []
    for site, text in list(sources.items())[:_MAX_LABELS]:
        source = solver.draft.source
        trail = (
            as_written(source, site.site, site.trail)[1] if isinstance(site, DraftCall) else None
        )
        if trail and trail.block:
            line = source.span(as_written(source, trail.site, trail.outer)[0]).line
            text += f", in the block called on line {line}"
        elif trail:
            text += f", in iteration {trail.iteration + 1}"
        if span := solver.span_of(site):
            labels.append(Label(span, text))
    return tuple(labels)
