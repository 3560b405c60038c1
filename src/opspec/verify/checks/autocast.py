"""Checks that autocast changes an op's outputs by rounding only."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from opspec.backend.model.samples import fix, sample_inputs
from opspec.verify.checks.watched_model import WatchedModel, scramble
from opspec.verify.failure import Failure, body_key, noting

_HALF = torch.bfloat16
# Of the outputs' typical size. One rounding to bfloat16 is 0.004 at most.
_TOLERANCE = 0.05
# A tie between two scores, a norm of nearly equal values, or weights whose products cancel, spoil
# a few values or one draw.
_OUTLIERS, _DRAWS = 0.1, 4
# bfloat16 counts exactly only up to 256.
_LONG = 700
_MOST_VALUES, _MOST_MACS = 60_000, 30_000_000
_HELP = (
    "compute angles, positions and running sums in float32: `opspec.ops.core.precise` has "
    "`widened(x)` and `without_autocast(function, x, ...)`"
)


class _BilinearAsOnCuda(TorchFunctionMode):
    """torch's autocast widens its tensors on CUDA, and has no rule for it on the CPU."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if func is torch.bilinear:
            args, kwargs = tree_map_only(Tensor, Tensor.float, (args, kwargs))
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def check_autocast(watched: WatchedModel) -> None:
    """Inputs come in float32, as a model's do, and in bfloat16, as a layer before gives them."""
    if "float16" in watched.plan.input_dtypes.values():
        return  # torch refuses to mix the two half precisions
    for given in (torch.float32, _HALF):
        with noting("under autocast" + (" with bfloat16 inputs" if given is _HALF else "")):
            _compare(watched, given)
    for name, sizes in _lengthened(watched):
        watched.resize(sizes)
        with noting(f"under autocast with bfloat16 inputs at {name} = {sizes[name]}"):
            _compare(watched, _HALF)


def _lengthened(watched: WatchedModel) -> Iterator[tuple[str, dict[str, int]]]:
    """The sizes with one of them long, where the plan allows that and it stays cheap."""
    plan, small = watched.plan, watched.sizes
    shapes = [shape for shape, _ in (*plan.input_types.values(), *plan.output_types.values())]
    largest: Any = (tuple(shapes), plan.macs_formula or 0)
    shapes, macs = plan.at_most(largest)
    for name, size in small.items():
        sizes = small | {name: size * math.ceil(_LONG / size)}
        if (
            all(fix(entry.condition, sizes) is True for entry in plan.requirements)
            and max(math.prod(fix(shape, sizes)) for shape in shapes) <= _MOST_VALUES
            and fix(macs, sizes) <= _MOST_MACS
        ):
            yield name, sizes


def _compare(watched: WatchedModel, given: torch.dtype) -> None:
    errors = []
    for seed in range(_DRAWS):
        inputs = list(sample_inputs(watched.plan, watched.sizes, watched.device, seed).values())
        errors.append(_error(watched, inputs, given))
        if errors[-1] <= _TOLERANCE:
            return
        scramble(watched.model)
    message = "its output is further from the float32 one than rounding explains"
    allowed, found = (
        f"off by {share:.0%} of a typical value" for share in (_TOLERANCE, min(errors))
    )
    raise Failure(
        "autocast",
        watched.spec,
        body_key(watched.spec),
        message,
        f"at most {allowed}",
        found,
        (_HELP,),
    )


def _error(watched: WatchedModel, inputs: Sequence[Tensor], given: torch.dtype) -> float:
    """Both runs get the same values, so the inputs' own rounding is not held against the op."""
    lowered = [t.to(given) if t.dtype is torch.float32 else t for t in inputs]
    exact = watched.run(
        [low.to(t.dtype, copy=True) for low, t in zip(lowered, inputs, strict=True)]
    )
    with torch.autocast(watched.device, _HALF), _BilinearAsOnCuda():
        rounded = watched.run(lowered)
    return max(_share(got, wanted) for got, wanted in zip(rounded, exact, strict=True))


def _share(actual: Tensor, wanted: Tensor) -> float:
    """The error that all but the outliers stay within, as a share of the typical size."""
    if actual.shape != wanted.shape:
        return 0.0  # a size that depends on data, at a value near its threshold
    a, b = (tensor.cpu().to(torch.complex128).flatten() for tensor in (actual, wanted))
    finite = b.isfinite()
    if not finite.any():
        return 0.0
    errors, sizes = (a - b)[finite].abs().nan_to_num(math.inf), b[finite].abs()
    typical = sizes.square().mean().sqrt() + 1e-3
    return float(errors.quantile(1 - _OUTLIERS, interpolation="lower") / typical)
