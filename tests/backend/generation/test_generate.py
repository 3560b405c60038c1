"""What `opspec.generate` promises, held to a loop of whole passes."""

import pytest
import torch

import opspec

SIZES = {"vocabulary": 23, "width": 12, "depth": 1, "heads": 3}
NO_MASK = """
    ids[B, T]:int32, style[B, 1, 8] -> hidden, logits
    embedding(ids, 23, 8) + style
    pos_embed(12)
    hidden = transformer_block(2, causal=True)
    logits = linear(23)
"""
IDS = torch.tensor([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3], [8, 9, 7, 9, 3]])
MASK = torch.arange(5) >= torch.tensor([[2], [0], [2]])


def lively(model):
    """Random weights of the usual scale would repeat one token."""
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.data.normal_(generator=generator)
    return model


@pytest.fixture(scope="module")
def model():
    return lively(opspec.network(opspec.zoo("gpt2"), constants={**SIZES, "max_len": 16}))


def by_whole_passes(scores_of, ids, count):
    for _ in range(count):
        ids = torch.cat([ids, scores_of(ids)[:, -1:].argmax(2).to(ids.dtype)], 1)
    return ids


def test_greedy_tokens_are_those_of_whole_passes_in_eval_mode(model):
    found = opspec.generate(model.train(), IDS, max_new_tokens=12)
    assert model.training and found[:, 5:].unique().numel() > 3
    assert found.equal(by_whole_passes(model.eval(), IDS, 12))
    assert opspec.generate(model, IDS, 0).equal(IDS)
    assert opspec.generate(model, IDS, 12, temperature=0).equal(found)


@pytest.mark.parametrize("mask", [MASK, MASK.long()])
def test_a_padded_row_gets_what_it_would_alone(model, mask):
    found = opspec.generate(model, IDS.where(MASK, -100), 6, mask=mask)
    for row, ids, real in zip(found, IDS, MASK, strict=True):
        assert row[5:].equal(by_whole_passes(model.eval(), ids[real][None], 6)[0, -6:])
    assert found[0, 0] == -100


def test_so_it_does_from_a_model_that_takes_no_mask():
    model, style = lively(opspec.network(NO_MASK)), torch.randn(3, 1, 8)
    found = opspec.generate(model, IDS, 6, mask=MASK, style=style)
    for row, ids, real, own in zip(found, IDS.int(), MASK, style[:, None], strict=True):
        alone = by_whole_passes(lambda ids, own=own: model(ids, own)[1], ids[real][None], 6)
        assert row[5:].tolist() == alone[0, -6:].tolist()


@pytest.mark.parametrize("port", ["mask?[B, T]:bool", "attention_mask[B, T]:int64"])
def test_so_it_does_where_the_mask_leaves_padding_in_the_positions(port):
    name = port.partition("[")[0].rstrip("?")
    text = f"""ids[B, T]:int64, {port} -> out
h = pos_embed(embedding(ids, 23, 8), 12)
attention(h, 2, causal=True, mask=cast({name}, "bool"))
linear(23)"""
    model = lively(opspec.network(text))
    found = opspec.generate(model, IDS, 6, mask=MASK)
    for row, ids, real in zip(found, IDS, MASK, strict=True):
        assert row[5:].equal(opspec.generate(model, ids[real][None], 6)[0, -6:])


NO_STEP = """ids[B, T]:int64 -> out
h = pos_embed(embedding(23, 8), 16)
linear(h + flip(cumsum(flip(flip(dropout(h, 0.5), 1), 1), 1), 2), 23)"""


def test_a_causal_network_without_a_step_generates_by_whole_passes():
    model = lively(opspec.network(NO_STEP))
    with pytest.warns(UserWarning, match="each token takes a whole pass: flip"):
        found = opspec.generate(model.train(), IDS, 6, mask=MASK)
    for row, ids, real in zip(found, IDS, MASK, strict=True):
        assert row[5:].equal(by_whole_passes(model.eval(), ids[real][None], 6)[0, -6:])


@pytest.mark.filterwarnings("ignore:each token takes")
def test_whole_passes_do_not_hide_a_look_ahead(fails):
    head = "ids[B, T]:int64 -> out\nh = embedding(23, 23)\n"
    mixing = opspec.network(head + "attention(1)")
    assert "later tokens change" in fails("E_CONSTRAINT", opspec.generate, mixing, IDS * 0, 1)
    late = opspec.network(head + "(h - mean(h, 1, keepdim=True)) * cast(arange(T) > 9)[:, None]")
    assert "mean looks ahead" in fails("E_CONSTRAINT", opspec.generate, late, IDS, 9)


def test_an_encoder_takes_its_inputs_and_its_mask_by_name():
    model = lively(opspec.network(opspec.zoo("flan_t5_small"), constants={**SIZES, "hidden": 9}))
    start, mask = torch.zeros(3, 1, dtype=torch.int64), MASK.flip(1)
    found = opspec.generate(model, start, 5, prompt=IDS, mask=mask.long())
    assert found.equal(by_whole_passes(lambda ids: model.eval()(IDS, ids, mask), start, 5))
    with pytest.raises(opspec.Error, match="also needs `prompt`"):
        opspec.generate(model, IDS)


def test_a_row_repeats_its_stop_token_until_all_have_ended(model):
    free = opspec.generate(model, IDS, 11, temperature=9, seed=0)[:, 5:].tolist()
    stop = [free[0][1], free[1][4], free[2][3]]
    ends = [next(n for n, token in enumerate(row) if token in stop) for row in free]
    assert len(set(ends)) > 1
    expected = [
        [row[min(n, end)] for n in range(max(ends) + 1)]
        for row, end in zip(free, ends, strict=True)
    ]
    found = opspec.generate(model, IDS, 999, temperature=9, seed=0, stop=stop)
    assert found[:, 5:].tolist() == expected


