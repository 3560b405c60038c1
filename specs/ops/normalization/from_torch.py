"""For `[stands_for]`."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from ..core.from_torch import Op


def with_gain(
    op: Op,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    statistics: Mapping[str, Tensor | None] | None = None,
    **args: object,
) -> Tensor:
    weights = {"weight": weight, "bias": bias, **(statistics or {})}
    has_bias = bias is not None or weight is None
    return op(x, affine=weight is not None, bias=has_bias, weights=weights, **args)


def gained(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int | None = None
) -> Tensor:
    """`x * weight + bias`, for ones that are computed. They lie along `axis`, or the last ones."""
    ones = () if axis is None else (1,) * (x.ndim - axis - 1)
    if weight is not None:
        x = x * weight.reshape(*weight.shape, *ones)
    return x if bias is None else x + bias.reshape(*bias.shape, *ones)


def last_axes(shape: Sequence[int]) -> Sequence[int] | None:
    return shape if len(shape) > 1 else None


def gains(module: nn.Module) -> list[tuple[Tensor | None, Tensor | None]]:
    """The gain and the offset that a module's parameters may be."""
    first, second, *_ = [*module.parameters(), None, None]
    return [(first, second)] if second is None else [(first, second), (second, first)]


def epsilons(module: nn.Module) -> list[float]:
    """Its own small numbers or, with none, those that are usually written into the code."""
    values = [value for part in module.modules() for value in vars(part).values()]
    own = [value for value in values if type(value) is float and 0 <= value < 0.1]
    return list(dict.fromkeys(own)) or [1e-5, 1e-6, 1e-8, 1e-12]
