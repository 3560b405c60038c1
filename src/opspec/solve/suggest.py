"""Finds the nearest values that would remove a conflict. Each is tried before it is shown."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from attrs import evolve

from opspec.diagnostics import Error, listing
from opspec.expr.condition import Comparison, Junction, as_range
from opspec.expr.show import predicate
from opspec.expr.size import LARGEST, Unknown, leaves, unknowns
from opspec.language.graph import Graph
from opspec.solve.attempt import Attempt, Ends, attempt
from opspec.solve.blame import span_of
from opspec.solve.contract import End, hole
from opspec.solve.evaluation import OpenRank
from opspec.solve.fault import Fault
from opspec.solve.program import Program
from opspec.solve.solver import Solver
from opspec.solve.trace import Tracer
from opspec.spec.arguments import BadValue

# All limits count work and not time, so that the same network always gets the same advice.
_CALL_BUDGET = 20_000
_NEARBY_ARGUMENTS = 200
_NEARBY_SIZES = 4096
_TRIES_EACH_WAY = 3
_MAX_HELPS = 3


class Adviser:
    def __init__(self, result: Attempt, ends: Ends) -> None:
        self.solver, self.ends = result.solver, ends
        self.graph, self.tracer = result.solver.graph, Tracer(result.solver)
        self.known = {span_of(self.solver, fault.where) or fault.code for fault in result.faults}
        self.budget = _CALL_BUDGET

    def helps(self, fault: Fault) -> list[str]:
        if fault.code != "E_CONSTRAINT":
            return []
        places = list(fault.axes)
        for cause in fault.causes:
            places += self.solver.axes_of(cause.where, cause.need, at_the_time=True)
        if not places and isinstance(fault.where, int) and fault.inner:
            tensor = self.graph.calls[fault.where].inputs[0]
            places = [(tensor, axis) for axis in range(len(self.solver.types[tensor][0]))]
        places = self.tracer.ancestors(places)
        found = itertools.chain(
            self._own_arguments(fault),
            self._widths(fault, places),
            self._input_sizes(fault, places),
        )
        return list(itertools.islice(found, _MAX_HELPS))

    def _works(self, fault: Fault, graph: Graph, ends: Ends) -> bool:
        """Whether the fault goes, and no other takes its place."""
        self.budget -= len(graph.calls) + 20
        if self.budget < 0:
            return False
        try:
            result = attempt(graph, ends, self.solver.settings)
        except Error:
            return False
        left = {span_of(result.solver, other.where) or other.code for other in result.faults}
        return left <= self.known - {span_of(self.solver, fault.where) or fault.code}

    def _with_argument(self, index: int, position: int, value: Any) -> Graph:
        """The graph with an argument changed in every call from the same text with that value."""
        model = self.graph.calls[index]
        calls = [
            evolve(call, args=(*call.args[:position], value, *call.args[position + 1 :]))
            if call.site is model.site
            and call.op is model.op
            and call.args[position] == model.args[position]
            else call
            for call in self.graph.calls
        ]
        return evolve(self.graph, calls=calls)

    def _own_arguments(self, fault: Fault) -> Iterator[str]:
        call = self.graph.calls[fault.where] if isinstance(fault.where, int) else None
        if not (call and (op := call.op)) or not all(self.solver.types[t] for t in call.inputs):
            return
        index = fault.where
        shapes = [
            self.solver.system.resolve(self.solver.types[tensor][0]) for tensor in call.inputs
        ]
        for position, (name, value) in enumerate(zip(op.names, call.args, strict=True)):
            arg = op.spec.args[name]
            if name not in fault.names or type(value) is not int or arg.type == "axis":
                continue
            if value == op.defaults[position]:
                continue

            def fits_here(number: int, position: int = position) -> bool:
                try:
                    args = (
                        *call.args[:position],
                        op.validators[position](number),
                        *call.args[position + 1 :],
                    )
                    ev = Program.of(op).evaluate(
                        args, call.ports, shapes, extension=self.solver.lengths.get(index)
                    )
                except (BadValue, OpenRank, Error):
                    return False
                return args[position] is not None and bool(ev.outputs) and not ev.broken

            def works(number: int, position: int = position) -> bool:
                return self._works(fault, self._with_argument(index, position, number), self.ends)

            found = [] if arg.binds else _nearest(value, _NEARBY_ARGUMENTS, fits_here, works)
            found = found or (self._relaxed_argument(fault, index, position) if arg.binds else [])
            if found:
                yield f"`{name}` = {listing(found, 'or')} would work"

    def _widths(self, fault: Fault, places: list[tuple[int, int]]) -> Iterator[str]:
        """Changes to the calls that set the sizes, the latest first."""
        setters = {
            self.tracer.producers[t] for t, axis in places if not self.tracer.parents((t, axis))
        }
        for index in sorted(
            (i for i in setters if isinstance(i, int) and i != fault.where), reverse=True
        )[:3]:
            call = self.graph.calls[index]
            for position, arg in enumerate(call.op.spec.args.values()) if call.op else ():
                if call.op and arg.binds and type(call.args[position]) is int:
                    if found := self._relaxed_argument(fault, index, position):
                        line = self.graph.source.span(call.site).line
                        what = f"`{call.op.names[position]}` = {listing(found, 'or')}"
                        yield f"{what} in {call.op.name} on line {line} would work"

    def _relaxed_argument(self, fault: Fault, index: int, position: int) -> list[int]:
        op = self.graph.calls[index].op
        assert op
        solver = self._relaxed(self._with_argument(index, position, None), self.ends)
        if solver is None or not (solver.steps[index] or index in solver.pending):
            return []
        env = solver.steps[index].env if solver.steps[index] else solver.pending[index][1].env
        return _allowed(
            solver,
            env[op.names[position]],
            self.graph.calls[index].args[position],
            lambda number: self._works(
                fault, self._with_argument(index, position, number), self.ends
            ),
        )

    def _input_sizes(self, fault: Fault, places: list[tuple[int, int]]) -> Iterator[str]:
        by_size: dict[int, list[tuple[str, int]]] = {}
        for tensor, axis in sorted(places):
            end = self.tracer.producers[tensor]
            if isinstance(end, End) and end.shape and isinstance(size := end.shape[axis], int):
                by_size.setdefault(size, []).append((end.name, axis))
        for size, axes in by_size.items():
            # Equal sizes, such as a square image's, are most often meant to change together.
            for chosen in [axes, *([axis] for axis in axes if len(axes) > 1)]:
                if found := self._resized(fault, chosen, size):
                    yield f"{_axes(chosen)} would work at {listing(found, 'or')}, in place of {size}"
                    return
        if len(by_size) > 1:
            yield from self._all_resized(fault, by_size)

    def _resized(self, fault: Fault, axes: list[tuple[str, int]], size: int) -> list[int]:
        unknown = hole(End("suggested", None, None), 0, True)
        solver = self._relaxed(self.graph, self._ends_with(dict.fromkeys(axes, unknown)))

        def works(number: int) -> bool:
            return self._works(fault, self.graph, self._ends_with(dict.fromkeys(axes, number)))

        return _allowed(solver, unknown, size, works) if solver else []

    def _all_resized(
        self, fault: Fault, by_size: dict[int, list[tuple[str, int]]]
    ) -> Iterator[str]:
        holes = {size: hole(End("suggested", None, None), size, True) for size in by_size}
        solver = self._relaxed(
            self.graph, self._ends_with({a: holes[n] for n in holes for a in by_size[n]})
        )
        options = {
            n: _allowed(solver, holes[n], n, lambda _: True, own=True) if solver else []
            for n in holes
        }
        for pick in (0, -1) if all(options.values()) else ():
            sizes = {axis: options[size][pick] for size, axes in by_size.items() for axis in axes}
            if self._works(fault, self.graph, self._ends_with(sizes)):
                changes = [f"{_axes(axes)} at {options[n][pick]}" for n, axes in by_size.items()]
                yield f"{listing(changes)} would work"

    def _ends_with(self, sizes: Mapping[tuple[str, int], Any]) -> Ends:
        def ends(steps: Mapping[str, int]) -> tuple[list[End], list[End]]:
            inputs, outputs = self.ends(steps)
            for end in inputs:
                end.shape = tuple(
                    [sizes.get((end.name, i), n) for i, n in enumerate(end.shape or ())]
                )
            return inputs, outputs

        return ends

    def _relaxed(self, graph: Graph, ends: Ends) -> Solver | None:
        """A forward pass in which a value has become an unknown."""
        self.budget -= 2 * len(graph.calls)
        if self.budget < 0:
            return None
        solver = Solver(graph, *ends({}), self.solver.settings, self.solver.lengths)
        try:
            solver.forward()
        except Error:
            return None
        return solver


def _allowed(
    solver: Solver, size: Any, old: int, works: Callable[[int], bool], own: bool = False
) -> list[int]:
    """The values nearest to `old` that the constraints on `size` alone allow, and that work."""
    size = solver.system.resolve(size)
    if isinstance(size, int):
        return [size] if (own or size != old) and works(size) else []
    present = unknowns(size)
    if not isinstance(size.atom, Unknown):
        return []
    truths = [constraint.truth for constraint in solver.system.open]
    conditions = [
        t for t in truths if isinstance(t, Comparison | Junction) and leaves(t) == {*present}
    ]
    spans = [found[1:] for condition in conditions if (found := as_range(condition))]
    low, high = max([1, *(span[0] for span in spans)]), min([LARGEST, *(span[1] for span in spans)])
    holds = predicate(conditions, present)
    start = min(max(old, low - 1), high + 1)
    if own and holds(old):
        return [old]
    return _nearest(start, _NEARBY_SIZES, lambda number: number > 0 and holds(number), works)


def _nearest(
    value: int, reach: int, plausible: Callable[[int], bool], works: Callable[[int], bool]
) -> list[int]:
    """The nearest value below that works, and the nearest above."""

    def first(numbers: Iterable[int]) -> list[int]:
        tries = itertools.islice(filter(plausible, numbers), _TRIES_EACH_WAY)
        return list(itertools.islice(filter(works, tries), 1))

    return first(range(value - 1, max(value - reach, -1), -1)) + first(
        range(value + 1, value + reach)
    )


def _axes(axes: list[tuple[str, int]]) -> str:
    names = dict.fromkeys(name for name, _ in axes)
    groups = {name: [axis for owner, axis in axes if owner == name] for name in names}
    return listing(
        f"{'axes' if len(own) > 1 else 'axis'} {listing(own)} of the input `{name}`"
        for name, own in groups.items()
    )
