"""Checks a file that has no contract and makes no call: blocks and constants to import."""

from __future__ import annotations

from opspec.base.diagnostics import Error
from opspec.explain.analysis import Question, with_advice
from opspec.explain.findings import Findings
from opspec.frontend.imports.definitions import Definitions, definitions_in


def checked_definitions(question: Question) -> Definitions | None:
    """`None` for a network that lacks its contract. Raises `Error`."""

    def read(asked: Question) -> Definitions | None:
        return definitions_in(asked.source, asked.ops, asked.overrides, asked.reading)

    def findings(asked: Question) -> Findings:
        found = read(asked)
        return Findings(found.diagnostics if found else (), 0)

    found = read(question)
    if found and found.diagnostics:
        raise Error(*with_advice(question, Findings(found.diagnostics, 0), findings))
    return found
