"""For `[stands_for]`: torch's recurrent layers and cells."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

State = Tensor | Sequence[Tensor]


def _states(state: State | None) -> Sequence[Tensor | None]:
    return state if isinstance(state, Sequence) else [state]


def read_sequence(
    op: Callable[..., Sequence[Tensor]],
    module: nn.RNNBase,
    x: Tensor | PackedSequence,
    state: State | None,
    **args: object,
) -> tuple[Tensor | PackedSequence, State] | None:
    # The importer leaves packed sequences padded, batch first, with their mask as `batch_sizes`.
    x, packed = (x.data, x) if isinstance(x, PackedSequence) else (x, None)
    if packed and packed.batch_sizes.dtype != torch.bool:
        return None
    is_time_first = x.ndim == 3 and not (module.batch_first or packed)
    out, *last = op(
        x.transpose(0, 1) if is_time_first else x,
        *_states(state),
        mask=packed.batch_sizes if packed else None,
        hidden=module.hidden_size,
        layers=module.num_layers,
        bidirectional=module.bidirectional,
        bias=module.bias,
        dropout=module.dropout if module.num_layers > 1 else 0.0,
        batched=x.ndim == 3,
        return_state=True,
        weights=dict(module.named_parameters()),
        **args,
    )
    out = out.transpose(0, 1) if is_time_first else out
    return packed._replace(data=out) if packed else out, tuple(last) if last[1:] else last[0]


def read_step(
    op: Callable[..., State], module: nn.RNNCellBase, x: Tensor, state: State | None, **args: object
) -> State:
    args |= {"hidden_size": module.hidden_size, "bias": module.bias}
    return op(x, *_states(state), weights=dict(module.named_parameters()), **args)
