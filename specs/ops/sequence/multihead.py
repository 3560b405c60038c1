"""For `[stands_for]`: `nn.MultiheadAttention` as one layer, or else as its plainest steps."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _is_plain(module: nn.MultiheadAttention, query: Tensor) -> bool:
    is_fused = module.in_proj_weight is not None
    return is_fused and module.bias_k is None and not module.add_zero_attn and query.ndim == 3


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
    if not _is_plain(module, query):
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


def as_layer(
    op: Callable[..., Tensor],
    module: nn.MultiheadAttention,
    given: tuple[Tensor, Tensor, Tensor],
    attn_mask: Tensor | None,
    padding: Tensor | None,
    is_causal: bool,
    need_weights: bool,
    averages: bool,
) -> tuple[Tensor, Tensor | None] | None:
    """As one call of `op`, which is self-attention if the queries are the keys."""
    query, key, value = given
    is_causal = is_causal and padding is None and not need_weights
    if not _is_plain(module, query) or (is_causal and key is not query):
        return None
    # The layer does not give these, so the steps stand in wherever they are read.
    steps = need_weights and multihead(module, *given, attn_mask, padding, False, True, averages)

    def turned(x: Tensor) -> Tensor:
        return x if module.batch_first else x.transpose(0, 1)

    tensors = {} if key is query else {"context": turned(key)}
    tensors |= {} if value is key else {"value": turned(value)}
    out = op(
        turned(query),
        **tensors,
        **_masks(module, query, None if is_causal else attn_mask, padding),
        **({"causal": True} if is_causal else {}),
        heads=module.num_heads,
        dropout=module.dropout,
        bias=module.in_proj_bias is not None,
        weights=_weights(module),
    )
    return turned(out), steps[1] if steps else None


def _masks(
    module: nn.MultiheadAttention, query: Tensor, attn_mask: Tensor | None, padding: Tensor | None
) -> dict[str, Tensor | None]:
    masks: dict[str, Tensor | None] = {}
    if padding is not None and padding.dtype == torch.bool:
        masks["mask"], padding = ~padding, None
    if attn_mask is not None and attn_mask.dtype == torch.bool and attn_mask.ndim == 2:
        masks["attn_mask"], attn_mask = ~attn_mask, None
    return masks | {"attn_bias": _mask_of(module, query, attn_mask, padding)}


def _weights(module: nn.MultiheadAttention) -> dict[str, Tensor | None]:
    weights: dict[str, Tensor | None] = {}
    for kind, fused in (("weight", module.in_proj_weight), ("bias", module.in_proj_bias)):
        parts = zip("qkv", () if fused is None else fused.chunk(3), strict=False)
        weights |= {f"{name}_proj.{kind}": part for name, part in parts}
        weights[f"o_proj.{kind}"] = getattr(module.out_proj, kind)
    return weights
