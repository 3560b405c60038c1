"""Attention, MLPs and the blocks made of them, in plain steps."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..core.references import Weights, reference_linear
from .rotary_reference import reference_turn


def reference_heads(
    x: Tensor,
    weights: Weights,
    name: str,
    head_dim: int,
    norm: str = "none",
    eps: float = 0.0,
    zero_centered: bool = False,
) -> Tensor:
    """The projection `name`, as `[B, heads, T, head_dim]`."""
    h = torch.stack(torch.split(reference_linear(x, weights, f"{name}_proj"), head_dim, -1), 1)
    squares = (h * h).sum(-1, keepdim=True)
    if norm == "rms_norm":
        gain = weights[f"{name}_norm.weight"]
        return h / (squares / head_dim + eps).sqrt() * (gain + 1 if zero_centered else gain)
    return h / squares.sqrt().clamp(min=eps) if norm == "l2_norm" else h


def reference_mix(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float | None,
    softcap: float,
    causal: bool = False,
    window: int | None = None,
    bias: Tensor | None = None,
    attn_mask: Tensor | None = None,
    attn_bias: Tensor | None = None,
) -> Tensor:
    """Attention one head and one query at a time, over a list of the keys that it sees."""
    (batch, heads, length, width), keys = q.shape, k.shape[2]
    out = q.new_zeros(batch, length, heads, width)
    for b in range(batch):
        real = [j for j in range(keys) if mask is None or mask[b, j]]
        for i in range(length):
            near = [j for j in real if not window or abs(i - j) < window]
            for h in range(heads):
                seen = [j for j in near if j <= i or not causal]
                if attn_mask is not None:
                    allowed = row_of(attn_mask, b, h, i).tolist()
                    seen = [j for j in seen if allowed[j]]
                shared = h * k.shape[1] // heads
                scores = k[b, shared, seen] @ q[b, h, i] * (scale or width**-0.5)
                scores = softcap * torch.tanh(scores / softcap) if softcap else scores
                scores = scores if bias is None else scores + bias[i, seen, h]
                scores = scores if attn_bias is None else scores + row_of(attn_bias, b, h, i)[seen]
                out[b, i, h] = scores.softmax(0) @ v[b, shared, seen]
    return out.flatten(2)


def row_of(table: Tensor, sample: int, head: int, query: int) -> Tensor:
    """One query's entries of a mask or a bias. An axis of size 1 serves every index."""
    for index in (*(sample, head)[: table.ndim - 2], query):
        table = table[index if len(table) > 1 else 0]
    return table


def reference_offsets(table: Tensor, rows: int, columns: int) -> Tensor:
    """`[query, key, heads]`: the table's entry for each two cells' offset on the grid."""
    table = table.view(2 * rows - 1, 2 * columns - 1, -1)
    cells = [(r, c) for r in range(rows) for c in range(columns)]
    pairs = [table[r - r2 + rows - 1, c - c2 + columns - 1] for r, c in cells for r2, c2 in cells]
    return torch.stack(pairs).view(len(cells), len(cells), -1)


def visible(length: int, causal: bool, mask: Tensor | None) -> Tensor:
    """`[B, 1, query, key]`."""
    pairs = [[key <= query or not causal for key in range(length)] for query in range(length)]
    return torch.tensor([[pairs]]) & (True if mask is None else mask[:, None, None])


def reference_attention(
    x: Tensor,
    context: Tensor,
    mask: Tensor | None,
    weights: Weights,
    name: str,
    head_dim: int,
    qk_norm: str,
    eps: float,
    scale: float | None,
    softcap: float,
    turn: Sequence[Any] | None = None,
    causal: bool = False,
    window: int | None = None,
    zero_centered: bool = False,
    pos: Tensor | None = None,
    context_pos: Tensor | None = None,
    tables: tuple[Tensor | None, Tensor | None] = (None, None),
    turning: Sequence[Any] = (),
) -> Tensor:
    """The attention layer `name`. `tables` are its `attn_mask` and `attn_bias`.

    `turn` has the settings of `reference_rotation`, and `turning` the rest for `reference_turn`.
    """
    x = x if pos is None else x + pos
    keys = context if context_pos is None else context + context_pos
    q = reference_heads(x, weights, f"{name}.q", head_dim, qk_norm, eps, zero_centered)
    k = reference_heads(keys, weights, f"{name}.k", head_dim, qk_norm, eps, zero_centered)
    v = reference_heads(context, weights, f"{name}.v", head_dim)
    if turn:
        q, k = reference_turn(q, turn, *turning), reference_turn(k, turn, *turning)
    mixed = reference_mix(q, k, v, mask, scale, softcap, causal, window, None, *tables)
    return reference_linear(mixed, weights, f"{name}.o_proj")


