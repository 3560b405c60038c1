"""Records a model as one graph of torch calls, in which sizes stay symbolic.

Each proxy also carries its value for the example, so code that asks for a rank or a dtype can be
followed, and whatever depends on weights alone is computed once, here. A module whose path depends
on a size or on data, or that has hooks or side effects, stays in the graph as a single call.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate

from opspec.backend.freeze.draws import generators, same_draws
from opspec.backend.freeze.graph.callers import is_models_isinstance

# These are the same for every input that the entry check lets in.
_STATIC = {"dim", "ndim", "ndimension", "dtype", "device", "is_floating_point", "is_complex"}
_STATIC |= {"is_cpu", "is_cuda", "is_meta", "is_nested", "requires_grad"}
_APART = "_call_apart"
# A size decides how many axes or parts these give.
_FORM_BY_SIZE = torch.squeeze, Tensor.squeeze, torch.chunk, Tensor.chunk
# Whether these give a view depends on the strides, so the example cannot tell.
_SOMETIMES_VIEWS = (
    *(Tensor.reshape, torch.reshape, Tensor.reshape_as, Tensor.flatten, torch.flatten),
    *(Tensor.ravel, torch.ravel, Tensor.contiguous),
)


class UntraceableError(Exception):
    """A graph would not do what the code does."""


class OtherFormError(Exception):
    """A call gives other ranks, dtypes or parts than it did when the graph was traced."""


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[[Value, object], Any]:
    """For `x += y`, which Python would otherwise take for `x = x + y`."""

    def method(self: Value, other: object) -> Any:
        result = function(self, other)
        return self.tracer.overwritten(self, result) if "rank" in self.node.meta else result

    return method


class Value(fx.Proxy):
    """`example` is its value in this run. `count` is its length, where no size can change that."""

    tracer: Tracer
    example: object
    count: int | None

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __ixor__, __ipow__ = _in_place(operator.xor), _in_place(operator.pow)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.example, name)
        if name in _STATIC:
            return found
        if callable(found):
            return lambda *args, **kwargs: self.tracer.create_proxy(
                "call_method", name, (self, *args), kwargs
            )
        return self.tracer.create_proxy("call_function", getattr, (self, name), {})

    def __len__(self) -> int:
        if self.count is None:
            raise UntraceableError("the length may depend on a run-time size")
        return self.count

    def __hash__(self) -> int:
        raise UntraceableError("a set or a dict would not find the value that this stands for")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example) if is_models_isinstance(sys._getframe(1)) else Value


class Tracer(fx.proxy.GraphAppendingTracer):
    def __init__(self, device: torch.device, checks_forms: bool) -> None:
        super().__init__(fx.Graph())
        self._device, self._checks_forms = device, checks_forms
        self._constants: dict[int, Value] = {}
        self._outdated: set[fx.Node] = set()
        self.hooked: list[fx.Node] = []

    def value(self, node: fx.Node, example: object, count: int | None = None) -> Value:
        value = Value(node, self)
        value.example, value.count = example, count
        if isinstance(example, Tensor):
            node.meta.update(rank=example.ndim, dtype=example.dtype)
        return value

    def constant(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._constants:
            node = self.graph.create_node("get_attr", f"tensor{len(self._constants)}")
            node.meta["tensor"] = tensor
            self._constants[id(tensor)] = self.value(node, tensor)
        return self._constants[id(tensor)]

    def overwritten(self, value: Any, result: Any) -> Any:
        """A change in place: whoever holds `value` now has `result`, and its views are outdated."""
        if result.example is not value.example:  # a dropout changes nothing
            family = _sharing_memory(value.node)
            kinds = {(each.example.shape, each.dtype) for each in (value, result)}
            if len(kinds) > 1 or any(node.op in ("placeholder", "get_attr") for node in family):
                raise UntraceableError("it changes an input or a weight in place")
            self._outdated |= family
            vars(value).update(vars(result))
        return value

    def create_arg(self, a: object) -> Any:
        if isinstance(a, Value) and a.node in self._outdated:
            raise UntraceableError("it reads a view of a tensor that was changed in place")
        return self.constant(a).node if isinstance(a, Tensor) else super().create_arg(a)

    def create_proxy(  # type: ignore[override]
        self,
        kind: str,
        target: Any,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        **_: object,
    ) -> object:
        if kwargs.get("inplace") is True and isinstance(changed := args[0], Value):
            found = self.create_proxy(kind, target, args, kwargs | {"inplace": False})
            return self.overwritten(changed, found)
        given = _flat((args, kwargs))
        tensors = [t for t in _examples(given) if isinstance(t, Tensor)]
        state = self._state(tensors)
        plain, named = _examples(args), _examples(kwargs)
        if kind == "call_method":
            result = getattr(plain[0], target)(*plain[1:], **named)
        else:
            result = target(*plain, **named)
        if self._state(tensors) != state:
            raise UntraceableError("it changes a tensor in place, or draws random numbers")
        if all(item.node.op == "get_attr" for item in given if isinstance(item, Value)):
            return map_aggregate(result, self._as_constant)
        node = self.graph.create_node(kind, target, self.create_arg(args), self.create_arg(kwargs))
        node.meta["is_view"] = not _storages(result).isdisjoint(_storages(tensors))
        if function_of(node) in _FORM_BY_SIZE:
            self._check_form(node, result)
        return self.value(node, result, _stated_length(target, plain, result))

    def iter(self, obj: Any) -> Iterator[object]:
        return (obj[index] for index in range(len(obj)))

    def shadow(self, module: nn.Module) -> nn.Module:
        """A stand-in for `module` whose weights are proxies. The module itself stays as it is."""
        twin = object.__new__(type(module))
        state = vars(twin)
        state.update(vars(module))
        for table in ("_parameters", "_buffers"):
            state[table] = {
                k: t if t is None else self.constant(t) for k, t in state[table].items()
            }
        state["_modules"] = {
            k: m if m is None else self.shadow(m) for k, m in module._modules.items()
        }
        hooks = [table for table in state if table.endswith("_hooks") and "forward" in table]
        hooked = any(state[table] for table in hooks)
        state.update({table: {} for table in hooks})
        state["forward"] = partial(self._attempt, twin.forward, module, hooked)
        state[_APART] = lambda function, *args: self._attempt(
            partial(function, twin), partial(function, module), False, *args
        )
        return twin

    def _attempt(
        self,
        traced: Callable[..., object],
        real: Callable[..., object],
        hooked: bool,
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        before, earlier = generators(self._device), len(self.hooked)
        # Whatever a proxy makes it raise, the real code is run below.
        with suppress(Exception), same_draws(self._device):
            if not hooked:
                result = traced(*args, **kwargs)
                nodes = [item.node for item in _flat(result) if isinstance(item, Value)]
                if generators(self._device) == before and self._outdated.isdisjoint(nodes):
                    return result
        hooks_ran = hooked or self.hooked[earlier:]
        del self.hooked[earlier:]
        return self._whole(real, args, kwargs, bool(hooks_ran))

    def _check_form(self, node: fx.Node, result: object) -> None:
        if self._checks_forms:
            check = self.graph.call_function(_require_form, (node, _form(result)))
            check.meta["is_check"] = True

    def _as_constant(self, item: object) -> Any:
        return self.constant(item) if isinstance(item, Tensor) else item

    def _state(self, tensors: Sequence[Tensor]) -> tuple[list[int], list[bytes]]:
        return [tensor._version for tensor in tensors], generators(self._device)

    def _whole(
        self,
        module: Callable[..., object],
        args: tuple[object, ...],
        kwargs: dict[str, object],
        hooked: bool,
    ) -> object:
        def layer(*args: object, **kwargs: object) -> object:
            return module(*args, **kwargs)

        plain, named = _examples(args), _examples(kwargs)
        tensors = [t for t in _flat((plain, named)) if isinstance(t, Tensor)]
        state = self._state(tensors)
        with same_draws(self._device):
            result = module(*plain, **named)
        if self._state(tensors) != state:
            raise UntraceableError("it changes its input, which its caller may also hold")
        node = self.graph.call_function(layer, self.create_arg(args), self.create_arg(kwargs))
        node.meta["module"] = True
        self._check_form(node, result)
        if hooked:
            self.hooked.append(node)
        value: Any = self.value(node, result)
        return tuple([value[i] for i in range(len(result))]) if type(result) is tuple else value


def trace(model: nn.Module, inputs: Sequence[Tensor], checks_forms: bool) -> fx.Graph:
    """A graph in which no node changes its arguments. Constants are in their nodes' `meta`.

    It takes every rank and dtype for fixed. If no plan says so, it `checks_forms` where one could
    change, and raises `OtherFormError`.
    """
    tracer = Tracer(inputs[0].device, checks_forms)
    values = [
        tracer.value(tracer.graph.placeholder(f"input{index}"), tensor.clone())
        for index, tensor in enumerate(inputs)
    ]
    tracer.graph.output(tracer.create_arg(tracer.shadow(model)(*values)))
    for node in tracer.hooked:
        node.meta["hooked"] = True
    prune(tracer.graph)
    return tracer.graph


def call_apart(function: Callable[..., object], layer: nn.Module, *args: object) -> object:
    """`function(layer, *args)`. Like a module, it stays a single call if it cannot be traced."""
    apart = vars(layer).get(_APART)
    return apart(function, *args) if apart else function(layer, *args)


def prune(graph: fx.Graph) -> None:
    """Drop what no output needs."""
    constants = graph.find_nodes(op="get_attr")
    graph.eliminate_dead_code(has_effect)
    for node in constants:
        if not node.users:  # the graph may still refer to a node that it has erased
            node.meta.clear()


def has_effect(node: fx.Node) -> bool:
    """Whether it stays though nothing uses it. Hooks, for one, may record what they see."""
    is_marked = any(map(node.meta.get, ("hooked", "is_check", "writes")))
    return is_marked or node.op in ("placeholder", "output")


def function_of(node: object) -> Callable[..., object] | None:
    """What a node calls, with a method given as the attribute of `Tensor`."""
    if isinstance(node, fx.Node) and node.op == "call_method":
        return getattr(Tensor, str(node.target), None)
    return node.target if isinstance(node, fx.Node) and callable(node.target) else None


def may_be_view(node: fx.Node) -> bool:
    """Whether its result may lie in the memory of one of its operands."""
    is_marked = node.meta.get("is_view") or "module" in node.meta
    return is_marked or function_of(node) in _SOMETIMES_VIEWS


def arguments(node: fx.Node, *names: str, **defaults: object) -> dict[str, Any]:
    """A call's arguments by name. `names`, then the keys of `defaults`, are its parameters."""
    return defaults | dict(zip([*names, *defaults], node.args, strict=False)) | dict(node.kwargs)


