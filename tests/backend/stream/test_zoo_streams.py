"""The zoo's decoders, at small sizes, step by step."""

import pytest
import torch

import opspec

SMALL = {
    "gpt2": {"width": 24},
    "smollm2_135m": {"width": 36, "hidden": 8},
    "flan_t5_small": {"width": 16, "hidden": 8, "head_dim": 4},
    "whisper_tiny": {"width": 12},
}


def small(name):
    constants = {"vocabulary": 50, "depth": 2, **SMALL[name]}
    return opspec.network(opspec.zoo(name), constants=constants, seed=0)


@pytest.mark.parametrize("name", ["gpt2", "smollm2_135m"])
def test_a_language_model_streams_with_and_without_left_padding(agrees, name):
    model, ids = small(name), torch.randint(50, (2, 22))
    agrees(model, {"ids": ids})
    agrees(model, {"ids": ids, "mask": torch.arange(22) >= torch.tensor([[0], [7]])})


def test_flan_t5_streams_its_answer(agrees):
    prompt, mask = torch.randint(50, (2, 7)), torch.arange(7) < torch.tensor([[7], [4]])
    agrees(small("flan_t5_small"), {"answer": torch.randint(50, (2, 22))}, prompt=prompt, mask=mask)


def test_whisper_encodes_its_audio_once(agrees, streamed):
    model, ids, mel = small("whisper_tiny"), torch.randint(50, (2, 12)), torch.randn(2, 80, 20)
    agrees(model, {"ids": ids}, mel=mel)
    calls = []
    for path in ("encoder.conv1", "decoder.block0.cross_attn.k_proj"):
        model[path].register_forward_hook(lambda *_, path=path: calls.append(path))
    streamed(model, {"ids": ids}, [1], mel=mel)
    assert calls == ["encoder.conv1", "decoder.block0.cross_attn.k_proj"]


def test_the_last_position_alone_skips_the_other_rows_of_the_head():
    model, ids, rows = small("gpt2").eval(), torch.randint(50, (2, 9)), []
    expected = model(ids)
    model["head"].register_forward_hook(lambda _, given, out: rows.append(out.shape[1]))
    session = opspec.stream(model)
    torch.testing.assert_close(session(ids[:, :8], last=True), expected[:, 7:8])
    torch.testing.assert_close(session(ids[:, 8:], last=True), expected[:, 8:])
    assert rows == [1, 1]
