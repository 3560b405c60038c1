"""Autocast at the scales and lengths of real models, which generated cases do not reach."""

import pytest
import torch

import opspec
from opspec.backend.model.samples import sample_inputs

LONG = "x[1, 3000, 16]"


def worst_error(model, *inputs):
    """Of any value, as a share of the largest. The float32 run gets the same input values."""
    with torch.no_grad():
        exact = model(*[x.float() if x.is_floating_point() else x for x in inputs])
        with torch.autocast("cpu", torch.bfloat16):
            return ((model(*inputs) - exact).abs().max() / exact.abs().max()).item()


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("contract", "call"),
    [
        ("t[500, 2]", "fourier_features(16, scale=60.0)"),
        ("t[500, 3]", "fourier_features(16, scale=5000.0)"),
        ("t[500, 1]", "scale(1024.0)\nsinusoidal_embed(32)"),
        ("x[4, 8, 500]", "snake(8, alpha=60.0)"),
        ("x[1, 70000, 8]", "rope(theta=500000.0)"),
        (LONG, "attention(2, rope=True, causal=True)"),
        (LONG, "latent_attention(2, 8, qk_rope_head_dim=8, rope_scaling='yarn', rope_scale=4.0)"),
        (LONG, "mamba2(heads=4, head_dim=8, d_state=8)"),
        (LONG, "gated_delta_attention(2)"),
        (LONG, "gated_delta_attention(2, decay_kind='head')"),
        (LONG, "moe(16, 8)"),
        (LONG, "moe(16, 8, top_k=1, scoring='sigmoid')"),
        (LONG, "gru(8)"),
        (LONG, "pool_tokens()"),
        ("x[1, 2, 4, 900]", "grid_sample(x, coordinate_grid(x, 4, 700))"),
        ("x[1, 2, 600, 9]", "upsample(3, mode='bilinear')"),
        ("x[1, 2, 300, 300]", "sigmoid()\nglobal_avg_pool()"),
        ("x[1, 2, 300, 300]", "sigmoid()\nadaptive_avg_pool(2)"),
        ("x[1, 2, 300, 300]", "instance_norm()"),
        ("x[1, 2, 300, 300]", "group_norm(1)"),
        ("x[2, 9000]", "rms_norm()"),
        ("x[2, 9000]", "l2_norm()"),
        ("x[2, 9000]", "softmax()"),
    ],
)
def test_autocast_only_rounds(contract, call, given):
    model = opspec.network(f"{contract} -> out\n{call}", seed=0).eval()
    inputs = [x.to(given) for x in sample_inputs(model.plan).values()]
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert worst_error(model, *inputs) < 0.03


def test_fourier_features_of_a_bfloat16_model_round_only_the_result():
    model = opspec.network("t[B, 2] -> out\nfourier_features(16, scale=60.0)", dtype="bfloat16")
    t = torch.randn(100, 2).bfloat16()
    angles = t.double() @ model[0].frequencies.double().T
    assert (model(t) - torch.cat((angles.sin(), angles.cos()), 1)).abs().max() < 2**-8
