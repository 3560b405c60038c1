"""What a value is for, which decides what it may be called and computed from."""

from __future__ import annotations

from enum import Enum, auto

from attrs import evolve, frozen

from opspec.backend.importer.program import Program
from opspec.backend.importer.text.names import words_of
from opspec.backend.importer.text.structure.outline import Node, input_rank


class Sort(Enum):
    WIDTH = auto()  # a size of a layer's weights
    SIZE = auto()  # a size of a tensor, which follows from the widths
    WINDOW = auto()  # a number for each spatial axis, as a stride is
    DEPTH = auto()
    REAL = auto()
    FLAG = auto()
    OTHER = auto()


@frozen
class Role:
    """`name` suits a parameter. `subject` is the layer that it is for, and `words` are hints."""

    name: str
    sort: Sort
    subject: str = ""
    words: frozenset[str] = frozenset()
    is_list: bool = False

    @property
    def is_size(self) -> bool:
        return self.sort in (Sort.WIDTH, Sort.SIZE)

    def as_list(self) -> Role:
        name = self.name if self.name.endswith("s") else f"{self.name}s"
        return evolve(self, name="widths" if self.is_size else name, is_list=True)


def role_of(program: Program, node: Node, name: str, subject: str) -> Role:
    """That of an op's argument."""
    assert node.call
    argument = node.call.op.spec.args.get(name)
    kind = argument.type if argument else "int"
    words = words_of(name, node.kind, *node.origin[-2:])
    if kind == "bool":
        sort = Sort.FLAG
    elif kind in ("float", "floats", "number"):
        sort = Sort.REAL
    elif kind not in ("int", "ints") or _is_order(program, node, node.args.get(name)):
        sort = Sort.OTHER
    elif argument and argument.length is not None and not argument.binds:
        sort = Sort.WINDOW
    elif node.has_weights and argument and (argument.binds or _is_required(node, name)):
        sort = Sort.WIDTH if node.inputs else Sort.SIZE
    else:
        sort = Sort.SIZE if _is_in_shapes(program, node, name) else Sort.OTHER
    return Role(name, sort, subject or node.kind, words)


def _is_required(node: Node, name: str) -> bool:
    assert node.call
    return node.call.op.index[name] in node.call.op.required


def _is_order(program: Program, node: Node, value: object) -> bool:
    """Whether it lists the first input's axes."""
    if not (isinstance(value, tuple) and (rank := input_rank(program, node))):
        return False
    axes = {axis % rank for axis in value if isinstance(axis, int) and -rank <= axis < rank}
    return len(value) == rank == len(axes) and 0 in value


def _is_in_shapes(program: Program, node: Node, name: str) -> bool:
    value = node.args.get(name)
    shapes = [program.tensors[n].shape for n in node.outputs if n is not None]
    return isinstance(value, tuple) or any(shape is None or value in shape for shape in shapes)
