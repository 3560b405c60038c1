"""MiniLM, DINOv2, CLIP and Qwen3 against transformers, through their key maps alone."""

import ast
import copy
import re

import pytest
import torch
from torch.nn import functional as F

import opspec

transformers = pytest.importorskip("transformers")


def assert_matches(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


def padded_texts(vocabulary):
    return torch.randint(1, vocabulary, (3, 11)), torch.arange(11) < torch.tensor([[11], [3], [8]])


def compare_minilm(ours, theirs):
    ids, mask = padded_texts(theirs.config.vocab_size)
    for given, real in [(mask, mask), (None, torch.ones_like(mask))]:
        hidden, sentences = ours(ids, given)
        expected = theirs(ids, attention_mask=given).last_hidden_state
        assert_matches(hidden[real], expected[real])
        means = torch.stack([row[keep].mean(0) for row, keep in zip(expected, real, strict=True)])
        assert_matches(sentences, F.normalize(means))


def compare_dinov2(ours, theirs):
    own = theirs.config.image_size
    for size in [(own, own), (224, 224), (97, 130), (14, 14)]:
        x = torch.randn(1, 3, *size)
        (hidden, pooled), expected = ours(x), theirs(x)
        assert_matches(hidden, expected.last_hidden_state)
        assert_matches(pooled, expected.pooler_output)


def compare_clip(ours, theirs):
    end = theirs.config.text_config.vocab_size - 1
    images, (ids, mask) = torch.randn(2, 3, 224, 224), padded_texts(end)
    ids[:, -1] = end
    ids[:, :-1][~mask[:, 1:]] = end  # the tokenizer also pads with the end of text
    for given in (mask, None, mask & (torch.arange(11) != 1)):
        logits, image_vectors, text_vectors = ours(images, ids, given)
        expected = theirs(input_ids=ids, pixel_values=images, attention_mask=given)
        assert_matches(logits, expected.logits_per_image)
        assert_matches(image_vectors, expected.image_embeds)
        assert_matches(text_vectors, expected.text_embeds)


def compare_qwen3(ours, theirs):
    ids, mask = padded_texts(theirs.config.vocab_size)
    assert_matches(ours(ids), theirs(ids).logits)
    for real in (mask, mask.flip(1)):
        assert_matches(ours(ids, real)[real], theirs(ids, attention_mask=real).logits[real])


def tower(width, heads, **more):
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": heads}
    return {**sizes, "intermediate_size": 4 * width, **more}


SMALL = {"width": 12, "depth": 2, "heads": 3}
QWEN3 = {"num_key_value_heads": 1, "head_dim": 8, "rope_theta": 1e6, "tie_word_embeddings": True}
# The model's class, its comparison, and a tiny size: as its config, and as the network's constants.
CASES = {
    "minilm": (
        "BertModel",
        compare_minilm,
        tower(12, 3, vocab_size=50),
        {**SMALL, "vocabulary": 50},
    ),
    "dinov2_small": (
        "Dinov2Model",
        compare_dinov2,
        tower(12, 3, image_size=70),
        {**SMALL, "grid": 5},
    ),
    "clip_vit_b32": (
        "CLIPModel",
        compare_clip,
        {"vision_config": tower(12, 3), "text_config": tower(8, 2), "projection_dim": 6},
        {**SMALL, "features": 6},
    ),
    "qwen3_0_6b": (
        "Qwen3ForCausalLM",
        compare_qwen3,
        tower(12, 3, vocab_size=50, **QWEN3),
        {**SMALL, "vocabulary": 50, "hidden": 48, "kv_heads": 1, "head_dim": 8},
    ),
}


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def tiny(name, **changes):
    model_class = getattr(transformers, CASES[name][0])
    theirs = model_class(model_class.config_class(**copy.deepcopy(CASES[name][2] | changes))).eval()
    for weight in theirs.parameters():  # norms start equal, which would hide two that are swapped
        weight.add_(0.3 * torch.rand_like(weight) - 0.15)
    return theirs


def zoo_model(name, **constants):
    return opspec.network(opspec.zoo(name), constants=CASES[name][3] | constants).eval()


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("clip_vit_b32", 151_277_313),
        ("qwen3_0_6b", 596_049_920),
        ("minilm", 22_713_216 - 384 * 385),  # without the pooler
        ("dinov2_small", 22_056_576 - 384),  # without the mask token
    ],
)
def test_published_count(name, count):
    assert opspec.resolve(opspec.zoo(name)).parameters == count


@pytest.mark.parametrize("name", CASES)
def test_a_tiny_model_from_its_files_and_from_its_state_dict(name, tmp_path):
    theirs = tiny(name)
    theirs.save_pretrained(tmp_path)
    for source in (tmp_path, theirs.state_dict()):
        ours = zoo_model(name)
        opspec.load_weights(ours, source)
        CASES[name][1](ours, theirs)


OTHER = {"layer_norm_eps": 0.1, "hidden_act": "gelu"}
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("minilm", {"num_attention_heads": 2, "layer_norm_eps": 0.1}),
        ("dinov2_small", {"num_attention_heads": 2, "layer_norm_eps": 0.1, "hidden_act": "relu"}),
        (
            "clip_vit_b32",
            {"vision_config": tower(12, 6, **OTHER), "text_config": tower(8, 1, **OTHER)},
        ),
        ("qwen3_0_6b", {"rms_norm_eps": 0.1, "rope_parameters": YARN}),
    ],
)
def test_another_config_is_refused_and_the_advice_gives_its_outputs(name, changes, tmp_path):
    theirs = tiny(name, **changes)
    theirs.save_pretrained(tmp_path)
    with pytest.raises(opspec.Error, match="set up differently") as caught:
        opspec.load_weights(zoo_model(name), tmp_path)
    advice = re.search(r"constants: (\{.*\})", str(caught.value))[1]
    ours = zoo_model(name, **ast.literal_eval(advice))
    opspec.load_weights(ours, tmp_path)
    CASES[name][1](ours, theirs)


def test_a_clip_whose_texts_end_at_another_id_is_refused(tmp_path):
    tiny("clip_vit_b32", text_config=tower(8, 2, eos_token_id=7)).save_pretrained(tmp_path)
    with pytest.raises(opspec.Error, match="eos_token_id"):
        opspec.load_weights(zoo_model("clip_vit_b32"), tmp_path)


@pytest.mark.download
@pytest.mark.parametrize(
    ("name", "checkpoint"),
    [
        ("minilm", "sentence-transformers/all-MiniLM-L6-v2"),
        ("dinov2_small", "facebook/dinov2-small"),
    ],
)
def test_the_real_checkpoint(name, checkpoint):
    kind, compare, _, _ = CASES[name]
    ours = opspec.network(opspec.zoo(name), device="meta").eval()
    opspec.load_weights(ours, checkpoint)
    compare(ours, getattr(transformers, kind).from_pretrained(checkpoint).eval())
