"""From a network's text to its IR and its diagnostics: the front end, inference and blame."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType

from attrs import evolve, frozen

from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Diagnostic, Error
from opspec.explain.blame import blamed
from opspec.explain.findings import Findings
from opspec.frontend.draft import Draft
from opspec.frontend.imports.networks import contract_sizes
from opspec.frontend.source import Source
from opspec.frontend.unfold import unfold
from opspec.frontend.values import Reading
from opspec.infer.composites import solve_body
from opspec.infer.contract import Contract
from opspec.infer.fault import OPEN_CODES, Fault
from opspec.infer.inference import Outcome, infer_under
from opspec.infer.trace import Tracer
from opspec.ir.graph import Graph, Instance, Parts
from opspec.ir.network import Analysis, Input, Requirement
from opspec.ir.weights import Weights
from opspec.spec.op import Catalog
from opspec.symbolic.pattern import Signature

Measure = Callable[[Instance], Weights]
_STEPS_PER_CALL = 20  # so many steps of unfolding take as long as solving a call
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
    reading: Reading

    def draft(self) -> Draft:
        inputs = dict.fromkeys([port.name for port in self.signature.inputs], None)
        outputs = [port.name for port in self.signature.outputs]
        known = contract_sizes(self.signature, {name: n for n, name in enumerate(inputs)})
        optional = [port.name for port in self.signature.inputs if port.optional]
        ports = inputs, outputs
        return unfold(self.source, self.ops, *ports, known, self.overrides, self.reading, optional)

    def text_of(self, file: str) -> str | None:
        """That of the network, of a file that it imports or of a spec, if the user can edit it."""
        if file == self.source.file:
            return self.source.text
        return (self.reading.library and self.reading.library.text_of(file)) or self.ops.text_of(
            file
        )

    def with_given(self, word: str, replacement: str) -> Question | None:
        """With another word in what is given apart from the text, if that has the word."""
        pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")

        def respelt(value: object) -> object:
            if isinstance(value, dict):
                return {pattern.sub(lambda _: replacement, k): respelt(v) for k, v in value.items()}
            if isinstance(value, tuple):
                return tuple(map(respelt, value))
            return replacement if value == word else value

        inputs, outputs = [
            tuple(
                [
                    evolve(p, dtype=replacement) if p.dtype == word and not p.extent else p
                    for p in side
                ]
            )
            for side in (self.signature.inputs, self.signature.outputs)
        ]
        signature = evolve(self.signature, inputs=inputs, outputs=outputs)
        overrides = respelt(dict(self.overrides))
        assert isinstance(overrides, dict)
        is_same = (signature, overrides) == (self.signature, self.overrides)
        return None if is_same else evolve(self, signature=signature, overrides=overrides)

    def with_text(self, file: str, text: str) -> Question:
        """For an edited text. Ports that were given apart from the text stay as they are."""
        library = self.reading.library
        if library and library.text_of(file):
            return evolve(
                self, reading=self.reading._replace(library=library.with_text(file, text))
            )
        if file != self.source.file:
            return evolve(self, ops=self.ops.with_text(file, text))
        source, signature = Source(text, self.source.file), self.signature
        if (old := self.source.contract) and (new := source.contract):
            written = zip(old.inputs + old.outputs, new.inputs + new.outputs, strict=False)
            ports = {before.extent: after for before, after in written}
            inputs, outputs = [
                tuple([ports.get(port.extent, port) for port in side])
                for side in (signature.inputs, signature.outputs)
            ]
            signature = evolve(signature, inputs=inputs, outputs=outputs)
        return evolve(self, source=source, signature=signature)

    def solve(self, draft: Draft) -> tuple[Outcome, Contract]:
        contract = Contract(self.signature, self.source, self.compute, draft.constants)
        return infer_under(contract, draft, parts_for(self.measure))


@collector_paused()
def analyze(question: Question) -> Analysis:
    findings = findings_of(question)
    diagnostics = with_advice(question, findings, findings_of) if findings.diagnostics else ()
    return analysis_of(question, findings, diagnostics)


def analysis_of(
    question: Question, findings: Findings, diagnostics: tuple[Diagnostic, ...]
) -> Analysis:
    if findings.solved is None:
        return unresolved(question.compute, *diagnostics)
    outcome, contract = findings.solved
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
        MappingProxyType(solver.draft.constants),
        diagnostics,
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
        raise Error(*outcome.solver.draft.diagnostics, *found, *outcome.late_diagnostics)
    return outcome.graph


def findings_of(question: Question, patience: int | None = None) -> Findings:
    """One solve; advice takes many more. With `patience`, later mistakes may go unseen."""
    try:
        draft = evolve(question.draft(), patience=patience)
    except Error as caught:
        return Findings(caught.diagnostics, math.inf)
    effort = draft.steps / _STEPS_PER_CALL
    try:
        outcome, contract = question.solve(draft)
        faults: dict[Diagnostic, Fault] = {}
        if outcome.faults:
            tracer = Tracer(outcome.solver)
            faults = {blamed(fault, tracer): fault for fault in outcome.faults}
        found = _in_order(draft, [*faults, *outcome.late_diagnostics])
    except Error as caught:
        return Findings(_in_order(draft, list(caught.diagnostics)), effort + len(draft.calls))
    except RecursionError:
        return Findings((_TOO_DEEP,), math.inf)
    return Findings(found, effort + outcome.effort, (outcome, contract), faults)


def with_advice(
    question: Question, findings: Findings, find: Callable[[Question], Findings]
) -> tuple[Diagnostic, ...]:
    """`find` checks each question that an edit leads to."""
    # Only a network with a mistake pays for these imports.
    from opspec.explain.edits import Checked, Trials
    from opspec.explain.helps import advised

    def check(file: str, text: str) -> Checked:
        try:
            found = find(question.with_text(file, text))
        except Error as caught:
            return caught.diagnostics, 0
        return found.diagnostics, found.effort

    def check_given(word: str, replacement: str) -> Checked | None:
        other = question.with_given(word, replacement)
        return find(other)[:2] if other else None

    try:
        return advised(question.source, findings, Trials(question.text_of, check, check_given))
    except RecursionError:
        return (_TOO_DEEP,)


def _in_order(draft: Draft, found: list[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Text that cannot be read comes first. An open size comes last, since until every mistake
    is mended the network has no solution at all; a line that was not read may even settle it.
    """
    unread = draft.source.diagnostics if draft.source.unreadable else []
    rest = [d for d in (*draft.diagnostics, *found) if not (unread and d.code in OPEN_CODES)]
    rest.sort(key=lambda diagnostic: (diagnostic.code in OPEN_CODES, diagnostic.line or 0))
    return tuple(dict.fromkeys([*unread, *rest]))
