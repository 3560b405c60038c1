"""Dropout, from a mask that is drawn as torch draws it."""

from torch import Tensor


def kept(x: Tensor, p: float, axes: int) -> Tensor:
    """1 or 0 for each place on the first `axes` axes, in a shape that broadcasts to `x`."""
    return x.new_empty(x.shape[:axes] + (1,) * (x.dim() - axes)).bernoulli_(1 - p)


def dropped_to_saturation(x: Tensor, keep: Tensor, p: float) -> Tensor:
    """Dropped values become SELU's lower limit. A standard normal stays standardised."""
    if p == 1:
        return x * 0
    limit = -1.0507009873554805 * 1.6732632423543772
    variance = (1 - p) + p * (1 - p) * limit**2
    standardised: Tensor = (x * keep + limit * (1 - keep) - p * limit) / variance**0.5
    return standardised
