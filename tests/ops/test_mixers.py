"""What small generated cases do not reach: long scans, extreme decays and lopsided routing."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import opspec

SCANS = [
    "mamba2(heads=4, head_dim=6, d_state=5, groups=2, chunk_size={})",
    "gated_delta_attention(2, decay_kind='channel', chunk_size={})",
    "gated_delta_attention(2, decay_kind='head', chunk_size={})",
]


def built(call, contract="x[B, T, 12]", **options):
    return opspec.resolve(f"{contract} -> out\n{call}", **options).build(seed=0)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("call", SCANS)
@pytest.mark.parametrize("log_rate", [-12.0, 0.0, 6.0], ids=["slow", "usual", "abrupt"])
@pytest.mark.parametrize("repeated", [False, True], ids=["varied", "one token repeated"])
def test_a_long_scan_in_chunks_equals_the_token_by_token_one_in_float64(call, log_rate, repeated):
    chunked, exact = built(call.format(64)), built(call.format(1), dtype="float64")
    torch.nn.init.constant_(chunked[0].A_log, log_rate)
    exact.load_state_dict(chunked.state_dict())
    x = noise(1, 1, 12).repeat(1, 150, 1) if repeated else noise(1, 150, 12)
    results = []
    for model, given in ((chunked, x.clone()), (exact, x.double())):
        out = model(given.requires_grad_())
        out.square().sum().backward()
        results.append((out.float(), given.grad.float()))
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-4)
    assert all(weight.grad.isfinite().all() for weight in chunked.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("call", SCANS)
def test_an_exported_scan_takes_any_number_of_chunks(call):
    model = built(call.format(6))
    sizes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    exported = torch.export.export(model, (noise(2, 5, 12),), dynamic_shapes=(sizes,)).module()
    for x in (noise(1, 1, 12), noise(3, 6, 12), noise(2, 41, 12)):
        torch.testing.assert_close(exported(x), model(x), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("call", SCANS)
def test_a_compiled_scan_trains_at_a_second_length(call):
    model = built(call.format(4))
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for x in (noise(3, 7, 12), noise(2, 10, 12)):
        gradients = [torch.autograd.grad(m(x).sum(), [*m.parameters()]) for m in (compiled, model)]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_one_expert_can_take_every_token_at_no_further_cost():
    model = built("moe(4, 7, 1)", "x[B, 30, 12]")
    layer, x = model[0], noise(1, 30, 12).abs()
    with torch.no_grad():
        layer.router.weight.zero_()[2] = 0.1
    with FlopCounterMode(display=False) as counter:
        out = model(x)
    assert counter.get_total_flops() == 2 * model.plan.macs == 2 * 30 * 12 * (4 + 2 * 7)
    out.sum().backward()
    assert layer.up_weight.grad.flatten(1).any(1).tolist() == [False, False, True, False]
    assert layer.router.weight.grad.abs().min() > 0
    torch.testing.assert_close(model(x.flip(1)), out.flip(1))


def test_sigmoid_shares_survive_scores_that_all_underflow():
    model = built("moe(4, 7, scoring='sigmoid')")
    with torch.no_grad():
        model[0].router.weight.abs_().mul_(-1000)
    out = model(noise(2, 3, 12).abs())
    assert out.isfinite().all() and out.abs().min() > 0


@pytest.mark.parametrize(
    ("shift", "token", "rows", "columns"),
    [
        (0, (4, 7), range(3, 6), range(6, 9)),
        (1, (3, 4), range(1, 4), range(4, 7)),
        (1, (0, 8), range(1), range(7, 9)),
    ],
)
def test_a_token_reaches_its_own_window_and_nothing_across_an_edge(shift, token, rows, columns):
    model = built(f"window_attention(2, 3, shift={shift})", "x[B, H, W, 4]")
    x = noise(2, 6, 9, 4).requires_grad_()
    model(x)[(1, *token)].sum().backward()
    assert x.grad.any(-1).nonzero().tolist() == [[1, r, c] for r in rows for c in columns]


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "lstm(5, layers=2, bidirectional=True)",
        "gru(5, bidirectional=True)",
        "rnn(5, layers=2, nonlinearity='relu', bias=False)",
    ],
)
def test_a_recurrent_layer_exports_to_onnx_for_any_length(call, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = built(f"{call}\nlinear(3)")
    opspec.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert not isinstance(session.get_outputs()[0].shape[1], int)
    for x in (noise(1, 1, 12), noise(3, 11, 12)):
        (out,) = session.run(None, {"x": x.numpy()})
        torch.testing.assert_close(torch.from_numpy(out), model(x), rtol=1e-4, atol=1e-5)
