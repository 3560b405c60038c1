"""Spells one statement's call, with a gap for each tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from attrs import evolve

from opspec.backend.importer.program import Program
from opspec.backend.importer.text.layout import literal, tidy
from opspec.backend.importer.text.names import words_of
from opspec.backend.importer.text.operators import Index, Operator
from opspec.backend.importer.text.structure.blocks import Statement
from opspec.backend.importer.text.structure.outline import ABSENT, Node
from opspec.backend.importer.text.values.arguments import default_of
from opspec.backend.importer.text.values.formulas import Column, Formulas, Parameter, for_layer
from opspec.backend.importer.text.values.roles import Role, Sort, role_of

_MOST_PARTS = 4  # that a slice or a split is seen to cut an axis into


class Signature(NamedTuple):
    """A `def`. Of its `tensors`, those in `optional` default to `None` and come last."""

    name: str
    tensors: list[str]
    optional: frozenset[int]
    parameters: list[Parameter]


class Operand(NamedTuple):
    """One of a node's inputs, and the keyword that it is given by, if any."""

    number: int
    keyword: str = ""


def operands_of(statement: Statement, signature: Signature | None) -> list[Operand]:
    """In the order of the text."""
    nodes, node = statement.nodes.values(), statement.first
    given = [{n.inputs[number] for n in nodes} for number in range(len(node.inputs))]
    if signature:
        names, optional = signature.tensors, signature.optional
        # Where the first is no tensor, the block would take the current one in its place.
        is_sure = not given or given[0].isdisjoint([None, ABSENT])
        needed = [Operand(n, "" if is_sure else name) for n, name in enumerate(names)]
        spare = [Operand(n, names[n]) for n in sorted(optional) if given[n] - {None, ABSENT}]
        return [operand for operand in needed if operand.number not in optional] + spare
    assert node.call
    spare_ports = {port.name for port in node.call.op.spec.shape.inputs if port.optional}
    operands, is_in_order = [], True
    for number, port in enumerate(node.ports):
        is_plain = len(port) == 1 or node.ports.count(port) > 1
        is_in_order &= port not in spare_ports or (is_plain and ABSENT not in given[number])
        if given[number] != {ABSENT}:
            operands.append(Operand(number, "" if is_in_order else port))
    return operands


