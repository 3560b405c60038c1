"""Compiles an op's output types for calls that differ only in their sizes.

The op is evaluated once with an unknown for every input axis and width, and the formulas that
come out become one function. It answers only where there is nothing else to say: no size to infer,
and no need broken or open. Every other call is evaluated in full.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, TypeAlias

from opspec.base.diagnostics import Error
from opspec.frontend.graph import Call
from opspec.infer.dtypes import output_dtypes
from opspec.infer.memo import keep
from opspec.spec.evaluate.evaluation import Evaluation, OpenRankError
from opspec.spec.format.arguments import limits
from opspec.spec.op import Op
from opspec.symbolic.condition import conjuncts
from opspec.symbolic.pack import Pack
from opspec.symbolic.show import as_python
from opspec.symbolic.size import LARGEST, Applied, Size, Unknown, bounds, leaves

# From a call's arguments, input types and solved sizes to its output types, or to `None`.
Shortcut: TypeAlias = Callable[[Any, Any, Any], Any]
# Compiling costs about ten evaluations, so a form that is seldom met is left alone.
SIGHTINGS = 6
_MAX_AXES = 24


class Shortcuts:
    """One op's shortcuts, by form: a call's options, ranks and dtypes."""

    def __init__(self, op: Op, evaluate: Callable[..., Evaluation]) -> None:
        self._op, self._evaluate = op, evaluate
        options = [position for position in range(len(op.names)) if position not in op.sized]
        self._options = itemgetter(*options) if options else len
        self._known: dict[Any, Any] = {}

    def outputs(self, call: Call, types: Any, compute: str, solved: Mapping[str, Any]) -> Any:
        """The call's output types, or `None` if it must be evaluated in full."""
        args = call.args
        form = self._options(args), call.ports, compute, *map(type, args), *solved
        for shape, dtype in types:
            form += len(shape), dtype
        found = self._known.get(form, 1)
        if type(found) is int:
            found = found + 1 if found < SIGHTINGS else self._compile(call, types, compute, solved)
            keep(self._known, form, found)
            if type(found) is int:
                return None
        return found and found(args, types, solved)

    def _compile(
        self, call: Call, types: Any, compute: str, solved: Mapping[str, Any]
    ) -> Shortcut | None:
        op, dtypes = self._op, [dtype for _, dtype in types]
        wrong: list[tuple[int, str]] = []
        results = output_dtypes(op, call, dtypes, compute, wrong)
        too_wide = sum(len(shape) for shape, _ in types) > _MAX_AXES
        if wrong or None in dtypes or too_wide or Pack in map(type, solved.values()):
            return None
        writer = _Writer()

        def named(place: str, name: str) -> Size:
            low, high = limits(op.spec.args[name]) if name in op.index else (1, LARGEST)
            return writer.variable(place, int(low or 0), int(high or 0))

        shapes = [writer.shape(position, len(shape)) for position, (shape, _) in enumerate(types)]
        args = tuple(
            named(f"args[{i}]", op.names[i]) if i in op.sized and type(n) is int else n
            for i, n in enumerate(call.args)
        )
        given = {name: named(f"solved[{name!r}]", name) for name in solved}
        try:
            ev = self._evaluate(args, call.ports, shapes, given=given)
        except (Error, OpenRankError):  # a formula needs numbers, or the call needs its neighbours
            return None
        if ev.fresh or ev.broken or not ev.outputs or ev.scope.branches:
            return None
        outputs = tuple(zip(ev.outputs, results, strict=True))
        fixed = (*map(ev.env.get, op.fixed_names), *given.values())
        unchanged = outputs == tuple(zip(shapes, dtypes, strict=True))
        needs = [part for need in ev.scope.needs for part in conjuncts(need.truth)]
        return writer.function(outputs, needs, fixed, unchanged)


class _Writer:
    """Writes a shortcut. Its source holds only the spec's names, numbers and operators."""

    def __init__(self) -> None:
        self._names: dict[Any, str] = {}
        self._lines = ["def shortcut(args, types, solved):"]

    def variable(self, place: str = "", low: int = 1, high: int = LARGEST) -> Size:
        name = f"v{len(self._names)}"
        self._names[unknown := Unknown(f"{name}/{low}/{high}", name, low, high)] = name
        self._lines += [f"{name} = {place}"] * bool(place)
        return unknown.size

    def shape(self, position: int, rank: int) -> tuple[Size, ...]:
        shape = tuple([self.variable() for _ in range(rank)])
        self._lines.append(f"{as_python(shape, self._names)} = types[{position}][0]")
        return shape

    def function(self, outputs: Any, needs: list[Any], fixed: Any, unchanged: bool) -> Shortcut:
        """`fixed` must be numbers. `unchanged` says that the outputs have the inputs' types."""
        sizes = [size for shape, _ in outputs for size in shape if type(size) is Size]
        # A polynomial has one normal form, so it can take run-time sizes and be tested for zero.
        zeros = [need.size for need in needs if getattr(need, "sign", "") == "=="]
        others = [need for need in needs if getattr(need, "sign", "") != "=="]
        applied = [a.size for size in sizes + zeros for a in size.atoms() if type(a) is Applied]
        numbers = leaves((*others, *fixed, *applied))
        tests = [
            f"type({v}) is int and {unknown.low} <= {v} <= {unknown.high}"
            if unknown in numbers
            else f"({v} if type({v}) is int else ({v}.interval or bounds({v}))[0]) >= {unknown.low}"
            for unknown, v in self._names.items()
        ]
        tests += [f"({as_python(need, self._names)})" for need in needs]
        computed = {size: f"w{n}" for n, size in enumerate(sizes) if size.atom not in self._names}
        for size, name in computed.items():
            formula = as_python(size, self._names)
            tests.append(f"(type({name} := {formula}) is not int or {name} <= {LARGEST})")
        result = ""
        for shape, dtype in outputs:
            axes = "".join(f"{computed.get(n) or as_python(n, self._names)}, " for n in shape)
            result += f"(({axes}), {dtype!r}), "
        result = "types" if unchanged else f"({result})"
        body = f"try: return {result} if {' and '.join(tests) or True} else None"
        made: dict[str, Any] = {"bounds": bounds}
        exec("\n ".join([*self._lines, body, "except ZeroDivisionError: pass"]), made)
        shortcut: Shortcut = made.pop("shortcut")
        return shortcut
