"""For `[stands_for]`."""


def dropped(op, x, p, train, in_training):
    """The op follows the model's mode, so it is not one that drops in eval mode too."""
    if p == 0 or (in_training and not train):
        return x
    return op(x, p=p) if train == in_training else None
