"""Runs of torch calls that become one call, and their near misses, which must not."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opspec

pytestmark = pytest.mark.slow


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.randn(5, 12))

    def forward(self, x):
        return self.function(x, self.weight)


def heads(x, count=4):
    return x.view(x.shape[0], x.shape[1], count, -1).transpose(1, 2)


def attend(x, mask=None, key=None):
    key = heads(x) if key is None else key
    return F.scaled_dot_product_attention(heads(x), key, key, mask)


def counts(x, start=0):
    return torch.arange(start, x.shape[1] + start)


def repeated(x, axis):
    few = heads(x[..., :6], 2).unsqueeze(axis)
    return few.expand(-1, 2, 2, -1, -1).flatten(1, 2)


def changed_between(x, _):
    x = x + 1
    turned = x.transpose(1, 2).clone()
    x.mul_(3)
    return turned.transpose(1, 2) + x


# Each with the ops of its network.
FOLDED = {
    "heads": (lambda x, _: heads(x).relu().transpose(1, 2).flatten(2), "rearrange relu rearrange"),
    "tokens": (
        lambda x, _: x.unflatten(2, (3, 4)).relu().flatten(2).transpose(1, 2),
        "unflatten relu rearrange",
    ),
    "back again": (lambda x, _: x.transpose(1, 2).permute(0, 2, 1).relu(), "relu"),
    "changed between": (changed_between, "shift scale add"),
    "minus": (lambda x, _: -x / 4, "scale scale"),
    "two numbers": (lambda x, _: torch.where(x > 0, 2.0, -3.0), "gt full where"),
    "division": (lambda x, _: x / 49, "rdiv"),
    "product": (lambda x, weight: x @ weight.T, "linear"),
    "every value": (
        lambda x, _: x[..., 0][torch.arange(x.shape[0])[:, None, None], counts(x)],
        "select unsqueeze",
    ),
}
# Each with a word, and whether its text has that.
ATTENTION = {
    "causal": (lambda x, _: attend(x, counts(x) <= counts(x)[:, None]), "is_causal=True", True),
    "triangle": (
        lambda x, _: attend(x, torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()),
        "is_causal=True",
        True,
    ),
    "anticausal": (lambda x, _: attend(x, counts(x) >= counts(x)[:, None]), "is_causal", False),
    "shifted": (lambda x, _: attend(x, counts(x) <= counts(x, 1)[:, None]), "is_causal", False),
    "all seen": (lambda x, _: attend(x, (counts(x) >= 0)[None]), "mask", False),
    "first unseen": (lambda x, _: attend(x, (counts(x) >= 1)[None]), "mask", True),
    "stretched": (
        lambda x, _: attend(x, x[:, None, None, :, 0].expand(-1, 4, x.shape[1], -1)),
        "expand",
        False,
    ),
    "grouped": (lambda x, _: attend(x, key=repeated(x, 2)), "enable_gqa", True),
    "tiled": (lambda x, _: attend(x, key=repeated(x, 1)), "enable_gqa", False),
}


def imported(function):
    module = Function(function).eval()
    model = opspec.from_torch(module, torch.randn(2, 7, 12), shape="x[B, T, 12]")
    x = torch.randn(3, 5, 12)
    torch.testing.assert_close(model(x), module(x))
    return model.plan


@pytest.mark.parametrize("name", FOLDED)
def test_a_run_of_calls_is_folded(name):
    function, ops = FOLDED[name]
    assert [node.op for node in imported(function).nodes] == ops.split()


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_takes_its_plainest_form(name):
    function, word, is_there = ATTENTION[name]
    assert (word in imported(function).source) == is_there


class Attending(nn.Module):
    def __init__(self, need_weights, batch_first):
        super().__init__()
        self.attention = nn.MultiheadAttention(12, 4, dropout=0.2, batch_first=batch_first)
        self.need_weights = need_weights

    def forward(self, x, memory, padding):
        if not self.attention.batch_first:
            x, memory = x.transpose(0, 1), memory.transpose(0, 1)
        return self.attention(x, memory, memory, padding, need_weights=self.need_weights)[0]


@pytest.mark.parametrize("need_weights, batch_first", [(True, False), (False, True)])
def test_torchs_own_attention_is_one_layer(need_weights, batch_first):
    def inputs(batch, length):
        padding = torch.arange(length) > torch.arange(batch)[:, None] + 1
        return torch.randn(batch, 3, 12), torch.randn(batch, length, 12), padding

    module = Attending(need_weights, batch_first).eval()
    shape = "x[B, 3, 12], memory[B, S, 12], padding[B, S]"
    model = opspec.from_torch(module, *inputs(2, 7), shape=shape)
    assert model.plan.source.count("cross_attention(") == 1
    given = inputs(4, 5)
    torch.testing.assert_close(model(*given), module(*given))
