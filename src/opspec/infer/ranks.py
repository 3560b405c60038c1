"""Finds the rank of a result from the calls that follow it."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from opspec.frontend.graph import Call, Graph
from opspec.infer.memo import keep
from opspec.spec.evaluate.evaluation import OpenRankError
from opspec.spec.evaluate.evaluator import OpEvaluator
from opspec.spec.evaluate.probe import probe
from opspec.symbolic.pack import Pack

EXTENSIONS = range(7)
ANY_RANK = frozenset(range(9))
_MAX_COMBINATIONS = 1000

Ranks = frozenset[int]
State = dict[int, Ranks]


@cache
def _only(rank: int) -> Ranks:
    return frozenset([rank])


class Lookahead:
    """Carries each candidate's possible ranks forward until one is left or all agree.

    A rank is refused when the op's own relations fail on shapes that are otherwise unknown.
    """

    def __init__(
        self, graph: Graph, wanted: Mapping[int, int], known: Callable[[int], int | None]
    ) -> None:
        self.graph, self.wanted, self.known = graph, wanted, known
        self.last_use = {t: index for index, call in enumerate(graph.calls) for t in call.inputs}

    def extensions(self, index: int, ranks: tuple[int, ...]) -> list[int]:
        """The lengths that the open pack of call `index` may have, shortest first."""
        call = self.graph.calls[index]
        states, outcomes = {}, _outcomes(call)
        for extension in EXTENSIONS:
            if outcome := outcomes[ranks, extension]:
                states[extension] = dict(zip(call.outputs, map(_only, outcome), strict=True))
        return self._survivors(index, states) or [0]

    def ranks_of(self, index: int, tensor: int) -> list[int]:
        """The ranks that what follows allows for the result of a refused call."""
        return self._survivors(index, {rank: {tensor: _only(rank)} for rank in sorted(ANY_RANK)})

    def _survivors(self, start: int, states: dict[int, State]) -> list[int]:
        calls = self.graph.calls
        if not self.wanted.keys().isdisjoint(calls[start].outputs):
            states = {n: s for n, s in states.items() if self._meets_contract(s)} or states
        for index in range(start + 1, len(calls)):
            if len(states) < 2:
                break
            advanced = self._advance(index, calls[index], states)
            if not advanced:
                break  # a mistake that no rank avoids, which is reported when it is reached
            states = advanced
            first, *others = states.values()
            if others.count(first) == len(others):
                break
        return list(states)

    def _meets_contract(self, state: State) -> bool:
        return all(rank in state.get(tensor, [rank]) for tensor, rank in self.wanted.items())

    def _advance(self, index: int, call: Call, states: dict[int, State]) -> dict[int, State]:
        """The states that get past a call, moved on by it."""
        outcomes = _outcomes(call) if call.op else None
        spent = [t for t in call.inputs + call.outputs if self.last_use.get(t, 0) <= index]
        advanced = {}
        for candidate, state in states.items():
            options = []
            for tensor in call.inputs:
                options.append(state.get(tensor) or self._settled(tensor))
            results = (ANY_RANK,) if outcomes is None else outcomes.spread(tuple(options))
            if results:
                state.update(zip(call.outputs, results, strict=True))
                if self.wanted.keys().isdisjoint(state) or self._meets_contract(state):
                    advanced[candidate] = state
                    for tensor in spent:
                        state.pop(tensor, None)
        return advanced

    def _settled(self, tensor: int) -> Ranks:
        rank = self.known(tensor)
        return ANY_RANK if rank is None else _only(rank)


class _Outcomes(dict[Any, Any]):
    """The ranks of a call's results by those of its inputs and its extension, or `None`."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.spread = lru_cache(maxsize=256)(self._spread)

    def _spread(self, options: tuple[Ranks, ...]) -> tuple[Ranks, ...]:
        """The ranks that each result may have, where each input may have several."""
        if len(set(self._call.ports)) == 1:  # the tensors of one variadic port have one rank
            combinations: Any = [(n,) * len(options) for n in frozenset.intersection(*options)]
        else:
            combinations = itertools.islice(itertools.product(*options), _MAX_COMBINATIONS)
        found = []
        for ranks in combinations:
            try:
                found.append(self[ranks, None])
            except OpenRankError:
                found += [self[ranks, extension] for extension in EXTENSIONS]
        return tuple(map(frozenset, zip(*filter(None, found), strict=True)))

    def __missing__(self, key: tuple[tuple[int, ...], int | None]) -> tuple[int, ...] | None:
        call, (ranks, extension) = self._call, key
        assert call.op
        fixed, outcome = call.op.fixed_ranks, None
        if all(fixed.get(name, rank) == rank for name, rank in zip(call.ports, ranks, strict=True)):
            probed = probe(call, ranks, extension)
            if probed.outputs and not probed.broken:
                outcome = tuple(map(len, probed.outputs))
        keep(self, key, outcome)
        return outcome


def _outcomes(call: Call) -> _Outcomes:
    """Widths never decide a rank, so calls that differ only in theirs share the answers."""
    assert call.op
    args = list(call.args)
    for position in call.op.widths:
        value = args[position]
        args[position] = Pack([None] * len(value)) if isinstance(value, tuple) else None
    known, key = OpEvaluator.of(call.op).ranks, (*args, call.ports)
    if key not in known:
        bare = Call(call.op, tuple(args), call.ports, (), (), "", ast.Pass(), None)
        keep(known, key, _Outcomes(bare))
    return known[key]  # type: ignore[no-any-return]
