"""A mistake as the solver records it. `blame` words it for people."""

from __future__ import annotations

from typing import Any

from attrs import define, field

from opspec.base.diagnostics import Diagnostic
from opspec.infer.sizes.system import Constraint
from opspec.symbolic.scope import Need
from opspec.symbolic.show import show
from opspec.symbolic.size import Atom, Dim, substitute

OPEN_CODES = ("E_AMBIGUOUS", "E_UNDECIDED")


@define(eq=False)
class Fault:
    """`where` is a call's index, a block or an end of the contract.

    `axes` are the (tensor, axis) pairs whose sizes clash, `names` the spec's names involved, and
    `causes` the constraints that fixed the unknowns involved.
    """

    code: str
    where: Any
    message: str
    rule: str = ""
    axes: list[tuple[int, int]] = field(factory=list)
    names: frozenset[str] = frozenset()
    causes: list[Constraint] = field(factory=list)
    tensors: list[int] = field(factory=list)
    notes: tuple[str, ...] = ()
    helps: tuple[str, ...] = ()
    inner: Diagnostic | None = None


def worded(need: Need, values: dict[Atom, Dim]) -> str:
    return need.template.format(*[show(substitute(value, values)) for value in need.values])
