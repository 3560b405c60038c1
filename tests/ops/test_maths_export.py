"""Options that torch's ONNX exporter gets wrong when they are passed on as they are."""

import onnxruntime
import pytest
import torch

import opspec

CALLS = {
    "clamp(x, 0.25, 1)": lambda x: x.clamp(0.25, 1),
    "amax(x) - amin(x)": lambda x: x.max() - x.min(),
    "argmax(x, keepdim=True) - argmin(x, keepdim=True)": lambda x: (
        x.argmax(keepdim=True) - x.argmin(keepdim=True)
    ),
    "sort(round(x), 1, True, stable=True)[1]": lambda x: x.round().argsort(
        dim=1, descending=True, stable=True
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_the_file_gives_torchs_values(call, tmp_path):
    model = opspec.resolve(f"x[B, T, 4] -> out\nout = {call}").build().eval()
    opspec.export_onnx(model, tmp_path / "model.onnx")
    x = torch.randn(2, 30, 4, generator=torch.Generator().manual_seed(0))
    (out,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(out), CALLS[call](x))
