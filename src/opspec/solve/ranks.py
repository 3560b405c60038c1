"""Finds the rank of a result from the calls that follow it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from attrs import evolve

from opspec.expr.pack import Pack
from opspec.language.graph import Call, Graph
from opspec.solve.evaluation import OpenRank
from opspec.solve.memo import keep
from opspec.solve.probe import probe
from opspec.solve.program import Program

EXTENSIONS = range(7)
ANY_RANK = frozenset(range(9))
_MAX_COMBINATIONS = 1000

Ranks = frozenset[int]
State = dict[int, Ranks]


class Lookahead:
    """Carries each candidate's possible ranks forward until one is left or all agree.

    A rank is refused when the op's own relations fail on shapes that are otherwise unknown.
    """

    def __init__(
        self, graph: Graph, wanted: Mapping[int, int], known: Callable[[int], int | None]
    ) -> None:
        self.graph, self.wanted, self.known = graph, wanted, known

    @cached_property
    def last_use(self) -> dict[int, int]:
        return {t: index for index, call in enumerate(self.graph.calls) for t in call.inputs}

    def extensions(self, index: int, ranks: tuple[int, ...]) -> list[int]:
        """The lengths that the open pack of call `index` may have, shortest first."""
        call = self.graph.calls[index]
        states = {}
        for extension in EXTENSIONS:
            if outcome := self._outcome(call, ranks, extension):
                pairs = zip(call.outputs, outcome, strict=True)
                states[extension] = {tensor: frozenset([rank]) for tensor, rank in pairs}
        return self._survivors(index, states) or [0]

    def ranks_of(self, index: int, tensor: int) -> list[int]:
        """The ranks that what follows allows for the result of a refused call."""
        return self._survivors(
            index, {rank: {tensor: frozenset([rank])} for rank in sorted(ANY_RANK)}
        )

    def _survivors(self, start: int, states: dict[int, State]) -> list[int]:
        calls = self.graph.calls
        states = {n: s for n, s in states.items() if self._meets_contract(s)} or states
        for index in range(start + 1, len(calls)):
            if len(states) < 2:
                break
            advanced = {n: s for n, s in states.items() if self._advance(index, calls[index], s)}
            if not advanced:
                break  # a mistake that no rank avoids, which is reported when it is reached
            states = advanced
            first, *others = states.values()
            if all(state == first for state in others):
                break
        return list(states)

    def _meets_contract(self, state: State) -> bool:
        return all(rank in state.get(tensor, [rank]) for tensor, rank in self.wanted.items())

    def _advance(self, index: int, call: Call, state: State) -> bool:
        options = [state.get(tensor) or self._settled(tensor) for tensor in call.inputs]
        results: list[set[int]] = [set() for _ in call.outputs]
        if call.op is None:
            results = [set(ANY_RANK)]
        elif len(set(call.ports)) == 1:  # the tensors of one variadic port have one rank
            combinations: Any = [(n,) * len(options) for n in frozenset.intersection(*options)]
        else:
            combinations = itertools.islice(itertools.product(*options), _MAX_COMBINATIONS)
        for ranks in combinations if call.op else ():
            try:
                outcomes = [self._outcome(call, ranks, None)]
            except OpenRank:
                outcomes = [self._outcome(call, ranks, extension) for extension in EXTENSIONS]
            for outcome in outcomes:
                for found, rank in zip(results, outcome or (), strict=False):
                    found.add(rank)
        if not all(results):
            return False
        state.update(zip(call.outputs, map(frozenset, results), strict=True))
        if not self._meets_contract(state):
            return False
        for tensor in call.inputs + call.outputs:
            if self.last_use.get(tensor, 0) <= index:
                state.pop(tensor, None)
        return True

    def _settled(self, tensor: int) -> Ranks:
        rank = self.known(tensor)
        return ANY_RANK if rank is None else frozenset([rank])

    def _outcome(
        self, call: Call, ranks: tuple[int, ...], extension: int | None
    ) -> tuple[int, ...] | None:
        assert call.op
        for name, rank in zip(call.ports, ranks, strict=True):
            if call.op.fixed_ranks.get(name, rank) != rank:
                return None
        # Widths never decide a rank, so calls that differ only in theirs share the answer.
        args = list(call.args)
        for position in call.op.widths:
            value = args[position]
            args[position] = Pack([None] * len(value)) if isinstance(value, tuple) else None
        known, key = Program.of(call.op).ranks, (*args, call.ports, ranks, extension)
        outcome = known.get(key, ())
        if outcome == ():
            probed = probe(evolve(call, args=tuple(args)), ranks, extension)
            fits = probed.outputs and not probed.broken
            outcome = tuple(map(len, probed.outputs)) if fits else None
            keep(known, key, outcome)
        return outcome
