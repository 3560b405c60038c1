"""Finds a network's outputs, and the results, inputs and ops that reach none."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from opspec.base.diagnostics import Diagnostic, did_you_mean
from opspec.frontend.calls.builder import Builder
from opspec.frontend.draft import Draft, diagnose
from opspec.frontend.values import OPTIONAL_HELP, Operation, Tensor, Variables
from opspec.spec.format.arguments import brief


def unused(draft: Draft) -> list[Diagnostic]:
    """Only the last call of a dead branch is reported: the others are used, by that one."""
    source = draft.source
    read = set(draft.root.outputs)
    for call in draft.calls:
        read.update(call.inputs, call.measured)
    for block in reversed(draft.contracted):  # one output of a network or an op is use enough
        if not read.isdisjoint(block.outputs):
            read.update(block.outputs, block.declared.outputs if block.declared else ())
        elif block.declared:
            read.update(block.outputs)  # so that the call is reported, and not its parts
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


def uncalled(variables: Variables) -> list[Diagnostic]:
    """`h = relu` with no brackets, where nothing reads `h`, would skip the op unseen."""
    source = variables.text.source
    ops = {name: value for name, value in variables.items() if isinstance(value, Operation)}
    nodes = [node for statement in source.statements for node in ast.walk(statement)] if ops else []
    names = [node for node in nodes if isinstance(node, ast.Name) and node.id in ops]
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    return [
        Diagnostic(
            "E_NAME",
            f"`{node.id}` holds {ops[node.id]!r}, which is never called",
            source.span(node),
            helps=(f"call it: `{ops[node.id].name}()`",),
        )
        for node in names
        if node.id not in read
    ]


def output_tensor(
    name: str, names: Sequence[str], variables: Variables, builder: Builder, found: list[Diagnostic]
) -> int | None:
    """The tensor of one of a file's outputs, after its last statement."""
    value = variables.get(name, builder.current if len(names) == 1 else None)
    is_foreign = type(value) is Tensor and value.number in builder.dropped
    is_optional = type(value) is Tensor and value.number in builder.optional
    is_optional = is_optional and not variables.text.key  # the importer decides what it is for
    if isinstance(value, Tensor) and not (is_foreign or is_optional):
        return value.number
    source = variables.text.source
    ports = source.contract.outputs if source.contract else ()
    span = source.contract_span(next((p.extent for p in ports if p.name == name), None))
    if is_optional:
        message = f"the output `{name}` cannot be computed without an optional input"
        found.append(Diagnostic("E_ARGUMENT", message, span, helps=(OPTIONAL_HELP,)))
        return None
    if is_foreign:
        message = f"the output `{name}` is a tensor of the network in another file"
    elif name in variables:
        message = f"the output `{name}` must be a tensor, not {brief(value)}"
    elif len(names) == 1:
        message = f"the last call gives several tensors, so none of them is the output `{name}`"
    else:
        message = f"the output `{name}` is never assigned"
    spare = [n for n, v in variables.items() if isinstance(v, Tensor) and n not in names]
    helps = (*did_you_mean(name, spare), f"assign a tensor to it: `{name} = ...`")
    found.append(Diagnostic("E_NAME", message, span, helps=helps))
    return None
