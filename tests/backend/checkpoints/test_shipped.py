"""Each shipped key map, against transformers: on the real checkpoint, and on a tiny random one."""

import ast
import copy
import json
import re
from pathlib import Path

import pytest
import torch

import opspec
from opspec.backend.checkpoints.keymap import read_keymap, shipped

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
    mask = torch.arange(60) >= torch.tensor([[0], [23]])
    places = (mask.cumsum(1) - 1).clamp(min=0)
    expected = theirs(ids, attention_mask=mask, position_ids=places).logits
    assert_matches(ours(ids, mask)[mask], expected[mask])


def compare_bert(ours, theirs):
    for length in (5, 40):
        ids = torch.randint(theirs.config.vocab_size, (3, length))
        types = torch.randint(2, (3, length))
        mask = torch.arange(length) < torch.tensor([[length], [3], [length - 1]])
        hidden, pooled = ours(ids, types, mask)
        expected = theirs(ids, attention_mask=mask, token_type_ids=types)
        assert_matches(hidden[mask], expected.last_hidden_state[mask])
        assert_matches(pooled, expected.pooler_output)


def compare_encoder(ours, theirs):
    mask = torch.arange(9) < torch.tensor([[9], [4]])
    ids = torch.randint(theirs.config.vocab_size, (2, 9)).where(mask, theirs.config.pad_token_id)
    assert_matches(ours(ids, mask), theirs(ids, attention_mask=mask).last_hidden_state)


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
    "albert_base": (
        "AlbertModel",
        compare_bert,
        {**ENCODER, "intermediate_size": 32, "vocab_size": 50, "embedding_size": 4},
        {**SMALL, "vocabulary": 50, "token_width": 4},
    ),
    "roberta_base": (
        "RobertaModel",
        compare_encoder,
        {
            **ENCODER,
            "intermediate_size": 32,
            "vocab_size": 50,
            "max_position_embeddings": 514,
            "type_vocab_size": 1,
            "layer_norm_eps": 1e-5,
        },
        {**SMALL, "vocabulary": 50},
    ),
    "distilbert_base": (
        "DistilBertModel",
        compare_encoder,
        {"dim": 8, "hidden_dim": 32, "n_layers": 2, "n_heads": 2, "vocab_size": 50},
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
    """Here, or in another file that compares a real checkpoint with transformers."""
    texts = [path.read_text("utf-8") for path in Path(__file__).parents[2].rglob("test_*.py")]
    comparing = "".join(
        text for text in texts if "mark.download" in text and "transformers" in text
    )
    assert [name for name in shipped() if f'"{name}"' not in comparing] == []
    assert CASES.keys() <= shipped().keys()


def tiny(name, kind=None, **changes):
    model_class = getattr(transformers, kind or CASES[name][0])
    theirs = model_class(model_class.config_class(**CASES[name][2] | copy.deepcopy(changes))).eval()
    for weight in theirs.state_dict().values():
        if weight.is_floating_point():  # norms start equal, which would hide two that are swapped
            weight.add_(0.3 * torch.rand_like(weight) - 0.15)
    return theirs


def zoo_model(name, **constants):
    return opspec.network(opspec.zoo(name), constants=CASES[name][3] | constants).eval()


def advised_constants(message):
    return ast.literal_eval(re.search(r"constants: (\{.*\})", message)[1])


@pytest.mark.parametrize("name", CASES)
def test_a_tiny_model_that_transformers_saved_in_shards(name, tmp_path):
    theirs, ours = tiny(name), zoo_model(name)
    theirs.save_pretrained(tmp_path, max_shard_size=2000)
    assert (tmp_path / "model.safetensors.index.json").exists()
    opspec.load_weights(ours, tmp_path, keymap=name)
    CASES[name][1](ours, theirs)


@pytest.mark.parametrize("name", CASES)
def test_a_state_dict_fills_a_zoo_model_that_was_saved_and_loaded(name, tmp_path):
    opspec.save(zoo_model(name), tmp_path / "saved")
    theirs, ours = tiny(name), opspec.load(tmp_path / "saved")
    opspec.load_weights(ours, theirs.state_dict())
    CASES[name][1](ours, theirs)


def test_a_zoo_model_finds_its_key_map_through_wrappers(tmp_path):
    theirs, ours = tiny("gpt2"), zoo_model("gpt2")
    state = {f"module.{key}": tensor for key, tensor in theirs.state_dict().items()}
    torch.save({"model": state, "scaler": {"gain": torch.ones(1)}}, tmp_path / "last.ckpt")
    opspec.load_weights(torch.nn.DataParallel(ours), tmp_path / "last.ckpt")
    compare_decoder(ours.cpu(), theirs)


def test_a_key_map_that_extends_a_shipped_one(fails):
    theirs, ours = tiny("gpt2"), zoo_model("gpt2")
    state = {key.replace("h.1.ln_2", "odd"): w for key, w in theirs.state_dict().items()}
    keymap = {"extends": "gpt2", "weights": {"block1.norm2": "odd"}}
    assert "n_head" in fails(
        "E_WEIGHTS", opspec.load_weights, ours, state, keymap, config={"n_head": 4}
    )
    opspec.load_weights(ours, state, keymap, config=theirs.config.to_dict())
    compare_decoder(ours, theirs)
    assert "`gpt2`" in fails("E_WEIGHTS", opspec.load_weights, ours, state, {"extends": "gtp2"})


def test_inherited_config_entries_may_name_layers_that_a_model_lacks():
    model = opspec.network('x[B, T]:int64 -> out\nembedding(5, 2, name="tokens")')
    opspec.load_weights(model, {"wte.weight": torch.ones(5, 2)}, {"extends": "gpt2"})
    assert model.tokens.weight.sum() == 10


def rope(kind, **values):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e5, **values}}


STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {**STRETCHED, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Changes to a config that leave every shape as it was.
SETTABLE = [
    ("vit_base_imagenet", {"num_attention_heads": 4}),
    ("vit_base_imagenet", {"layer_norm_eps": 0.1, "hidden_act": "quick_gelu"}),
    ("bert_base", {"num_attention_heads": 1}),
    ("bert_base", {"layer_norm_eps": 0.1, "hidden_act": "gelu_new"}),
    ("albert_base", {"num_hidden_layers": 3}),
    ("albert_base", {"num_attention_heads": 1, "layer_norm_eps": 0.1, "hidden_act": "gelu"}),
    ("gpt2", {"n_head": 4}),
    ("gpt2", {"scale_attn_weights": False}),
    ("bert_base", {"is_decoder": True}),
    ("gpt2", {"layer_norm_epsilon": 0.1}),
    ("gpt2", {"activation_function": "relu"}),
    ("whisper_tiny", {"encoder_attention_heads": 4, "decoder_attention_heads": 4}),
    ("whisper_tiny", {"activation_function": "swish"}),
    ("resnet50", {"downsample_in_bottleneck": True}),
    ("resnet50", {"downsample_in_first_stage": True}),
    ("smollm2_135m", {"num_attention_heads": 4, "num_key_value_heads": 2}),
    ("smollm2_135m", {"rms_norm_eps": 0.1}),
    ("smollm2_135m", {"rope_theta": 10.0}),
    ("smollm2_135m", rope("linear", factor=4.0)),
    ("smollm2_135m", rope("yarn", **STRETCHED)),
    ("smollm2_135m", rope("llama3", **LLAMA3)),
]


@pytest.mark.parametrize(("name", "changes"), SETTABLE)
def test_another_config_is_refused_and_the_advice_gives_its_outputs(name, changes, tmp_path, fails):
    theirs, ours = tiny(name, **changes), zoo_model(name)
    before = copy.deepcopy(ours.state_dict())
    theirs.save_pretrained(tmp_path)
    message = fails("E_WEIGHTS", opspec.load_weights, ours, tmp_path / "model.safetensors")
    torch.testing.assert_close(ours.state_dict(), before, rtol=0, atol=0)
    ours = zoo_model(name, **advised_constants(message))
    opspec.load_weights(ours, tmp_path)
    CASES[name][1](ours, theirs)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "is for false"),
        ("gpt2", {"activation_function": "mish"}, "knows no activation"),
        ("bert_base", {"position_embedding_type": "relative_key"}, '"absolute"'),
        ("bert_base", {"model_type": "roberta"}, '"roberta"'),
        ("resnet50", {"hidden_act": "silu"}, 'set activation="silu"'),
        ("whisper_tiny", {"encoder_attention_heads": 1, "decoder_attention_heads": 4}, "heads=4"),
        ("smollm2_135m", {"hidden_act": "gelu"}, "has activation='silu'"),
        ("smollm2_135m", {"model_type": "gemma"}, '"gemma"'),
        ("smollm2_135m", {"model_type": "mistral"}, '{"window_size": 4096}'),
        ("smollm2_135m", rope("dynamic", factor=2.0), "knows no rope_scaling"),
        ("smollm2_135m", rope("llama3", **LLAMA3 | {"low_freq_factor": 2.0}), "low_freq_factor"),
        ("smollm2_135m", rope("yarn", **STRETCHED, attention_factor=2.0), "attention_factor"),
    ],
)
def test_configs_that_the_network_does_not_meet(name, changes, words, fails):
    theirs = tiny(name)
    state, config = theirs.state_dict(), theirs.config.to_dict() | changes
    assert words in fails("E_WEIGHTS", opspec.load_weights, zoo_model(name), state, config=config)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("MistralForCausalLM", {"sliding_window": None}),
        ("Qwen2ForCausalLM", {}),
        ("Qwen3ForCausalLM", {"head_dim": 4}),
    ],
)
def test_llamas_kin_in_a_network_of_ones_own(kind, changes, tmp_path):
    theirs = tiny("smollm2_135m", kind, **changes)
    theirs.save_pretrained(tmp_path)
    bias, qk_norm = "Qwen2" in kind, "rms_norm" if "Qwen3" in kind else "none"
    ours = opspec.network(f"""
        ids[B, T]:int64 -> out
        def block(x):
            rms_norm(eps=1e-5, name="norm1")
            h = x + attention(
                2, kv_heads=1, causal=True, rope=True, rope_theta=1e5, bias={bias},
                out_bias=False, qk_norm="{qk_norm}", eps=1e-5, name="attn",
            )
            rms_norm(eps=1e-5, name="norm2")
            h + swiglu(12, bias=False, name="mlp")
        embedding(50, 8, name="tokens")
        for _ in range(2):
            block(name="block")
        rms_norm(eps=1e-5, name="norm")
        linear(50, bias=False, tie={{"weight": "tokens.weight"}}, name="head")
    """)
    opspec.load_weights(ours, tmp_path, "smollm2_135m")
    ids = torch.randint(50, (2, 60))
    assert_matches(ours(ids), theirs(ids).logits)


