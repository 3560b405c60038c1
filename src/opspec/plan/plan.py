"""A resolved network."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from attrs import evolve

from opspec.diagnostics import did_you_mean, error, listing
from opspec.expr.show import plain
from opspec.expr.size import Dim, Symbol, leaves, substitute
from opspec.language.source import Source
from opspec.plan.nodes import Node, PlainShape, count_parameters, nodes_of
from opspec.plan.request import Request
from opspec.plan.table import shape_table
from opspec.solve.blame import Inference, inferences
from opspec.solve.contract import run_time_names
from opspec.solve.network import solve_network
from opspec.solve.step import Step, Type, Weight
from opspec.solve.weights import solution_weights, total_macs
from opspec.spec.arguments import brief
from opspec.spec.registry import Registry

if TYPE_CHECKING:
    import torch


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
        self.dtype = request.dtype
        self.attempt = solve_network(
            source or Source(request.text, request.file),
            request.shape,
            registry,
            request.dtype,
            request.constants,
            request.fixed,
            self._measure,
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
        return tuple(n for n in run_time_names(self.request.shape) if n not in self.request.fixed)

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
    def weights(self) -> dict[str, Weight]:
        """Every parameter and buffer, by its `state_dict` key."""
        return solution_weights(self.solution, self._measure)

    @property
    def parameters(self) -> int:
        """The number of parameters, tied ones once."""
        return count_parameters(self.weights.values())

    @property
    def macs(self) -> int | None:
        """Multiply-adds for a batch of one; `None` if a spec or a run-time size leaves it open."""
        macs = self.for_one(total_macs(self.solution.steps))
        return macs if isinstance(macs, int) else None

    def for_one(self, formula: Dim | None) -> Dim | None:
        """A formula's value for a batch of one."""
        batch = self.batch
        ones = {
            s: 1
            for s in leaves(formula)
            if isinstance(s, Symbol) and s.name == batch and s.step == 1
        }
        return substitute(formula, dict(ones.items()))  # type: ignore[no-any-return]

    def at(self, **sizes: int) -> Plan:
        """The same network with some run-time sizes fixed, as in `plan.at(T=128)`."""
        for name, value in sizes.items():
            if name not in self.sizes:
                known = (
                    f"its run-time sizes are {listing(self.sizes)}" if self.sizes else "it has none"
                )
                helps = did_you_mean(name, self.sizes) or (known,)
                raise error("E_NAME", f"the network has no run-time size `{name}`", None, *helps)
            if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
                raise error(
                    "E_ARGUMENT", f"`{name}` must be a whole number from 1 up, not {brief(value)}"
                )
        fixed = {**self.request.fixed, **{name: operator.index(n) for name, n in sizes.items()}}
        request = evolve(self.request, fixed=fixed)
        return Plan(request, self.registry, self._runtime, self.solution.graph.source)

    def explain(self) -> list[Inference]:
        """Each inferred argument, with the lines that determined it."""
        return list(inferences(self.attempt.solver))

    def build(self, device: Any = None, seed: int | None = None) -> torch.nn.Module:
        """A new model. With `seed`, its weights are the same every time and on every device."""
        return self._runtime().build(self, device, seed)

    def _measure(self, step: Step) -> dict[str, Weight]:
        return self._runtime().measure(step)

    def __str__(self) -> str:
        return shape_table(self)

    def __repr__(self) -> str:
        return str(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Plan:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.request, self.registry, self._runtime)