class Speller:
    def __init__(self, program: Program, formulas: Formulas, statement: Statement) -> None:
        self.program, self.formulas, self.statement = program, formulas, statement
        self.node, self.nodes = statement.first, statement.nodes

    def operator(self, form: Operator) -> Callable[[list[str]], str]:
        template, number = form.template, ""
        if form.argument:
            number = tidy(self._argument(form.argument, form.negated))
            if template.endswith(" * ({n})") and number.startswith("1 / "):
                template, number = template.replace("*", "/"), number.removeprefix("1 / ")
        return lambda tensors: template.format(*tensors, n=number)

    def index_entry(self, form: Index) -> str:
        if len(form.arguments) < 2:
            return self._argument(form.arguments[0]) if form.arguments else "None"
        start, stop, step = [
            self._argument(name) if self._is_given(name) else "" for name in form.arguments
        ]
        ends = ["" if start == "0" else start, stop, *([step] if step else [])]
        return ":".join(end and f"({end})" for end in ends)

    def op_arguments(self) -> tuple[list[str], list[str]]:
        """The positional ones, and the keywords."""
        assert self.node.call
        op = self.node.call.op
        names = [name for name in op.names if self._is_given(name)]
        names += [name for name in self.node.args if name not in op.index]
        positional = []
        for rank, index in enumerate(op.positional):
            name = op.names[index]
            argument = op.spec.args[name]
            is_clear = rank == 0 and argument.type not in ("axis", "axes", "bool")
            if name not in names or not (index in op.required or argument.binds or is_clear):
                break
            positional.append(self._argument(name))
            names.remove(name)
        if op.variadic is not None and len(positional) == len(op.positional):
            name = op.names[op.variadic]
            if name in names and isinstance(sizes := self.node.args[name], tuple):
                role = self._role(name)
                for at in range(len(sizes)):
                    positional.append(self._text(_item_of(name, at), _item_role(role)))
                names.remove(name)
        return positional, [f"{name}={self._argument(name)}" for name in names] + self._options()

    def block_arguments(
        self, signature: Signature, by_keyword: bool
    ) -> tuple[list[str], list[str]]:
        positional, keywords = list[str](), list[str]()
        is_tied = all(isinstance(node.options.get("tie"), str) for node in self.nodes.values())
        words = words_of(*self.node.origin)
        for parameter in () if is_tied and signature.tensors else signature.parameters:
            values = parameter.values
            column = {place: values[node] for place, node in self.nodes.items() if node in values}
            if parameter.default and set(map(literal, column.values())) <= {parameter.default}:
                continue
            role = for_layer(parameter.role, self.statement.name, words)
            column = column or {next(iter(self.nodes)): next(iter(values.values()))}
            text = self.formulas.text_of(column, role)
            says_what = role.is_size or role.sort is Sort.DEPTH or text == parameter.name
            if parameter.default or keywords or by_keyword or not says_what:
                keywords.append(f"{parameter.name}={text}")
            else:
                positional.append(text)
        return positional, keywords + self._options()

    def main_width(self, signature: Signature | None) -> tuple[Column, Role] | None:
        nodes = self.nodes.items()
        for parameter in signature.parameters if signature else ():
            if parameter.role.sort is Sort.WIDTH and not parameter.role.is_list:
                values = parameter.values
                return {p: values[node] for p, node in nodes if node in values}, parameter.role
        for name in self.node.args:
            if (role := self._role(name)).sort is Sort.WIDTH:
                return {place: node.args.get(name) for place, node in nodes}, role
        return None

    def _is_given(self, name: str) -> bool:
        return any(name in node.args for node in self.nodes.values())

    def _role(self, name: str) -> Role:
        node = next(node for node in self.nodes.values() if name in node.args)
        return role_of(self.program, node, name, self.statement.name)

    def _text(self, value_of: Callable[[Node], object], role: Role) -> str:
        column = {place: value_of(node) for place, node in self.nodes.items()}
        return self.formulas.text_of(column, role)

    def _argument(self, name: str, negated: bool = False) -> str:
        def value_of(node: Node) -> Any:
            assert node.call
            value: Any = node.args[name] if name in node.args else default_of(node.call.op, name)
            return -value if negated else value

        role = self._role(name)
        wholes = {place: self._size_cut(node, name) for place, node in self.nodes.items()}
        if all(wholes.values()):
            role = evolve(role, sort=Sort.SIZE, name="size")
            for parts, taken in _fractions():
                if all(value_of(self.nodes[p]) * parts == n * taken for p, n in wholes.items()):
                    whole = self.formulas.text_of(wholes, role)
                    if not whole.isdigit():
                        return _fraction_of(tidy(whole), taken, parts)
                    break
            role = self._role(name)
        return self._text(value_of, role)

    def _size_cut(self, node: Node, name: str) -> int:
        """The size of the axis that an argument cuts into, or 0."""
        assert node.call
        declared = node.call.op.spec.args
        axes = [key for key, argument in declared.items() if argument.type == "axis"]
        is_place = (
            name in declared and declared[name].type == "int" and type(node.args.get(name)) is int
        )
        if not is_place or len(axes) != 1 or len(node.call.inputs) != 1 or node.has_weights:
            return 0
        given, made = (
            self.program.tensors[n] for n in (node.call.inputs[0][1], node.call.outputs[0])
        )
        axis = node.args.get(axes[0], declared[axes[0]].default)
        if not (given.shape and made.shape and given.rank == made.rank and isinstance(axis, int)):
            return 0
        size, part = given.shape[axis], made.shape[axis]
        is_cut = isinstance(size, int) and isinstance(part, int) and part < size
        return size if is_cut and isinstance(size, int) and size > _MOST_PARTS else 0

    def _options(self) -> list[str]:
        name = self.statement.name
        options: Mapping[str, list[object]] = {
            key: [node.options[key] for node in self.nodes.values() if key in node.options]
            for key in ("tie", "trainable")
        }
        found = []
        if options["trainable"] and any(isinstance(tie, str) for tie in options["tie"]):
            # A module's later calls may not have `trainable=` at all.
            role = Role(f"{name}_options", Sort.OTHER)
            found.append(f"**({self._text(lambda node: node.options, role)})")
        else:
            if options["tie"]:
                role = Role(f"{name}_tie", Sort.OTHER)
                found.append(f"tie={self._text(lambda node: node.options.get('tie'), role)}")
            if options["trainable"]:
                role = Role(f"train_{name}", Sort.OTHER)
                found.append(f"trainable={self._text(_trainable, role)}")
        return [*found, f"name={literal(name)}"] if name else found


def _trainable(node: Node) -> object:
    """`True` on a block would undo what the layers in it say."""
    has_frozen = any(w.frozen for call in node.calls for w in call.weights.values() if not w.buffer)
    return node.options.get("trainable", {} if has_frozen else True)


def _item_of(name: str, at: int) -> Callable[[Node], object]:
    def item(node: Node) -> object:
        values = node.args[name]
        assert isinstance(values, tuple)
        return values[at]

    return item


def _item_role(role: Role) -> Role:
    return evolve(role, name="size" if role.is_size else "axis")


def _fractions() -> Iterator[tuple[int, int]]:
    return ((parts, taken) for parts in range(2, _MOST_PARTS + 1) for taken in range(1, parts))


def _fraction_of(whole: str, taken: int, parts: int) -> str:
    if whole.startswith(f"{parts} * ") and whole.count(" ") == 2:
        part = whole.removeprefix(f"{parts} * ")
        return part if taken == 1 else f"{taken} * {part}"
    return f"({whole}) // {parts}" if taken == 1 else f"{taken} * ({whole}) // {parts}"
