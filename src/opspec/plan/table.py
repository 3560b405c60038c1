"""The shape table that `str(plan)` prints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from opspec.plan.nodes import PlainShape

if TYPE_CHECKING:
    from opspec.plan.plan import Plan


def shape_text(shape: PlainShape) -> str:
    return f"[{', '.join(map(str, shape))}]"


def ports_text(shapes: Mapping[str, PlainShape], name_one: bool = True) -> str:
    named = name_one or len(shapes) > 1
    return ", ".join(f"{name}=" * named + shape_text(shape) for name, shape in shapes.items())


def headline(plan: Plan) -> str:
    inputs, outputs = ports_text(plan.input_shapes, False), ports_text(plan.output_shapes, False)
    return f"Network: {inputs} -> {outputs}  dtype={plan.dtype}"


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Rows as lines, in columns two spaces apart. The columns in `right` are flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def shape_rows(plan: Plan) -> list[tuple[str, ...]]:
    return [("index", "name", "operation", "input shapes", "output shapes")] + [
        (str(index), node.name, node.op, ports_text(node.inputs), ports_text(node.outputs))
        for index, node in enumerate(plan.nodes)
    ]


def shape_table(plan: Plan) -> str:
    lines = [headline(plan), *aligned(shape_rows(plan))]
    if plan.conditions:
        lines.append(f"Conditions: {'; '.join(plan.conditions)}")
    return "\n".join(lines)
