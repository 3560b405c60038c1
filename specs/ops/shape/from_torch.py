"""For `[stands_for]`: torch's views, each as the plainest op that says it, or as none."""

import torch

from ..core.from_torch import same

NO_END = 2**62  # torch writes an open end as a number above this


def stated(sizes):
    """The sizes, with -1 for the only one that takes a formula."""
    is_long = [isinstance(n, torch.SymInt) and not _is_plain(n) for n in sizes]
    return [-1 if long and sum(is_long) == 1 else n for n, long in zip(sizes, is_long, strict=True)]


def _is_plain(size):
    return size.node.expr.is_Atom and size.node.hint is not None


def reshaped(op, x, shape):
    old, new, first = list(x.shape), list(shape), 0
    while old and new and same(old[0], new[0]):
        old, new, first = old[1:], new[1:], first + 1
    while old and new and same(old[-1], new[-1]):
        old, new = old[:-1], new[:-1]
    if not old:
        return x[(*[slice(None)] * first, *[None] * len(new))] if new else x
    if not new:
        return x.squeeze(list(range(first, first + len(old))))
    if first and len(old) > 1 and len(new) > 1:
        return op(x, shape=stated(shape[1:]))
    return x.flatten(first, first + len(old) - 1).unflatten(first, new)


def squeezed(op, x, dim):
    given = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis for axis in given if x.ndim and x.shape[axis] == 1]
    return op(x, dim=axes if axes[1:] else axes[0]) if axes else x


def permuted(op, x, dims):
    dims = [axis % x.ndim for axis in dims]
    moved = [axis for place, axis in enumerate(dims) if axis != place]
    if len(moved) == 2:
        return x.transpose(*sorted(moved))
    return op(x, dims=dims) if moved else x


def _ends(size, start, end):
    """A slice's ends, which Python cuts to the axis. The last is `None` at the axis's own."""
    start = 0 if start is None or (start < 0 and start + size < 0) else start
    is_open = end is None or same(end, size) or (isinstance(end, int) and end > NO_END)
    return start, None if is_open or end > size else end


def _has_open_sign(end):
    """Whether it is a difference. The op would give a size for each sign that this may have."""
    if not isinstance(end, torch.SymInt) or not end.node.expr.is_Add:
        return False
    is_plain = (end.node.expr + 1).is_Symbol
    return not is_plain and any(term.could_extract_minus_sign() for term in end.node.expr.args)


def sliced(op, x, dim, start, end, **step):
    start, end = _ends(x.shape[dim], start, end)
    if same(start, 0) and end is None and not step:
        return x
    if _has_open_sign(start) or _has_open_sign(end):
        ends = [start, x.shape[dim] if end is None else end]
        first, last = (n + x.shape[dim] if n < 0 else n for n in ends)
        return x.index_select(dim, torch.arange(first, last, step.get("step", 1)))
    return op(x, dim=dim, start=start, stop=end, **step)


def spliced(x, part, dim, start, end, step):
    """`x`, with `part` in the place of a slice."""
    dim, size = dim % x.ndim, x.shape[dim]
    start, end = _ends(size, start, end)
    part = part.to(x.dtype)
    if step != 1:
        places = torch.arange(size)[start:end:step].reshape(-1, *[1] * (x.ndim - dim - 1))
        return x.scatter(dim, places.expand(part.shape), part)
    after = [] if end is None else [torch.ops.aten.slice(x, dim, end)]
    return torch.cat([torch.ops.aten.slice(x, dim, 0, start), part, *after], dim)


def joined(op, tensors, dim, result):
    """Torch passes over an empty vector, whatever the rank of the others."""
    kept = [t for t in tensors if t.ndim == result.ndim and not same(t.shape[dim], 0)]
    return op(*kept, axis=dim) if kept[1:] else (kept or tensors)[0]


def parted(op, x, dim, sizes):
    """The op infers its parts' sizes, and a size of 1 that is inferred cannot be stretched."""
    if len(sizes) > 1 and all(isinstance(size, int) and size > 1 for size in sizes):
        return op(x, sizes=sizes, dim=dim)
    return [x.narrow(dim, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


def padded(op, x, padding, mode, value):
    padding = list(padding)
    while padding and all(same(size, 0) for size in padding[-2:]) and mode in (None, "constant"):
        del padding[-2:]
    if all(same(size, 0) for size in padding):
        return x
    if len(padding) == 2 * x.ndim:  # the op leaves the first axis alone
        return torch.nn.functional.pad(x[None], padding, mode or "constant", value).squeeze(0)
    if value and abs(value) == float("inf"):
        inside = torch.constant_pad_nd(torch.ones_like(x, dtype=torch.bool), padding)
        return torch.constant_pad_nd(x, padding).masked_fill(~inside, value)
    return op(x, padding=padding, mode=mode, value=None if value is None else value + 0)
