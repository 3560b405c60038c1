"""Multi-head attention, on `[B, heads, T, width]` tensors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def head_norm(head_dim: int, eps: float, zero_centered: bool) -> nn.RMSNorm:
    norm = nn.RMSNorm(head_dim, eps)
    if zero_centered:
        nn.init.zeros_(norm.weight)
    return norm


def split_heads(
    x: Tensor,
    head_dim: int,
    qk_norm: str = "none",
    rms_norm: nn.RMSNorm | None = None,
    eps: float = 0.0,
    zero_centered: bool = False,
) -> Tensor:
    """`[B, T, heads * head_dim]` as `[B, heads, T, head_dim]`."""
    x = torch.unflatten(x, 2, (-1, head_dim))
    if qk_norm == "rms_norm":
        assert rms_norm is not None
        if zero_centered:
            # The sum is in float32 at least, because bfloat16 would round a small weight away.
            wide = torch.promote_types(x.dtype, torch.float32)
            x = F.rms_norm(x.to(wide), (head_dim,), 1 + rms_norm.weight.to(wide), eps).to(x.dtype)
        else:
            # Autocast leaves the gain in float32, and the fused kernel wants one dtype.
            x = rms_norm(x.to(rms_norm.weight.dtype)).to(x.dtype)
    elif qk_norm == "l2_norm":
        x = F.normalize(x, dim=-1, eps=eps)
    return x.transpose(1, 2)


def offset_index(grid: tuple[int, int], device: torch.device) -> Tensor:
    """For each query and key on the grid, the row of the bias table that holds their offset."""
    rows, columns = grid
    tokens = torch.arange(rows * columns, device=device)
    places = tokens // columns * (2 * columns - 1) + tokens % columns
    return places[:, None] - places + places[-1]


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    groups: int,
    dropout: float,
    scale: float | None,
    softcap: float,
    causal: bool = False,
    window: int | None = None,
    bias: Tensor | None = None,
    allowed: Tensor | None = None,
) -> Tensor:
    """The heads' results side by side. Each key and value head serves `groups` query heads.

    `mask` is `[B, key]`. `bias` and `allowed` broadcast to `[B, heads, query, key]`.
    """
    if mask is not None:
        allowed = mask[:, None, None] if allowed is None else allowed & mask[:, None, None]
    if not (window or softcap or allowed is not None or bias is not None):
        mixed = F.scaled_dot_product_attention(
            q, k, v, dropout_p=dropout, is_causal=causal, scale=scale, enable_gqa=groups > 1
        )
        return mixed.transpose(1, 2).flatten(2)
    keep = None
    if causal or window:
        keep = within_reach(q, causal, window)
    if allowed is not None:
        keep = allowed if keep is None else keep & allowed
        # Not every kernel survives a query with no key: let it see all, then zero its result.
        blind = ~keep.any(-1, keepdim=True)
        keep = keep | blind
    if bias is not None and keep is not None:
        bias = torch.where(keep, bias, -math.inf)
    if groups > 1:
        # The fused GPU kernels that take a mask do not share heads.
        k, v = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1)
    if softcap:
        scores = q @ k.transpose(2, 3) * ((scale or q.shape[3] ** -0.5) / softcap)
        scores = scores.tanh() * softcap
        if bias is not None:
            shares = softmax_or_zero(scores + bias)
        else:
            shares = (scores if keep is None else torch.where(keep, scores, -math.inf)).softmax(-1)
        mixed = F.dropout(shares, dropout, dropout > 0) @ v
    else:
        pattern = keep if bias is None else bias
        mixed = F.scaled_dot_product_attention(q, k, v, pattern, dropout, scale=scale)
        if bias is not None and torch.onnx.is_in_onnx_export():
            mixed = zero_where_blind(mixed, bias)
    if allowed is not None:
        mixed = torch.where(blind, 0.0, mixed)
    mixed = mixed.transpose(1, 2)
    if bias is not None:
        # With a learned bias, the layout differs between the ONNX exporter's passes.
        mixed = mixed.clone(memory_format=torch.contiguous_format)
    return mixed.flatten(2)


def attend_so_far(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    groups: int,
    scale: float | None,
    softcap: float,
    window: int | None,
    bias: Tensor | None,
    allowed: Tensor | None,
    is_first: bool,
    is_single: bool,
) -> Tensor:
    """Causal attention, in which the queries are those of the last keys."""
    if is_first:
        return attend(q, k, v, mask, groups, 0.0, scale, softcap, True, window, bias, allowed)
    if window:  # a table may go further back than the keys that are kept
        bias, allowed = last_columns(bias, k), last_columns(allowed, k)
    if not is_single:
        reach = reach_so_far(q, k, window)
        allowed = reach if allowed is None else allowed & reach
    elif not softcap and bias is None and allowed is None:
        return attend_from_one(q, k, v, mask, groups, scale)
    return attend(q, k, v, mask, groups, 0.0, scale, softcap, False, None, bias, allowed)


def attend_from_one(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, groups: int, scale: float | None
) -> Tensor:
    """For one position. The heads of a group stand in as queries, so its keys are read once."""
    seen = None if mask is None else mask[:, None, None]
    asking = torch.unflatten(q[:, :, 0], 1, (-1, groups))
    mixed = F.scaled_dot_product_attention(asking, k, v, seen, scale=scale)
    return (mixed if seen is None else zero_where_blind(mixed, seen)).flatten(1)[:, None]


def last_columns(table: Tensor | None, k: Tensor) -> Tensor | None:
    return None if table is None else table.narrow(-1, table.shape[-1] - k.shape[2], k.shape[2])


def reach_so_far(q: Tensor, k: Tensor, window: int | None) -> Tensor:
    """`[query, key]`: what each query sees, if the queries are those of the last keys."""
    keys = torch.arange(k.shape[-2], device=q.device)
    behind = (
        torch.arange(q.shape[-2], device=q.device)[:, None] + (k.shape[-2] - q.shape[-2]) - keys
    )
    return (behind >= 0) & (behind < window) if window else behind >= 0


def attend_to_latents(
    q: Tensor,
    latents: Tensor,
    up: nn.Linear,
    mask: Tensor | None,
    sizes: tuple[int, int, int],
    scale: float,
    is_first: bool,
    is_single: bool,
) -> Tensor:
    """`up` gives each head's key and value from a latent's first `rank` features.

    The other features end every head's key. `width` is that of a key without them.
    """
    heads, rank, width = sizes
    if is_first or type(up) is not nn.Linear or up._forward_hooks or up._forward_pre_hooks:
        pairs = torch.unflatten(up(latents[:, 0, :, :rank]), 2, (heads, -1)).transpose(1, 2)
        k = torch.cat((pairs[..., :width], latents[..., rank:].expand(-1, heads, -1, -1)), -1)
        v = pairs[..., width:].contiguous()
        return attend_so_far(q, k, v, mask, 1, scale, 0.0, None, None, None, is_first, is_single)
    # Bring the queries to the latents and the result back, which leaves the cache as it is.
    weight = torch.unflatten(up.weight, 0, (heads, -1))
    asking = torch.cat((q[..., :width] @ weight[:, :width], q[..., width:]), -1)
    mixed = attend_so_far(
        asking, latents, latents, mask, heads, scale, 0.0, None, None, None, False, is_single
    )
    mixed = torch.unflatten(mixed, 2, (heads, -1))[..., :rank].transpose(1, 2)
    out = (mixed @ weight[:, width:].mT).transpose(1, 2)
    if up.bias is not None:  # that of the keys moves all scores alike
        out = out + torch.unflatten(up.bias, 0, (heads, -1))[:, width:].to(out.dtype)
        if mask is not None:
            sees = mask.cumsum(1).narrow(1, mask.shape[1] - q.shape[2], q.shape[2]) > 0
            out = torch.where(sees[..., None, None], out, 0.0)
    return out.flatten(2)


def softmax_or_zero(scores: Tensor) -> Tensor:
    """Zeros for a row of minus infinities, as `scaled_dot_product_attention` gives."""
    blind = scores.amax(-1, keepdim=True) == -math.inf
    return scores.masked_fill(blind, 0.0).softmax(-1).masked_fill(blind, 0.0)


def for_each_head(table: Tensor) -> Tensor:
    """A mask or a bias with four axes. Of three, the first is the batch."""
    if table.ndim == 4:
        return table
    return table[:, None] if table.ndim == 3 else table[None, None]


def with_four_axes(x: Tensor) -> Tensor:
    """`x` with leading axes of size 1 up to four axes, which the fused kernels need."""
    return x if x.ndim >= 4 else x[(None,) * (4 - x.ndim)]


def attend_for_onnx(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    batch: tuple[int, ...],
    grouped: bool,
    causal: bool,
    scale: float | None,
) -> Tensor:
    """The exporter takes only inputs of four axes, whose first two are the same for all."""
    if grouped:
        heads = torch.arange(q.shape[-3], device=q.device)
        k, v = (t.index_select(-3, heads * t.shape[-3] // q.shape[-3]) for t in (k, v))

    def spread(x: Tensor) -> Tensor:
        return with_four_axes(x.expand(*batch, -1, -1)).flatten(0, -4)

    if mask is not None and len(batch) > 2:
        mask = spread(mask)
    mixed = F.scaled_dot_product_attention(
        spread(q), spread(k), spread(v), mask, is_causal=causal, scale=scale
    )
    if mask is not None:
        mixed = zero_where_blind(mixed, mask)
    return mixed.reshape(*batch, *mixed.shape[2:])


def zero_where_blind(mixed: Tensor, mask: Tensor) -> Tensor:
    """Torch gives zero to a query that sees no key, and its ONNX export does not."""
    seen = mask if mask.dtype == torch.bool else mask != -math.inf
    return torch.where(seen.any(-1, keepdim=True), mixed, 0.0)


def as_kernel_mask(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask of any real dtype, as bools or as scores of `dtype`."""
    return with_four_axes(mask.to(dtype) if mask.is_floating_point() else mask.bool())


def with_key(table: Tensor | None, entry: float) -> Tensor | None:
    """A mask or a bias, with `entry` for one more key."""
    if table is None:
        return None
    return torch.cat((table, torch.full_like(table[..., :1], entry)), -1)


def within_reach(q: Tensor, causal: bool, window: int | None) -> Tensor:
    """`[query, key]`: false where a key is later than a causal query, or outside its window."""
    positions = torch.arange(q.shape[2], device=q.device)
    behind = positions[:, None] - positions
    if not window:
        return behind >= 0
    if causal:
        return (behind >= 0) & (behind < window)
    return (behind > -window) & (behind < window)
