"""For `[stands_for]`: a convolution is a layer if its weight is stored, and else a `convolve`."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.from_torch import Op


def _each(values: Sequence[int] | str, count: int) -> Sequence[int] | str:
    return values if isinstance(values, str) or len(values) == count else list(values) * count


def _options(
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
    output_padding: Sequence[int] | None,
) -> dict[str, object]:
    given: dict[str, Sequence[int] | str] = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
    }
    if output_padding is not None:
        given["output_padding"] = output_padding
    return {name: _each(v, weight.ndim - 2) for name, v in given.items()} | {"groups": groups}


def filtered(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
    output_padding: Sequence[int] | None = None,
) -> Tensor:
    return op(
        x,
        out_channels=weight.shape[0] if output_padding is None else weight.shape[1] * groups,
        kernel_size=weight.shape[2:],
        bias=bias is not None,
        batched=x.ndim == weight.ndim,
        weights={"weight": weight, "bias": bias},
        **_options(weight, stride, padding, dilation, groups, output_padding),
    )


def convolved(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
    output_padding: Sequence[int] | None = None,
) -> Tensor:
    if x.ndim < weight.ndim:
        transposed, n = output_padding is not None, weight.ndim - 2
        padding = [0] if padding == "valid" else padding
        rest = dilation, transposed, output_padding or [0] * n, groups
        return torch.convolution(
            x[None], weight, bias, stride, cast(Sequence[int], padding), *rest
        )[0]
    if padding == "same":
        gaps = cast(Sequence[int], _each(dilation, x.ndim - 2))
        reaches = [d * (k - 1) for d, k in zip(gaps, weight.shape[2:], strict=True)]
        x = F.pad(x, [end for r in reversed(reaches) for end in (r // 2, r - r // 2)])
    padding = [0] if isinstance(padding, str) else padding
    options = _options(weight, stride, padding, dilation, groups, output_padding)
    return op(x, weight, bias, transposed=output_padding is not None, **options)


def weight_normed(op: Op, module: nn.Module, x: Tensor) -> Tensor | None:
    """A layer under `torch.nn.utils.parametrizations.weight_norm`, and under nothing else."""
    steps = [step for own in getattr(module, "parametrizations", {}).values() for step in own]
    if [type(step).__name__ for step in steps] != ["_WeightNorm"]:
        return None
    names = "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "padding_mode"
    return op(
        x,
        bias=module.bias is not None,
        weight_norm=True,
        weight_norm_dim="whole" if steps[0].dim == -1 else steps[0].dim,
        weights=dict(module.named_parameters()),
        **{name: getattr(module, name) for name in names},
    )
