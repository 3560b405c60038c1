"""The step as a recording. On the CPU a trace stands in for a CUDA graph: neither runs Python."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import opspec
from opspec.backend.generation import replaying
from opspec.backend.stream.steps import Steps

IDS = torch.tensor([[3, 1, 4], [9, 2, 6]])
HEAD = "ids[B, T]:int64, mask?[B, T]:bool -> out\nh = embedding(ids, 23, 8)\n"
MASKED = HEAD + "attention(2, kv_heads=1, causal=True, rope=True, mask=mask)\nlinear(23)"
NETWORKS = {
    "positions": MASKED,
    "window": HEAD + "attention(2, causal=True, window_size=7, mask=mask)\nlinear(23)",
    "table": HEAD + "attention(h, 2, causal=True, attn_bias=alibi(h, 2), mask=mask)\nlinear(23)",
    "no cache": "ids[B, T]:int64 -> out\nembedding(23, 8)\ngru(8)\nlinear(23)",
}


class Tuned:
    """As a frozen model is to generation, without the time that tuning takes."""

    def __init__(self, model):
        self.plan, self._model = model.plan, model

    def steps(self, along):
        return Steps(self._model, along)


def lively(text, device="cpu"):
    model = opspec.network(text, seed=0)
    for weight in model.parameters():
        weight.data.normal_(generator=torch.Generator().manual_seed(weight.numel()))
    return model.to(device)


def traced(run, examples):
    graph, shapes = make_fx(lambda *given: run(*given))(*examples), [x.shape for x in examples]

    def replay(*inputs):
        assert [x.shape for x in inputs] == shapes
        return graph(*inputs)

    return replay


@pytest.fixture
def recording(monkeypatch):
    """Takes a recorder, and gives the list to which each replay adds."""

    def use(record, device="cpu"):
        def counting(run, examples):
            replay = record(run, examples)
            return replay and (lambda *inputs: replays.append(1) or replay(*inputs))

        replays = []
        monkeypatch.setitem(replaying.RECORDERS, device, counting)
        monkeypatch.setattr(replaying, "_ROOM", 12)
        return replays

    return use


def drawn(model, ids=IDS, **options):
    return opspec.generate(model, ids, 20, temperature=3.0, seed=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_replays_give_the_ordinary_tokens(recording, name):
    model, replays = lively(NETWORKS[name]), recording(traced)
    assert drawn(Tuned(model)).equal(drawn(model))
    assert len(replays) == 19


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "smollm2_135m"])
def test_the_zoos_decoders_are_replayed(recording, name):
    constants = {"vocabulary": 23, "width": 72, "depth": 1}
    model, replays = opspec.network(opspec.zoo(name), constants=constants), recording(traced)
    assert drawn(Tuned(model)).equal(drawn(model))
    assert len(replays) == 19


def test_a_cache_that_no_mask_guards_is_never_padded(recording):
    model = lively(MASKED.replace("linear(23)", "attention(2, causal=True)\nlinear(23)"))
    replays = recording(lambda run, _: run)
    assert drawn(Tuned(model)).equal(drawn(model)) and not replays


def test_a_replay_that_keeps_its_first_state_is_passed_over(recording):
    model = lively(MASKED)
    replays = recording(lambda run, first: lambda ids, *_: run(ids, *first[1:]))
    assert drawn(Tuned(model)).equal(drawn(model)) and len(replays) == 2


def test_so_is_a_recording_that_fails(recording):
    model = lively(MASKED)
    recording(lambda *_: torch.empty(-1))
    with pytest.warns(UserWarning, match="cannot be recorded"):
        assert drawn(Tuned(model)).equal(drawn(model))


def test_replays_stop_at_the_end_of_a_position_table(fails, recording):
    model = lively(MASKED.replace("attention(", "pos_embed(9, mask=mask)\nattention("))
    replays = recording(lambda run, _: run)
    assert "T <= 9" in fails("E_RUNTIME", drawn, Tuned(model)) and len(replays) == 6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", ["positions", "window", "no cache"])
def test_a_frozen_model_generates_by_a_cuda_graph(recording, name):
    model, ids = lively(NETWORKS[name], "cuda"), IDS.cuda()
    frozen, replays = opspec.freeze(model, ids), recording(replaying.replayed, "cuda")
    assert drawn(frozen, ids).equal(drawn(model, ids))
    assert len(replays) == 19
