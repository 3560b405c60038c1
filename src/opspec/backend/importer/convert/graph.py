"""Walks a captured graph, and gives the program that it is."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from attrs import evolve
from torch import Tensor, fx, nn
from torch._dispatch.python import enable_python_dispatcher
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from opspec.backend.importer.capture.borrowing import Loan
from opspec.backend.importer.capture.examples import Example, Sizes, evaluated
from opspec.backend.importer.capture.exporting import ROOT
from opspec.backend.importer.capture.layers import LAYER_CALL, Layers
from opspec.backend.importer.convert.converter import Converter, tensors_in
from opspec.backend.importer.convert.missing import Missing
from opspec.backend.importer.convert.numbers import READS_ITEM, as_tensor, is_beyond_sizes
from opspec.backend.importer.convert.recording import Recording, Run, Stack, scopes
from opspec.backend.importer.convert.sizes import Condition, SizeWriter
from opspec.backend.importer.convert.values import Value
from opspec.backend.importer.convert.weights import Store
from opspec.backend.importer.places import CODE, span_in_trace, span_of_forward
from opspec.backend.importer.program import Call, Formula, Program, Scope, TensorType
from opspec.backend.importer.rules.proposal import SYMBOLIC, DeclinedError, Worked
from opspec.base.diagnostics import Span, error
from opspec.base.dtypes import dtype_name

_ANY = -1  # in the place of a tensor, for a call that may have changed any


class Graph:
    """The calls of a captured module. Raises `Error` with all that no spec stands for."""

    def __init__(
        self,
        captured: ExportedProgram,
        loan: Loan,
        example: Example,
        sizes: Sizes,
        layers: Layers,
        in_training: Collection[nn.Module],
    ) -> None:
        """The capture was at `sizes`, and the modules `in_training` had been told to train."""
        book, checker = layers.book, layers.checker
        self._in_training, self._sizes = in_training, sizes
        self._loan, self._example, self._layers, self._checker = loan, example, layers, checker
        self._modules = dict(loan.module.named_modules(remove_duplicate=False))
        placeholders = captured.graph.find_nodes(op="placeholder")
        self._inputs = dict(
            zip(
                example.tensors,
                [n.meta["val"] for n in placeholders[-len(example.tensors) :]],
                strict=True,
            )
        )
        self._fake_mode = next(iter(self._inputs.values())).fake_mode
        self._axes = dict(self._symbols())
        self._recording = Recording(SizeWriter(self._axes))
        self.store = Store(loan)
        self._converter = Converter(book, checker, self._recording, self.store, self._fake_mode)
        self._missing = Missing(span_of_forward(loan.module))
        self._knows_items = False  # if so, we can tell sizes that torch could not
        self._unsaid: set[int] = set()  # the results of calls that no op stands for
        self._changes: dict[str, Span | None] = {}
        self._numbers = {name: self._recording.tensor(fake) for name, fake in self._inputs.items()}
        self._learn_inputs(captured, placeholders)
        with _converting():
            self._outputs = self._run(captured.graph_module, [n.meta["val"] for n in placeholders])
            if self._unsaid and not self._needs_unsaid():
                self._missing.forget()
            self._check_state()
        self._missing.raise_if_any()

    def fixed_sizes(self) -> list[str]:
        """The axes that were to be run-time ones, and that the module holds to one size."""
        return [
            str(axis)
            for name, fake in self._inputs.items()
            for axis, size in zip(self._example.axes[name], fake.shape, strict=True)
            if isinstance(axis, Formula) and (isinstance(size, int) or size.node.expr.is_number)
        ]

    def where_fixed(self, axis: str) -> Span | None:
        symbols = {symbol for symbol, text in self._axes.items() if text == axis}
        guards = reversed(self._fake_mode.shape_env.guards)
        last = next((guard for guard in guards if guard.expr.free_symbols & symbols), None)
        return span_in_trace(_place(last.sloc)) if last else None

    def guards(self) -> dict[Condition, str]:
        """What the capture took for granted, each with the place that asked."""
        sizes = self._sizes
        found: dict[Condition, str] = {}
        for guard in self._fake_mode.shape_env.guards if sizes else ():
            try:
                conditions = list(self._recording.sizes.conditions(guard.expr, sizes))
            except DeclinedError:  # it cannot be said, but these imply it
                conditions = [Condition(name, "==", str(size)) for name, size in sizes.items()]
            for condition in conditions:
                found.setdefault(condition, _place(guard.sloc))
        return found

    def program(
        self, outputs: Sequence[str], conditions: Sequence[Condition], defaults: Mapping[str, int]
    ) -> Program:
        """`defaults` has the value that fills each optional input where it is left out."""
        converter, recording = self._converter, self._recording
        if len(outputs) != len(self._outputs):
            counts = f"{len(outputs)} when it is run, and {len(self._outputs)} when it is captured"
            raise error(CODE, f"the module's outputs are {counts}")
        body, recording.stack = list(recording.calls), ()
        with _converting():
            results = self._distinct(self._outputs)
            read = recording.needed(map(converter.number, results))[1]
            for name in [name for name, number in self._numbers.items() if number not in read]:
                results[0] = converter.by_name(
                    "opspec.unread_input", results[0], other=self._inputs[name]
                )
            numbers = list(map(converter.number, results))
            calls = recording.needed(numbers)[0]
            calls = self._with_entry(calls, conditions, defaults)
        recording.calls = body
        types = dict(recording.types(call for _, call in calls))
        for name, fake in self._inputs.items():
            kind = TensorType(self._example.axes[name], fake.ndim, dtype_name(fake.dtype))
            types[self._numbers[name]] = kind
        root = Scope(type(self._loan.module).__name__, "", tuple(scopes(calls)))
        named = dict(zip(outputs, numbers, strict=True))
        dtype, sizes = dtype_name(self._checker.dtype), self._example.sizes
        return Program(root, self._numbers, named, types, dtype, sizes, {}, (), frozenset(defaults))

    def _with_entry(
        self,
        calls: list[tuple[Stack, Call]],
        conditions: Sequence[Condition],
        defaults: Mapping[str, int],
    ) -> list[tuple[Stack, Call]]:
        """The calls after those that fill absent inputs and state conditions, and reading these."""
        converter, recording = self._converter, self._recording
        recording.calls = []
        entered = dict(self._inputs)
        first = next(name for name in entered if name not in defaults)
        for condition in conditions:
            left, right = (self._size(text) for text in (condition.left, condition.right))
            scope = {"left": left, "comparison": condition.sign, "right": right}
            entered[first] = converter.by_name("opspec.size_condition", entered[first], **scope)
        for name, value in defaults.items():
            entered[name] = converter.by_name("opspec.optional_input", entered[name], value=value)
        new = {self._numbers[name]: converter.number(fake) for name, fake in entered.items()}
        return recording.calls + [
            (stack, evolve(call, inputs=tuple([(port, new.get(n, n)) for port, n in call.inputs])))
            for stack, call in calls
        ]

    def _size(self, text: str) -> int | Worked:
        value = int(evaluated(text, self._sizes))
        return value if str(value) == text else Worked(Formula(text), value)

    def _distinct(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Each output needs a call of its own."""
        taken, results = set(self._numbers.values()), []
        for fake in outputs:
            if self._converter.number(fake) in taken:
                fake = self._converter.by_name("nn.Identity", fake)
            taken.add(self._converter.number(fake))
            results.append(fake)
        return results

    def _symbols(self) -> Iterator[tuple[object, str]]:
        for name, fake in reversed(self._inputs.items()):
            for axis, size in zip(self._example.axes[name], fake.shape, strict=True):
                if isinstance(size, torch.SymInt):
                    yield size.node._expr, str(axis)

    def _learn_inputs(self, captured: ExportedProgram, placeholders: Sequence[fx.Node]) -> None:
        store, readers = self.store, dict[str, set[object]]()
        for spec, node in zip(captured.graph_signature.input_specs, placeholders, strict=True):
            key, value = (spec.target or "").removeprefix(f"{ROOT}."), Value(node.meta["val"])
            if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER) and key in self._loan.sources:
                value.weight = weight = store.own(key)
                value.has_gradient = not weight.buffer
                # No op stores a complex buffer, so that is a constant too.
                if weight.buffer and (not weight.stored or value.fake.is_complex()):
                    value.constant = store.values(weight)
                uses = [user for user in node.users if tensors_in(user.meta.get("val"))]
                readers.setdefault(weight.source, set()).update(user.target for user in uses)
                store.states.add(value)
            elif spec.kind != InputKind.USER_INPUT:
                value.constant = captured.constants[spec.target or ""].detach()
                is_literal = "lifted_tensor" in key
                value.weight = store.add(value.constant, "" if is_literal else key)
                store.states.add(value)
            self._converter.know(value)
        store.read_alike = {source for source, calls in readers.items() if len(calls) == 1}
        for name, fake in self._inputs.items():
            is_real = fake.is_floating_point() or fake.is_complex()
            self._converter.know(Value(fake, self._numbers[name], has_gradient=is_real))
            with self._fake_mode:  # the module may write into the other
                self._inputs[name] = torch.empty_like(fake)
            self._converter.know(Value(self._inputs[name], self._numbers[name]))

    def _run(self, module: fx.GraphModule, inputs: Sequence[object]) -> Any:
        given = iter(inputs)
        found: dict[fx.Node, Any] = {}
        for node in module.graph.nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), found.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "call_function":
                found[node] = self._step(node, args, kwargs, found)
            else:
                found[node] = (
                    next(given) if node.op == "placeholder" else getattr(module, node.target)
                )
        return ()

    def _step(self, node: fx.Node, args: Any, kwargs: Any, found: Mapping[fx.Node, Any]) -> Any:
        call, result, converter = node.target, node.meta.get("val"), self._converter
        if call is operator.getitem:
            return args[0][args[1]]
        self._enter(node)
        try:
            return self._result(call, args, kwargs, result)
        except Exception as caught:  # a fake tensor may raise anything
            if tensors_in(result) and any(map(is_beyond_sizes, args)):
                with suppress(Exception):
                    return converter.traced(_on_tensors, node, args, kwargs, found)
            self._missing.add(
                call, args, result, span_in_trace(node.meta.get("stack_trace")), caught
            )
            if not isinstance(call, torch._ops.OpOverload) or call._schema.is_mutable:
                self._unsaid.add(_ANY)
            for fake in tensors_in(result):  # so that the walk goes on, to what else is missing
                self._unsaid.add(number := self._recording.tensor(fake))
                converter.know(Value(fake, number))
            return result
        finally:
            for weight in converter.changed:
                self._changes.setdefault(weight.source, span_in_trace(node.meta.get("stack_trace")))
            converter.changed.clear()

    def _result(self, call: Any, args: Any, kwargs: Any, result: Any) -> Any:
        converter = self._converter
        if call is torch.ops.higher_order.wrap_with_set_grad_enabled:
            results = self._run(args[1], args[2:])
            return results if args[0] else list(map(self._detached, results))
        if call is torch.ops.higher_order.wrap_with_autocast:
            return self._run(args[4], args[5:])
        if call is LAYER_CALL:
            return self._layer(*args)
        if call in READS_ITEM and (size := converter.value(args[0]).size) is not None:
            self._knows_items = True
            return size
        if self._knows_items and call not in READS_ITEM and _has_unknown_size(result):
            return converter.traced(call, *args, **kwargs)
        if not tensors_in(result):
            return result
        if not isinstance(call, torch._ops.OpOverload):
            raise DeclinedError("a network has no control flow that depends on data")
        if call._schema.is_mutable:
            return converter.change(call, args, kwargs)
        converter.call(call, args, kwargs, result)
        return result

    def _detached(self, result: object) -> object:
        if isinstance(result, Tensor) and self._converter.value(result).has_gradient:
            return self._converter.traced(torch.ops.aten.detach.default, result)
        return result

    def _layer(
        self, inputs: list[Tensor], weights: list[Tensor], results: list[Tensor], number: int
    ) -> list[Tensor]:
        proposal = self._layers.proposals[number]
        ports = [port for port, _ in proposal.inputs]
        own = dict(zip(proposal.weights, weights, strict=True))
        for weight in weights:
            self.store.learn_part(self._converter.value(weight))
        call = evolve(proposal, inputs=tuple(zip(ports, inputs, strict=True)), weights=own)
        return [value.fake for value in self._converter.bind(call, results)]

    def _enter(self, node: fx.Node) -> None:
        runs = node.meta.get("nn_module_stack", {})
        paths = {key: path.removeprefix(ROOT).lstrip(".") for key, (path, _) in runs.items()}
        known = {key: path for key, path in paths.items() if path and path in self._modules}
        self._recording.stack = stack = tuple(
            [Run(key, path, _kind(self._modules[path])) for key, path in known.items()]
        )
        self._converter.in_training = (
            self._modules[stack[-1].path if stack else ""] in self._in_training
        )

    def _needs_unsaid(self) -> bool:
        """It may only have served a check, or a log."""
        read = self._recording.needed(map(self._converter.number, self._outputs))[1]
        return bool(self._unsaid & {_ANY, *read})

    def _check_state(self) -> None:
        """The only state that may change is that of a layer, which changes it in the same way."""
        with suppress(DeclinedError):
            calls = self._recording.needed(map(self._converter.number, self._outputs))[0]
            kept = {
                w.source
                for _, call in calls
                if call.inputs
                for w in call.weights.values()
                if w.buffer
            }
            for source, span in self._changes.items():
                if source not in kept:
                    self._missing.add_change(source, span)


