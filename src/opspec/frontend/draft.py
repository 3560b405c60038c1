"""A network as its text gives it: a flat list of calls with no sizes yet, in a tree of blocks."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from attrs import define, field

from opspec.base.diagnostics import Diagnostic, Label
from opspec.frontend.calls.options import Options
from opspec.frontend.measures import Measured
from opspec.frontend.source import Source
from opspec.frontend.values import Callee, Tensor, tensors_in
from opspec.spec.op import Op

_MOST_CONTEXT = 8


class Trail(NamedTuple):
    """How unfolding reached a call: the innermost loop or block call, and what is around that."""

    outer: Trail | None
    site: ast.AST
    block: str = ""
    iteration: int = 0
    item: object = None
    is_op: bool = False


@define(eq=False)
class DraftCall:
    """One op call. Tensors are numbers. `op` is `None` where the call could not be made."""

    index: int
    op: Op | None
    args: tuple[object, ...]
    ports: tuple[str, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    site: ast.AST
    trail: Trail | None
    options: Options | None = None
    measured: tuple[int, ...] = ()  # the tensors whose shapes its arguments read
    maybe: frozenset[str] = frozenset()  # its optional ports that are given optional tensors
    tie: Member | None = None  # the call whose module `tie=` names
    same_as: Member | None = None  # that, or its like inside a block that is called again
    results: tuple[int, ...] = ()  # for a `declared` call: the tensors that the body gives


class Imported(NamedTuple):
    """A whole network that is called as a block. `constants` are those that its contract uses."""

    key: str
    source: Source
    constants: dict[str, int]


@define(eq=False)
class DraftBlock:
    """One call of a `def` block, or the whole network. `variables` names some of its tensors.

    For a composite that takes a block, `declared` is a call that holds the spec's shape and
    relations. It is no member of any block, and nothing reads its outputs. `parts` are the ops
    that the spec itself names.
    """

    name: str
    site: ast.AST
    trail: Trail | None = None
    options: Options | None = None
    args: dict[str, object] = field(factory=dict)
    members: dict[str, Member] = field(factory=dict)
    inputs: dict[str, int] = field(factory=dict)
    outputs: tuple[int, ...] = ()
    variables: dict[int, str] = field(factory=dict)
    imported: Imported | None = None
    tie: Member | None = None
    same_as: Member | None = None
    callee: object = None
    given: dict[str, object] = field(factory=dict)  # `args`, as the text has them
    declared: DraftCall | None = None
    parts: frozenset[Op] = frozenset()

    def take_parameters(self, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            if isinstance(value, Tensor):
                self.inputs[name] = value.number
            elif not tensors_in(value):
                self.args[name], self.given[name] = _as_data(value), value

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Member]]:
        """Every member at any depth with its dotted path; a block comes after its members."""
        for name, member in self.members.items():
            if isinstance(member, DraftBlock):
                yield from member.walk(f"{prefix}{name}.")
            yield prefix + name, member


Member = DraftCall | DraftBlock


@define(eq=False)
class Draft:
    """`outputs` is `None` for one that is never assigned."""

    source: Source
    calls: list[DraftCall]
    root: DraftBlock
    tensors: int
    outputs: tuple[int | None, ...]
    diagnostics: list[Diagnostic]
    has_options: bool
    # The first whole number assigned to each name outside any block or loop.
    constants: dict[str, int]
    contracted: list[DraftBlock]  # those that are `imported` or `declared`, the inner ones first
    steps: int = 0  # the work that unfolding took
    optional: frozenset[int] = frozenset()  # the tensors that may be `None` at run time
    patience: int | None = None  # the most calls to solve on sizes that a mistake hides

    @property
    def networks(self) -> list[DraftBlock]:
        """The calls of imported ones."""
        return [block for block in self.contracted if block.imported]


def as_written(source: Source, site: ast.AST, trail: Trail | None) -> tuple[ast.AST, Trail | None]:
    """For a place in a spec's body that unfolds in `source`, the call of that op."""
    while trail and source.is_in_other_spec(site):
        site, trail = trail.site, trail.outer
    return site, trail


def diagnose(
    source: Source,
    site: ast.AST | None,
    trail: Trail | None,
    code: str,
    message: str,
    helps: tuple[str, ...] = (),
) -> Diagnostic:
    """A diagnostic at `site` that also tells the loop iterations and the chain of blocks."""
    labels: list[Label] = []
    notes: list[str] = []
    if site and source.is_in_other_spec(site):
        inner, (site, trail) = source.span(site), as_written(source, site, trail)
        labels.append(Label(inner, f"in the definition of {Path(inner.file).stem}"))
        code = "E_SPEC" if code in ("E_SYNTAX", "E_NAME") else code
    while trail and len(labels) + len(notes) < _MOST_CONTEXT:
        span = source.span(trail.site)
        if source.is_in_other_spec(trail.site):
            pass
        elif isinstance(trail.site, ast.For):
            note = f"in iteration {trail.iteration + 1} of the loop on line {span.line}"
            if site and span.file != source.span(site).file:
                note += f" of {span.file}"
            target = ast.unparse(trail.site.target)
            if _is_plain(trail.item) and target != "_":
                note += f", with {target} = {str(trail.item)[:60]}"
            notes.append(note)
        elif isinstance(trail.site, ast.alias):
            labels.append(Label(span, "imported here"))
        else:
            kind = "" if trail.is_op else "block "
            labels.append(Label(span, f"in this call of {kind}`{trail.block}`"))
        trail = trail.outer
    place = source.span(site) if site else None
    return Diagnostic(code, message, place, tuple(labels), tuple(notes), helps)


def _as_data(value: object) -> object:
    """A block's argument as the IR keeps it: an op, a block or a size goes by its name."""
    if isinstance(value, tuple):
        return tuple(map(_as_data, value))
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, Measured):
        return value.text
    return value.name if isinstance(value, Callee) else value


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, tuple) else (value,)
    return all(isinstance(item, int | float | str) for item in items)
