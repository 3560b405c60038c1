"""Sizes print as products where that is no longer, and the text means the same."""

import random
from fractions import Fraction
from math import prod

import pytest

import opspec
from opspec.symbolic.show import as_python, show
from opspec.symbolic.show.meaning import same_meaning
from opspec.symbolic.size import Symbol, maximum, substitute

H, W, T = (Symbol(name).size for name in "HWT")
h, w = (Symbol(name, 4).size for name in "HW")


@pytest.mark.parametrize(
    ("size", "text"),
    [
        ((H - 2) * (W - 2), "(H - 2) * (W - 2)"),
        (16 * (H - 2) * (W - 2), "16 * (H - 2) * (W - 2)"),
        ((H // 2 - 1) * (W // 2 - 1), "(H // 2 - 1) * (W // 2 - 1)"),
        ((2 * H + 1) * (W - 3) * T, "(2 * H + 1) * T * (W - 3)"),
        ((H - 2) * (W - 2) + 1, "(H - 2) * (W - 2) + 1"),
        (8 * (H - 2) * (H - 4), "8 * (H - 2) * (H - 4)"),
        (8 * (H - 2) ** 3, "8 * (H - 2) * (H - 2) * (H - 2)"),
        ((H * W + 1) * (T - 1), "(H * W + 1) * (T - 1)"),
        ((10 - H) * (W + 2), "(10 - H) * (W + 2)"),
        ((h - 1) * (w - 1), "(H / 4 - 1) * (W / 4 - 1)"),
        ((4 * h - 2) * (4 * w - 2), "(H - 2) * (W - 2)"),
        (2 * H + 2, "2 * H + 2"),
        (H * W + 1, "H * W + 1"),
    ],
)
def test_a_size_is_printed_as_people_write_it(size, text):
    assert show(size) == text


def _random_size(rng, leaves, depth):
    if depth == 0:
        return rng.choice([1, 1, 1, 2, 3, -1]) * rng.choice(leaves) + rng.randint(-4, 4)
    a, b = (_random_size(rng, leaves, rng.randrange(depth)) for _ in "ab")
    number = rng.choice([2, 3, 4, 16, -2])
    products = [a * b, a * b, a * b * number, a * b + number]
    return rng.choice([*products, a + b, a // abs(number), maximum(a, b)])


def test_the_text_gives_the_same_numbers_and_is_never_longer():
    rng, shortened = random.Random(0), 0
    for _ in range(1000):
        symbols = [Symbol(name, rng.choice([1, 1, 2, 12])) for name in "HWT"]
        size = _random_size(rng, [symbol.size for symbol in symbols], 3)
        text, expanded = show(size), as_python(size, {name: name for name in "HWT"})
        values = {symbol: rng.randint(1, 10**6) for symbol in symbols}
        env = {symbol.name: Fraction(symbol.step * value) for symbol, value in values.items()}
        assert eval(text, env) == substitute(size, values), text
        assert len(text) <= len(expanded)
        shortened += ") * (" in text and len(text) < len(expanded) - 8
    assert shortened > 200


def test_a_large_formula_is_not_searched_for_factors():
    assert "(" not in show(prod(Symbol(name).size + 1 for name in "ABCDEFGH"))


def test_a_deep_formula_is_not_printed_once_for_each_spelling():
    size = H
    for _ in range(45):
        size = 4 * maximum(size, W * W) + 4
    assert show(size).count("max") == 45


def test_a_plan_gives_factored_shapes():
    plan = opspec.resolve("x[B, 3, H, W] -> out\nconv(16, 3)\nflatten()")
    assert plan.output_shapes == {"out": ("B", "16 * (H - 2) * (W - 2)")}
    assert "16 * (H - 2) * (W - 2)" in str(plan.summary())


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("[B, H * W + 4 - 2 * H - 2 * W]", "[B, (H - 2) * (W - 2)]", True),
        ("[B, H * W + 4 - 2 * H - 2 * W]", "[B, (H - 2) * (W - 1)]", False),
        ("4 * (H / 2 - 1) * (W / 2 - 1)", "(H - 2) * (W - 2)", True),
        ("2 * (H // 2)", "H", False),
        ("[B, 4]", "[B, 4, 1]", False),
        ("[B, 4", "[B, 4]", False),
        ("None", "4", False),
        ("1 // 0", "4", False),
    ],
)
def test_an_example_may_spell_a_formula_in_any_way(first, second, same):
    assert same_meaning(first, second) is same
