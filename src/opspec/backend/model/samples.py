"""Made-up inputs that a plan's model accepts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from opspec.backend.snippets import verify_code
from opspec.base.diagnostics import error, listing
from opspec.base.dtypes import COMPLEX_DTYPES, COMPUTE, PLAN_DTYPES
from opspec.ir.graph import Graph, Instance
from opspec.ir.nodes import nodes_of
from opspec.plan.plan import Plan
from opspec.symbolic.expression import namespace
from opspec.symbolic.search import UndecidedError, connected, solutions
from opspec.symbolic.show import plain, predicate, show
from opspec.symbolic.size import Atom, Dim, Symbol, leaves, substitute

_SOLUTIONS_TRIED = 256
_DEFAULT_BOUND = 10


def sample_sizes(plan: Plan) -> dict[str, int]:
    """Small values for the run-time sizes that meet the plan's conditions.

    Where the conditions allow, the values differ from each other and from 1, because tracing
    takes equal sizes for one size, and a 1 for a constant.
    """
    conditions = [entry.condition for entry in plan.requirements]
    shapes = tuple([shape for shape, _ in plan.input_types.values()])
    symbols = {leaf.name: leaf for leaf in leaves(shapes) if isinstance(leaf, Symbol)}
    # A size that is a known multiple stands in the shapes as one, so that condition is met.
    own = [c for c in conditions if leaves(c) <= set(symbols.values())]
    items: list[Any] = [*[symbols[name].size for name in plan.sizes if name in symbols], *own]
    sizes: dict[str, int] = {}
    for group in connected(items, leaves):
        members = [symbol for symbol in symbols.values() if symbol.size in group]
        members.sort(key=lambda symbol: plan.sizes.index(symbol.name))
        sizes |= _choose([item for item in group if item in own], members, set(sizes.values()))
    return {name: sizes[name] for name in plan.sizes}


def _choose(conditions: list[Any], symbols: list[Symbol], taken: set[int]) -> dict[str, int]:
    def scaled(values: tuple[int, ...]) -> list[int]:
        return [symbol.step * value for symbol, value in zip(symbols, values, strict=True)]

    def flaws(values: tuple[int, ...]) -> tuple[int, int]:
        return values.count(1) + 2 * values.count(0), len(values) - len(set(scaled(values)) - taken)

    holds = predicate(conditions, symbols)
    small = itertools.product(range(2, 4 + len(taken) + len(symbols)), repeat=len(symbols))
    best: tuple[int, ...] | None = None

    def candidates() -> Iterator[tuple[int, ...]]:
        yield from (values for values in itertools.islice(small, 4096) if holds(*values))
        # Small sizes that must be equal are so at any scale, and z3 takes seconds to find others.
        if best is None or len(set(best)) == len(best):
            with suppress(UndecidedError):
                yield from itertools.islice(solutions(conditions, symbols), _SOLUTIONS_TRIED)

    for values in candidates():
        best = min(best or values, values, key=flaws)
        if not any(flaws(best)):
            break
    if best is None:
        names = listing(symbol.name for symbol in symbols)
        message = f"found no values for {names} that meet the network's conditions"
        raise error("E_UNDECIDED", message, None, "write numbers for them in the contract")
    return {symbol.name: size for symbol, size in zip(symbols, scaled(best), strict=True)}


def fix(value: Any, sizes: Mapping[str, int]) -> Any:
    """A size, a shape or a condition, with numbers in place of the contract's run-time sizes."""
    values: dict[Atom, Dim] = {
        leaf: sizes[leaf.name] // leaf.step
        for leaf in leaves(value)
        if isinstance(leaf, Symbol) and not leaf.home
    }
    return substitute(value, values) if values else value


def sample_inputs(
    plan: Plan, sizes: Mapping[str, int] | None = None, device: Any = "cpu", seed: int = 0
) -> dict[str, Tensor]:
    """A random tensor for each input, in the contract's order: call `model(*inputs.values())`.

    Values keep to the `verify.samples` of the ports that they reach, and integers stay below every
    `below`. A padding mask keeps a prefix of each row, and `verify.inputs` has the last word.
    Run-time sizes that `sizes` leaves out come from `sample_sizes`.
    """
    sizes = dict(sizes or {})
    if not sizes.keys() >= set(plan.sizes):
        given = {name: size for name, size in sizes.items() if name in plan.sizes}
        sizes |= sample_sizes(plan.at(**given) if given else plan)
    generator = torch.Generator().manual_seed(seed)
    drawn = {}
    for tensor in plan.graph.inputs.values():
        shape, dtype = plan.graph.types[tensor]
        uses = list(_uses(plan.graph, tensor))
        drawn[tensor] = sample_tensor(fix(shape, sizes), dtype, uses, sizes, generator)
    made = _made_inputs(plan.graph, drawn, sizes, generator)
    return {name: made[tensor].to(device) for name, tensor in plan.graph.inputs.items()}


def _made_inputs(
    graph: Graph, drawn: dict[int, Tensor], sizes: Mapping[str, int], generator: torch.Generator
) -> dict[int, Tensor]:
    """`drawn`, by tensor, after the `verify.inputs` of the ports that they are given to."""
    for node in nodes_of(graph):
        given = dict(enumerate(node.call.inputs))
        own = {position: drawn[tensor] for position, tensor in given.items() if tensor in drawn}
        if own and node.body:
            inner = list(node.body.inputs.values())
            made = _made_inputs(node.body, {inner[p]: t for p, t in own.items()}, sizes, generator)
            own = {position: made[inner[position]] for position in own}
        if own and node.instance and node.instance.op.spec.verify.inputs:
            places = {n: place for n, place in node.port_positions.items() if n in own}
            made = _made_for(node.instance, {places[n]: own[n] for n in places}, sizes, generator)
            own |= {n: made[place] for n, place in places.items()}
        drawn = drawn | {given[position]: tensor for position, tensor in own.items()}
    return drawn


