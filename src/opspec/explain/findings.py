"""What checking a text finds, before any advice is added."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from opspec.base.diagnostics import Diagnostic
from opspec.infer.contract import Contract
from opspec.infer.fault import Fault
from opspec.infer.inference import Outcome


class Findings(NamedTuple):
    """`faults` has the fault behind each diagnostic that comes from the solver."""

    diagnostics: tuple[Diagnostic, ...]
    effort: float
    solved: tuple[Outcome, Contract] | None = None
    faults: Mapping[Diagnostic, Fault] = MappingProxyType({})
