"""An unfolded network: a flat list of calls, and the tree of blocks that they belong to."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import define, field, frozen

from opspec.base.diagnostics import Diagnostic, Label
from opspec.frontend.source import Source
from opspec.spec.op import Op

# How unfolding reached a call, innermost first: (outer trail, loop or block call, its detail).
Trail: TypeAlias = "tuple[Trail, ast.AST, Any] | None"


@frozen
class Initializer:
    """One of torch's initialisers, by its name in `torch.nn.init`."""

    function: str
    arguments: tuple[tuple[str, Any], ...]

    def __repr__(self) -> str:
        return "an initialiser"


@frozen
class Options:
    """What a call says about its weights. Keys are weights' names, prefixes or globs."""

    init: Mapping[str, Initializer]
    trainable: Mapping[str, bool]
    tie: Mapping[str, str]


@define(eq=False)
class Call:
    """One op call. Tensors are numbers. `op` is `None` where the call was refused."""

    op: Op | None
    args: tuple[Any, ...]
    ports: tuple[str, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str
    site: ast.AST
    trail: Trail
    options: Options | None = None


@define(eq=False)
class Group:
    """One call of a `def` block, or the whole network. A member is a call's index or a group."""

    name: str
    block: str
    site: ast.AST | None = None
    trail: Trail = None
    options: Options | None = None
    args: dict[str, Any] = field(factory=dict)
    members: dict[str, int | Group] = field(factory=dict)
    inputs: dict[str, int] = field(factory=dict)
    outputs: tuple[int, ...] = ()

    def walk(self, prefix: str = "") -> Iterator[tuple[str, int | Group]]:
        """Every member at any depth with its dotted path; a group comes after its members."""
        for name, member in self.members.items():
            if isinstance(member, Group):
                yield from member.walk(f"{prefix}{name}.")
            yield prefix + name, member


@define(eq=False)
class Graph:
    source: Source
    calls: list[Call]
    root: Group
    tensors: int
    outputs: tuple[int | None, ...]
    diagnostics: list[Diagnostic]
    has_options: bool
    # The first whole number assigned to each name outside any block or loop.
    constants: dict[str, int]
    numbers: Sequence[int] = ()  # of the blanks in its groups' arguments, if it is from a template


def diagnose(
    source: Source,
    site: ast.AST | None,
    trail: Trail,
    code: str,
    message: str,
    helps: tuple[str, ...] = (),
) -> Diagnostic:
    """A diagnostic at `site` that also tells the loop iterations and the chain of blocks."""
    labels: list[Label] = []
    notes: list[str] = []
    while trail and len(labels) + len(notes) < 8:
        trail, node, detail = trail
        if isinstance(node, ast.For):
            number, value = detail
            plain = isinstance(value, int | float | str) or (
                isinstance(value, tuple) and all(isinstance(n, int | float | str) for n in value)
            )
            target = ast.unparse(node.target)
            bound = f", with {target} = {str(value)[:60]}" if plain and target != "_" else ""
            line = source.span(node).line
            notes.append(f"in iteration {number + 1} of the loop on line {line}{bound}")
        else:
            labels.append(Label(source.span(node), f"in this call of block `{detail}`"))
    span = source.span(site) if site else None
    return Diagnostic(code, message, span, tuple(labels), tuple(notes), helps)
