"""Leaves out of a call's arguments what the network's reader would fill in."""

from __future__ import annotations

from contextlib import suppress

from opspec.backend.importer.program import Call
from opspec.spec.format.arguments import ArgumentError
from opspec.spec.format.model.arguments import Argument
from opspec.spec.op import Op


def needed_arguments(call: Call) -> dict[str, object]:
    """By their main names, in the spec's order. The keywords that an op collects come last."""
    op = call.op
    given = {op.names[op.index[k]] if k in op.index else k: v for k, v in call.args.items()}
    ports = {port for port, _ in call.inputs}
    told = {name for port in op.spec.shape.inputs if port.name in ports for name in port.variables}
    short = {name: _shortened(value, op.spec.args.get(name)) for name, value in given.items()}
    needed = {}
    for name, argument in op.spec.args.items():
        if name not in short or argument.binds in told or _is_default(op, name, short[name]):
            continue
        like = argument.default_from.name if argument.default_from else None
        if like not in short or not is_same(short[like], short[name]):
            needed[name] = short[name]
    return needed | {name: value for name, value in short.items() if name not in op.spec.args}


def default_of(op: Op, name: str) -> object:
    argument = op.spec.args[name]
    return () if argument.variadic and argument.default is None else _frozen(argument.default)


def is_same(a: object, b: object) -> bool:
    """`1`, `1.0` and `True` are three values."""
    return repr(a) == repr(b)


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _shortened(value: object, argument: Argument | None) -> object:
    value = _frozen(value)
    if not (argument and argument.type in ("ints", "floats", "axes") and isinstance(value, tuple)):
        return value
    is_repeated = argument.length is not None and len(set(map(repr, value))) == 1
    return value[0] if is_repeated or (argument.type == "axes" and len(value) == 1) else value


def _is_default(op: Op, name: str, value: object) -> bool:
    index = op.index[name]
    with suppress(ArgumentError):
        return index not in op.required and is_same(op.validators[index](value), op.defaults[index])
    return False
