"""What generated cases cannot see of the vision ops: their classes and their first weights."""

import pytest
import torch
from torch import nn

import opspec

SEQUENCE, IMAGE, VIDEO = (2, 8, 6), (2, 8, 6, 10), (2, 8, 4, 6, 10)


def build(text, shape):
    return opspec.network(text, input_shape=("B", *shape[1:]), seed=0)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("text", "shape", "layer"),
    [
        ("conv1d(3, 3)", SEQUENCE, nn.Conv1d),
        ('conv(3, 7, stride=2, padding="same")', IMAGE, nn.Conv2d),
        ("conv3d(3, 3)", VIDEO, nn.Conv3d),
        ("deconv1d(3, 3)", SEQUENCE, nn.ConvTranspose1d),
        ('deconv(3, policy="up2")', IMAGE, nn.ConvTranspose2d),
        ("deconv3d(3, 3)", VIDEO, nn.ConvTranspose3d),
        ("batch_norm()", (2, 8), nn.BatchNorm1d),
        ("batch_norm()", IMAGE, nn.BatchNorm2d),
        ("batch_norm()", VIDEO, nn.BatchNorm3d),
        ("group_norm(2)", IMAGE, nn.GroupNorm),
        ("instance_norm()", IMAGE, nn.InstanceNorm2d),
        ("layer_norm()", SEQUENCE, nn.LayerNorm),
        ("rms_norm()", SEQUENCE, nn.RMSNorm),
        ("max_pool(2)", VIDEO, nn.MaxPool3d),
        ("avg_pool(2)", IMAGE, nn.AvgPool2d),
        ("adaptive_avg_pool(2)", SEQUENCE, nn.AdaptiveAvgPool1d),
        ("adaptive_max_pool(2)", IMAGE, nn.AdaptiveMaxPool2d),
        ("upsample(size=9)", IMAGE, nn.Upsample),
        ("pixel_shuffle(2)", IMAGE, nn.PixelShuffle),
    ],
)
def test_the_ordinary_case_is_torchs_own_layer(text, shape, layer):
    assert type(build(text, shape)[0]) is layer


@pytest.mark.parametrize("text", ["grn()", "spatial_attention()"])
def test_a_new_layer_passes_its_input_through(text):
    x = noise(*IMAGE)
    assert torch.equal(build(text, IMAGE)(x), x)


def test_a_new_adaln_zero_is_a_plain_norm_with_a_closed_gate():
    model = opspec.network("x[B, T, 6], c[B, 3] -> h, gating\nh, gating = adaln_zero(x, c)")
    x = noise(*SEQUENCE)
    h, gating = model[0](x, noise(2, 3))
    torch.testing.assert_close(h, nn.functional.layer_norm(x, (6,), eps=1e-6))
    assert not gating.any()


def test_a_new_zero_centered_rms_norm_has_a_gain_of_one():
    x = noise(*SEQUENCE)
    centred = build("rms_norm(zero_centered=True)", SEQUENCE)
    torch.testing.assert_close(centred(x), build("rms_norm()", SEQUENCE)(x))


@pytest.mark.parametrize("op", ["conv1d", "deconv1d"])
@pytest.mark.parametrize(("kernel", "stride"), [(5, 2), (2, 3), (3, 3)])
def test_more_input_does_not_change_what_a_strided_causal_layer_gave(op, kernel, stride):
    model = opspec.network(f"x[B, 2, T] -> out\n{op}(3, {kernel}, stride={stride}, causal=True)")
    x = noise(1, 2, 11)
    early = model(x[..., :7])
    torch.testing.assert_close(early, model(x)[..., : early.shape[2]])


def test_unpatchify_undoes_patchify_at_any_size():
    model = opspec.network("x[B, 3, H, W] -> out\npatchify(2)\nunpatchify(2, like=x)")
    for shape in [(2, 3, 4, 10), (1, 3, 10, 4)]:
        assert torch.equal(model(noise(*shape)), noise(*shape))
