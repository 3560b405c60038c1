"""A resolved network, with what it was resolved from and what can be done with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Protocol

from attrs import evolve, frozen

from opspec.base.diagnostics import Error, error
from opspec.explain.analysis import Question, analyze
from opspec.frontend.imports.library import Library
from opspec.frontend.source import Source
from opspec.frontend.values import Reading
from opspec.ir.graph import Instance
from opspec.ir.network import ResolvedNetwork, names_batch
from opspec.ir.weights import Weights
from opspec.plan.request import Request, fix_sizes
from opspec.report.table import shape_html, shape_table
from opspec.spec.format.arguments import whole_number
from opspec.spec.registry import Registry, builtin_registry

if TYPE_CHECKING:
    import torch

    from opspec.explain.inferred import Inference
    from opspec.report.steps import StepCosts
    from opspec.report.summary import Summary


class Backend(Protocol):
    """What a plan needs from torch. It is loaded only when one of these is called."""

    def build(
        self, plan: Plan, device: torch.types.Device, seed: int | None
    ) -> torch.nn.Module: ...

    def measure(self, instance: Instance) -> Weights: ...


@frozen(slots=False, eq=False, repr=False)
class Plan(ResolvedNetwork):
    """A network with every size worked out. `opspec.resolve` makes one."""

    request: Request
    registry: Registry
    _backend: Callable[[], Backend]

    @property
    def source(self) -> str:
        """The network's text."""
        return self.request.text

    @property
    def zoo(self) -> str | None:
        """The name of the zoo network that it is."""
        return self.request.zoo

    @property
    def imports(self) -> Mapping[str, str]:
        """The text of each file that it imports, by a path such as `parts` or `zoo/unet`."""
        return MappingProxyType(self.request.imports or {})

    def at(self, /, **sizes: int) -> Plan:
        """The same network with some run-time sizes fixed, as in `plan.at(T=128)`."""
        return resolved(fix_sizes(self.request, sizes), self.registry, self._backend)

    def without(self, *optional: str) -> Plan:
        """The same network for callers that never give these optional inputs."""
        if others := [name for name in optional if name not in self.optional_inputs]:
            raise error("E_ARGUMENT", f"`{others[0]}` is not an optional input of the network")
        shape = self.request.shape
        inputs = tuple(port for port in shape.inputs if port.name not in optional)
        request = evolve(self.request, shape=evolve(shape, inputs=inputs))
        return resolved(request, self.registry, self._backend)

    def explain(self) -> list[Inference]:
        """Each inferred argument, with the lines that determined it."""
        from opspec.explain.inferred import inferences

        # The IR keeps answers and not their reasons, so the network is solved again.
        asked = question(self.request, self.registry, self._backend)
        return list(inferences(asked.solve(asked.draft())[0].solver))

    def summary(
        self, depth: int = 2, *, batch: int | None = None, fold: bool = False, **sizes: int
    ) -> Summary:
        """The layers to `depth` levels, with parameters, multiply-adds and memory.

        `batch` sets the first axis of the first input, which otherwise counts as 1 only if it is
        named `B`, `batch` or `batch_size`. `sizes` fix run-time sizes, as in `T=128`. `fold` shows
        a run of equal layers once.
        """
        from opspec.report.summary import Summary

        if batch is not None:
            name = self.leading_name
            if name is None or name not in self.sizes or name in sizes:
                message = "`batch` has nothing to set: the first input's first axis is fixed"
                raise error("E_ARGUMENT", message)
            batch = sizes[name] = whole_number("batch", batch)
        plan = self.at(**sizes) if sizes else self
        return Summary(plan, whole_number("depth", depth), fold, batch, plan._step_costs())

    def _step_costs(self) -> StepCosts | None:
        """Steps need a length that is open, so one that has been fixed is opened again."""
        fixed, plan = self.request.fixed, self
        kept = {name: size for name, size in fixed.items() if names_batch(name)}
        try:
            if kept != fixed:
                plan = resolved(evolve(self.request, fixed=kept), self.registry, self._backend)
        except Error:
            return None
        if set(plan.sizes) <= {plan.batch}:
            return None  # before the import, which is a tenth of a short command
        from opspec.report.steps import step_costs

        return step_costs(plan, fixed)

    def to_json(self) -> str:
        """The plan as JSON, from which it can be resolved again."""
        from opspec.plan.storage import to_json

        return to_json(self.request, self.graph)

    def sibling(self, text: str) -> Plan:
        """The plan in some JSON, with the ops that this one could use."""
        return from_json(text, self.registry, self._backend)

    def build(self, device: torch.types.Device = None, seed: int | None = None) -> torch.nn.Module:
        """A new model. With `seed`, its weights are the same every time and on every device."""
        return self._backend().build(self, device, seed)

    def __eq__(self, other: object) -> bool:
        """Whether they have one structure, whatever their texts."""
        from opspec.report.diff import Diff

        return self is other or not Diff(self, other) if isinstance(other, Plan) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.dtype, *self.input_types.values(), *self.output_types.values()))

    def __repr__(self) -> str:
        return shape_table(self)

    def _repr_html_(self) -> str:
        return shape_html(self)

    def __deepcopy__(self, memo: object) -> Plan:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return resolved, (self.request, self.registry, self._backend)


def question(
    request: Request,
    registry: Registry,
    backend: Callable[[], Backend],
    source: Source | None = None,
) -> Question:
    """`source` is the request's text, where that is already parsed."""
    ops = builtin_registry() if request.zoo else registry
    return Question(
        source or Source(request.text, request.file),
        request.shape,
        request.stored.catalog(registry) if request.stored else ops,
        request.dtype,
        {**request.constants, **request.fixed},
        lambda instance: backend().measure(instance),
        Reading(
            Library(request.file, request.imports),
            request.stored is not None,
            request.is_first_language,
        ),
    )


def resolved(
    request: Request,
    registry: Registry,
    backend: Callable[[], Backend],
    source: Source | None = None,
) -> Plan:
    """The plan, or an `Error` with every diagnostic."""
    asked = question(request, registry, backend, source)
    found = analyze(asked)
    if found.diagnostics:
        raise Error(*found.diagnostics)
    assert asked.reading.library
    request = evolve(request, imports=asked.reading.library.texts)
    ports, constants = found.ports, found.constants
    network = found.graph, found.dtype, ports, found.sizes, found.requirements, constants
    return Plan(*network, request, registry, backend)


def from_json(text: str, registry: Registry, backend: Callable[[], Backend]) -> Plan:
    """The plan that `to_json` wrote. Its ops come from `registry` alone."""
    from opspec.plan.storage import check_listed, read_request

    request, source = read_request(text)
    plan = resolved(request, registry, backend, source)
    check_listed(request, plan.graph)
    return plan
