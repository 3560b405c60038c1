"""Ops with weights."""

# ruff: noqa: E501  # one row a line

from importlib import import_module

import torch
import transformers as hf
from row_parts import CONTEXT, GRID, IMAGE, LONG, SOUND, TOKENS, VIDEO, Called
from torch import nn

WIDE = {"hidden_size": 512, "num_attention_heads": 8, "attn_implementation": "sdpa"}
BLOCK = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}


def layer(model, name, *arguments, call=None):
    """A function that makes one of transformers' layers."""

    def make():
        made = getattr(import_module(f"transformers.models.{model}.modeling_{model}"), name)
        return Called(call, made(*arguments)) if call else made(*arguments)

    return make


def recurrent(kind):
    return lambda: Called(lambda m, x: m(x)[0], kind(512, 256, batch_first=True))


def mixtral():
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "experts_implementation": "grouped_mm"}
    block = layer("mixtral", "MixtralSparseMoeBlock", hf.MixtralConfig(**sizes))()
    for weight in block.parameters():  # they come unset, which would unbalance the routing
        nn.init.normal_(weight, std=0.02)
    return block


def kimi():
    config = hf.KimiLinearConfig(hidden_size=512, linear_num_heads=8, linear_head_dim=64)
    block = layer("kimi_linear", "KimiLinearDeltaAttention", config, 0)()
    nn.init.zeros_(block.forget_gate.dt_bias)
    nn.init.constant_(block.forget_gate.A_log, -3)
    return block


def deepseek():
    ranks = {"kv_lora_rank": 128, "q_lora_rank": None, "num_key_value_heads": 8}
    heads = {"qk_nope_head_dim": 64, "qk_rope_head_dim": 32, "v_head_dim": 64}
    config = hf.DeepseekV3Config(**WIDE, **ranks, **heads, rope_interleave=False)
    parts = [("DeepseekV3Attention", config, 0), ("DeepseekV3RotaryEmbedding", config)]
    return Called(
        lambda attend, turns, x: attend(x, turns(x, torch.arange(x.shape[1])[None]), None)[0],
        *[layer("deepseek_v3", *part)() for part in parts],
    )


def llama_rotation():
    from transformers.models.llama import modeling_llama as llama

    def rotate(turns, x):  # of the queries alone, so the keys are empty
        return llama.apply_rotary_pos_emb(x, x[:0], *turns(x, torch.arange(x.shape[2])[None]))[0]

    return Called(rotate, llama.LlamaRotaryEmbedding(hf.LlamaConfig(**WIDE)))


def swin():
    from transformers.models.swin.modeling_swin import SwinLayer, window_partition, window_reverse

    block = SwinLayer(hf.SwinConfig(attn_implementation="sdpa"), 96, (56, 56), 3, shift_size=3)

    def attend(attention, x):  # the layer's own steps, less its norms, sums and MLP
        windows = window_partition(block.cyclic_shift(x), 7).view(-1, 49, 96)
        mixed = attention(windows, block.get_attn_mask(56, 56, x.dtype, x.device))[0]
        return block.cyclic_shift(window_reverse(mixed.view(-1, 7, 7, 96), 7, 56, 56), True)

    return Called(attend, block.attention)


def multihead(call):
    return lambda: Called(call, nn.MultiheadAttention(512, 8, batch_first=True))


