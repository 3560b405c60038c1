import pytest
import torch

import opspec

PATCHES = "x[B, 3, H, W] -> out\npatch_embed(8, 4)"
PAIR = "a[B, T, 4], b[B, 2 * T, 4] -> out\nconcat(a, b, axis=1)"


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (torch.zeros(3, 8, 8), ["4 axes", "[3, 8, 8]", "unsqueeze(0)"]),
        (torch.zeros(1, 4, 8, 8), ["axis 1", "is 4, but must be 3"]),
        (torch.zeros(0, 3, 8, 8), ["axis 0", "at least 1"]),
        (torch.zeros(1, 3, 10, 8), ["H % 4 == 0", "H is 10", "8 or 12", "patch_embed(8, 4)"]),
        (torch.zeros(1, 3, 8, 8).double(), ["must be float32, but is float64"]),
        (torch.zeros(1, 3, 8, 8).long(), ["must be float32, but is int64"]),
        (torch.zeros(1, 3, 8, 8).numpy(), ["must be a tensor, not ndarray"]),
        (None, ["not NoneType"]),
    ],
)
def test_it_names_what_is_wrong(x, words, fails):
    message = fails("E_RUNTIME", opspec.network(PATCHES), x)
    assert [word for word in words if word not in message] == []


def test_sizes_must_agree_across_inputs(fails):
    model = opspec.network(PAIR)
    assert model(torch.zeros(2, 3, 4), torch.zeros(2, 6, 4)).shape == (2, 9, 4)
    assert "2 * T, which is 6" in fails(
        "E_RUNTIME", model, torch.ones(2, 3, 4), torch.ones(2, 5, 4)
    )
    assert "B, which is 2" in fails("E_RUNTIME", model, torch.ones(2, 3, 4), torch.ones(1, 6, 4))


def test_a_length_past_the_table(language_model, fails):
    assert language_model(torch.zeros(1, 16).long()).shape == (1, 16, 11)
    message = fails("E_RUNTIME", language_model, torch.zeros(1, 17).long())
    assert "T <= 16" in message and "T = 16 would work" in message
    assert "must be int64" in fails("E_RUNTIME", language_model, torch.zeros(1, 4))


@pytest.mark.parametrize("text", [PATCHES, "x[B, 3, H, W] -> out\nrelu()"])
def test_the_dtype_follows_casts(text, fails):
    model, x = opspec.network(text), torch.zeros(1, 3, 4, 4)
    fails("E_RUNTIME", model, x.bfloat16())
    assert model.bfloat16()(x.bfloat16()).dtype == torch.bfloat16
    assert "must be bfloat16" in fails("E_RUNTIME", model, x)


def test_autocast_takes_lower_precision(fails):
    model, x = opspec.network(PATCHES), torch.zeros(1, 3, 4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert model(x).dtype == model(x.bfloat16()).dtype == torch.bfloat16
        fails("E_RUNTIME", model, x.double())


def test_a_compiled_model_checks_too(fails):
    model = torch.compile(opspec.network(PATCHES), backend="eager")
    assert [model(torch.zeros(2, 3, n, 8)).shape[1] for n in (8, 12, 16)] == [4, 6, 8]
    assert "H is 10" in fails("E_RUNTIME", model, torch.zeros(2, 3, 10, 8))
