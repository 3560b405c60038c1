"""The example inputs under their contract, and others like them at other sizes."""

from __future__ import annotations

import dataclasses
import inspect
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

import torch
from attrs import evolve, frozen
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from opspec.backend.importer.program import Formula
from opspec.base.diagnostics import counted, error, listing
from opspec.base.dtypes import BYTES, dtype_name
from opspec.symbolic.expression import NotationError
from opspec.symbolic.pattern import Port, Signature

Sizes = Mapping[str, int]
Axes = tuple[int | Formula, ...]
BATCH = "B"
_MOST_FACTOR = 64


def evaluated(text: str, sizes: Sizes) -> Any:
    """The value of arithmetic in run-time sizes, which the importer wrote or has checked."""
    return eval(_compiled(text), {"__builtins__": {"min": min, "max": max}}, dict(sizes))


@lru_cache(maxsize=4096)
def _compiled(text: str) -> CodeType:
    return compile(text, "<size>", "eval")


@frozen(eq=False)
class Example:
    """`leaves` are all that `forward` is given; `tensors` has those that are inputs, by name."""

    leaves: tuple[object, ...]
    layout: pytree.TreeSpec
    tensors: Mapping[str, Tensor]
    axes: Mapping[str, Axes]
    sizes: Sizes
    optional: frozenset[str] = frozenset()

    def call(self, module: nn.Module, tensors: Iterable[Tensor | None]) -> object:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.layout)
        return module(*args, **kwargs)

    def with_batch(self, names: Iterable[str]) -> Example:
        """The first axis of these inputs, which is the same size, as a run-time one."""
        axes = {name: (Formula(BATCH), *self.axes[name][1:]) for name in names}
        size = len(self.tensors[next(iter(axes))])
        return evolve(self, axes={**self.axes, **axes}, sizes={BATCH: size})

    def shapes_at(self, sizes: Sizes) -> list[list[int]] | None:
        """`None` if a formula has no whole value there."""
        shapes = [[evaluated(str(axis), sizes) for axis in axes] for axes in self.axes.values()]
        if any(size != int(size) or size < 0 for shape in shapes for size in shape):
            return None
        return [list(map(int, shape)) for shape in shapes]

    def at(self, sizes: Sizes) -> list[Tensor]:
        """Copies, repeated or cut to those sizes, so that their values stay valid ones."""
        resized = []
        for tensor, shape in zip(self.tensors.values(), self.shapes_at(sizes) or (), strict=True):
            for axis, size in enumerate(shape):
                if size != tensor.shape[axis]:
                    places = torch.arange(size, device=tensor.device) % tensor.shape[axis]
                    tensor = tensor.index_select(axis, places)
            resized.append(tensor.detach().clone(memory_format=torch.contiguous_format))
        return resized


def example_of(
    module: nn.Module, args: Sequence[object], kwargs: Mapping[str, object], shape: str | None
) -> Example:
    leaves, layout = pytree.tree_flatten((tuple(args), dict(kwargs)))
    given = dict(zip(_parameter_names(module, len(args)), args, strict=True)) | dict(kwargs)
    tensors = named_tensors(given, "x")
    if len(tensors) != sum(isinstance(leaf, Tensor) for leaf in leaves) or not tensors:
        message = "`from_torch` needs example inputs: tensors, or tuples, lists or dicts of them"
        raise error("E_ARGUMENT", message, None, "as in from_torch(module, torch.randn(2, 8))")
    for name, tensor in tensors.items():
        if dtype_name(tensor.dtype) not in BYTES or tensor.layout != torch.strided:
            raise error("E_DTYPE", f"`{name}` is not a dense tensor of a dtype that networks have")
    axes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    example = Example(tuple(leaves), layout, tensors, axes, {})
    return example if shape is None else _under_contract(example, _ports(shape))


def named_tensors(value: object, lone: str, taken: Iterable[str] = ()) -> dict[str, Tensor]:
    """The tensors in nested tuples, dicts and dataclasses, each named by the way to it."""
    found: dict[str, Tensor] = {}
    for keys, tensor in _tensors_in(value, ()):
        name = re.sub(r"\W", "_", "_".join(keys), flags=re.ASCII)
        if not name[:1].isalpha() or keyword.iskeyword(name):
            name = lone + name
        while name in found or name in taken:
            name += "_"
        found[name] = tensor
    return found


