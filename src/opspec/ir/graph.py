"""Resolved graphs: their modules, the calls of those, and the ops with all their sizes.

Nothing here can change. A lazy property is only worked out late, and never differently.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from attrs import evolve, frozen

from opspec.base.diagnostics import Error, Span
from opspec.base.lazy import lazy
from opspec.frontend.calls.options import Options
from opspec.ir.weights import Holder, Weights, WeightTable, declared_weights, with_former_keys
from opspec.spec.evaluate.evaluator import computing, evaluator_of
from opspec.spec.evaluate.input_formulas import InputFormulas, input_formulas
from opspec.spec.format import python
from opspec.spec.op import Op
from opspec.symbolic.condition import Truth
from opspec.symbolic.expression import Expression, applies, namespace
from opspec.symbolic.scope import Need
from opspec.symbolic.size import Dim, Shape, Size, Symbol, from_data, leaves, minimum

# A tensor's shape and dtype.
TensorType: TypeAlias = tuple[Shape, str]
Values: TypeAlias = Mapping[str, object]


class UnbuiltError(Error):
    """From a `measure` that builds nothing, as an editor's does. Checks of weights are skipped."""


class Parts(NamedTuple):
    """How an instance finds what it is made of, when it is first asked."""

    expand: Callable[[Instance], Graph]
    # For a spec that declares no weights: reads them from a build on the meta device.
    measure: Callable[[Instance], Weights]


@frozen(slots=False, eq=False, repr=False)
class Instance:
    """An op with its arguments and input types, and so with every size. Equal calls share one.

    `ports` has the port of each input. `inferred` has the sizes that the inputs do not give.
    """

    op: Op
    given_args: tuple[object, ...]
    ports: tuple[str, ...]
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    compute: str
    sizes: MappingProxyType[str, object]  # only what shapes need: see `values`
    inferred: MappingProxyType[str, object]
    _parts: Parts
    maybe: frozenset[str] = frozenset()  # the ports that may be given `None` at run time
    _shared_formulas: InputFormulas | None = None  # where its module serves other shapes too

    @property
    def is_composite(self) -> bool:
        return self.op.spec.body is not None

    @property
    def output_ports(self) -> tuple[str, ...]:
        return self.op.output_ports(self.given_args)

    @property
    def args(self) -> dict[str, object]:
        """The arguments, with inferred and derived ones filled in."""
        return {name: self.sizes[name] for name in self.op.names}

    @lazy
    def values(self) -> Values:
        """The value of every name in the spec."""
        return MappingProxyType(evaluator_of(self.op).with_late_values(self.sizes))

    @property
    def bounds(self) -> dict[Symbol, Dim]:
        """The sizes that it gives which depend on data, each with its greatest value."""
        return {
            symbol: reduce(minimum, [most.evaluate(namespace(self.values)) for most in limits.most])
            for name, limits in self.op.data_sizes.items()
            for symbol in from_data(self.sizes[name])
        }

    @lazy
    def _formulas(self) -> InputFormulas:
        shapes = [shape for shape, _ in self.inputs]
        return self._shared_formulas or input_formulas(
            self.op, self.given_args, self.ports, shapes, self.inferred
        )

    @property
    def values_from_inputs(self) -> Values:
        """The same, with run-time sizes in terms of symbols such as `x.shape[1]`."""
        return MappingProxyType(self._formulas.values)

    @property
    def is_shared(self) -> bool:
        """Whether a size that is fixed here may be another in another call of its module."""
        return self._shared_formulas is not None

    @property
    def run_names(self) -> frozenset[str]:
        """The values that its `forward` reads."""
        forward = self.op.spec.torch and self.op.spec.torch.forward
        if not (forward and self.applies(forward.when)):
            return frozenset()
        return python.names(forward.code)[0] & self.op.value_names

    @lazy
    def outer_sizes(self) -> Mapping[str, Size]:
        """What `forward` takes after its tensors: run-time sizes that their shapes do not tell."""
        if not (self.is_shared or leaves((self.given_args, *self.inferred.values()))):
            return {}
        read = leaves(tuple(map(self._formulas.values.get, self.run_names)))
        return {s.name: size for s, size in self._formulas.outer.items() if s in read}

    def build_time_values(self) -> Iterator[tuple[str, object]]:
        """Each value that building its module depends on, after words for that."""
        op, values = self.op, self.values
        assert op.spec.torch
        snippets, env = list(python.snippets(op.spec.torch)), namespace(values)
        whens = {f"weight `{key}`": entry.when for key, entry in (op.spec.weights or {}).items()}
        whens |= {f"`{key[-1]}`": code.when for key, code in snippets}
        whens["`forward`"] = op.spec.torch.forward.when if op.spec.torch.forward else None
        for what, when in whens.items():
            if when:
                read = tuple([values.get(name) for name in sorted(when.names)])
                is_computable = when.names <= values.keys()  # one may read a name of `each`
                decider = applies(when, env) if is_computable else read
                yield f"whether its {what} applies would depend on", decider
        for key, weight in declared_weights(op, values, self.compute).items():
            yield f"its weight `{key}` would have the shape", weight.shape
        for _, code in snippets:
            if self.applies(code.when):
                for name in sorted(python.names(code.code)[0] & set(op.fixed_names)):
                    yield f"`{name}`, which its module is built with, would be", values.get(name)

    def applies(self, when: Expression | None) -> bool:
        """Whether an entry of the spec holds for it. Inference refuses one that it cannot tell."""
        return when is None or applies(when, namespace(self.values)) is not False

    @lazy
    def body(self) -> Graph | None:
        """A composite's parts."""
        return self._parts.expand(self) if self.is_composite else None

    def with_body(self, body: Graph) -> Instance:
        return evolve(self, parts=self._parts._replace(expand=lambda _: body))

    @lazy
    def weights(self) -> Weights:
        spec = self.op.spec
        table: Weights = {}
        if self.body:
            table = self.body.weights
        elif spec.weights is not None:
            table = declared_weights(self.op, self.values, self.compute)
        elif spec.torch and spec.torch.has_members:
            table = self._parts.measure(self)
        return MappingProxyType(with_former_keys(self.op, table))

    @lazy
    def macs(self) -> Dim | None:
        """`None` where the spec, or that of a part, does not say."""
        if self.body:
            return total_macs(self.body.instances())
        if formula := self.op.spec.macs:
            with computing(self.op, formula):
                if not isinstance(macs := formula.evaluate(namespace(self.values)), int | Size):
                    raise TypeError("it is not a whole number")
                return macs
        return None


