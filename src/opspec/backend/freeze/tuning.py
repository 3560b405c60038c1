"""Chooses between ways to compute the same thing: each must agree with the first, and be faster."""

from __future__ import annotations

import operator
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate
from torch.nn import functional as F
from torch.utils._pytree import tree_flatten

from opspec.backend.freeze import kernels
from opspec.backend.freeze.graph.layers import Layer

_SHORTEST_SAMPLE = 2e-4  # seconds
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 9
_CLEAR_LEAD = 1.5  # a ratio of times that more rounds would not undo
_LAYER_BUDGET = 0.04  # seconds for each form of layer, once it has had its least rounds
_LONG_LAYER = 0.2  # seconds; one run of this length is sample enough
_LARGE_WEIGHT, _FEW_ROWS = 1 << 18, 32


def timed(call: Callable[[], object], repeats: int = 1) -> tuple[float, object]:
    """The seconds that a call takes, and its result."""
    on_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    # A lone thread's own clock does not count the time that other programs take.
    alone = sys.platform == "linux" and torch.get_num_threads() == 1 and not on_gpu
    clock = time.thread_time if alone else time.perf_counter
    wait = torch.cuda.synchronize if on_gpu else int
    wait()
    start = clock()
    for _ in range(repeats):
        result = call()
    wait()
    return (clock() - start) / repeats, result


def best_times(
    calls: Sequence[Callable[[], object]], times: list[float], budget: float
) -> list[float]:
    """Improve on `times` by running the calls in turn. Noise only adds, so the least counts."""
    spent = 0.0
    for number in range(_MOST_ROUNDS):
        if number >= _LEAST_ROUNDS and spent > budget:
            break
        repeats = 1 + int(_SHORTEST_SAMPLE / max(min(times), 1e-6))
        found = [timed(call, repeats)[0] for call in calls]
        spent += sum(found) * repeats
        times = list(map(min, times, found))
        if sum(seconds < _CLEAR_LEAD * min(times) for seconds in times) == 1:
            break
    return times


def agrees(found: object, expected: object, slack: float = 1) -> bool:
    """Whether two results are equal but for rounding, which for float32 is 7e-5 of the largest."""
    (ours, layout), (theirs, wanted) = tree_flatten(found), tree_flatten(expected)
    return layout == wanted and all(map(partial(_close, slack), ours, theirs))


def _close(slack: float, found: object, expected: object) -> bool:
    if not (isinstance(found, Tensor) and isinstance(expected, Tensor)):
        return type(found) is type(expected) and found == expected
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.is_complex():
        return _close(slack, *[torch.stack([z.real, z.imag]) for z in (found, expected)])
    if not (expected.is_floating_point() and expected.numel()):
        return found.equal(expected)
    # cuDNN convolves float32 in TF32 by default, which has the digits of float16.
    coarse = expected.is_cuda and expected.dtype is torch.float32
    share = slack * torch.finfo(torch.float16 if coarse else expected.dtype).eps ** 0.6
    largest = float(torch.linalg.vector_norm(expected, torch.inf))
    if float(torch.dist(found, expected, torch.inf)) <= share * largest < torch.inf:
        return True
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found, expected, rtol=0, atol=share * largest, equal_nan=True)


def tune(graph: fx.Graph, inputs: Sequence[Tensor], prefers_native: bool = False) -> dict[str, int]:
    """Give each layer the kernel that is fastest on the example. Counts the layers of each.

    With `prefers_native`, the native product needs only to be right.
    """
    _Tuner(graph, prefers_native).run(*[tensor.clone() for tensor in inputs])
    return dict(Counter(sorted(n.meta["kernel"] for n in graph.nodes if "kernel" in n.meta)))


class _Tuner(fx.Interpreter):
    def __init__(self, graph: fx.Graph, prefers_native: bool) -> None:
        super().__init__(torch.nn.Module(), graph=graph)
        self.extra_traceback, self._prefers_native = False, prefers_native
        self._attentions: dict[str, kernels.Run | None] = {}
        self._winners: dict[object, _Entry] = {}

    def run_node(self, n: fx.Node) -> object:
        if "tensor" in n.meta:
            return n.meta["tensor"]
        if layer := n.meta.pop("layer", None):
            inputs: Any = self.fetch_args_kwargs_from_env(n)[0]
            form = layer.form, *[(tensor.shape, tensor.stride()) for tensor in inputs]
            if form in self._winners:
                run: Any = self._winners[form].kernel(layer, inputs[0])
            else:
                self._winners[form], run = _fastest(layer, inputs, self._prefers_native)
            n.target, n.meta["kernel"] = run, self._winners[form].name
            n.meta["overwrites"] = layer.overwrites
            if n.meta["kernel"] == kernels.native_product.__name__:
                # With its own activation: torch's GELU of infinity is NaN or infinity, by layout.
                n.meta["product"] = kernels.native_product(layer, inputs[0])
        elif n.target is F.scaled_dot_product_attention:
            args, kwargs = self.fetch_args_kwargs_from_env(n)
            sizes = repr(map_aggregate((args, kwargs), lambda item: getattr(item, "shape", item)))
            if sizes not in self._attentions:
                self._attentions[sizes] = _faster_attention(args, kwargs, self._prefers_native)
            if native := self._attentions[sizes]:
                n.target, n.meta["kernel"] = native, kernels.native_attention.__name__
        return super().run_node(n)