def _made_for(
    instance: Instance, own: dict[int, Tensor], sizes: Mapping[str, int], generator: torch.Generator
) -> dict[int, Tensor]:
    """Inputs of one call, by position. Those that the network computes are drawn, to be read."""
    spec = instance.op.spec
    tensors = [
        own[position]
        if position in own
        else sample_tensor(fix(shape, sizes), dtype, [(instance, port)], sizes, generator)
        for position, (port, (shape, dtype)) in enumerate(
            zip(instance.ports, instance.inputs, strict=True)
        )
    ]
    scope = {name: plain(fix(value, sizes)) for name, value in instance.values.items()}
    scope[COMPUTE] = getattr(torch, instance.compute)
    for port, code in spec.verify.inputs.items():
        positions = [n for n, name in enumerate(instance.ports) if name == port]
        if not positions:
            continue
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(generator.initial_seed())
            result = verify_code(spec, code, scope | by_port(instance, tensors))
        made: list[Any] = list(result) if isinstance(result, tuple | list) else [result]
        wanted = [tuple(tensors[position].shape) for position in positions]
        if [isinstance(t, Tensor) and tuple(t.shape) for t in made] != wanted:
            message = f"{spec.name}: `inputs.{port}` must give {listing(map(show, wanted))}"
            raise error("E_SPEC", message, spec.find(code), "give a tensor of the input's shape")
        for position, tensor in zip(positions, made, strict=True):
            tensors[position] = tensor.to(tensors[position].dtype).contiguous()
    return {position: tensors[position] for position in own}


def by_port(
    instance: Instance, tensors: Sequence[Tensor]
) -> dict[str, Tensor | tuple[Tensor, ...] | None]:
    """A call's inputs as its spec's code sees them."""
    ports = {}
    for port in instance.op.spec.shape.inputs:
        pairs = zip(tensors, instance.ports, strict=True)
        own = tuple([tensor for tensor, name in pairs if name == port.name])
        ports[port.name] = own if port.variadic else own[0] if own else None
    return ports


def _uses(graph: Graph, tensor: int) -> Iterator[tuple[Instance, str]]:
    """Each port that a tensor reaches, directly or through ops that keep its dtype."""
    reached, dtype = {tensor}, graph.types[tensor][1]
    for node in nodes_of(graph):
        call = node.call
        for position in [i for i, given in enumerate(call.inputs) if given in reached]:
            if node.instance and position in (places := node.port_positions):
                yield node.instance, node.instance.ports[places[position]]
            if dtype not in (*PLAN_DTYPES, *COMPLEX_DTYPES):
                reached |= {made for made in call.outputs if graph.types[made][1] == dtype}
            if node.body:
                yield from _uses(node.body, list(node.body.inputs.values())[position])


def sample_tensor(
    shape: tuple[int, ...],
    dtype: str,
    uses: list[tuple[Instance, str]],
    sizes: Mapping[str, int],
    generator: torch.Generator,
) -> Tensor:
    """A tensor on the CPU that suits the ports in `uses`."""
    kind, drawn = getattr(torch, dtype), torch.empty(shape, dtype=torch.float32, device="cpu")
    span = next(
        (found for instance, port in uses if (found := instance.op.spec.verify.samples.get(port))),
        (),
    )
    if dtype in COMPLEX_DTYPES:
        parts = sample_tensor((*shape, 2), "float32", uses, sizes, generator)
        return torch.view_as_complex(parts).to(kind)
    if dtype in PLAN_DTYPES:
        if span:
            return drawn.uniform_(min(span), max(span), generator=generator).to(kind)
        return drawn.normal_(generator=generator).to(kind)
    if dtype == "bool":
        if shape and any(instance.op.spec.verify.padding_mask == port for instance, port in uses):
            last = torch.randint(shape[-1], (*shape[:-1], 1), generator=generator, device="cpu")
            return torch.arange(shape[-1], device="cpu") <= last
        return drawn.uniform_(generator=generator) < 0.5
    bounds = [
        fix(detail.below.evaluate(namespace(instance.values)), sizes)
        for instance, port in uses
        if (detail := instance.op.spec.ports.get(port)) and detail.below
    ]
    limits = torch.iinfo(kind)
    # Arithmetic on the way, as in `embedding(labels - 1)`, must not lead out of the bounds.
    numbers = [instance.given_args[index] for instance, _ in uses for index in instance.op.numbers]
    margin = sum(abs(number) for number in numbers if isinstance(number, int))
    margin = min(margin, (min(bounds, default=1) - 1) // 2)
    low, high = (margin, min(bounds) - margin) if bounds else (1, _DEFAULT_BOUND)
    if span:
        low, high = math.ceil(min(span)), math.floor(max(span)) + 1
    high = min(high, *bounds, limits.max + 1)
    low = min(max(low, 0 if bounds else limits.min), high - 1)
    return torch.randint(low, high, shape, generator=generator, device="cpu").to(kind)
