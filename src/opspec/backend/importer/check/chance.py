"""Takes the chance out of a run, so that two models that draw alike give the same values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_PERIOD = 4099  # a prime, so that the pattern lines up with no axis
_SHARES = torch.rand(_PERIOD, generator=torch.Generator().manual_seed(1), device="cpu")
# The first is the least, so that a lone draw, such as whether to skip a layer, takes its effect.
_SHARES[:2] = torch.tensor([1e-6, 0.999], device="cpu")


class FixedChance(TorchDispatchMode):
    """A draw depends on a value's place alone: not on earlier draws, nor on how memory is laid out.

    It leaves torch's own generators as they are.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        packet = func.overloadpacket
        if packet in (aten.bernoulli, aten.bernoulli_):
            usual = args[0] if packet is aten.bernoulli else 0.5
            kept = _shares(args[0]) >= 1 - (args[1] if args[1:] else kwargs.get("p", usual))
            return args[0].copy_(kept) if packet is aten.bernoulli_ else kept.to(args[0].dtype)
        with torch.random.fork_rng(devices=()):
            torch.default_generator.manual_seed(0)
            result = func(*args, **kwargs)
        if packet in (aten.rand, aten.rand_like):
            return result.copy_(_shares(result))
        if packet in (aten.randn, aten.randn_like):
            return result.copy_(torch.special.ndtri(_shares(result)))
        if packet is aten.uniform_:
            low, high = _first_two(args[1:])
            return result.copy_(_shares(result) * (high - low) + low)
        if packet in (aten.normal, aten.normal_):
            mean, spread = _first_two(args[1:] if packet is aten.normal_ else args)
            return result.copy_(torch.special.ndtri(_shares(result)) * spread + mean)
        if packet is aten.native_dropout and args[2] is not False:  # as an accelerator runs it
            kept = _shares(args[0]) >= args[1]
            return args[0] * kept / max(1 - args[1], 1e-9), kept
        return result


def _first_two(args: Sequence[Any]) -> list[Any]:
    """The numbers of a distribution, which are 0 and 1 unless they are given."""
    return [*args, *(0, 1)[len(args) :]][:2]


def _shares(like: Tensor) -> Tensor:
    repeats = like.numel() // _PERIOD + 1
    return _SHARES.to(like.device).repeat(repeats)[: like.numel()].view(like.shape)
