"""Counts the multiply-adds that a module really does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from opspec.verify.checks.watched_model import WatchedModel, tensors_in
from opspec.verify.failure import Failure

aten = torch.ops.aten


def _grouped(a: Sequence[int], b: Sequence[int], *_: Sequence[int]) -> int:
    """Each row, or each column, takes part in one group's product only."""
    return math.prod(a[1:] if len(a) > len(b) else a) * b[-1]


# Products that torch's counter takes for free, from the shapes of their tensors.
_UNCOUNTED: dict[object, Callable[..., int]] = {
    aten.mv: lambda matrix, vector: math.prod(matrix),
    aten.addmv: lambda offset, matrix, vector: math.prod(matrix),
    aten.dot: lambda a, b: math.prod(a),
    aten.vdot: lambda a, b: math.prod(a),
    aten.addbmm: lambda offset, a, b: math.prod(a) * b[-1],
    aten._grouped_mm: _grouped,
    aten._int_mm: lambda a, b: math.prod(a) * b[-1],
    aten._trilinear: lambda first, weight, second: first[0] * math.prod(weight),
}


class _OtherProducts(TorchDispatchMode):
    """Counts those products where they depend on an input: work on weights alone stays free."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.macs = 0
        # A bilinear form is two products. The second, smaller one may be counted or not, and its
        # size depends on which input is taken first.
        self.optional = {0}
        self._derived = {id(tensor): tensor for tensor in inputs}

    def __torch_dispatch__(
        self,
        func: torch._ops.OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if any(id(tensor) in self._derived for tensor in tensors_in(args, kwargs)):
            self._derived |= {id(tensor): tensor for tensor in tensors_in(result)}
            if count := _UNCOUNTED.get(func.overloadpacket):
                self.macs += count(*[tensor.shape for tensor in tensors_in(args)])
            if func.overloadpacket is aten._trilinear:
                first, weight, second = tensors_in(args)
                sizes = (0, len(weight) * first.numel(), len(weight) * second.numel())
                self.optional = {before + size for before in self.optional for size in sizes}
        return result


class _ShortSums(TorchFunctionMode):
    """`einsum` does a sum over one term as an elementwise product, which no counter sees."""

    possible = False

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if func is torch.einsum:
            self.possible |= any(1 in tensor.shape for tensor in tensors_in(args))
        return func(*args, **(kwargs or {}))


def check_macs(watched: WatchedModel, declared: int, is_bound: bool) -> None:
    """Fused attention and recurrent kernels are turned off, since torch counts them as nothing.

    The declared cost is that of a batch with no padding.
    """
    pairs = zip(watched.nodes[0][1].ports, watched.inputs, strict=True)
    mask = watched.spec.verify.padding_mask
    inputs = [torch.ones_like(tensor) if port == mask else tensor for port, tensor in pairs]
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        with FlopCounterMode(display=False) as counter, _OtherProducts(inputs) as others:
            watched.run(inputs)
        counted = counter.get_total_flops() // 2 + others.macs
    if declared - counted in others.optional or (is_bound and counted < declared):
        return
    if counted < declared:
        with _ShortSums() as short_sums:
            watched.run()
        if short_sums.possible:
            return
    key = ("macs",) if watched.spec.torch else ("body",)
    message = "the module does another number of multiply-adds than the spec declares"
    raise Failure("macs", watched.spec, key, message, declared, counted)
