"""Gives each diagnostic its advice: a missing call, other numbers, or another spelling."""

from __future__ import annotations

from attrs import evolve

from opspec.base.diagnostics import Diagnostic
from opspec.explain.advice import Adviser
from opspec.explain.findings import Findings
from opspec.explain.guesses import with_guesses_tried
from opspec.explain.repairs import repair_for
from opspec.explain.trials import Check, Trials
from opspec.frontend.source import Source


def advised(source: Source, findings: Findings, check: Check) -> tuple[Diagnostic, ...]:
    trials = Trials(source, findings.diagnostics, check)
    found = [with_guesses_tried(diagnostic, trials) for diagnostic in findings.diagnostics]
    if findings.solved and findings.faults:
        outcome, contract = findings.solved
        adviser = Adviser(outcome, contract.ends)
        for index, diagnostic in enumerate(findings.diagnostics):
            if fault := findings.faults.get(diagnostic):
                repair = repair_for(fault, diagnostic, adviser.tracer, trials)
                fixes = (repair,) if repair else ()
                helps = (*(fix.help for fix in fixes), *adviser.helps(fault), *found[index].helps)
                found[index] = evolve(diagnostic, helps=helps, fixes=fixes + found[index].fixes)
    return tuple(found)
