"""The kinds of padding, against onnxruntime's own placing of the zeros and torch's own modes."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec

WINDOWS = pytest.mark.parametrize(
    ("kernel", "stride"), [(3, 2), (4, 2), (5, 3), (4, 1), (1, 2), (2, 3)]
)
RANKS = pytest.mark.parametrize(("suffix", "axes"), [("1d", "T"), ("", "H, W"), ("3d", "T, H, W")])


def same_upper(kind, x, layer):
    """What ONNX's operator gives with `auto_pad`, which follows TensorFlow."""
    onnxruntime, helper = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx").helper
    feed = {"x": x, "w": layer.weight, "b": layer.bias}
    node = helper.make_node(kind, list(feed), ["y"], auto_pad="SAME_UPPER", strides=layer.stride)
    *inputs, output = (helper.make_tensor_value_info(name, 1, None) for name in [*feed, "y"])
    graph = helper.make_graph([node], "oracle", inputs, [output])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return torch.from_numpy(session.run(None, {k: t.detach().numpy() for k, t in feed.items()})[0])


def inputs(axes):
    rank = len(axes.split(","))
    return [torch.randn(2, 3, *range(start, start + rank)) for start in (1, 6, 7, 8)]


@RANKS
@WINDOWS
def test_tensorflows_padding_follows_each_calls_size(suffix, axes, kernel, stride):
    call = f'conv{suffix}(4, {kernel}, stride={stride}, padding="tf_same")'
    model = opspec.network(f"x[B, 3, {axes}] -> out\n{call}")
    for x in inputs(axes):
        wanted = same_upper("Conv", x, model[0])
        fixed = opspec.network(call, input_shape=x.shape)
        fixed.load_state_dict(model.state_dict())
        assert_close([model(x), fixed(x)], [wanted, wanted])


@RANKS
@WINDOWS
def test_a_transposed_convolution_with_same_padding_is_the_gradient_of_that(
    suffix, axes, kernel, stride
):
    options = f"{kernel}, stride={stride}, bias=False"
    up = opspec.network(f'x[B, 3, {axes}] -> out\ndeconv{suffix}(4, {options}, padding="same")')
    down = opspec.network(f'x[B, 4, {axes}] -> out\nconv{suffix}(3, {options}, padding="tf_same")')
    down.load_state_dict(up.state_dict())
    for x in inputs(axes):
        large = torch.zeros(2, 4, *[size * stride for size in x.shape[2:]], requires_grad=True)
        assert_close(up(x), torch.autograd.grad(down(large), large, x)[0])


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [(2, 1), "same", "valid"])
def test_padding_modes_are_torchs(mode, padding):
    call = f"conv(4, (4, 3), padding={padding!r}, padding_mode={mode!r})"
    model = opspec.network(f"x[B, 3, H, W] -> out\n{call}")
    theirs, x = nn.Conv2d(3, 4, (4, 3), padding=padding, padding_mode=mode), torch.randn(2, 3, 5, 6)
    theirs.load_state_dict(model[0].state_dict())
    assert_close(model(x), theirs(x))
