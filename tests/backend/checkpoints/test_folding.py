"""Weights stored in parts, against the torch layers that store them so."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import opspec

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
WEIGHT_NORMS = [nn.utils.weight_norm, parametrizations.weight_norm]
SPECTRAL_NORMS = [nn.utils.spectral_norm, parametrizations.spectral_norm]
FORMS = [
    *[partial(norm, dim=dim) for norm in WEIGHT_NORMS for dim in (0, 1, 2, None)],
    *SPECTRAL_NORMS,
    partial(prune.l1_unstructured, name="weight", amount=0.5),
]
X = torch.linspace(-1, 1, 100).view(1, 4, 5, 5)


def trained(layer, form):
    form(layer)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(1 + torch.rand_like(parameter))
    for _ in range(3):
        layer(X)
    return nn.ModuleDict({"conv": layer}).eval()


def network(call):
    return opspec.network(f"x[B, 4, 5, 5] -> out\n{call}").eval()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("kind", "op"), [(nn.Conv2d, "conv"), (nn.ConvTranspose2d, "deconv")])
def test_parts_are_folded_into_the_weight(form, kind, op):
    theirs, ours = trained(kind(4, 4, 3), form), network(f'{op}(4, 3, name="mine")')
    opspec.load_weights(ours, theirs.state_dict(), {"mine": "conv"})
    assert_close(ours(X), theirs.conv(X))


@pytest.mark.parametrize("form", SPECTRAL_NORMS)
def test_a_layer_with_spectral_norm_takes_the_parts_and_trains_on_alike(form):
    theirs = trained(nn.Conv2d(4, 2, 3), form)
    ours = network('conv(2, 3, spectral_norm=True, name="conv")')
    opspec.load_weights(ours, theirs.state_dict())
    assert_close(ours(X), theirs.conv(X))
    original = next(weight for weight in theirs.parameters() if weight.ndim == 4)
    assert torch.equal(ours["conv"].weight, original)
    plain = network('conv(2, 3, name="conv")')
    opspec.load_weights(plain, ours.state_dict())
    assert_close(plain(X), theirs.conv(X))


@pytest.mark.parametrize("stored_as", WEIGHT_NORMS)
@pytest.mark.parametrize("kept_as", WEIGHT_NORMS)
def test_a_layer_with_weight_norm_takes_either_spelling(stored_as, kept_as):
    theirs, ours = (trained(nn.Conv2d(4, 2, 3), form) for form in (stored_as, kept_as))
    opspec.load_weights(ours, theirs.state_dict())
    assert_close(ours.conv(X), theirs.conv(X))


def test_half_precision_parts_do_not_overflow():
    model = nn.Linear(2, 1, bias=False)
    stored = {
        "weight_v": torch.tensor([[300.0, 400.0]]).half(),
        "weight_g": torch.ones(1, 1).half(),
    }
    opspec.load_weights(model, stored)
    assert_close(model.weight.data, torch.tensor([[0.6, 0.8]]))


def test_parts_that_do_not_belong_together_are_left_over(fails):
    stored = {"weight_v": torch.ones(2, 2), "weight_g": torch.ones(3, 1)}
    message = fails("E_WEIGHTS", opspec.load_weights, nn.Linear(2, 2, bias=False), stored)
    assert "left over: `weight_g`" in message
