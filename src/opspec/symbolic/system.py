"""Propagation: binds each unknown as soon as an equation isolates it, and remembers why."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from attrs import define

from opspec.symbolic.condition import (
    Comparison,
    Junction,
    Truth,
    all_of,
    at_least,
    conjuncts,
    equal,
)
from opspec.symbolic.scope import Need
from opspec.symbolic.size import (
    Atom,
    Dim,
    Size,
    Terms,
    Unknown,
    from_terms,
    leaves,
    linear_in,
    substitute,
    unknowns,
)

_Site = TypeVar("_Site")
_Value = TypeVar("_Value")


@define(eq=False)
class Constraint(Generic[_Site]):
    """An open need, and whatever it is that needs it."""

    truth: Truth
    need: Need
    site: _Site


class System(Generic[_Site]):
    def __init__(self) -> None:
        self.values: dict[Atom, Dim] = {}
        self.reasons: dict[Atom, list[Constraint[_Site]]] = {}
        self.rank: dict[Unknown, tuple[bool, int]] = {}
        self.static: set[Atom] = set()
        self.conflicts: list[Constraint[_Site]] = []
        self.open: dict[Constraint[_Site], None] = {}
        self._watchers: dict[Atom, dict[Constraint[_Site], None]] = {}
        self._users: dict[Atom, list[Atom]] = {}
        self._queue: deque[Constraint[_Site]] = deque()

    def declare(self, unknown: Unknown, suppliable: bool) -> None:
        """Those that a user can supply, and then the oldest, are the last to be eliminated."""
        self.rank.setdefault(unknown, (not suppliable, len(self.rank)))

    def add(self, need: Need, site: _Site) -> None:
        self._queue.append(Constraint(need.truth, need, site))
        self._propagate()

    def assign(self, values: Mapping[Atom, Dim], reasons: list[Constraint[_Site]]) -> None:
        for unknown, value in values.items():
            assert isinstance(unknown, Unknown)
            self._bind(unknown, value, reasons)
        self._propagate()

    def resolve(self, value: _Value) -> _Value:
        """A size, a condition or a tuple of them, with what is known put in."""
        resolved: _Value = substitute(value, self.values) if self.values else value
        return resolved

    def support(self, wanted: Iterable[Atom]) -> list[Constraint[_Site]]:
        """The constraints that gave these unknowns their values."""
        found: dict[Constraint[_Site], None] = {}
        stack = sorted(wanted)
        seen = set(stack)
        while stack:
            for reason in self.reasons.get(stack.pop(), ()):
                found[reason] = None
                fresh = set(unknowns(reason.need.truth)) - seen
                seen |= fresh
                stack += sorted(fresh)
        return list(found)

    def for_all_sizes(self, truth: Truth) -> Truth | None:
        """An equation as it must hold whatever the run-time sizes, if its unknowns are fixed."""
        if not isinstance(truth, Comparison) or truth.sign != "==":
            return None
        coefficients: dict[tuple[Atom, ...], Terms] = {}
        for monomial, n in truth.size.terms.items():
            fixed = tuple([atom for atom in monomial if unknowns(atom)])
            if not all(atom.leaves <= self.static for atom in fixed):
                return None
            coefficients.setdefault(tuple([a for a in monomial if a not in fixed]), {})[fixed] = n
        return all_of([equal(from_terms(terms), 0) for terms in coefficients.values()])

    def _propagate(self) -> None:
        while self._queue:
            constraint = self._queue.popleft()
            self.open.pop(constraint, None)
            truth = constraint.truth = self.resolve(constraint.truth)
            if truth is False:
                self.conflicts.append(constraint)
            elif not (present := unknowns(truth)):
                constraint.truth = True  # a condition on run-time sizes is gathered afterwards
            elif isinstance(truth, Junction) and truth.word == "and":
                self._split(constraint, truth)
            elif len(present) < len(leaves(truth)) and (general := self.for_all_sizes(truth)):
                self._split(constraint, general)
            elif not self._isolate(constraint, present):
                self.open[constraint] = None
                for unknown in present:
                    self._watchers.setdefault(unknown, {})[constraint] = None

    def _split(self, constraint: Constraint[_Site], truth: Truth) -> None:
        constraint.truth = True
        self._queue += [Constraint(p, constraint.need, constraint.site) for p in conjuncts(truth)]

    def _isolate(self, constraint: Constraint[_Site], present: list[Unknown]) -> bool:
        truth = constraint.truth
        if not isinstance(truth, Comparison) or truth.sign != "==":
            return False
        for unknown in sorted(present, key=self.rank.__getitem__, reverse=True):
            if parts := linear_in(truth.size, unknown):
                factor, rest = parts
                if factor in (1, -1) or len(present) == 1:
                    constraint.truth = True
                    flip = isinstance(factor, Size) and min(factor.terms.values()) < 0
                    self._bind(unknown, rest // -factor if flip else -rest // factor, [constraint])
                    return True
        return False

    def _bind(self, unknown: Unknown, value: Dim, reasons: list[Constraint[_Site]]) -> None:
        self.values[unknown], self.reasons[unknown] = value, reasons
        # Values are kept fully substituted, so that looking one up never recurses.
        changed = [unknown, *self._users.pop(unknown, ())]
        for user in changed[1:]:
            self.values[user] = substitute(self.values[user], {unknown: value})
        others = unknowns(value)
        for other in others:
            self._users.setdefault(other, []).extend(changed)
        if unknown in self.static and isinstance(value, Size) and value.atom in others:
            self.static.update(others)
        self._queue += [c for c in self._watchers.pop(unknown, ()) if c in self.open]
        if reasons and not (isinstance(value, int) and unknown.low <= value <= unknown.high):
            fits = all_of((at_least(value, unknown.low), at_least(unknown.high, value)))
            limits = f"from {unknown.low} to {unknown.high}"
            template = f"`{unknown.label}` would have to be {{0}}, but must be {limits}"
            cause = reasons[0]
            need = Need(cause.need.truth, cause.need.rule, template, (value,))
            self._queue.append(Constraint(fits, need, cause.site))
