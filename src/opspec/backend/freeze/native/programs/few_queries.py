"""Scaled dot-product attention of a few queries, over keys whose number changes with each call."""

from __future__ import annotations

import torch
from attrs import frozen
from torch import Tensor

from opspec.backend.freeze.native.attention import mask_score
from opspec.backend.freeze.native.code import FLOAT, INTEGER, Code, Span, Value, Variable
from opspec.backend.freeze.native.formulas import exponential
from opspec.backend.freeze.native.machine import compiled, share_out
from opspec.backend.freeze.native.programs.program import THREADS, MismatchError, Program

_MOST_QUERIES, _MOST_FEATURES = 16, 256  # past these, torch's kernel is the faster
_KEYS_AT_ONCE = 64
_OWN, _GIVEN = 8, 14  # arguments: those that the program knows, and those that its caller gives


@frozen
class Form:
    """All that stays the same from call to call. `rows` is the batch, the heads and the queries."""

    rows: tuple[int, ...]
    key_heads: int
    features: tuple[int, int]  # of a key, and of a value
    mask_dtype: torch.dtype | None

    def add_to(self, program: Program, out: Tensor, query: Tensor, scale: float | None) -> None:
        """The query and the result are contiguous."""
        scale = query.shape[3] ** -0.5 if scale is None else scale
        factor = program.constant(torch.tensor(scale, dtype=torch.float32, device="cpu"))
        sizes = *self.rows, self.rows[1] // self.key_heads
        kernel = compiled(_write, *self.features, self.mask_dtype)
        program.append(kernel, THREADS, out, factor, query, *sizes, *program.registers(_GIVEN))

    def registers(self, key: Tensor, value: Tensor, mask: Tensor | None) -> list[int]:
        """The number of keys, and then each tensor's address and strides."""
        numbers = [length := key.shape[-2]]
        for tensor, features in zip((key, value), self.features, strict=True):
            *strides, step = tensor.stride()
            fits = tensor.shape == (self.rows[0], self.key_heads, length, features) and step == 1
            if not (fits and tensor.dtype is torch.float32 and tensor.is_cpu):
                raise MismatchError
            numbers += tensor.data_ptr(), *strides
        if mask is None:
            return [*numbers, 0, 0, 0, 0, 0]
        if mask.dtype is not self.mask_dtype or not mask.is_cpu:
            raise MismatchError
        return [*numbers, mask.data_ptr(), *mask.expand(*self.rows, length).stride()]


def form_of(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Form | None:
    """`None` for a call that this kernel does not suit."""
    if {query.ndim, key.ndim, value.ndim} != {4} or query.shape[1] % key.shape[1]:
        return None
    features, mask_dtype = (query.shape[3], value.shape[3]), None if mask is None else mask.dtype
    if query.shape[2] > _MOST_QUERIES or max(features) > _MOST_FEATURES:
        return None
    form = Form(tuple(query.shape[:3]), key.shape[1], features, mask_dtype)
    try:
        form.registers(key, value, mask)
    except MismatchError:
        return None
    return form if mask_dtype in (None, torch.bool, torch.float32) else None


def _write(code: Code, features: int, value_features: int, mask_dtype: torch.dtype | None) -> None:
    def write_share(code: Code, thread: Value, threads: Value) -> None:
        out, factor, query, batch, heads, queries, group, length = code.arguments(_OWN, 1)
        keys, values, mask = (code.arguments(n, _OWN + at) for at, n in ((1, 4), (5, 4), (9, 5)))
        rows = batch * heads * queries
        with code.loop(rows * thread // threads, rows * (thread + 1) // threads) as row:
            place = row // (heads * queries), row // queries % heads, row % queries
            shared = place[0], place[1] // group
            own, scale = query + row * (4 * features), code.load(factor, FLOAT)
            asked = [span.load(own) for span in _spans(code, features)]

            def score(index: Value) -> Value:
                key, total = keys[0].element([*shared, index], keys[1:]), code.floats(0)
                for span, part in zip(_spans(code, features), asked, strict=True):
                    total = code.multiply_add(span.load(key), part, total)
                found = code.total(total) * scale
                if mask_dtype is None:
                    return found
                entry = mask[0].element([*place, index], mask[1:], mask_dtype.itemsize)
                return found + mask_score(entry, mask_dtype)

            mix = _Mix(code, value_features)
            with code.loop(0, length, _KEYS_AT_ONCE) as first:
                count = code.least(length - first, _KEYS_AT_ONCE)
                with code.loop(0, count) as index:
                    mix.take_score(index, score(first + index))
                mix.take_values(count, values[0].element([*shared, first], values[1:]), values[3])
            mix.store(out + row * (4 * value_features))

    share_out(code, write_share)


class _Mix:
    """A softmax's mix of values, a block at a time. What came before shrinks when the top rises."""

    def __init__(self, code: Code, features: int) -> None:
        self._code, self._spans = code, _spans(code, features)
        self._scores = code.reserve(FLOAT, _KEYS_AT_ONCE).cast("ptrtoint", INTEGER)
        lowest = torch.finfo(torch.float32).min  # finite, so that a hidden key's weight is 0
        self._top, self._earlier_top = (Variable(code.constant(lowest, FLOAT)) for _ in range(2))
        self._weight, *self._sums = (Variable(code.floats(0)) for _ in range(len(self._spans) + 1))

    def take_score(self, index: Value, score: Value) -> None:
        self._code.store(self._scores + index * 4, score)
        self._top.value = self._code.choose(score > self._top.value, score, self._top.value)

    def take_values(self, count: Value, first: Value, stride: Value) -> None:
        code, top = self._code, self._code.spread(self._top.value)
        shrink = exponential(code.spread(self._earlier_top.value) - top)
        self._earlier_top.value = self._top.value
        # A block is summed by itself: one long sum of small terms would lose their last digits.
        earlier = [total.value for total in (self._weight, *self._sums)]
        for total in (self._weight, *self._sums):
            total.value = code.floats(0)

        def weigh(span: Span) -> None:
            weights = span.inside(exponential(span.load(self._scores) - top))
            span.store(self._scores, weights)
            self._weight.increase(weights)

        code.along(count, weigh)
        with code.loop(0, count) as index:
            weight = code.spread(code.load(self._scores + index * 4, FLOAT))
            value = first.element([index], [stride])
            for span, total in zip(self._spans, self._sums, strict=True):
                total.value = code.multiply_add(span.load(value), weight, total.value)
        for total, before in zip((self._weight, *self._sums), earlier, strict=True):
            total.value = code.multiply_add(before, shrink, total.value)

    def store(self, out: Value) -> None:
        code, weight = self._code, self._code.total(self._weight.value)
        # As in torch, a query that sees no key gets zeros.
        divisor = code.spread(code.choose(weight.equals(0), code.constant(1, FLOAT), weight))
        for span, total in zip(self._spans, self._sums, strict=True):
            span.store(out, total.value / divisor)


def _spans(code: Code, length: int) -> list[Span]:
    return [
        Span(code.constant(at), code.constant(length - at) if length - at < code.lanes else None)
        for at in range(0, length, code.lanes)
    ]
