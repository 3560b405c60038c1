"""Turns the nodes of a graph into the calls of one program."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate, map_arg
from torch.nn import functional as F

from opspec.backend.freeze.graph.layers import activation_of
from opspec.backend.freeze.graph.tracing import arguments, function_of
from opspec.backend.freeze.native.attention import native_attention
from opspec.backend.freeze.native.formulas import ACTIVATIONS, ARITHMETIC, Formula, either, same
from opspec.backend.freeze.native.programs import few_queries, rows
from opspec.backend.freeze.native.programs.caches import Growth
from opspec.backend.freeze.native.programs.program import THREADS, MismatchError, Program
from opspec.backend.stream import cache

_MOST_ELEMENTS = 1 << 17  # one thread goes through a tensor here, and torch's all share a larger
_ATTENTIONS = F.scaled_dot_product_attention, native_attention
_RESHAPES = Tensor.reshape, torch.reshape, Tensor.flatten, torch.flatten, Tensor.contiguous
_VIEWS = (
    *(operator.getitem, Tensor.expand, Tensor.to, Tensor.float, Tensor.type_as),
    *(Tensor.transpose, torch.transpose, Tensor.permute, torch.permute),
    *(Tensor.unflatten, torch.unflatten, Tensor.narrow, torch.narrow, Tensor.select, torch.select),
    *(Tensor.unsqueeze, torch.unsqueeze, Tensor.squeeze, torch.squeeze),
    *(Tensor.chunk, torch.chunk, Tensor.split, torch.split, Tensor.unbind, torch.unbind),
)


class Lowering:
    """`values` holds the program's stand-in for each node that it computes.

    What it reads of the nodes outside it, it has checked by calls that it adds to `graph`, where
    `copies` has those nodes. It puts there too the sizes of its own tensors, which are constants.
    """

    def __init__(self, graph: fx.Graph, copies: dict[fx.Node, Any], examples: dict[fx.Node, Any]):
        self.values: dict[fx.Node, Any] = {}
        self.taken: set[fx.Node] = set()
        self.unfilled: set[fx.Node] = set()  # caches whose ends this program writes
        self._graph, self._copies, self._examples = graph, copies, examples
        self._program = Program()
        self._read: dict[fx.Node, Any] = {}
        self._flags: dict[fx.Node, Tensor] = {}  # conditions, as zeros and ones
        self._held: list[Any] = []  # the tensors whose addresses are in registers
        self._registers: list[fx.Node] = []

    def take(self, node: fx.Node) -> bool:
        """Compute the node in this program, if it should and can be."""
        function, example = function_of(node), self._examples[node]
        operands = node.all_input_nodes
        if not self.unfilled.isdisjoint(operands) and function not in _ATTENTIONS:
            return False
        if "product" in node.meta:
            found = self._product(node)
        elif function is None or not any(operand in self.values for operand in operands):
            return False
        elif function in (getattr, Tensor.size) and isinstance(example, torch.Size | int):
            if len(operands) > 1:
                return False
            self._copies[node] = tuple(example) if isinstance(example, tuple) else example
            self.taken.add(node)
            return True
        elif function is cache.append:
            return self._append(node)
        elif function in (*_VIEWS, *_RESHAPES):
            found = self._view(node, function)
        else:
            found = self._computed(node, function) if _is_small(example) else None
        if found is not None:
            self.values[node] = found
            self.taken.add(node)
        return found is not None

    def finish(self, results: Sequence[Tensor]) -> fx.Node:
        run = self._program.finish(results)
        node = self._graph.call_function(run, (tuple(self._held), *self._registers))
        node.meta["writes"] = bool(self.unfilled)
        return node

    def _computed(self, node: fx.Node, function: Callable[..., object]) -> Tensor | None:
        if function in _ATTENTIONS:
            return self._attention(node)
        if function is torch.where:
            return self._chosen(node)
        tensors = [self._examples[n] for n in node.all_input_nodes]
        if not all(_is_small(t) for t in tensors if isinstance(t, Tensor)):
            return None
        if function in (F.rms_norm, F.layer_norm):
            return self._norm(node, centres=function is F.layer_norm)
        if function is torch.cat:
            return self._joined(node)
        if function in (Tensor.clone, torch.clone):
            return self._elementwise(same, self._tensor(node.args[0]))
        if function in ARITHMETIC:
            return self._elementwise(function, *map(self._tensor, node.args))
        if (activation := activation_of(node)) and activation in ACTIVATIONS:
            return self._elementwise(ACTIVATIONS[activation], self._tensor(node.args[0]))
        return None

    def _product(self, node: fx.Node) -> Tensor | None:
        product, shape = node.meta["product"], self._examples[node].shape
        tensors = [self._examples[each] for each in (node, *node.all_input_nodes)]
        is_whole = (
            *tensors[1].shape[:-1],
            product.weights.width,
        ) == shape  # the sum stretches nothing
        if not (product.fuses and is_whole and all(map(_fits, tensors))):
            return None
        x, *residual = map(self._tensor, node.args)
        x, out = self._contiguous(x), self._program.new(shape)
        added = self._contiguous(residual[0].expand(shape)) if residual else 0
        count = x.numel() // x.shape[-1]
        self._program.hold(product)
        self._program.append(
            product.kernel, *product.weights.arguments(THREADS, x, out, added, count)
        )
        return out

    def _view(self, node: fx.Node, function: Any) -> Any:
        source, *settings = node.all_input_nodes
        if source not in self.values or node.args[:1] != (source,):
            return None
        if not all(type(self._examples[each]) in (int, tuple, torch.Size) for each in settings):
            return None
        found: list[Any] = []
        map_aggregate(self._examples[node], found.append)
        if not all(map(_fits, found)):
            return None
        args, kwargs = map_arg((node.args, node.kwargs), self._value)
        result = function(*args, **kwargs)
        if isinstance(result, tuple) or self._program.knows(result):
            return result
        if function not in _RESHAPES:
            return None
        return self._elementwise(same, self.values[source]).view(result.shape)

    def _norm(self, node: fx.Node, centres: bool) -> Tensor | None:
        weights = {"weight": None, "bias": None} if centres else {"weight": None}
        eps = 1e-5 if centres else None
        given = arguments(node, "input", "normalized_shape", **weights, eps=eps)
        if len(self._value(given["normalized_shape"])) != 1:
            return None
        x, eps = self._contiguous(self._tensor(given["input"])), self._value(given["eps"])
        out = self._program.new(x.shape)
        rows.add_norm(
            self._program, out, x, torch.finfo(x.dtype).eps if eps is None else eps, centres
        )
        for name, formula in (("weight", operator.mul), ("bias", operator.add)):
            if given.get(name) is not None:
                rows.add_elementwise(self._program, formula, out, out, self._tensor(given[name]))
        return out

    def _chosen(self, node: fx.Node) -> Tensor | None:
        if node.kwargs or len(node.args) != 3:
            return None
        condition, *choices = arguments(node, "condition", "input", "other").values()
        tensors = [self._examples[n] for n in choices if isinstance(n, fx.Node)]
        if not all(_fits(t) for t in tensors if isinstance(t, Tensor)):
            return None
        if condition not in self._flags:
            as_floats = self._graph.call_method("float", (self._copies[condition],))
            self._flags[condition] = self._given(as_floats, self._examples[condition].shape)
        return self._elementwise(either, self._flags[condition], *map(self._tensor, choices))

    def _joined(self, node: fx.Node) -> Tensor | None:
        given = arguments(node, "tensors", dim=0)
        if not isinstance(given["tensors"], list | tuple) or given.keys() != {"tensors", "dim"}:
            return None
        parts, axis = list(map(self._tensor, given["tensors"])), self._value(given["dim"])
        out = self._program.new(self._examples[node].shape)
        for target, part in zip(
            torch.split(out, [p.shape[axis] for p in parts], axis), parts, strict=True
        ):
            rows.add_elementwise(self._program, same, target, part)
        return out

    def _attention(self, node: fx.Node) -> Tensor | None:
        options = {"attn_mask": None, "dropout_p": 0.0, "is_causal": False, "scale": None}
        given = arguments(node, "query", "key", "value", **options)
        outside = [given[name] for name in ("key", "value", "attn_mask")]
        if given["query"] not in self.values or given["dropout_p"] or given["is_causal"]:
            return None
        if not all(operand is None or operand in self._copies for operand in outside):
            return None
        query, others = self.values[given["query"]], map_arg(outside, self._examples.__getitem__)
        if not (form := few_queries.form_of(query, *others)):
            return None
        out = self._program.new(self._examples[node].shape)
        form.add_to(self._program, out, self._contiguous(query), self._value(given["scale"]))
        self._fill_registers(form.registers, *map_arg(outside, self._copies.__getitem__))
        return out

    def _append(self, node: fx.Node) -> bool:
        """The cache grows before the program, which fills in its end."""
        earlier, new, axis = arguments(node, "cache", "new", "axis").values()
        if earlier not in self._copies or new not in self.values or not _fits(self._examples[new]):
            return False
        source = self._contiguous(self.values[new])
        if axis % source.ndim == source.ndim - 1:  # the copy goes by whole rows
            return False
        grown = self._graph.call_function(
            _named(Growth(source.shape, axis)), (self._copies[earlier],)
        )
        longer, end = (self._graph.call_function(operator.getitem, (grown, n)) for n in (0, 1))
        self._copies[node] = longer
        self.unfilled.add(node)
        self.taken.add(node)
        self._held.append(longer)
        self._registers.append(end)
        rows.add_copy(self._program, source, self._program.registers(rows.MOST_AXES))
        return True

    def _elementwise(self, formula: Formula, *inputs: Tensor) -> Tensor:
        out = self._program.new(torch.broadcast_tensors(*inputs)[0].shape)
        rows.add_elementwise(self._program, formula, out, *inputs)
        return out

    def _contiguous(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.is_contiguous() else self._elementwise(same, tensor)

    def _tensor(self, operand: Any) -> Tensor:
        value = self._value(operand)
        if isinstance(value, Tensor):
            return value
        return self._program.constant(torch.tensor(value, dtype=torch.float32, device="cpu"))

    def _value(self, operand: Any) -> Any:
        if not isinstance(operand, fx.Node):
            return map_arg(operand, self._value)
        if operand in self.values:
            return self.values[operand]
        if operand not in self._read:
            self._read[operand] = self._from_outside(operand)
        return self._read[operand]

    def _from_outside(self, node: fx.Node) -> Any:
        example, copy = self._examples[node], self._copies[node]
        if node.op == "get_attr":
            return self._program.constant(example)
        if not isinstance(copy, fx.Node):
            return example
        if not isinstance(example, Tensor):
            self._fill_registers(partial(_unchanged, example), copy)
            return example
        return self._given(copy, example.shape)

    def _given(self, copy: fx.Node, shape: torch.Size) -> Tensor:
        self._fill_registers(
            partial(_address, shape), self._graph.call_method("contiguous", (copy,))
        )
        return self._program.new(shape, *self._program.registers(1))

    def _fill_registers(self, describe: Callable[..., Sequence[int]], *operands: Any) -> None:
        self._held += operands
        self._registers.append(self._graph.call_function(_named(describe), operands))


def _named(function: Callable[..., object]) -> Callable[..., object]:
    """A graph calls only what has a name."""

    def around(*values: object) -> object:
        return function(*values)

    return around


def _address(shape: torch.Size, tensor: Tensor) -> tuple[int]:
    if tensor.shape != shape or tensor.dtype is not torch.float32 or not tensor.is_cpu:
        raise MismatchError
    return (tensor.data_ptr(),)


def _unchanged(expected: object, found: object) -> tuple[()]:
    if found != expected:
        raise MismatchError
    return ()


def _fits(tensor: object) -> bool:
    if not isinstance(tensor, Tensor) or tensor.layout is not torch.strided or tensor.is_neg():
        return False
    is_float = tensor.dtype is torch.float32 and tensor.is_cpu
    return is_float and tensor.numel() > 0 and tensor.ndim < rows.MOST_AXES


def _is_small(tensor: Any) -> bool:
    return _fits(tensor) and tensor.numel() <= _MOST_ELEMENTS
