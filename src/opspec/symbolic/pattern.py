"""Signatures such as `x[B, C, *S], mask?[B, T]:bool -> out[B, ?]`, for specs and contracts."""

from __future__ import annotations

import ast
import keyword
import re
from functools import lru_cache

from attrs import field, frozen

from opspec.base.lazy import lazy
from opspec.symbolic.expression import Expression, NotationError

REST = "_rest"  # the name of the pack that `...` stands for
_HOLE = "_hole"
_MAX_AXES = 64
_PORT = re.compile(
    r"\s*(?P<star>\*)?\s*(?P<name>\w+)\s*(?P<optional>\?)?\s*"
    r"(?:\[(?P<axes>(?:[^\[\]]|\[[^\[\]]*\])*+)\])?\s*(?::\s*(?P<dtype>[\w.]+))?\s*(?P<comma>,|\Z)"
)
_FORM = "a signature looks like `x[B, 3, 32, 32] -> out[B, 10]`"


@frozen
class Axis:
    """One entry of a pattern.

    `kind` is `size` (a name, a number or a formula), `pack` (`*S` or `...`), `item` (`K[i]`, a
    size that differs between the tensors of a variadic port) or `hole` (`?`).
    """

    kind: str
    value: Expression

    def __str__(self) -> str:
        if self.kind == "pack":
            return "..." if self.value.name == REST else f"*{self.value}"
        return {"hole": "?", "item": f"{self.value}[i]"}.get(self.kind) or str(self.value)


@frozen
class Port:
    """A named tensor. `axes` is `None` where the pattern is left out."""

    name: str
    axes: tuple[Axis, ...] | None
    dtype: str | None = None
    variadic: bool = False
    optional: bool = False
    extent: tuple[int, int] | None = field(default=None, eq=False)

    @property
    def pattern(self) -> str:
        axes = "" if self.axes is None else f"[{', '.join(map(str, self.axes))}]"
        star, mark = "*" if self.variadic else "", "?" if self.optional else ""
        return f"{star}{self.name}{mark}{axes}"

    @property
    def variables(self) -> list[str]:
        """The names that stand alone on an axis."""
        return [axis.value.name for axis in self.axes or () if axis.value.name]

    def __str__(self) -> str:
        return f"{self.pattern}:{self.dtype}" if self.dtype else self.pattern


@frozen(slots=False)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(text: str) -> Signature:
        arrow = text.find("->")
        if arrow < 0 or text.count("->") > 1:
            raise NotationError("a signature needs exactly one `->`", _FORM)
        inputs = _ports(text, 0, arrow) if text[:arrow].strip() else ()
        return Signature(inputs, _ports(text, arrow + 2, len(text)))

    def __str__(self) -> str:
        return self._text

    @lazy
    def _text(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"{inputs} -> {outputs}".lstrip()


@lru_cache(maxsize=256)
def parse_axes(text: str) -> tuple[Axis, ...]:
    """The axes in `B, C, *S`."""
    simple = re.fullmatch(r"[\w\s,?]*", text)
    if simple:
        parts = text.strip().removesuffix(",").split(",") if text.strip() else []
    else:
        tree = Expression.parse(f"[{text.replace('?', _HOLE)}]").tree
        if not isinstance(tree, ast.List):
            raise NotationError(f"cannot read the axes `{text}`", _FORM)
        parts = [ast.unparse(item) for item in tree.elts]
    if len(parts) > _MAX_AXES:
        raise NotationError(f"a tensor has at most {_MAX_AXES} axes")
    return tuple([parse_axis(part.strip()) for part in parts])


@lru_cache(maxsize=1024)
def parse_axis(text: str) -> Axis:
    if text in ("?", _HOLE):
        return Axis("hole", Expression.of(ast.Constant(None)))
    if text == "..." or text.startswith("*"):
        return Axis("pack", Expression.parse(REST if text == "..." else text[1:]))
    value = Expression.parse(text)
    match value.tree:
        case ast.Subscript(ast.Name() as name, ast.Name("i")):
            return Axis("item", Expression.of(name))
        case ast.UnaryOp(ast.USub(), ast.Constant()) | ast.Constant(None):
            raise NotationError(
                f"`{text}` is not a size",
                "write `?` for a size to infer, or a name such as `B` for one known at run time",
            )
        case ast.Constant(number) if type(number) is not int or number < 0:
            raise NotationError(f"`{text}` is not a size: sizes are whole numbers")
    if _HOLE in value.names:
        raise NotationError("`?` stands for a whole axis, so it cannot be part of a formula")
    return Axis("size", value)


def _ports(text: str, start: int, stop: int) -> tuple[Port, ...]:
    ports: list[Port] = []
    while not ports or text[start:stop].strip():
        found = _PORT.match(text, start, stop)
        if not found:
            rest = text[start:stop].strip()[:80]
            what = f"cannot read the port `{rest}`" if rest else "one side of `->` has no port"
            raise NotationError(what, _FORM)
        name = found["name"]
        if not name.isidentifier() or keyword.iskeyword(name) or name[0] == "_" or name == "self":
            raise NotationError(f"`{name}` cannot name a port", _FORM)
        if any(port.name == name for port in ports):
            raise NotationError(f"two ports are named `{name}`")
        axes = None if found["axes"] is None else parse_axes(found["axes"])
        extent = found.start("name"), len(text[: found.start("comma")].rstrip())
        flags = bool(found["star"]), bool(found["optional"])
        ports.append(Port(name, axes, found["dtype"], *flags, extent))
        start = found.end()
    return tuple(ports)
