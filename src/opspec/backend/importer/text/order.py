"""Moves calls to where a person would write them: slices and arithmetic go to their one use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from attrs import evolve

from opspec.backend.importer.program import Call, Program, Scope
from opspec.backend.importer.text.lines.operators import common_form
from opspec.backend.importer.text.structure.outline import node_of
from opspec.backend.importer.text.structure.wiring import count_readers

_Expression = list[Call | Scope]  # the last gives its result


def in_reading_order(program: Program) -> Program:
    """Whatever may draw random numbers or update a buffer keeps its turn."""
    program = _with_weights_once(program)
    return evolve(program, root=_ordered(program, program.root, count_readers(program)))


def _with_weights_once(program: Program) -> Program:
    """A weight that several modules read is fetched once, by the innermost one that holds them."""
    fetches: defaultdict[object, list[Call]] = defaultdict(list)
    for call in program.root.calls():
        if call.weights and not call.inputs and call.outputs[0] not in program.outputs.values():
            fetches[call.op, repr(call.args), *call.weights.values()].append(call)
    homes = dict(_homes(program.root))
    # A module that runs twice keeps its own weights, and is tied as a whole.
    groups = [calls for calls in fetches.values() if len({homes[c.outputs[0]] for c in calls}) > 1]
    firsts = {call.outputs[0]: calls[0] for calls in groups for call in calls}
    counts = Counter(first.outputs[0] for first in firsts.values())

    def fetched(item: Call | Scope) -> list[int]:
        calls = [item] if isinstance(item, Call) else item.calls()
        return [firsts[c.outputs[0]].outputs[0] for c in calls if c.outputs[0] in firsts]

    def rebuilt(scope: Scope, due: set[int]) -> Iterator[Scope]:
        """`due` has the weights that are only read inside it."""
        items: list[Call | Scope] = []
        for item in scope.items:
            own = {n: count for n, count in Counter(fetched(item)).items() if n in due}
            inside = {n for n in own if own[n] == counts[n]}
            items += [firsts[number] for number in own if number not in inside]
            due -= own.keys()
            if isinstance(item, Scope):
                items += rebuilt(item, inside)
            elif item.outputs[0] not in firsts:
                inputs = [(p, firsts[n].outputs[0] if n in firsts else n) for p, n in item.inputs]
                items.append(evolve(item, inputs=tuple(inputs)))
        if items:
            yield evolve(scope, items=tuple(items))

    return evolve(program, root=next(rebuilt(program.root, set(counts)))) if groups else program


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


def _homes(scope: Scope) -> Iterator[tuple[int, str]]:
    """Each call's first result, with the path of the module that makes it."""
    for item in scope.items:
        yield from _homes(item) if isinstance(item, Scope) else [(item.outputs[0], scope.path)]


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
    return call.op.is_builtin and call.op.spec.verify.random is None
