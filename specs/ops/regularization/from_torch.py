"""For `[stands_for]`."""

from torch import Tensor

from ..core.from_torch import Op


def dropped(op: Op, x: Tensor, p: float, train: bool, in_training: bool) -> Tensor | None:
    """The op follows the model's mode, so it is not one that drops in eval mode too."""
    if p == 0 or (in_training and not train):
        return x
    return op(x, p=p) if train == in_training else None
