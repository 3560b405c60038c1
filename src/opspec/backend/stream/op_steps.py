"""Writes the code of an op's `[stream]` table as functions, as the emitter does `forward`."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import NamedTuple

from opspec.backend.emit.facts import members_of
from opspec.backend.emit.helpers import Helpers, function_unit
from opspec.backend.emit.loops import attribute
from opspec.backend.emit.source.pruning import names_read, pruned
from opspec.backend.emit.source.units import Unit, bodies_of, origin_of, placed
from opspec.backend.emit.source.values import Kind, Value, dotted, expression, literal, variable
from opspec.base.dtypes import COMPUTE
from opspec.ir.graph import Instance
from opspec.spec.format import python
from opspec.spec.format.model.stream import PLACES, POSITIONS, TIME_AXIS, Stream
from opspec.spec.op import Op
from opspec.symbolic.show import plain
from opspec.symbolic.size import leaves


class Situation(NamedTuple):
    """All that an op's code depends on. `ports` are the inputs that it is given."""

    instance: Instance
    ports: frozenset[str]
    time: int | None
    states: tuple[str, ...]
    is_first: bool = False
    is_single: bool = False


class Function(NamedTuple):
    """`assigned` are the names whose values it gives: for a step, after the op's result."""

    units: tuple[Unit, ...]
    parameters: tuple[str, ...]
    assigned: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.units[-1].mark


@lru_cache(maxsize=256)
def _helpers(op: Op) -> Helpers:
    assert op.spec.stream
    return Helpers(op, [code for _, code in op.spec.stream.codes()])


@lru_cache(maxsize=1024)
def begin_function(situation: Situation) -> Function:
    code = _stream(situation).begin or ""
    assigned = [name for name in situation.states if name in python.names(code)[1]]
    return _function(situation, "begin", code, assigned)


@lru_cache(maxsize=1024)
def step_function(situation: Situation) -> Function:
    code = _stream(situation).step or ""
    assigned = [name for name in situation.states if name in python.names(code)[1]]
    return _function(situation, "step", code, assigned)


@lru_cache(maxsize=1024)
def pairs_function(situation: Situation) -> Function:
    return _function(situation, "pairs", _stream(situation).pairs.step or "", [])


@lru_cache(maxsize=1024)
def shared_function(situation: Situation) -> Function | None:
    """It gives what the step reads of it, which in some situations is nothing."""
    code = _stream(situation).shared or ""
    assigned = [n for n in step_function(situation).parameters if n in python.names(code)[1]]
    return _function(situation, "shared", code, assigned) if assigned else None


def _stream(situation: Situation) -> Stream:
    assert situation.instance.op.spec.stream
    return situation.instance.op.spec.stream


def _function(situation: Situation, key: str, code: str, assigned: list[str]) -> Function:
    op = situation.instance.op
    helpers, results = _helpers(op), [variable(name).node for name in assigned]
    body, scope = helpers.parsed(code), _scope(situation, python.names(code)[0])
    if key == "step":
        shared = python.names(_stream(situation).shared or "")[1]
        scope |= {name: variable(name) for name in sorted(shared)}
        _return_also(body, results)
    elif key == "pairs":
        scope[PLACES] = variable(PLACES, Kind.NOT_NONE)
    else:
        body.append(placed(ast.Return(ast.Tuple(results, ast.Load())), origin_of(body[-1])))
    body = pruned(body, scope, helpers)[0]
    used = names_read(body)
    parameters = [name for name, value in scope.items() if dotted(value.node) == name in used]
    unit = function_unit(f"{op.name}_{key}", parameters, body, helpers, origin_of(body[0]))
    return Function((*helpers.always, unit), tuple(parameters), tuple(assigned))


def _return_also(body: list[ast.stmt], states: list[ast.expr]) -> None:
    for node in body if states else ():
        if isinstance(node, ast.Return):
            node.value = ast.Tuple([node.value or ast.Constant(None), *states], ast.Load())
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef):
            for inner in bodies_of(node):
                _return_also(inner, states)


def _scope(situation: Situation, read: frozenset[str]) -> dict[str, Value]:
    instance = situation.instance
    op, values = instance.op, instance.values
    assert op.spec.torch and op.spec.stream
    scope = {"self": variable("self", Kind.NOT_NONE)}
    scope |= {
        name: variable(name, Kind.NOT_NONE)
        if leaves(values[name])
        else literal(plain(values[name]))
        for name in sorted(read & op.value_names)
    }
    for name, code in members_of(op.spec.torch).items():
        is_there = instance.applies(code.when)
        scope[name] = Value(expression(attribute("self", name))) if is_there else literal(None)
    for port in op.spec.shape.inputs:
        kind = Kind.NOT_NONE if port.variadic else Kind.TENSOR
        is_given = port.name in situation.ports
        scope[port.name] = variable(port.name, kind) if is_given else literal(None)
    for name in op.spec.stream.state:
        scope[name] = variable(name, Kind.TENSOR) if name in situation.states else literal(None)
    return scope | {
        "module": Value(expression("_torch_forward(self)"), kind=Kind.NOT_NONE),
        "append": Value(expression("_append"), kind=Kind.NOT_NONE),
        "training": literal(False),
        "is_first": literal(situation.is_first),
        "is_single": literal(situation.is_single),
        COMPUTE: variable(COMPUTE, Kind.NOT_NONE),
        POSITIONS: variable(POSITIONS, Kind.TENSOR),
        TIME_AXIS: literal(situation.time),
    }
