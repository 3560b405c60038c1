"""The kernel of linear layers and convolutions: each place of the result times a packed weight.

The weight lies in panels of two vectors' columns, each read from start to end. A tile is the sums
of a few places with a panel or two, which stay in registers until they are finished.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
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
from opspec.backend.freeze.native.windows import Windows

ROWS = 6  # of a tile; with two vectors each, they fill the 16 registers of AVX2
_RUN = 128  # terms that are summed by themselves: one long sum would lose their last digits
_AHEAD = 2048  # bytes between a panel's prefetch and its use
_FIRST_CACHE, _SECOND_CACHE = 3, 2  # as LLVM numbers them


class Arguments(NamedTuple):
    """The kernel's record. `residual` is 0 if there is none.

    For a convolution, `rows` counts the windows, `depth` the floats under one tap, and the
    arguments of `Windows` follow.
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

    @classmethod
    def of(cls, code: Code) -> Arguments:
        return cls(*code.arguments(len(cls._fields)))


def write(code: Code, stored: torch.dtype, activation: Formula | None, convolves: bool) -> None:
    def write_share(code: Code, thread: Value, threads: Value) -> None:
        given, pair = Arguments.of(code), 4 * code.lanes
        windows = Windows(code, given.x, len(given)) if convolves else None
        tiles = Tiles(code, given, stored, windows)
        (start, stop), (first, last) = share(code, given, thread, threads)
        with code.loop(start, stop, given.block) as top, code.loop(first, last, pair) as column:
            bottom = code.least(top + given.block, stop)
            with code.loop(top, bottom, ROWS) as row:
                tiles.fetch_next(column, column + pair < last, row - top, bottom - top)
                tiles.write_pair(row, code.least(bottom - row, ROWS), column, activation)

    share_out(code, write_share)


def share(code: Code, given: Arguments, thread: Value, threads: Value) -> list[list[Value]]:
    """Where a thread's rows start and stop, and where its columns do.

    Threads divide whichever is the larger, the weight or the input, and each reads the other.
    """
    pair, by_rows = 4 * code.lanes, given.rows > given.width
    pairs, heights = (given.width + (pair - 1)) // pair, (given.rows + (ROWS - 1)) // ROWS
    rows = [
        code.least(code.choose(by_rows, heights * n // threads, end) * ROWS, given.rows)
        for n, end in ((thread, 0), (thread + 1, heights))
    ]
    columns = [
        code.choose(by_rows, end, pairs * n // threads) * pair
        for n, end in ((thread, code.constant(0)), (thread + 1, pairs))
    ]
    return [rows, columns]


def finish(
    given: Arguments, span: Span, sums: Value, row: Value, column: Value, activation: Formula | None
) -> None:
    """Store a vector of a row's sums from `column` on, with the bias, residual and activation."""
    offset = (row * given.width + column) * 4
    value = Variable(sums + span.load(given.bias + column * 4))
    with sums.code.when(given.residual > 0):
        value.increase(span.load(given.residual + offset))
    span.store(given.out + offset, activation(value.value) if activation else value.value)


class Tiles:
    def __init__(
        self, code: Code, given: Arguments, stored: torch.dtype, windows: Windows | None = None
    ) -> None:
        self._code, self._given, self._stored, self._windows = code, given, stored, windows
        taps = windows.down.taps * windows.across.taps if windows else 1
        self._length = given.depth * taps  # of a panel, in rows
        self._row_bytes = 2 * code.lanes * stored.itemsize

    def fetch_next(self, column: Value, exists: Value, row: Value, rows: Value) -> None:
        """Give the coming tile its share of the next pair of panels, to fetch while it sums.

        Without this, a pair's first tile would wait for memory, and memory for the others.
        """
        code, size = self._code, 2 * self._row_bytes
        tiles = (rows + (ROWS - 1)) // ROWS
        self._pace = code.choose(exists & (tiles > 1), code.constant(size) // tiles, 0)
        ahead = self._length * (size + row // ROWS * self._pace)
        self._fetched = self._panel(column) + code.choose(self._pace > 0, ahead, 0)

    def write_pair(
        self, row: Value, count: Value, column: Value, activation: Formula | None
    ) -> None:
        code, given, pair = self._code, self._given, 4 * self._code.lanes
        with code.loop(row, row + count) as n:  # by the time of `finish`, these are at hand
            offset = (n * given.width + column) * 4
            for line in range(0, 4 * pair, 64):
                self._prefetch(given.out + offset + line, _FIRST_CACHE)
                with code.when(given.residual > 0):
                    self._prefetch(given.residual + offset + line, _FIRST_CACHE)
        totals = code.reserve(code.vector, 4 * ROWS).cast("ptrtoint", INTEGER)
        self.sum_pair(row, count, column, totals)
        with code.loop(0, count) as n:

            def write_vector(span: Span) -> None:
                finish(given, span, span.load(totals + n * (4 * pair)), row + n, column, activation)

            code.along(code.least(given.width - column, pair), write_vector)

    def sum_pair(self, row: Value, count: Value, column: Value, totals: Value) -> None:
        """Leave at `totals` four vectors of sums for each of the rows."""
        code, panel = self._code, 2 * self._code.lanes
        for rows in range(1, ROWS + 1):
            with code.when(count.equals(rows)):
                if 4 * rows + 5 <= code.registers:  # the sums, four of weights and one of `x`
                    self._sum(row, rows, column, [code.constant(0), code.constant(panel)], totals)
                else:
                    with code.loop(0, 2 * panel, panel) as own:
                        self._sum(row, rows, column, [own], totals)

    def _sum(
        self, row: Value, count: int, column: Value, panels: list[Value], totals: Value
    ) -> None:
        code, given = self._code, self._given
        columns = [start + lane for start in panels for lane in (0, code.lanes)]
        places = [[totals + (4 * code.lanes * n + at) * 4 for at in columns] for n in range(count)]
        starts = [self._panel(column + own) for own in panels]
        sums = [[Variable(code.floats(0)) for _ in columns] for _ in range(count)]
        pairs = [pair for own in zip(places, sums, strict=True) for pair in zip(*own, strict=True)]
        for place, _ in pairs:
            code.store(place, code.floats(0))

        def put_by() -> None:
            for place, total in pairs:
                code.store(place, code.load(place, code.vector) + total.value)
                total.value = code.floats(0)

        with self._taps(row, count) as (tap, inputs), code.loop(0, given.depth, _RUN) as first:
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

    @contextmanager
    def _taps(self, row: Value, count: int) -> Iterator[tuple[Value, list[Value]]]:
        """Loop over the taps, with the address of each row's floats. A linear layer has one."""
        code, given, windows = self._code, self._given, self._windows
        if windows is None:
            yield code.constant(0), [given.x + (row + n) * given.depth * 4 for n in range(count)]
            return
        corners = [windows.corner(row + n) for n in range(count)]
        with code.loop(0, windows.down.taps) as y, code.loop(0, windows.across.taps) as x:
            yield y * windows.across.taps + x, [windows.pixel(at, y, x) for at in corners]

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
