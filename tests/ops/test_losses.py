"""The losses against torch's own layers, where generated cases do not reach."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import BaseTorchFunctionMode
from torch.testing import assert_close

import opspec

CLUSTERS = "20, (4, 10), 2.0, True, name='op'"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("y[B]:float32", "`target` must be int64, but is float32"),
        ("y[B]:int32", "`target` must be int64, but is int32"),
        ("y[B, 5]:int64", "`target` must be float32, float16, bfloat16 or float64, but is int64"),
        ("y[B, 5]:float64", "`target` is float64, but `input` is float32"),
    ],
)
def test_the_rank_of_a_target_decides_its_dtype(target, message):
    with pytest.raises(opspec.Error, match=message):
        opspec.resolve(f"x[B, 5], {target} -> out\ncross_entropy(x, y)")


def test_only_a_later_number_input_may_hold_indices(tmp_path):
    spec = 'extends = "mse_loss"\nports.target.holds_indices = "len(S) == 1"\n'
    (tmp_path / "odd.toml").write_text(spec, encoding="utf-8")
    with pytest.raises(opspec.Error, match="is for a `:number` input after the first"):
        opspec.Registry(tmp_path)["odd"]


def test_l1_loss_keeps_its_weight_under_a_function_mode():
    model = opspec.network("x[B], y[B], w[B] -> out\nl1_loss(x, y, w)")
    with BaseTorchFunctionMode():
        assert model(torch.tensor([2.0, 9.0]), torch.zeros(2), torch.tensor([1.0, 0.0])) == 2


def test_both_adaptive_ops_match_torchs_layer():
    torch.manual_seed(0)
    layer = nn.AdaptiveLogSoftmaxWithLoss(8, 20, [4, 10], 2.0, head_bias=True)
    x, y = torch.randn(20, 8), torch.randperm(20)
    loss = opspec.network(
        f"x[B, 8], y[B] -> a, b\na, b = adaptive_log_softmax_with_loss(x, y, {CLUSTERS})"
    )
    whole = opspec.network(f"x[B, 8] -> out\nadaptive_log_softmax({CLUSTERS})")
    for model in (loss, whole):
        model["op"].load_state_dict(layer.state_dict())
    assert_close(tuple(loss(x, y)), tuple(layer(x, y)))
    assert_close(whole(x), layer.log_prob(x))


def test_chunks_of_a_linear_cross_entropy_keep_no_scores_for_the_backward_pass():
    def saved_widths(arguments):
        model = opspec.network(
            f"x[B, 3], y[B]:int64 -> out\nlinear_cross_entropy(x, y, {arguments})"
        )
        widths = set()

        def note(tensor):
            widths.update(tensor.shape)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model(torch.randn(8, 3), torch.arange(8))
        return widths

    assert 50 in saved_widths("50")
    assert 50 not in saved_widths("50, batch_chunk_size=4")


def test_ctc_loss_trains_the_scores_before_its_log_softmax():
    text = "x[T, B, 5], y[B, N], t[B], n[B] -> out\nctc_loss(log_softmax(x), y, t, n)"
    x = torch.randn(6, 2, 5, generator=torch.Generator().manual_seed(0)).requires_grad_()
    others = torch.tensor([[1, 1, 2], [4, 3, 0]]), torch.tensor([6, 4]), torch.tensor([3, 2])
    ours, theirs = opspec.network(text)(x, *others), F.ctc_loss(x.log_softmax(-1), *others)
    assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["y[B]:int64", "y[B, 5]"])
def test_onnx_keeps_class_weights_and_smoothing(target, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    text = f"x[B, 5], {target}, w[5] -> out\ncross_entropy(x, y, w, label_smoothing=0.2)"
    opspec.export_onnx(opspec.network(text), tmp_path / "loss.onnx")
    torch.manual_seed(0)
    y = torch.tensor([4, -100, 1]) if "int64" in target else torch.rand(3, 5)
    inputs = {"x": torch.randn(3, 5), "y": y, "w": torch.rand(5)}
    session = onnxruntime.InferenceSession(tmp_path / "loss.onnx")
    (loss,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    assert_close(torch.as_tensor(loss), F.cross_entropy(*inputs.values(), label_smoothing=0.2))