def _sharing_memory(node: fx.Node) -> set[fx.Node]:
    """The node, what it may be a view of, and all views of those."""

    def bases(each: fx.Node) -> list[fx.Node]:
        operands = each.all_input_nodes if may_be_view(each) else []
        return operands if "module" in each.meta else operands[:1]

    found, waiting = set[fx.Node](), [node]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += [*bases(each), *[user for user in each.users if each in bases(user)]]
    return found


def _examples(values: Any) -> Any:
    return map_aggregate(values, lambda item: item.example if isinstance(item, Value) else item)


def _flat(values: Any) -> list[object]:
    items: list[object] = []
    map_aggregate(values, items.append)
    return items


def _form(values: object) -> str:
    return repr([(v.ndim, v.dtype) if isinstance(v, Tensor) else type(v) for v in _flat(values)])


def _require_form(values: object, form: str) -> None:
    if _form(values) != form:
        raise OtherFormError


def _storages(values: object) -> set[object]:
    tensors = [item for item in _flat(values) if isinstance(item, Tensor)]
    return {t.untyped_storage()._cdata for t in tensors if t.layout is torch.strided}


def _stated_length(target: object, args: tuple[object, ...], result: object) -> int | None:
    """The length of a shape, or of a split into as many parts as the call lists."""
    if not isinstance(result, tuple):
        return None
    listed = len(args) > 1 and isinstance(args[1], list | tuple) and len(args[1]) == len(result)
    counted = target in (torch.chunk, "chunk") and args[1:2] == (len(result),)
    is_shape = isinstance(result, torch.Size) or target is operator.add
    return len(result) if is_shape or listed or counted else None