class Module(NamedTuple):
    """A submodule, which holds weights. `kind` is the name of its op or of its `def` block."""

    name: str
    kind: str
    span: Span
    options: Options | None


class Iteration(NamedTuple):
    """One pass through a `for` loop of the text, counted from 0."""

    loop: Span
    number: int


class Block(NamedTuple):
    """What one call of a `def` block unfolds to, and the constants that it was given.

    For a whole network that was imported, `network` is its key, such as `zoo/unet`. A composite
    that takes a block is one too, with its `instance`; `parts` are the ops that its spec names.
    """

    graph: Graph
    args: Values
    network: str = ""
    instance: Instance | None = None
    parts: frozenset[Op] = frozenset()


class Check(NamedTuple):
    """What a call needs of sizes that depend on data. `words` says it with the sizes' names."""

    condition: Truth
    words: str


class Call(NamedTuple):
    """One use of a module. Tensors are numbers in its graph; `loops` is outermost first.

    `tie` is for a module that an earlier call made: its path in the network, or in the composite.
    `sizes` are the callee's `outer_sizes`, over axes of the `measured` tensors, as in `0.shape[2]`.
    The `checks` are over those axes too.
    """

    module: Module
    callee: Instance | Block
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    span: Span
    loops: tuple[Iteration, ...]
    tie: str = ""
    measured: tuple[int, ...] = ()
    sizes: tuple[Dim, ...] = ()
    checks: tuple[Check, ...] = ()


@frozen(slots=False, eq=False, repr=False)
class Graph:
    """The calls of a network, a block or a composite, in order. It numbers its own tensors.

    `names` has the variables that the text gives them. `needs` are what the calls require of
    run-time sizes. Beside diagnostics, calls and tensors that were not resolved are left out.
    The `optional` tensors may be `None` at run time.
    """

    inputs: MappingProxyType[str, int]
    outputs: MappingProxyType[str, int]
    calls: tuple[Call, ...]
    types: MappingProxyType[int, TensorType]
    names: MappingProxyType[int, str]
    needs: tuple[Need, ...]
    optional: frozenset[int]

    @staticmethod
    def of(
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        calls: Iterable[Call],
        types: Mapping[int, TensorType],
        names: Mapping[int, str],
        needs: Iterable[Need] = (),
        optional: Iterable[int] = (),
    ) -> Graph:
        ports = MappingProxyType(inputs), MappingProxyType(outputs)
        tensors = MappingProxyType(types), MappingProxyType(names)
        return Graph(*ports, tuple(calls), *tensors, tuple(needs), frozenset(optional))

    @property
    def modules(self) -> dict[str, Module]:
        return {call.module.name: call.module for call in self.calls if not call.tie}

    def skipped_without(self, call: Call) -> list[int]:
        """The optional tensors that an op's call needs. It gives `None` if one of them is."""
        if not (self.optional and isinstance(call.callee, Instance)):
            return []
        pairs = zip(call.callee.ports, call.inputs, strict=True)
        needed = [tensor for port, tensor in pairs if port not in call.callee.maybe]
        return [t for t in dict.fromkeys([*needed, *call.measured]) if t in self.optional]

    def instances(self) -> Iterator[Instance]:
        """That of each op call, through blocks but not into composites."""
        for call in self.calls:
            if isinstance(call.callee, Block):
                yield from call.callee.graph.instances()
            else:
                yield call.callee

    @lazy
    def weight_table(self) -> WeightTable:
        """A tie may reach out of a block, so this is for networks and composites."""
        return WeightTable(self._holders(""))

    @property
    def weights(self) -> Weights:
        return MappingProxyType(self.weight_table.weights)

    def _holders(self, prefix: str) -> Iterator[Holder]:
        for name, call in [(call.module.name, call) for call in self.calls if not call.tie]:
            if isinstance(call.callee, Block):
                yield from call.callee.graph._holders(f"{prefix}{name}.")
                yield Holder(prefix + name, call.module.options, {})
            else:
                yield Holder(prefix + name, call.module.options, call.callee.weights)


def total_macs(instances: Iterable[Instance]) -> Dim | None:
    total: Dim = 0
    for instance in instances:
        if instance.macs is None:
            return None
        total += instance.macs
    return total
