"""Recurrences that run a chunk of tokens at a time."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def causal_conv(conv: nn.Conv1d, x: Tensor) -> Tensor:
    """A convolution over the tokens of `[B, T, C]` that looks only backward, then SiLU."""
    past = conv.kernel_size[0] - 1
    return F.silu(conv(F.pad(x.transpose(1, 2), (past, 0)))).transpose(1, 2)


def causal_conv_after(conv: nn.Conv1d, past: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The same after the tokens `past`, and the tokens that the next chunk needs."""
    joined = torch.cat((past.to(x.dtype), x), 1)
    return F.silu(conv(joined.transpose(1, 2))).transpose(1, 2), joined[:, x.shape[1] :].clone()


def low_rank(width: int, rank: int, out_width: int, bias: bool) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, rank, False), nn.Linear(rank, out_width, bias))


def into_chunks(x: Tensor, size: int) -> Tensor:
    """`[B, T, heads, C]` as `[B, heads, chunks, size, C]`, filled up with zeros."""
    batch, length, heads, width = x.shape
    count = (length + size - 1) // size
    if torch.compiler.is_exporting():
        count += 1  # a graph is specialised on any size that may be 1
    # Padded flat, so that its gradient is contiguous: torch.compile mistakes permuted strides.
    padded = F.pad(x.flatten(1), (0, (count * size - length) * heads * width))
    return padded.view(batch, count, size, heads, width).movedim(3, 1).contiguous()


def from_chunks(x: Tensor, length: int) -> Tensor:
    return x.flatten(2, 3).narrow(2, 0, length).transpose(1, 2)


def decay_between(log_decay: Tensor) -> Tensor:
    """From `[..., n]`, the share `[..., i, j]` of what was written at `j` that is left at `i`."""
    # Summing each span by itself avoids the difference of two large running totals.
    size = log_decay.shape[-1]
    spans = log_decay.unsqueeze(-1).expand(*log_decay.shape, size).tril(-1).cumsum(-2)
    return spans.exp().tril()


def state_space(v: Tensor, log_decay: Tensor, b: Tensor, c: Tensor, chunk_size: int) -> Tensor:
    """Mamba-2's recurrence: `b` writes `v` into a state that decays, and `c` reads it."""

    def grouped(x: Tensor) -> Tensor:  # [B, groups, heads in a group or 1, chunks, chunk_size, C]
        return torch.unflatten(into_chunks(x, chunk_size), 1, (b.shape[2], -1)).to(v.dtype)

    values, logs, writes, reads = grouped(v), grouped(log_decay), grouped(b), grouped(c)
    decay, so_far = decay_between(logs.squeeze(-1)), logs.cumsum(-2)
    within = (reads @ writes.mT * decay) @ values

    # What each chunk adds to the state, and from those the state that each chunk starts with.
    added = writes.mT @ (values * decay[..., -1, :, None])
    carried = F.pad(decay_between(so_far[..., -1, 0]), (0, 0, 1, -1))
    states = (carried @ added.flatten(-2)).view_as(added)
    return from_chunks((within + so_far.exp() * (reads @ states)).flatten(1, 2), v.shape[1])


def state_space_after(
    memory: Tensor,
    v: Tensor,
    log_decay: Tensor,
    b: Tensor,
    c: Tensor,
    chunk_size: int,
    is_single: bool,
) -> tuple[Tensor, Tensor]:
    """The same from a state, `[B, groups, heads in a group, d_state, width]`; and the next one."""

    def grouped(x: Tensor) -> Tensor:  # [B, groups, heads in a group or 1, T, C]
        return torch.unflatten(x.transpose(1, 2), 1, (b.shape[2], -1)).to(v.dtype)

    values, logs, writes, reads = grouped(v), grouped(log_decay), grouped(b), grouped(c)
    if is_single:
        memory = torch.addcmul(memory * logs.exp(), writes.mT, values)
        return (reads @ memory).flatten(1, 2).transpose(1, 2), memory
    # The recurrence is linear, so what the state gives adds to what the chunk does alone.
    so_far = logs.cumsum(-2)
    earlier = (so_far.exp() * (reads @ memory)).flatten(1, 2).transpose(1, 2)
    later = F.pad(logs.flip(-2).cumsum(-2).flip(-2), (0, 0, -1, 1))
    memory = memory * so_far[..., -1:, :].exp() + writes.mT @ (values * later.exp())
    return state_space(v, log_decay, b, c, chunk_size) + earlier, memory


