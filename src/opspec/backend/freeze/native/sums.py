"""The innermost kernel of every product: the sums of a few rows with a pair of panels.

A panel is two vectors' columns of a packed weight, and is read from start to end. The sums stay in
registers meanwhile. This is most of what there is to compile, so all products call one copy of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from llvmlite import ir

from opspec.backend.freeze.native.code import (
    FIRST_CACHE,
    FLOAT,
    SECOND_CACHE,
    Code,
    Value,
    Variable,
)
from opspec.backend.freeze.native.windows import Windows

ROWS = 6  # at most; with two vectors each, they fill the 16 registers of AVX2
_RUN = 128  # terms that are summed by themselves: one long sum would lose their last digits
_AHEAD = 2048  # bytes between a panel's prefetch and its use


class Tile(NamedTuple):
    """The kernel's record: `height` rows of `x` from `row` on, of `depth` floats for each tap."""

    x: Value
    row: Value
    height: Value
    depth: Value
    length: Value  # the rows of a panel: `depth` for each tap
    panels: Value
    totals: Value  # where it leaves four vectors for each row
    fetched: Value  # memory for later tiles, of which it fetches `pace` bytes for each term
    pace: Value
    windows: Value  # the address of their arguments, for a convolution


def write(code: Code, stored: torch.dtype, convolves: bool) -> None:
    tile, panel = Tile(*code.arguments(len(Tile._fields))), 2 * code.lanes
    sums = _Sums(code, tile, stored, Windows(code, tile.x, tile.windows) if convolves else None)
    for rows in range(1, ROWS + 1):
        with code.when(tile.height.equals(rows)):
            if 4 * rows + 5 <= code.registers:  # the sums, four of weights and one of `x`
                sums.write(rows, [code.constant(0), code.constant(panel)])
            else:
                with code.loop(0, 2 * panel, panel) as own:
                    sums.write(rows, [own])


class _Sums:
    def __init__(
        self, code: Code, tile: Tile, stored: torch.dtype, windows: Windows | None
    ) -> None:
        self._code, self._tile, self._stored, self._windows = code, tile, stored, windows
        self._row_bytes = 2 * code.lanes * stored.itemsize

    def write(self, count: int, panels: list[Value]) -> None:
        """`panels` has the first column of each."""
        code, tile = self._code, self._tile
        columns = [start + lane for start in panels for lane in (0, code.lanes)]
        places = [
            tile.totals + (4 * code.lanes * n + at) * 4 for n in range(count) for at in columns
        ]
        starts = [tile.panels + own * tile.length * self._stored.itemsize for own in panels]
        sums = [[Variable(code.floats(0)) for _ in columns] for _ in range(count)]
        for place in places:
            code.store(place, code.floats(0))

        def put_by() -> None:
            for place, total in zip(places, (each for own in sums for each in own), strict=True):
                code.store(place, code.load(place, code.vector) + total.value)
                total.value = code.floats(0)

        with self._taps(count) as (tap, inputs), code.loop(0, tile.depth, _RUN) as first:
            with code.loop(first, code.least(first + _RUN, tile.depth)) as k:
                step = tap * tile.depth + k
                weights = [w for at in starts for w in self._widened(at + step * self._row_bytes)]
                for line in range(0, self._row_bytes, 64):
                    code.prefetch(tile.fetched + step * tile.pace + line, SECOND_CACHE)
                for address, own in zip(inputs, sums, strict=True):
                    feature = code.spread(code.load(address + k * 4, FLOAT))
                    for total, weight in zip(own, weights, strict=True):
                        total.value = code.multiply_add(feature, weight, total.value)
            with code.when(tile.depth >= _RUN):
                put_by()
        put_by()

    @contextmanager
    def _taps(self, count: int) -> Iterator[tuple[Value, list[Value]]]:
        """Loop over the taps, with the address of each row's floats. A linear layer has one."""
        code, tile, windows = self._code, self._tile, self._windows
        rows = [tile.row + n for n in range(count)]
        if windows is None:
            yield code.constant(0), [tile.x + row * tile.depth * 4 for row in rows]
            return
        corners = list(map(windows.corner, rows))
        with code.loop(0, windows.down.taps) as y, code.loop(0, windows.across.taps) as x:
            yield y * windows.across.taps + x, [windows.pixel(at, y, x) for at in corners]

    def _widened(self, address: Value) -> list[Value]:
        """One row of a panel, as two vectors of float32."""
        code, size = self._code, self._row_bytes // 2
        for line in range(0, 2 * size, 64):
            code.prefetch(address + (_AHEAD + line), FIRST_CACHE)
        if self._stored is torch.bfloat16:
            words = code.load(address, code.words)
            return [half.cast("bitcast", code.vector) for half in (words << 16, words & -65536)]
        if self._stored is torch.float32:
            return [code.load(address + offset, code.vector) for offset in (0, size)]
        halves = ir.VectorType(ir.HalfType(), code.lanes)
        return [code.load(address + at, halves).cast("fpext", code.vector) for at in (0, size)]
