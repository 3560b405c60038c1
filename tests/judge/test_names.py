from functools import reduce

import pytest
import torch
from torch import nn

import opspec

pytestmark = pytest.mark.slow

ROOTS = {"torch": torch, "nn": nn, "F": nn.functional, "Tensor": torch.Tensor}
BASES = {"Module", "RNNBase", "RNNCellBase"}
CONTAINERS = {
    *("Container", "DataParallel", "Sequential"),
    *("ModuleDict", "ModuleList", "ParameterDict", "ParameterList"),
}


def known_names():
    registry = opspec.Registry()
    return {name for op in registry for name in registry[op].spec.known_as.get("torch", ())}


def is_in_torch(name):
    root, *path = name.split(".")
    return callable(reduce(lambda owner, part: getattr(owner, part, None), path, ROOTS.get(root)))


def test_every_layer_of_torch_has_an_op():
    classes = {name: value for name, value in vars(nn).items() if isinstance(value, type)}
    layers = {name for name, value in classes.items() if issubclass(value, nn.Module)}
    assert sorted({f"nn.{name}" for name in layers - BASES - CONTAINERS} - known_names()) == []


def test_every_name_that_a_spec_lists_is_in_torch():
    assert sorted(name for name in known_names() if not is_in_torch(name)) == []
