import copy
import runpy

import onnxruntime
import pytest
import torch

import opspec
from opspec.plan.diagram import mermaid


@pytest.fixture
def everywhere(tmp_path):
    """Holds a model to `expected` on each of `samples`, in every form that it can take."""

    def check(model, expected, samples):
        model.eval()
        opspec.save(model, tmp_path / "model.safetensors")
        opspec.export_python(model, tmp_path / "net.py")
        exported = runpy.run_path(str(tmp_path / "net.py"))["Model"]().eval()
        exported.load_state_dict(model.state_dict())
        opspec.export_onnx(model, tmp_path / "net.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "net.onnx")

        def onnx(*inputs):
            feed = {p.name: t.numpy() for p, t in zip(session.get_inputs(), inputs, strict=True)}
            return torch.from_numpy(session.run(None, feed)[0])

        loaded = opspec.load(tmp_path / "model.safetensors").eval()
        frozen = opspec.freeze(model, *samples[0])
        for form in (model, copy.deepcopy(model), loaded, exported, onnx, frozen):
            for inputs in samples:
                with torch.no_grad():
                    torch.testing.assert_close(
                        form(*inputs), expected(*inputs), atol=1e-4, rtol=1e-4
                    )
        for depth in (1, 4):
            assert str(model.plan.summary(depth, fold=True))
            assert mermaid(model.plan, depth)

    return check
