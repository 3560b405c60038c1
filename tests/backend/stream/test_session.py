"""What a session promises its caller."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import opspec
from opspec.backend.stream.cache import append, recent

READER = """
memory[B, S, 8], x[B, T, 8], mask?[B, T]:bool -> out
decoder_block(x, memory, 2, mask=mask)
"""


def buffer_bytes(session):
    return sum(tensor.untyped_storage().nbytes() for tensor in session.state.values())


def test_running_past_the_table_leaves_the_session_usable(language_model, fails):
    ids, session = torch.randint(11, (2, 16)), opspec.stream(language_model)
    first = session(ids[:, :14])
    text = fails("E_RUNTIME", session, ids[:, :3])
    assert "T <= 16" in text
    assert "pos_embed(16" in text
    found = torch.cat([first, session(ids[:, 14:])], 1)
    torch.testing.assert_close(found, language_model(ids), rtol=1e-4, atol=1e-4)
    fails("E_RUNTIME", session, ids[:, :1])
    session.reset()
    torch.testing.assert_close(session(ids[:, :14]), first)


def test_a_step_that_fails_half_way_changes_nothing(fails):
    text = "x[B, T, 8], places[B, T]:int64 -> out\nlstm(x, 8)\nattention(2, causal=True)\n"
    model = opspec.network(text + "pos_embed(4, position_ids=places)")
    x, places, session = torch.randn(2, 4, 8), torch.arange(4).expand(2, 4), opspec.stream(model)
    first = session(x[:, :2], places[:, :2])
    assert "pos_embed(4" in fails("E_RUNTIME", session, -x[:, 2:], places[:, 2:] + 1)
    assert session.position == 2
    found = torch.cat([first, session(x[:, 2:], places[:, 2:])], 1)
    torch.testing.assert_close(found, model(x, places))


def test_sessions_run_in_several_threads(language_model, streamed):
    texts = torch.randint(11, (6, 2, 16))
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda ids: streamed(language_model, {"ids": ids}, [1]), texts))
    for ids, logits in zip(texts, found, strict=True):
        torch.testing.assert_close(logits, language_model(ids), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("fork", [copy.copy, copy.deepcopy, lambda session: session.fork()])
def test_a_fork_goes_its_own_way(language_model, ids, fork):
    one = opspec.stream(language_model)
    one(ids[:, :4])
    two = fork(one)
    one(ids[:, 4:5])
    two((ids[:, 4:5] + 1) % 11)
    torch.testing.assert_close(one(ids[:, 5:]), language_model(ids)[:, 5:], rtol=1e-4, atol=1e-4)


def test_a_cache_doubles_and_leaves_older_views_alone():
    values, cache, views, buffers = torch.randn(2, 300, 3), torch.empty(2, 0, 3), [], set()
    for part in values.split(1, 1):
        views.append(cache := append(cache, part, 1))
        buffers.add(cache.data_ptr())
    assert len(buffers) == 6  # room for 17, 34, 68, 136, 272 and 544
    assert all(torch.equal(view, values[:, : n + 1]) for n, view in enumerate(views))
    assert torch.equal(append(recent(cache, 1, 290), part, 1)[:, :-1], values[:, 10:])


def test_memory_is_flat_under_a_window():
    text = (
        "x[B, T, 8], mask[B, T]:bool -> out\nattention(x, 2, mask=mask, causal=True, window_size=4)"
    )
    session, sizes = opspec.stream(opspec.network(text)), []
    for length in (500, *[1] * 100, 300, 1):
        session(torch.randn(1, length, 8), torch.ones(1, length, dtype=torch.bool))
        sizes.append(buffer_bytes(session))
    assert session.state["n0.keys"].shape == (1, 2, 3, 4)
    assert max(sizes) <= 24 * (2 * 8 * 4 + 1)


def test_it_computes_eval_mode_and_leaves_the_model_as_it_is():
    model, x = opspec.network("x[B, 4, T] -> out\nbatch_norm()\ndropout(0.5)"), torch.randn(2, 4, 5)
    found = opspec.stream(model)(x.requires_grad_())
    assert all(layer.training for layer in model.modules())
    assert not found.requires_grad
    torch.testing.assert_close(found, model.eval()(x))


def test_it_follows_new_weights_and_casts(language_model, ids):
    session = opspec.stream(language_model)
    session(ids[:, :3])
    session(ids[:, 3:])
    language_model.reset_parameters(seed=1)
    language_model.double()
    session.reset()
    found = torch.cat([session(ids[:, :3]), session(ids[:, 3:])], 1)
    torch.testing.assert_close(found, language_model(ids))


def test_inference_mode_and_autocast_may_come_and_go(language_model, ids):
    session = opspec.stream(language_model)
    with torch.inference_mode():
        session(ids[:, :3])
    expected = language_model(ids)
    torch.testing.assert_close(session(ids[:, 3:5]), expected[:, 3:5], rtol=1e-4, atol=1e-4)
    with torch.autocast("cpu", torch.bfloat16), torch.backends.mkldnn.flags(enabled=False):
        found = session(ids[:, 5:])
    torch.testing.assert_close(found.float(), expected[:, 5:], rtol=0.05, atol=0.3)


def test_context_is_given_once_or_again_as_it_was(fails):
    model, memory, x = opspec.network(READER), torch.randn(2, 3, 8), torch.randn(2, 4, 8)
    session, own = opspec.stream(model), memory.clone()
    assert "`memory` is missing" in fails("E_RUNTIME", session, x=x)
    parts = [session(own, x[:, :1]), session(x[:, 1:2]), session(x[:, 2:3], memory=memory)]
    assert "differs from the one" in fails("E_RUNTIME", session, own.zero_(), x[:, 3:])
    parts.append(session(x=x[:, 3:]))
    torch.testing.assert_close(torch.cat(parts, 1), model(memory, x))
    session.reset(memory=own)
    torch.testing.assert_close(session(x), model(own, x))


def test_wrong_chunks_are_refused_by_name(fails):
    model, x = opspec.network(READER), torch.randn(2, 4, 8)
    mask, session = torch.ones(2, 4, dtype=torch.bool), opspec.stream(model, memory=x)
    session(x)
    assert "B is 2" in fails("E_RUNTIME", session, x[:1])
    assert "must have 3 axes" in fails("E_RUNTIME", session, x[:, 0])
    assert "must be float32" in fails("E_RUNTIME", session, x.long())
    assert "must be a tensor" in fails("E_RUNTIME", session, [1.0])
    assert "was not given when" in fails("E_RUNTIME", session, x, mask=mask)
    assert "did you mean `mask`" in fails("E_RUNTIME", session, x, masks=mask)
    assert "too many" in fails("E_RUNTIME", session, x, x, mask, mask)
    assert session.position == 4
    session.reset()
    session(x, mask)
    assert "`mask` is missing" in fails("E_RUNTIME", session, x)
    assert "must be [2, 4]" in fails("E_RUNTIME", session, x, mask[:, :3])
    assert "comes in chunks" in fails("E_ARGUMENT", opspec.stream, model, x=x)
    assert "build it first" in fails("E_ARGUMENT", opspec.stream, model.plan)


class Adapted(nn.Module):
    def __init__(self, base, extra):
        super().__init__()
        self.base, self.extra = base, extra

    def forward(self, x):
        return self.base(x) + self.extra(x)


@pytest.mark.parametrize("path", ["n0.attn.q_proj", "n0.norm1", "n1.kv_up"])
def test_a_layer_that_was_put_in_runs_if_it_keeps_positions_apart(agrees, fails, path):
    text = "x[B, T, 8] -> out\ntransformer_block(2, causal=True)\n"
    model = opspec.network(text + "latent_attention(1, 8, qk_nope_head_dim=4)", seed=0)
    model[path] = Adapted(model[path], nn.Linear(8, 8))
    agrees(model, {"x": torch.randn(2, 9, 8)})
    model[path].extra = nn.Softmax(dim=1)
    assert f"`{path}`" in fails("E_ARGUMENT", opspec.stream, model)


@pytest.mark.parametrize("path", ["block0", "block1.attn"])
def test_what_a_step_would_pass_over_is_refused(language_model, fails, path):
    with language_model[path].register_forward_hook(lambda _, given, out: 2 * out):
        assert f"`{path}` has a forward hook" in fails("E_ARGUMENT", opspec.stream, language_model)
    language_model[path] = nn.Identity()
    assert f"`{path}` is not as it was" in fails("E_ARGUMENT", opspec.stream, language_model)
