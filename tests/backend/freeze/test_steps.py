"""A frozen model goes step by step as the model does, through its kernels."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import opspec
from opspec.backend.freeze import steps
from opspec.backend.freeze.native import formulas, machine, packing

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
needs_native = pytest.mark.skipif(machine.processor() is None, reason="needs AVX2")

LLAMA = {"vocabulary": 23, "width": 16, "hidden": 20, "depth": 2, "heads": 4, "kv_heads": 2}
LAYERS = [
    "transformer_block(2, causal=True, window_size=3, rope=True, rope_interleaved=True)",
    "attention(2, causal=True, logit_softcap=2.0, qk_norm='rms_norm', mask=mask)",
    "latent_attention(2, 4, causal=True)",
    "transpose(1, 2); pad((2, 0)); conv1d(8, 3); transpose(1, 2)",
    "lstm(8)",
    "mamba2(head_dim=2, d_state=4)",
    "gated_delta_attention(2)",
    "moe(3, 12)",
]


def chunked(model, lengths, **inputs):
    session = opspec.stream(model)
    chunks = zip(*[x.split(lengths, 1) for x in inputs.values()], strict=True)
    return torch.cat([session(**dict(zip(inputs, own, strict=True))) for own in chunks], 1)


@pytest.fixture(scope="module")
def llama():
    model = opspec.network(opspec.zoo("smollm2_135m"), constants=LLAMA, seed=0).eval()
    model.tokens.weight.data *= 50
    return model


@pytest.fixture
def ids():
    return torch.randint(23, (2, 40), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, call = [], machine.Kernel.__call__
    monkeypatch.setattr(machine.Kernel, "__call__", lambda *given: calls.append(call(*given)))
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_each_kind_of_state_gives_the_whole_pass(layer, kernel_calls):
    first = "linear(x * cast(mask, 'float32')[..., None], 8)"
    text = f"x[B, T, 8], mask[B, T]:bool -> out\n{first}\n{layer}\nlinear(3)"
    model = opspec.network(text, seed=0).eval()
    x, mask = torch.randn(2, 40, 8), torch.arange(40) >= torch.tensor([[0], [4]])
    frozen, lengths = opspec.freeze(model, x, mask), [3, *[1] * 25, 4, 4, 4]
    for rows in (slice(2), slice(1, 2)):
        kernel_calls.clear()
        found = chunked(frozen, lengths, x=x[rows], mask=mask[rows])
        torch.testing.assert_close(found, model(x, mask)[rows], atol=2e-5, rtol=1e-4)
    assert kernel_calls or not machine.processor()


@needs_native
@pytest.mark.parametrize("padding", [None, 3])
def test_a_token_of_a_transformer_is_one_native_call(llama, ids, padding, kernel_calls):
    frozen = opspec.freeze(llama, ids)
    mask = padding and torch.arange(40) >= torch.tensor([[0], [padding]])
    expected = opspec.generate(llama, ids, 50, mask=mask)
    tokens = opspec.generate_tokens(frozen, ids, 50, mask=mask)
    found = [next(tokens), next(tokens)]
    kernel_calls.clear()
    assert torch.stack([*found, *tokens], 1).equal(expected[:, 40:])
    assert len(kernel_calls) == 48


@needs_native
def test_steps_keep_merged_weights_only_as_they_are_packed(llama, ids, monkeypatch):
    merged, pack = [], packing.Packed

    def watched(weight, *others):
        if not any(weight is own for own in llama.parameters()):
            merged.append(weakref.ref(weight))
        return pack(weight, *others)

    monkeypatch.setattr(packing, "Packed", watched)
    stepping = steps.Stepping(llama)
    opspec.generate(stepping, ids, 3)
    gc.collect()
    assert merged and not any(tensor() is not None for tensor in merged)


@needs_native
def test_for_one_text_only_the_steps_that_recur_are_tuned(llama, ids, kernel_calls):
    tokens = opspec.generate_tokens(steps.Stepping(llama), ids, 4)
    found = [next(tokens)]
    assert not kernel_calls
    assert torch.stack([*found, *tokens], 1).equal(opspec.generate(llama, ids, 4)[:, 40:])
    assert kernel_calls


def test_sessions_in_threads_and_in_any_mode_are_independent(llama, ids):
    frozen = opspec.freeze(llama, ids)

    def run(row):
        with torch.inference_mode(row % 2 == 0), torch.autocast("cpu", enabled=row > 1):
            return chunked(frozen, 1, ids=ids[row % 2][None])

    with ThreadPoolExecutor(4) as pool:
        found = torch.cat(list(pool.map(run, range(4))))
    torch.testing.assert_close(found, llama(ids).repeat(2, 1, 1), atol=1e-4, rtol=1e-4)


def test_a_first_step_that_fails_leaves_the_session_and_the_tuning_usable(llama, ids):
    session = opspec.stream(opspec.freeze(llama, ids))
    for position in range(3):
        with pytest.raises(opspec.Error, match="past the end"):
            session(ids[:, :1] + 23)
        found = session(ids[:, position, None])
    torch.testing.assert_close(found, llama(ids[:, :3])[:, 2:], atol=1e-4, rtol=1e-4)


@needs_native
def test_a_wrong_program_is_caught_and_reported(llama, ids, monkeypatch):
    frozen = opspec.freeze(llama, ids)
    for activation in formulas.ACTIVATIONS:
        monkeypatch.setitem(formulas.ACTIVATIONS, activation, formulas.same)
    with pytest.warns(RuntimeWarning, match="outputs differ"):
        found = chunked(frozen, 1, ids=ids[:, :5])
    torch.testing.assert_close(found, llama(ids[:, :5]), atol=1e-4, rtol=1e-4)


def test_a_model_that_looks_ahead_is_refused_and_keeps_no_weights_for_steps():
    model = opspec.network("x[B, T, 8] -> out\nattention(2)")
    with pytest.raises(opspec.Error) as plain:
        opspec.stream(model)
    with pytest.raises(opspec.Error) as frozen:
        opspec.stream(opspec.freeze(model, torch.ones(1, 2, 8)))
    assert frozen.value.diagnostics == plain.value.diagnostics
    kept, weight = steps.Stepping(model), weakref.ref(model[0].q_proj.weight)
    del model, plain
    gc.collect()
    assert kept and weight() is None