def _tensors_in(value: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    items: Iterable[tuple[object, object]] = ()
    if isinstance(value, Tensor):
        yield keys, value
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, tuple | list):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    for key, item in items:
        yield from _tensors_in(item, (*keys, str(key)))


def _parameter_names(module: nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = ["x" if name == "input" and "x" not in names else name for name in names]
    return [*names, *[f"x{index or ''}" for index in range(len(names), count)]][:count]


def _ports(shape: object) -> tuple[Port, ...]:
    form = 'as in shape="ids[B, T], mask[B, T]"'
    if not isinstance(shape, str) or "->" in shape:
        raise error("E_ARGUMENT", "`shape` is the left side of a contract, as text", None, form)
    try:
        return Signature.parse(f"{shape} -> no_output").inputs
    except NotationError as caught:
        raise error("E_SYNTAX", f"in the given shape: {caught}", None, form) from None


def _under_contract(example: Example, ports: tuple[Port, ...]) -> Example:
    if len(ports) != len(example.tensors):
        has = f"{counted(len(example.tensors), 'tensor')}: {listing(example.tensors)}"
        message = f"`shape` lists {counted(len(ports), 'input')}, but the example has {has}"
        raise error("E_ARGUMENT", message)
    if {port.name for port in ports} == set(example.tensors):
        ports = tuple(sorted(ports, key=lambda port: list(example.tensors).index(port.name)))
    tensors = dict(zip([port.name for port in ports], example.tensors.values(), strict=True))
    axes = {port.name: _axes(port, tensors[port.name]) for port in ports}
    sizes = _solved(ports, tensors)
    optional = frozenset(port.name for port in ports if port.optional)
    found = evolve(example, tensors=tensors, axes=axes, sizes=sizes, optional=optional)
    for port, tensor in zip(ports, tensors.values(), strict=True):
        if tuple([evaluated(str(axis), sizes) for axis in axes[port.name]]) != tensor.shape:
            values = listing(f"{name} = {size}" for name, size in sizes.items())
            message = f"the example for `{port.pattern}` is {list(tensor.shape)}"
            raise error("E_ARGUMENT", f"{message}, where {values}" if sizes else message)
    return found


def _axes(port: Port, tensor: Tensor) -> Axes:
    if port.dtype and dtype_name(port.dtype) != dtype_name(tensor.dtype):
        message = f"`shape` has `{port.name}` as {port.dtype}, but its example is {tensor.dtype}"
        raise error("E_DTYPE", message)
    if port.axes is None:
        return tuple(tensor.shape)
    if len(port.axes) != tensor.ndim or any(a.kind not in ("size", "hole") for a in port.axes):
        message = f"`{port.pattern}` must list each axis of its example, {list(tensor.shape)}"
        raise error("E_ARGUMENT", message)
    axes: list[int | Formula] = []
    for axis, size in zip(port.axes, tensor.shape, strict=True):
        if axis.kind == "hole":
            axes.append(size)
        elif not re.fullmatch(r"[\w\s()+\-*/]+", str(axis)) or re.search(r"\*\*|\w\(", str(axis)):
            raise error("E_SYNTAX", f"in the given shape: `{axis}` may use only + - * / and //")
        else:
            axes.append(Formula(str(axis)) if axis.value.names else int(evaluated(str(axis), {})))
    return tuple(axes)


def _solved(ports: tuple[Port, ...], tensors: Mapping[str, Tensor]) -> dict[str, int]:
    """Each name's value, from an axis on which it stands alone or else from a formula."""
    pairs = [
        (axis.value, size)
        for port in ports
        for axis, size in zip(port.axes or (), tensors[port.name].shape, strict=False)
        if axis.kind == "size"
    ]
    sizes: dict[str, int] = {}
    for formula, size in sorted(pairs, key=lambda pair: pair[0].name is None):
        for name in sorted(formula.names - sizes.keys()):
            if not formula.names <= {name, *sizes}:
                raise error("E_ARGUMENT", f"the example does not tell the sizes in `{formula}`")
            options = [size] if formula.name else range(1, _MOST_FACTOR * (size + 1))
            fitting = (n for n in options if evaluated(str(formula), {**sizes, name: n}) == size)
            sizes[name] = next(fitting, 1)
    return sizes