@contextmanager
def _converting() -> Iterator[None]:
    # In inference mode a call such as `aten.linear` reaches the converter whole.
    with torch.inference_mode(), enable_python_dispatcher():
        try:
            yield
        except DeclinedError as caught:
            raise error(CODE, f"a network cannot give the module's outputs: {caught}") from None


def _has_unknown_size(result: object) -> bool:
    leaves = [leaf for leaf in tree_leaves(result) if isinstance(leaf, (Tensor, *SYMBOLIC))]
    return bool(free_unbacked_symbols(leaves))


def _on_tensors(node: fx.Node, args: Any, kwargs: Any, found: Mapping[fx.Node, Any]) -> Any:
    """The call, with a tensor in the place of each number that a network cannot compute."""
    pairs = zip(node.args, args, strict=True)
    given = [as_tensor(own, found) if is_beyond_sizes(arg) else arg for own, arg in pairs]
    return node.target.overloadpacket(*given, **kwargs)  # type: ignore[union-attr]


def _place(where: Any) -> str:
    frame = where.framework_loc
    if isinstance(frame, traceback.FrameSummary):
        return f'File "{frame.filename}", line {frame.lineno}, in {frame.name}'
    return str(frame)


def _kind(module: nn.Module) -> str:
    return torch.nn.utils.parametrize.type_before_parametrizations(module).__name__
