"""Evaluates a call on shapes that are all unknown, to see what depends on which input axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opspec.spec.evaluate.evaluation import Evaluation, Slot
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.op import Op
from opspec.symbolic.condition import conjuncts
from opspec.symbolic.scope import Rule
from opspec.symbolic.size import Atom, Dim, Shape, Size, Unknown, leaves, substitute, unknowns

_PROBE = -1
ANY_SIZE = Unknown("argument", "?").size


class InputAxis(Unknown):
    """Axis `axis` of the input at `position`."""

    position: int
    axis: int


def probe(
    op: Op,
    args: tuple[object, ...],
    ports: tuple[str, ...],
    ranks: Sequence[int],
    extension: int | None,
) -> Evaluation:
    shapes = [tuple([_axis(p, axis).size for axis in range(n)]) for p, n in enumerate(ranks)]
    return evaluator_of(op).evaluate(args, ports, shapes, _PROBE, extension=extension)


def masked(args: tuple[object, ...]) -> tuple[object, ...]:
    """Arguments with `ANY_SIZE` for every size that is not a number."""
    inner = [masked(item) if isinstance(item, tuple) else item for item in args]
    return type(args)([ANY_SIZE if isinstance(item, Size) else item for item in inner])


def axes_in(value: object) -> list[tuple[int, int]]:
    """The input axes that a probed size or condition depends on."""
    return sorted((leaf.position, leaf.axis) for leaf in leaves(value) if type(leaf) is InputAxis)


def culprits(
    probed: Evaluation, rule: Rule, shapes: Sequence[Shape], solved: Mapping[str, Any]
) -> list[tuple[int, int]]:
    """The input axes on which `rule` fails, or is still open, for these shapes."""
    actual: dict[Atom, Dim] = {
        _axis(position, axis): size
        for position, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
    }
    for slot in unknowns(tuple(probed.fresh.values())):
        if isinstance(slot, Slot) and slot.name in solved:
            value = solved[slot.name]
            actual[slot] = value if slot.position is None else value[slot.position]
    parts = [p for need in probed.scope.needs if need.rule is rule for p in conjuncts(need.truth)]
    outcomes = []
    for part in parts:
        try:
            outcomes.append(substitute(part, actual))
        except ZeroDivisionError:
            outcomes.append(False)
    failed = [part for part, outcome in zip(parts, outcomes, strict=True) if outcome is False]
    unmet = [part for part, outcome in zip(parts, outcomes, strict=True) if outcome is not True]
    return axes_in(tuple(failed or unmet))


def _axis(position: int, axis: int) -> InputAxis:
    unknown = InputAxis(f"in{position}.{axis}", "?")
    unknown.position, unknown.axis = position, axis
    return unknown
