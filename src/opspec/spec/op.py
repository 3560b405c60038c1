"""A checked spec, with what is worked out from it once."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property

from opspec.base.diagnostics import Error, error
from opspec.spec.format import helpers, python
from opspec.spec.format.arguments import (
    ArgumentError,
    Arguments,
    argument_class,
    is_required,
    validator,
)
from opspec.spec.format.checks import check
from opspec.spec.format.forms import TableError
from opspec.spec.format.loader import located
from opspec.spec.format.model.data_sizes import data_sizes
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.schedule import names_in, schedule
from opspec.spec.upgrades import CallForm
from opspec.symbolic.expression import applies, namespace
from opspec.symbolic.pack import Pack, RankError

FORMULA_ERRORS = (TypeError, ValueError, ArithmeticError, LookupError, NameError, AttributeError)


class Catalog(Mapping[str, "Op"]):
    """The ops that a text may call. A `Registry` is one."""

    # Why some installed packages offer none.
    broken_packages: tuple[str, ...] = ()

    @abstractmethod
    def built_in(self) -> Catalog:
        """What the names mean in the zoo, where no other op takes a built-in's place."""

    def listed_names(self, word: str) -> Mapping[str, Mapping[str, tuple[str, ...]]]:
        """The `known_as` of each op that may list `word`, which is in lower case and has no `_`."""
        return {}

    def text_of(self, file: str) -> str | None:
        """That of a spec which was read, and is the user's to edit."""
        return None

    def with_text(self, file: str, text: str) -> Catalog:
        """With an edit of one of those."""
        return self


