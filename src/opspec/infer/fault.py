"""A mistake as the solver records it. `explain` words it for people."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from attrs import define, field

from opspec.base.diagnostics import Diagnostic
from opspec.frontend.draft import DraftCall
from opspec.infer.contract import End
from opspec.symbolic.scope import Need
from opspec.symbolic.show import show
from opspec.symbolic.size import Atom, Dim, substitute
from opspec.symbolic.system import Constraint

OPEN_CODES = ("E_AMBIGUOUS", "E_UNDECIDED")

# What can require something of a size: a call, or a port of the contract.
Site: TypeAlias = DraftCall | End
Cause: TypeAlias = Constraint[Site]
# A tensor's number, and one of its axes.
TensorAxis: TypeAlias = tuple[int, int]


@define(eq=False)
class Fault:
    """`axes` are those whose sizes clash, and `names` the spec's names involved.

    `causes` are the constraints that fixed the unknowns involved. `inner` is what a composite's
    body, or the building of an op, has to say.
    """

    code: str
    site: Site
    message: str
    rule: str = ""
    axes: list[TensorAxis] = field(factory=list)
    names: frozenset[str] = frozenset()
    causes: list[Cause] = field(factory=list)
    tensors: list[int] = field(factory=list)
    notes: tuple[str, ...] = ()
    helps: tuple[str, ...] = ()
    inner: Diagnostic | None = None


def worded(need: Need, values: Mapping[Atom, Dim]) -> str:
    return need.template.format(*[show(substitute(value, values)) for value in need.values])
