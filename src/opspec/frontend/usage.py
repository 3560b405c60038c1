"""Finds results that reach no output, and inputs that nothing reads."""

from __future__ import annotations

from opspec.base.diagnostics import Diagnostic
from opspec.frontend.draft import Draft, diagnose


def unused(draft: Draft) -> list[Diagnostic]:
    """Only the last call of a dead branch is reported: the others are used, by that one."""
    source = draft.source
    read = set(draft.root.outputs)
    for call in draft.calls:
        read.update(call.inputs)
    if len(read) == draft.tensors:
        return []
    ports = source.contract.inputs if source.contract else ()
    extents = {port.name: port.extent for port in ports}
    diagnostics = [
        Diagnostic(
            "E_NAME",
            f"the input `{name}` is never used",
            source.contract_span(extents.get(name)),
            helps=("pass it to a call, or remove it from the contract",),
        )
        for name, tensor in draft.root.inputs.items()
        if tensor not in read and not source.origin
    ]
    dead = {call.site: call for call in reversed(draft.calls) if read.isdisjoint(call.outputs)}
    helps = ("give it a name, as in `h = ...`, and use that later; or remove the call",)
    for call in list(reversed(dead.values()))[:20]:
        message = f"the result of {call.op and call.op.name} reaches no output"
        diagnostics.append(diagnose(source, call.site, call.trail, "E_NAME", message, helps))
    return diagnostics
