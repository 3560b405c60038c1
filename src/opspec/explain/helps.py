"""Gives each diagnostic its advice: a missing call, other numbers, or another spelling."""

from __future__ import annotations

from attrs import evolve

from opspec.base.diagnostics import Diagnostic
from opspec.explain.advice import Adviser
from opspec.explain.edits import EditChecker, Trials
from opspec.explain.findings import Findings
from opspec.explain.guesses import with_guesses_tried
from opspec.explain.repairs import repair_for
from opspec.explain.rewrites import rewrites_for
from opspec.frontend.source import Source
from opspec.infer.fault import Fault


def advised(source: Source, findings: Findings, trials: Trials) -> tuple[Diagnostic, ...]:
    checker = EditChecker(source, findings.diagnostics, trials)
    found = [with_guesses_tried(diagnostic, checker) for diagnostic in findings.diagnostics]
    if findings.solved and findings.faults:
        outcome, contract = findings.solved
        adviser = Adviser(outcome, contract.ends)
        for index, diagnostic in enumerate(findings.diagnostics):
            if fault := findings.faults.get(diagnostic):
                found[index] = _with_advice(found[index], fault, adviser, checker)
    return tuple(found)


def _with_advice(
    said: Diagnostic, fault: Fault, adviser: Adviser, checker: EditChecker
) -> Diagnostic:
    repair = repair_for(fault, said, adviser.tracer, checker)
    fixes = (*([repair] if repair else []), *rewrites_for(fault, said, adviser.tracer, checker))
    helps = [*(fix.help for fix in fixes), *adviser.helps(fault), *said.helps]
    if fault.code == "E_DTYPE":
        helps.append(f"{'or ' if fixes else ''}convert the tensor with a cast")
    return evolve(said, helps=tuple(helps), fixes=fixes + said.fixes)
