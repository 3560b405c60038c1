"""Each shipped key map, against transformers: on the real checkpoint, and on a tiny random one."""

import pytest
import torch

import opspec
from opspec.runtime.checkpoints.keymap import read_keymap, shipped

transformers = pytest.importorskip("transformers")
TOLERANCE = 1e-4


def assert_matches(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max()


def compare_vit(ours, theirs):
    x = torch.randn(2, 3, 224, 224)
    assert_matches(ours(x), theirs(x).logits)


def compare_resnet(ours, theirs):
    for x in (torch.randn(2, 3, 224, 224), torch.randn(1, 3, 97, 130)):
        assert_matches(ours(x), theirs(x).logits)


def compare_decoder(ours, theirs):
    for length in (1, 7, 60):
        ids = torch.randint(theirs.config.vocab_size, (2, length))
        assert_matches(ours(ids), theirs(ids).logits)


def compare_bert(ours, theirs):
    for length in (5, 40):
        ids = torch.randint(theirs.config.vocab_size, (3, length))
        types = torch.randint(2, (3, length))
        mask = torch.arange(length) < torch.tensor([[length], [3], [length - 1]])
        hidden, pooled = ours(ids, types, mask)
        expected = theirs(ids, attention_mask=mask, token_type_ids=types)
        assert_matches(hidden[mask], expected.last_hidden_state[mask])
        assert_matches(pooled, expected.pooler_output)


def compare_whisper(ours, theirs):
    mel = torch.randn(1, 80, 2 * theirs.config.max_source_positions)
    for length in (2, 19):
        ids = torch.randint(theirs.config.vocab_size, (1, length))
        assert_matches(ours(mel, ids), theirs(mel, decoder_input_ids=ids).logits)


ENCODER = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
WHISPER = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 32}.items()
}
NO_TOKENS = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
SMALL = {"width": 8, "depth": 2, "heads": 2}
# The model's class, its comparison, and a tiny size: as its config, and as the network's constants.
CASES = {
    "vit_base_imagenet": (
        "ViTForImageClassification",
        compare_vit,
        {**ENCODER, "intermediate_size": 32, "num_labels": 1000},
        SMALL,
    ),
    "resnet50": (
        "ResNetForImageClassification",
        compare_resnet,
        {"embedding_size": 4, "hidden_sizes": [16, 32], "depths": [2, 1], "num_labels": 1000},
        {"width": 4, "depths": [2, 1]},
    ),
    "gpt2": (
        "GPT2LMHeadModel",
        compare_decoder,
        {"n_embd": 8, "n_layer": 2, "n_head": 2, "vocab_size": 50, **NO_TOKENS},
        {**SMALL, "vocabulary": 50},
    ),
    "bert_base": (
        "BertModel",
        compare_bert,
        {**ENCODER, "intermediate_size": 32, "vocab_size": 50},
        {**SMALL, "vocabulary": 50},
    ),
    "smollm2_135m": (
        "LlamaForCausalLM",
        compare_decoder,
        {
            **ENCODER,
            "num_key_value_heads": 1,
            "intermediate_size": 12,
            "vocab_size": 50,
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e5,
            "tie_word_embeddings": True,
        },
        {**SMALL, "vocabulary": 50, "hidden": 12, "kv_heads": 1},
    ),
    "whisper_tiny": (
        "WhisperForConditionalGeneration",
        compare_whisper,
        {**WHISPER, **NO_TOKENS, "d_model": 8, "vocab_size": 50, "max_source_positions": 10},
        {**SMALL, "vocabulary": 50, "max_frames": 20},
    ),
}


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_every_shipped_key_map_has_a_case():
    assert shipped().keys() == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_tiny_model_that_transformers_saved_in_shards(name, tmp_path):
    kind, compare, config, constants = CASES[name]
    model_class = getattr(transformers, kind)
    theirs = model_class(model_class.config_class(**config)).eval()
    for weight in theirs.state_dict().values():
        if weight.is_floating_point():  # norms start equal, which would hide two that are swapped
            weight.add_(0.3 * torch.rand_like(weight) - 0.15)
    theirs.save_pretrained(tmp_path, max_shard_size=2000)
    assert (tmp_path / "model.safetensors.index.json").exists()
    ours = opspec.network(opspec.zoo(name), constants=constants).eval()
    opspec.load_weights(ours, tmp_path, keymap=name)
    compare(ours, theirs)


@pytest.mark.download
@pytest.mark.parametrize("name", CASES)
def test_the_real_checkpoint(name):
    kind, compare, _, _ = CASES[name]
    checkpoint = read_keymap(name).checkpoint
    ours = opspec.network(opspec.zoo(name), device="meta").eval()
    opspec.load_weights(ours, checkpoint)
    theirs = getattr(transformers, kind).from_pretrained(checkpoint, dtype=torch.float32)
    compare(ours, theirs.eval())
