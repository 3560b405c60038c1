"""Runs torch's recurrent layers from given states, and over padding."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..core.precise import autocasts
from .onnx_nodes import onnx_layers


def first_states(layers: nn.RNNBase, x: Tensor, given: Sequence[Tensor | None]) -> list[Tensor]:
    """`h`, and an LSTM's `c`, with zeros for one that is not given."""
    count = layers.num_layers * (2 if layers.bidirectional else 1)
    widths = layers.proj_size or layers.hidden_size, layers.hidden_size
    return [
        x.new_zeros(count, x.shape[0], width) if state is None else state.to(x.dtype).contiguous()
        for state, width in zip(given, widths, strict=False)
    ]


def read_tokens(
    layers: nn.RNNBase,
    run: Callable[..., Any],
    x: Tensor,
    given: Sequence[Tensor | None],
    lengths: Tensor | None = None,
) -> list[Tensor]:
    """The output and the last states. `run` is torch's own `forward` of the layers."""
    if autocasts(x) and x.is_cpu:
        # Autocast would round the state at every step, or ask oneDNN for a kernel that it lacks.
        with torch.autocast("cpu", enabled=False):
            return read_tokens(layers, run, x.to(layers.weight_ih_l0.dtype), given, lengths)  # type: ignore[arg-type]
    states = first_states(layers, x, given)
    if torch.onnx.is_in_onnx_export():
        return onnx_layers(layers, x, states, lengths)
    start = states[0] if len(states) == 1 else tuple(states)
    if lengths is None or x.is_meta or x.shape[0] == 0:  # torch packs neither of those
        out, last = run(x, start)
    else:
        # Given a packed sequence, torch's LSTM reads past the end of a state that is too small.
        layers.check_forward_args(x, start, None)  # type: ignore[arg-type]
        out, last = run(nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), True, False), start)
        out = nn.utils.rnn.pad_packed_sequence(out, True, total_length=x.shape[1])[0]
    return [out, last] if len(states) == 1 else [out, *last]


def read_unmasked(
    layers: nn.RNNBase,
    run: Callable[..., Any],
    x: Tensor,
    given: Sequence[Tensor | None],
    mask: Tensor,
) -> list[Tensor]:
    """As `read_tokens`, passing over the tokens where `mask` is false, wherever they are."""
    counts, keep = mask.long().cumsum(1), mask[..., None]
    lengths = counts[:, -1:]
    # Packing needs the real tokens first, and at least one token in each row.
    places = torch.where(mask, counts - 1, lengths + (~mask).long().cumsum(1) - 1)[..., None]
    front = torch.zeros_like(x).scatter(1, places.expand_as(x), torch.where(keep, x, 0))
    out, *last = read_tokens(layers, run, front, given, lengths[:, 0].clamp(min=1))
    ends = zip(last, first_states(layers, out, given), strict=True)
    return [
        torch.where(keep, out.gather(1, places.expand_as(out)), 0),
        *[torch.where(lengths > 0, new, old) for new, old in ends],
    ]


def read_one(
    read: Callable[..., list[Tensor]],
    layers: nn.RNNBase,
    run: Callable[..., Any],
    x: Tensor,
    given: Sequence[Tensor | None],
    mask: Tensor | None,
) -> list[Tensor]:
    """One of the two above, for a sequence without a batch axis."""
    states = [None if state is None else state[:, None] for state in given]
    out, *last = read(layers, run, x[None], states, None if mask is None else mask[None])
    return [out[0], *[state[:, 0] for state in last]]
