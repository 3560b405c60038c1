"""For `[stands_for]`."""

import re


def pooled(op, name, x, kernel_size, stride, padding, **args):
    """One op serves 1, 2 and 3 axes, and torch's `name` says how many."""
    count = int(re.search(r"(\d)d", name)[1])

    def each(sizes):
        sizes = [sizes] if isinstance(sizes, int) else sizes
        return sizes and list(sizes) * (count // len(sizes))

    sizes = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
    sizes["dilation"] = args.pop("dilation", None)
    given = {key: each(value) or None for key, value in sizes.items()}
    return op(x, batched=x.ndim == count + 2, **given, **args)


def resized(op, x, size, factors, **args):
    if size is not None:
        return op(x, size=size, **args)
    if all(factor == int(factor) for factor in factors):
        return op(x, scale_factor=[int(factor) for factor in factors], **args)
    return op(x, ratio=factors, **args)
