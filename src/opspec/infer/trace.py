"""Follows sizes back to the calls, or the ports of the contract, that set them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opspec.infer.contract import End
from opspec.infer.sizes.system import Constraint
from opspec.infer.solver import TIE, Solver
from opspec.spec.evaluate.probe import axes_in
from opspec.symbolic.show import show
from opspec.symbolic.size import unknowns

Place = tuple[int, int]
_MAX_CAUSES = 64


class Tracer:
    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        graph = solver.graph
        self.producers: dict[int, Any] = dict(
            zip(graph.root.inputs.values(), solver.inputs, strict=True)
        )
        for index, call in enumerate(graph.calls):
            self.producers.update(dict.fromkeys(call.outputs, index))
        self._origins: dict[Place, Place] = {}

    def size(self, place: Place) -> Any:
        return self.solver.system.resolve(self.solver.types[place[0]][0][place[1]])

    def parents(self, place: Place) -> list[Place]:
        """The input axes from which the producer of this axis computes it."""
        index = self.producers[place[0]]
        if isinstance(index, End):
            return []
        call = self.solver.graph.calls[index]
        if call.op is None or not all(self.solver.types[tensor] for tensor in call.inputs):
            return []
        shapes = self.solver.probe(index).outputs
        formula = shapes[call.outputs.index(place[0])][place[1] : place[1] + 1] if shapes else ()
        return [(call.inputs[position], axis) for position, axis in axes_in(formula)]

    def origin(self, place: Place) -> Place:
        """Where the size first appears: calls that only pass it on are skipped."""
        path = []
        while place not in self._origins:
            path.append(place)
            size = self.size(place)
            parent = next((p for p in self.parents(place) if self.size(p) == size), None)
            if parent is None:
                self._origins[place] = place
            else:
                place = parent
        self._origins.update(dict.fromkeys(path, self._origins[place]))
        return self._origins[place]

    def ancestors(self, places: Iterable[Place]) -> list[Place]:
        """These axes and all that they are computed from, nearest first."""
        found = list(dict.fromkeys(places))
        seen = set(found)
        for place in found:
            fresh = [parent for parent in self.parents(place) if parent not in seen]
            seen.update(fresh)
            found += fresh
        return found

    def setter_of(self, tensor: int, part: int) -> Any:
        """The call that last changed a tensor's rank (part 0) or its dtype (part 1)."""

        def feature(number: int) -> Any:
            kind = self.solver.types[number]
            return kind and (kind[1] if part else len(kind[0]))

        while not isinstance(where := self.producers[tensor], End):
            inputs = self.solver.graph.calls[where].inputs
            if not inputs or feature(inputs[0]) != feature(tensor):
                break
            tensor = inputs[0]
        return where, self.solver.system.resolve(self.solver.types[tensor])

    def sources(self, places: Iterable[Place], causes: Iterable[Constraint]) -> dict[Any, str]:
        """For each call or port behind these axes and constraints, what it contributes."""
        solver = self.solver
        found: dict[Any, str] = {}
        axes, waiting = list(places), list(causes)
        seen: set[Any] = set()
        while (axes or waiting) and len(seen) < _MAX_CAUSES:
            if axes:
                tensor, axis = place = self.origin(axes.pop(0))
                if place not in seen:
                    seen.add(place)
                    where = self.producers[tensor]
                    found.setdefault(where, f"sets axis {axis} to {show(self.size(place))}")
                    waiting += solver.system.support(unknowns(self._as_first_seen(where, place)))
            elif (cause := waiting.pop(0)) not in seen:
                seen.add(cause)
                if isinstance(cause.where, End):
                    found[cause.where] = f"asks for {show(cause.where.shape)}"
                else:
                    rule = cause.need.rule
                    said = (
                        "ties the weights" if rule is TIE else rule.text and f"needs `{rule.text}`"
                    )
                    found.setdefault(cause.where, said or "needs sizes of at least 1")
                axes += solver.axes_of(cause.where, cause.need, at_the_time=True)
        return found

    def _as_first_seen(self, where: Any, place: Place) -> Any:
        if isinstance(where, End):
            return where.shape and where.shape[place[1]]
        if where not in self.solver.pending:
            return None
        position = self.solver.graph.calls[where].outputs.index(place[0])
        return self.solver.pending[where].outputs[position][0][place[1]]
