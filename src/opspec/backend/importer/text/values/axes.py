"""Tells the axes that hold features from those that hold positions, since sizes often coincide."""

from __future__ import annotations

from collections.abc import Container
from enum import Enum, auto
from typing import NamedTuple

from opspec.backend.importer.program import Formula, Program


class Kind(Enum):
    FEATURES = auto()  # as many as a layer gives
    PART = auto()  # one of those that features are split into, such as heads
    POSITIONS = auto()
    UNKNOWN = auto()


class Axis(NamedTuple):
    size: int | Formula
    kind: Kind
    is_new: bool = False  # the call that gave it was given none like it


def input_axes(program: Program, tensor: int) -> list[Axis]:
    own = program.tensors[tensor]
    features = feature_axis(program, tensor)
    return [
        Axis(size, Kind.FEATURES if at == features else Kind.POSITIONS)
        for at, size in enumerate(own.shape or ())
    ]


def feature_axis(program: Program, tensor: int) -> int | None:
    """That of an input: an image's channels, or else the last."""
    own = program.tensors[tensor]
    if own.dtype != program.dtype or own.rank < 2:
        return None
    return 1 if own.rank > 3 else own.rank - 1


def result_axes(
    shape: tuple[int | Formula, ...], given: list[list[Axis]], widths: Container[object]
) -> list[Axis]:
    """From those of a call's inputs, and the `widths` that it is told to give."""
    first = given[0] if given else []
    left = dict(enumerate(first))
    kinds: dict[int, Kind] = {}
    # The axes that keep their place, from the start and from the end, and then those that move.
    for shift, order in ((0, 1), (len(first) - len(shape), -1)):
        for at in range(len(shape))[::order]:
            if at not in kinds and at + shift in left and left[at + shift].size == shape[at]:
                kinds[at] = left.pop(at + shift).kind
            elif len(first) != len(shape):
                break
    others = [axis for axes in given[1:] for axis in axes]
    for at, size in enumerate(shape):
        if at not in kinds and size not in widths:
            if (place := next((n for n in left if left[n].size == size), None)) is not None:
                kinds[at] = left.pop(place).kind
            elif alike := [axis.kind for axis in others if axis.size == size]:
                kinds[at] = alike[0]
    gone = [axis for axis in left.values() if axis.size != 1]
    is_split = sum(at not in kinds for at in range(len(shape))) > len(gone)
    return [
        Axis(size, kinds[at])
        if at in kinds
        else Axis(size, _new(size, gone, widths, is_split), True)
        for at, size in enumerate(shape)
    ]


def _new(size: int | Formula, gone: list[Axis], widths: Container[object], is_split: bool) -> Kind:
    if size in widths:
        return Kind.FEATURES
    if isinstance(size, Formula):
        return Kind.POSITIONS
    features = [a.size for a in gone if a.kind in (Kind.FEATURES, Kind.PART)]
    if any(axis.kind is Kind.POSITIONS for axis in gone):
        return Kind.FEATURES if size in features else Kind.POSITIONS
    if not features:
        return Kind.UNKNOWN
    return Kind.PART if is_split else Kind.FEATURES
