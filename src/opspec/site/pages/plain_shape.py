"""An op's shape as one call has it: `x[B, C, S1, S2]` for `x[*L, C, *S]`."""

from __future__ import annotations

from collections.abc import Iterable

from opspec.ir.nodes import Node
from opspec.symbolic.pattern import REST, Axis, Port

_BATCH = "B"


def plain_shape(node: Node) -> str:
    """Nothing, unless two packs in a port or two unused inputs make the pattern hard to read."""
    assert node.instance
    sizes, pattern = node.instance.sizes, node.instance.op.spec.shape
    shapes = node.inputs | node.outputs
    inputs = [port for port in pattern.inputs if port.name in node.instance.ports]
    outputs = [port for port in pattern.outputs if port.name in node.instance.output_ports]
    ports = [*inputs, *outputs]
    noise = max(len(pattern.inputs) - len(inputs), *map(_packs, ports))
    if noise < 2 or any(port.variadic or not port.axes for port in ports):
        return ""
    leading = [p.axes[0] for p in ports if p.axes and shapes.get(p.name, ())[:1] == (_BATCH,)]

    def names(axis: Axis) -> list[str]:
        name = axis.value.name or REST
        pack = sizes.get(name)
        if axis.kind != "pack" or name == REST or not isinstance(pack, tuple):
            return [str(axis)]
        batch = [_BATCH] if pack and axis in leading and _BATCH not in sizes else []
        count = len(pack) - len(batch)
        return batch + ([name] if count == 1 else [f"{name}{n + 1}" for n in range(count)])

    def side(listed: Iterable[Port]) -> str:
        axes = {port.name: [n for axis in port.axes or () for n in names(axis)] for port in listed}
        return ", ".join(f"{name}[{', '.join(each)}]" for name, each in axes.items())

    return f"{side(inputs)} -> {side(outputs)}"


def _packs(port: Port) -> int:
    return sum(axis.kind == "pack" for axis in port.axes or ())
