import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

import opspec

KINDS = pytest.mark.parametrize("kind", ["lstm", "gru", "rnn"])
HALVES = pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
HOLES = torch.tensor([[0, 0, 1, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1, 0], [0] * 7]).bool()


def stateful(kind, options=""):
    """A model of `x`, `keep` and the first states, torch's layer with its weights, and inputs."""
    names = ["h", "c"] if kind == "lstm" else ["h"]
    starts, ends = ", ".join(f"{n}0" for n in names), ", ".join(names)
    widths = {"h": 3 if options else 5, "c": 5}
    ports = ", ".join(f"{n}0[4, B, {widths[n]}]" for n in names)
    model = opspec.network(f"""
        x[B, T, 6], keep[B, T]:bool, {ports} -> out, {ends}
        out, {ends} = {kind}(
            x, {starts}, 5, layers=2, bidirectional=True, mask=keep, return_state=True, {options}
        )
    """)
    more = {"proj_size": 3} if options else {}
    theirs = getattr(torch.nn, kind.upper())(6, 5, 2, batch_first=True, bidirectional=True, **more)
    theirs.load_state_dict(model[0].state_dict())
    return model, theirs, torch.randn(3, 7, 6), [torch.randn(4, 3, widths[n]) for n in names]


def called(theirs, x, states):
    out, last = theirs(x, tuple(states) if len(states) == 2 else states[0])
    return out, *(last if len(states) == 2 else [last])


@pytest.mark.parametrize(
    ("kind", "options"), [("lstm", ""), ("lstm", "proj_size=3"), ("gru", ""), ("rnn", "")]
)
def test_a_mask_gives_what_packed_sequences_give(kind, options):
    model, theirs, x, states = stateful(kind, options)
    lengths = torch.tensor([4, 6, 1])
    out, *last = called(theirs, pack_padded_sequence(x, lengths, True, False), states)
    wanted = pad_packed_sequence(out, True, total_length=7)[0], *last
    got = model(x, torch.arange(7) < lengths[:, None], *states)
    assert_close(got, wanted)
    for result in (got, wanted):
        sum(part.square().sum() for part in result).backward()
    assert_close(*[[p.grad for p in layer.parameters()] for layer in (model, theirs)])


@KINDS
def test_padding_may_stand_anywhere_and_hold_anything(kind):
    model, theirs, x, states = stateful(kind)
    out, *last = model(x.masked_fill(~HOLES[..., None], torch.nan), HOLES, *states)
    assert not out[~HOLES].any()
    for row in (0, 1):
        alone = called(theirs, x[row, HOLES[row]], [state[:, row] for state in states])
        assert_close([out[row, HOLES[row]], *[state[:, row] for state in last]], alone)
    assert_close([state[:, 2] for state in last], [state[:, 2] for state in states])


