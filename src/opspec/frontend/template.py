"""A composite's body, unfolded once for all whole numbers that take the same path through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from opspec.base.diagnostics import Error
from opspec.frontend.blanks import Blank, Tape
from opspec.frontend.graph import Call, Graph
from opspec.spec.format.arguments import ArgumentError


class Template:
    """The graph that `unfold` gives with a blank for each of `numbers`."""

    def __init__(self, unfold: Callable[[list[Blank]], Graph], numbers: Sequence[int]) -> None:
        self.tape = Tape(numbers)
        self._graph: Graph | None = None
        with suppress(Error, TypeError):
            graph = unfold(self.tape.blanks.copy())
            self._graph = None if graph.diagnostics else graph
        self._places = [
            (index, places)
            for index, call in enumerate(self._graph.calls if self._graph else ())
            if (places := [(i, v.place) for i, v in enumerate(call.args) if type(v) is Blank])
        ]

    def filled(self, values: list[int]) -> Graph | None:
        """The graph for a replay of the tape, or `None` where only unfolding afresh can tell."""
        if not (graph := self._graph):
            return None
        calls = graph.calls.copy()
        for index, places in self._places:
            c = calls[index]
            args, validators = list(c.args), c.op.validators if c.op else ()
            for position, place in places:
                try:
                    args[position] = validators[position](values[place])
                except ArgumentError:
                    return None
                if args[position] is None:  # the number that stands for "not given"
                    return None
            calls[index] = Call(
                c.op, tuple(args), c.ports, c.inputs, c.outputs, c.name, c.site, c.trail, c.options
            )
        return Graph(
            graph.source,
            calls,
            graph.root,
            graph.tensors,
            graph.outputs,
            [],
            graph.has_options,
            graph.constants,
            values,
        )
