"""`checkpoint_blocks` changes no gradient and no buffer."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec

NETWORK = """
x[B, 6] -> out
def inner(x):
    linear(6, spectral_norm=True, name="spectral")
    batch_norm(name="norm")
    dropout(0.3, name="drop")
    tanh(name="act")
def outer(x):
    inner(name="a")
    inner(name="b")
outer(name="block")
linear(2)
"""


class Centres(nn.Module):
    """It reads a buffer that it replaces, and one that it makes on its first call."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(6))
        self.register_buffer("calls", None)

    def forward(self, x):
        self.mean = 0.5 * self.mean + x.detach().square().mean(0)
        self.calls = torch.ones(()) if self.calls is None else self.calls + 1
        return (x * self.calls - self.mean).sin()


def once(model, x):
    model(x).square().sum().backward()


def two_calls(model, x):
    (model(x) * model(2 * x)).sum().backward()


def two_backward_passes(model, x):
    out = model(x)
    out.sum().backward(retain_graph=True)
    out.square().sum().backward()


def a_change_of_mode(model, x):
    (model.train()(x) * model.eval()(x)).sum().backward()


def trained(model, step, run=None):
    torch.manual_seed(1)
    for _ in range(2):
        step(run or model, torch.randn(5, 6))
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return gradients, dict(model.named_buffers())


@pytest.fixture
def model():
    model = opspec.network(NETWORK, seed=0)
    for parameter in model.parameters():  # so that the power iteration has far to go
        nn.init.normal_(parameter)
    return model


@pytest.mark.parametrize("step", [once, two_calls, two_backward_passes, a_change_of_mode])
@pytest.mark.parametrize("patterns", [["outer"], ["inner"], ["outer", "inner", "*.spectral"]])
def test_gradients_and_buffers_are_the_plain_models(model, patterns, step):
    model["block.a.act"] = Centres()
    other = copy.deepcopy(model)
    for pattern in patterns:
        other.checkpoint_blocks(pattern)
    statistics = other["block.a.norm"].running_mean
    assert_close(trained(other, step), trained(model, step), rtol=0, atol=0)
    assert other["block.a.norm"].running_mean is statistics


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(
    ("patterns", "whole"), [(["outer"], True), (["outer", "inner"], True), (["inner"], False)]
)
def test_they_are_when_compiled(model, patterns, whole, backend):
    # torch cannot compile a checkpointed layer that replaces a buffer as one graph.
    model["block.a.act"] = nn.BatchNorm1d(6, track_running_stats=False) if whole else Centres()
    for name in "ab":  # compiled code may draw other numbers
        model[f"block.{name}.drop"] = nn.Identity()
    other = copy.deepcopy(model)
    for pattern in patterns:
        other.checkpoint_blocks(pattern)
    torch.compiler.reset()
    compiled = torch.compile(other, fullgraph=whole, backend=backend)
    assert_close(
        trained(other, two_calls, compiled), trained(model, two_calls), rtol=1e-3, atol=1e-3
    )
