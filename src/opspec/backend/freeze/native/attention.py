"""Scaled dot-product attention of many queries, a block of queries and of keys at a time.

Each query has a lane of its own. Keys and values are then read as they lie, and the softmax needs
no sum across lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import ir
from torch import Tensor
from torch.nn import functional as F

from opspec.backend.freeze.native.code import FLOAT, INTEGER, WORD, Code, Value, Variable
from opspec.backend.freeze.native.formulas import exponential
from opspec.backend.freeze.native.machine import compiled, is_plain, share_out

_LEAST_QUERIES, _MOST_FEATURES, _KEYS_AT_ONCE = 16, 256, 64
_FEATURE_STEP = 8  # a multiple of a tile's rows


def native_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch's function, which also takes every case that the kernel does not suit."""
    mask = attn_mask
    options: dict[str, Any] = {"scale": scale, "enable_gqa": enable_gqa}
    given = query, key, value, mask, dropout_p, is_causal
    if not suits(*given, **options):
        return F.scaled_dot_product_attention(*given, **options)
    (batch, heads, queries, features), (_, key_heads, keys, width) = query.shape, value.shape
    out = query.new_empty(batch, queries, heads, width).transpose(1, 2)  # as torch lays it out
    factor = query.new_full((), features**-0.5 if scale is None else scale)
    numbers = [batch, heads, queries, keys, heads // key_heads, is_causal, factor.data_ptr()]
    for tensor in (out, query, key, value):
        numbers += tensor.data_ptr(), *tensor.stride()[:3]
    if mask is not None:
        numbers += mask.data_ptr(), *mask.expand(batch, heads, queries, keys).stride()
    kernel = compiled(_write, features, width, None if mask is None else mask.dtype)
    kernel(torch.get_num_threads(), *numbers)
    return out


def suits(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> bool:
    mask = attn_mask
    if dropout_p or (is_causal and mask is not None):
        return False
    for t in (query, key, value):
        is_float = t.dtype is torch.float32 and t.is_cpu and is_plain(t)
        if not (is_float and t.ndim == 4 and t.numel() and t.stride(3) == 1):
            return False
    if mask is not None:
        is_known = mask.dtype in (torch.bool, torch.float32) and 2 <= mask.ndim <= 4
        if not (is_known and mask.is_cpu and is_plain(mask)):
            return False
    (batch, heads, queries, features), (_, key_heads, keys, width) = query.shape, value.shape
    return (
        key.shape == (batch, key_heads, keys, features)
        and len(value) == batch
        and (heads % key_heads == 0 if enable_gqa else heads == key_heads)
        and queries >= _LEAST_QUERIES
        and max(features, width) <= _MOST_FEATURES
        and width % _FEATURE_STEP == 0
    )


def mask_score(entry: Value, dtype: torch.dtype) -> Value:
    """What the mask's entry at an address adds to a score."""
    code = entry.code
    if dtype is not torch.bool:
        return code.load(entry, FLOAT)
    is_hidden = code.load(entry, ir.IntType(8)).equals(0)
    return code.choose(is_hidden, code.constant(-math.inf, FLOAT), 0.0)


def _write(code: Code, features: int, width: int, mask_dtype: torch.dtype | None) -> None:
    def write_share(code: Code, thread: Value, threads: Value) -> None:
        batch, heads, queries, keys, group, is_causal, factor = code.arguments(7, 1)
        out, query, key, value = (code.arguments(4, 8 + 4 * n) for n in range(4))
        block = _Block(code, features, width)
        blocks = (queries + (block.size - 1)) // block.size
        with code.loop(thread, batch * heads * blocks, threads) as index:
            head, first = (
                (index // (heads * blocks), index // blocks % heads),
                index % blocks * block.size,
            )
            count, shared = code.least(queries - first, block.size), (head[0], head[1] // group)
            block.begin(query[0].element([*head, first], query[1:]), query[3], count, factor)
            seen = code.choose(is_causal > 0, code.least(keys, first + count), keys)
            with code.loop(0, seen, _KEYS_AT_ONCE) as start:
                length = code.least(seen - start, _KEYS_AT_ONCE)
                block.score(key[0].element([*shared, start], key[1:]), key[3], length)
                with code.when((is_causal > 0) & (start + length > first + 1)):
                    block.hide_later(start - first, length)
                if mask_dtype is not None:
                    mask, *strides = code.arguments(5, 24)
                    corner = mask.element([*head, first, start], strides, mask_dtype.itemsize)
                    block.add_mask(corner, strides[2:], mask_dtype, count, length)
                block.mix(value[0].element([*shared, start], value[1:]), value[3], length)
            block.store(out[0].element([*head, first], out[1:]), out[3], count)

    share_out(code, write_share)


class _Block:
    """`size` queries. Each of its tables has a row of that many floats for a feature or a key."""

    def __init__(self, code: Code, features: int, width: int) -> None:
        self._code, self._features, self._width = code, features, width
        self._rows, vectors = (8, 2) if code.registers >= 32 else (4, 3)  # a tile of sums
        self.size, self._lanes = vectors * code.lanes, range(0, vectors * code.lanes, code.lanes)
        self._queries, self._scores, self._sums = (
            code.reserve(code.vector, vectors * rows).cast("ptrtoint", INTEGER)
            for rows in (features, _KEYS_AT_ONCE, width)
        )
        self._tops, self._weights = ([Variable(code.floats(0)) for _ in self._lanes] for _ in "tw")

    def begin(self, first: Value, stride: Value, count: Value, factor: Value) -> None:
        code, scale = self._code, self._code.load(factor, FLOAT)
        with code.loop(0, self.size) as lane, code.loop(0, self._features) as feature:
            address = first + (code.least(lane, count - 1) * stride + feature) * 4
            code.store(self._at(self._queries, feature, lane), code.load(address, FLOAT) * scale)
        with code.loop(0, self._width) as feature:
            self._set(self._sums, feature, [code.floats(0) for _ in self._lanes])
        for top, weight in zip(self._tops, self._weights, strict=True):
            # The top is finite, so that a hidden key's weight is 0.
            top.value, weight.value = code.floats(torch.finfo(torch.float32).min), code.floats(0)

    def score(self, first: Value, stride: Value, length: Value) -> None:
        code = self._code
        with code.loop(0, length, self._rows) as row:
            keys = [first + code.least(row + n, length - 1) * stride * 4 for n in range(self._rows)]
            sums = self._tile(self._queries, self._features, lambda n, k: keys[n] + k * 4)
            for n, own in enumerate(sums):
                self._set(self._scores, row + n, own)

    def hide_later(self, first_key: Value, length: Value) -> None:
        """`first_key` counts from the block's first query."""
        code, hidden = self._code, self._code.floats(-math.inf)
        places = [Value(code, code.words(list(range(n, n + code.lanes)))) for n in self._lanes]
        with code.loop(0, length) as row:
            key = code.spread((first_key + row).cast("trunc", WORD))
            pairs = zip(places, self._get(self._scores, row), strict=True)
            self._set(self._scores, row, [code.choose(at < key, hidden, own) for at, own in pairs])

    def add_mask(
        self,
        corner: Value,
        strides: Sequence[Value],
        dtype: torch.dtype,
        count: Value,
        length: Value,
    ) -> None:
        code = self._code
        is_shared = strides[0].equals(0)  # by all the queries, as a mask of padding is
        with code.when(is_shared), code.loop(0, length) as row:
            entry = corner.element([row], strides[1:], dtype.itemsize)
            added = code.spread(mask_score(entry, dtype))
            self._set(self._scores, row, [own + added for own in self._get(self._scores, row)])
        lanes = code.choose(is_shared, code.constant(0), count)
        with code.loop(0, lanes) as lane, code.loop(0, length) as row:
            entry = corner.element([lane, row], strides, dtype.itemsize)
            score = self._at(self._scores, row, lane)
            code.store(score, code.load(score, FLOAT) + mask_score(entry, dtype))

    def mix(self, first: Value, stride: Value, length: Value) -> None:
        """Add the values by their weights. What came before shrinks where the top score rises."""
        code, earlier = self._code, [top.value for top in self._tops]
        with code.loop(0, length) as row:
            for top, score in zip(self._tops, self._get(self._scores, row), strict=True):
                top.value = code.choose(score > top.value, score, top.value)
        tops = [top.value for top in self._tops]
        shrinks = [exponential(old - new) for old, new in zip(earlier, tops, strict=True)]
        # A block is summed by itself: one long sum of small terms would lose their last digits.
        totals = [Variable(code.floats(0)) for _ in self._lanes]
        with code.loop(0, length) as row:
            pairs = zip(self._get(self._scores, row), tops, strict=True)
            weights = [exponential(score - top) for score, top in pairs]
            self._set(self._scores, row, weights)
            for total, more in zip(totals, weights, strict=True):
                total.increase(more)
        for weight, shrink, total in zip(self._weights, shrinks, totals, strict=True):
            weight.value = code.multiply_add(weight.value, shrink, total.value)
        with code.loop(0, self._width, self._rows) as row:
            sums = self._tile(self._scores, length, lambda n, k: first + (k * stride + row + n) * 4)
            for n, own in enumerate(sums):
                before = self._get(self._sums, row + n)
                self._set(self._sums, row + n, list(map(code.multiply_add, before, shrinks, own)))

    def store(self, first: Value, stride: Value, count: Value) -> None:
        code = self._code
        # As in torch, a query that sees no key gets zeros.
        shares = [code.choose(w.value.equals(0), w.value, 1 / w.value) for w in self._weights]
        with code.loop(0, self._width) as row:
            self._set(
                self._sums,
                row,
                [a * b for a, b in zip(self._get(self._sums, row), shares, strict=True)],
            )
        with code.loop(0, count) as lane, code.loop(0, self._width) as row:
            code.store(
                first + (lane * stride + row) * 4, code.load(self._at(self._sums, row, lane), FLOAT)
            )

    def _tile(
        self, table: Value, depth: Value | int, address: Callable[[int, Value], Value]
    ) -> list[list[Value]]:
        """For each `n`, the sum of each row `k` of the table times the float at `address(n, k)`."""
        code = self._code
        sums = [[Variable(code.floats(0)) for _ in self._lanes] for _ in range(self._rows)]
        with code.loop(0, depth) as k:
            vectors = self._get(table, k)
            for n, own in enumerate(sums):
                factor = code.spread(code.load(address(n, k), FLOAT))
                for total, vector in zip(own, vectors, strict=True):
                    total.value = code.multiply_add(factor, vector, total.value)
        return [[total.value for total in own] for own in sums]

    def _at(self, table: Value, row: Value, lane: Value | int) -> Value:
        return table + (row * self.size + lane) * 4

    def _get(self, table: Value, row: Value) -> list[Value]:
        return [self._code.load(self._at(table, row, n), self._code.vector) for n in self._lanes]

    def _set(self, table: Value, row: Value, vectors: Sequence[Value]) -> None:
        for lane, vector in zip(self._lanes, vectors, strict=True):
            self._code.store(self._at(table, row, lane), vector)
