"""Where the windows of a convolution lie in an image that has its channels last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opspec.backend.freeze.native.code import Code, Value


class Axis(NamedTuple):
    """Of an image: its `size` in pixels, and how many `places` a window of `taps` pixels takes."""

    size: Any
    places: Any
    taps: Any
    stride: Any
    padding: Any
    dilation: Any


class Corner(NamedTuple):
    """A window's first pixel, which may lie in the padding."""

    image: Value
    top: Value
    left: Value


def window_arguments(zeros: int, channels: int, axes: Sequence[Axis]) -> tuple[int, ...]:
    """What `Windows` reads. The padding is read from the address `zeros`."""
    return zeros, channels, *axes[0], *axes[1]


class Windows:
    """Those of the images at `x`, by the `window_arguments` at the address `record`."""

    def __init__(self, code: Code, x: Value, record: Value) -> None:
        count = len(Axis._fields)
        self._zeros, self._channels, *rest = [
            code.load(record + 8 * n) for n in range(2 + 2 * count)
        ]
        self._code, self._x, self.record = code, x, record
        self.down, self.across = Axis(*rest[:count]), Axis(*rest[count:])

    def corner(self, place: Value) -> Corner:
        """Places are counted along each row of each image."""
        down, across, line = self.down, self.across, place // self.across.places
        return Corner(
            line // down.places,
            line % down.places * down.stride - down.padding,
            place % across.places * across.stride - across.padding,
        )

    def pixel(self, corner: Corner, row: Value | int, column: Value | int) -> Value:
        """The address of the channels under one tap."""
        down, across = self.down, self.across
        y, x = corner.top + down.dilation * row, corner.left + across.dilation * column
        is_inside = (y >= 0) & (y < down.size) & (x >= 0) & (x < across.size)
        index = (corner.image * down.size + y) * across.size + x
        return self._code.choose(is_inside, self._x + index * (self._channels * 4), self._zeros)
