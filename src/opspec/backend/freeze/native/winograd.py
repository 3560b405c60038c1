"""The kernel of a 3 x 3 convolution by Winograd's method, with 4 multiplications in place of 9.

A window of 4 x 4 pixels gives a square of 2 x 2 results. Sums and differences of its pixels make 16
terms, each term meets a weight of its own, and sums and differences of the products are the
results. This smallest form of the method rounds no worse than the plain sum does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from opspec.backend.freeze.native import tiles
from opspec.backend.freeze.native.code import Code, Span, Value, Variable
from opspec.backend.freeze.native.formulas import Formula
from opspec.backend.freeze.native.machine import share_out
from opspec.backend.freeze.native.sums import ROWS
from opspec.backend.freeze.native.windows import Windows

TERMS = 16
_BLOCK = 9 * ROWS  # windows at a time: their terms and products stay in the second cache
_LINE = 16  # floats; a gap of one line keeps the terms from sharing a set of the cache
_OWN = 3  # arguments, which come between the product's and the windows'


def weight_rows(weight: Tensor, lanes: int) -> Tensor:
    """A plain matrix: for each pair of panels in turn, its weights for each term."""
    mix = weight.new_tensor([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]).double() / 2
    terms = (torch.kron(mix, mix) @ weight.double().reshape(-1, 9).T).float()
    terms = F.pad(terms.view(TERMS, *weight.shape[:2]), (0, 0, 0, -len(weight) % (4 * lanes)))
    return torch.unflatten(terms, 1, (-1, 4 * lanes)).transpose(0, 1).flatten(0, 2)


def scratch_length(depth: int, lanes: int) -> int:
    """The floats that one thread works in. It leaves NaN in the first if a result is not finite."""
    return _LINE + TERMS * (_BLOCK * (depth + 4 * lanes) + 2 * _LINE)


def write(code: Code, stored: torch.dtype, activation: Formula | None) -> None:
    """Its `rows` are windows. Its own arguments are its scratch memory and the result's sides."""

    def write_share(code: Code, thread: Value, threads: Value) -> None:
        given, pair = tiles.Arguments.of(code), 4 * code.lanes
        block = _Block(code, given, thread, activation)
        (start, stop), (first, last) = tiles.share(code, given, thread, threads)
        with code.loop(start, stop, _BLOCK) as top:
            count = code.least(stop - top, _BLOCK)
            with code.loop(0, count) as n:
                block.take_window(n, top + n)
            with code.loop(first, last, pair) as column:
                block.multiply(stored, count, column, column + pair < last)
                with code.loop(0, count) as n:
                    block.store_square(n, top + n, column)
        block.report()

    share_out(code, write_share)


class _Block:
    """Its tables are `terms[term, window, channel]` and `products[term, window, column]`."""

    def __init__(
        self, code: Code, given: tiles.Arguments, thread: Value, activation: Formula | None
    ) -> None:
        self._code, self._given, self._activation = code, given, activation
        scratch, *self._sides = code.arguments(_OWN, len(given))
        self._windows = Windows(code, given.x, code.record + 8 * (len(given) + _OWN))
        self._start = scratch + thread * scratch_length(given.depth, code.lanes) * 4
        self._flaws = Variable(code.floats(0))

    def take_window(self, n: Value, place: Value) -> None:
        corner = self._windows.corner(place)
        pixels = [self._windows.pixel(corner, *tap) for tap in product(range(4), repeat=2)]

        def write_vector(span: Span) -> None:
            for term, value in enumerate(_both_ways(_into_terms, list(map(span.load, pixels)))):
                span.store(self._terms(term, n), value)

        self._code.along(self._given.depth, write_vector)

    def multiply(self, stored: torch.dtype, count: Value, column: Value, goes_on: Value) -> None:
        code, pair = self._code, 4 * self._code.lanes
        block = tiles.Block(code.constant(0), count)
        with code.loop(0, TERMS) as term, code.loop(*block, ROWS) as row:
            given, at = self._given._replace(x=self._terms(term, 0)), column * TERMS + term * pair
            has_next = goes_on | (term < TERMS - 1)
            tiles.sum_tile(given, stored, block, row, at, has_next, self._products(term, row))

    def store_square(self, n: Value, place: Value, column: Value) -> None:
        code, given, (height, width) = self._code, self._given, self._sides
        image, top, left = self._windows.corner(place)
        top, left = top + self._windows.down.padding, left + self._windows.across.padding

        def write_vector(span: Span) -> None:
            products = [span.load(self._products(term, n)) for term in range(TERMS)]
            results = _both_ways(_into_results, products)
            for (y, x), result in zip(product(range(2), repeat=2), results, strict=True):
                with code.when((top + y < height) & (left + x < width)):
                    self._flaws.value = code.multiply_add(result, 0, self._flaws.value)
                    row = (image * height + top + y) * width + left + x
                    tiles.finish(given, span, result, row, column, self._activation)

        code.along(code.least(given.width - column, 4 * code.lanes), write_vector)

    def report(self) -> None:
        self._code.store(self._start, self._code.total(self._flaws.value))

    def _terms(self, term: Value | int, n: Value | int) -> Value:
        depth: Value = self._given.depth
        return self._start + (_LINE + (depth * _BLOCK + _LINE) * term + depth * n) * 4

    def _products(self, term: Value | int, n: Value) -> Value:
        pair = 4 * self._code.lanes
        return self._terms(TERMS, 0) + (n * pair + term * (pair * _BLOCK + _LINE)) * 4


def _into_terms(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a - c, b + c, c - b, b - d]


def _into_results(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a + b + c, b - c - d]


def _both_ways(change: Callable[..., list[Value]], square: Sequence[Value]) -> list[Value]:
    """`change` along each column and then each row of 4 x 4 values."""
    columns = [change(*square[n::4]) for n in range(4)]
    return [value for row in zip(*columns, strict=True) for value in change(*row)]
