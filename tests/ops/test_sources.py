"""Ops that take no tensor, through everything that a model goes through."""

import runpy

import onnxruntime
import pytest
import torch

import opspec

NETWORK = """x[B, T, 4] -> out
table = parameter(9, None, std=1, name="table")
order = buffer(4, dtype="int64", value=2, name="order")
h = x + index_select(table, arange(T), 0) * arange(1, 5, dtype="compute")
h = index_select(h, order, -1) + buffer(value=0.5, name="offset")
concat(expand(parameter(1, 4, std=1, name="token"), B, -1, -1), h)
"""


def by_hand(model, x):
    h = x + model.table.weight[: x.shape[1]] * torch.tensor([1, 2, 3, 4])
    h = h[..., model.order.weight] + model.offset.weight
    return torch.cat([model.token.weight.expand(len(x), 1, 4), h], 1)


@pytest.fixture
def model():
    model = opspec.resolve(NETWORK).build(seed=0).eval()
    model.order.weight.copy_(torch.tensor([3, 0, 1, 1]))
    return model


def test_sources_give_what_they_store_and_only_parameters_learn(model):
    x = torch.randn(2, 5, 4)
    torch.testing.assert_close(model(x), by_hand(model, x))
    assert set(dict(model.named_parameters())) == {"table.weight", "token.weight"}
    assert set(model.state_dict()) == {f"{n}.weight" for n in ("table", "order", "offset", "token")}
    assert model.plan.parameters == 40
    model(x).sum().backward()
    assert model.token.weight.grad.tolist() == [[2.0] * 4]


def test_sources_follow_the_models_dtype_and_device(model):
    x = torch.randn(2, 5, 4)
    assert model.bfloat16()(x.bfloat16()).dtype is torch.bfloat16
    assert model.order.weight.dtype is torch.int64
    counter = opspec.resolve("-> out\narange(3)")
    assert counter.build()().tolist() == [0, 1, 2]
    assert counter.build().to("meta")().is_meta and counter.build(device="meta")().is_meta


def test_sources_are_saved_and_exported(model, tmp_path):
    x = torch.randn(3, 7, 4)
    opspec.save(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(opspec.load(tmp_path / "model.safetensors")(x), model(x))
    opspec.export_python(model, tmp_path / "net.py")
    plain = runpy.run_path(str(tmp_path / "net.py"))["Model"]()
    plain.load_state_dict(model.state_dict())
    torch.testing.assert_close(plain(x), model(x))
    assert plain.double()(x.double()).dtype is torch.float64


def test_a_frozen_model_counts_to_each_calls_length(model):
    frozen = opspec.freeze(model, torch.randn(2, 5, 4))
    for x in (torch.randn(2, 5, 4), torch.randn(3, 8, 4)):
        torch.testing.assert_close(frozen(x), by_hand(model, x))


@pytest.mark.slow
def test_an_onnx_file_counts_to_each_calls_length(model, tmp_path):
    opspec.export_onnx(model, tmp_path / "model.onnx")
    session, x = onnxruntime.InferenceSession(tmp_path / "model.onnx"), torch.randn(3, 8, 4)
    (out,) = session.run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(out), by_hand(model, x))


def test_a_network_with_no_input_is_stored_and_shown(tmp_path):
    model = opspec.resolve("-> out\nsoftmax(parameter(2, 3, std=1))").build()
    opspec.save(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(opspec.load(tmp_path / "model.safetensors")(), model())
    opspec.export_python(model, tmp_path / "net.py")
    assert runpy.run_path(str(tmp_path / "net.py"))["Model"]()().shape == (2, 3)
    assert "parameter" in str(model.plan.summary())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x[B, 4] -> out\nx + parameter(x, 4)", "takes no tensor"),
        ("x[B, T] -> out\nx + parameter(T)", "run"),
        ("x[B, 4] -> out\nparameter(4)", "`x` is never used"),
        ("-> out\nrelu()", "no tensor yet"),
        ("-> out\narange(3, 1)", "no number from 3 to 1"),
    ],
)
def test_a_mistake_with_a_source_names_its_cause(text, words):
    with pytest.raises(opspec.Error) as caught:
        opspec.resolve(text)
    assert words in caught.value.diagnostics[0].message
