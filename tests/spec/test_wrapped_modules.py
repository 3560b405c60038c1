"""An op that is an `nn.Module` class from the user's own package."""

import copy
import importlib
import pickle
import runpy
import sys

import pytest
import torch

import opspec
from opspec.verify.suite import op_tests

LAYERS = """
import torch
from torch import nn

class Gate(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.down, self.up = nn.Linear(width, hidden), nn.Linear(hidden, width)
        nn.init.constant_(self.up.bias, 2.0)
        self.register_buffer("steps", torch.arange(width) / width, persistent=False)
        self.drop = nn.Dropout(0.5)

    def score(self, x):
        return self.up(self.drop(self.down(x).tanh()))

    def forward(self, x):
        return x * self.score(x).sigmoid() + self.steps
"""
SPEC = """
version = 1
category = "test"
summary = "A wrapped class."
shape = "x[..., D] -> out[..., D]"
args.hidden = {{ type = "int", min = 1, positional = true }}
torch.helpers = "{}"
torch.module = "{}(D, hidden)"
"""
SPELLINGS = [
    ("from own_package.layers import Gate", "Gate"),
    ("import own_package.layers", "own_package.layers.Gate"),
]
NETWORK = "x[B, 6] -> out\ngate(4, name='g')"


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "site" / "own_package"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text("")
    (folder / "layers.py").write_text(LAYERS)
    monkeypatch.syspath_prepend(folder.parent)
    yield importlib.import_module("own_package.layers")
    del sys.modules["own_package"], sys.modules["own_package.layers"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_layer_is_the_users_class_wherever_it_goes(package, registry_of, tmp_path, spelling):
    registry = registry_of(gate=SPEC.format(*spelling))
    model = opspec.resolve(NETWORK, registry=registry).build(device="cpu").eval()
    assert model.g.up.bias.tolist() == [2.0] * 6
    own, x = package.Gate(6, 4).eval(), torch.randn(3, 6)
    own.load_state_dict(model.g.state_dict())
    opspec.save(model, tmp_path / "m.safetensors")
    opspec.export_python(model, tmp_path / "m.py")
    exported = runpy.run_path(str(tmp_path / "m.py"))["Model"]()
    exported.load_state_dict(model.state_dict())
    loaded = opspec.load(tmp_path / "m.safetensors", registry=registry, device="cpu")
    for twin in (model, exported, loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert isinstance(twin.g, package.Gate)
        torch.testing.assert_close(twin.eval()(x), own(x))
    torch.testing.assert_close(opspec.freeze(model, x)(x), own(x))


def test_a_missing_package_is_named_at_the_spec(registry_of):
    registry = registry_of(gate=SPEC.format("from absent_package import Gate", "Gate"))
    with pytest.raises(opspec.Error, match=r"(?s)No module named 'absent_package'.*gate\.toml:7"):
        opspec.resolve(NETWORK, registry=registry).build(device="cpu")


@pytest.mark.slow
def test_the_wrapper_passes_its_generated_cases(package, registry_of):
    op = registry_of(gate=SPEC.format(*SPELLINGS[0]))["gate"]
    assert [test.run().failure for test in op_tests(op, (), generated=True)] == [None]
