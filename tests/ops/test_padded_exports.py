"""Padding that follows a run-time size must still follow it once the model is traced."""

import pytest
import torch
from torch.testing import assert_close

import opspec


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        'x[B, 4, H, W] -> out\nconv(2, (3, 2), stride=(2, 3), padding="tf_same")',
        "x[B, H, W, 4] -> out\nwindow_attention(2, 4, shift=2, pad=True, always_shift=False)",
        "x[B, H, W, 4] -> out\npatch_merging(pad=True)",
    ],
)
def test_every_remainder(text, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = opspec.network(text, seed=0).eval()
    axes = model.plan.input_shapes["x"]
    inputs = [
        torch.randn([{"B": 2, "H": height, "W": width}.get(axis, axis) for axis in axes])
        for height, width in [(13, 10), (8, 12), (7, 9), (10, 11), (4, 8)]
    ]
    exported = torch.export.export(model, (inputs[0],), dynamic_shapes=model.dynamic_shapes())
    opspec.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for x in inputs:
        assert_close(exported.module()(x), model(x))
        assert_close(torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), model(x))
