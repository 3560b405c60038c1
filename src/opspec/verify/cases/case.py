"""One call of one op, with numbers for all its sizes: the unit that every check works on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve, field, frozen

from opspec.api import resolve
from opspec.backend.model.samples import fix
from opspec.base.diagnostics import Error
from opspec.base.dtypes import COMPLEX, COMPUTE, in_plan
from opspec.ir.graph import Instance
from opspec.plan.plan import Plan
from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.op import Op
from opspec.spec.registry import registry_of
from opspec.symbolic.show import plain
from opspec.symbolic.size import Shape
from opspec.verify.failure import from_error


@frozen
class Case:
    """`args` holds the arguments that the call gives. `ports`, `shapes` and `dtypes` have an entry
    for each input tensor. `outputs`, if set, goes into the contract, and `run_time` names the
    sizes that the contract leaves open, by their value.
    """

    op: Op
    args: Mapping[str, Any]
    ports: tuple[str, ...]
    shapes: tuple[tuple[Any, ...], ...]  # numbers, but for the sizes being drawn or hidden
    dtypes: tuple[str, ...]
    outputs: tuple[Shape, ...] | None = None
    run_time: Mapping[int, str] = field(factory=dict)

    @staticmethod
    def of(instance: Instance, sizes: Mapping[str, int]) -> Case:
        """A call in some network, taken out on its own."""
        op = instance.op
        given = zip(op.names, instance.given_args, op.defaults, strict=True)
        args = {
            name: plain(fix(value, sizes)) for name, value, default in given if value != default
        }
        args |= {n: plain(fix(v, sizes)) for n, v in instance.inferred.items() if n in op.names}
        args |= {n: dict(v) for n, v in args.items() if op.spec.args[n].type == "sizes"}
        known = (*op.names, *op.data_sizes)
        free = not op.blocks and any(name not in known for name in instance.inferred)
        words = {instance.compute: COMPUTE}
        if COMPLEX in op.input_dtypes.values():
            words[in_plan(COMPLEX, instance.compute)] = COMPLEX
        return Case(
            op,
            args,
            instance.ports,
            tuple([tuple(fix(shape, sizes)) for shape, _ in instance.inputs]),
            tuple([words.get(dtype, dtype) for _, dtype in instance.inputs]),
            tuple([tuple(fix(shape, sizes)) for shape, _ in instance.outputs]) if free else None,
        )

    @property
    def values(self) -> tuple[object, ...]:
        """All the arguments, validated and in the op's order. May raise `ArgumentError`."""
        op = self.op
        rows = zip(op.names, op.validators, op.defaults, strict=True)
        return tuple([check(self.args[n]) if n in self.args else d for n, check, d in rows])

    @property
    def sizes(self) -> dict[str, int]:
        return {name: size for size, name in self.run_time.items()}

    @property
    def text(self) -> str:
        """The network."""
        inputs = self.op.tensor_names(self.ports)
        ports = self.op.output_ports(self.values)
        outputs = [f"{n}_out" if n in inputs else n for n in self.op.tensor_names(ports)]
        left = [
            name + self._pattern(shape, self.run_time) + ("" if dtype == COMPUTE else f":{dtype}")
            for name, shape, dtype in zip(inputs, self.shapes, self.dtypes, strict=True)
        ]
        right = [
            name + (self._pattern(self.outputs[index], {}) if self.outputs else "")
            for index, name in enumerate(outputs)
        ]
        words = self._tensors(inputs)
        for name, value in self.args.items():
            keywords = value if isinstance(value, dict) else {name: value}
            words += [f"{keyword}={given!r}" for keyword, given in keywords.items()]
        call = f"{self.op.name}({', '.join(words)})"
        if len(ports) > 1 or any(port.variadic for port in self.op.spec.shape.outputs):
            comma = "," if len(ports) == 1 else ""
            call = f"{', '.join(outputs)}{comma} = {call}"
        return f"{', '.join(left)} -> {', '.join(right)}\n{call}\n"

    def _tensors(self, names: list[str]) -> list[str]:
        """By position until an optional port is left out, and by keyword from there on."""
        ports = self.op.spec.shape.inputs
        words, skipped = [], False
        for port in ports:
            own = [name for name, p in zip(names, self.ports, strict=True) if p == port.name]
            skipped = skipped or not own
            if own and skipped:
                joined = ", ".join(own)
                words.append(
                    f"{port.name}=[{joined}]" if port.variadic else f"{port.name}={joined}"
                )
            else:
                words += own
        return words

    @staticmethod
    def _pattern(shape: tuple[Any, ...], names: Mapping[int, str]) -> str:
        return f"[{', '.join(names.get(n, str(n)) if type(n) is int else '?' for n in shape)}]"

    def resolve(self, dtype: str = "float32") -> Plan:
        return resolve(self.text, dtype=dtype, registry=registry_of(self.op))

    def evaluate(self, extension: int = 0) -> Evaluation:
        """The relations on these sizes, with no solver. `extension` is an open pack's length."""
        try:
            return evaluator_of(self.op).evaluate(
                self.values, self.ports, self.shapes, extension=extension
            )
        except Error as caught:
            what = "its relations fail"
            failure = from_error("relations", self.op.spec, ("relations",), what, caught)
            failure.network = self.text
            raise failure from None

    @property
    def is_refused(self) -> bool:
        ev = self.evaluate()
        return bool(ev.rank_error or ev.broken)

    def with_axis(self, position: int, axis: int, size: int | None) -> Case:
        old = self.shapes[position]
        return self.with_shape(position, (*old[:axis], size, *old[axis + 1 :]))

    def with_shape(self, position: int, shape: tuple[int | None, ...]) -> Case:
        return evolve(self, shapes=(*self.shapes[:position], shape, *self.shapes[position + 1 :]))

    def with_argument(self, name: str, value: object) -> Case:
        return evolve(self, args={**self.args, name: value})

    def with_item(self, name: str, place: int, value: int | None) -> Case:
        old = self.args[name]
        return self.with_argument(name, (*old[:place], value, *old[place + 1 :]))
