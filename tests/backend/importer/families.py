"""Small random models of many families, each with an example and the sizes to leave open."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn


class Case(NamedTuple):
    """`inputs(n)` gives keyword inputs: the example for 0, and others at other sizes."""

    module: nn.Module
    inputs: Callable[[int], dict]
    shape: str | None = None


FAMILIES = {}
# Whichever of these a config has, it gets.
SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "dim", "emb_dim", "embed_dim"], 32),
    **dict.fromkeys(["pooler_hidden_size", "word_embed_proj_dim", "true_hidden_size"], 32),
    **dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "hidden_dim", "d_inner", "dff"], 48),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"], 48),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers"], 2),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads"], 4),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 4),
    **dict.fromkeys(["head_dim", "d_kv", "d_head"], 8),
    **dict.fromkeys(["max_position_embeddings", "n_positions"], 64),
    **{"vocab_size": 99, "embedding_size": 16, "num_key_value_heads": 2, "pad_token_id": 1},
    **{"num_experts_per_tok": 2, "image_size": 32, "patch_size": 8, "projection_dim": 16},
}


def transformer(name, head="AutoModel", small=True, **settings):
    import transformers

    kind = transformers.CONFIG_MAPPING[name]
    known = vars(kind())
    own = {key: value for key, value in SMALL.items() if small and key in known}
    if not known.get("pad_token_id"):
        own.pop("pad_token_id", None)
    return getattr(transformers, head).from_config(kind(**own | settings))


def tokens(n, mask=True):
    batch, length = [(2, 7), (3, 12), (1, 5)][n]
    keep = torch.ones(batch, length, dtype=torch.int64)
    keep[0, length - n :] = 0
    ids = {"input_ids": torch.randint(3, 90, (batch, length))}
    return ids | {"attention_mask": keep} if mask else ids


def text(name, head="AutoModel", mask=True, **settings):
    shape = "input_ids[B, T], attention_mask[B, T]" if mask else "input_ids[B, T]"
    FAMILIES[name] = lambda: Case(
        transformer(name, head, **settings), lambda n: tokens(n, mask), shape
    )


def causal(name, **settings):
    text(name, "AutoModelForCausalLM", **settings)


def seq2seq(name, **settings):
    def inputs(n):
        prompt = tokens(n)
        return prompt | {
            "decoder_input_ids": torch.randint(3, 90, (len(prompt["input_ids"]), 4 + 2 * n))
        }

    shape = "input_ids[B, S], attention_mask[B, S], decoder_input_ids[B, T]"
    FAMILIES[name] = lambda: Case(
        transformer(name, "AutoModelForSeq2SeqLM", **settings), inputs, shape
    )


def vision(name, head="AutoModelForImageClassification", size=32, free=False, **settings):
    """With `free`, the height and the width are run-time sizes too."""

    def inputs(n):
        height, width = (size + 32 * n, size + 32 * (n == 0)) if free else (size, size)
        return {"pixel_values": torch.randn([2, 3, 1][n], 3, height, width)}

    shape = "pixel_values[B, 3, H, W]" if free else None
    FAMILIES[name] = lambda: Case(transformer(name, head, **settings), inputs, shape)


def speech(name, **settings):
    settings |= {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    settings |= {"num_conv_pos_embedding_groups": 4}

    def inputs(n):
        return {"input_values": torch.randn([2, 3, 1][n], 400 + 57 * n)}

    FAMILIES[name] = lambda: Case(transformer(name, **settings), inputs, "input_values[B, T]")


def diffusion(name, kind, inputs, shape=None, **settings):
    def case():
        import diffusers

        return Case(getattr(diffusers, kind)(**settings), lambda n: inputs([2, 3, 1][n], n), shape)

    FAMILIES[name] = case


def own(name, module, inputs, shape=None):
    FAMILIES[name] = lambda: Case(module(), lambda n: inputs([2, 3, 1][n], n), shape)


def steps(batch):
    return torch.randint(1, 1000, (batch,))


STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 2, 2, 1]}
UNET = {"block_out_channels": (16, 32), "norm_num_groups": 8, "layers_per_block": 1}

text("bert")
text("roberta", "AutoModelForMaskedLM")
text("albert")
text("deberta", relative_attention=True, pos_att_type=["c2p", "p2c"])
text("deberta-v2", relative_attention=True, pos_att_type=["c2p", "p2c"], position_buckets=8)
for family in ["gpt2", "llama", "qwen3", "falcon"]:
    causal(family)
causal("gemma2", sliding_window=8, query_pre_attn_scalar=8)
seq2seq("t5")
seq2seq("bart")
vision("vit")
vision(
    "swin",
    small=False,
    image_size=32,
    patch_size=2,
    embed_dim=8,
    depths=[2, 2],
    num_heads=[2, 2],
    window_size=4,
)
vision("convnext", small=False, size=64, free=True, drop_path_rate=0.1, **STAGES)
vision("resnet", small=False, size=64, free=True, embedding_size=8, **STAGES)
vision("mobilenet_v2", small=False, size=64, depth_multiplier=0.25)
vision(
    "segformer",
    "AutoModelForSemanticSegmentation",
    64,
    True,
    small=False,
    num_attention_heads=[1, 2, 2, 4],
    decoder_hidden_size=16,
    **STAGES,
)
speech("wav2vec2", num_conv_pos_embeddings=8)
diffusion(
    "unet_2d",
    "UNet2DModel",
    lambda b, n: {"sample": torch.randn(b, 3, 8 + 4 * n, 12), "timestep": steps(b)},
    "sample[B, 3, H, W], timestep[B]",
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    **UNET,
)
diffusion(
    "unet_2d_condition",
    "UNet2DConditionModel",
    lambda b, n: {
        "sample": torch.randn(b, 4, 8, 8),
        "timestep": steps(b),
        "encoder_hidden_states": torch.randn(b, 5 + n, 12),
    },
    "sample[B, 4, 8, 8], timestep[B], encoder_hidden_states[B, S, 12]",
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    cross_attention_dim=12,
    attention_head_dim=4,
    **UNET,
)
diffusion(
    "vae",
    "AutoencoderKL",
    lambda b, n: {"sample": torch.randn(b, 3, 8 + 4 * n, 12)},
    "sample[B, 3, H, W]",
    down_block_types=("DownEncoderBlock2D",) * 2,
    up_block_types=("UpDecoderBlock2D",) * 2,
    **UNET,
)
diffusion(
    "dit",
    "DiTTransformer2DModel",
    lambda b, n: {
        "hidden_states": torch.randn(b, 4, 8, 8),
        "timestep": steps(b),
        "class_labels": steps(b) % 10,
    },
    num_attention_heads=2,
    attention_head_dim=8,
    num_layers=2,
    sample_size=8,
    num_embeds_ada_norm=10,
)
own(
    "nn.Transformer",
    lambda: nn.Transformer(16, 2, 2, 2, 24, batch_first=True),
    lambda b, n: {"src": torch.randn(b, 5 + n, 16), "tgt": torch.randn(b, 4 + 3 * n, 16)},
    "src[B, S, 16], tgt[B, T, 16]",
)
