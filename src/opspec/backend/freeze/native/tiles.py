"""The kernel of linear layers and convolutions: each place of the result times a packed weight.

It goes tile by tile. A tile is a few rows of the result, over the columns of a pair of panels.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from opspec.backend.freeze.native import sums
from opspec.backend.freeze.native.code import FIRST_CACHE, INTEGER, Code, Span, Value, Variable
from opspec.backend.freeze.native.formulas import Formula
from opspec.backend.freeze.native.machine import compiled, share_out
from opspec.backend.freeze.native.sums import ROWS
from opspec.backend.freeze.native.windows import Windows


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


class Block(NamedTuple):
    """Rows that meet one pair of panels after another."""

    start: Value
    stop: Value


def write(code: Code, stored: torch.dtype, activation: Formula | None, convolves: bool) -> None:
    def write_share(code: Code, thread: Value, threads: Value) -> None:
        given, pair = Arguments.of(code), 4 * code.lanes
        windows = Windows(code, given.x, code.record + 8 * len(given)) if convolves else None
        totals = code.reserve(code.vector, 4 * ROWS).cast("ptrtoint", INTEGER)

        def write_tile(block: Block, row: Value, column: Value, goes_on: Value) -> None:
            end = code.least(row + ROWS, block.stop)
            with code.loop(row, end) as n:  # by the time of `finish`, these are at hand
                offset = (n * given.width + column) * 4
                for line in range(0, 4 * pair, 64):
                    code.prefetch(given.out + offset + line, FIRST_CACHE)
                    with code.when(given.residual > 0):
                        code.prefetch(given.residual + offset + line, FIRST_CACHE)
            sum_tile(given, stored, block, row, column, goes_on, totals, windows)
            with code.loop(row, end) as n:
                own = totals + (n - row) * (4 * pair)
                code.along(
                    code.least(given.width - column, pair),
                    lambda span: finish(given, span, span.load(own), n, column, activation),
                )

        (start, stop), (first, last) = share(code, given, thread, threads)
        with code.loop(start, stop, given.block) as top, code.loop(first, last, pair) as column:
            block = Block(top, code.least(top + given.block, stop))
            with code.loop(*block, ROWS) as row:
                write_tile(block, row, column, column + pair < last)

    share_out(code, write_share)


def sum_tile(
    given: Arguments,
    stored: torch.dtype,
    block: Block,
    row: Value,
    column: Value,
    goes_on: Value,
    totals: Value,
    windows: Windows | None = None,
) -> None:
    """Leave a tile's sums at `totals`.

    If the thread `goes_on` to the next pair of panels, each of the block's tiles fetches a share of
    that. Otherwise a pair's first tile would wait for memory, and memory for the others.
    """
    code, size = row.code, 4 * row.code.lanes * stored.itemsize  # of a row of the pair
    length = given.depth * (windows.down.taps * windows.across.taps if windows else 1)
    panels = given.panels + column * length * stored.itemsize
    tiles = (block.stop - block.start + (ROWS - 1)) // ROWS
    pace = code.choose(goes_on & (tiles > 1), code.constant(size) // tiles, 0)
    ahead = length * (size + (row - block.start) // ROWS * pace)
    count, fetched = code.least(block.stop - row, ROWS), panels + code.choose(pace > 0, ahead, 0)
    settings = windows.record if windows else code.constant(0)
    tile = sums.Tile(
        given.x, row, count, given.depth, length, panels, totals, fetched, pace, settings
    )
    record = code.reserve(INTEGER, len(tile)).cast("ptrtoint", INTEGER)
    for index, value in enumerate(tile):
        code.store(record + 8 * index, value)
    code.call(compiled(sums.write, stored, windows is not None).address, record)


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
    given: Arguments,
    span: Span,
    total: Value,
    row: Value,
    column: Value,
    activation: Formula | None,
) -> None:
    """Store a vector of a row's sums from `column` on, with the bias, residual and activation."""
    offset = (row * given.width + column) * 4
    value = Variable(total + span.load(given.bias + column * 4))
    with total.code.when(given.residual > 0):
        value.increase(span.load(given.residual + offset))
    span.store(given.out + offset, activation(value.value) if activation else value.value)
