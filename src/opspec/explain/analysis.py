"""From network text and a signature to a solution, or to every diagnostic."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Diagnostic, Error, error
from opspec.frontend.source import Source
from opspec.frontend.unfold import unfold
from opspec.frontend.values import RunTime
from opspec.infer.contract import Contract, run_time_names
from opspec.infer.fault import OPEN_CODES
from opspec.infer.inference import Attempt, attempt, settings
from opspec.ir.instance import Measure
from opspec.spec.registry import Registry
from opspec.symbolic.pattern import Signature


@collector_paused()
def solve_network(
    source: Source,
    signature: Signature,
    registry: Registry,
    compute: str,
    constants: Mapping[str, Any],
    fixed: Mapping[str, int],
    measure: Measure,
    stored: bool = False,
) -> Attempt:
    """An attempt that has a solution. `fixed` gives values to run-time sizes."""
    inputs = dict.fromkeys([port.name for port in signature.inputs], None)
    outputs = [port.name for port in signature.outputs]
    known = {name: RunTime() for name in run_time_names(signature)}
    graph = unfold(source, registry, inputs, outputs, known, {**constants, **fixed}, stored)
    contract = Contract(signature, source, compute, graph.constants)
    try:
        result = attempt(graph, contract.ends, settings(compute, measure))
        if result.solution:
            result.sizes = tuple(contract.names)
            return result
        diagnostics = _advised(result, contract)
    except Error as caught:
        diagnostics = list(caught.diagnostics)
    except RecursionError:
        raise error("E_LIMIT", "the network's sizes are nested too deeply") from None
    everything = dict.fromkeys([*graph.diagnostics, *diagnostics])
    # A mistake outranks an open size: until it is mended, the network has no solution at all.
    raise Error(*sorted(everything, key=lambda d: (d.code in OPEN_CODES, d.line or 0)))


def _advised(result: Attempt, contract: Contract) -> list[Diagnostic]:
    from opspec.explain.advice import Adviser

    adviser = Adviser(result, contract.ends)
    return [
        evolve(diagnostic, helps=(*adviser.helps(fault), *diagnostic.helps))
        for fault, diagnostic in zip(result.faults, result.diagnostics(), strict=True)
    ]
