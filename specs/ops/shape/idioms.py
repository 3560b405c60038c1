"""For `[stands_for]`: runs of torch calls that one shorter call says. `made` looks back a call."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ..core.from_torch import Op, is_exactly, same

TO_HEADS, FROM_HEADS = "b t (h d) -> b h t d", "b h t d -> b t (h d)"
TO_TOKENS, FROM_TOKENS = "b c h w -> b (h w) c", "b (h w) c -> b c h w"
_RESHAPES = ("reshape", "flatten", "unflatten", "squeeze", "unsqueeze")


class Call(Protocol):
    """The call that made a tensor. `x` is the first of its inputs."""

    x: Tensor
    inputs: list[Tensor]
    args: Mapping[str, Any]


class LookBack(Protocol):
    def __call__(self, x: Tensor, *names: str, anywhere: bool = False) -> Call | None: ...


def _alike(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(map(same, first, second))


def _order(x: Tensor, dims: Sequence[int] | None = None, dim0: int = 0, dim1: int = 0) -> list[int]:
    """The order of the axes after a permutation, or a swap of two."""
    if dims is not None:
        return [axis % x.ndim for axis in dims]
    order = list(range(x.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return order


def _before_order(made: LookBack, x: Tensor) -> tuple[Tensor, list[int]] | tuple[None, None]:
    """The tensor whose axes `x` has, and in which order."""
    call = made(x, "transpose", "permute")
    return (call.x, _order(call.x, **call.args)) if call else (None, None)


def reordered(op: Op, made: LookBack, x: Tensor, **order: Any) -> Tensor | None:
    """Axes that are split or joined, and then moved."""
    call = made(x, *_RESHAPES) if x.ndim in (3, 4) else None
    if call is None or call.x.ndim + x.ndim != 7 or not same(call.x.shape[0], x.shape[0]):
        return None
    before, axes = call.x, _order(x, **order)
    if same(before.shape[1], x.shape[1]) and axes == [0, 2, 1, 3]:
        return op(before, pattern=TO_HEADS, h=x.shape[2])
    if same(before.shape[1], x.shape[1]) and axes == [0, 2, 1]:
        return op(before, pattern=TO_TOKENS)
    if same(before.shape[-1], x.shape[-1]) and axes == [0, 3, 1, 2]:
        return op(before, pattern=FROM_TOKENS, h=x.shape[1], w=x.shape[2])
    return None


def regrouped(op: Op, made: LookBack, x: Tensor, result: Tensor) -> Tensor | None:
    """Axes that are moved, and then split or joined."""
    if x.ndim + result.ndim != 7 or x.dtype != result.dtype:
        return None
    before, order = _before_order(made, x)
    keeps_start = _alike(x.shape[:2], result.shape[:2])
    if keeps_start and order == [0, 2, 1, 3]:
        return op(before, pattern=FROM_HEADS)
    if keeps_start and order == [0, 2, 1]:
        return op(before, pattern=FROM_TOKENS, h=result.shape[2], w=result.shape[3])
    keeps_ends = _alike(x.shape[::3], result.shape[::2])
    return op(before, pattern=TO_TOKENS) if keeps_ends and order == [0, 2, 3, 1] else None


def reordered_again(made: LookBack, x: Tensor, **order: Any) -> Tensor | None:
    if x.ndim < 2:
        return None
    axes = _order(x, **order)
    call = made(x, "rearrange")
    if call and call.args["pattern"] == TO_TOKENS and axes == [0, 2, 1]:
        return call.x.flatten(2)
    before, earlier = _before_order(made, x)
    return None if before is None or earlier is None else before.permute([earlier[n] for n in axes])


def unexpanded(made: LookBack, x: Tensor) -> Tensor:
    """With its rank, and 1 for each axis that only repeats."""
    call = made(x, "expand", anywhere=True)
    return x if call is None else unexpanded(made, call.x)[(None,) * (x.ndim - call.x.ndim)]


def expanded_later(
    made: LookBack,
    function: Callable[..., Tensor],
    x: Tensor | float,
    other: Tensor | float,
    result: Tensor,
) -> Tensor | None:
    """An elementwise call on what repeats is made once, and its result repeats."""
    if not any(torch.is_tensor(t) and made(t, "expand", anywhere=True) for t in (x, other)):
        return None
    small = [unexpanded(made, t) if torch.is_tensor(t) else t for t in (x, other)]
    return function(*small).expand(result.shape)


def is_all_true(made: LookBack, mask: object) -> bool:
    if not torch.is_tensor(mask) or mask.dtype != torch.bool:
        return False
    call = made(mask, "full", "expand", *_RESHAPES, anywhere=True)
    return call is not None and (
        is_all_true(made, call.x) if call.inputs else call.args["value"] == 1
    )


def counted_axis(made: LookBack, x: Tensor) -> int | None:
    """The axis along which `x` counts from 0, if all its others have the size 1."""
    call = made(x, "arange", *_RESHAPES, anywhere=True) if x.dtype == torch.int64 else None
    if call is None or (call.inputs and counted_axis(made, call.x) is None):
        return None
    if not call.inputs and call.args.keys() - {"start", "dtype"}:
        return None
    long = [axis for axis, size in enumerate(x.shape) if not is_exactly(size, 1)]
    return long[0] if len(long) == 1 else None


def counts_on(made: LookBack, before: Tensor | None, x: Tensor, dim: int) -> bool:
    """Whether `x` counts along `dim`, and `before` is one less than its first."""
    less = None if before is None else made(before, "shift", anywhere=True)
    cut = made(less.x, "narrow", anywhere=True) if less and less.args["offset"] == -1 else None
    if cut is None or cut.args.get("start") or not is_exactly(cut.args.get("stop"), 1):
        return False
    axes = {counted_axis(made, unexpanded(made, each)) for each in (x, cut.x)}
    return axes == {dim % x.ndim} == {cut.args["dim"] % x.ndim}


def taken_whole(
    made: LookBack, written: Callable[[int], object], x: Tensor, indices: Sequence[Tensor | None]
) -> Tensor | None:
    """`x[arange(B)[:, None, None], arange(T)]` takes every value in order, and so adds axes."""
    given = [index for index in indices if index is not None]
    if not len(given) == len(indices) == x.ndim:
        return None
    rank = max(index.ndim for index in given)
    shape, last = [1] * rank, -1
    for index, size in zip(given, x.shape, strict=True):
        axis = counted_axis(made, index)
        if axis is None or axis + rank - index.ndim <= last:
            return None
        if written(index.shape[axis]) != written(size):
            return None
        last = axis + rank - index.ndim
        shape[last] = size
    return x.reshape(shape)


def unrepeated(made: LookBack, x: Tensor) -> Tensor | None:
    """The heads of which `x` repeats each in turn, on axis 1 of four, or else `None`."""
    joined = made(x, *_RESHAPES) if x.ndim == 4 else None
    repeated = made(joined.x, "expand") if joined and joined.x.ndim == 5 else None
    added = made(repeated.x, *_RESHAPES) if repeated else None
    if not (joined and repeated and added):
        return None
    if not _alike(repeated.x.shape, [*added.x.shape[:2], 1, *added.x.shape[2:]]):
        return None
    batch, heads, _, *rest = joined.x.shape
    is_alike = _alike(added.x.shape, [batch, heads, *rest]) and _alike(x.shape[2:], rest)
    return added.x if is_alike and same(x.shape[0], batch) else None


def _hides_later_keys(made: LookBack, mask: Tensor, query: Tensor, key: Tensor) -> bool:
    """Whether it is `arange(S) <= arange(T)[:, None]`, or a lower triangle of true values."""
    if mask.dtype != torch.bool or not _alike(mask.shape[-2:], [query.shape[-2], key.shape[-2]]):
        return False
    if call := made(mask, "tril", anywhere=True):
        return not call.args.get("diagonal") and is_all_true(made, call.x)
    if (call := made(mask, "unsqueeze", anywhere=True)) and call.x.ndim > 1:
        is_in_front = call.args["dim"] % mask.ndim < mask.ndim - 2
        return is_in_front and _hides_later_keys(made, call.x, query, key)
    for name, axes in (("le", [-1, -2]), ("ge", [-2, -1])):
        if (call := made(mask, name, anywhere=True)) and len(call.inputs) == 2:
            sides = [unexpanded(made, side) for side in call.inputs]
            counted = [counted_axis(made, side) for side in sides]
            pairs = zip(counted, sides, strict=True)
            return [n - side.ndim for n, side in pairs if n is not None] == axes
    return False


def attended(
    op: Op,
    made: LookBack,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    **args: object,
) -> Tensor:
    """With nothing repeated, and with no mask where a flag says as much."""
    if mask is not None:
        whole = made(mask, "expand", anywhere=True)
        if is_all_true(made, mask):
            mask = None
        elif _hides_later_keys(made, whole.x if whole else mask, query, key):
            mask, args["is_causal"] = None, True
        else:
            mask = unexpanded(made, mask)
    few = [heads for t in (key, value) if (heads := unrepeated(made, t)) is not None]
    is_grouped = query.ndim == 4 and len(few) == 2
    if is_grouped and all(same(tensor.shape[1], query.shape[1]) for tensor in (key, value)):
        (key, value), args["enable_gqa"] = few, True
    return op(query, key, value, mask, **args)


def is_rounded(made: LookBack, x: Tensor) -> bool:
    """Whether it is a sum of products, whose last bit no exact comparison can rest on."""
    call = made(x, "matmul", "einsum", "linear", "scale", anywhere=True)
    return call is not None and ("factor" not in call.args or is_rounded(made, call.x))


def one_value(made: LookBack, x: Tensor, result: Tensor) -> Tensor | None:
    """What is taken from a tensor of one value, or repeats it, has that value throughout."""
    call = made(x, "full")
    return torch.full(result.shape, call.args["value"], dtype=result.dtype) if call else None
