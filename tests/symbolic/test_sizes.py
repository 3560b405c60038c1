"""Symbolic sizes against Python's own integers."""

import itertools
import operator
import random

import pytest

from opspec.symbolic.condition import above, as_range, at_least, equal, negate
from opspec.symbolic.show import as_python, show
from opspec.symbolic.size import Symbol, bounds, maximum, minimum, substitute

H, W = Symbol("H"), Symbol("W", 4)
POINTS = list(itertools.product((1, 2, 3, 7, 12, 33), (1, 2, 5, 9)))


def formula(draw, depth):
    """A random function of two sizes, which works on symbols and on numbers."""
    if depth == 0:
        number = draw.randint(1, 9)
        return draw.choice([lambda h, w: h, lambda h, w: w, lambda h, w: number])
    a, b, divisor = formula(draw, depth - 1), formula(draw, depth - 1), draw.randint(1, 6)
    binary = draw.choice([operator.add, operator.sub, operator.mul, maximum, minimum])
    return draw.choice(
        [
            lambda h, w: binary(a(h, w), b(h, w)),
            lambda h, w: binary(a(h, w), b(h, w)),
            lambda h, w: a(h, w) // divisor,
            lambda h, w: a(h, w) % divisor,
            lambda h, w: a(h, w) // (h + divisor),
        ]
    )


def test_arithmetic_bounds_and_printing_agree_with_integers():
    draw = random.Random(0)
    for _ in range(600):
        function = formula(draw, 3)
        size = function(H.size, W.size)
        low, high = bounds(size)
        for h, w in POINTS:
            expected, names = function(h, w), {"H": h, "W": 4 * w}
            assert substitute(size, {H: h, W: w}) == expected, show(size)
            assert low <= expected <= high
            assert eval(as_python(size, {"H": "H", "W": "W"}), names) == expected
            assert eval(show(size), names) == expected


@pytest.mark.parametrize(
    ("symbolic", "native"), [(equal, operator.eq), (at_least, operator.ge), (above, operator.gt)]
)
def test_comparisons_agree_with_integers(symbolic, native):
    draw = random.Random(1)
    for _ in range(500):
        a, b = formula(draw, 2), formula(draw, 2)
        truth = symbolic(a(H.size, W.size), b(H.size, W.size))
        span = None if isinstance(truth, bool) else as_range(truth)
        for h, w in POINTS:
            expected = native(a(h, w), b(h, w))
            assert substitute(truth, {H: h, W: w}) is expected
            assert substitute(negate(truth), {H: h, W: w}) is not expected
            assert eval(show(truth), {"H": h, "W": 4 * w}) is expected
            if span:
                assert (span[1] <= {H: h, W: w}[span[0]] <= span[2]) is expected


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (H.size // 2 // 2, "H // 4"),
        (((H.size - 1) // 2 + 1 - 1) // 2 + 1, "(H + 3) // 4"),
        (2 * W.size, "W / 2"),
        (Symbol("H", 16).size * Symbol("W", 16).size + 1, "(H / 16) * (W / 16) + 1"),
        (4 * Symbol("H", 16).size * Symbol("W", 16).size, "(H / 8) * (W / 8)"),
        ((H.size * H.size + H.size) // H.size, "H + 1"),
    ],
)
def test_sizes_print_simply(size, text):
    assert show(size) == text
