"""A call with every size known, and a graph of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from attrs import define, field, frozen

from opspec.frontend.graph import Graph, Initializer
from opspec.spec.evaluate.evaluator import OpEvaluator
from opspec.spec.op import Op
from opspec.symbolic.scope import Need
from opspec.symbolic.size import Dim, Shape

# A tensor's shape and dtype.
Type: TypeAlias = tuple[Shape, str]


@frozen
class Weight:
    """A parameter or a buffer. `tied_to` is the key of the weight whose tensor it shares."""

    shape: tuple[int, ...]
    dtype: str
    buffer: bool = False
    trainable: bool = True
    init: Initializer | None = None
    tied_to: str | None = None
    norm: bool = False
    former_keys: tuple[str, ...] = ()  # what earlier versions of its op called it


@define(eq=False)
class Step:
    """What one (op, arguments, input types) comes to. Equal calls share one step.

    In a pending call's step, types hold unknowns, and `solved` those that the call itself made.
    """

    op: Op
    given_args: tuple[Any, ...]
    ports: tuple[str, ...]
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    compute: str
    _sizes: dict[str, Any] | None
    solved: Mapping[str, Any]
    conditions: list[Need]
    body: Solution | None = None
    weights: dict[str, Weight] | None = None
    macs: Dim | None = None
    _env: dict[str, Any] | None = None

    @property
    def sizes(self) -> dict[str, Any]:
        """The values that shapes need. A shortcut leaves them until they are asked for."""
        if self._sizes is None:
            shapes = [shape for shape, _ in self.inputs]
            program = OpEvaluator.of(self.op)
            self._sizes = program.evaluate(self.given_args, self.ports, shapes, 0, self.solved).env
        return self._sizes

    @property
    def env(self) -> dict[str, Any]:
        """The value of every name in the spec."""
        if self._env is None:
            self._env = OpEvaluator.of(self.op).name_the_rest(self.sizes)
        return self._env

    @property
    def args(self) -> dict[str, Any]:
        """The arguments, with inferred and derived ones filled in."""
        return {name: self.sizes[name] for name in self.op.names}


# Reads the weights of a step whose spec declares none, by building it on the meta device.
Measure: TypeAlias = Callable[[Step], dict[str, Weight]]


@define(eq=False)
class Solution:
    """A solved graph: a step for each call, and a type for each tensor."""

    graph: Graph
    steps: list[Step]
    types: list[Type]
    conditions: list[Need] = field(factory=list)
    weights: dict[str, Weight] | None = None
