"""How stored weights differ from a model's, told briefly."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from typing import Any

from attrs import Factory, define

from opspec.diagnostics import Diagnostic, Error, counted, listing
from opspec.spec.dtypes import dtype_name

Shape = tuple[int, ...]
_SHOWN = 6
_PAIRED = 40


@define
class Mismatch:
    """`missing` and `unfit` are by the model's keys, and `left_over` by the checkpoint's."""

    missing: dict[str, Shape] = Factory(dict)
    left_over: dict[str, Shape] = Factory(dict)
    unfit: dict[str, str] = Factory(dict)
    sought: dict[str, str] = Factory(dict)  # the stored key of a missing one, if it differs

    @staticmethod
    def between(wanted: Mapping[str, Any], stored: Mapping[str, Any]) -> Mismatch:
        """Both hold things with a `shape` and a `dtype`, under the same keys."""
        found = Mismatch()
        for key, weight in wanted.items():
            if key in stored:
                found.compare(key, weight, stored[key])
            else:
                found.missing[key] = tuple(weight.shape)
        found.left_over = {k: tuple(v.shape) for k, v in stored.items() if k not in wanted}
        return found

    def compare(self, key: str, wanted: Any, stored: Any, origin: str = "") -> None:
        shape, got = list(wanted.shape), list(stored.shape)
        where = f" (from `{origin}`)" if origin not in ("", key) else ""
        if shape != got:
            hint = ", its transpose" if len(shape) == 2 and shape == got[::-1] else ""
            self.unfit[key] = f"is {shape}, but the stored one{where} is {got}{hint}"
        elif _is_float(wanted) != _is_float(stored):
            kinds = dtype_name(wanted.dtype), dtype_name(stored.dtype)
            self.unfit[key] = f"is {kinds[0]}, but the stored one{where} is {kinds[1]}"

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
        pairs = [f"the model's `{a}` may be the stored `{b[:120]}`" for a, b in self._pairings()]
        raise Error(Diagnostic("E_WEIGHTS", message, notes=tuple(notes), helps=(*pairs, *helps)))

    def _wanted(self, key: str) -> str:
        sought = self.sought.get(key, key)
        return f"{list(self.missing[key])}{f', sought as `{sought}`' * (sought != key)}"

    def _pairings(self) -> list[tuple[str, str]]:
        """Missing and left-over keys of the same shape, or its transpose, that read most alike."""
        missing, stored = (_firsts(keys)[:_PAIRED] for keys in (self.missing, self.left_over))
        scored = [
            (SequenceMatcher(None, a[:200], b[:200]).ratio(), a, b)
            for a in missing
            for b in stored
            if self.left_over[b] in (self.missing[a], self.missing[a][::-1])
        ]
        pairs: dict[str, str] = {}
        for _, a, b in sorted(scored, reverse=True):
            if a not in pairs and b not in pairs.values():
                pairs[a] = b
        return list(pairs.items())[:_SHOWN]


def _is_float(weight: Any) -> bool:
    return "float" in dtype_name(weight.dtype)


def _families(keys: Iterable[str]) -> list[list[str]]:
    """Keys that differ only in their numbers, as those of repeated blocks do."""
    families: dict[str, list[str]] = {}
    for key in keys:
        families.setdefault(re.sub(r"\d+", "#", key), []).append(key)
    return list(families.values())


def _firsts(keys: Iterable[str]) -> list[str]:
    return [family[0] for family in _families(keys)]


def _lines(kind: str, details: Mapping[str, str]) -> list[str]:
    families = _families(details)
    lines = [
        f"{kind}: `{first[:120]}` {details[first]}" + f", and {len(others)} like it" * bool(others)
        for first, *others in families[:_SHOWN]
    ]
    if rest := sum(map(len, families[_SHOWN:])):
        lines.append(f"{kind}: {counted(rest, 'other')}")
    return lines
