"""The values that an example shows: its inputs `given`, and the outputs that it `gives`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opspec.base.diagnostics import did_you_mean, listing
from opspec.plan.plan import Plan
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.model.testing import Example, values_text
from opspec.verify.checks.watched_model import as_tensors, reseed
from opspec.verify.failure import Failure, blaming

_DIGITS = 4
_TOLERANCE = 1e-3
# Of the largest value. What is smaller is the rounding of a zero.
_NOISE = 1e-6


def outputs_of(spec: Spec, index: int, example: Example, plan: Plan) -> dict[str, Tensor]:
    """What the example's network gives for its values, in eval mode and from seed 0."""
    where = ("examples", index, "given")
    if example.given.keys() != plan.input_types.keys():
        message = (
            f"example {index + 1} must give values for {listing(plan.input_types)}, and no others"
        )
        raise Failure("example", spec, where, message)
    inputs = []
    for name, dtype in plan.input_dtypes.items():
        with blaming("example", spec, (*where, name), f"`given.{name}` is no {dtype} tensor"):
            exact, kind = _tensor(example.given[name]), getattr(torch, dtype)
            inputs.append(tensor := exact.to(kind))
            may_round = kind.is_complex or (kind.is_floating_point and not exact.is_complex())
            if not (may_round or (tensor == exact).all()):
                raise ValueError("that dtype does not hold these values")
    with blaming("example", spec, where, f"example {index + 1} fails on its values"):
        model = plan.build(seed=0).eval()
        reseed()
        with torch.no_grad():
            return dict(zip(plan.output_types, as_tensors(model(*inputs)), strict=True))


def check_values(spec: Spec, index: int, example: Example, plan: Plan, fix: str) -> None:
    if not (example.given or example.gives):
        return
    outputs = outputs_of(spec, index, example, plan)
    for name in example.gives or outputs:
        where, expected = ("examples", index, "gives", name), example.gives.get(name)
        if name not in outputs:
            message = f"`{name}` is no output of example {index + 1}"
            raise Failure("example", spec, where, message, helps=did_you_mean(name, outputs))
        if not matches(expected, outputs[name]):
            message = f"example {index + 1} gives other values for `{name}` than it expects"
            declared = "nothing" if expected is None else values_text(expected)
            actual = values_text(written(outputs[name]))
            raise Failure("example", spec, where, message, declared, actual, (fix,))


def matches(expected: Any, actual: Tensor) -> bool:
    try:
        wanted = _tensor(expected)
    except (TypeError, ValueError, RuntimeError):
        return False
    if wanted.shape != actual.shape:
        return wanted.numel() == actual.numel() == 0
    if not (actual.is_floating_point() or actual.is_complex()):
        return bool((wanted == actual).all())
    share = max(_TOLERANCE, torch.finfo(actual.dtype).eps)
    wide = torch.complex128 if wanted.is_complex() or actual.is_complex() else torch.float64
    return torch.allclose(actual.to(wide), wanted.to(wide), share, _noise(actual), equal_nan=True)


def written(tensor: Tensor) -> Any:
    """Its values as a spec holds them."""
    noise = _noise(tensor)

    def rounded(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(rounded, value))
            case complex():
                return f"{rounded(value.real):g}{rounded(value.imag):+g}j"
            case float() if abs(value) <= noise:
                return 0.0
            case float() if not value.is_integer():
                return float(f"{value:.{_DIGITS}g}")
        return value

    return rounded(tensor.tolist())


def _noise(tensor: Tensor) -> float:
    sizes = tensor.to(torch.complex128).abs().nan_to_num(0, 0, 0)
    # A value that stands for minus infinity says nothing of the others' rounding.
    return _NOISE * min(float(sizes.max()), 100) if tensor.numel() else 0


def _tensor(values: Any) -> Tensor:
    """In a dtype that loses nothing."""

    def parsed(value: Any) -> Any:
        if isinstance(value, tuple):
            return [parsed(item) for item in value]
        return complex(value) if isinstance(value, str) else value

    numbers = parsed(values)
    first = torch.tensor(numbers)
    wide = torch.complex128 if first.is_complex() else torch.float64
    is_whole = not (first.is_floating_point() or first.is_complex())
    return first if is_whole else torch.tensor(numbers, dtype=wide)
