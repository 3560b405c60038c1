"""From a network's text to its IR and its diagnostics: the front end, inference and blame."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType

from attrs import evolve, frozen

from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Diagnostic, Error
from opspec.explain.blame import blamed
from opspec.frontend.draft import Draft
from opspec.frontend.source import Source
from opspec.frontend.unfold import unfold
from opspec.frontend.values import RunTime
from opspec.infer.composites import solve_body
from opspec.infer.contract import Contract, run_time_names
from opspec.infer.fault import OPEN_CODES
from opspec.infer.inference import Outcome, infer
from opspec.infer.trace import Tracer
from opspec.ir.graph import Graph, Instance, Parts
from opspec.ir.network import Analysis, Input, Requirement
from opspec.ir.weights import Weights
from opspec.spec.op import Catalog
from opspec.symbolic.pattern import Signature

Measure = Callable[[Instance], Weights]
_TOO_DEEP = Diagnostic("E_LIMIT", "the network's sizes are nested too deeply")


@frozen
class Question:
    """A text under a contract. `overrides` replace its constants, or fix run-time sizes."""

    source: Source
    signature: Signature
    ops: Catalog
    compute: str
    overrides: Mapping[str, object]
    measure: Measure
    is_stored: bool = False

    def draft(self) -> Draft:
        inputs = dict.fromkeys([port.name for port in self.signature.inputs], None)
        outputs = [port.name for port in self.signature.outputs]
        known = {name: RunTime() for name in run_time_names(self.signature)}
        return unfold(self.source, self.ops, inputs, outputs, known, self.overrides, self.is_stored)

    def solve(self, draft: Draft) -> tuple[Outcome, Contract]:
        contract = Contract(self.signature, self.source, self.compute, draft.constants)
        return infer(draft, contract.ends, self.compute, parts_for(self.measure)), contract


@collector_paused()
def analyze(question: Question) -> Analysis:
    found: list[Diagnostic] = []
    try:
        draft = question.draft()
    except Error as caught:
        return unresolved(question.compute, *caught.diagnostics)
    try:
        outcome, contract = question.solve(draft)
        if not outcome.is_resolved:
            found = _advised(outcome, contract)
    except Error as caught:
        return unresolved(question.compute, *_in_order(draft, list(caught.diagnostics)))
    except RecursionError:
        return unresolved(question.compute, _TOO_DEEP)
    solver = outcome.solver
    ports = {
        port.name: Input(end.span, tuple([axis.value.name for axis in port.axes or ()]))
        for port, end in zip(question.signature.inputs, solver.inputs, strict=True)
    }
    requirements = [
        Requirement(entry.condition, solver.span_of(entry.cause.site) if entry.cause else None)
        for entry in outcome.conditions
    ]
    return Analysis(
        outcome.graph,
        question.compute,
        MappingProxyType(ports),
        tuple(contract.names),
        tuple(requirements),
        MappingProxyType(draft.constants),
        _in_order(draft, found),
    )


def unresolved(compute: str, *diagnostics: Diagnostic) -> Analysis:
    """An analysis that got nowhere."""
    graph = Graph.of({}, {}, (), {}, {})
    return Analysis(graph, compute, MappingProxyType({}), (), (), MappingProxyType({}), diagnostics)


def parts_for(measure: Measure) -> Parts:
    return Parts(lambda instance: _expand(instance, measure), measure)


def _expand(instance: Instance, measure: Measure) -> Graph:
    outcome = solve_body(instance, parts_for(measure))
    if not outcome.is_resolved:
        tracer = Tracer(outcome.solver)
        found = [blamed(fault, tracer) for fault in outcome.faults]
        raise Error(*outcome.solver.draft.diagnostics, *found, *outcome.option_diagnostics)
    return outcome.graph


def _advised(outcome: Outcome, contract: Contract) -> list[Diagnostic]:
    from opspec.explain.advice import Adviser  # only a network with a mistake pays for the import

    adviser, found = Adviser(outcome, contract.ends), []
    for fault, diagnostic in [(fault, blamed(fault, adviser.tracer)) for fault in outcome.faults]:
        found.append(evolve(diagnostic, helps=(*adviser.helps(fault), *diagnostic.helps)))
    return found + outcome.option_diagnostics


def _in_order(draft: Draft, found: list[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Text that cannot be read comes first. An open size comes last, since until every mistake
    is mended the network has no solution at all; a line that was not read may even settle it.
    """
    unread = draft.source.diagnostics if draft.source.unreadable else []
    rest = [d for d in (*draft.diagnostics, *found) if not (unread and d.code in OPEN_CODES)]
    rest.sort(key=lambda diagnostic: (diagnostic.code in OPEN_CODES, diagnostic.line or 0))
    return tuple(dict.fromkeys([*unread, *rest]))
