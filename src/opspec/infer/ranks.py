"""Finds the rank of a result from the calls that follow it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache

from opspec.frontend.draft import Draft, DraftCall
from opspec.ir.graph import TensorType
from opspec.ir.liveness import dead_after
from opspec.spec.evaluate.evaluation import OpenRankError
from opspec.spec.evaluate.probe import masked, probe
from opspec.spec.op import Op
from opspec.symbolic.pack import Pack

EXTENSIONS = range(7)
ANY_RANK = frozenset(range(9))
_MAX_COMBINATIONS = 1000

Ranks = frozenset[int]
State = dict[int, Ranks]
# An op, its arguments without the widths, which never decide a rank, and its inputs' ports.
Form = tuple[Op, tuple[object, ...], tuple[str, ...]]


@cache
def _only(rank: int) -> Ranks:
    return frozenset([rank])


class Lookahead:
    """Carries each candidate's possible ranks forward until one is left or all agree.

    A rank is refused when the op's own relations fail on shapes that are otherwise unknown.
    Inputs that may be stretched are taken to have one rank, wherever some candidate allows it.
    """

    def __init__(
        self, draft: Draft, wanted: Mapping[int, int], types: Mapping[int, TensorType]
    ) -> None:
        self.calls, self.wanted, self.types = draft.calls, wanted, types
        self.dead = dead_after(draft.calls)
        self.read = {tensor for call in draft.calls for tensor in call.inputs}

    def extensions(
        self, call: DraftCall, args: tuple[object, ...], ranks: tuple[int, ...]
    ) -> list[int]:
        """The lengths that the call's open pack may have, shortest first."""
        states, form = {}, _form(call, masked(args) if call.measured else args)
        for extension in EXTENSIONS:
            if results := _result_ranks(form, ranks, extension):
                states[extension] = dict(zip(call.outputs, map(_only, results), strict=True))
        made = [self._known(tensor) for tensor in call.results]
        fitting = [n for n, state in states.items() if list(state.values()) == made]
        return fitting or self._survivors(call, states) or [0]

    def ranks_of(self, call: DraftCall, tensor: int) -> list[int]:
        """The ranks that what follows allows for the result of a call that failed."""
        return self._survivors(call, {rank: {tensor: _only(rank)} for rank in sorted(ANY_RANK)})

    def _survivors(self, start: DraftCall, states: dict[int, State]) -> list[int]:
        if not self.wanted.keys().isdisjoint(start.outputs):
            states = {n: s for n, s in states.items() if self._meets_contract(s)} or states
        shared: State = {}  # what the candidates agree on, which is carried forward only once
        self._share(start.outputs, states, shared)
        for index in range(start.index + 1, len(self.calls)):
            if len(states) < 2 or not (differing := next(iter(states.values()))):
                break
            call = self.calls[index]
            is_shared = differing.keys().isdisjoint(call.inputs)
            moving = {0: shared} if is_shared else states
            advanced = self._advance(call, moving, shared, False)
            if not advanced and call.op and call.op.spec.stretch:
                advanced = self._advance(call, moving, shared, True)
            if not advanced:
                break  # a mistake that no rank avoids, which is reported when it is reached
            if not is_shared:
                states = advanced
                self._share(next(iter(states.values())), states, shared)
        return list(states)

    def _share(self, tensors: Iterable[int], states: dict[int, State], shared: State) -> None:
        """Take the tensors that can no longer tell the states apart out of them."""
        for tensor in list(tensors):
            ranks = {state[tensor] for state in states.values() if tensor in state}
            if len(ranks) == 1 or (ranks and tensor not in self.read):
                shared[tensor] = ranks.pop() if len(ranks) == 1 else ANY_RANK
                for state in states.values():
                    del state[tensor]

    def _meets_contract(self, state: State) -> bool:
        return all(rank in state.get(tensor, [rank]) for tensor, rank in self.wanted.items())

    def _advance(
        self, call: DraftCall, states: dict[int, State], shared: State, adds_axes: bool
    ) -> dict[int, State]:
        """The states that get past a call, moved on by it. Stretching `adds_axes`, or not."""
        form, advanced = _form(call, call.args) if call.op and not call.measured else None, {}
        for candidate, state in states.items():
            options = tuple([state.get(t) or shared.get(t) or self._known(t) for t in call.inputs])
            if results := _possible_ranks(form, options, adds_axes) if form else (ANY_RANK,):
                state.update(zip(call.outputs, results, strict=True))
                if self.wanted.keys().isdisjoint(state) or self._meets_contract(state):
                    advanced[candidate] = state
                    for tensor in self.dead[call.index]:
                        state.pop(tensor, None)
        return advanced

    def _known(self, tensor: int) -> Ranks:
        return _only(len(self.types[tensor][0])) if tensor in self.types else ANY_RANK


def _form(call: DraftCall, given: tuple[object, ...]) -> Form:
    assert call.op
    args = list(given)
    for position in call.op.widths:
        value = args[position]
        args[position] = Pack([None] * len(value)) if isinstance(value, tuple) else None
    return call.op, tuple(args), call.ports


@lru_cache(maxsize=4096)
def _possible_ranks(form: Form, options: tuple[Ranks, ...], adds_axes: bool) -> tuple[Ranks, ...]:
    """The ranks that each result may have, where each input may have several."""
    combinations: Iterable[tuple[int, ...]]
    if len(set(form[2])) == 1 and not adds_axes:  # the tensors of one variadic port have one rank
        combinations = [(rank,) * len(options) for rank in frozenset.intersection(*options)]
    else:
        combinations = itertools.islice(itertools.product(*options), _MAX_COMBINATIONS)
    found = []
    aligned = [port in form[0].aligned_ports for port in form[2]]
    for ranks in combinations:
        if not adds_axes and len(set(itertools.compress(ranks, aligned))) > 1:
            continue
        try:
            found.append(_result_ranks(form, ranks, None))
        except OpenRankError:
            found += [_result_ranks(form, ranks, extension) for extension in EXTENSIONS]
    return tuple(map(frozenset, zip(*filter(None, found), strict=True)))


@lru_cache(maxsize=16384)
def _result_ranks(form: Form, ranks: tuple[int, ...], extension: int | None) -> tuple[int, ...]:
    """Nothing, if the op refuses inputs of these ranks."""
    op, args, ports = form
    if any(op.fixed_ranks.get(name, rank) != rank for name, rank in zip(ports, ranks, strict=True)):
        return ()
    probed = probe(op, args, ports, ranks, extension)
    return () if probed.broken else tuple(map(len, probed.outputs))
