"""A part of the sweep: models of other libraries, and torch's own samples of its layers."""

import importlib
from pathlib import Path

import pytest
import torch

import opspec

pytestmark = pytest.mark.slow

FAMILIES = [
    *("bert", "deberta", "gpt2", "gemma2", "mixtral", "bart", "vit", "swin", "convnext"),
    *("wav2vec2", "vae", "dit", "nn.Transformer"),
]


@pytest.fixture(scope="module")
def sweep():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        return importlib.import_module("sweep")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_comes_in(sweep, name):
    assert sweep.check_family(name).plan.batch == "B"


def test_a_llama_has_its_norms_as_layers_and_goes_to_onnx(sweep, tmp_path):
    model = sweep.check_family("llama")
    assert [node.op for node in model.plan.walk()].count("rms_norm") == 5
    assert not any(weight.buffer for weight in model.plan.weights.values())
    ids = torch.randint(90, (2, 6))
    opspec.export_onnx(model, tmp_path / "llama.onnx", ids, torch.ones_like(ids))  # it compares


@pytest.mark.filterwarnings("ignore")
def test_a_sample_of_each_of_torchs_layers_comes_in(sweep):
    refused = []
    for name, info in sweep.layers().items():
        for sample in sweep.samples_of(info, training=True, most=1):
            try:
                sweep.check_layer(*sample)
            except opspec.Error as caught:
                refused.append((name, caught.diagnostics[0].message))
    assert refused == []