def reference_mlp(
    x: Tensor,
    weights: Weights,
    prefix: str,
    activation: str,
    equalized: bool = False,
    gated: bool = False,
) -> Tensor:
    """The MLP whose keys start with `prefix`. A gate takes SiLU, or if `gated`, `activation`."""

    def layer(name: str, h: Tensor) -> Tensor:
        weight = weights[f"{prefix}{name}.weight"]
        weight = weight / math.sqrt(weight.shape[1]) if equalized else weight
        return h @ weight.T + weights.get(f"{prefix}{name}.bias", 0)

    has_gate = f"{prefix}gate.weight" in weights
    h = layer("gate" if has_gate else "up", x)
    share = {
        "gelu": (1 + torch.erf(h / math.sqrt(2))) / 2,
        "gelu_tanh": (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3))) / 2,
        "relu": h > 0,
        "silu": torch.sigmoid(h),
        "quick_gelu": torch.sigmoid(1.702 * h),
    }
    if has_gate:
        return layer("down", layer("up", x) * h * share[activation if gated else "silu"])
    return layer("down", h * share[activation])


def reference_residuals(
    x: Tensor,
    branches: Sequence[Callable[[Tensor], Tensor]],
    weights: Weights,
    norm: str,
    eps: float,
    zero_centered: bool,
    post_norm: bool,
) -> Tensor:
    """Each branch in turn, with its norm, its layer scale and its residual connection."""

    def normed(h: Tensor, n: int) -> Tensor:
        gain = weights[f"norm{n}.weight"]
        if norm == "layer_norm":
            h = h - h.mean(-1, keepdim=True)
        elif zero_centered:
            gain = gain + 1
        h = h / (h.square().mean(-1, keepdim=True) + eps).sqrt()
        return h * gain + weights.get(f"norm{n}.bias", 0)

    for n, branch in enumerate(branches, 1):
        gain = weights.get(f"scale{n}.gamma", 1)
        x = normed(x + gain * branch(x), n) if post_norm else x + gain * branch(normed(x, n))
    return x


def reference_delta_rule(q: Tensor, k: Tensor, v: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """Token by token, on `[B, T, heads, ...]`. `alpha` of the memory is kept at each."""
    batch, length, heads, width = v.shape
    memory, outputs = v.new_zeros(batch, heads, width, width), []
    for t in range(length):
        memory = alpha[:, t, :, :, None] * memory
        error = v[:, t] - torch.einsum("bhk,bhkv->bhv", k[:, t], memory)
        memory = memory + torch.einsum("bh,bhk,bhv->bhkv", beta[:, t], k[:, t], error)
        outputs.append(torch.einsum("bhk,bhkv->bhv", q[:, t], memory) / math.sqrt(width))
    return torch.stack(outputs, 1)


def torch_attention_weights(weights: Weights, prefix: str = "") -> dict[str, Tensor]:
    """Projections of one width that all have a bias, named as torch's own attention names them."""
    named = {}
    for kind in ("weight", "bias"):
        named[f"in_proj_{kind}"] = torch.cat([weights[f"{prefix}{p}_proj.{kind}"] for p in "qkv"])
        named[f"out_proj.{kind}"] = weights[f"{prefix}o_proj.{kind}"]
    return named


def torch_layer_weights(weights: Weights) -> dict[str, Tensor]:
    """A block's weights, named as torch's own encoder and decoder layers name them."""
    named = {
        key.replace("mlp.up", "linear1").replace("mlp.down", "linear2"): value
        for key, value in weights.items()
        if "attn." not in key
    }
    for ours, theirs in (("attn.", "self_attn."), ("cross_attn.", "multihead_attn.")):
        if f"{ours}q_proj.weight" in weights:
            named |= {theirs + key: w for key, w in torch_attention_weights(weights, ours).items()}
    return named
