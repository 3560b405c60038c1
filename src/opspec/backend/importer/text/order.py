"""Moves slices and arithmetic to where their results are used, which saves them a variable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from attrs import evolve

from opspec.backend.importer.program import Call, Program, Scope
from opspec.backend.importer.text.lines.operators import common_form
from opspec.backend.importer.text.structure.outline import node_of
from opspec.backend.importer.text.structure.wiring import count_readers

_Expression = list[Call | Scope]  # the last gives its result


def in_reading_order(program: Program) -> Program:
    """Whatever may draw random numbers or update a buffer keeps its turn."""
    return evolve(program, root=_ordered(program, program.root, count_readers(program)))


def _ordered(program: Program, scope: Scope, readers: Mapping[int, int]) -> Scope:
    used_here = {n for item in scope.items if isinstance(item, Call) for _, n in item.inputs}
    placed: list[_Expression] = []
    waiting: dict[int, _Expression] = {}
    for item in scope.items:
        if isinstance(item, Scope):
            placed.append([_ordered(program, item, readers)])
            continue
        expression: _Expression = [item]
        can_wait = _is_movable(program, item)
        for _, tensor in reversed(item.inputs):
            if tensor in waiting:
                expression[:0] = waiting.pop(tensor)
            elif readers[tensor] == 1 and placed and _results(placed[-1], readers) == [tensor]:
                expression[:0] = placed.pop()
                can_wait = False
        result = item.outputs[0]
        if can_wait and readers[result] == 1 and result in used_here:
            waiting[result] = expression
        else:
            placed.append(expression)
    return evolve(scope, items=tuple([item for expression in placed for item in expression]))


def _results(expression: _Expression, readers: Mapping[int, int]) -> list[int]:
    last = expression[-1]
    calls = [last] if isinstance(last, Call) else list(last.calls())
    inside = Counter(number for call in calls for _, number in call.inputs)
    return [n for call in calls for n in call.outputs if readers.get(n, 0) > inside[n]]


def _is_movable(program: Program, call: Call) -> bool:
    if len(call.outputs) > 1:
        return False
    if call.inputs:
        return common_form(program, [node_of(call)]) is not None
    return bool(call.weights)
