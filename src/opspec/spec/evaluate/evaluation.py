"""The state of one op being evaluated on given, perhaps symbolic, shapes."""

from __future__ import annotations

from collections.abc import Mapping

from opspec.symbolic.expression import environment
from opspec.symbolic.pack import Pack
from opspec.symbolic.scope import Need, Scope
from opspec.symbolic.size import LARGEST, Dim, Shape, Size, Unknown, may_be_zero

NOTHING_GIVEN: Mapping[str, object] = {}


class OpenRankError(Exception):
    """The op leaves the length of a pack to its neighbours."""


class Slot(Unknown):
    """An unknown that belongs to a call: its argument or size `name`, at `position` in a pack."""

    owner: int
    name: str
    position: int | None


class Evaluation:
    """`given` holds sizes that the solver found; `extension` is the length of an open pack."""

    __slots__ = (
        *("absent", "env", "extension", "fresh", "given", "rank_error", "op", "outputs"),
        *("owner", "scope", "has_zero"),
    )

    def __init__(
        self, op: str, owner: int, given: Mapping[str, object], extension: int | None
    ) -> None:
        self.op, self.owner, self.given, self.extension = op, owner, given, extension
        self.scope = Scope()
        self.env = environment(self.scope)
        self.fresh: dict[str, Size | Pack] = {}
        self.outputs: list[Shape] = []
        self.absent: frozenset[str] = frozenset()
        self.rank_error: str | None = None
        self.has_zero = False  # an input has an axis that is fixed at 0

    @property
    def broken(self) -> list[Need]:
        return [need for need in self.scope.needs if need.truth is False]

    def least(self, size: Dim) -> int:
        """How small a size that it makes may be: 0 only where an input's emptiness passes on."""
        return 0 if self.has_zero or (type(size) is Size and may_be_zero(size)) else 1

    def unknown(
        self, name: str, position: int | None = None, low: int = 1, high: int = LARGEST
    ) -> Size:
        suffix = "" if position is None else f"[{position}]"
        slot = Slot(
            f"{self.owner}.{self.op}.{name}{suffix}/{low}/{high}",
            f"{self.op}.{name}{suffix}",
            low,
            high,
        )
        slot.owner, slot.name, slot.position = self.owner, name, position
        return slot.size

    def unknown_pack(
        self,
        name: str,
        start: tuple[Dim | None, ...],
        more: bool,
        low: int = 1,
        high: int = LARGEST,
    ) -> Pack:
        """`start`, with unknowns in place of `None`; with `more`, followed by the extension."""
        if more:
            if self.extension is None:
                raise OpenRankError
            start = (*start, *[None] * self.extension)
        return Pack(
            [self.unknown(name, i, low, high) if n is None else n for i, n in enumerate(start)]
        )
