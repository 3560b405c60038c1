"""`from_torch` on modules of our own, against the modules themselves."""

import torch
from torch import nn
from torch.testing import assert_close

import opspec


def test_a_stack_of_layers_comes_in_with_its_batch_open():
    module = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Dropout(0.25), nn.Linear(8, 3)).eval()
    model = opspec.from_torch(module, torch.randn(1, 5))
    x = torch.randn(4, 5)
    assert_close(model(x), module(x))
    assert model.plan.output_shapes == {"out": ("B", 3)}
    assert [node.op for node in model.plan.nodes] == ["linear", "relu", "dropout", "linear"]
