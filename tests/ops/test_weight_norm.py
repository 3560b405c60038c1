import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec

LAYERS = {
    "linear(6, {})": (nn.Linear, (4, 6), (2, 4)),
    "conv1d(6, 3, {})": (nn.Conv1d, (4, 6, 3), (2, 4, 7)),
    "conv(6, 3, {})": (nn.Conv2d, (4, 6, 3), (2, 4, 7, 5)),
    "conv3d(6, 3, {})": (nn.Conv3d, (4, 6, 3), (2, 4, 7, 5, 3)),
    "deconv1d(6, 3, {})": (nn.ConvTranspose1d, (4, 6, 3), (2, 4, 7)),
    "deconv(6, 3, {})": (nn.ConvTranspose2d, (4, 6, 3), (2, 4, 7, 5)),
    "deconv3d(6, 3, {})": (nn.ConvTranspose3d, (4, 6, 3), (2, 4, 7, 5, 3)),
}


def built(call, options):
    x = torch.randn(LAYERS[call][2])
    return opspec.network(call.format(options), input_shape=x.shape, seed=0), x


@pytest.mark.parametrize("call", LAYERS)
@pytest.mark.parametrize("dim", [0, 1, "whole"])
def test_it_has_the_keys_values_and_gradients_of_torchs(call, dim):
    model, x = built(call, f"weight_norm=True, weight_norm_dim={dim!r}")
    kind, sizes, _ = LAYERS[call]
    theirs = nn.utils.parametrizations.weight_norm(
        kind(*sizes), dim=None if dim == "whole" else dim
    )
    theirs.parametrizations.weight.original0.data.uniform_(0.5, 2)
    model[0].load_state_dict(theirs.state_dict())
    assert_close(model(x), theirs(x))
    for layer in (model[0], theirs):
        layer(x).square().sum().backward()
    assert_close(*[{k: p.grad for k, p in m.named_parameters()} for m in (model[0], theirs)])
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(clone(x), theirs(x))


@pytest.mark.parametrize("call", ["linear(6, {})", "deconv(6, 3, {})"])
@pytest.mark.parametrize("init", ["None", "0.25", "zeros()"])
def test_the_first_weight_is_that_of_the_plain_layer(call, init):
    given = "" if init == "None" else f", init={init}"
    model, x = built(call, f"weight_norm=True{given}")
    assert_close(model(x), built(call, f"bias=True{given}")[0](x))


def test_a_random_init_sets_the_weights_scale():
    model = opspec.network("x[B, 90] -> out\nlinear(80, weight_norm=True, init=normal(std=3.0))")
    assert model[0].parametrizations.weight().std().item() == pytest.approx(3, rel=0.1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_older_keys_load():
    model, x = built("conv1d(6, 3, {})", "weight_norm=True, weight_norm_dim=2")
    theirs = nn.utils.weight_norm(nn.Conv1d(4, 6, 3), dim=2)
    opspec.load_weights(model, {f"n0.{key}": value for key, value in theirs.state_dict().items()})
    assert_close(model(x), theirs(x))
