"""Checks a file that has no contract and makes no call: blocks and constants to import."""

from __future__ import annotations

from opspec.base.diagnostics import Error
from opspec.explain.analysis import Question, with_advice
from opspec.explain.findings import Findings
from opspec.frontend.imports.definitions import Definitions, definitions_in


def checked_definitions(question: Question) -> Definitions | None:
    """`None` for a network that lacks its contract. Raises `Error`."""
    found = definitions_of(question)
    if found and found.diagnostics:
        raise Error(*with_advice(question, Findings(found.diagnostics, 0), definition_findings))
    return found


def definitions_of(question: Question) -> Definitions | None:
    return definitions_in(question.source, question.ops, question.overrides, question.reading)


def definition_findings(question: Question) -> Findings:
    found = definitions_of(question)
    return Findings(found.diagnostics if found else (), 0)
