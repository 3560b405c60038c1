"""What a value is for, which decides what it may be called and computed from."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Any

from attrs import evolve, frozen

from opspec.backend.importer.program import Formula, Program
from opspec.backend.importer.text.names import ATTENTION, words_of
from opspec.backend.importer.text.structure.outline import Node
from opspec.backend.importer.text.values.axes import Axis, Kind, input_axes, result_axes

POSITION_WORDS = frozenset(("pos", "position", "positional", "wpe"))
_DETAILS = ("other", "length")
_ROTARY = re.compile("rotary|rope", re.IGNORECASE)


class Sort(Enum):
    WIDTH = auto()  # the features that a layer gives
    COUNT = auto()  # a size of a layer that no tensor has, such as the rows of a table
    SIZE = auto()  # features, or a part of them, which follow from the widths
    EXTENT = auto()  # a number of positions
    WINDOW = auto()  # a number for each spatial axis, as a stride is
    DEPTH = auto()
    ROTARY = auto()  # a number that gives the frequencies of rotary positions
    REAL = auto()
    FLAG = auto()
    OTHER = auto()


# What the letters of a pattern such as "b (h w) c" mostly stand for.
_SIDES_OF_A_GRID = {"h": "row_count", "w": "column_count"}


@frozen
class Role:
    """`name` suits a parameter. `subject` is the layer that it is for, and `words` are hints.

    `beside` has the sizes of the tensor that it applies to.
    """

    name: str
    sort: Sort
    subject: str = ""
    words: frozenset[str] = frozenset()
    is_list: bool = False
    beside: frozenset[object] = frozenset()
    may_be_heads: bool = True
    is_detail: bool = False  # a number in a formula, which no one would look for as a parameter
    is_last: bool = False  # of a layer whose result goes to an output, and meets no other tensor
    is_rows: bool = False  # of a table that whole numbers look up, so that no width decides it
    around: str = ""  # the class of the module that makes the call
    side: str = ""  # such as the decoder, where it is for that alone

    @property
    def is_width(self) -> bool:
        return self.sort in (Sort.WIDTH, Sort.COUNT, Sort.SIZE)

    @property
    def is_size(self) -> bool:
        return self.is_width or self.sort is Sort.EXTENT

    def as_list(self) -> Role:
        has_plural = not (self.name.endswith("s") or self.sort is Sort.FLAG)
        name = f"{self.name}s" if has_plural else f"{self.subject or 'each'}_{self.name}"
        return evolve(self, name=name, is_list=True)


class Roles:
    """Those of the arguments of a program's calls."""

    def __init__(self, program: Program, root: Node) -> None:
        self.program = program
        self.axes = {number: input_axes(program, number) for number in program.inputs.values()}
        self.widths: list[int] = []  # one for each layer
        # How each call splits features: the last two parts, such as heads and their size.
        self.splits: list[tuple[int, int]] = []
        self._around = {child: run for run in root.walk() for child in run.children}
        self._attending = {
            run
            for run in root.walk()
            if run.children
            and any(ATTENTION.search(n.kind) for n in (run, *run.children) if n is run or n.call)
        }
        self.has_attention = bool(self._attending)
        self._last = _last_tensors(program)
        self.tables: set[int] = set()  # the rows of each table of positions
        for node in root.walk():
            if node.call:
                self._follow(node)

    def _follow(self, node: Node) -> None:
        assert node.call
        declared = node.call.op.spec.args
        widths = [
            value
            for name, value in node.args.items()
            if node.has_weights and type(value) is int and name in declared and declared[name].binds
        ]
        self.widths += widths
        if words_of(*node.origin[-1:]) & POSITION_WORDS:
            counts = [v for k, v in node.args.items() if self._is_count(node, k)]
            self.tables.update(count for count in counts if isinstance(count, int))
        given = [self.axes[number] for _, number in node.call.inputs]
        if len(given) == 1:
            given = [self._reordered(node, given[0])]
        for number in node.call.outputs:
            shape = self.program.tensors[number].shape
            axes = next(iter(given), []) if shape is None else result_axes(shape, given, widths)
            if not (given or node.has_weights) and len(axes) == 1:
                axes = [axes[0]._replace(kind=Kind.POSITIONS)]
            self.axes[number] = axes
            parts = [a.size for a in axes if a.is_new and a.kind is Kind.PART]
            if (
                shape
                and len(parts) > 1
                and self._may_have_heads(node)
                and (sizes := [n for n in parts if isinstance(n, int)])
            ):
                self.splits.append((sizes[-2], sizes[-1]))

    def _reordered(self, node: Node, axes: list[Axis]) -> list[Axis]:
        """Where its arguments order the axes or swap two, since equal sizes cannot show that."""
        assert node.call
        declared, order = node.call.op.spec.args, list(range(len(axes)))
        named: list[Any] = [
            v for k, v in node.args.items() if k in declared and declared[k].type == "axis"
        ]
        if len(named) == 2 and all(-len(axes) <= at < len(axes) for at in named):
            order[named[0]], order[named[1]] = order[named[1]], order[named[0]]
        orders: list[Any] = [value for value in node.args.values() if self._is_order(node, value)]
        moved = [axes[at] for at in next(iter(orders), order)]
        shape = self.program.tensors[node.call.outputs[0]].shape
        return moved if tuple([axis.size for axis in moved]) == shape else axes

    def _may_have_heads(self, node: Node) -> bool:
        run = self._around[node]
        is_inside = run in self._attending or (
            node.has_weights and self._around.get(run) in self._attending
        )
        return is_inside or not self.has_attention

    def of(self, node: Node, name: str, subject: str, item: int | None = None) -> Role:
        """That of an argument, or of one `item` of it."""
        assert node.call
        value = node.args.get(name)
        value = value[item] if item is not None and isinstance(value, tuple) else value
        sort, words = self._sort(node, name, value), words_of(name, node.kind, *node.origin[-2:])
        sizes, declared, letter = node.args.get(name), node.call.op.spec.args, name
        if (
            not node.inputs
            and item is not None
            and isinstance(sizes, tuple)
            and len(sizes) > 2
            and value in (sizes[item + 1 :] or (sizes[-2:-1] if _may_be_mask(node) else ()))
        ):
            sort = Sort.EXTENT  # as in a table of 16 positions by 16 features, or a square mask
        if sort is Sort.WINDOW:
            words |= words_of(self._around[node].kind)
        elif sort is Sort.EXTENT:
            name = "grid" if isinstance(value, tuple) else "length"
        if letter not in declared and sort is Sort.EXTENT:
            name = _SIDES_OF_A_GRID.get(letter, name)
        elif letter == "h" and letter not in declared and self._may_have_heads(node):
            name = "heads"
        if item is not None and sort is not Sort.EXTENT:
            name = "size" if sort is Sort.SIZE else f"{node.kind}_size"
        is_number = name in declared and declared[name].type == "number"
        return Role(
            name,
            sort,
            subject or node.kind,
            words,
            beside=frozenset(axis.size for axis in self.given_axes(node)),
            may_be_heads=self._may_have_heads(node),
            is_detail=is_number or (name in _DETAILS and not node.has_weights),
            around=self._around[node].kind,
            is_last=node.call.outputs[0] in self._last,
            is_rows=sort is Sort.COUNT and "int" in self._dtype_given(node),
        )

    def _sort(self, node: Node, name: str, value: object) -> Sort:
        assert node.call
        op = node.call.op
        argument = op.spec.args.get(name)
        kind = argument.type if argument else "int"
        items = value if isinstance(value, tuple) else (value,)
        if any(isinstance(each, Formula) for each in items):
            return Sort.EXTENT
        if self._is_of_frequencies(node) and kind in ("int", "float", "number"):
            return Sort.ROTARY
        if kind == "bool":
            return Sort.FLAG
        if kind in ("float", "floats", "number"):
            return Sort.REAL
        if name == "step" and node.inputs:
            return Sort.OTHER
        if kind not in ("int", "ints") or self._is_order(node, node.args.get(name)):
            return Sort.OTHER
        if argument and argument.length is not None and not argument.binds:
            return Sort.WINDOW
        if node.has_weights and node.inputs and argument and argument.binds:
            return Sort.WIDTH
        if self._is_count(node, name):
            return Sort.COUNT
        found = [
            a for n in node.call.outputs for a in self.axes[n] if a.size in items and a.size != 1
        ]
        kinds = {axis.kind for axis in [a for a in found if a.is_new] or found}
        if Kind.POSITIONS in kinds and not (node.has_weights and Kind.FEATURES in kinds):
            return Sort.EXTENT
        is_shape = node.has_weights or bool(argument and argument.binds) or kind == "int"
        return Sort.SIZE if kinds and (is_shape or any(a.is_new for a in found)) else Sort.OTHER

    def _dtype_given(self, node: Node) -> str:
        return self.program.tensors[node.calls[0].inputs[0][1]].dtype

    def _is_count(self, node: Node, name: str) -> bool:
        assert node.call
        op = node.call.op
        is_needed = op.index.get(name) in op.required and not op.spec.args[name].binds
        return is_needed and node.has_weights and bool(node.inputs)

    def _is_of_frequencies(self, node: Node) -> bool:
        assert node.call
        shapes = [self.program.tensors[number].shape for number in node.call.outputs]
        is_vector = all(s and len(s) == 1 and isinstance(s[0], int) for s in shapes)
        return is_vector and not node.has_weights and bool(_ROTARY.search(self._around[node].kind))

    def _is_order(self, node: Node, value: object) -> bool:
        """Whether it lists the first input's axes."""
        rank = len(self.given_axes(node))
        if not (isinstance(value, tuple) and len(value) == rank and 0 in value):
            return False
        return len({n % rank for n in value if isinstance(n, int) and -rank <= n < rank}) == rank

    def given_axes(self, node: Node) -> list[Axis]:
        return self.axes[node.call.inputs[0][1]] if node.call and node.call.inputs else []


def _may_be_mask(node: Node) -> bool:
    is_buffer = any(weight.buffer for call in node.calls for weight in call.weights.values())
    return is_buffer and not words_of(*node.origin[-1:]) & POSITION_WORDS


def _last_tensors(program: Program) -> set[int]:
    """Those from which only calls with one input and no weights lead, and to the outputs."""
    last, others = set(program.outputs.values()), set[int]()
    for call in reversed(list(program.root.calls())):
        is_last = len(call.inputs) == 1 and not call.weights and others.isdisjoint(call.outputs)
        (last if is_last else others).update(number for _, number in call.inputs)
    return last - others
