"""A resolved network."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from opspec.base.diagnostics import error
from opspec.explain.analysis import solve_network
from opspec.explain.blame import Inference, inferences
from opspec.frontend.source import Source
from opspec.ir.instance import Measure, Step, Type, Weight
from opspec.ir.nodes import Node, PlainShape, count_parameters, nodes_of
from opspec.ir.weights import solution_weights, total_macs
from opspec.plan.request import Request, fix_sizes, whole_number
from opspec.report.table import shape_html, shape_table
from opspec.spec.registry import Registry, builtin_registry
from opspec.symbolic.show import plain
from opspec.symbolic.size import Atom, Dim, Symbol, substitute

if TYPE_CHECKING:
    import torch

    from opspec.report.summary import Summary

_Formula = TypeVar("_Formula", Dim, Dim | None)


class Runtime(Protocol):
    """What a plan needs from torch. It is loaded only when one of these is called."""

    def build(self, plan: Plan, device: Any, seed: int | None) -> torch.nn.Module: ...

    def measure(self, step: Step) -> dict[str, Weight]: ...


class Plan:
    """A network with every size worked out. `opspec.resolve` makes one."""

    def __init__(
        self,
        request: Request,
        registry: Registry,
        runtime: Callable[[], Runtime],
        source: Source | None = None,
    ) -> None:
        self.request, self.registry, self._runtime = request, registry, runtime
        self.dtype, self.zoo = request.dtype, request.zoo
        # Not a method, which the solver would hold: a plan in a cycle waits for the collector.
        self._measure: Measure = lambda step: runtime().measure(step)
        self.attempt = solve_network(
            source or Source(request.text, request.file),
            request.shape,
            _ops_for(request, registry),
            request.dtype,
            request.constants,
            request.fixed,
            self._measure,
            request.stored is not None,
        )
        assert self.attempt.solution
        self.solution = self.attempt.solution

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The top-level nodes, in order."""
        return nodes_of(self.solution, self._measure, self.solution.graph.root)

    def walk(self) -> Iterator[Node]:
        """Every node at any depth, each before its children."""
        stack = list(self.nodes[::-1])
        while stack:
            yield (node := stack.pop())
            stack += node.children[::-1]

    @property
    def input_types(self) -> dict[str, Type]:
        return {name: self.solution.types[t] for name, t in self.solution.graph.root.inputs.items()}

    @property
    def output_types(self) -> dict[str, Type]:
        pairs = zip(self.request.shape.outputs, self.solution.graph.root.outputs, strict=True)
        return {port.name: self.solution.types[tensor] for port, tensor in pairs}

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
    def sizes(self) -> tuple[str, ...]:
        """The names of the run-time sizes."""
        return self.attempt.sizes

    @property
    def batch(self) -> str | None:
        """The run-time size on the first axis of the first input, which costs count as 1."""
        first = next(iter(self.input_shapes.values()))[:1]
        return str(first[0]) if first and first[0] in self.sizes else None

    @property
    def conditions(self) -> tuple[str, ...]:
        """What the run-time sizes must meet. A model checks these on entry."""
        return tuple(map(str, self.attempt.conditions))

    @property
    def weights(self) -> Mapping[str, Weight]:
        """Every parameter and buffer, by its `state_dict` key. It cannot be changed."""
        return MappingProxyType(solution_weights(self.solution, self._measure))

    @property
    def parameters(self) -> int:
        """The number of parameters, tied ones once."""
        return count_parameters(self.weights.values())

    @property
    def macs(self) -> int | None:
        """Multiply-adds for a batch of one; `None` if a spec or a run-time size leaves it open."""
        macs = self.for_one(total_macs(self.solution.steps))
        return macs if isinstance(macs, int) else None

    def for_one(self, formula: _Formula) -> _Formula:
        """A formula's value for a batch of one."""
        return substitute(formula, self._one)  # type: ignore[no-any-return]

    @cached_property
    def _one(self) -> dict[Atom, Dim]:
        return {Symbol(self.batch): 1} if self.batch else {}

    def at(self, /, **sizes: int) -> Plan:
        """The same network with some run-time sizes fixed, as in `plan.at(T=128)`."""
        request = fix_sizes(self.request, sizes)
        return Plan(request, self.registry, self._runtime, self.solution.graph.source)

    def explain(self) -> list[Inference]:
        """Each inferred argument, with the lines that determined it."""
        return list(inferences(self.attempt.solver))

    def summary(
        self, depth: int = 2, *, batch: int | None = None, fold: bool = False, **sizes: int
    ) -> Summary:
        """The layers to `depth` levels, with parameters, multiply-adds and memory.

        Costs are for a batch of one unless `batch` is given. `sizes` fix run-time sizes, as in
        `T=128`. `fold` shows a run of equal layers once.
        """
        from opspec.report.summary import Summary

        if batch is not None:
            if self.batch is None or self.batch in sizes:
                message = "`batch` has nothing to set: the first input's first axis is fixed"
                raise error("E_ARGUMENT", message)
            sizes[self.batch] = whole_number("batch", batch)
        plan = self.at(**sizes) if sizes else self
        return Summary(plan, whole_number("depth", depth), fold)

    def to_json(self) -> str:
        """The plan as JSON, from which it can be resolved again."""
        from opspec.plan.storage import to_json

        return to_json(self)

    def build(self, device: Any = None, seed: int | None = None) -> torch.nn.Module:
        """A new model. With `seed`, its weights are the same every time and on every device."""
        return self._runtime().build(self, device, seed)

    def __str__(self) -> str:
        return shape_table(self)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return shape_html(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Plan:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.request, self.registry, self._runtime)


def _ops_for(request: Request, registry: Registry) -> Registry:
    if request.stored:
        return request.stored.registry(registry)
    return builtin_registry() if request.zoo else registry
