"""For `[stands_for]`: `nn.MultiheadAttention`, without its detours through time-first tensors."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _projected(
    module: nn.MultiheadAttention, query: Tensor, key: Tensor, value: Tensor
) -> Sequence[Tensor]:
    weight, bias, width = module.in_proj_weight, module.in_proj_bias, module.embed_dim
    if query is key is value:
        return F.linear(query, weight, bias).chunk(3, -1)
    if key is not value:
        biases = [None] * 3 if bias is None else bias.chunk(3)
        return list(map(F.linear, (query, key, value), weight.chunk(3), biases))
    weights = torch.split(weight, [width, 2 * width])
    biases = [None] * 2 if bias is None else torch.split(bias, [width, 2 * width])
    return F.linear(query, weights[0], biases[0]), *F.linear(key, weights[1], biases[1]).chunk(
        2, -1
    )


def _added(mask: Tensor, like: Tensor) -> Tensor:
    """To this layer, true hides a key."""
    if mask.is_floating_point():
        return mask
    return torch.where(mask, -torch.inf, 0.0).to(like.dtype)


def _mask_of(
    module: nn.MultiheadAttention, query: Tensor, attn_mask: Tensor | None, padding: Tensor | None
) -> Tensor | None:
    mask = None if attn_mask is None else _added(attn_mask, query)
    if mask is not None and mask.ndim == 3:
        mask = torch.unflatten(mask, 0, (-1, module.num_heads))
    if padding is None:
        return mask
    padding = _added(padding, query)[:, None, None]
    return padding if mask is None else mask + padding


def multihead(
    module: nn.MultiheadAttention,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    padding: Tensor | None,
    is_causal: bool,
    need_weights: bool,
    averages: bool,
) -> tuple[Tensor, Tensor | None] | None:
    is_plain = module.in_proj_weight is not None and module.bias_k is None
    if not is_plain or module.add_zero_attn or query.ndim != 3:
        return None
    tensors = _projected(module, query, key, value)
    tensors = tensors if module.batch_first else [tensor.transpose(0, 1) for tensor in tensors]
    q, k, v = (torch.unflatten(t, 2, (module.num_heads, -1)).transpose(1, 2) for t in tensors)
    is_causal = is_causal and padding is None and not need_weights
    mask = None if is_causal else _mask_of(module, q, attn_mask, padding)
    rate, shares = module.dropout if module.training else 0.0, None
    if need_weights:
        scores = q * module.head_dim**-0.5 @ k.transpose(-2, -1)
        shares = (scores if mask is None else scores + mask).softmax(-1)
        shares = F.dropout(shares, rate) if rate else shares
        mixed, shares = shares @ v, shares.mean(1) if averages else shares
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, rate, is_causal)
    mixed = mixed.transpose(1, 2).flatten(2)
    out = F.linear(
        mixed if module.batch_first else mixed.transpose(0, 1),
        module.out_proj.weight,
        module.out_proj.bias,
    )
    return out, shares
