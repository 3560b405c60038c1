"""A linear layer in float32, whose weight takes 16 bits if that holds every one of its values.

A product with few rows takes as long as reading the weight does, so half the bytes are half the
time. The weight lies in panels of two vectors' columns, each read from start to end.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from llvmlite import ir
from torch import Tensor
from torch.nn import functional as F

from opspec.backend.freeze.layers import Layer
from opspec.backend.freeze.native.code import FLOAT, POINTER, WORD, Code, Span, Value, Variable
from opspec.backend.freeze.native.machine import Processor, compiled, is_plain, processor, share_out
from opspec.backend.freeze.native.memory import lasting_copy
from opspec.backend.freeze.native.program import THREADS, Program

_TILE_ROWS = 6  # with two vectors each, these fill the 16 registers of AVX2
_BLOCK_BYTES = 256 << 10  # this much of the input stays in the second cache while panels go by
_AHEAD = 2048  # bytes between a panel's prefetch and its use
_CHECKED_ROWS = 128  # at a time: they stay in the cache, and the first usually tell
_LEAST_SHARED = 1 << 16  # multiply-adds; less is done before a second thread wakes
_FIRST_CACHE, _SECOND_CACHE = 3, 2  # as LLVM numbers them
_Fetch = tuple[Value, Value]  # an address, and the bytes that it moves by with each feature
_PRODUCTS: weakref.WeakValueDictionary[tuple[int, ...], Product] = weakref.WeakValueDictionary()


class Product:
    """`F.linear(x, weight, bias)` for float32 on the CPU."""

    def __init__(self, weight: Tensor, bias: Tensor | None, cpu: Processor) -> None:
        self.width, self.depth = weight.shape
        self.sources: list[weakref.ref[Tensor]] = []
        stored, spare = _narrowest(weight, cpu), -self.width % (4 * cpu.lanes)
        stored = F.pad(stored, (0, 0, 0, spare)) if spare else stored
        panels = stored.reshape(-1, 2, cpu.lanes, self.depth)
        # A word holds two bfloat16, which a shift and a mask part into two vectors.
        order = (0, 3, 2, 1) if stored.dtype is torch.bfloat16 else (0, 3, 1, 2)
        self.panels = lasting_copy(panels.permute(order))
        self.bias = weight.new_zeros(self.width + spare)
        if bias is not None:
            self.bias[: self.width] = bias
        self.kernel = compiled(_write, stored.dtype, cpu.registers)
        block = _TILE_ROWS * max(1, _BLOCK_BYTES // (4 * self.depth * _TILE_ROWS))
        self._fixed = self.panels.data_ptr(), self.bias.data_ptr(), self.width, self.depth, block

    def __call__(self, x: Tensor) -> Tensor:
        *leading, depth = x.shape
        fits = depth == self.depth and x.dtype is torch.float32 and x.is_cpu
        if not (fits and is_plain(x)):
            return F.linear(x, self._unpacked(), self.bias[: self.width])
        x = x.contiguous().resolve_neg()
        out = x.new_empty((*leading, self.width))
        settings = self._settings(x.numel() // depth, torch.get_num_threads())
        self.kernel(x.data_ptr(), out.data_ptr(), *settings)
        return out

    def add_to(self, program: Program, out: Tensor, x: Tensor) -> None:
        """Both tensors are contiguous."""
        program.hold(self)
        program.append(self.kernel, x, out, *self._settings(x.numel() // self.depth, THREADS))

    def _unpacked(self) -> Tensor:
        order = (0, 3, 2, 1) if self.panels.dtype is torch.bfloat16 else (0, 2, 3, 1)
        return self.panels.permute(order).reshape(-1, self.depth)[: self.width].float()

    def _settings(self, rows: int, threads: Any) -> tuple[Any, ...]:
        is_small = rows * self.width * self.depth < _LEAST_SHARED
        return rows, *self._fixed, 1 if is_small else threads


def product_of(layer: Layer) -> Product | None:
    """The layer's product, if it can have one. A model's passes and steps all get the same."""
    weight, cpu = layer.weight, processor()
    is_float = weight.dtype is torch.float32 and weight.is_cpu and weight.numel()
    if not (layer.function is F.linear and is_float and cpu):
        return None
    key = tuple(map(id, layer.sources))
    product = _PRODUCTS.get(key)
    if product is None or any(source() is None for source in product.sources):  # an id is reused
        product = _PRODUCTS[key] = Product(weight, layer.bias, cpu)
        product.sources = [weakref.ref(tensor) for tensor in layer.sources if tensor is not None]
    return product


def _narrowest(weight: Tensor, cpu: Processor) -> Tensor:
    for dtype in [torch.bfloat16, torch.float16] if cpu.widens_float16 else [torch.bfloat16]:
        if all(part.to(dtype).float().equal(part) for part in weight.split(_CHECKED_ROWS)):
            return weight.to(dtype)
    return weight


def _write(code: Code, stored: torch.dtype, registers: int) -> None:
    def write_share(code: Code, thread: Value, threads: Value) -> None:
        tiles = _Tiles(code, stored, registers)
        pair, rows = 4 * code.lanes, tiles.rows
        pairs = (tiles.width + (pair - 1)) // pair
        first, last = (pairs * n // threads * pair for n in (thread, thread + 1))
        with code.loop(0, rows, tiles.block) as top, code.loop(first, last, pair) as column:
            bottom = code.least(top + tiles.block, rows)
            with code.loop(top, bottom, _TILE_ROWS) as row:
                fetch = tiles.next_pair(column, column + pair < last, row - top, bottom - top)
                left = code.least(bottom - row, _TILE_ROWS)
                for count in range(1, _TILE_ROWS + 1):
                    with code.when(left.equals(count)):
                        tiles.write_pair(row, count, column, fetch)

    share_out(code, 9, write_share)


class _Tiles:
    """Writes the sums of a few rows with a panel or two, which stay in registers to the end."""

    def __init__(self, code: Code, stored: torch.dtype, registers: int) -> None:
        self._code, self._stored, self._registers = code, stored, registers
        self._x, self._out, self.rows, self._panels, self._bias = code.arguments(5)
        self.width, self._depth, self.block = code.arguments(3, 5)

    def next_pair(self, column: Value, exists: Value, row: Value, rows: Value) -> _Fetch:
        """A tile's share of the next pair of panels, which is fetched while the sums go on.

        Without this, a pair's first tile would wait for memory, and memory for the others.
        """
        code, size = self._code, 4 * self._code.lanes * self._stored.itemsize
        start = self._panels + column * self._depth * self._stored.itemsize
        tiles = (rows + (_TILE_ROWS - 1)) // _TILE_ROWS
        pace = code.choose(exists & (tiles > 1), code.constant(size) // tiles, 0)
        return start + code.choose(
            pace > 0, self._depth * (size + row // _TILE_ROWS * pace), 0
        ), pace

    def write_pair(self, row: Value, count: int, column: Value, fetch: _Fetch) -> None:
        code, panel = self._code, 2 * self._code.lanes
        if 4 * count + 5 <= self._registers:  # the sums, four of weights and one of the input
            self._write_tile(row, count, [column, column + panel], fetch)
        else:
            with code.loop(column, column + 2 * panel, panel) as own:
                self._write_tile(row, count, [own], fetch)

    def _write_tile(self, row: Value, count: int, panels: list[Value], fetch: _Fetch) -> None:
        code, size = self._code, self._stored.itemsize
        columns = [start + lane for start in panels for lane in (0, code.lanes)]
        inputs = [self._x + (row + n) * self._depth * 4 for n in range(count)]
        sums = [[Variable(code.floats(0)) for _ in columns] for _ in inputs]
        starts = [self._panels + column * self._depth * size for column in panels]
        with code.loop(0, self._depth) as k:
            weights = [w for at in starts for w in self._widened(at + k * (2 * code.lanes * size))]
            for line in range(0, 2 * code.lanes * size, 64):
                self._prefetch(fetch[0] + k * fetch[1] + line, _SECOND_CACHE)
            for address, own in zip(inputs, sums, strict=True):
                feature = code.spread(code.load(address + k * 4, FLOAT))
                for total, weight in zip(own, weights, strict=True):
                    total.value = code.multiply_add(feature, weight, total.value)
        for index, column in enumerate(columns):
            bias, left = Span(column).load(self._bias), self.width - column
            for is_whole in (True, False):  # a masked store is slow on some processors
                with code.when(left >= code.lanes if is_whole else left < code.lanes):
                    span = Span(column, None if is_whole else left)
                    for n, own in enumerate(sums):
                        span.store(self._out + (row + n) * self.width * 4, own[index].value + bias)

    def _prefetch(self, address: Value, cache: int) -> None:
        hints = [self._code.constant(n, WORD) for n in (0, cache, 1)]  # to read it, as data
        self._code.intrinsic("prefetch.p0", None, address.cast("inttoptr", POINTER), *hints)

    def _widened(self, address: Value) -> list[Value]:
        """One row of a panel, as two vectors of float32."""
        code, size = self._code, self._stored.itemsize * self._code.lanes
        for line in range(0, 2 * size, 64):
            self._prefetch(address + (_AHEAD + line), _FIRST_CACHE)
        if self._stored is torch.bfloat16:
            words = code.load(address, code.words)
            return [half.cast("bitcast", code.vector) for half in (words << 16, words & -65536)]
        if self._stored is torch.float32:
            return [code.load(address + offset, code.vector) for offset in (0, size)]
        halves: Any = ir.VectorType(ir.HalfType(), code.lanes)
        return [code.load(address + at, halves).cast("fpext", code.vector) for at in (0, size)]