class Op:
    """What a registry holds under a name. A call's arguments are a tuple in `names` order."""

    def __init__(
        self, spec: Spec, registry: Catalog, parts: Catalog, written_as: CallForm | None = None
    ) -> None:
        """`parts` has the ops that a body calls. `written_as` is for a stored plan's calls."""
        self.written_as, self.is_builtin = written_as, spec.files[0].is_builtin
        self.spec, self.name, self.registry, self.parts = spec, spec.name, registry, parts
        try:
            check(spec)
            self.schedule = schedule(spec)
        except TableError as caught:
            raise Error(
                *spec.conflicts, *located(caught, spec.files, spec.tree).diagnostics
            ) from None
        if helpers.imports_files(spec):
            helpers.check_imports(spec, "torch")
        self.data_sizes, args = data_sizes(spec), spec.args
        self.names = tuple(args)
        self.validators = tuple(validator(argument) for argument in args.values())
        self.index = {
            keyword: index
            for index, (name, argument) in enumerate(args.items())
            for keyword in (name, *argument.aliases)
        }
        self.positional = tuple(self.index[n] for n, a in args.items() if a.positional)
        self.variadic = next((self.index[n] for n, a in args.items() if a.variadic), None)
        self.collector = next((self.index[n] for n, a in args.items() if a.type == "sizes"), None)
        self.unpacked = next((name for name, a in args.items() if a.unpacked), None)
        self.for_lists = {
            self.index[n]: self.index[a.if_list] for n, a in args.items() if a.if_list
        }
        self.widths = tuple(self.index[n] for n, a in args.items() if a.binds and a.default is None)
        self.numbers = tuple(self.index[n] for n, a in args.items() if a.type == "number")
        self.blocks = tuple(self.index[n] for n, a in args.items() if a.type == "block")
        self.required = tuple(self.index[n] for n, a in args.items() if is_required(a))
        self.defaults = tuple(
            (Pack() if a.variadic else None) if a.default is None else validate(a.default)
            for a, validate in zip(args.values(), self.validators, strict=True)
        )
        outputs = spec.shape.outputs
        self.input_dtypes = {port.name: port.dtype for port in spec.shape.inputs}
        self._index_ports = {n: p.holds_indices for n, p in spec.ports.items() if p.holds_indices}
        self.input_names = frozenset(self.input_dtypes)
        needed = [port for port in spec.shape.inputs if not port.optional]
        takes_one = len(needed) == 1 and not needed[0].variadic
        self.lone_port = (needed[0].name,) if takes_one else ()  # for a call with one tensor
        stretched = [port.axes for port in spec.shape.inputs if port.name in spec.stretch]
        # The inputs that may be stretched, and those that they are stretched to.
        self.aligned_ports = frozenset(p.name for p in spec.shape.inputs if p.axes in stretched)
        self.fixed_ranks = {
            port.name: len(port.axes or ())
            for port in spec.shape.inputs
            if all(axis.kind != "pack" for axis in port.axes or ())
            and port.name not in spec.stretch
        }
        self.output_dtypes = {port.name: port.dtype for port in outputs}
        varies = any(
            p.name in spec.ports and (p.variadic or spec.ports[p.name].when) for p in outputs
        )
        self._outputs = None if varies else tuple(port.name for port in outputs)
        self.gives_one = not varies and len(outputs) == 1 and not outputs[0].variadic

    def __repr__(self) -> str:
        return f"<op {self.spec.identity}: {self.spec.shape}>"

    @cached_property
    def Args(self) -> type[Arguments]:
        """The op's frozen attrs class. A bad value raises `E_ARGUMENT`."""

        def convert(name: str, value: object) -> object:
            try:
                return self.validators[self.index[name]](value)
            except ArgumentError as caught:
                message = f"{self.name}: `{name}` {caught}"
                raise error("E_ARGUMENT", message, None, *caught.helps) from None

        return argument_class(self.name, self.spec.args, convert)

    @cached_property
    def presets(self) -> dict[str, dict[int, object]]:
        """Each preset's arguments, by position."""
        return {
            name: {self.index[k]: self.validators[self.index[k]](v) for k, v in values.items()}
            for name, values in self.spec.presets.items()
        }

    @cached_property
    def value_names(self) -> frozenset[str]:
        """The arguments, sizes and `[let]` entries."""
        given = [name for action in self.schedule.actions for name in action.gives]
        return frozenset([*self.names, *self.spec.let, *given])

    @cached_property
    def fixed_names(self) -> tuple[str, ...]:
        """The sizes and arguments that building the module may read."""
        spec, order = self.spec, self.schedule
        names: set[str] = set()
        for weight in (spec.weights or {}).values():
            names |= names_in(weight.shape, weight.when, *weight.each.values())
        for _, code in python.snippets(spec.torch) if spec.torch else ():
            names |= python.names(code.code)[0] | names_in(code.when)
        if spec.torch and spec.torch.forward:
            names |= names_in(spec.torch.forward.when)
        behind = [order.depends[action.subject] for action in order.late if action.subject in names]
        return tuple(sorted(names.union(*behind) & self.value_names))

    @cached_property
    def port_deciders(self) -> frozenset[str]:
        """The arguments that decide how many tensors a call gives."""
        return frozenset().union(*[names_in(p.when, p.count) for p in self.spec.ports.values()])

    def input_dtypes_at(self, env: dict[str, object]) -> Mapping[str, str | None]:
        """The inputs' annotations in a call whose sizes `env` has, which settle `holds_indices`."""
        if not self._index_ports:
            return self.input_dtypes
        words, first = dict(self.input_dtypes), self.spec.shape.inputs[0].dtype
        for name, when in self._index_ports.items():
            if env[name] is not None and isinstance(holds := applies(when, env), bool):
                words[name] = "int64" if holds else first
        return words

    def tensor_names(self, ports: Iterable[str]) -> list[str]:
        """A name for each of a call's tensors: those of a variadic port are numbered."""
        shape = self.spec.shape
        numbers = {
            port.name: itertools.count() for port in shape.inputs + shape.outputs if port.variadic
        }
        return [f"{port}{next(numbers[port])}" if port in numbers else port for port in ports]

    def output_ports(self, args: tuple[object, ...], most: int = 2**62) -> tuple[str, ...]:
        """The port of each tensor that a call gives, cut off after `most` for each port."""
        if self._outputs is not None:
            return self._outputs
        env = namespace(dict(zip(self.names, args, strict=True)))
        names: list[str] = []
        for port in self.spec.shape.outputs:
            detail = self.spec.ports.get(port.name)
            try:
                if applies(detail.when if detail else None, env):
                    count = detail.count.evaluate(env) if detail and detail.count else 1
                    names += [port.name] * min(count, most)
            except (*FORMULA_ERRORS, RankError) as caught:
                message = f"{self.spec.path.name}: cannot count the output `{port.name}`: {caught}"
                raise error("E_SPEC", message, self.spec.find("[ports]")) from None
        return tuple(names)