def halvings(size: int, device: torch.device) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Cuts a chunk into blocks of 2, then 4, and so on.

    For each cut: which tokens are in their block's second half, the last token of each one's first
    half, and the pairs `[i, j]` that go from a block's first half to its second.
    """
    index, cuts = torch.arange(size, device=device), []
    for level in range((size - 1).bit_length()):
        half = index // 2**level
        second, middle = half % 2 == 1, (half // 2 * 2 + 1) * 2**level - 1
        pairs = second[:, None] & (half[:, None] == half + 1)
        cuts.append((second, middle.clamp(max=size - 1), pairs))
    return cuts


def channel_scores(q: Tensor, k: Tensor, so_far: Tensor) -> tuple[Tensor, Tensor]:
    """The products of `q[i]` and of `k[i]` with `k[j]`, each channel faded from `j` to `i`."""
    # exp(so_far[i]) * exp(-so_far[j]) would overflow. Measured from a token between the two,
    # neither factor is above 1.
    reads = (q * k).sum(-1).diag_embed()
    overlaps = torch.zeros_like(reads)
    for second, middle, pairs in halvings(q.shape[-2], q.device):
        sign = torch.where(second, 1, -1)[:, None]
        fade = ((so_far - so_far.index_select(-2, middle)) * sign).exp()
        keys = k * fade
        reads = torch.where(pairs, (q * fade) @ keys.mT, reads)
        overlaps = torch.where(pairs, keys @ keys.mT, overlaps)
    return reads, overlaps


def unit_triangular_inverse(lower: Tensor) -> Tensor:
    """The inverse of the identity plus what is below the diagonal of `lower`."""
    inverse = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    if torch.compiler.is_exporting():  # ONNX has no triangular solve
        for _, _, pairs in halvings(lower.shape[-1], lower.device):
            inverse = inverse - inverse @ (lower * pairs) @ inverse
    else:
        inverse = torch.linalg.solve_triangular(lower, inverse, upper=False, unitriangular=True)
    return inverse


def delta_rule(
    q: Tensor, k: Tensor, v: Tensor, beta: Tensor, log_decay: Tensor, per_channel: bool
) -> Tensor:
    """What `q` reads from a decaying memory that is corrected to give `v` for `k`. In chunks."""
    batch, heads, _, _, width = v.shape
    empty = v.new_zeros(batch * heads, width, width)
    return delta_chunks(empty, q, k, v, beta, log_decay, per_channel)[0]


def delta_rule_after(
    memory: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    log_decay: Tensor,
    per_channel: bool,
    chunk_size: int,
    is_single: bool,
) -> tuple[Tensor, Tensor]:
    """For tokens `[B, T, heads, C]`, from a memory `[B, heads, C, C]`; and the next memory."""
    if is_single:
        q, k, v, beta, log_decay = (x.transpose(1, 2) for x in (q, k, v, beta, log_decay))
        faded = memory * log_decay.mT.exp()
        memory = torch.addcmul(faded, k.mT, beta * (v - k @ faded))
        return (q @ memory).transpose(1, 2), memory
    length = q.shape[1]
    q, k, v, beta, log_decay = (into_chunks(x, chunk_size) for x in (q, k, v, beta, log_decay))
    read, last = delta_chunks(memory.flatten(0, 1), q, k, v, beta, log_decay, per_channel)
    return from_chunks(read, length), last.reshape(memory.shape)


def delta_chunks(
    memory: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    log_decay: Tensor,
    per_channel: bool,
) -> tuple[Tensor, Tensor]:
    """What is read from `memory`, which is `[B * heads, C, C]`, and the memory at the end."""
    so_far = log_decay.cumsum(-2)
    if per_channel:
        reads, overlaps = channel_scores(q, k, so_far)
    else:
        decay = decay_between(log_decay.squeeze(-1))
        reads, overlaps = q @ k.mT * decay, k @ k.mT * decay
    # A token's correction depends on those before it in the chunk; `unmix` solves for them all.
    unmix = unit_triangular_inverse(beta * overlaps) * beta.mT
    fade, total = so_far.exp(), so_far[..., -1:, :]
    parts = [q * fade, k * fade, v, unmix, reads, (k * (total - so_far).exp()).mT, total.exp().mT]
    parts = [part.flatten(0, 1).movedim(1, 0) for part in parts]  # [chunks, B * heads, ...]

    def one_chunk(memory: Tensor, part: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        q, k, v, unmix, reads, writes, kept = part
        corrections = unmix.bmm(v - k.bmm(memory))
        return kept * memory + writes.bmm(corrections), q.bmm(memory) + reads.bmm(corrections)

    batch_and_heads, outputs = (v.shape[0], v.shape[1]), []
    if torch.compiler.is_exporting():  # a Python loop would fix the number of chunks
        from torch._higher_order_ops import scan

        memory, read = scan(one_chunk, memory, parts)
        return torch.unflatten(read.movedim(0, 1), 0, batch_and_heads), memory
    for part in zip(*[part.unbind() for part in parts], strict=True):
        memory, output = one_chunk(memory, part)
        outputs.append(output)
    return torch.unflatten(torch.stack(outputs, 1), 0, batch_and_heads), memory