def test_suppressed_tokens_are_never_chosen(model):
    usual = opspec.generate(model, IDS, 8)[:, 5:].unique()
    assert not torch.isin(opspec.generate(model, IDS, 8, suppress=usual)[:, 5:], usual).any()


def test_tokens_come_one_at_a_time_and_leave_gradients_on(model):
    tokens = opspec.generate_tokens(model, IDS, 999)
    first = next(tokens)
    kept = first.clone()
    first.zero_()
    assert torch.is_grad_enabled()
    assert torch.stack([kept, next(tokens)], 1).equal(opspec.generate(model, IDS, 2)[:, 5:])
    with pytest.raises(opspec.Error, match="T <= 16") as caught:
        list(tokens)
    assert caught.value.code == "E_RUNTIME"


def test_a_seed_repeats_its_draws_and_leaves_the_global_generator_alone(model):
    def draw(**seed):
        return opspec.generate(model, IDS, 8, temperature=5.0, **seed)

    state = torch.get_rng_state()
    assert draw(seed=1).equal(draw(seed=1)) and not draw(seed=1).equal(draw(seed=2))
    assert torch.get_rng_state().equal(state)
    first, second = draw(), draw()
    torch.set_rng_state(state)
    assert draw().equal(first) and not first.equal(second)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [
        (1, None, None),
        (0.5, 3, None),
        (1, None, 0.6),
        (9, None, 0.8),
        (2, 9, 0.5),
        (1e-300, 999, 1),
    ],
)
def test_draws_follow_the_distribution(temperature, top_k, top_p):
    model = lively(opspec.network("ids[B, T]:int64 -> out\nembedding(1, 100)"))
    scores = model[0].weight.data.mul_(2)[0].double()
    chances = ((scores - scores.max()) / temperature).softmax(0).tolist()
    kept = sorted(range(100), key=lambda token: -chances[token])[:top_k]
    enough = (top_p or 1) * sum(chances[token] for token in kept)
    while top_p and sum(chances[token] for token in kept[:-1]) >= enough:
        kept.pop()
    expected = torch.tensor([chances[token] if token in kept else 0 for token in range(100)])
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": 0}
    drawn = opspec.generate(model, torch.zeros(10000, 1, dtype=torch.int64), 1, **options)[:, 1]
    found, expected = drawn.bincount(minlength=100) / 10000, expected / expected.sum()
    assert ((found - expected).abs() <= 5 * (expected / 10000).sqrt() + 1e-4 * (expected > 0)).all()


def test_top_k_without_a_temperature_is_greedy_and_says_so(model):
    with pytest.warns(UserWarning, match="without a temperature"):
        assert opspec.generate(model, IDS, 3, top_k=9).equal(opspec.generate(model, IDS, 3))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"ids": "hello"}, "must be a tensor, not str"),
        ({"ids": IDS[0]}, r"ids\[None\]"),
        ({"ids": IDS[:, :0]}, "at least one token"),
        ({"ids": IDS.float()}, "int64 or int32"),
        ({"ids": IDS + 20}, "past the end of its table"),
        *[({"max_new_tokens": n}, "`max_new_tokens` must be") for n in (-1, 2.0, True, None)],
        *[({"temperature": t}, "`temperature` must be") for t in (-1, torch.nan, "1", 10**400)],
        *[({"top_p": p}, "`top_p` must be") for p in (0, 1.5)],
        *[({"stop": stop}, "`stop` must be token ids") for stop in (23, -1, "", b"\n", [[1]])],
        ({"top_k": 0}, "`top_k` must be"),
        ({"seed": 2**64}, "`seed` must be"),
        ({"suppress": range(23)}, "no token can be chosen"),
        ({"mask": MASK.flip(1)}, "row 0 ends in padding"),
        ({"mask": MASK[:2]}, r"`mask` is \[2, 5\]"),
        ({"mask": MASK.float().log()}, "`mask` must be true"),
        ({"temprature": 1.0}, "did you mean `temperature`"),
        ({"eos_token_id": 1}, "here that is `stop`"),
        ({"max_new_tokens": 13}, "T <= 16"),
    ],
)
def test_a_bad_argument_is_refused(model, arguments, words):
    with pytest.raises(opspec.Error, match=words):
        opspec.generate(model, **{"ids": IDS, "max_new_tokens": 2, **arguments})


def test_a_model_without_weights_is_refused(model):
    with pytest.raises(opspec.Error, match="real weights"):
        opspec.generate(model.plan.build("meta"), IDS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x[B, T, 4] -> out\nlinear(4)", "needs an input of token ids"),
        ("ids[B, 5]:int64 -> out\nembedding(23, 4)", "must name the length"),
        ("ids[B, T]:int64 -> out\nembedding(23, 4)\nattention(2)", "attention"),
        ("ids[B, T]:int64 -> a, b\na = embedding(23, 4)\nb = linear(23)", "name that one `logits`"),
        ("a[B, T]:int64, b[B, T]:int64 -> out\nembedding(a + b, 23, 4)", "make up more of `b`"),
    ],
)
def test_a_model_that_cannot_generate_is_refused(text, words):
    with pytest.raises(opspec.Error, match=words):
        opspec.generate(opspec.network(text), IDS)
    with pytest.raises(opspec.Error, match=r"plan\.build"):
        opspec.generate(opspec.resolve(text), IDS)
