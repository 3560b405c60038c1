import re

import pytest
import torch
from torch.testing import assert_close

import opspec

KINDS = pytest.mark.parametrize("kind", ["lstm", "gru", "rnn"])
HALVES = pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)


def final_states(kind, layer, x, directions):
    """torch's `h_n`, with the directions side by side."""
    theirs = getattr(torch.nn, kind.upper())(12, 20, batch_first=True, bidirectional=directions > 1)
    theirs.load_state_dict(layer.state_dict())
    state = theirs(x)[1]
    return torch.cat((state[0] if kind == "lstm" else state).unbind(), 1)


@KINDS
def test_the_pages_advice_gives_torchs_final_state(kind):
    spec, x = opspec.Registry()[kind].spec, torch.randn(3, 7, 12)
    advice = re.findall(r"```text\n(.*?)```", spec.description, re.S)[-1]
    assert advice in [example.network for example in spec.examples]
    for directions, text in enumerate([f"{kind}(20)\nselect(1, -1)", advice], 1):
        model = opspec.network(text, shape="x[B, T, 12] -> out")
        assert_close(model(x), final_states(kind, model[0], x, directions))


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
