"""How stored weights differ from a model's, told briefly."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from attrs import Factory, define

from opspec.base.diagnostics import Diagnostic, Error, counted, listing
from opspec.base.dtypes import dtype_name

Shape = tuple[int, ...]
_SHOWN = 6


class Typed(Protocol):
    """A tensor, or a plan's record of one."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> object: ...


@define
class Differences:
    """`missing` and `unfit` are by the model's keys, and `left_over` by the checkpoint's."""

    missing: dict[str, Shape] = Factory(dict)
    left_over: dict[str, Shape] = Factory(dict)
    unfit: dict[str, str] = Factory(dict)
    sought: dict[str, str] = Factory(dict)  # the stored key of a missing one, if it differs
    resized: set[str] = Factory(set)  # unfit ones that are stored with another number of values
    reordered: set[str] = Factory(set)  # unfit ones whose stored axes are in another order

    @staticmethod
    def between(wanted: Mapping[str, Typed], stored: Mapping[str, Typed]) -> Differences:
        found = Differences()
        for key, weight in wanted.items():
            if key in stored:
                found.compare(key, weight, stored[key])
            else:
                found.missing[key] = tuple(weight.shape)
        found.left_over = {k: tuple(v.shape) for k, v in stored.items() if k not in wanted}
        return found

    def compare(self, key: str, wanted: Typed, stored: Typed, origin: str = "") -> None:
        shape, got = list(wanted.shape), list(stored.shape)
        where = f" (from `{origin}`)" if origin not in ("", key) else ""
        if _kind(wanted) != _kind(stored):
            kinds = dtype_name(wanted.dtype), dtype_name(stored.dtype)
            self.unfit[key] = f"is {kinds[0]}, but the stored one{where} is {kinds[1]}"
        elif shape != got:
            hint = ", its transpose" if len(shape) == 2 and shape == got[::-1] else ""
            self.unfit[key] = f"is {shape}, but the stored one{where} is {got}{hint}"
            if math.prod(shape) != math.prod(got):
                self.resized.add(key)
            elif sorted(shape) == sorted(got):
                self.reordered.add(key)

    def raise_if_any(self, source: object, *helps: str) -> None:
        sizes = len(self.missing), len(self.left_over), len(self.unfit)
        kinds = zip(sizes, ("missing", "left over", "unfit"), strict=True)
        counts = [f"{size} {kind}" for size, kind in kinds if size]
        if not counts:
            return
        notes = _lines("missing", {k: self._wanted(k) for k in self.missing})
        notes += _lines("left over", {k: str(list(s)) for k, s in self.left_over.items()})
        notes += _lines("does not fit", self.unfit)
        message = f"the weights in {source} do not fit the model: {listing(counts)}"
        pairs = list(self._pairings())[:_SHOWN]
        raise Error(Diagnostic("E_WEIGHTS", message, notes=tuple(notes), helps=(*pairs, *helps)))

    def _wanted(self, key: str) -> str:
        sought = self.sought.get(key, key)
        shape = str(list(self.missing[key]))
        return shape if sought == key else f"{shape}, sought as `{sought}`"

    def _pairings(self) -> Iterator[str]:
        """A missing and a left-over key that are alone in having their last name and sizes."""
        stored = _by_role(self.left_over)
        for role, (ours, *rivals) in _by_role(self.missing).items():
            if not rivals and len(stored.get(role, ())) == 1:
                theirs = stored[role][0]
                how = "" if self.missing[ours] == self.left_over[theirs] else ", reordered"
                yield f"the model's `{ours}` may be the stored `{theirs[:120]}`{how}"


def _by_role(shapes: Mapping[str, Shape]) -> dict[tuple[str, Shape], list[str]]:
    roles: dict[tuple[str, Shape], list[str]] = {}
    for key, shape in shapes.items():
        roles.setdefault((key.rpartition(".")[2], tuple(sorted(shape))), []).append(key)
    return roles


def _kind(weight: Typed) -> str:
    name = dtype_name(weight.dtype)
    return next((kind for kind in ("complex", "float") if kind in name), "whole")


def _families(keys: Iterable[str]) -> list[list[str]]:
    """Keys that differ only in their numbers, as those of repeated blocks do."""
    families: dict[str, list[str]] = {}
    for key in keys:
        families.setdefault(re.sub(r"\d+", "#", key), []).append(key)
    return list(families.values())


def _lines(kind: str, details: Mapping[str, str]) -> list[str]:
    families = _families(details)
    lines = []
    for first, *others in families[:_SHOWN]:
        line = f"{kind}: `{first[:120]}` {details[first]}"
        lines.append(f"{line}, and {len(others)} like it" if others else line)
    if rest := sum(map(len, families[_SHOWN:])):
        lines.append(f"{kind}: {counted(rest, 'other')}")
    return lines
