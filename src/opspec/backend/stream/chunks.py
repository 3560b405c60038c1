"""Holds a session's inputs to the contract, and its length so far to the network's conditions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opspec.backend.model import refusal
from opspec.backend.stream.steps import Steps
from opspec.base.diagnostics import Diagnostic, Error, did_you_mean, error, listing
from opspec.ir.network import Requirement
from opspec.symbolic.condition import Comparison, Condition
from opspec.symbolic.show import as_python, show
from opspec.symbolic.size import Shape

_ENDLESS = 2**40
RESET = "call reset() to start another sequence"
UNCHANGED = f"the session is as it was before this chunk; {RESET}"


def named_inputs(
    steps: Steps, chunks: Sequence[str], values: Sequence[object], named: Mapping[str, object]
) -> dict[str, Any]:
    """Values go by position to the contract's inputs, or else to those that are `chunks` alone."""
    types = steps.plan.input_types
    if unknown := [name for name in named if name not in types]:
        helps = did_you_mean(unknown[0], types, f"it has {listing(f'`{n}`' for n in types)}")
        raise error("E_RUNTIME", f"the model has no input `{unknown[0]}`", None, *helps)
    needed = set(chunks).difference(steps.plan.optional_inputs, named)
    orders = [list(types), [name for name in chunks if name not in named]]
    ways = [
        dict(zip(order, values, strict=False))
        for order in orders
        if len(values) <= len(order) and named.keys().isdisjoint(order[: len(values)])
    ]
    if ways[1:] and ways[0].keys() == ways[1].keys():
        ways.pop()
    if not ways:
        message = f"got too many inputs, or one twice: the model takes {listing(types)}"
        raise error("E_RUNTIME", message)

    def misfits(way: Mapping[str, object]) -> tuple[bool, int]:
        given = [(name, value) for name, value in way.items() if value is not None]
        wrong = [name for name, value in given if refusal.wrong_kind(steps.network, name, value)]
        return not needed <= way.keys(), len(wrong)

    found = {**(min(ways, key=misfits) if ways[1:] else ways[0]), **named}
    return {name: found[name] for name in types if found.get(name) is not None}


