"""A program as a flat list of calls."""

from __future__ import annotations

import re

from opspec.backend.importer.program import Call, Program, Weight, Written
from opspec.backend.importer.spelling import call_text, port_text


def write(program: Program) -> Written:
    names = {number: name for name, number in {**program.inputs, **program.outputs}.items()}
    lines = [_contract(program), "", *(f"# {note}" for note in program.notes)]
    weights: dict[str, Weight] = {}
    owners: dict[str, str] = {}
    layers: list[tuple[Call, str]] = []
    for index, call in enumerate(program.root.calls()):
        args = dict(call.args)
        if same := next((name for other, name in layers if _is_same_layer(call, other)), None):
            args["tie"] = same
        elif call.weights:
            name = args["name"] = re.sub(r"\W", "_", f"w{index}_{call.path or ''}")
            layers.append((call, name))
            if ties := {k: owners[w.source] for k, w in call.weights.items() if w.source in owners}:
                args["tie"] = ties
            if frozen := {key: False for key, weight in call.weights.items() if weight.frozen}:
                args["trainable"] = frozen
            for key, weight in call.weights.items():
                weights[f"{name}.{key}"] = weight
                if not weight.buffer:
                    owners.setdefault(weight.source, f"{name}.{key}")
        inputs = [(port, names[number]) for port, number in call.inputs]
        results = [names.setdefault(number, f"t{number}") for number in call.outputs]
        target = ", ".join(results) if call.op.gives_one or results[1:] else results[0]
        lines.append(f"{target} = {call_text(call.op, inputs, args)}")
    return Written("\n".join(lines) + "\n", weights)


def _is_same_layer(call: Call, other: Call) -> bool:
    return (call.weights, call.op, call.args) == (other.weights, other.op, other.args)


def _contract(program: Program) -> str:
    ports = []
    for name, number in program.inputs.items():
        kind = program.tensors[number]
        dtype = None if kind.dtype == program.dtype else kind.dtype
        ports.append(port_text(name, kind.shape or (), dtype))
    return f"{', '.join(ports)} -> {', '.join(program.outputs)}"
