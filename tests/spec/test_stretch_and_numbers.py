"""A user's spec with `stretch`, and with a `number` that meets a tensor."""

import pytest
import torch
from torch.testing import assert_close

import opspec

BLEND = """
version = 1
category = "arithmetic"
summary = "A weighted sum, divided by the length."
shape = "x[B, T, D]:number, y[B, T, D]:number, keep?[B]:bool -> out[B, T, D]:number"
stretch = ["y"]
args.weight = { type = "number", meets = "x", default = 1, positional = true }
torch.forward = "(x + weight * y) * T"
"""


def registry_with(folder, text):
    (folder / "blend.toml").write_text(text, encoding="utf-8")
    return opspec.Registry(folder)


def test_only_the_listed_input_is_stretched(tmp_path):
    registry = registry_with(tmp_path, BLEND)
    model = opspec.network("x[B, T, 4], y[4] -> out\nblend(x, y, 2)", registry=registry)
    x, y = torch.randn(2, 3, 4), torch.randn(4)
    assert_close(model(x, y), 3 * (x + 2 * y))
    for ports in ("x[4], y[B, T, 4]", "x[B, T, 1], y[B, T, 4]"):
        with pytest.raises(opspec.Error, match="E_CONSTRAINT"):
            opspec.resolve(f"{ports} -> out\nblend(x, y)", registry=registry)


def test_integers_take_no_float(tmp_path):
    text, registry = "x[B, T, 4]:int32 -> out\nblend(x, x, {})", registry_with(tmp_path, BLEND)
    assert opspec.resolve(text.format(2), registry=registry).output_dtypes == {"out": "int32"}
    with pytest.raises(opspec.Error, match="`weight` must be an int"):
        opspec.resolve(text.format(2.0), registry=registry)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('["y"]', '["z"]', "`z` is not an input"),
        ('["y"]', '["keep"]', "no other input has the pattern"),
        ('["y"]', '["y", "keep"]', "must have one pattern"),
        ('meets = "x"', 'meets = "out"', "`out` is not an input"),
        ('type = "number"', 'type = "float"', "must be `number`"),
        ('meets = "x"', "integer_min = 0", "needs `meets`"),
    ],
)
def test_a_mistake_in_the_spec(tmp_path, old, new, words):
    with pytest.raises(opspec.Error, match=words):
        registry_with(tmp_path, BLEND.replace(old, new))["blend"]
