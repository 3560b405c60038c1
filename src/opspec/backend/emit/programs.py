"""Whole programs: a network as a file of its own, and what a built model runs.

The two differ only at their edges. A built model's classes have opspec's bases, its entry check
explains itself with diagnostics, its loops read `_modules`, and each layer is cast once made.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from opspec.backend.emit import entry
from opspec.backend.emit.blocks import (
    Container,
    Containers,
    Frame,
    forward_method,
    with_quick_lookups,
)
from opspec.backend.emit.loops import Step, line_of
from opspec.backend.emit.sharing import layers_for
from opspec.backend.emit.source.layout import WIDTH
from opspec.backend.emit.source.linking import Program, linked
from opspec.backend.emit.source.units import Line, Title, Unit, own_name, unit_of
from opspec.backend.emit.wiring import Wiring, forward_steps
from opspec.ir.graph import Instance
from opspec.ir.network import ResolvedNetwork
from opspec.symbolic.show import show

_ABOUT = """\
`Model()` draws new weights. It has the `state_dict` keys of the opspec model, so \
`load_state_dict` takes that one's weights as they are."""


def standalone(network: ResolvedNetwork, dtype: str, name: str | None) -> Program:
    """A file that defines `Model`, and needs only torch."""
    containers = Containers(network, network.weights, hosted=False)
    ports = ", ".join(containers.root.wiring.parameters)
    frame = Frame("Model", "nn.Module", "Model")
    frame.last = list(_cast(network, dtype, containers))
    frame.first = [Line(2, f"self._check({ports})")]
    frame.methods = [Line(0, ""), *entry.check_method(network)]
    sides = [
        ", ".join(f"{port}{show(shape)}" for port, (shape, _) in types.items())
        for types in (network.input_types, network.output_types)
    ]
    paragraphs = [f"{name or 'A network'}, exported by opspec.", " -> ".join(sides), _ABOUT]
    text = "\n\n".join(textwrap.fill(paragraph, WIDTH - 3) for paragraph in paragraphs)
    docstring = f'"""{text.encode("ascii", "backslashreplace").decode()}\n"""'
    return linked(containers.write([containers.root], frame), docstring.split("\n"))


def _cast(network: ResolvedNetwork, name: str, containers: Containers) -> Iterator[Line]:
    """Weights are drawn in float32."""
    dtype = f"torch.{name}"
    tables = [leaf.op.spec.torch for leaf in containers.layers if not leaf.op.is_builtin]
    kinds = {weight.dtype for weight in network.weights.values()}
    is_mixed = any(kind.startswith("complex") for kind in kinds)
    if not is_mixed and not any(table and table.has_members for table in tables):
        if name != "float32":
            yield Line(2, f"self.to({dtype})")
        return
    # A user's op may make tensors of any dtype, and `to` would drop an imaginary part.
    pair = "torch.complex128" if name == "float64" else "torch.complex64"
    yield Line(2, "for tensor in (*self.parameters(), *self.buffers()):")
    yield Line(3, "if tensor.is_floating_point() or tensor.is_complex():")
    yield Line(4, f"dtype = {pair} if tensor.is_complex() else {dtype}")
    yield Line(4, "tensor.data = tensor.data.to(dtype)")


def hosted(network: ResolvedNetwork, with_first_values: bool) -> tuple[Program, Container]:
    """What a built model runs. Without first values it has no `init=`, `trainable=` or `tie=`."""
    containers = Containers(network, network.weights if with_first_values else {}, hosted=True)
    frame = Frame("Model", "_Network", "Network", first=_entry(network, containers.root.wiring))
    return linked(containers.write([containers.root], frame)), containers.root


def _entry(network: ResolvedNetwork, wiring: Wiring) -> list[Line]:
    refusal = f"_refuse(self, {', '.join(wiring.parameters)})"
    return [Line(2, f"if not ({entry.test_source(network)}):"), Line(3, refusal)]


def rewired(
    title: str, wiring: Wiring, network: ResolvedNetwork | None, makes_tensors: bool
) -> Program:
    """A class for layers that exist already: a slice, or a container with checkpoints."""
    body = [with_quick_lookups(_line(step, 2)) for step in forward_steps(wiring, {}, hosted=True)]
    first = _entry(network, wiring) if network else []
    method, aliases = forward_method(wiring, first, makes_tensors, body)
    lines = [Line(0, f"class {own_name()}({'_Network' if network else '_Block'}):"), *method]
    unit = unit_of(title, lines, {alias.mark: (alias,) for alias in aliases}, (), Title(title))
    return linked(unit)


def lone_op(instance: Instance) -> Program:
    """A function that makes one op's module."""
    use = layers_for([instance], hosted=True)[instance].constructor
    made = _line(Step(f"return {use.text}", use.holes, (), use.origin), 1)
    unit = unit_of("build", [Line(0, f"def {own_name()}():"), made], {})
    return linked(Unit(unit.mark, unit.lines, use.units))


def _line(step: Step, depth: int) -> Line:
    return line_of(step, [hole.text for hole in step.holes], depth)