@KINDS
@pytest.mark.slow
def test_onnx_has_the_mask_and_the_states(kind, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, _, x, states = stateful(kind)
    opspec.export_onnx(model.eval(), tmp_path / "model.onnx")
    feed = dict(zip(model.plan.input_shapes, [t.numpy() for t in (x, HOLES, *states)], strict=True))
    got = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    assert_close([torch.from_numpy(part) for part in got], model(x, HOLES, *states))


@pytest.mark.slow
def test_onnx_refuses_a_projection(tmp_path):
    model = opspec.network("x[B, T, 6] -> out\nlstm(5, proj_size=3)").eval()
    with pytest.raises(opspec.Error, match="proj_size must be 0"):
        opspec.export_onnx(model, tmp_path / "model.onnx")


@KINDS
def test_a_frozen_model_follows_each_calls_mask(kind):
    model, _, x, states = stateful(kind)
    frozen = opspec.freeze(model.eval(), x, torch.ones_like(HOLES), *states)
    assert_close(frozen(x, HOLES, *states), model(x, HOLES, *states))


@KINDS
def test_a_stream_goes_on_from_its_state(kind):
    ends = "h, c" if kind == "lstm" else "h"
    given = "h0, c0" if kind == "lstm" else "h0"
    starts = "h0?[2, B, 5], c0?[2, B, 5]" if kind == "lstm" else "h0?[2, B, 5]"
    model = opspec.network(f"""
        x[B, T, 6], {starts} -> out, {ends}
        out, {ends} = {kind}(x, {given}, 5, layers=2, return_state=True)
    """)
    x = torch.randn(3, 7, 6)
    first, *state = model(x[:, :4])
    second, *state = model(x[:, 4:], *state)
    assert_close((torch.cat((first, second), 1), *state), model(x))


@KINDS
def test_tied_cells_are_the_layer(kind):
    state = "h, c" if kind == "lstm" else "h"
    model = opspec.network(f"""
        x[B, 4, 6] -> out
        h = constant(x, 5)
        {state} = {kind}_cell(x[:, 0], {state.replace("c", "h")}, name="cell")
        for t in range(1, 4):
            {state} = {kind}_cell(x[:, t], {state}, tie="cell")
        out = h
    """)
    theirs, x = getattr(torch.nn, kind.upper())(6, 5, batch_first=True), torch.randn(3, 4, 6)
    theirs.load_state_dict({f"{key}_l0": value for key, value in model.cell.state_dict().items()})
    assert_close(model(x), theirs(x)[0][:, -1])


@KINDS
@HALVES
@pytest.mark.parametrize("before", ["", "linear(6)\n"], ids=["first", "after a linear layer"])
def test_autocast_trains_on_any_processor(kind, half, before):
    text = f"x[B, T, 6] -> out\n{before}{kind}(8, layers=2, bidirectional=True)\nlinear(3)"
    model, x = opspec.network(text, seed=0), torch.randn(2, 9, 6)
    with torch.autocast("cpu", half):
        result = model(x)
    result.sum().backward()
    assert_close(result.float(), model(x), rtol=0, atol=0.03)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@KINDS
@HALVES
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_and_float16_models_train_on_any_processor(kind, half, autocast):
    model, x = opspec.network(f"x[B, T, 6] -> out\n{kind}(8)", seed=0), torch.randn(2, 9, 6)
    expected = model(x)
    with torch.autocast("cpu", half, enabled=autocast):
        result = model.to(half)(x if autocast else x.to(half))
    result.sum().backward()
    assert_close(result.float(), expected, rtol=0, atol=0.03)


def test_autocast_keeps_a_long_memory():
    model = opspec.network("x[B, T, 1] -> out\nlstm(1)")
    state = {key: torch.zeros_like(weight) for key, weight in model.state_dict().items()}
    # Open gates, so that the memory sums steps that bfloat16 would stop adding at a quarter.
    model.load_state_dict(state | {"n0.bias_ih_l0": torch.tensor([20, 20, 0.0005, 20])})
    with torch.autocast("cpu", torch.bfloat16):
        last = model(torch.zeros(1, 2000, 1, dtype=torch.bfloat16))[0, -1, 0]
    assert last.item() == pytest.approx(torch.tensor(1.0).tanh().item(), abs=0.01)


def test_one_sequence_needs_its_flag():
    with pytest.raises(opspec.Error, match="must have 3 axes, with the batch first"):
        opspec.resolve("x[B, 6] -> out\nlstm(5)")
    model = opspec.network("x[T, 6], keep[T]:bool -> out\nlstm(x, 5, mask=keep, batched=False)")
    theirs, x = torch.nn.LSTM(6, 5), torch.randn(7, 6)
    theirs.load_state_dict(model[0].state_dict())
    assert_close(model(x, HOLES[1])[HOLES[1]], theirs(x[HOLES[1]])[0])


@KINDS
def test_a_spec_that_extends_a_layer_needs_no_word_of_state(kind, tmp_path):
    more = 'torch.forward = "module(x)[0].reshape(B, T, K)"'
    (tmp_path / "mine.toml").write_text(f'extends = "{kind}"\n{more}')
    text, x = "x[B, T, 6] -> out\n{}(5)", torch.randn(2, 3, 6)
    mine = opspec.network(text.format("mine"), registry=opspec.Registry(tmp_path), seed=0)
    assert_close(mine(x), opspec.network(text.format(kind), seed=0)(x))


@KINDS
def test_an_empty_batch_with_a_mask(kind):
    model = opspec.network(f"x[0, T, 6], keep[0, T]:bool -> out\n{kind}(x, 5, mask=keep)")
    assert model(torch.ones(0, 7, 6), HOLES[:0]).shape == (0, 7, 5)
