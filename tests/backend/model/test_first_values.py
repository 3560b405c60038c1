"""What `init=`, `tie=` and a seed leave in a new model."""

import re

import pytest
import torch
from torch.testing import assert_close

import opspec

OWN_NORMS = """
version = 1
category = "mine"
summary = "Norms that only their layers, or a key, tell apart."
shape = "x[B, D] -> out[B, D]"
{weights}
[torch]
modules.pre = "nn.LayerNorm(D, bias=False)"
modules.inner = "nn.Sequential(nn.Linear(D, D, bias=False), nn.RMSNorm(D))"
forward = "inner(pre(x))"
"""
DECLARED = (
    'weights = { "pre.weight" = "[D]", "inner.0.weight" = "[D, D]", "inner.1.weight" = "[D]" }'
)


@pytest.fixture(params=["build", "reset"])
def built(request):
    def build(text, **options):
        if request.param == "build":
            return opspec.network(text, seed=0, **options)
        model = opspec.network(text, device="meta", **options).to_empty(device="cpu")
        model.reset_parameters(seed=0)
        assert_close(model.state_dict(), opspec.network(text, seed=0, **options).state_dict())
        return model

    return build


@pytest.mark.parametrize(
    "calls",
    [
        "linear(64, spectral_norm=True, init=xavier_uniform(), name='it')",
        "linear(64, spectral_norm=True, init=normal(std=3.0), name='it')",
        "linear(64, name='a', init=normal())\nlinear(spectral_norm=True, name='it', tie=TO_A)",
        "linear(64, spectral_norm=True, name='it', tie=TO_A)\nlinear(64, name='a')",
        "linear(64, spectral_norm=True, name='it')\n"
        "linear(init=normal(), tie={'weight': 'it.weight'})",
    ],
)
def test_spectral_norm_is_fitted_to_the_first_weight(built, calls):
    layer = built(f"x[B, 64] -> out\nTO_A = {{'weight': 'a.weight'}}\n{calls}").eval()["it"]
    matrix = layer(torch.eye(64)) - layer.bias
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("op", ["conv", "deconv"])
def test_so_is_a_convolutions_inside_a_block(built, op):
    block = f"def block(x):\n    {op}(8, 1, spectral_norm=True, bias=False)\n"
    model = built(f"x[B, 6, 1, 1] -> out\n{block}block(init=normal())").eval()
    matrix = model(torch.eye(6)[..., None, None]).flatten(1)
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "calls",
    [
        "embedding(10, 4, padding_idx=3, init=normal(std=0.02))",
        "embedding(10, 4, padding_idx=3, init=1)",
        "embedding(10, 4, padding_idx=3, name='e')\n"
        "linear(init=normal(), tie={'weight': 'e.weight'})",
        "embedding(10, 4, padding_idx=3, tie={'weight': 'head.weight'})\nlinear(10, name='head')",
    ],
)
def test_the_padding_row_starts_at_zero(built, calls):
    table = built(f"ids[B]:int64 -> out\n{calls}")[0].weight
    assert (table == 0).all(1).tolist() == [row == 3 for row in range(10)]


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ("B, 5, 8", "transformer_block(2, init={})"),
        ("B, 5, 8", "transformer_block(2, norm='rms_norm', qk_norm='rms_norm', init={})"),
        ("B, 5, 8", "transformer_block(2, init={{'*.weight': {}}})"),
        ("B, 5, 8", "attention(2, qk_norm='rms_norm', init={})"),
        ("B, 5, 32", "mamba2(head_dim=8, init={})"),
        ("B, 5, 8", "gated_delta_attention(2, init={})"),
        ("B, 4", "def f(x):\n  layer_norm(name='norm')\n  relu()\nf(init={})"),
        ("B, 4, 8, 8", "resblock(8, init={})"),
        ("B, 4, 8, 8", "convnext_block(init={})"),
        (
            "B, 4",
            "def f(x):\n  linear(4)\n  batch_norm(name='norm')\n  dy_tanh(name='norm2')\n"
            "f(init={})",
        ),
    ],
)
def test_a_random_initialiser_leaves_inner_norms_alone(shape, call):
    drawn, plain = (
        opspec.network(f"x[{shape}] -> out\n{text}")
        for text in (call.format("uniform(5, 6)"), re.sub(r"(, )?init=.*\)", ")", call))
    )
    norms = [key for key, _ in drawn.named_parameters() if "norm" in key]
    assert norms
    for key, parameter in drawn.named_parameters():
        if key in norms:
            assert torch.equal(parameter, plain.get_parameter(key)), key
        elif key.endswith("weight"):
            assert parameter.min() >= 5, key


@pytest.mark.parametrize("weights", ["", DECLARED], ids=["measured", "declared"])
def test_and_those_of_a_users_op(registry_of, weights):
    registry = registry_of(mine=OWN_NORMS.format(weights=weights))
    layer = opspec.network("x[B, 4] -> out\nmine(init=uniform(5, 6))", registry=registry)[0]
    assert layer.inner[0].weight.min() >= 5
    assert layer.pre.weight.tolist() == layer.inner[1].weight.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("call", "key"),
    [
        ("layer_norm(init=uniform(5, 6))", "weight"),
        ("transformer_block(2, init={'norm1': uniform(5, 6)})", "norm1.weight"),
        ("transformer_block(2, init={'*': normal(), 'norm*': uniform(5, 6)})", "norm2.weight"),
        ("transformer_block(2, init=5)", "norm2.weight"),
    ],
)
def test_a_norm_that_is_named_or_given_a_number_is_set(call, key):
    assert opspec.network(f"x[B, 5, 8] -> out\n{call}")[0].get_parameter(key).min() >= 5


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_seed_does_not_depend_on_the_default_dtype(built, default, dtype):
    text = "x[B, 5, 8] -> out\npos_embed()\ntransformer_block(2)\nlinear(3, init=normal())"
    expected = built(text, dtype=dtype).state_dict()
    torch.set_default_dtype(default)
    try:
        found = built(text, dtype=dtype).state_dict()
        assert torch.get_default_dtype() is default
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(found, expected, rtol=0, atol=0)
