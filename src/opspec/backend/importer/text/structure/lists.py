"""Gathers the results of a run of layers in a list, where a call takes them all.

A list passes for a tensor, and each step that makes one for a call, so that loops and blocks can
hold them as they do the others.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from attrs import evolve

from opspec.backend.importer.program import Call, Program, Scope, TensorType

LIST = "[]"  # the dtype of a list, and the path of a call that makes one
_FEWEST = 4  # like layers, whose results are worth a list
_Place = tuple[int, ...]  # of an item, by its position in each scope around it
_Items = tuple[int, ...]


def with_lists(program: Program) -> Program:
    places = dict(_placed(program.root, ()))
    makers = {number: place for place, call in places.items() for number in call.outputs}
    takers = {place: items for place, call in places.items() if (items := _listed(call))}
    tensors, numbers = dict(program.tensors), itertools.count(max(program.tensors) + 1)
    steps: defaultdict[_Place, list[Call]] = defaultdict(list)  # those to put after each item
    for items in sorted(set(takers.values()), key=len, reverse=True):
        family = {place: len(own) for place, own in takers.items() if items[: len(own)] == own}
        found = len(items) >= _FEWEST and family and _places_for(program, items, family, makers)
        if not found:
            continue
        like = places[min(family)]
        port, lists = like.inputs[0][0], list[int]()
        for place, new in found:
            lists.append(next(numbers))
            tensors[lists[-1]] = TensorType((), 0, LIST)
            inputs = tuple([(port, number) for number in (*lists[-2:-1], *new)])
            steps[place].append(Call(like.op, inputs, {}, (lists[-1],), {}, LIST))
        for place in family:
            own = lists[len(takers.pop(place)) - len(items) - 1]
            places[place] = evolve(places[place], inputs=((port, own),))

    def rebuilt(scope: Scope, home: _Place) -> Scope:
        items: list[Call | Scope] = list(steps[(*home, -1)])
        for number, item in enumerate(scope.items):
            place = (*home, number)
            items += [rebuilt(item, place) if isinstance(item, Scope) else places[place]]
            items += steps[place]
        return evolve(scope, items=tuple(items))

    return evolve(program, root=rebuilt(program.root, ()), tensors=tensors) if steps else program


def _placed(scope: Scope, home: _Place) -> Iterator[tuple[_Place, Call]]:
    for number, item in enumerate(scope.items):
        place = (*home, number)
        yield from _placed(item, place) if isinstance(item, Scope) else [(place, item)]


def _listed(call: Call) -> _Items:
    """The tensors of an op that takes any number of them, and nothing else."""
    ports = call.op.spec.shape.inputs
    is_list = len(ports) == 1 and ports[0].variadic and not call.weights
    return tuple([number for _, number in call.inputs]) if is_list else ()


def _places_for(
    program: Program, items: _Items, takers: dict[_Place, int], makers: dict[int, _Place]
) -> list[tuple[_Place, _Items]] | None:
    """After which item the list starts and grows, and by what. `takers` each take so many items."""
    if not all(number in makers for number in items[1:]):
        return None
    paths = [makers[number][:-1] for number in items[1:]]
    depth = sum(
        1 for _ in itertools.takewhile(lambda p: len(set(p)) == 1, zip(*paths, strict=False))
    )
    home, scope = paths[0][:depth], program.root
    for number in home:
        inner = scope.items[number]
        assert isinstance(inner, Scope)
        scope = inner
    first = makers.get(items[0], ())
    start = first[depth] if first[:depth] == home and first[depth:] else -1
    turns = [start, *[makers[number][depth] for number in items[1:]]]
    kinds = [_kind(scope.items[turn]) if turn >= 0 else "" for turn in turns]
    is_run = len(set(kinds[1:])) == 1 and kinds.count(kinds[1]) >= _FEWEST
    is_in_order = all(a < b for a, b in itertools.pairwise(turns)) and first < makers[items[1]]
    # No call may take a list before the layer that ends it has returned.
    is_late = all(
        place[:depth] != home or place[depth] > turns[count - 1] for place, count in takers.items()
    )
    is_layer = len(items) > _FEWEST or any(call.weights for call in _calls(scope.items[turns[1]]))
    if not (is_run and is_layer and is_in_order and is_late):
        return None
    steps = [((*home, turn), (number,)) for turn, number in zip(turns, items, strict=True)]
    return [((*home, -1), ()), *steps] if kinds[0] == kinds[1] else list(steps)


def _calls(item: Call | Scope) -> Iterator[Call]:
    return item.calls() if isinstance(item, Scope) else iter([item])


def _kind(item: Call | Scope) -> str:
    name = item.kind if isinstance(item, Scope) else item.op.name
    return f"{name} {re.sub(r'[0-9]+', '', item.path or '')}"