def _faster_attention(args: Any, kwargs: Any, prefers_native: bool) -> kernels.Run | None:
    """The native kernel, if it is right and wins."""
    with suppress(Exception):
        # A step's later chunks may be longer than its first, which the kernel might not suit.
        if native := kernels.native_attention(args, kwargs, is_needed_now=not prefers_native):
            calls = [partial(f, *args, **kwargs) for f in (F.scaled_dot_product_attention, native)]
            (first, expected), (second, found) = map(timed, calls)
            if agrees(found, expected) and prefers_native:
                return native
            first, second = best_times(calls, [first, second], _LAYER_BUDGET)
            return native if agrees(found, expected) and second < first else None
    return None


class _Entry(NamedTuple):
    name: str
    kernel: kernels.Kernel


def _fastest(
    layer: Layer, inputs: Sequence[Tensor], prefers_native: bool
) -> tuple[_Entry, kernels.Run]:
    x = inputs[0]
    reference = kernels.default(layer, x)
    fallback = _Entry(kernels.default.__name__, kernels.default), reference
    if not all(tensor.numel() for tensor in inputs):  # nothing to check another kernel on
        return fallback
    expected = reference(*inputs)
    probes = [(probe, reference(*probe)) for probe in _not_finite(layer, inputs)]
    entries: list[tuple[_Entry, kernels.Run]] = []
    calls, times, handicaps = [], [], []
    is_settled = prefers_native or _is_bound_by_memory(layer, x)
    favourite = kernels.native_product if is_settled else None
    for kernel in sorted(kernels.KERNELS, key=lambda kernel: kernel is not favourite):
        # A kernel's own activation may turn NaN into a number, as oneDNN's ReLU does.
        for variant in (kernel, partial(kernels.activating_apart, kernel)):
            # A private operator may be gone, or refuse this case, in any way that it likes.
            with suppress(Exception):
                run = variant(layer, x)
                if run and all(agrees(_on_copies(run, p)(), wanted) for p, wanted in probes):
                    seconds, result = timed(call := _on_copies(run, inputs))
                    if agrees(result, expected):
                        entries.append((_Entry(kernel.__name__, variant), run))
                        calls.append(call)
                        times.append(seconds)
                        handicaps.append(_handicap(layer, result))
                        break
        if entries and kernel is favourite:
            break
    if not entries:
        return fallback
    if len(entries) > 1 and min(times) < _LONG_LAYER:
        times = best_times(calls, times, _LAYER_BUDGET)
    costs = list(map(operator.mul, times, handicaps))
    return entries[costs.index(min(costs))]


def _handicap(layer: Layer, result: Any) -> float:
    """An image with its channels first slows what follows: a pooling, by more than ten times."""
    return _CLEAR_LEAD if layer.window and not result.movedim(1, -1).is_contiguous() else 1


def _is_bound_by_memory(layer: Layer, x: Tensor) -> bool:
    """A race would have the weight in the cache, and hide what reading fewer bytes is worth."""
    return layer.weight.numel() >= _LARGE_WEIGHT and x.numel() <= _FEW_ROWS * x.shape[-1]


def _on_copies(run: kernels.Run, inputs: Sequence[Tensor]) -> Callable[[], Tensor]:
    """A kernel may write its result over the residual."""
    return partial(run, inputs[0], *[tensor.clone() for tensor in inputs[1:]])


def _not_finite(layer: Layer, inputs: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """The first sample of the inputs, with NaN or infinity in the middle of one of them.

    Weights have both signs, so one infinity brings both to the activation.
    """
    batched = inputs[0].ndim >= layer.weight.ndim and len({t.ndim for t in inputs}) == 1
    for index in range(len(inputs)):
        for value in (torch.nan, torch.inf):
            probe = [(tensor[:1] if batched else tensor).clone() for tensor in inputs]
            probe[index][tuple([size // 2 for size in probe[index].shape])] = value
            yield probe
