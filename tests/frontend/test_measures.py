"""Run-time sizes and `h.shape[i]` as arguments."""

import pytest
import torch
from torch.nn import functional as F

import opspec

IMAGE = "x[B, 4, H, W] -> out\n"
TOKENS = IMAGE + 'h = rearrange("b c h w -> b (h w) c")\n'
SAMPLES = [(torch.randn(*shape),) for shape in [(2, 4, 6, 4), (1, 4, 2, 10), (3, 4, 4, 4)]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TOKENS + 'rearrange("b (h w) c -> b c h w", h=H)', lambda x: x),
        (TOKENS + 'rearrange("b (h w) c -> b c h w") + x', lambda x: 2 * x),
        (IMAGE + "flatten()\nreshape(4) + x", lambda x: 2 * x),
        (IMAGE + "flatten()\nreshape(4, x.shape[3], x.shape[2])", lambda x: x.reshape(x.mT.shape)),
        (
            IMAGE + "def fold(t):\n    reshape(8, H / 2, W)\nflatten()\nfold()",
            lambda x: x.reshape(len(x), 8, -1, x.shape[3]),
        ),
        (
            IMAGE + "def same(t):\n    b, c, h, w = t.shape\n    flatten()\n"
            "    reshape(c, h, w)\nfor _ in range(3):\n    same()",
            lambda x: x,
        ),
        (
            IMAGE + "max_pool(2)\nupsample(size=x.shape[2:])",
            lambda x: F.interpolate(F.max_pool2d(x, 2), x.shape[2:]),
        ),
        (IMAGE + "x[:, :, : ceil(H / 3)]", lambda x: x[:, :, : -(-x.shape[2] // 3)]),
        (IMAGE + "x / sqrt(x.shape[1]) * W", lambda x: x / 2 * x.shape[3]),
        (IMAGE + "x / H - W", lambda x: x / x.shape[2] - x.shape[3]),
    ],
)
def test_sizes_reach_the_model(text, expected, everywhere):
    everywhere(opspec.network(text), expected, SAMPLES)


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("x[B, T, 8] -> out\nlinear(4 * x.shape[-1])", [(32, 8)]),
        ("x[B, 6] -> out\nlinear(int(x.shape[1] * 0.75))", [(4, 6)]),
        (
            "x[B, 3] -> out[B, 12]\nh = linear()\nconcat(h, linear(h, 2 * h.shape[1]))",
            [(4, 3), (8, 4)],
        ),
        ("x[B, ?] -> out[B, 10]\nlinear(x.shape[1] + 3)", [(10, 7)]),
        ("x[B, 3] -> out[B, 9]\nh = linear()\nscale(h.shape[1] ** -0.5)", [(9, 3)]),
    ],
)
def test_a_shape_may_set_a_width_in_both_directions(text, shapes):
    weights = opspec.resolve(text).weights
    assert [w.shape for key, w in weights.items() if key.endswith("weight")] == shapes


def test_a_float_waits_for_its_size():
    plan = opspec.resolve("x[B, 3] -> out[B, 16]\nh = linear()\nscale(h.shape[1] ** -0.5)")
    assert plan.nodes[1].args["factor"] == 0.25


@pytest.mark.parametrize(
    ("text", "conditions"),
    [
        ("x[B, T, 4], y[B, S, 4] -> out\nx + y[:, :T]", ("S >= T",)),
        (IMAGE + "reshape(8, H / 2, W)", ("H % 2 == 0",)),
        (IMAGE + "upsample(size=(H - 3, W))", ("H >= 4",)),
    ],
)
def test_what_a_size_needs_is_a_condition(text, conditions):
    assert opspec.resolve(text).conditions == conditions


def test_a_fixed_size_takes_its_place():
    plan = opspec.resolve(TOKENS + 'rearrange("b (h w) c -> b c h w", h=H)').at(H=3)
    assert plan.output_shapes == {"out": ("B", 4, 3, "W")}


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("linear(H)", "E_CONSTRAINT", "are known only at run time"),
        ("scale(H ** 0.5)", "E_CONSTRAINT", "needs a fixed number"),
        ("linear(x.shape[4])", "E_CONSTRAINT", "there is no `x.shape[4]`"),
        ("a, b = x.shape\nlinear(b)", "E_CONSTRAINT", "as if the tensor had 2 axes"),
        ("linear(x.shape[1] / 3)", "E_CONSTRAINT", "must be a whole number"),
        ("linear(x.shape[1] - 4)", "E_CONSTRAINT", "at least 1"),
        ("linear(3 // (x.shape[1] - 4))", "E_CONSTRAINT", "by zero"),
        ("linear(x.shape[1] ** 10**9)", "E_CONSTRAINT", "more than 128 bits"),
        ("chunk(H)[0]", "E_ARGUMENT", "before any shape"),
        ("for _ in range(H):\n    relu()", "E_CONSTRAINT", "`H` is a size"),
        ("if x.shape[1] == 4:\n    relu()", "E_CONSTRAINT", "`x.shape[1]` is a size"),
        ("if (H, W) == (4, 4):\n    relu()", "E_CONSTRAINT", "`H` is a size"),
        ("n = H\nfor _ in range(99):\n    n = n * n\nlinear(n)", "E_LIMIT", "200 parts"),
        ("flatten()\nreshape(4, None, None)", "E_AMBIGUOUS", "nothing determines"),
    ],
)
def test_what_a_size_cannot_do(line, code, words, refused):
    error = refused(IMAGE + line)
    assert [found.code for found in error.diagnostics] == [code] and words in str(error)


def test_a_body_says_which_size_it_lacks(registry_of, refused):
    spec = """version = 1
category = "mine"
summary = "An op."
shape = "x[B, N] -> out[B, P, Q]"
relations = ["N == P * Q"]
body = "reshape(None, None)"
"""
    text = "x[B, H, W] -> out\nmine(flatten()) + x"
    assert "no tensor here tells" in str(refused(text, registry=registry_of(mine=spec)))
