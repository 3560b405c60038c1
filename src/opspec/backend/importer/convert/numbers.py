"""Numbers that pass through tensors, and tensors that pass for numbers.

`torch.tensor(T).item()` is the size `T`, though torch has lost track of that. And where a network
cannot compute a number, such as `T ** -0.5` or `x.max().item()`, it can compute a tensor of it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from opspec.backend.importer.convert.values import Value
from opspec.backend.importer.rules.proposal import SYMBOLIC

aten = torch.ops.aten
READS_ITEM = (aten.item.default, aten._local_scalar_dense.default)
_KEEPS = (aten.scalar_tensor, aten.to, aten._to_copy, aten.detach, aten.clone, aten.lift_fresh)
_ON_SIZES: dict[object, Callable[..., object]] = {
    **dict.fromkeys(_KEEPS, lambda size, *_: size),
    aten.add: operator.add,
    aten.sub: operator.sub,
    aten.mul: operator.mul,
    aten.neg: operator.neg,
    aten.floor_divide: operator.floordiv,
    aten.rsub: lambda size, other: other - size,
}
_ON_TENSORS: dict[object, Callable[..., object]] = {
    torch.sym_float: Tensor.float,
    torch.sym_int: Tensor.long,
    torch.sym_max: lambda a, b: torch.maximum(torch.as_tensor(a), torch.as_tensor(b)),
    torch.sym_min: lambda a, b: torch.minimum(torch.as_tensor(a), torch.as_tensor(b)),
    math.trunc: Tensor.long,
    math.floor: lambda x: x.floor().long(),
    math.ceil: lambda x: x.ceil().long(),
    **dict.fromkeys(READS_ITEM, lambda x: x.detach().reshape(())),
}


def size_held(call: Any, args: Sequence[Any], value_of: Callable[[Tensor], Value]) -> Any:
    """The run-time size that the result of a call holds, where that has no axes."""

    def number(arg: Any) -> Any:
        if not isinstance(arg, Tensor):
            return arg
        value = value_of(arg)
        return value.size if value.constant is None else value.constant.item()

    if call.overloadpacket not in _ON_SIZES:
        return None
    numbers = list(map(number, args[:1] if call.overloadpacket in _KEEPS else args))
    if len(numbers) > 2 or not all(isinstance(n, int | torch.SymInt) for n in numbers):
        return None
    return _ON_SIZES[call.overloadpacket](*numbers)


def is_beyond_sizes(value: object) -> bool:
    """Whether it is a number that whole arithmetic on run-time sizes does not give."""
    if not isinstance(value, SYMBOLIC) or value.node.expr.is_number:
        return False
    return not isinstance(value, torch.SymInt) or value.node.hint is None


def as_tensor(node: object, found: Mapping[fx.Node, Any]) -> Any:
    """The calls that computed a number, made again on tensors."""
    if not isinstance(node, fx.Node):
        return node
    value = found[node]
    if not is_beyond_sizes(value):
        is_size = isinstance(value, torch.SymInt)
        return torch.full((), value, dtype=torch.int64) if is_size else value
    call: Any = node.target
    if (name := getattr(call, "__name__", "")).lstrip("_").startswith("sym_"):
        call = _ON_TENSORS.get(call) or getattr(torch, name.partition("sym_")[2])
    return _ON_TENSORS.get(call, call)(*[as_tensor(arg, found) for arg in node.args])
