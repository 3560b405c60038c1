"""Collects the calls of a program, in the scopes of the modules that made them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import evolve
from torch import Tensor

from opspec.backend.importer.convert.sizes import SizeWriter
from opspec.backend.importer.program import Call, Scope, TensorType
from opspec.backend.importer.rules.proposal import DeclinedError
from opspec.base.dtypes import dtype_name


class Run(NamedTuple):
    """One run of a module. `key` tells it from the module's other runs."""

    key: str
    path: str
    kind: str


Stack = tuple[Run, ...]


class Recording:
    def __init__(self, sizes: SizeWriter) -> None:
        self.sizes = sizes
        self.stack: Stack = ()
        self.calls: list[tuple[Stack, Call]] = []
        self.makers: dict[int | None, tuple[Stack, Call]] = {}  # by tensor
        self._fakes: list[Tensor] = []

    def tensor(self, fake: Tensor) -> int:
        self._fakes.append(fake)
        return len(self._fakes) - 1

    def add(self, call: Call) -> None:
        self.calls.append((self.stack, call))
        self.makers.update(dict.fromkeys(call.outputs, self.calls[-1]))

    def fake(self, number: int) -> Tensor:
        return self._fakes[number]

    def needed(self, outputs: Iterable[int]) -> tuple[list[tuple[Stack, Call]], set[int]]:
        """The calls that reach the outputs, and the tensors that they read or are."""
        wanted, kept = set(outputs), []
        for stack, call in reversed(self.calls):
            if wanted.intersection(call.outputs):
                kept.append((stack, call))
                wanted.update(number for _, number in call.inputs)
        return kept[::-1], wanted

    def types(self, calls: Iterable[Call]) -> Mapping[int, TensorType]:
        return {number: self._type(self._fakes[number]) for c in calls for number in c.outputs}

    def _type(self, fake: Tensor) -> TensorType:
        try:
            shape = tuple(map(self.sizes.size, fake.shape))
        except DeclinedError:
            shape = None
        return TensorType(shape, fake.ndim, dtype_name(fake.dtype))  # type: ignore[arg-type]


def scopes(calls: Sequence[tuple[Stack, Call]], depth: int = 0) -> Iterator[Call | Scope]:
    for runs, group in itertools.groupby(calls, lambda pair: pair[0][depth : depth + 1]):
        if not runs:
            yield from (call for _, call in group)
            continue
        items = tuple(scopes(list(group), depth + 1))
        if len(items) == 1 and isinstance(items[0], Call) and items[0].path is None:
            items = (evolve(items[0], path=runs[0].path),)
        yield Scope(runs[0].kind, runs[0].path, items)
