"""Torch's attention has one parameter where the layer that stands for it has three."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec
from opspec.backend.importer.importing import imported
from opspec.backend.importer.keymap import keymap_text

pytestmark = pytest.mark.slow


def count(module, frozen=False):
    return sum(p.numel() for p in module.parameters() if not (frozen and p.requires_grad))


def test_a_decoder_trains_alike_and_loads_the_originals_checkpoints(tmp_path):
    def decoder():
        layer = nn.TransformerDecoderLayer(8, 2, 12, dropout=0.0)
        return nn.TransformerDecoder(layer, 2)

    module, inputs = decoder(), (torch.randn(5, 3, 8), torch.randn(7, 3, 8))
    module.layers[0].self_attn.in_proj_bias.requires_grad_(False)
    made = imported(module, inputs, {}, "x[T, B, 8], memory[S, B, 8]", opspec.Registry())
    model = made.model
    assert {"attention", "cross_attention"} <= {node.op for node in model.plan.walk()}
    assert (count(model), count(model, frozen=True)) == (count(module), 24)
    for each in (model, module):
        each(*inputs).sin().sum().backward()
        torch.optim.SGD(each.parameters(), 0.1).step()
    assert_close(model(*inputs), module(*inputs))

    opspec.save(model, tmp_path / "model.safetensors")
    assert_close(opspec.load(tmp_path / "model.safetensors")(*inputs), module(*inputs))

    (keymap := tmp_path / "keys.toml").write_text(keymap_text(made.written.weights))
    other = decoder()
    opspec.load_weights(model, other.state_dict(), keymap)
    assert_close(model(*inputs), other(*inputs))


class Using(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.attention, self.use = nn.MultiheadAttention(8, 2, batch_first=True), use

    def forward(self, x):
        return self.use(self.attention, x)


HIDDEN = torch.tensor([True, False, False, False, False])[:, None].repeat(1, 5)
USES = {
    "twice": (lambda layer, x: layer(y := layer(x, x, x)[0], y, x)[0], True),
    "its shares": (lambda layer, x: layer(x, x, x)[1] @ layer(x, x, x)[0], False),
    "its parameter": (lambda layer, x: layer(x, x, x)[0] + layer.in_proj_bias.sum(), False),
    "a row of NaN": (lambda layer, x: layer(x, x, x, attn_mask=HIDDEN)[0], False),
}


@pytest.mark.parametrize("name", USES)
def test_it_is_a_layer_only_where_that_says_all(name):
    use, is_layer = USES[name]
    module, x = Using(use), torch.randn(2, 5, 8)
    model = opspec.from_torch(module, x)
    assert ("attention" in [node.op for node in model.plan.walk()]) == is_layer
    assert count(model) == count(module)
    assert_close(model(x), module(x), equal_nan=True)
