"""Counts the multiply-adds that a module really does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from opspec.verify.failure import Failure
from opspec.verify.trial import Trial


def _per_element(position: int) -> Callable[..., int]:
    """For a product that does one multiply-add for each element of one operand."""
    return lambda *shapes, **_: 2 * math.prod(shapes[position])


def _summed_products(_: Any, a: Sequence[int], b: Sequence[int], *rest: Any, **more: Any) -> int:
    return 2 * math.prod(a) * b[-1]


def _grouped(a: Sequence[int], b: Sequence[int], *rest: Any, **more: Any) -> int:
    """Each row, or each column, belongs to one group only."""
    return 2 * math.prod(a[1:] if len(a) > len(b) else a) * b[-1]


# Products that torch's counter takes for free.
_UNCOUNTED = {
    torch.ops.aten.mv: _per_element(0),
    torch.ops.aten.dot: _per_element(0),
    torch.ops.aten.vdot: _per_element(0),
    torch.ops.aten.addmv: _per_element(1),
    torch.ops.aten.addbmm: _summed_products,
    torch.ops.aten._grouped_mm: _grouped,
}


class _EinsumWatch(TorchFunctionMode):
    """`einsum` does a sum over one term as an elementwise product, which no counter sees."""

    short = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.einsum:
            operands = [
                t for item in args for t in (item if isinstance(item, list | tuple) else [item])
            ]
            self.short |= any(isinstance(t, Tensor) and 1 in t.shape for t in operands)
        return func(*args, **(kwargs or {}))


def check_macs(trial: Trial, declared: int) -> None:
    """Fused kernels are turned off, since torch counts them as nothing."""
    counter = FlopCounterMode(display=False, custom_mapping=_UNCOUNTED)
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        parametrize.cached(),
    ):
        # This run fills the cache, so that work on the weights alone is not counted.
        with _EinsumWatch() as einsum:
            trial.run()
        with counter:
            trial.run()
    counted = counter.get_total_flops() // 2
    if counted != declared and not (einsum.short and counted < declared):
        key = ("macs",) if trial.spec.torch else ("body",)
        message = "the module does another number of multiply-adds than the spec declares"
        raise Failure("macs", trial.spec, key, message, declared, counted)
