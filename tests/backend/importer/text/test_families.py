"""The text of real models: how long it is, and what its constants do."""

import pytest
import torch

import opspec

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

SIZES = {"vocab_size": 99, "hidden_size": 48, "intermediate_size": 80, "num_attention_heads": 4}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 12}
# Each with its settings, the name of its depth, and an edit of its constants.
FAMILIES = {
    "llama": (GROUPED, "num_hidden_layers", {"intermediate_size": 56, "num_key_value_heads": 1}),
    "gemma2": (GROUPED | {"sliding_window": 3}, "num_hidden_layers", {"vocab_size": 70}),
    "qwen2": (SIZES | {"num_key_value_heads": 2}, "num_hidden_layers", {"hidden_size": 64}),
    "mixtral": (SIZES | {"num_key_value_heads": 2}, "num_hidden_layers", {"hidden_size": 64}),
    "phi3": (
        SIZES | {"num_key_value_heads": 2, "pad_token_id": 0, "max_position_embeddings": 96},
        "num_hidden_layers",
        {"hidden_size": 64, "num_key_value_heads": 1},
    ),
    "bert": (SIZES, "num_hidden_layers", {"hidden_size": 60, "num_attention_heads": 5}),
    "t5": (
        {"vocab_size": 99, "d_model": 48, "d_kv": 10, "d_ff": 80, "num_heads": 4},
        "num_layers",
        {"d_model": 40, "d_ff": 56, "num_decoder_layers": 3},
    ),
}


def original(family, **settings):
    config = transformers.CONFIG_MAPPING[family](**settings)
    return transformers.AutoModel.from_config(config).eval()


def text_of(family, **settings):
    ids = torch.randint(3, 60, (2, 7))
    inputs = {"input_ids": ids} | ({"decoder_input_ids": ids[:, :5]} if family == "t5" else {})
    return opspec.from_torch(original(family, **settings), **inputs).plan.source


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_edited_constants_give_the_family_at_another_size(family):
    settings, depth, edit = FAMILIES[family]
    text = text_of(family, **settings, **{depth: 4})
    assert len(text.splitlines()) <= 150 and max(map(len, text.splitlines())) <= 100
    edit = edit | {depth: 7}
    edited = opspec.resolve(text, constants=edit)
    assert edited.parameters == count(original(family, **settings | edit))


def test_a_resnet_50_is_short_and_its_stages_can_be_edited():
    module = original("resnet", embedding_size=8, hidden_sizes=[16, 32, 64, 128])
    text = opspec.from_torch(module, torch.randn(2, 3, 64, 64)).plan.source
    assert len(text.splitlines()) <= 60
    edit = {"depths": [2, 1, 3], "hidden_sizes": [24, 40, 72]}
    expected = count(original("resnet", embedding_size=8, **edit))
    assert opspec.resolve(text, constants=edit).parameters == expected


def test_the_stages_of_a_swin_follow_its_first_width():
    settings = {"image_size": 32, "patch_size": 2, "depths": [1, 1, 1], "num_heads": [2, 4, 4]}
    module = original("swin", embed_dim=12, window_size=4, **settings)
    text = opspec.from_torch(module, torch.randn(2, 3, 32, 32)).plan.source
    expected = count(original("swin", embed_dim=20, window_size=4, **settings))
    assert opspec.resolve(text, constants={"embed_dim": 20}).parameters == expected
