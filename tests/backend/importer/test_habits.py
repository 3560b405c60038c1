"""Ways of writing a module that `torch.export` alone would stumble on, or get wrong in silence."""

import random
from collections import deque
from types import SimpleNamespace

import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

import opspec

pytestmark = pytest.mark.slow


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear, self.calls = function, nn.Linear(4, 4), 0
        self.register_buffer("is_ready", torch.tensor(1))
        self.meter, self.seen = SimpleNamespace(total=0, all=[]), deque()

    def forward(self, x):
        return self.function(self, self.linear(x))


def clipped_through_data(_, x):
    x.data.clamp_(-0.3, 0.3)
    return x * x.data


def into_out(_, x):
    return x + torch.mul(x.detach(), 2, out=torch.empty_like(x))


def logged(self, x):
    self.last = torch.special.bessel_j0(x)
    return x.relu()


def chunked(_, x):
    """The example makes one chunk, and the other inputs two."""
    chunks = F.pad(x[..., 0], (0, -x.shape[1] % 6))
    chunks = chunks.reshape(len(x), chunks.shape[1] // 6, 6)
    return chunks[..., None] * chunks[..., None, :] + torch.ones(6, 6).tril()


def square(x):
    return x[:, :3, :3] + 3 * torch.eye(3)


SAID = {
    "len": lambda _, x: x.view(len(x), -1),
    "data": clipped_through_data,
    "out": into_out,
    "chunks": chunked,
    "unneeded call": logged,
    "flag": lambda self, x: x.tanh() if self.is_ready else x,
    "moved layer": lambda self, x: self.linear.to(x.dtype)(x),
    "distribution": lambda _, x: torch.distributions.Normal(x, x.exp()).rsample(),
    "draws": lambda _, x: F.gumbel_softmax(x) + torch.empty_like(x).uniform_(-1, 2),
    "ranks": lambda _, x: x.median(1)[0] + x.quantile(0.3, 1) + x.cummin(1)[0][:, 1],
    "bits": lambda _, x: x * (~(x * 99).long() >> 1 ^ 5 | 8),
    "matrices": lambda _, x: torch.linalg.solve(square(x), x[:, 0, :3]) * square(x).det()[:, None],
    "diagonal": lambda _, x: (x[0].T @ x[0]).fill_diagonal_(7),
    "strides": lambda _, x: x.as_strided((len(x), 2, 3), (x.shape[1] * 4, 1, 2), 1),
    "complex": lambda _, x: (torch.fft.fft(x) * x).abs(),
    "antialias": lambda _, x: F.interpolate(x[None], (3, 9), mode="bicubic", antialias=True),
    "chosen rows": lambda _, x: x.index_put(torch.where(x[..., 0] > 0), -x[x[..., 0] > 0]),
}


@pytest.mark.parametrize("name", SAID)
def test_it_has_the_same_values_and_gradients(name):
    torch.manual_seed(0)
    module = Net(SAID[name])
    model = opspec.from_torch(module, torch.randn(2, 5, 4), shape="x[B, T, 4]")
    x, results = torch.randn(3, 7, 4, requires_grad=True), []
    for each in (model, module):
        torch.manual_seed(0)
        results.append([out := each(x), torch.autograd.grad(out.sin().sum(), x)])
    assert_close(*results, rtol=1e-4, atol=1e-4)
    assert "len" not in globals()


def counted(self, x):
    self.calls += 1
    return x if self.calls < 1000 else -x


def counted_in_a_buffer(self, x):
    self.is_ready += 1
    return x if self.is_ready < 1000 else -x


def caught(_, x):
    try:
        if x.sum() > 99:
            raise ValueError
        return x
    except ValueError:
        return -x


UNSAID = {
    "seldom": (lambda _, x: -x if random.random() < 0.001 else x, "random numbers"),
    "nearly always": (lambda _, x: x if numpy.random.rand() < 0.999 else -x, "random numbers"),
    "count": (counted, "`calls`"),
    "count in a buffer": (counted_in_a_buffer, "tensor's values"),
    "caught": (caught, "tensor's values"),
}


@pytest.mark.parametrize("name", UNSAID)
def test_a_choice_that_no_run_shows_is_refused(name):
    function, cause = UNSAID[name]
    with pytest.raises(opspec.Error, match=cause):
        opspec.from_torch(Net(function).eval(), torch.randn(2, 4))


def hooked(_, x):
    if x.requires_grad:
        x.register_hook(torch.neg)
    return x


def skipped(self, x):
    return x if self.training and random.random() < 0.001 else x.relu()


@pytest.mark.parametrize("function", [hooked, skipped])
def test_what_only_training_would_show_is_warned_of(function):
    with pytest.warns(UserWarning, match="In training"):
        opspec.from_torch(Net(function).eval(), torch.randn(2, 4))


class Unwilling(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 2)
    backward = staticmethod(lambda *_: 1 / 0)


def test_a_backward_that_fails_in_eval_mode_is_warned_of():
    with pytest.warns(UserWarning, match="its own `backward`"):
        opspec.from_torch(Net(lambda _, x: Unwilling.apply(x)).eval(), torch.randn(2, 4))


def test_the_objects_that_a_module_holds_are_left_as_they_were():
    def recorded(self, x):
        self.meter.total += 1
        self.meter.all.append(x)
        self.seen.append(x)
        return x

    opspec.from_torch(module := Net(recorded), torch.randn(2, 4))
    assert (vars(module.meter), list(module.seen)) == ({"total": 0, "all": []}, [])


def test_more_outputs_in_training_are_warned_of():
    module = Net(lambda self, x: (x, x) if self.training else x)
    with pytest.warns(UserWarning, match="In training"):
        opspec.from_torch(module.eval(), torch.randn(2, 4))


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(4, 3, bidirectional=True)

    def forward(self, x, lengths):
        out, state = self.rnn(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return *pad_packed_sequence(out, padding_value=-2.0), state


def test_packed_sequences_become_a_mask():
    module, shape = Packing(), "x[T, B, 4], lengths[B]"
    model = opspec.from_torch(module, torch.randn(5, 2, 4), torch.tensor([2, 5]), shape=shape)
    given = torch.randn(9, 3, 4), torch.tensor([4, 7, 1])
    assert_close(model(*given), module(*given))
    assert "B >= 2" not in model.plan.conditions
