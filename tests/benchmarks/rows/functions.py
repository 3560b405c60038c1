"""Ops without weights."""

# ruff: noqa: E501  # one row a line

from importlib import import_module

import einops
import torch
from row_parts import CONTEXT, IMAGE, LIKE, PAIR, ROW, TOKENS
from torch import nn
from torch.nn import functional as F

# fmt: off
FUNCTIONS = [
    (TOKENS, "elu()", F.elu), (TOKENS, "gelu()", F.gelu), (TOKENS, "glu()", F.glu),
    (TOKENS, "hardsigmoid()", F.hardsigmoid), (TOKENS, "hardswish()", F.hardswish),
    (TOKENS, "identity()", nn.Identity()), (TOKENS, "leaky_relu()", F.leaky_relu),
    (TOKENS, "log_softmax()", nn.LogSoftmax(-1)), (TOKENS, "softmax()", nn.Softmax(-1)),
    (TOKENS, "mish()", F.mish), (TOKENS, "relu()", F.relu), (TOKENS, "relu6()", F.relu6),
    (TOKENS, "selu()", F.selu), (TOKENS, "sigmoid()", torch.sigmoid), (TOKENS, "silu()", F.silu),
    (TOKENS, "softplus()", F.softplus), (TOKENS, "tanh()", torch.tanh),
    (TOKENS, "quick_gelu()", import_module("transformers.activations").QuickGELUActivation()),
    (PAIR, "add(x, y)", torch.add), (PAIR, "sub(x, y)", torch.sub),
    (PAIR, "mul(x, y)", torch.mul), (PAIR, "div(x, y)", torch.div),
    (ROW, "broadcast_add(x, y)", torch.add), (ROW, "broadcast_mul(x, y)", torch.mul),
    (f"{TOKENS}, y[4, 512, 128]", "matmul(x, y)", torch.matmul),
    (CONTEXT, "einsum(x, y, 'b t d, b s d -> b t s')", lambda x, y: x @ y.mT),
    (f"c[4, 256, 512]:bool, {PAIR}", "where(c, x, y)", torch.where),
    (TOKENS, "clamp(-1, 1)", lambda x: x.clamp(-1, 1)),
    (TOKENS, "scale(0.5)", lambda x: 0.5 * x),
    (TOKENS, "constant(256, 512)", lambda x: torch.zeros(4, 256, 512)),
    (TOKENS, "cast('bfloat16')", lambda x: x.bfloat16()),
    (TOKENS, "dropout(0.1)", nn.Dropout(0.1)),
    (TOKENS, "l2_norm()", lambda x: F.normalize(x, dim=-1)),
    (IMAGE, "instance_norm()", nn.InstanceNorm2d(64)),
    (TOKENS, "amax(1)", lambda x: x.amax(1)), (TOKENS, "sum(1)", lambda x: x.sum(1)),
    (TOKENS, "mean(1)", lambda x: x.mean(1)), (TOKENS, "pool_tokens()", lambda x: x.mean(1)),
    (f"{TOKENS} -> a, b", "chunk(2)", lambda x: x.chunk(2, 1)),
    (f"{TOKENS} -> a, b", "split(56)", lambda x: x.split([56, 200], 1)),
    (PAIR, "concat(x, y)", lambda x, y: torch.cat((x, y), 1)),
    (PAIR, "stack(x, y)", lambda x, y: torch.stack((x, y), 1)),
    (IMAGE, "flatten()", nn.Flatten()), (IMAGE, "reshape(64, None)", lambda x: x.reshape(4, 64, -1)),
    (TOKENS, "narrow(1, 8, 72)", lambda x: x[:, 8:72]), (TOKENS, "select(1, 0)", lambda x: x[:, 0]),
    (IMAGE, "pad(1, 1, 1, 1)", nn.ZeroPad2d(1)),
    (IMAGE, "permute(2, 3, 1)", lambda x: x.permute(0, 2, 3, 1)),
    (TOKENS, "transpose(1, 2)", lambda x: x.transpose(1, 2)),
    (TOKENS, "unsqueeze(1)", lambda x: x.unsqueeze(1)),
    ("x[4, 1, 256, 512]", "squeeze(1)", lambda x: x.squeeze(1)),
    (IMAGE, "rearrange('b c h w -> b (w h) c')", lambda x: einops.rearrange(x, "b c h w -> b (w h) c")),
    (IMAGE, "avg_pool(2)", nn.AvgPool2d(2)), (IMAGE, "max_pool(2)", nn.MaxPool2d(2)),
    (IMAGE, "adaptive_avg_pool(7)", nn.AdaptiveAvgPool2d(7)),
    (IMAGE, "adaptive_max_pool(7)", nn.AdaptiveMaxPool2d(7)),
    (IMAGE, "global_avg_pool()", lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1)),
    (IMAGE, "global_max_pool()", lambda x: F.adaptive_max_pool2d(x, 1).flatten(1)),
    (IMAGE, "pixel_shuffle(2)", nn.PixelShuffle(2)),
    (IMAGE, "pixel_unshuffle(2)", nn.PixelUnshuffle(2)),
    (IMAGE, "channel_shuffle(4)", nn.ChannelShuffle(4)),
    (IMAGE, "upsample(2)", nn.Upsample(scale_factor=2)),
    (LIKE, "resize_like(x, y)", lambda x, y: F.interpolate(x, y.shape[2:])),
    (LIKE, "crop_like(x, y)", lambda x, y: x[:, :, 4:-4, 4:-4]),
    (f"{IMAGE}, y[4, 56, 56, 2]", "grid_sample(x, y)", lambda x, y: F.grid_sample(x, y, align_corners=False)),
    ("x[4, 3, 224, 224]", "patchify(16)", lambda x: F.unfold(x, 16, stride=16).mT),
    ("x[4, 196, 768]", "unpatchify(16, height=224)", lambda x: F.fold(x.mT, 224, 16, stride=16)),
    (f"{TOKENS}, y[4, 256]:int64", "gather_token(x, y)", lambda x, y: x[torch.arange(4), y.argmax(1)]),
]
