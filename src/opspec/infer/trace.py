"""Follows sizes back to the calls, or the ports of the contract, that set them."""

from __future__ import annotations

from collections.abc import Iterable

from opspec.infer.contract import End
from opspec.infer.fault import Cause, Site, TensorAxis
from opspec.infer.solver import TIE, Solver
from opspec.spec.evaluate.probe import axes_in
from opspec.symbolic.show import show
from opspec.symbolic.size import Dim, unknowns

_MAX_CAUSES = 64


class Tracer:
    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        inputs = solver.draft.root.inputs.values()
        self.producers: dict[int, Site] = dict(zip(inputs, solver.inputs, strict=True))
        for call in solver.draft.calls:
            self.producers.update(dict.fromkeys(call.outputs, call))
        self._origins: dict[TensorAxis, TensorAxis] = {}

    def size(self, place: TensorAxis) -> Dim:
        return self.solver.system.resolve(self.solver.types[place[0]][0][place[1]])

    def parents(self, place: TensorAxis) -> list[TensorAxis]:
        """The input axes from which the producer of this axis computes it."""
        call = self.producers[place[0]]
        if isinstance(call, End) or call.op is None or not self.solver.is_typed(call):
            return []
        shapes = self.solver.probe(call).outputs
        formula = shapes[call.outputs.index(place[0])][place[1] : place[1] + 1] if shapes else ()
        return [(call.inputs[position], axis) for position, axis in axes_in(formula)]

    def origin(self, place: TensorAxis) -> TensorAxis:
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

    def ancestors(self, places: Iterable[TensorAxis]) -> list[TensorAxis]:
        """These axes and all that they are computed from, nearest first."""
        found = list(dict.fromkeys(places))
        seen = set(found)
        for place in found:
            fresh = [parent for parent in self.parents(place) if parent not in seen]
            seen.update(fresh)
            found += fresh
        return found

    def last_change(self, tensor: int, of_dtype: bool) -> int:
        """The earliest tensor from which this one keeps its rank, or else its dtype."""

        def feature(number: int) -> int | str | None:
            kind = self.solver.types.get(number)
            return None if kind is None else kind[1] if of_dtype else len(kind[0])

        while not isinstance(call := self.producers[tensor], End):
            if not call.inputs or feature(call.inputs[0]) != feature(tensor):
                break
            tensor = call.inputs[0]
        return tensor

    def sources(self, places: Iterable[TensorAxis], causes: Iterable[Cause]) -> dict[Site, str]:
        """For each call or port behind these axes and constraints, what it contributes."""
        solver = self.solver
        found: dict[Site, str] = {}
        axes, waiting = list(places), list(causes)
        seen: set[TensorAxis | Cause] = set()
        while (axes or waiting) and len(seen) < _MAX_CAUSES:
            if axes:
                tensor, axis = place = self.origin(axes.pop(0))
                if place not in seen:
                    seen.add(place)
                    site = self.producers[tensor]
                    found.setdefault(site, f"sets axis {axis} to {show(self.size(place))}")
                    waiting += solver.system.support(unknowns(self._as_first_seen(site, place)))
            elif (cause := waiting.pop(0)) not in seen:
                seen.add(cause)
                rule = cause.need.rule
                if isinstance(cause.site, End):
                    found[cause.site] = f"asks for {show(cause.site.shape)}"
                elif rule is TIE:
                    found.setdefault(cause.site, "ties the weights")
                else:
                    needs = f"`{rule.text}`" if rule.text else "sizes of at least 1"
                    found.setdefault(cause.site, f"needs {needs}")
                axes += solver.axes_of(cause.site, cause.need, at_the_time=True)
        return found

    def _as_first_seen(self, site: Site, place: TensorAxis) -> Dim | None:
        if isinstance(site, End):
            return site.shape[place[1]] if site.shape else None
        waiting = self.solver.pending.get(site.index)
        return waiting.outputs[site.outputs.index(place[0])][0][place[1]] if waiting else None
