"""Unfolds and solves a composite's body, between the types that its own relations gave."""

from __future__ import annotations

from attrs import evolve

from opspec.frontend.calls.composites import body_of
from opspec.frontend.unfold import unfold
from opspec.frontend.values import Operation, Reading, Unusable
from opspec.infer.contract import End, hole
from opspec.infer.inference import Outcome, with_best_ranks
from opspec.infer.solver import Task
from opspec.ir.graph import Instance, Parts
from opspec.symbolic.pack import Pack
from opspec.symbolic.show import plain, show
from opspec.symbolic.size import Atom, Dim, Size, leaves, substitute


def solve_body(instance: Instance, parts: Parts) -> Outcome:
    op, (source, names) = instance.op, body_of(instance.op)
    known = {n: _constant(n, instance.values[n]) for n in names if n in instance.values}
    blocks = {op.names[index]: instance.given_args[index] for index in op.blocks}
    known |= {name: Operation(op.parts[str(part)]) for name, part in blocks.items() if part}
    given = {
        port.name: instance.ports.count(port.name) if port.variadic else None
        for port in op.spec.shape.inputs
        if port.name in instance.ports
    }
    known |= dict.fromkeys(op.input_names - given.keys())
    ports = instance.output_ports
    draft = unfold(source, op.parts, given, ports, known, {}, Reading(), instance.maybe)
    inputs = [
        End(name, *kind) for name, kind in zip(draft.root.inputs, instance.inputs, strict=True)
    ]
    names_out = op.tensor_names(ports)
    outputs = [End(name, *kind) for name, kind in zip(names_out, instance.outputs, strict=True)]
    if own := instance.bounds:  # its parts give these their own names
        holes: dict[Atom, Dim] = {s: hole(outputs[0], 0, False, s.name) for s in own}
        outputs = [evolve(end, shape=substitute(end.shape, holes)) for end in outputs]
    home = str(hash((op, instance.given_args, instance.inputs)))
    return with_best_ranks(Task(draft, inputs, outputs, instance.compute, parts, home))


def _constant(name: str, value: object) -> object:
    if leaves(value):
        message = f"it is built for a fixed `{name}`, but that is {show(value)} here, "
        message += "which is known only at run time"
        return Unusable("E_CONSTRAINT", message, "write a number for it in the contract")
    return plain(value) if type(value) in (Size, Pack) else value
