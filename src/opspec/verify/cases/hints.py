"""Refuses a `[verify]` hint that could not be used."""

from __future__ import annotations

import math
from typing import Any

from opspec.base.diagnostics import did_you_mean
from opspec.base.dtypes import COMPLEX, COMPLEX_DTYPES, COMPUTE, FAMILIES, PLAN_DTYPES
from opspec.spec.format.arguments import ArgumentError
from opspec.spec.op import Op
from opspec.verify.cases.choices import values_of
from opspec.verify.failure import Failure


def check_hints(op: Op) -> None:
    spec, hints, ports = op.spec, op.spec.verify, op.spec.shape.inputs
    if hints.padding_mask not in [None, *(p.name for p in ports if p.dtype == "bool")]:
        message = f"`{hints.padding_mask}` is not a bool input"
        raise Failure("cases", spec, ("verify", "padding_mask"), message)
    if hints.time_axis and hints.causal is None:
        message = "`time_axis` does nothing without `causal`"
        raise Failure("cases", spec, ("verify", "time_axis"), message)
    inputs = [port.name for port in ports]
    weighted = [*inputs, *(spec.weights or ())]
    for table, names, kind in (
        ("inputs", inputs, "an input"),
        ("overwrites", inputs, "an input"),
        ("no_effect", op.names, "an argument"),
        # Weights that the spec does not list are known only once it is built.
        ("gradient", hints.gradient if spec.weights is None else weighted, "an input or a weight"),
    ):
        if name := next((name for name in getattr(hints, table) if name not in names), ""):
            helps = tuple(did_you_mean(name, names))
            message = f"`{name}` is not {kind}"
            raise Failure("cases", spec, ("verify", table, name), message, helps=helps)
    known = {*op.names, *(name for port in ports for name in (port.name, *port.variables))}
    for name, values in hints.samples.items():
        key = ("verify", "samples", name)
        if name not in known:
            message = f"`{name}` is no argument, input or size of an input"
            raise Failure("cases", spec, key, message, helps=tuple(did_you_mean(name, known)))
        if reason := _why_unusable(op, name, values):
            raise Failure("cases", spec, key, reason)
    for index in op.required:
        name = op.names[index]
        if not values_of(op, name):
            helps = (f"list some under [verify]: `samples.{name} = [...]`",)
            message = f"its type does not tell which values `{name}` takes"
            raise Failure("cases", spec, ("args", name), message, helps=helps)


def _why_unusable(op: Op, name: str, values: tuple[Any, ...]) -> str | None:
    if not values:
        return f"`{name}` has no samples"
    if name in op.names:
        try:
            for value in values:
                op.validators[op.index[name]](value)
        except ArgumentError as caught:
            return f"a sample of `{name}` {caught}"
    elif name in op.input_dtypes:
        return _why_no_range(op, name, values)
    elif any(type(value) is not int or value < 1 for value in values):
        return f"the samples of the size `{name}` must be whole numbers above 0"
    return None


def _why_no_range(op: Op, port: str, values: tuple[Any, ...]) -> str | None:
    word = op.input_dtypes[port] or COMPUTE
    if word == "bool":
        return f"`{port}` is a bool input, which has no range"
    if any(type(value) not in (int, float) or not math.isfinite(value) for value in values):
        return f"the samples of `{port}` must be finite numbers"
    whole = {*FAMILIES.get(word, (word,))}.isdisjoint(
        {COMPUTE, COMPLEX, *PLAN_DTYPES, *COMPLEX_DTYPES, *op.names}
    )
    if whole and math.ceil(min(values)) > max(values):
        return f"`{port}` holds whole numbers, and there is none in the range of its samples"
    return None
