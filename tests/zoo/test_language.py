import re

import pytest
import torch
import transformers
from torch.testing import assert_close

import opspec

PUBLISHED = {
    "gpt2": 124_439_808,
    "bert_base": 109_482_240,
    "smollm2_135m": 134_515_008,
    "llama3_8b": 8_030_261_248,
    "whisper_tiny": 37_760_640,
}
SMALL = {"vocabulary": 19, "width": 24, "depth": 2, "heads": 6}
SMALL_LLAMA = SMALL | {"hidden": 20, "kv_heads": 2}


def llama(vocabulary, width, hidden, depth, heads, kv_heads, **options):
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=depth,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        rms_norm_eps=1e-5,
        **options,
    )
    return transformers.LlamaForCausalLM(config)


# The default configurations of GPT-2, BERT and Whisper are the published ones.
THEIRS = {
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config()),
    "bert_base": lambda: transformers.BertModel(transformers.BertConfig()),
    "smollm2_135m": lambda: llama(49152, 576, 1536, 30, 9, 3, tie_word_embeddings=True),
    "llama3_8b": lambda: llama(128256, 4096, 14336, 32, 32, 8),
    "whisper_tiny": lambda: transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig()
    ),
}


def resolve(name, **constants):
    return opspec.resolve(opspec.zoo(name), constants=constants)


def build(name, **constants):
    return resolve(name, **constants).build(seed=0).eval()


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", PUBLISHED)
def test_plan_and_model_have_the_published_count(name):
    plan = resolve(name)
    assert plan.parameters == count(plan.build(device="meta")) == PUBLISHED[name]


@pytest.mark.parametrize("name", PUBLISHED)
def test_count_is_that_of_the_transformers_model(name):
    with torch.device("meta"):
        theirs = THEIRS[name]()
    assert resolve(name).parameters == count(theirs)


def test_llama3_gives_logits_for_128000_tokens():
    plan = resolve("llama3_8b")
    assert plan.at(T=128_000).output_shapes["out"] == ("B", 128_000, 128_256)
    ids = torch.zeros(1, 128_000, dtype=torch.int64, device="meta")
    assert plan.build(device="meta")(ids).shape == (1, 128_000, 128_256)


@pytest.mark.parametrize(
    ("name", "theta", "tied"), [("smollm2_135m", 1e5, True), ("llama3_8b", 5e5, False)]
)
def test_small_llama_computes_what_transformers_does(name, theta, tied):
    rotary = {"rope_type": "default", "rope_theta": theta}
    theirs = llama(
        **SMALL_LLAMA, rope_parameters=rotary, tie_word_embeddings=tied, initializer_range=0.5
    ).eval()
    renames = {
        r"model.layers.(\d+)": r"block\1",
        "model.embed_tokens": "tokens",
        "model.norm": "norm",
        "lm_head": "head",
        "self_attn": "attn",
        "input_layernorm": "norm1",
        "post_attention_layernorm": "norm2",
        "(gate|up|down)_proj": r"\1",
    }
    weights = theirs.state_dict()
    for old, new in renames.items():
        weights = {re.sub(old, new, key): value for key, value in weights.items()}
    ours = build(name, **SMALL_LLAMA)
    ours.load_state_dict(weights)
    for length in (1, 40):
        ids = torch.randint(19, (2, length))
        assert_close(ours(ids), theirs(ids).logits, atol=1e-4, rtol=1e-4)


def test_gpt2_scores_a_prefix_as_it_does_within_the_whole():
    model, ids = build("gpt2", **SMALL), torch.randint(19, (2, 9))
    assert model(ids).shape == (2, 9, 19)
    assert_close(model(ids[:, :4]), model(ids)[:, :4])


def test_gpt2_refuses_more_tokens_than_it_has_positions():
    model = build("gpt2", **SMALL, max_len=8)
    with pytest.raises(opspec.Error, match="T <= 8") as caught:
        model(torch.randint(19, (2, 9)))
    assert caught.value.code == "E_RUNTIME"


def test_bert_gives_a_padded_text_what_it_gives_the_text_alone():
    model = build("bert_base", **SMALL)
    ids, types = torch.randint(19, (2, 9)), torch.randint(2, (2, 9))
    mask = (torch.arange(9) < 5).expand(2, 9)
    hidden, pooled = model(ids, types, mask)
    assert (hidden.shape, pooled.shape) == ((2, 9, 24), (2, 24))
    assert_close(model(ids[:, :5], types[:, :5], mask[:, :5]), (hidden[:, :5], pooled))
    assert not torch.allclose(model(ids, 1 - types, mask)[1], pooled)


@pytest.mark.parametrize("frames", [11, 30])
def test_whisper_reads_the_audio_and_only_earlier_tokens(frames):
    model = build("whisper_tiny", **SMALL, max_frames=30)
    mel, ids = torch.randn(2, 80, frames), torch.randint(19, (2, 7))
    logits = model(mel, ids)
    assert logits.shape == (2, 7, 19)
    assert_close(model(mel, ids[:, :3]), logits[:, :3])
    assert not torch.allclose(model(-mel, ids), logits)


def test_dit_has_the_size_and_cost_of_dit_s_2():
    # The paper gives 33 million parameters, and 6.06 billion multiply-adds at 32 by 32.
    plan = resolve("dit_small")
    assert plan.parameters == count(plan.build(device="meta"))
    assert round(plan.parameters / 1e6) == 33
    assert round(plan.at(H=32, W=32).macs / 1e9, 2) == 6.06


@pytest.mark.parametrize("size", [(6, 6), (4, 10)])
def test_dit_starts_at_zero_and_learns_to_use_its_step_and_label(size):
    model = build("dit_small", width=24, depth=2, classes=5, grid=3)
    latent, noise = torch.randn(2, 4, *size), torch.randn(2, 8, *size)
    step, label = torch.tensor([999, 3]), torch.tensor([5, 0])
    assert_close(model(latent, step, label), torch.zeros_like(noise))
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    for _ in range(3):
        optimizer.zero_grad()
        (model(latent, step, label) - noise).square().mean().backward()
        optimizer.step()
    predicted = model(latent, step, label)
    assert not torch.allclose(model(latent, step.flip(0), label), predicted)
    assert not torch.allclose(model(latent, step, label.flip(0)), predicted)


@pytest.mark.parametrize("name", ["gpt2", "smollm2_135m", "llama3_8b", "qwen3_0_6b"])
def test_a_language_model_passes_over_padding_wherever_it_is(name):
    model = build(name, **(SMALL if name == "gpt2" else SMALL_LLAMA))
    ids = torch.randint(19, (4, 7))
    rows = ["1111111", "0001111", "1110000", "0110011"]
    mask = torch.tensor([[mark == "1" for mark in row] for row in rows])
    for logits, row, real in zip(model(ids, mask), ids, mask, strict=True):
        assert_close(logits[real], model(row[real][None])[0], atol=1e-4, rtol=1e-4)
        assert logits.isfinite().all()
