"""A whole resolved network: its graph, under its contract."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from attrs import frozen

from opspec.base.diagnostics import Diagnostic, Span
from opspec.base.lazy import lazy
from opspec.ir.graph import Graph, TensorType, total_macs
from opspec.ir.nodes import Node, PlainShape, nodes_of, walk
from opspec.ir.weights import Weights, count_parameters
from opspec.symbolic.condition import Condition
from opspec.symbolic.show import plain, show
from opspec.symbolic.size import Atom, Dim, Symbol, from_data, leaves, substitute

_Formula = TypeVar("_Formula", Dim, Dim | None)


def names_batch(name: str | None) -> bool:
    return (name or "").lower() in ("b", "batch", "batch_size")


class Input(NamedTuple):
    """A port of the contract. `axis_names` has the name that stands alone on each axis, if any."""

    span: Span | None
    axis_names: tuple[str | None, ...]


class Requirement(NamedTuple):
    """A condition on run-time sizes, and the first call that needs it, if that is known."""

    condition: Condition
    span: Span | None

    def __str__(self) -> str:
        return show(self.condition)


@frozen(slots=False, eq=False, repr=False)
class ResolvedNetwork:
    """`sizes` names the run-time sizes. `constants` has the text's top-level whole numbers."""

    graph: Graph
    dtype: str
    ports: MappingProxyType[str, Input]
    sizes: tuple[str, ...]
    requirements: tuple[Requirement, ...]
    constants: MappingProxyType[str, int]

    @lazy
    def nodes(self) -> tuple[Node, ...]:
        """The top-level nodes, in order."""
        return nodes_of(self.graph)

    def walk(self) -> Iterator[Node]:
        """Every node at any depth, each before its children."""
        return walk(self.nodes)

    @property
    def input_types(self) -> dict[str, TensorType]:
        return self._types(self.graph.inputs)

    @property
    def optional_inputs(self) -> list[str]:
        """The inputs that a call of the model may leave out."""
        return [name for name, tensor in self.graph.inputs.items() if tensor in self.graph.optional]

    @property
    def output_types(self) -> dict[str, TensorType]:
        return self._types(self.graph.outputs)

    @property
    def input_shapes(self) -> dict[str, PlainShape]:
        """Each input's shape. A run-time size is given as the text of its formula."""
        return {name: plain(shape) for name, (shape, _) in self.input_types.items()}

    @property
    def output_shapes(self) -> dict[str, PlainShape]:
        return {name: plain(shape) for name, (shape, _) in self.output_types.items()}

    @property
    def input_dtypes(self) -> dict[str, str]:
        return {name: dtype for name, (_, dtype) in self.input_types.items()}

    @property
    def output_dtypes(self) -> dict[str, str]:
        return {name: dtype for name, (_, dtype) in self.output_types.items()}

    @property
    def size_axes(self) -> dict[str, tuple[str, int]]:
        """The input, and the axis of it, from which each run-time size is read."""
        axes: dict[str, tuple[str, int]] = {}
        for port, (_, names) in self.ports.items():
            for axis, name in enumerate(names):
                if name and name in self.sizes:
                    axes.setdefault(name, (port, axis))
        return axes

    @property
    def leading_name(self) -> str | None:
        """The name on the first axis of the first input, even if it has been given a value."""
        names = next((port.axis_names for port in self.ports.values()), ())
        return names[0] if names else None

    @lazy
    def batch(self) -> str | None:
        """That name, if it is a run-time size and one of the batch's. Costs count it as 1."""
        name = self.leading_name
        return name if name in self.sizes and names_batch(name) else None

    @property
    def conditions(self) -> tuple[str, ...]:
        """What the run-time sizes must meet. A model checks these on entry."""
        return tuple(map(str, self.requirements))

    @property
    def weights(self) -> Weights:
        """Every parameter and buffer, by its `state_dict` key."""
        return self.graph.weights

    @property
    def parameters(self) -> int:
        """The number of parameters, tied ones once."""
        return count_parameters(self.weights.values())

    @property
    def macs_formula(self) -> Dim | None:
        return total_macs(self.graph.instances())

    @property
    def macs(self) -> int | None:
        """Multiply-adds for a batch of one; `None` if a spec or a run-time size leaves it open."""
        macs = self.for_one(self.macs_formula)
        return macs if isinstance(macs, int) else None

    def for_one(self, formula: _Formula) -> _Formula:
        """A formula's value for a batch of one. A size that depends on data is at its bound."""
        value: _Formula = substitute(self.at_most(formula), self._one)
        return value

    def at_most(self, formula: _Formula) -> _Formula:
        while any(symbol in self.bounds for symbol in from_data(formula)):
            formula = substitute(formula, self.bounds)
        return formula

    @lazy
    def bounds(self) -> Mapping[Atom, Dim]:
        """The greatest value of each size that depends on data."""
        found = [node.instance.bounds for node in self.walk() if node.instance]
        return MappingProxyType({symbol: most for own in found for symbol, most in own.items()})

    @lazy
    def may_be_zero(self) -> frozenset[str]:
        """The run-time sizes that may be 0."""
        shapes = tuple([shape for shape, _ in self.input_types.values()])
        return frozenset([s.name for s in leaves(shapes) if isinstance(s, Symbol) and not s.low])

    @lazy
    def _one(self) -> Mapping[Atom, Dim]:
        return {Symbol(self.batch, low=low): 1 for low in (0, 1)} if self.batch else {}

    def _types(self, tensors: Mapping[str, int]) -> dict[str, TensorType]:
        types = self.graph.types
        return {name: types[tensor] for name, tensor in tensors.items() if tensor in types}


@frozen(slots=False, eq=False, repr=False)
class Analysis(ResolvedNetwork):
    """As much of a network as could be resolved, and what is wrong with the rest."""

    diagnostics: tuple[Diagnostic, ...]
