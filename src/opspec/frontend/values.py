"""What expressions in a network give, beside plain constants, and how they are refused."""

from __future__ import annotations

import ast
from typing import NamedTuple

from attrs import define, field, frozen

from opspec.frontend.imports.library import Library
from opspec.frontend.source import Source
from opspec.spec.op import Catalog, Op

OPTIONAL_HELP = "pass it, or what is made of it, to an optional input of an op, as in `mask=keep`"


class Tensor:
    """A tensor, by its number in the graph."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def __repr__(self) -> str:
        return "a tensor"


class Broken(Tensor):
    """What a refused expression gives. Using it raises no further error."""

    __slots__ = ("is_tensor",)

    def __init__(self, number: int, is_tensor: bool) -> None:
        self.number, self.is_tensor = number, is_tensor


class _LeftOut:
    """An optional input that this use of a network goes without, and whatever is made of it."""

    def __repr__(self) -> str:
        return "an input that is left out"

    def __bool__(self) -> bool:
        return False


LEFT_OUT = _LeftOut()


@frozen
class Unusable:
    """What a name holds that has no value here. Using it raises this."""

    code: str
    message: str
    help: str


@frozen
class Operation:
    """An op as a value."""

    op: Op

    @property
    def name(self) -> str:
        return self.op.name

    def __repr__(self) -> str:
        return f"the op `{self.name}`"


class Reading(NamedTuple):
    """How a text is read. A stored one's overrides are taken as they were.

    In the first language a call could take a sibling's result, and every `def` was a block.
    """

    library: Library | None = None
    is_stored: bool = False
    is_first_language: bool = False


@define(eq=False)
class Text:
    """One run through a file. `key` is its place among the imports, and "" for the first file."""

    source: Source
    ops: Catalog
    key: str = ""
    overrides: dict[str, object] = field(factory=dict)
    # The first whole number assigned to each name outside any block or loop.
    first_values: dict[str, int] = field(factory=dict)
    loaded: dict[str, Operation] = field(factory=dict)


class Variables(dict[str, object]):
    """A block's variables, over those of the place where it was defined.

    Blocks are kept apart, so that a variable may share a block's name.
    """

    __slots__ = ("blocks", "outer", "text")

    def __init__(self, around: Variables | Text) -> None:
        self.outer = around if isinstance(around, Variables) else None
        self.text: Text = around.text if isinstance(around, Variables) else around
        self.blocks: dict[str, Block | Network | Broken] = {}

    def __missing__(self, name: str) -> object:
        if self.outer is None:
            raise KeyError(name)
        return self.outer[name]

    def find(self, name: str) -> object:
        """`None` for a name that is not defined."""
        return self.get(name) if name in self or self.outer is None else self.outer.find(name)

    def visible(self) -> dict[str, object]:
        return {**(self.outer.visible() if self.outer is not None else {}), **self}

    def visible_blocks(self) -> list[str]:
        return [*(self.outer.visible_blocks() if self.outer is not None else []), *self.blocks]

    def callee(self, name: str) -> Callee | Broken | None:
        """The variable that holds an op or a block, or else the block, of that name."""
        value = self.get(name)
        if isinstance(value, Callee):
            return value
        if name in self.blocks or self.outer is None:
            return self.blocks.get(name)
        return self.outer.callee(name)


class Block:
    """A `def`, with its defaults and the variables that it can see."""

    def __init__(
        self, node: ast.FunctionDef, defaults: dict[str, object], outer: Variables
    ) -> None:
        self.node, self.name, self.defaults, self.outer = node, node.name, defaults, outer
        self.positional = [parameter.arg for parameter in node.args.args]
        self.parameters = self.positional + [parameter.arg for parameter in node.args.kwonlyargs]

    def __repr__(self) -> str:
        return f"the block `{self.name}`"


@frozen(eq=False)
class Network:
    """An imported file, to be called whole."""

    name: str
    source: Source
    ops: Catalog
    key: str

    def __repr__(self) -> str:
        return f"the network `{self.name}`"


Callee = Operation | Block | Network


class TextError(Exception):
    """A mistake at one place in the text."""

    def __init__(self, code: str, node: ast.AST, message: str, *helps: str) -> None:
        super().__init__(message)
        self.code, self.node, self.helps = code, node, helps


class LimitError(Exception):
    """Unfolding cannot go on."""

    def __init__(self, node: ast.AST, message: str) -> None:
        super().__init__(message)
        self.node = node


class FollowOnError(Exception):
    """An expression depends on a mistake that is already reported."""


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def whole(value: object) -> object:
    """Where a whole number is needed, a float that is whole is that number."""
    if isinstance(value, tuple):
        return tuple(map(whole, value))
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(whole(value.start), whole(value.stop), whole(value.step))
    return int(value) if type(value) is float and abs(value) < 2**53 and value % 1 == 0 else value
