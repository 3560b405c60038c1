"""Numbers that only happen to be equal can be edited apart."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

import opspec

pytestmark = pytest.mark.slow


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


class Tagger(nn.Module):
    def __init__(self, d=16, n=16, k=16):
        super().__init__()
        self.tok, self.pos = nn.Embedding(16, d), nn.Embedding(n, d)
        self.mix, self.head = nn.Linear(d, d), nn.Linear(d, k)

    def forward(self, ids):
        x = self.tok(ids) + self.pos(torch.arange(ids.shape[1]))
        return self.head(x + self.mix(x)).log_softmax(-1)


def test_a_width_the_rows_of_a_table_and_the_classes():
    text = opspec.from_torch(Tagger(), torch.randint(16, (2, 5)), shape="ids[B, T]").plan.source
    edited = opspec.resolve(text, constants={"width": 24, "max_positions": 40, "out_features": 3})
    assert edited.parameters == count(Tagger(24, 40, 3))


class Stack(nn.Module):
    def __init__(self, inner, depth):
        super().__init__()
        self.layers = nn.ModuleList(Layer(inner) for _ in range(depth))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Layer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(8, inner), nn.Linear(inner, 8)

    def forward(self, x):
        return x + self.fc2(self.fc1(x).relu())


class Pair(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.config = config = SimpleNamespace(d_model=8, **settings)
        self.encoder = Stack(config.encoder_ffn_dim, config.encoder_layers)
        self.decoder = Stack(config.decoder_ffn_dim, config.decoder_layers)

    def forward(self, x):
        return self.decoder(self.encoder(x).tanh())


def test_the_settings_of_an_encoder_and_a_decoder_of_one_class():
    names = "encoder_ffn_dim", "decoder_ffn_dim", "encoder_layers", "decoder_layers"
    equal, apart = (dict(zip(names, n, strict=True)) for n in [(20, 20, 3, 3), (12, 28, 2, 5)])
    text = opspec.from_torch(Pair(**equal), torch.randn(2, 8)).plan.source
    assert opspec.resolve(text, constants=apart).parameters == count(Pair(**apart))


def test_a_long_sum_is_no_loop():
    class Sum(nn.Module):
        def forward(self, x):
            terms = [x.sin(), x.cos(), x.exp(), x.tanh(), x.abs(), x.relu(), x.erf()]
            return sum(terms[1:], terms[0])

    assert "for " not in opspec.from_torch(Sum(), torch.randn(2, 8)).plan.source
