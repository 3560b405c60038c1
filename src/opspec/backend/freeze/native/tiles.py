"""The kernel of linear layers and convolutions: each place of the result times a packed weight.

The weight lies in panels of two vectors' columns, each read from start to end. A tile is the sums
of a few places with a panel or two, which stay in registers until they are finished.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from llvmlite import ir

from opspec.backend.freeze.native.code import (
    FLOAT,
    INTEGER,
    WORD,
    Code,
    Span,
    Value,
    Variable,
)
from opspec.backend.freeze.native.formulas import Formula
from opspec.backend.freeze.native.machine import share_out

ROWS = 6  # of a tile; with two vectors each, they fill the 16 registers of AVX2
_RUN = 128  # terms that are summed by themselves: one long sum would lose their last digits
_AHEAD = 2048  # bytes between a panel's prefetch and its use
_FIRST_CACHE, _SECOND_CACHE = 3, 2  # as LLVM numbers them


class Arguments(NamedTuple):
    """The kernel's record. A linear layer has one tap, and reads its rows in order.

    A convolution has `offsets`: for each place and tap, the byte of `x` where `depth` channels
    begin, or -1 for the padding, which is read from `zeros`. `residual` is 0 if there is none.
    """

    threads: Any
    x: Any
    out: Any
    residual: Any
    rows: Any
    panels: Any
    bias: Any
    width: Any
    depth: Any
    block: Any  # rows that stay in the second cache while the panels go by
    taps: Any = 1
    offsets: Any = 0
    zeros: Any = 0


def write(code: Code, stored: torch.dtype, activation: Formula | None, convolves: bool) -> None:
    def write_share(code: Code, thread: Value, threads: Value) -> None:
        given = Arguments(*code.arguments(len(Arguments._fields)))
        tiles, pair = _Tiles(code, given, stored, activation, convolves), 4 * code.lanes
        pairs, heights = (given.width + (pair - 1)) // pair, (given.rows + (ROWS - 1)) // ROWS
        # Threads divide whichever is the larger, the weight or the input, and each reads the other.
        by_rows = given.rows > given.width
        first, last = (
            code.choose(by_rows, end, pairs * n // threads) * pair
            for n, end in ((thread, code.constant(0)), (thread + 1, pairs))
        )
        start, stop = (
            code.least(code.choose(by_rows, heights * n // threads, end) * ROWS, given.rows)
            for n, end in ((thread, 0), (thread + 1, heights))
        )
        with code.loop(start, stop, given.block) as top, code.loop(first, last, pair) as column:
            bottom = code.least(top + given.block, stop)
            with code.loop(top, bottom, ROWS) as row:
                tiles.fetch_next(column, column + pair < last, row - top, bottom - top)
                tiles.write_pair(row, code.least(bottom - row, ROWS), column)

    share_out(code, write_share)


class _Tiles:
    def __init__(
        self,
        code: Code,
        given: Arguments,
        stored: torch.dtype,
        activation: Formula | None,
        convolves: bool,
    ) -> None:
        self._code, self._given, self._stored = code, given, stored
        self._activation, self._convolves = activation, convolves
        self._length = given.depth * given.taps  # of a panel, in rows
        self._row_bytes = 2 * code.lanes * stored.itemsize
        self._totals = code.reserve(code.vector, 4 * ROWS).cast("ptrtoint", INTEGER)

    def fetch_next(self, column: Value, exists: Value, row: Value, rows: Value) -> None:
        """Give the coming tile its share of the next pair of panels, to fetch while it sums.

        Without this, a pair's first tile would wait for memory, and memory for the others.
        """
        code, size = self._code, 2 * self._row_bytes
        tiles = (rows + (ROWS - 1)) // ROWS
        self._pace = code.choose(exists & (tiles > 1), code.constant(size) // tiles, 0)
        ahead = self._length * (size + row // ROWS * self._pace)
        self._fetched = self._panel(column) + code.choose(self._pace > 0, ahead, 0)

    def write_pair(self, row: Value, count: Value, column: Value) -> None:
        code, panel = self._code, 2 * self._code.lanes
        with code.loop(row, row + count) as n:  # by the time of `_finish`, these are at hand
            offset = (n * self._given.width + column) * 4
            for line in range(0, 8 * panel, 64):
                self._prefetch(self._given.out + offset + line, _FIRST_CACHE)
                with code.when(self._given.residual > 0):
                    self._prefetch(self._given.residual + offset + line, _FIRST_CACHE)
        for rows in range(1, ROWS + 1):
            with code.when(count.equals(rows)):
                if 4 * rows + 5 <= code.registers:  # the sums, four of weights and one of `x`
                    self._sum(row, rows, column, [code.constant(0), code.constant(panel)])
                else:
                    with code.loop(0, 2 * panel, panel) as own:
                        self._sum(row, rows, column, [own])
        self._finish(row, count, column)

    def _sum(self, row: Value, count: int, column: Value, panels: list[Value]) -> None:
        code, given = self._code, self._given
        columns = [start + lane for start in panels for lane in (0, code.lanes)]
        places = [
            [self._totals + (4 * code.lanes * n + at) * 4 for at in columns] for n in range(count)
        ]
        starts = [self._panel(column + own) for own in panels]
        sums = [[Variable(code.floats(0)) for _ in columns] for _ in range(count)]
        pairs = [pair for own in zip(places, sums, strict=True) for pair in zip(*own, strict=True)]
        for place, _ in pairs:
            code.store(place, code.floats(0))

        def put_by() -> None:
            for place, total in pairs:
                code.store(place, code.load(place, code.vector) + total.value)
                total.value = code.floats(0)

        taps = code.loop(0, given.taps) if self._convolves else nullcontext(code.constant(0))
        with taps as tap, code.loop(0, given.depth, _RUN) as first:
            inputs = [self._input(row + n, tap) for n in range(count)]
            with code.loop(first, code.least(first + _RUN, given.depth)) as k:
                step = tap * given.depth + k
                weights = [w for at in starts for w in self._widened(at + step * self._row_bytes)]
                for line in range(0, self._row_bytes, 64):
                    self._prefetch(self._fetched + step * self._pace + line, _SECOND_CACHE)
                for address, own in zip(inputs, sums, strict=True):
                    feature = code.spread(code.load(address + k * 4, FLOAT))
                    for total, weight in zip(own, weights, strict=True):
                        total.value = code.multiply_add(feature, weight, total.value)
            with code.when(given.depth >= _RUN):
                put_by()
        put_by()

    def _finish(self, row: Value, count: Value, column: Value) -> None:
        code, given, pair = self._code, self._given, 4 * self._code.lanes
        with code.loop(0, count) as n:
            offset = ((row + n) * given.width + column) * 4

            def write_vector(span: Span) -> None:
                value = Variable(span.load(self._totals + n * (4 * pair)))
                value.increase(span.load(given.bias + column * 4))
                with code.when(given.residual > 0):
                    value.increase(span.load(given.residual + offset))
                result = self._activation(value.value) if self._activation else value.value
                span.store(given.out + offset, result)

            code.along(code.least(given.width - column, pair), write_vector)

    def _input(self, row: Value, tap: Value) -> Value:
        code, given = self._code, self._given
        if not self._convolves:
            address: Value = given.x + row * given.depth * 4
            return address
        offset = code.load(given.offsets + (row * given.taps + tap) * 8)
        return code.choose(offset < 0, given.zeros, given.x + offset)

    def _panel(self, column: Value) -> Value:
        address: Value = self._given.panels + column * self._length * self._stored.itemsize
        return address

    def _widened(self, address: Value) -> list[Value]:
        """One row of a panel, as two vectors of float32."""
        code, size = self._code, self._row_bytes // 2
        for line in range(0, 2 * size, 64):
            self._prefetch(address + (_AHEAD + line), _FIRST_CACHE)
        if self._stored is torch.bfloat16:
            words = code.load(address, code.words)
            return [half.cast("bitcast", code.vector) for half in (words << 16, words & -65536)]
        if self._stored is torch.float32:
            return [code.load(address + offset, code.vector) for offset in (0, size)]
        halves = ir.VectorType(ir.HalfType(), code.lanes)
        return [code.load(address + at, halves).cast("fpext", code.vector) for at in (0, size)]

    def _prefetch(self, address: Value, cache: int) -> None:
        hints = [self._code.constant(n, WORD) for n in (0, cache, 1)]  # to read it, as data
        self._code.intrinsic("prefetch.p0", None, self._code.pointer(address), *hints)
