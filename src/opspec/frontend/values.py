"""What expressions in a network give, beside plain constants, and how they are refused."""

from __future__ import annotations

import ast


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


class RunTime:
    """A size of the contract that is not known while the graph is built.

    In a composite's body, `formula` gives it in the terms of the caller's contract.
    """

    def __init__(self, formula: str = "") -> None:
        self.formula = formula

    def __repr__(self) -> str:
        return "a run-time size"


class Variables(dict[str, object]):
    """A block's variables, over those of the place where it was defined."""

    __slots__ = ("outer",)

    def __init__(self, outer: Variables | None = None) -> None:
        self.outer = outer

    def __missing__(self, name: str) -> object:
        if self.outer is None:
            raise KeyError(name)
        return self.outer[name]

    def visible(self) -> dict[str, object]:
        return {**(self.outer.visible() if self.outer is not None else {}), **self}


class Block:
    """A `def`, with its defaults and the variables that it can see."""

    def __init__(
        self, node: ast.FunctionDef, defaults: dict[str, object], outer: Variables
    ) -> None:
        self.node, self.defaults, self.outer = node, defaults, outer
        self.positional = [parameter.arg for parameter in node.args.args]
        self.parameters = self.positional + [parameter.arg for parameter in node.args.kwonlyargs]

    def __repr__(self) -> str:
        return f"the block `{self.node.name}`"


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