@pytest.mark.parametrize(
    "rotary",
    [
        {},
        {"rope_theta": 50.0, "rope_scaling": None},
        {"rope_theta": 50.0, "rope_scaling": {"type": "linear", "factor": 2.0}},
        {"rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    ],
)
def test_a_config_as_older_releases_wrote_it(rotary, tmp_path, fails):
    tiny("smollm2_135m").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["rope_parameters"], config["rms_norm_eps"]
    (tmp_path / "config.json").write_text(json.dumps(config | rotary))
    message = fails("E_WEIGHTS", opspec.load_weights, zoo_model("smollm2_135m"), tmp_path)
    ours = zoo_model("smollm2_135m", **advised_constants(message))
    opspec.load_weights(ours, tmp_path)
    compare_decoder(ours, transformers.LlamaForCausalLM.from_pretrained(tmp_path))


@pytest.mark.parametrize("name", CASES)
def test_the_defaults_are_those_of_transformers(name):
    defaults = getattr(transformers, CASES[name][0]).config_class().to_dict()
    defaults |= defaults.get("rope_parameters", {})
    defaults["original_max_position_embeddings"] = defaults.get("max_position_embeddings")
    defaults["sliding_window"] = transformers.MistralConfig().sliding_window
    defaults["rope_theta outside rope_parameters"] = defaults.get("rope_theta")
    ours = {k: s.default for k, s in read_keymap(name).config.items() if s.default is not None}
    assert ours and ours == {key: defaults[key] for key in ours}


@pytest.mark.download
def test_whisper_small_is_not_loaded_with_the_heads_of_whisper_tiny(fails):
    def build(**constants):
        sizes = {"width": 768, "depth": 12, **constants}
        return opspec.network(opspec.zoo("whisper_tiny"), constants=sizes, device="meta")

    message = fails("E_WEIGHTS", opspec.load_weights, build(), "openai/whisper-small")
    assert advised_constants(message) == {"heads": 12}


@pytest.mark.download
@pytest.mark.parametrize("name", CASES)
def test_the_real_checkpoint(name):
    kind, compare, _, _ = CASES[name]
    checkpoint = read_keymap(name).checkpoint
    ours = opspec.network(opspec.zoo(name), device="meta").eval()
    opspec.load_weights(ours, checkpoint)
    theirs = getattr(transformers, kind).from_pretrained(checkpoint, dtype=torch.float32)
    compare(ours, theirs.eval())
