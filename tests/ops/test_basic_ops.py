"""What generated cases do not see: first values, state kept between calls, extreme numbers."""

import copy
import itertools
import pickle

import pytest
import torch
from torch import nn

import opspec


def build(call, shape="x[B, 6]", **options):
    return opspec.resolve(f"{shape} -> out\n{call}", **options).build(seed=0)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_linear_is_torchs_layer_with_torchs_first_weights():
    layer = build("linear(4)")[0]
    torch.manual_seed(0)
    assert type(layer) is nn.Linear
    torch.testing.assert_close(layer.state_dict(), nn.Linear(6, 4).state_dict())


def test_an_equalized_linear_keeps_the_variance_of_its_input():
    model = build("linear(300, equalized=True)", "x[B, 200]")
    assert model[0].weight.std().item() == pytest.approx(1, abs=0.02)
    assert not model[0].bias.any()
    assert model(noise(50, 200)).std().item() == pytest.approx(1, abs=0.05)


def test_spectral_norm_holds_before_any_training():
    matrix = build("linear(4, bias=False, spectral_norm=True)").eval()(torch.eye(6))
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=0.02)


def test_spectral_norm_trains_as_torchs_does():
    ours = build("linear(4, spectral_norm=True)")[0]
    theirs = nn.utils.parametrizations.spectral_norm(nn.Linear(6, 4))
    keys = {
        "bias": "bias",
        "weight": "parametrizations.weight.original",
        "weight_u": "parametrizations.weight.0._u",
        "weight_v": "parametrizations.weight.0._v",
    }
    theirs.load_state_dict({keys[key]: value for key, value in ours.state_dict().items()})
    real, fake = noise(2, 5, 6)
    for layer in (ours, theirs):
        optimiser = torch.optim.SGD(layer.parameters(), lr=0.3)
        for _ in range(4):
            optimiser.zero_grad()
            # Several calls before one backward pass, as in a GAN's loss.
            loss = layer.eval()(real).mean() + (layer.train()(real) * layer(fake)).mean()
            loss.backward()
            optimiser.step()
    for key, value in ours.state_dict().items():
        torch.testing.assert_close(value, theirs.state_dict()[keys[key]])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_spectral_layer_can_be_copied(clone):
    model, x = build("linear(4, spectral_norm=True)"), noise(3, 6)
    model(x)
    torch.testing.assert_close(clone(model)(x), model(x))


@pytest.mark.parametrize(
    ("call", "first"),
    [
        ("dy_tanh(init_alpha=0.5)", {"alpha": 0.5, "weight": 1, "bias": 0}),
        ("layer_scale()", {"gamma": 1e-5}),
        ("layer_scale(0.1)", {"gamma": 0.1}),
        ("learned_scale()", {"gamma": 0}),
        ("learned_scale(init_value=2)", {"gamma": 2}),
        ("prelu(None, init_slope=0.1)", {"weight": 0.1}),
        ("snake(6, alpha=3)", {"alpha": 3}),
    ],
)
def test_first_values(call, first):
    weights = build(call)[0].state_dict()
    assert {key: value.unique().item() for key, value in weights.items()} == pytest.approx(first)


def test_drop_path_drops_whole_samples_at_its_rate():
    model = build("drop_path(0.25)")
    torch.manual_seed(0)
    out = model(torch.ones(4000, 6))
    assert (out == out[:, :1]).all()
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert out.mean().item() == pytest.approx(1, abs=0.04)


def test_numbers_beyond_float16_act_as_infinity():
    x = noise(3, 6).half()
    assert torch.equal(build("clamp(0, 1e9)", dtype="float16")(x), x.relu())
    assert build("constant(2, value=-1e9)", dtype="float16")(x).isneginf().all()


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_mask_is_padded_like_its_numbers(mode):
    mask = noise(2, 3, 6) > 0
    padded = build(f"pad(2, 1, mode={mode!r})", "x[B, 3, 6]:bool")(mask)
    assert torch.equal(padded, nn.functional.pad(mask.float(), (2, 1), mode).bool())


@pytest.mark.parametrize(("start", "stop"), list(itertools.product((0, 2, -3), (None, 4, -1))))
def test_a_slice_of_a_run_time_length_is_pythons_or_is_refused(start, stop):
    model = build(f"narrow(1, {start}, {stop})", "x[B, T]")
    for length in range(1, 8):
        x = noise(2, length)
        wanted = x[:, start:stop]
        if wanted.numel() and max(abs(start), abs(stop or 0)) <= length:
            assert torch.equal(model(x), wanted)
        else:
            with pytest.raises(opspec.Error, match="E_RUNTIME"):
                model(x)