# fmt: off
LAYERS = [
    (TOKENS, "linear(2048)", lambda: nn.Linear(512, 2048)),
    (TOKENS, "prelu()", nn.PReLU),
    ("x[4, 256]:int64", "embedding(30000, 512)", lambda: nn.Embedding(30000, 512)),
    (SOUND, "conv1d(128, 3)", lambda: nn.Conv1d(64, 128, 3)),
    (IMAGE, "conv(128, 3)", lambda: nn.Conv2d(64, 128, 3)),
    (VIDEO, "conv3d(64, 3)", lambda: nn.Conv3d(32, 64, 3)),
    (SOUND, "deconv1d(32, 4, stride=2)", lambda: nn.ConvTranspose1d(64, 32, 4, 2)),
    (IMAGE, "deconv(32, 4, stride=2)", lambda: nn.ConvTranspose2d(64, 32, 4, 2)),
    (VIDEO, "deconv3d(16, 4, stride=2)", lambda: nn.ConvTranspose3d(32, 16, 4, 2)),
    (IMAGE, "batch_norm()", lambda: nn.BatchNorm2d(64)),
    (IMAGE, "group_norm(8)", lambda: nn.GroupNorm(8, 64)),
    (TOKENS, "layer_norm()", lambda: nn.LayerNorm(512)),
    (TOKENS, "rms_norm()", lambda: nn.RMSNorm(512, 1e-6)),
    (TOKENS, "lstm(256)", recurrent(nn.LSTM)),
    (TOKENS, "gru(256)", recurrent(nn.GRU)),
    (TOKENS, "rnn(256)", recurrent(nn.RNN)),
    (TOKENS, "attention(8)", multihead(lambda m, x: m(x, x, x, need_weights=False)[0])),
    (CONTEXT, "cross_attention(x, y, 8)", multihead(lambda m, x, y: m(x, y, y, need_weights=False)[0])),
    (TOKENS, "transformer_block(8)", lambda: nn.TransformerEncoderLayer(512, 8, **BLOCK)),
    (CONTEXT, "decoder_block(x, y, 8, causal=False)", lambda: nn.TransformerDecoderLayer(512, 8, **BLOCK)),
    (TOKENS, "feed_forward(2048)", layer("vit", "ViTMLP", hf.ViTConfig(**WIDE, intermediate_size=2048))),
    (TOKENS, "swiglu(1408)", layer("llama", "LlamaMLP", hf.LlamaConfig(**WIDE, intermediate_size=1408))),
    (TOKENS, "moe(8, 1024, expert_kind='swiglu', bias=False)", mixtral),
    (LONG, "gated_delta_attention(8)", kimi),
    (LONG, "latent_attention(8, 128, qk_rope_head_dim=32)", deepseek),
    (LONG, "mamba2(heads=16, groups=1)", layer("mamba2", "Mamba2Mixer", hf.Mamba2Config(
        hidden_size=512, num_heads=16, state_size=64, n_groups=1, chunk_size=64), 0)),
    ("x[4, 8, 256, 64]", "rope(8)", llama_rotation),
    (GRID, "window_attention(3, 7, shift=3)", swin),
    (GRID, "patch_merging(192)", layer("swin", "SwinPatchMerging", 96,
        call=lambda m, x: m(x.flatten(1, 2), (56, 56)).unflatten(1, (28, 28)))),
    (TOKENS, "drop_path(0.1)", layer("swin", "SwinDropPath", 0.1)),
    ("x[4, 3, 224, 224]", "patch_embed(768, 16)", layer("vit", "ViTPatchEmbeddings", hf.ViTConfig())),
    (IMAGE, "resblock(64)", layer("resnet", "ResNetBasicLayer", 64, 64)),
    (IMAGE, "convnext_block()", layer("convnext", "ConvNextLayer", hf.ConvNextConfig(), 64)),
    (GRID, "grn(dim=-1)", layer("convnextv2", "ConvNextV2GRN", 96)),
    (IMAGE, "inverted_residual(64)", layer("mobilenet_v2", "MobileNetV2InvertedResidual",
        hf.MobileNetV2Config(tf_padding=False), 64, 64, 1)),
    (IMAGE, "squeeze_excite(4, activation='silu')", layer("efficientnet",
        "EfficientNetSqueezeExciteLayer", hf.EfficientNetConfig(), 64, 64)),
    (TOKENS, "layer_scale()", layer("dinov2", "Dinov2LayerScale", hf.Dinov2Config(**WIDE))),
    (SOUND, "snake(64)", layer("dac", "Snake1d", 64)),
]

# Neither library has these as a layer or a function.
WITHOUT_PEER = [
    (f"{TOKENS}, y[4, 512]", "adaln_zero(x, y, gate=False)"),
    (f"{IMAGE}, y[4, 128]", "adaptive_norm(x, y)"),
    ("x[1, 128, 512], y[1, 32, 512] -> a, b", "joint_attention(x, y, 8)"),
    ("x[4, 128, 32, 32]", "spatial_attention()"),
    (TOKENS, "cls_token()"), (TOKENS, "pos_embed()"), (TOKENS, "hopfield(1024)"),
    (TOKENS, "dy_tanh()"), (TOKENS, "learned_scale()"), (IMAGE, "coordinate_grid(128, 128)"),
    ("x[4, 1024, 2]", "fourier_features(128)"), ("x[256, 1]", "sinusoidal_embed(512)"),
]
