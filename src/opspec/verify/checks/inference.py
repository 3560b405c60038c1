"""Hides one size of a call, and checks that the solver finds it or rightly calls it ambiguous."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from opspec.base.diagnostics import Error, listing
from opspec.plan.plan import Plan
from opspec.spec.evaluate.stretching import aligned, operands_of
from opspec.spec.format.arguments import ArgumentError
from opspec.symbolic.size import unknowns
from opspec.verify.cases.case import Case
from opspec.verify.failure import Failure, blaming, shown_with


@frozen
class Hidden:
    """An argument by its name or an input by its position, and a place in it if it is a tuple."""

    case: Case
    owner: str | int
    place: int | None

    def set_to(self, value: int | None) -> Case:
        """The case with `value` for the hidden size."""
        if isinstance(self.owner, int):
            assert self.place is not None
            return self.case.with_axis(self.owner, self.place, value)
        if self.place is None:
            return self.case.with_argument(self.owner, value)
        return self.case.with_item(self.owner, self.place, value)

    def read(self, args: Mapping[str, Any], shapes: Sequence[Sequence[object]]) -> Any:
        whole = shapes[self.owner] if isinstance(self.owner, int) else args[self.owner]
        return whole if self.place is None else whole[self.place]


def hideable(case: Case) -> list[Hidden]:
    """Each size in an inferable argument, repeated to be drawn as often as the inputs' axes."""
    if case.outputs is not None or (case.op.blocks and unknowns(tuple(case.evaluate().outputs))):
        return []  # its outputs have sizes of their own, so trying values forward proves nothing
    if case.op.data_sizes:
        return []
    found = []
    for name, value in case.args.items():
        argument = case.op.spec.args[name]
        if argument.binds and not argument.default_from:
            if isinstance(value, tuple):
                found += [Hidden(case, name, place) for place in range(len(value))]
            elif type(value) is int:
                found.append(Hidden(case, name, None))
    axes = [
        Hidden(case, p, axis) for p, shape in enumerate(case.shapes) for axis in range(len(shape))
    ]
    return found * max(1, len(axes) // max(1, len(found))) + axes


def check_inference(hidden: Hidden) -> None:
    """The oracle is brute force: the values for which the relations give the same outputs."""
    case, spec = hidden.case, hidden.case.op.spec
    outputs, true = case.evaluate().outputs, hidden.read(case.args, case.shapes)
    puzzle = evolve(hidden.set_to(None), outputs=tuple(outputs))

    def fits(value: int) -> bool:
        try:
            ev = hidden.set_to(value).evaluate()
        except ArgumentError:
            return False
        if value == 1 and _would_be_stretched(hidden):
            return False
        return not (ev.rank_error or ev.broken) and ev.outputs == outputs

    what = "cannot infer a hidden size"
    with shown_with(puzzle.text), blaming("inference", spec, ("relations",), what):
        least = 1 if isinstance(hidden.owner, int) else 0
        fitting = list(itertools.islice(filter(fits, range(least, 3 * true + 24)), 2))
        wanted = f"{listing(fitting)} both fit" if len(fitting) > 1 else f"only {true} fits"
        try:
            found = _inferred(hidden, puzzle.resolve())
        except Error as caught:
            if caught.code == "E_UNDECIDED" or (caught.code == "E_AMBIGUOUS" and fitting[1:]):
                return
            answer = f"{caught.code}: {caught.diagnostics[0].message}"
        else:
            if fitting == [found] or (found == 1 == fitting[0] and _meets_a_one(hidden)):
                return
            answer = f"inferred {found}"
        message = "a hidden size is neither recovered nor rightly called ambiguous"
        raise Failure("inference", spec, ("relations",), message, wanted, answer)


def _would_be_stretched(hidden: Hidden) -> bool:
    """Whether the hidden size meets a larger one. A size to infer never is stretched."""
    case = hidden.set_to(1)
    operands = operands_of(case.op, case.ports, case.shapes)
    return any(
        any((axis.operand.position, axis.axis) == (hidden.owner, hidden.place) for axis in axes)
        and any(axis.size != 1 for axis in axes)
        for axes in (aligned(operands) if operands else ())
    )


def _meets_a_one(hidden: Hidden) -> bool:
    """Whether the hidden size lines up with a fixed 1. If nothing else decides it, it is 1 too."""
    case = hidden.set_to(2)
    operands = operands_of(case.op, case.ports, case.shapes)
    return any(
        any((axis.operand.position, axis.axis) == (hidden.owner, hidden.place) for axis in axes)
        and any(axis.stretches for axis in axes)
        for axes in (aligned(operands) if operands else ())
    )


def _inferred(hidden: Hidden, plan: Plan) -> object:
    return hidden.read(plan.nodes[0].args, list(plan.input_shapes.values()))
