"""Solves for the unknowns that propagation left, one connected group at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from attrs import define, field

from opspec.infer.fault import Cause, Site
from opspec.symbolic.condition import Comparison, Junction, Truth, all_of, any_of
from opspec.symbolic.scope import Need
from opspec.symbolic.search import Effort, UndecidedError, connected, solutions
from opspec.symbolic.size import Atom, Dim, Unknown, leaves, unknowns
from opspec.symbolic.system import System

Assignment = dict[Atom, Dim]
_MAX_REJECTED = 128
_PINNED_VALUES = 64


@define
class Group:
    """Unknowns that constraints join. `found` holds up to two of their solutions."""

    unknowns: list[Unknown]
    constraints: list[Cause]
    found: list[Assignment] = field(factory=list)
    undecided: bool = False
    effort: Effort = field(factory=Effort)


def open_groups(system: System[Site], together: list[list[Unknown]]) -> list[Group]:
    """The groups of unbound unknowns. Each list in `together` also joins its members."""
    free = [[unknown] for unknown in system.rank if unknown not in system.values]
    items: list[list[Unknown] | Cause] = [*free, *together, *system.open]

    def links(item: list[Unknown] | Cause) -> list[Unknown]:
        return item if isinstance(item, list) else unknowns(item.truth)

    groups = []
    for members in connected(items, links):
        present = {unknown for item in members for unknown in links(item)}
        constraints = [item for item in members if not isinstance(item, list)]
        if present:
            groups.append(Group(sorted(present, key=system.rank.__getitem__), constraints))
    return groups


def search(group: Group, system: System[Site], accept: Callable[[Assignment], bool]) -> None:
    """Fill in `group.found` with solutions that `accept` also takes."""
    rejected = 0
    try:
        for assignment in _candidates(group, system):
            if accept(assignment):
                group.found.append(assignment)
                if len(group.found) == 2:
                    return
            elif (rejected := rejected + 1) > _MAX_REJECTED:
                raise UndecidedError
    except UndecidedError:
        group.undecided = True


def _candidates(group: Group, system: System[Site]) -> Iterator[Assignment]:
    truths = [_at_every_size(constraint.truth, system) for constraint in group.constraints]
    if any(truth is None for truth in truths):
        yield from _pinned(group, system)
    elif not any(truth is False for truth in truths):
        conditions = [truth for truth in truths if isinstance(truth, Comparison | Junction)]
        for values in solutions(conditions, group.unknowns, group.effort):
            yield dict(zip(group.unknowns, values, strict=True))


def _at_every_size(truth: Truth, system: System[Site]) -> Truth | None:
    """The constraint without its run-time sizes, or `None` if an unknown may depend on them."""
    if len(unknowns(truth)) == len(leaves(truth)):
        return truth
    if isinstance(truth, Junction):
        parts = [_at_every_size(part, system) for part in truth.parts]
        known = [part for part in parts if part is not None]
        return (all_of if truth.word == "and" else any_of)(known) if known == parts else None
    if isinstance(truth, Comparison) and truth.sign == "==" and unknowns(truth):
        return system.for_all_sizes(truth)
    return True  # it becomes a condition that the model checks on entry


def _pinned(group: Group, system: System[Site]) -> Iterator[Assignment]:
    """Solutions that hold formulas in run-time sizes: fix the last unknowns and propagate."""
    for value in range(1, _PINNED_VALUES):
        pinned = System[None]()
        pinned.rank, pinned.static = system.rank, set(system.static)
        for constraint in group.constraints:
            pinned.add(Need(constraint.truth, constraint.need.rule, "", ()), None)
        for unknown in sorted(group.unknowns, key=system.static.__contains__)[::-1]:
            if unknown not in pinned.values:
                pinned.assign({unknown: value}, [])
                value = unknown.low
        fixed = [pinned.values[unknown] for unknown in group.unknowns if unknown in system.static]
        if not pinned.conflicts and not leaves(tuple(fixed)):
            yield {unknown: pinned.values[unknown] for unknown in group.unknowns}
    raise UndecidedError