class Contract:
    """What the first inputs of a sequence have settled: which are given, and their other sizes."""

    def __init__(self, steps: Steps, inputs: Mapping[str, Tensor]) -> None:
        self.steps, plan = steps, steps.plan
        if missing := [n for n in plan.input_types if n not in (*inputs, *plan.optional_inputs)]:
            raise Error(
                refusal.about_input(plan, missing[0], f"the input `{missing[0]}` is missing")
            )
        self._check_kinds(inputs)
        self.given = frozenset(inputs)
        self.schedule = schedule = steps.schedule(self.given)
        self.timings = {n: t for n, own in schedule.chunks.items() if (t := schedule.timing(own))}
        self.sizes: dict[str, int] = {}
        for name, tensor in inputs.items():
            for size, value in zip(plan.ports[name].axis_names, tensor.shape, strict=False):
                if size in plan.sizes and size != steps.along:
                    self.sizes.setdefault(size, value)
        self._check_shapes({n: x for n, x in inputs.items() if n not in self.timings}, 0, 0)
        self.context = {n: x.detach().clone() for n, x in inputs.items() if n not in self.timings}
        self._limits: list[tuple[Requirement, Callable[[int], bool]]] = []
        self._waits: list[Callable[[int], bool]] = []
        for entry in plan.requirements:
            if refusal.is_known(entry.condition, {**self.sizes, steps.along: 1}):
                self._sort(entry)
        self._accepted: object = None

    def length_of(self, inputs: Mapping[str, Tensor], position: int) -> int:
        """That of the chunks, once they are seen to go on from `position`."""
        signature = [(n, x.shape, x.dtype) for n, x in inputs.items() if isinstance(x, Tensor)]
        if signature != self._accepted or len(signature) != len(inputs):
            self._check_names(inputs)
            self._check_kinds(inputs)
        name, timing = next(iter(self.timings.items()))
        length = inputs[name].shape[timing.axis]
        if signature != self._accepted or any(t.columns for t in self.timings.values()):
            self._check_shapes(inputs, length, position + length)
            self._accepted = signature
        for name in self.context.keys() & inputs.keys():
            if not torch.allclose(inputs[name], self.context[name], 0, 0, equal_nan=True):
                message = f"the input `{name}` differs from the one that the sequence began with"
                raise Error(refusal.about_input(self.steps.plan, name, message, (RESET,)))
        for entry, holds in self._limits:
            if not holds(position + length):
                raise Error(self._past_limit(entry, position, length))
        return length

    def longest_valid(self, done: int, total: int) -> int:
        """The greatest length up to `total` that the whole pass takes, or else `done`."""
        if not self._waits:
            return total
        lengths = range(total, done, -1)
        return next((n for n in lengths if all(holds(n) for holds in self._waits)), done)

    def shape_of(self, shape: Shape, length: int) -> list[int]:
        has_time = self.schedule.has_time
        return [length if has_time(size) else self._function(size)(0) for size in shape]

    def _function(self, formula: object) -> Callable[[int], Any]:
        code = {name: str(size) for name, size in self.sizes.items()} | {self.steps.along: "n"}
        if isinstance(formula, int):
            return lambda _: formula
        function: Callable[[int], Any] = eval(f"lambda n: {as_python(formula, code)}", {})
        return function

    def _sort(self, entry: Requirement) -> None:
        """A condition is met now or never, caps the length, or holds again for a greater one."""
        holds = self._function(entry.condition)
        if not self.schedule.has_time(entry.condition):
            if not holds(0):
                raise Error(refusal.broken(self.steps.plan, entry, self.sizes))
        elif _is_inequality(entry.condition) and not holds(_ENDLESS):
            self._limits.append((entry, holds))
        else:
            self._waits.append(holds)

    def _past_limit(self, entry: Requirement, position: int, length: int) -> Diagnostic:
        message = (
            f"the model needs {entry}, but {length} more after {position} positions "
            f"would make {self.steps.along} {position + length}"
        )
        span = entry.span or self.steps.plan.ports[next(iter(self.timings))].span
        return Diagnostic("E_RUNTIME", message, span, helps=(UNCHANGED,))

    def _check_names(self, inputs: Mapping[str, Tensor]) -> None:
        if name := next(iter([n for n in self.timings if n not in inputs]), None):
            message = f"the input `{name}` is missing: the sequence began with it"
        elif name := next(iter([n for n in inputs if n not in self.given]), None):
            message = f"the input `{name}` was not given when the sequence began"
        else:
            return
        helps = "give the same inputs with every chunk", RESET
        raise Error(refusal.about_input(self.steps.plan, name, message, helps))

    def _check_kinds(self, inputs: Mapping[str, Tensor]) -> None:
        network = self.steps.network
        if found := [d for n, x in inputs.items() if (d := refusal.wrong_kind(network, n, x))]:
            raise Error(*found)

    def _check_shapes(self, inputs: Mapping[str, Tensor], length: int, total: int) -> None:
        plan = self.steps.plan
        for name, tensor in inputs.items():
            shape, timing = plan.input_types[name][0], self.timings.get(name)
            wanted, helps = self.shape_of(shape, length), list[str]()
            if timing and timing.columns is not None:
                wanted[timing.columns] = total
                helps = ["give the chunk's rows, with a column for each position so far"]
            if wanted != list(tensor.shape):
                message = f"the input `{name}` is {list(tensor.shape)}, but must be {wanted} here"
                sizes = [f"{size} is {n}" for size, n in self.sizes.items()]
                helps += (
                    [f"it is {show(shape)}, and {listing(sizes)} in this sequence"] if sizes else []
                )
                raise Error(refusal.about_input(plan, name, message, tuple(helps)))


def _is_inequality(condition: Condition) -> bool:
    if isinstance(condition, Comparison):
        return condition.sign == ">="
    return all(map(_is_inequality, condition.parts))
