"""For `[stands_for]`: torch's views, each as the plainest op that says it, or as none."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from ..core.from_torch import Op, same

NO_END = 2**62  # torch writes an open end as a number above this


def stated(sizes: Sequence[int | torch.SymInt]) -> list[int | torch.SymInt]:
    """The sizes, with -1 for the only one that takes a formula."""
    is_long = [isinstance(n, torch.SymInt) and not _is_plain(n) for n in sizes]
    return [-1 if long and sum(is_long) == 1 else n for n, long in zip(sizes, is_long, strict=True)]


def _is_plain(size: torch.SymInt) -> bool:
    return bool(size.node.expr.is_Atom) and size.node.hint is not None


def as_asked(sizes: Sequence[int], asked: Sequence[int] | None) -> list[int]:
    """With the numbers that were asked for, where torch gives a formula of the same value."""
    pairs = zip(sizes, asked or sizes, strict=True)
    return [own if isinstance(own, int) and own >= 0 else size for size, own in pairs]


def _is_kept(old: int | torch.SymInt, new: int | torch.SymInt) -> bool:
    """Torch may have assumed that a formula is some number, which the network must be told."""
    return same(old, new) and is_concrete_int(old) == is_concrete_int(new)  # type: ignore[arg-type]


def reshaped(op: Op, x: Tensor, shape: Sequence[int]) -> Tensor:
    old, new, first = list(x.shape), list(shape), 0
    while old and new and _is_kept(old[0], new[0]):
        old, new, first = old[1:], new[1:], first + 1
    while old and new and _is_kept(old[-1], new[-1]):
        old, new = old[:-1], new[:-1]
    if not old:
        return x[(*[slice(None)] * first, *[None] * len(new))] if new else x
    if not new:
        return x.squeeze(list(range(first, first + len(old))))
    if first and len(old) > 1 and len(new) > 1:
        return op(x, shape=stated(shape[1:]))
    return torch.unflatten(x.flatten(first, first + len(old) - 1), first, new)


def squeezed(op: Op, x: Tensor, dim: int | Sequence[int] | None) -> Tensor:
    given = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis for axis in given if x.ndim and x.shape[axis] == 1]
    return op(x, dim=axes if axes[1:] else axes[0]) if axes else x


def permuted(op: Op, x: Tensor, dims: Sequence[int]) -> Tensor:
    dims = [axis % x.ndim for axis in dims]
    moved = [axis for place, axis in enumerate(dims) if axis != place]
    if len(moved) == 2:
        return x.transpose(*sorted(moved))
    return op(x, dims=dims) if moved else x


def _ends(size: int, start: int | None, end: int | None) -> tuple[int, int | None]:
    """A slice's ends, which Python cuts to the axis. The last is `None` at the axis's own."""
    start = 0 if start is None or (start < 0 and start + size < 0) else start
    if end is None or same(end, size) or (isinstance(end, int) and end > NO_END):
        return start, None
    return start, None if end > size else end


def _has_open_sign(end: int | torch.SymInt | None) -> bool:
    """Whether it is a difference. The op would give a size for each sign that this may have."""
    if not isinstance(end, torch.SymInt) or not end.node.expr.is_Add:
        return False
    is_plain = (end.node.expr + 1).is_Symbol
    return not is_plain and any(term.could_extract_minus_sign() for term in end.node.expr.args)


def sliced(op: Op, x: Tensor, dim: int, start: int | None, end: int | None, **step: int) -> Tensor:
    start, end = _ends(x.shape[dim], start, end)
    if same(start, 0) and end is None and not step:
        return x
    if _has_open_sign(start) or _has_open_sign(end):
        ends = [start, x.shape[dim] if end is None else end]
        first, last = (n + x.shape[dim] if n < 0 else n for n in ends)
        return x.index_select(dim, torch.arange(first, last, step.get("step", 1)))
    return op(x, dim=dim, start=start, stop=end, **step)


def spliced(
    x: Tensor, part: Tensor, dim: int, start: int | None, end: int | None, step: int
) -> Tensor:
    """`x`, with `part` in the place of a slice."""
    dim, size = dim % x.ndim, x.shape[dim]
    start, end = _ends(size, start, end)
    part = part.to(x.dtype)
    if step != 1:
        places = torch.arange(size)[start:end:step].reshape(-1, *[1] * (x.ndim - dim - 1))
        return x.scatter(dim, places.expand(part.shape), part)
    after = [] if end is None else [torch.ops.aten.slice(x, dim, end)]
    return torch.cat([torch.ops.aten.slice(x, dim, 0, start), part, *after], dim)


def joined(op: Op, tensors: Sequence[Tensor], dim: int, result: Tensor) -> Tensor:
    """Torch passes over an empty vector, whatever the rank of the others."""
    kept = [t for t in tensors if t.ndim == result.ndim and not same(t.shape[dim], 0)]
    return op(*kept, axis=dim) if kept[1:] else (kept or tensors)[0]


def parted(
    op: Callable[..., Sequence[Tensor]], x: Tensor, dim: int, sizes: Sequence[int]
) -> Sequence[Tensor]:
    """The op infers its parts' sizes, and a size of 1 that is inferred cannot be stretched."""
    if len(sizes) > 1 and all(isinstance(size, int) and size > 1 for size in sizes):
        return op(x, sizes=sizes, dim=dim)
    return [x.narrow(dim, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


def padded(
    op: Op, x: Tensor, padding: Sequence[int], mode: str | None, value: float | None
) -> Tensor:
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
