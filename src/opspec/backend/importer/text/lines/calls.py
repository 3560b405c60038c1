"""Spells one statement's call, with a gap for each tensor."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from attrs import evolve

from opspec.backend.importer.text.layout import literal, tidy
from opspec.backend.importer.text.lines.operators import Index, Operator
from opspec.backend.importer.text.structure.blocks import Statement
from opspec.backend.importer.text.structure.outline import ABSENT, Node
from opspec.backend.importer.text.values.arguments import default_of
from opspec.backend.importer.text.values.axes import Kind
from opspec.backend.importer.text.values.formulas import Column, Formulas, Parameter, for_layer
from opspec.backend.importer.text.values.roles import Role, Roles, Sort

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
    def __init__(self, roles: Roles, formulas: Formulas, statement: Statement) -> None:
        self.roles, self.formulas, self.statement = roles, formulas, statement
        self.node, self.nodes = statement.first, statement.nodes

    def operator(self, form: Operator) -> Callable[[list[str]], str]:
        template, number = form.template, ""
        if form.argument:
            number = tidy(self._argument(form.argument, form.negated))
            if template.endswith(" * ({n})") and _is_inverse(number):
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
        names = [name for name in op.names if self._is_given(name) or self._has_setting(name)]
        names += [name for name in self.node.args if name not in op.index]
        if op.unpacked in names and self.node.args.get(op.unpacked) == len(self.node.outputs):
            names.remove(op.unpacked)
        positional = []
        leading = [op.spec.args[op.names[n]].type for n in op.positional if op.names[n] in names]
        are_alike = len(leading) > 1 and set(leading) == ({"axis"} if self.node.inputs else {"int"})
        for rank, index in enumerate(op.positional):
            name = op.names[index]
            argument = op.spec.args[name]
            is_clear = rank == 0 and argument.type not in ("axis", "axes", "bool")
            is_clear = are_alike or (is_clear and len(set(self.node.ports)) < 3)
            if name not in names or not (index in op.required or argument.binds or is_clear):
                break
            positional.append(self._argument(name))
            names.remove(name)
        if op.variadic is not None and len(positional) == len(op.positional):
            name = op.names[op.variadic]
            if name in names and isinstance(sizes := self.node.args[name], tuple):
                positional += self._items(name, len(sizes))
                names.remove(name)
        return positional, [f"{name}={self._argument(name)}" for name in names] + self._options()

    def block_arguments(
        self, signature: Signature, by_keyword: bool
    ) -> tuple[list[str], list[str]]:
        positional, keywords = list[str](), list[str]()
        is_tied = all(isinstance(node.options.get("tie"), str) for node in self.nodes.values())
        words = self.statement.words()
        for parameter in () if is_tied and signature.tensors else signature.parameters:
            values = parameter.values
            column = {place: values[node] for place, node in self.nodes.items() if node in values}
            if parameter.default and set(map(literal, column.values())) <= {parameter.default}:
                continue
            role = for_layer(parameter, self.statement.name, words)
            column = column or {next(iter(self.nodes)): next(iter(values.values()))}
            text = self.formulas.text_of(column, role)
            says_what = (
                (role.is_size and not text.isdigit())
                or role.sort is Sort.DEPTH
                or text == parameter.name
            )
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

    def _has_setting(self, name: str) -> bool:
        """Whether the original has a name for a default, which must then reach this call too."""
        assert self.node.call
        argument = self.node.call.op.spec.args[name]
        if argument.type != "float" or not isinstance(argument.default, float):
            return False
        is_set = name in self.node.call.args and argument.default not in (0, 1)
        return is_set and bool(self.formulas.constants.setting(argument.default, self._role(name)))

    def _role(self, name: str, item: int | None = None) -> Role:
        node = next((node for node in self.nodes.values() if name in node.args), self.node)
        return self.roles.of(node, name, self.statement.name, item)

    def _text(self, value_of: Callable[[Node], object], role: Role) -> str:
        column = {place: value_of(node) for place, node in self.nodes.items()}
        return self.formulas.text_of(column, role)

    def _argument(self, name: str, negated: bool = False) -> str:
        def value_of(node: Node) -> Any:
            assert node.call
            value: Any = node.args[name] if name in node.args else default_of(node.call.op, name)
            return -value if negated else value

        role = self._role(name)
        lengths = {
            len(v) if isinstance(v := value_of(n), tuple) else 0 for n in self.nodes.values()
        }
        if role.is_width and len(lengths) == 1 and (length := lengths.pop()):
            return f"[{', '.join(self._items(name, length))}]"
        return self._as_fraction(name, value_of) or self._text(value_of, role)

    def _items(self, name: str, count: int) -> list[str]:
        """The size of a head is left to be inferred, unless the text has a name for it."""
        assert self.node.call
        items = [_item_of(name, at) for at in range(count)]
        roles = [self._role(name, at) for at in range(count)]
        op, last = self.node.call.op, {items[-1](node) for node in self.nodes.values()}
        is_split = count > 1 and all(r.sort is Sort.SIZE and r.may_be_heads for r in roles[-2:])
        is_open = any(item(node) in (-1, None) for item in items for node in self.nodes.values())
        is_named = len(last) == 1 and self.formulas.constants.is_head_size(last.pop())
        may_infer = op.is_builtin and op.spec.args[name].unset == -1 and len(self.node.inputs) == 1
        is_fixed = all(role.sort is not Sort.EXTENT for role in roles)
        if is_split and may_infer and is_fixed and not (is_open or is_named):
            heads = evolve(roles[-2], name="heads")
            return [*map(self._text, items[:-1], [*roles[:-2], heads]), "-1"]
        return list(map(self._text, items, roles))

    def _as_fraction(self, name: str, value_of: Callable[[Node], Any]) -> str | None:
        """A place in an axis of features, such as its middle, in terms of that axis."""
        wholes = {place: self._size_cut(node, name) for place, node in self.nodes.items()}
        for parts, taken in _fractions() if all(wholes.values()) else ():
            if all(value_of(self.nodes[p]) * parts == n * taken for p, n in wholes.items()):
                whole = tidy(self.formulas.text_of(wholes, Role("size", Sort.SIZE)))
                if "+" in whole:  # its parts may be edited apart
                    return self._text(value_of, evolve(self._role(name), sort=Sort.SIZE))
                return None if whole.isdigit() else _fraction_of(whole, taken, parts)
        return None

    def _size_cut(self, node: Node, name: str) -> int:
        """The size of the axis of features that an argument cuts into, or 0."""
        assert node.call
        declared = node.call.op.spec.args
        axes = [key for key, argument in declared.items() if argument.type == "axis"]
        is_place = name in declared and declared[name].type == "int" and name != "step"
        if not (
            is_place and type(node.args.get(name)) is int and len(axes) == len(node.inputs) == 1
        ):
            return 0
        given, made = self.roles.given_axes(node), self.roles.axes[node.call.outputs[0]]
        at = node.args.get(axes[0], declared[axes[0]].default)
        is_count = len(node.outputs) == node.args[name] and not declared[name].binds
        if len(given) != len(made) or not (given and isinstance(at, int)) or is_count:
            return 0
        if not -len(given) <= at < len(given):
            return 0
        (size, kind, _), part = given[at], made[at].size
        is_cut = isinstance(size, int) and isinstance(part, int) and part < size > _MOST_PARTS
        return size if isinstance(size, int) and is_cut and kind is not Kind.POSITIONS else 0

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


def _is_inverse(expression: str) -> bool:
    match ast.parse(expression, mode="eval").body:
        case ast.BinOp(ast.Constant(1), ast.Div()):
            return True
    return False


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


def _fractions() -> Iterator[tuple[int, int]]:
    return ((parts, taken) for parts in range(2, _MOST_PARTS + 1) for taken in range(1, parts))


def _fraction_of(whole: str, taken: int, parts: int) -> str:
    if whole.startswith(f"{parts} * ") and whole.count(" ") == 2:
        part = whole.removeprefix(f"{parts} * ")
        return part if taken == 1 else f"{taken} * {part}"
    return f"({whole}) // {parts}" if taken == 1 else f"{taken} * ({whole}) // {parts}"
