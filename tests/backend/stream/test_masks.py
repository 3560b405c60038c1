"""Attention that only a mask makes causal. What cannot be proved so is refused."""

import random
import re

import pytest
import torch

import opspec

NAMES = {
    "scores": "q @ transpose(k, 1, 2)",
    "q": "linear(x, 4)",
    "k": "linear(x, 4)",
    "i": "expand(arange(T)[:, None], -1, T)",
    "j": "arange(T)[None]",
    "pads": "x[:, None, :, 0] > 0.5",
}
CAUSAL = {
    "triangle": 'softmax(masked_fill(scores, tril(full(T, T, value=1)) == 0, "-inf")) @ x',
    "added": 'softmax((scores + triu(full(T, T, value="-inf"), 1)) / 2) @ x',
    "finite": "softmax(scores + (1 - cast(j <= i)) * -10000) @ x",
    "cut": "softmax(where(tril(full(32, 32, value=1))[:T, :T] > 0, scores, other=-1e9)) @ x",
    "window": "scaled_dot_product_attention(q, k, x, mask=(j <= i) & (i - j < 3))",
    "padding": "scaled_dot_product_attention(q, k, x, mask=~(expand(j > i, B, -1, -1) | pads))",
    "reshaped": "reshape(softmax(reshape(masked_fill(scores, j > i, -1e9), 1, T, T)), T, T) @ x",
    "linear": "tril(scores, -1) @ x",
    "layer": "attention(x, 2, attn_mask=j <= i, window_size=5)",
}
AHEAD = {
    "one more": 'softmax(masked_fill(scores, j > i + 1, "-inf")) @ x',
    "far ahead": 'softmax(masked_fill(scores, (j > i) & (j - i - 20000 < 0), "-inf")) @ x',
    "faster": 'softmax(masked_fill(scores, j > 2 * i, "-inf")) @ x',
    "by data": "scaled_dot_product_attention(q, k, x, mask=expand(j <= i, B, -1, -1) | pads)",
    "floats are added": "scaled_dot_product_attention(q, k, x, mask=tril(full(T, T, value=1)))",
    "floats round": 'softmax(masked_fill(scores, cast(j) > cast(i), "-inf")) @ x',
    "too high": "softmax(masked_fill(scores, j > i, -10)) @ x",
    "first row blind": "softmax(masked_fill(scores, j >= i, -1e9)) @ x",
    "over the rows": 'softmax(masked_fill(scores, j > i, "-inf"), 1) @ x',
    "over the batch": "softmax(masked_fill(scores, j > i, -1e9), 0) @ x",
    "after the softmax": "tril(softmax(scores)) @ x",
    "scaled away": "softmax(masked_fill(scores, j > i, -1e9) * 1e-9) @ x",
    "stretched": "(scores * tril(full(32, 32, value=1))[:T, :1]) @ x",
    "shifted": "(scores * tril(full(32, 32, value=1))[1:][:T, :T]) @ x",
}


def network(text, **options):
    """With those of the names that it uses."""
    for name, value in NAMES.items():
        text = f"{name} = {value}\n{text}" if re.search(rf"\b{name}\b", text) else text
    return opspec.network(f"x[B, T, 4] -> out\n{text}", seed=0, **options)


def inputs(length=20):
    return {"x": torch.randn(2, length, 4)}


@pytest.mark.parametrize("name", CAUSAL)
def test_a_mask_makes_attention_causal(agrees, name):
    agrees(network(CAUSAL[name]), inputs())


@pytest.mark.parametrize("name", AHEAD)
def test_a_mask_that_may_show_a_later_position_is_refused(fails, name):
    model = network(AHEAD[name], device="meta")
    message = fails("E_CONSTRAINT", opspec.stream, model)
    assert re.search("(softmax|matmul|attention) .* cannot run step by step", message)


def test_a_table_is_refused_by_code_that_takes_its_two_sizes_for_one(fails):
    model = network('rearrange(tril(scores), "b t s -> b 1 t s")[:, 0] @ x')
    assert "rearrange has no step form" in fails("E_CONSTRAINT", opspec.stream, model)


def test_a_stored_mask_counts_as_it_is_now(agrees, fails):
    line = 'softmax(masked_fill(scores, (buffer(24, 24, name="m") == 0)[:T, :T], "-inf")) @ x'
    model = network(line)
    model.m.weight.copy_(torch.ones(24, 24).tril())
    agrees(model, inputs())
    session = opspec.stream(model)
    model.m.weight[21, 23] = 1
    assert "softmax looks ahead" in fails("E_CONSTRAINT", session, **inputs())
    assert "softmax looks ahead" in fails("E_CONSTRAINT", opspec.stream, model)


def random_mask(chance, depth=2):
    def number():
        return chance.choice(["i", "j", "i + 1", "j - 1", "2 * i", "-j", "i - j", "3 - i", "j * i"])

    if not depth:
        sign, side = chance.choice(["<", "<=", ">", ">=", "==", "!="]), chance.choice("lu")
        compared = f"({number()} + 0 * i {sign} {chance.choice([number(), '0', '1', '-1'])})"
        triangle = f"(tri{side}(full(T, T, value=2), {chance.randint(-1, 1)}) {sign} 1)"
        return chance.choice([compared, triangle, "(j <= i)"])
    a, b, c = (random_mask(chance, chance.randrange(depth)) for _ in range(3))
    forms = [f"({a} & {b})", f"({a} | {b})", f"(~{a})", f"where({a}, {b}, {c})"]
    return chance.choice([*forms, f"(cast({a}) * cast({b}) - cast({c}) > 0)"])


def check_random_masks(streamed, seeds):
    taken = 0
    for seed in seeds:
        mask = random_mask(random.Random(seed))
        model = network(f"(scores * cast({mask})) @ x")
        try:
            found = streamed(model, given := inputs(9), [1, 3])
        except opspec.Error as caught:
            assert caught.code == "E_CONSTRAINT"
        else:
            torch.testing.assert_close(found, model(**given), msg=mask)
            taken += 1
    assert len(seeds) // 10 < taken < len(seeds)


@pytest.mark.slow
def test_no_random_mask_is_taken_wrongly(streamed):
    check_random_masks(streamed, range(40))


@pytest.mark.slow
def test_an_imported_decoder_streams_and_generates_transformers_tokens(streamed):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.GPTNeoXConfig(
        vocab_size=30, num_hidden_layers=1, initializer_range=0.5, use_cache=False, **sizes
    )
    theirs, ids = transformers.GPTNeoXForCausalLM(config).eval(), torch.randint(30, (2, 7))
    model = opspec.from_torch(theirs, ids, shape="ids[B, T]:int64")
    found = streamed(model, {"ids": ids}, [3, 1])
    torch.testing.assert_close(found, theirs(ids).logits, rtol=1e-4, atol=1e-4)
    options = {"attention_mask": torch.ones_like(ids), "eos_token_id": None, "pad_token_id": 0}
    assert opspec.generate(model, ids, 6).equal(theirs.generate(ids, max_new_tokens=6, **options))
