import subprocess
import sys

import pytest
import torch

import opspec

LANGUAGE_MODEL = """
ids[B, T]:int64 -> out
embedding(11, 8, name="tokens")
pos_embed(16, name="positions", trainable=False)
for _ in range(2):
    transformer_block(2, causal=True, name="block")
linear(11, bias=False, tie={"weight": "tokens.weight"}, name="head")
"""
CLASSIFIER = """
x[B, 3, H, W] -> out[B, 5]
conv(4, 3, name="stem")
batch_norm(name="norm")
relu(name="act")
dropout(0.2, name="drop")
global_avg_pool(name="pool")
linear(name="head", init={"weight": normal(std=0.5), "bias": 0.25})
"""
GAIN = """
version = 1
category = "mine"
summary = "A gain for each feature, over a ramp that is not stored."
shape = "x[*L, D] -> out[*L, D]"

[args]
label = { type = "str", default = "" }

[torch]
parameters.gain = "torch.rand(D)"
setup = "self.register_buffer('ramp', torch.arange(D) * 1.0, persistent=False)"
forward = "x * gain + self.ramp + len(label)"
"""


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)


@pytest.fixture
def language_model():
    """It has blocks, a tie, a frozen table and a run-time length."""
    return opspec.network(LANGUAGE_MODEL, seed=0)


@pytest.fixture
def ids():
    return torch.randint(11, (2, 7))


@pytest.fixture
def classifier():
    """It has buffers, dropout, `init=` and a run-time image size."""
    return opspec.network(CLASSIFIER, seed=0)


@pytest.fixture
def images():
    return torch.randn(2, 3, 7, 9)


@pytest.fixture
def gain_registry(registry_of):
    return registry_of(gain=GAIN)


@pytest.fixture
def fails():
    """Calls a function that must raise `opspec.Error` with this code, and gives its text."""

    def call(code, function, *args, **kwargs):
        with pytest.raises(opspec.Error) as caught:
            function(*args, **kwargs)
        assert caught.value.code == code, str(caught.value)
        return str(caught.value)

    return call


@pytest.fixture
def fresh_python(tmp_path):
    """Runs code in a new process, in the test's folder."""

    def run(code):
        command = [sys.executable, "-c", f"import sys, torch, opspec\n{code}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run
