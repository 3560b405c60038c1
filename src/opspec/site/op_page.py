"""What an op's page shows. Every figure on it comes from resolving the spec's examples."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from attrs import frozen

from opspec import api
from opspec.base.diagnostics import Diagnostic, Error
from opspec.ir.nodes import Node, PlainShape
from opspec.ir.weights import Weight
from opspec.plan.plan import Plan
from opspec.site import signature
from opspec.site.markup import Markup, code, joined
from opspec.site.pages.plain_shape import plain_shape
from opspec.spec.format import python
from opspec.spec.format.files import File
from opspec.spec.format.helpers import helper_files
from opspec.spec.format.inheritance import is_group
from opspec.spec.format.model.testing import Example, values_text
from opspec.spec.registry import Registry, registry_of

LIBRARIES = {"torch": "PyTorch", "keras": "Keras", "onnx": "ONNX"}


@frozen
class Worked:
    """An example, its whole text, and its outcome: a plan, or the error that it should give."""

    number: int
    example: Example
    network: str
    plan: Plan | None
    error: Error | None

    @property
    def inputs(self) -> Markup:
        assert self.plan
        return _shapes(self.plan.input_shapes)

    @property
    def outputs(self) -> Markup:
        assert self.plan
        return _shapes(self.plan.output_shapes)

    @property
    def values(self) -> str:
        """The inputs that it is given and the outputs that it gives, if it shows them."""
        rows = [("given", self.example.given), ("gives", self.example.gives)]
        return "\n".join(
            (start := f"{word} {name} = ") + values_text(values, 0, len(start) + 1)
            for word, tensors in rows
            for name, values in tensors.items()
        )

    @property
    def branches(self) -> bool:
        """Whether several calls are joined in something other than a chain."""
        if not self.plan or len(self.plan.nodes) < 2:
            return False
        ports = [(node.call.inputs, node.call.outputs) for node in self.plan.nodes]
        reads = Counter(tensor for inputs, _ in ports for tensor in inputs)
        return max(reads.values(), default=0) > 1 or any(len(s) > 1 for p in ports for s in p)


class OpPage:
    def __init__(self, name: str, registry: Registry) -> None:
        self.name, self.registry = name, registry_of(registry[name])
        self.spec = spec = registry[name].spec
        self.builtin = registry.is_builtin(name)
        self.replaces_builtin = registry.replaces_builtin(name)
        self.call = signature.call_form(spec)
        self.relation = signature.relation_line(spec)
        self.rules = signature.rules(spec)
        self.formulas = signature.named_formulas(spec)
        self.ports = signature.port_rows(spec)
        self.arguments = signature.argument_rows(spec)
        self.presets = {key: signature.keywords(args.items()) for key, args in spec.presets.items()}
        self.written_description = _unindented(spec.description)
        self.description = Markup(self.written_description)
        self.body = textwrap.dedent(spec.body or "")
        self.known_as = {
            LIBRARIES.get(library, library): names
            for library, names in spec.known_as.items()
            if names
        }
        self.related = [other for other in spec.related if other in registry]

    @property
    def sources(self) -> list[tuple[File, str]]:
        """Each of the spec's files, with how the op comes to have it."""
        own, *others = [file for file in self.spec.files if not file.table]
        return [
            (own, ""),
            *[
                (f, "whose arguments it takes" if is_group(f) else "which it extends")
                for f in others
            ],
            *[(file, "from which it imports") for file in helper_files(self.spec)],
        ]

    @cached_property
    def parts(self) -> list[str]:
        """The ops that a composite's body calls."""
        return sorted(name for name in python.called(self.body) if name in self.registry)

    @cached_property
    def examples(self) -> list[Worked]:
        return [self._work(number, e) for number, e in enumerate(self.spec.examples, start=1)]

    @property
    def plans(self) -> list[Plan]:
        return [worked.plan for worked in self.examples if worked.plan]

    @cached_property
    def sample(self) -> tuple[Worked, Node] | None:
        """The op's first use in the shortest example, which stands for a composite's parts."""
        uses = [
            (len(worked.plan.nodes), worked, node)
            for worked in self.examples
            if worked.plan
            for node in worked.plan.nodes
            if node.op == self.name and not node.is_block
        ]
        return min(uses, key=lambda use: use[0])[1:] if uses else None

    @cached_property
    def plain_shape(self) -> tuple[int, str] | None:
        """The first example that calls the op, and the op's shape there, if that reads better."""
        for worked in self.examples:
            for node in worked.plan.nodes if worked.plan else ():
                if node.op == self.name and node.instance:
                    shape = plain_shape(node)
                    return (worked.number, shape) if shape else None
        return None

    @property
    def sample_weights(self) -> dict[str, Weight]:
        assert self.sample
        worked, node = self.sample
        assert worked.plan
        weights = worked.plan.weights
        return {key.removeprefix(f"{node.path}."): weights[key] for key in node.weight_keys}

    def _work(self, number: int, example: Example) -> Worked:
        text = f"{example.shape}\n" + textwrap.dedent(example.network).strip("\n")
        try:
            plan = api.resolve(text, dtype=example.dtype, registry=self.registry)
        except Error as caught:
            if caught.code == example.error:
                return Worked(number, example, text, None, caught)
            raise Error(self._wrong(number, caught.code), *caught.diagnostics) from None
        if example.error:
            raise Error(self._wrong(number, "no error"))
        return Worked(number, example, text, plan, None)

    def _wrong(self, number: int, outcome: str) -> Diagnostic:
        expected = self.spec.examples[number - 1].error or "a plan"
        message = f"{self.name}: example {number} should give {expected}, but gives {outcome}"
        span = self.spec.files[0].locate(("examples", number - 1))
        return Diagnostic(
            "E_SPEC", message, span, helps=("`opspec test` checks a spec's examples",)
        )


def _unindented(text: str) -> str:
    """A first line that is indented further than the rest is code, and stays so."""
    return textwrap.dedent(text).strip("\n").rstrip()


def _shapes(shapes: Mapping[str, PlainShape]) -> Markup:
    if len(shapes) == 1:
        return joined(code(str(list(shape))) for shape in shapes.values())
    return joined(code(f"{name}={list(shape)}") for name, shape in shapes.items())
