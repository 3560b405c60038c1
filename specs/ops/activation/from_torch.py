"""For `[stands_for]`."""


def over_axis(op, x, dim, result):
    if not x.ndim:
        return None
    return op(x, dim=dim, dtype=None if result.dtype == x.dtype else result.dtype)
