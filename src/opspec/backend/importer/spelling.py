"""One call, or one port, as the network language writes it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from opspec.spec.op import Op


def literal(value: object) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{value}"'
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{literal(k)}: {literal(v)}' for k, v in value.items())}}}"
    return repr(value)


def port_text(name: str, shape: Iterable[object], dtype: str | None) -> str:
    axes = f"{name}[{', '.join(map(str, shape))}]"
    return f"{axes}:{dtype}" if dtype else axes


def call_text(op: Op, inputs: Iterable[tuple[str, str]], args: Mapping[str, object]) -> str:
    """`inputs` pairs ports with variables. Every argument is given by keyword."""
    optional = {port.name for port in op.spec.shape.inputs if port.optional}
    tensors = [f"{port}={name}" if port in optional else name for port, name in inputs]
    keywords = [f"{name}={literal(value)}" for name, value in args.items()]
    return f"{op.name}({', '.join(tensors + keywords)})"
