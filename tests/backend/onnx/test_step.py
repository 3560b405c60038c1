"""A step as an ONNX file, run here as a user would run it."""

import numpy as np
import pytest
import torch

import opspec
from opspec.cli import main

onnxruntime = pytest.importorskip("onnxruntime")
READER = "x[B, T, 8], memory[B, S, 8] -> out\ndecoder_block(x, memory, 2, window_size=3)"


def stepped(path, name, chunks, state):
    file, outputs = onnxruntime.InferenceSession(path), []
    for chunk in chunks:
        out, *rest = file.run(None, {name: chunk.numpy(), **state})
        for port, value in zip(file.get_outputs()[1:], rest, strict=True):
            state[port.name.replace("next.", "state.")] = value
        outputs.append(torch.as_tensor(out))
    return torch.cat(outputs, 1)


@pytest.mark.slow
def test_a_decoder_starts_from_zeros(tmp_path):
    constants = {"vocabulary": 20, "width": 36, "hidden": 8, "depth": 1}
    model, path = opspec.network(opspec.zoo("smollm2_135m"), constants=constants), tmp_path / "s"
    ids = torch.randint(20, (3, 11))
    opspec.export_onnx(opspec.stream(model), path, ids)
    state = {
        port.name: np.zeros(
            [{"B": 3}.get(n, 0) if isinstance(n, str) else n for n in port.shape],
            "int64" if "int64" in port.type else "float32",
        )
        for port in onnxruntime.InferenceSession(path).get_inputs()[1:]
    }
    assert list(state) == ["state.position", "state.block0.attn.keys", "state.block0.attn.values"]
    found = stepped(path, "ids", ids.split([1, 6, 1, 3], 1), state)
    torch.testing.assert_close(found, model(ids))


@pytest.mark.slow
def test_context_has_a_graph_of_its_own(tmp_path):
    model, x, memory = opspec.network(READER), torch.randn(1, 9, 8), torch.randn(1, 5, 8)
    opspec.export_onnx(opspec.stream(model), tmp_path / "step", start=tmp_path / "start")
    start = onnxruntime.InferenceSession(tmp_path / "start")
    first = start.run(None, {"x": x[:, :1].numpy(), "memory": memory.numpy()})
    state = dict(zip([port.name for port in start.get_outputs()], first, strict=True))
    torch.testing.assert_close(
        stepped(tmp_path / "step", "x", x.split(1, 1), state), model(x, memory)
    )
    assert state["state.n0.attn.keys"].shape == (1, 2, 2, 4)


@pytest.mark.slow
def test_the_command_exports_strides_and_recurrent_layers(tmp_path):
    text = "x[B, T, 4] -> out\nconv1d(4, 3, stride=2, causal=True, channels_last=True)\nlstm(4)\n"
    (network := tmp_path / "net.opnet").write_text(text + "mamba2(heads=2, head_dim=4, d_state=2)")
    step, start = str(tmp_path / "step.onnx"), str(tmp_path / "start.onnx")
    assert main(["export", str(network), "-o", step, "--step", "--start", start]) == 0
    names = [port.name for port in onnxruntime.InferenceSession(step).get_inputs()]
    assert {"state.n0.tail", "state.n1.last_c", "state.n2.memory"} <= set(names)


@pytest.mark.slow
def test_a_wrong_step_is_not_written(fails, registry_of, tmp_path):
    spec = 'extends = "relu"\ntorch.forward = "x.cumsum(1)"\nstream.mixes = "[]"'
    model = opspec.network("x[B, T] -> out\nmine()", registry=registry_of(mine=spec))
    (path := tmp_path / "step.onnx").write_text("old")
    assert "the export is wrong" in fails(
        "E_RUNTIME", opspec.export_onnx, opspec.stream(model), path
    )
    assert path.read_text() == "old"


def test_a_first_state_that_is_computed_needs_its_file(fails, tmp_path):
    model, path = opspec.network(READER), tmp_path / "step.onnx"
    session = opspec.stream(model)
    assert "second file" in fails("E_ARGUMENT", opspec.export_onnx, session, path)
    assert "both go to" in fails("E_ARGUMENT", opspec.export_onnx, session, path, start=path)
    assert "export of a step" in fails("E_ARGUMENT", opspec.export_onnx, model, path, start=path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_file_refuses_what_a_session_would_refuse_or_hold_back(tmp_path):
    text = """x[B, T, 4] -> out
require_size(avg_pool(transpose(1, 2), 2), T, "<=", 40)
h = transpose(1, 2)
softmax(h @ transpose(h, 1, 2) + triu(full(T // 2, T // 2, value="-inf"), 1)) @ h"""
    model, path, x = opspec.network(text), tmp_path / "step.onnx", torch.randn(2, 42, 4)
    opspec.export_onnx(opspec.stream(model), path)
    state = {
        port.name: np.zeros(
            [{"B": 2}.get(n, 0) if isinstance(n, str) else n for n in port.shape],
            "int64" if "int64" in port.type else "float32",
        )
        for port in onnxruntime.InferenceSession(path).get_inputs()[1:]
    }
    found = stepped(path, "x", x[:, :38].split([3, 1, 34], 1), state)
    torch.testing.assert_close(found, model(x[:, :38]))
    for count, words in ((4, "needs T <= 40"), (1, "needs a chunk that adds to T // 2")):
        with pytest.raises(Exception, match=words):
            stepped(path, "x", [x[:, :count]], state)
