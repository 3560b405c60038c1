"""Says each ATen call in ops: by a spec's rule, or else by torch's own decomposition of it.

Rules and decompositions are PyTorch code. They run on fake tensors, and each call that they make
comes back here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from attrs import evolve
from torch import Tensor
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from opspec.backend.importer.capture.repeats import Repeats
from opspec.backend.importer.convert import mutation
from opspec.backend.importer.convert.fitting import Fit, fitted
from opspec.backend.importer.convert.numbers import size_held
from opspec.backend.importer.convert.recording import Recording, Stack
from opspec.backend.importer.convert.values import Made, Value, View
from opspec.backend.importer.convert.weights import Store
from opspec.backend.importer.places import reason
from opspec.backend.importer.program import Call, Weight
from opspec.backend.importer.rules.book import Claim, RuleBook
from opspec.backend.importer.rules.proposal import SYMBOLIC, Checker, DeclinedError, Proposal

aten = torch.ops.aten
_DEEPEST, _MOST_TRIES = 24, 3000  # of rules, for one call


class NoRuleError(DeclinedError):
    """No spec stands for a call. `reasons` says why those that name it did not fit."""

    def __init__(self, name: str, reasons: Sequence[str]) -> None:
        super().__init__(reasons[0] if reasons else f"no spec stands for `{name}`")
        self.reasons = reasons


class Converter(TorchDispatchMode):
    def __init__(
        self,
        book: RuleBook,
        checker: Checker,
        recording: Recording,
        store: Store,
        fake_mode: FakeTensorMode,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.book, self.checker, self.recording, self.store = book, checker, recording, store
        self.fake_mode = fake_mode
        self.in_training = False  # the mode in which the running module was captured
        self.changed: list[Weight] = []  # those that the module writes into
        self._values: dict[int, Value] = {}
        self._read_weights: dict[tuple[Value, Stack], int] = {}
        self._repeats = Repeats()
        self._decomposing: list[object] = []
        self._depth = self._tries = self._spelling = 0

    def know(self, value: Value) -> None:
        self._values[id(value.fake)] = value

    def value(self, fake: Tensor) -> Value:
        value = self._values[id(fake)]
        if value.base and value.view and value.seen != value.owner.writes:
            value.seen = value.owner.writes
            value.take(self.value(self.traced(value.view.of, value.base.fake)))
        return value

    def number(self, fake: Tensor) -> int:
        """The program's tensor. A weight gets its call in each scope that reads it."""
        value = self.value(fake)
        if value.number is not None:
            return value.number
        if value.weight is None:
            raise DeclinedError("it takes an empty tensor")
        if (key := (value, self.recording.stack)) not in self._read_weights:
            name = "nn.Buffer" if value.weight.buffer else "nn.Parameter"
            values = None if value.constant is None else _as_array(value.constant)
            # A rule that spells a constant out may make another, and so on: store that one.
            is_nested = self._spelling > 1
            self._spelling += 1
            try:
                with _disable_current_modes():
                    made = self.by_name(name, value.fake, values=None if is_nested else values)
                self._read_weights[key] = self.number(made)
            finally:
                self._spelling -= 1
        return self._read_weights[key]

    def made(self, fake: Tensor, *names: str, anywhere: bool = False) -> Made | None:
        """Its inputs are tensors of their own, since those that it was given may have changed."""
        value = self.value(fake)
        number = value.number if value.constant is None else self.number(fake)
        stack, call = self.recording.makers.get(number, ((), None))
        if not (call and call.op.name in names and (anywhere or stack == self.recording.stack)):
            return None
        inputs = []
        for _, number in call.inputs:
            like = self.recording.fake(number)
            with _disable_current_modes(), self.fake_mode:
                inputs.append(like.new_empty(like.shape))
            self.know(Value(inputs[-1], number, has_gradient=value.has_gradient))
        return Made(inputs, call.args) if call.op.is_builtin else None

    def traced(self, function: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        with self:
            return function(*args, **kwargs)

    def by_name(self, name: str, x: Tensor, **scope: object) -> Tensor:
        """What a spec makes of something that is no ATen call, and gives a tensor like `x`."""
        scope |= {"x": x, "result": x}
        return self._by_rules(name, self.book.for_call(name), [scope], [x])[0].fake

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func.namespace == "prim":  # a question about a tensor, such as its device
            return func(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(Tensor, self._faked, (args, kwargs or {}))
        if func._schema.is_mutable:
            return self.change(func, args, kwargs)
        with self.fake_mode:
            result = self._repeats.call(func, args, kwargs)
        self.call(func, args, kwargs, result)
        return result

    def call(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        """Learn the tensors in `result`, which is what the call gives."""
        results, tensors = tensors_in(result), tensors_in((args, kwargs))
        if all(id(fake) in self._values for fake in results):
            return
        given = [self.value(fake) for fake in tensors]
        constants = self._constants(func, args, kwargs, given)
        has_gradient = any(value.has_gradient for value in given)
        try:
            if func.overloadpacket is aten.detach and not has_gradient:
                found = given
            else:
                found = self._converted(func, args, kwargs, result)
        except DeclinedError:
            if all(map(_is_empty, results)):  # it may yet be joined to another, and so vanish
                found = list(map(Value, results))
            elif constants is None:
                raise
            else:
                found = [
                    self.constant(values, fake)
                    for values, fake in zip(constants, results, strict=True)
                ]
        for index, (fake, same) in enumerate(zip(results, found, strict=True)):
            value = Value(fake, same.number, same.weight)
            value.constant = constants[index] if constants else None
            value.has_gradient = has_gradient and func.overloadpacket is not aten.detach
            value.has_gradient &= fake.is_floating_point() or fake.is_complex()
            if not fake.ndim and not kwargs.get("alpha"):
                value.size = size_held(func, args, self.value)
            if given and _transposes(func, args):
                value.weight = self.store.transposed(given[0].weight)
            if args and isinstance(args[0], Tensor) and mutation.shares_memory(fake, args[0]):
                value.base, value.seen = given[0], given[0].owner.writes
                value.view = View(func, tuple(args[1:]), _viewer(func, args, kwargs, index))
            self.know(value)

    def change(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A call that writes into its first argument, or into `out`, and gives that."""
        name, kwargs = str(func.overloadpacket), dict(kwargs)
        if (target := kwargs.pop("out", None)) is not None:
            new = self.traced(func.overloadpacket, *args, **kwargs)
        elif name.endswith("_") and (claims := self.book.for_call(name)):
            scope = _scope(func, args, kwargs) | {"result": (target := args[0])}
            new = self._by_rules(name, claims, [scope], [target])[0].fake
        else:
            target, new = args[0], self.traced(mutation.without_mutation(func), *args, **kwargs)
        if torch.Tag.inplace_view in func.tags:
            return new
        self._write(self.value(target), self.value(self.traced(new.to, target.dtype)))
        return target

    def constant(self, values: Tensor, fake: Tensor) -> Value:
        return Value(fake, weight=self.store.add(values), constant=values)

    def bind(self, proposal: Proposal, results: Sequence[Tensor]) -> list[Value]:
        """Record a call of an op, with whatever casts it needs to give `results`."""
        fit = fitted(proposal, results, self.checker)
        if fit.is_stretched:
            tensors = [self._stretched(fit, port, t, results[0]) for port, t in proposal.inputs]
            ports = [port for port, _ in proposal.inputs]
            return self.bind(
                evolve(proposal, inputs=tuple(zip(ports, tensors, strict=True))), results
            )
        own = {key: self.value(fake).weight for key, fake in proposal.weights.items()}
        weights = self.store.fitted(own, fit.plan)
        args = self.checker.written(proposal.args, self.recording.sizes.size)
        inputs = [
            (port, self.number(fake if fake.dtype == dtype else self.traced(fake.to, dtype)))
            for (port, _), (_, fake), dtype in zip(
                fit.proposal.inputs, proposal.inputs, fit.inputs, strict=True
            )
        ]
        outputs = [
            self._output(fake, dtype) for fake, dtype in zip(results, fit.outputs, strict=True)
        ]
        numbers = tuple([self.number(fake) for fake in outputs])
        path = self.store.path_of(weights, is_layer=bool(inputs))
        self.recording.add(Call(fit.proposal.op, tuple(inputs), args, numbers, weights, path))
        return [
            self.value(made if made.dtype == fake.dtype else self.traced(made.to, fake.dtype))
            for made, fake in zip(outputs, results, strict=True)
        ]

    def _stretched(self, fit: Fit, port: str, fake: Tensor, result: Tensor) -> Any:
        is_first = fake is next(
            t for p, t in fit.proposal.inputs if p in fit.proposal.op.spec.stretch
        )
        return self.traced(fake.expand, result.shape) if is_first else fake

    def _output(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        fake = like
        if dtype != like.dtype or id(like) in self._values:
            with self.fake_mode:
                fake = like.new_empty(like.shape, dtype=dtype)
        self.know(Value(fake, self.recording.tensor(fake), has_gradient=True))
        return fake

    def _converted(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> list[Value]:
        name, results = str(func.overloadpacket), tensors_in(result)
        scope = _scope(func, args, kwargs) | {"result": result, "in_training": self.in_training}
        scope |= {"made": self.made, "written": self.recording.sizes.size}
        claims = self.book.for_call(name, str(func))
        try:
            return self._by_rules(name, claims, list(self._readings(scope)), results)
        except NoRuleError as caught:
            for decomposition in _decompositions(func) if func not in self._decomposing else ():
                self._decomposing.append(func)
                try:
                    with suppress(Exception), self._deeper():  # whatever it raises, it is no way
                        return self._taken(self.traced(decomposition, *args, **kwargs), results)
                finally:
                    self._decomposing.pop()
            raise caught

    def _readings(self, scope: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A call's arguments: first with numbers for the tensors that are one constant."""
        lone = {
            name: values.item()
            for name, fake in scope.items()
            if isinstance(fake, Tensor) and name != "result" and fake.ndim == 0
            if (values := self.value(fake).constant) is not None
        }
        if lone and any(
            isinstance(scope[name], Tensor) for name in scope.keys() - {*lone, "result"}
        ):
            yield scope | lone
        yield scope

    def _by_rules(
        self,
        name: str,
        claims: Sequence[Claim],
        scopes: Sequence[Mapping[str, object]],
        results: Sequence[Tensor],
    ) -> list[Value]:
        reasons = []
        for scope in scopes:
            for claim in claims:
                try:
                    with self._deeper():
                        if (made := self.traced(claim.run, scope)) is not None:
                            return self._taken(made, results)
                except Exception as caught:  # a rule may meet what its author did not foresee
                    if scope is scopes[-1]:
                        reasons.append(f"`{claim.op.name}` does not fit: {reason(caught)}")
        raise NoRuleError(name, reasons)

    def _taken(self, made: object, results: Sequence[Tensor]) -> list[Value]:
        if isinstance(made, Proposal):
            return self.bind(made, results)
        found = []
        for tensor, fake in zip(tensors_in(made), results, strict=True):
            if tensor.ndim != fake.ndim:
                raise DeclinedError(f"it gives {tensor.ndim} axes, and the call {fake.ndim}")
            tensor = self._faked(tensor)
            found.append(
                self.value(
                    tensor if tensor.dtype == fake.dtype else self.traced(tensor.to, fake.dtype)
                )
            )
        return found

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        self._tries = self._tries + 1 if self._depth else 0
        if self._depth > _DEEPEST or self._tries > _MOST_TRIES:
            raise DeclinedError("rules lead from one to another without end")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _faked(self, tensor: Tensor) -> Tensor:
        """A rule may make a real tensor, as `torch.tensor` does."""
        if isinstance(tensor, FakeTensor):
            return tensor
        with self.fake_mode:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        self.know(self.constant(tensor, fake))
        return fake

    def _constants(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], given: Sequence[Value]
    ) -> list[Tensor] | None:
        def real(leaf: Any) -> Any:
            if isinstance(leaf, SYMBOLIC):
                return leaf.node.hint
            return self.value(leaf).constant if isinstance(leaf, Tensor) else leaf

        if any(value.constant is None for value in given):
            return None
        sizes = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, SYMBOLIC)]
        if torch.Tag.nondeterministic_seeded in func.tags or any(
            s.node.expr.free_symbols for s in sizes
        ):
            return None
        with suppress(Exception):
            values = tensors_in(func(*tree_map(real, args), **tree_map(real, kwargs)))
            is_unset = "empty" in func.overloadpacket.__name__
            return [torch.zeros_like(v) for v in values] if is_unset else values
        return None

    def _write(self, target: Value, new: Value) -> None:
        if target.base and target.view:
            base = self.value(target.base.fake)
            if base.constant is not None and new.constant is not None:
                values = base.constant.clone()
                target.view.of(values).copy_(new.constant)
                self._write(base, self.constant(values, base.fake))
            else:
                changed = self.traced(mutation.with_view_changed, base.fake, target.view, new.fake)
                if mutation.is_detached(target.view) and base.has_gradient:
                    changed = self.traced(mutation.with_gradient_of, base.fake, changed)
                self._write(base, self.value(changed))
        else:
            if target.weight and self.store.is_state(target):
                self.changed.append(target.weight)
            target.writes += 1
            self._read_weights = {k: n for k, n in self._read_weights.items() if k[0] is not target}
        target.take(new)
        target.seen = target.owner.writes


def tensors_in(value: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _is_empty(fake: Tensor) -> bool:
    return any(statically_known_true(size == 0) for size in fake.shape)


def _as_array(values: Tensor) -> object:
    with _disable_current_modes():
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _viewer(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], index: int
) -> Callable[[Tensor], Tensor]:
    return lambda base: tensors_in(func(base, *args[1:], **kwargs))[index]


def _transposes(func: Any, args: Sequence[Any]) -> bool:
    if func is aten.transpose.int:
        return bool(args[0].ndim == 2 and (args[1] + args[2]) % 2)
    return func in (aten.t.default, aten.numpy_T.default) and args[0].ndim == 2


def _scope(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments by name. One that only another overload has is `None`."""
    scope: dict[str, Any] = dict.fromkeys(_argument_names(func.overloadpacket))
    parameters = func._schema.arguments
    scope |= {p.name: p.default_value for p in parameters if p.has_default_value()}
    scope |= dict(zip([p.name for p in parameters], args, strict=False)) | dict(kwargs)
    return {"x": args[0] if args else None, "call": func.overloadpacket.__name__} | {
        name: value for name, value in scope.items() if name != "x" or value is not None
    }


@cache
def _argument_names(packet: Any) -> frozenset[str]:
    schemas = torch._C._jit_get_schemas_for_operator(packet._qualified_op_name)
    return frozenset(argument.name for schema in schemas for argument in schema.arguments)


def _decompositions(func: Any) -> Iterator[Callable[..., object]]:
    if func._can_decompose():
        yield func.decompose
    if func in decomposition_table:
        yield decomposition_table[func]
    if hasattr(func, "prim_impl"):
        yield func.prim_impl
