"""A program as a flat list of calls."""

from __future__ import annotations

from collections.abc import Callable

from opspec.backend.importer.program import Program, Weight, Written
from opspec.backend.importer.spelling import call_text, port_text
from opspec.backend.importer.text.names import identifier, unused_name
from opspec.backend.importer.text.values.axes import feature_axis


def write_flat(program: Program) -> Written:
    names = {number: name for name, number in {**program.inputs, **program.outputs}.items()}
    lines = [
        " ".join(contract_of(program)),
        "",
        *(f"# {' '.join(note.split())}" for note in program.notes),
    ]
    taken = {*names.values(), *program.sizes}
    weights: dict[str, Weight] = {}
    owners: dict[str, str] = {}
    layers: dict[object, str] = {}
    for index, call in enumerate(program.root.calls()):
        args = dict(call.args)
        ports = tuple([port for port, _ in call.inputs])
        layer = call.op, repr(call.args), ports, *call.weights.items()
        if layer in layers:
            args["tie"] = layers[layer]
        elif call.weights:
            name = args["name"] = f"w{index}_{identifier(call.path or '', 'layer')}"
            layers[layer] = name
            ties: dict[str, str] = {}
            if frozen := {k: False for k, w in call.weights.items() if w.frozen and not w.buffer}:
                args["trainable"] = frozen
            for key, weight in call.weights.items():
                weights[f"{name}.{key}"] = weight
                owner = owners.setdefault(weight.identity, f"{name}.{key}")
                if not weight.buffer and owner != f"{name}.{key}":
                    ties[key] = owner
            if ties:
                args["tie"] = ties
        inputs = [(port, names[number]) for port, number in call.inputs]
        results = [
            names.setdefault(number, unused_name(f"t{number}", taken)) for number in call.outputs
        ]
        is_list = len(results) == 1 and call.op.spec.shape.outputs[0].variadic
        target = f"[{results[0]}]" if is_list else ", ".join(results)
        lines.append(f"{target} = {call_text(call.op, inputs, args)}")
    return Written("\n".join(lines) + "\n", weights)


def contract_of(
    program: Program, name_of: Callable[[object], str | None] | None = None
) -> list[str]:
    """In the pieces that a line may end between. `name_of` gives a width's constant."""
    ports = []
    for name, number in program.inputs.items():
        kind = program.tensors[number]
        shape: list[object] = list(kind.shape or ())
        if name_of and (features := feature_axis(program, number)):
            shape[features] = name_of(shape[features]) or shape[features]
        port = f"{name}?" if name in program.optional else name
        ports.append(port_text(port, shape, None if kind.dtype == program.dtype else kind.dtype))
    first, *others = _with_commas(list(program.outputs))
    return [*_with_commas(ports), f"-> {first}", *others]


def _with_commas(items: list[str]) -> list[str]:
    return [f"{item}," for item in items[:-1]] + items[-1:]
