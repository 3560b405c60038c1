"""Each family against transformers: its heads, its defaults, and every key of its config."""

import copy
import json
from pathlib import Path

import pytest

import opspec
from opspec.backend.pretrained.constants import constant_of
from opspec.backend.pretrained.family import family_files, read_family
from opspec.backend.pretrained.location import Location
from opspec.backend.pretrained.text import recipe_for

transformers = pytest.importorskip("transformers")
from .tiny_models import SIZES, assert_same, config_of, expected, saved  # noqa: E402

FAMILIES = list(family_files())
CLASSES = [(family, name) for family in FAMILIES for name in read_family(family).classes]
MAIN = {
    "albert": "AlbertForMaskedLM",
    "bert": "BertForPreTraining",
    "camembert": "CamembertForTokenClassification",
    "clip": "CLIPModel",
    "detr": "DetrForObjectDetection",
    "dinov2": "Dinov2ForImageClassification",
    "distilbert": "DistilBertForMaskedLM",
    "gpt2": "GPT2LMHeadModel",
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "resnet": "ResNetForImageClassification",
    "roberta": "RobertaForMaskedLM",
    "t5": "T5ForConditionalGeneration",
    "vit": "ViTModel",
    "wav2vec2": "Wav2Vec2ForCTC",
    "whisper": "WhisperForConditionalGeneration",
    "xlm-roberta": "XLMRobertaForSequenceClassification",
}


def test_every_family_has_a_case():
    assert FAMILIES == sorted(SIZES) == sorted(MAIN)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        pytest.param(family, name, marks=() if name == MAIN[family] else pytest.mark.slow)
        for family, name in CLASSES
    ],
)
def test_a_head_gives_what_transformers_gives(family, name, tmp_path):
    labels = 2 if name.endswith(("Answering", "PreTraining")) else 3
    theirs = saved(name, config_of(family, num_labels=labels), tmp_path)
    ours = opspec.from_pretrained(tmp_path)
    assert not any(layer.training for layer in ours.modules())
    assert_same(ours, expected(theirs))


def text_for(config, name):
    return recipe_for(Location("x", Path(), json.loads(json.dumps(config))), name).source().text


@pytest.mark.parametrize("family", FAMILIES)
def test_a_key_that_is_left_out_has_the_default_of_transformers(family):
    whole = transformers.CONFIG_MAPPING[family]().to_dict()
    plans = [opspec.resolve(text_for(c, MAIN[family])) for c in (whole, {"model_type": family})]
    assert not opspec.diff(*plans)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_constant_that_is_set_is_one_that_the_network_has(name):
    family = read_family(name)
    texts = "".join(text_for({"model_type": name}, each) for each in family.classes)
    named = {constant_of(setting) for setting in family.keymap({}).config.values()}
    named |= {constant for each in (family, *family.heads.values()) for constant in each.constants}
    # Every family counts its labels, the Llamas have Mistral's window, and the encoders a pooler.
    named -= {"", "classes", "window_size", *["pooler"] * (name == "distilbert")}
    assert [constant for constant in named if f"\n{constant} = " not in texts] == []


def rope(kind, **values):
    return {"rope_type": kind, "rope_theta": 100.0, **values}


STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 16}
BANDS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
ACTIVATIONS = ["relu", "gelu_new", "mish"]
# Where doubling a number, or turning a flag, would not do.
OTHER_VALUES = {
    "rope_parameters": [
        rope("default"),
        rope("linear", factor=4.0),
        rope("yarn", **STRETCHED),
        rope("llama3", **STRETCHED, **BANDS),
        rope("yarn", **STRETCHED, beta_fast=2.0),
        rope("dynamic", factor=4.0),
    ],
    **dict.fromkeys(
        ["hidden_act", "activation", "activation_function", "dense_act_fn"], ACTIVATIONS
    ),
    **dict.fromkeys(["pooler_act", "feat_extract_activation"], ("relu",)),
    "feed_forward_proj": ["gated-gelu"],
    "layer_type": ["basic"],
    "layer_types": [["sliding_attention"] * 2],
    "feat_extract_norm": ["layer"],
    "position_embedding_type": ["learned"],
    "sliding_window": [5, None],
    "image_size": [9, [12, 9]],
    "patch_size": [2, [3, 2]],
    "relative_attention_max_distance": [19],
    "relative_attention_num_buckets": [8],
    "eos_token_id": [2, 11],
    "n_inner": [12],
    "adapter_attn_dim": [4],
    "is_causal": [False, True],
    "id2label": [{"0": "only"}],
}
# These say how to call the model or are derived, and only transformers reads them.
NOT_SETTINGS = {"return_dict", "output_hidden_states", "output_attentions", "label2id"}
# Beside these, every family may refuse `mish` and an `is_causal` that transformers never writes.
ROTARY = {"rope_parameters=yarn 100.0 4.0 16 2.0", "rope_parameters=dynamic 100.0 4.0"}
BACKBONE = ["downsample_in_bottleneck", "downsample_in_first_stage", "hidden_act=gelu_new"]
REFUSED = {
    "albert": {"num_hidden_groups", "inner_group_num"},
    "detr": {"auxiliary_loss", "dilation", "position_embedding_type=learned"}
    | {f"backbone_config.{change}" for change in [*BACKBONE, "layer_type=basic"]},
    "gpt2": {"add_cross_attention", "scale_attn_by_inverse_layer_idx"},
    **dict.fromkeys(["llama", "mistral"], ROTARY),
    **dict.fromkeys(["qwen2", "qwen3"], ROTARY | {"use_sliding_window"}),
    "resnet": {"hidden_act=gelu_new"},
    "t5": {"is_decoder", "tie_word_embeddings"},  # transformers stores no head even so
    "vit": {"patch_size=[3, 2]", "pooler_act=relu"},
    "wav2vec2": {"adapter_attn_dim=4", "add_adapter", "feat_extract_activation=relu"}
    | {"use_weighted_layer_sum"},
    "whisper": {"scale_embedding"},
}


def others(key, value):
    if key in OTHER_VALUES:
        return [other for other in OTHER_VALUES[key] if other != value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [0.3]
    if isinstance(value, int):
        return [2 * value or 1]
    is_sizes = isinstance(value, list) and all(type(item) is int for item in value)
    return [[2 * item for item in value]] if is_sizes else []


def changed_configs(config):
    """A name for each change of one key, and the config with it."""
    for key, value in (config | {"is_causal": None}).items():
        if key.endswith("_config"):
            yield from (
                (f"{key}.{n}", config | {key: inner}) for n, inner in changed_configs(value)
            )
        elif key not in NOT_SETTINGS:
            for other in others(key, value):
                word = " ".join(map(str, other.values())) if key == "rope_parameters" else other
                yield f"{key}={word}" if key in OTHER_VALUES else key, config | {key: other}


@pytest.mark.slow
@pytest.mark.parametrize("family", [f for f in FAMILIES if f not in ("camembert", "xlm-roberta")])
def test_each_key_of_the_config_is_honoured_or_refused(family, tmp_path):
    usual = json.loads(config_of(family).to_json_string(use_diff=False))
    honoured, refused = [], set()
    for change, config in changed_configs(usual | {"architectures": [MAIN[family]]}):
        try:
            kind = transformers.CONFIG_MAPPING[family]
            cases = expected(saved(MAIN[family], kind.from_dict(copy.deepcopy(config)), tmp_path))
        except Exception:  # transformers has no such model either
            continue
        (tmp_path / "config.json").write_text(json.dumps(config))
        try:
            ours = opspec.from_pretrained(tmp_path)
        except opspec.Error:
            refused.add(change)
            continue
        assert_same(ours, cases, change)
        honoured.append(change)
    assert {c for c in refused if not c.endswith("=mish") and "is_causal" not in c} == REFUSED.get(
        family, set()
    )
    assert len(honoured) >= 10  # ResNet has the fewest settings
