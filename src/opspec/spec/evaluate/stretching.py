"""Stretches the inputs that a spec lists under `stretch` to the shape of another input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opspec.base.diagnostics import listing
from opspec.spec.op import Op
from opspec.symbolic.condition import Truth, all_of, any_of, equal
from opspec.symbolic.pack import RankError
from opspec.symbolic.scope import Need, Scope
from opspec.symbolic.show import show
from opspec.symbolic.size import Dim, Shape, leaves, unknowns


class Operand(NamedTuple):
    """An input whose shape meets others. `position` counts the call's tensors."""

    position: int
    name: str
    shape: Shape
    may_stretch: bool


class OperandAxis(NamedTuple):
    operand: Operand
    axis: int

    @property
    def size(self) -> Dim:
        return self.operand.shape[self.axis]

    @property
    def stretches(self) -> bool:
        return self.operand.may_stretch and self.size == 1


def operands_of(op: Op, ports: Sequence[str], shapes: Sequence[Shape]) -> list[Operand]:
    names, kept = op.tensor_names(ports), op.spec.stretch_except
    return [
        Operand(position, names[position], shape[: len(shape) - kept], port in op.spec.stretch)
        for position, (port, shape) in enumerate(zip(ports, shapes, strict=True))
        if port in op.aligned_ports and len(shape) >= kept
    ]


def aligned(operands: Sequence[Operand]) -> Iterator[list[OperandAxis]]:
    """The axes that meet, lined up from the last."""
    for back in range(max(len(operand.shape) for operand in operands), 0, -1):
        yield [OperandAxis(o, len(o.shape) - back) for o in operands if len(o.shape) >= back]


def agreement(scope: Scope, first: OperandAxis, other: OperandAxis, remark: str = "") -> Need:
    """That two axes have one size."""
    holds = equal(first.size, other.size)
    # `[B, T, D] + [B, D]` is a missing axis, and no wish that T be the batch size.
    is_shifted = first.axis != other.axis and not unknowns((first.size, other.size))
    if (
        is_shifted
        and first.size != other.size
        and leaves(first.size).isdisjoint(leaves(other.size))
    ):
        holds = False
    where = "there" if first.axis == other.axis else f"on axis {first.axis}, which lines up with it"
    names = other.operand.name, first.operand.name
    template = f"axis {other.axis} of `{names[0]}` is {{0}}, but `{names[1]}` has {{1}} {where}"
    return Need(holds, scope.rule, template + remark, (other.size, first.size))


def stretched(scope: Scope, op: Op, ports: Sequence[str], shapes: Sequence[Shape]) -> list[Shape]:
    """The shapes once they are stretched. Every number 1 counts as fixed here."""
    operands, result = operands_of(op, ports, shapes), list(shapes)
    if not operands:
        return result
    longest = max(operands, key=lambda operand: len(operand.shape))
    for operand in operands:
        if not operand.may_stretch and len(operand.shape) < len(longest.shape):
            raise RankError(
                f"`{longest.name}` is {show(longest.shape)}, with more axes than "
                f"`{operand.name}`, which is {show(operand.shape)} and is never stretched"
            )
    sizes: list[Dim] = []
    for axes in aligned(operands):
        first, *others = [axis for axis in axes if not axis.stretches] or axes
        for need in [agreement(scope, first, other) for other in others]:
            scope.require(need.truth, need.template, *need.values)
        sizes.append(first.size)
    whole = tuple(sizes)
    each = listing(f"`{operand.name}` ({{{n}}})" for n, operand in enumerate(operands, 1))
    scope.require(
        any_of([_has_shape(operand, whole) for operand in operands]),
        f"{each} would {'both' if len(operands) == 2 else 'all'} have to be stretched, to {{0}}",
        whole,
        *[operand.shape for operand in operands],
    )
    for operand in operands:
        result[operand.position] = (*whole, *shapes[operand.position][len(operand.shape) :])
    return result


def _has_shape(operand: Operand, whole: Shape) -> Truth:
    """Whether the operand is not stretched, given that its other axes agree."""
    if len(operand.shape) < len(whole):
        return False
    facing = [size for own, size in zip(operand.shape, whole, strict=True) if own == 1]
    return all_of([equal(size, 1) if unknowns(size) else size == 1 for size in facing])
