"""Finds the original's name for a value, by the words of its settings."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from attrs import evolve

from opspec.backend.importer.text.names import words_of
from opspec.backend.importer.text.values.roles import Role, Sort


def _words(text: str) -> list[str]:
    return text.split()


# Where several settings have one width, the one with the earliest of these words wins.
_WIDTHS = _words(
    "hidden model embd embed width intermediate ff ffn inner mlp dim channel feature vocab label "
    "classe expert rank unit position embedding bucket size"
)
_PARTS = frozenset(_words("head kv"))
_EXTENTS = frozenset(_words("window patch position"))
_DEPTHS = frozenset(_words("layer depth block stage"))
_MEASURES = frozenset(_words("size dim channel width d"))
_NOT_WIDTHS = frozenset(
    _words("id idx index beam chunk batch ratio stride kernel image sample window patch in")
)
_VAGUE = frozenset(_words("num n size rate prob p"))
# A setting with one of these is only for a layer that has it too.
_EXCLUSIVE = frozenset(
    _words("path decoder encoder text vision adapter summary layerdrop init mask final")
)
_RESULTS = frozenset(_words("classe class label vocab out output target action"))
_ROWS = frozenset(_words("position bucket"))
_INNER = frozenset(_words("intermediate ff ffn"))
_FEATURES = frozenset(_words("hidden model width dim channel feature"))
_SIDES = frozenset(_words("encoder decoder text vision"))
_SIDE = re.compile(f"^({'|'.join(sorted(_SIDES))})_")
_NARROW = frozenset(_words("attention attn activation classifier pooler embd feat"))


class Settings:
    def __init__(self, values: Mapping[str, object]) -> None:
        self.values: dict[str, object] = {}
        sides = Counter((_SIDE.sub("", name), repr(value)) for name, value in values.items())
        for name, value in values.items():
            # What an encoder and a decoder have alike may become one constant, so it names neither.
            if sides[_SIDE.sub("", name), repr(value)] > 1:
                self.values.setdefault(_SIDE.sub("", name), value)
            self.values[name] = value
        self._words = {name: words_of(name) for name in self.values}

    def name_for(self, value: object, role: Role) -> str | None:
        return self.best([name for name in self._with(value) if self.suits(name, role)], role)

    def of_result(self, value: int) -> str | None:
        """The number of classes, or the like."""
        return next((n for n in self._with(value) if self._words[n] & _RESULTS), None)

    def inner(self, value: int) -> str | None:
        """The width inside a feed-forward layer."""
        return next((n for n in self._with(value) if self._words[n] & _INNER), None)

    def of_side(self, value: object, role: Role) -> str | None:
        """The setting of the decoder, say, where the encoder has another of the same value."""
        sided = evolve(role, words=role.words | {role.side})
        names = [name for name in self._with(value) if self.suits(name, sided)]
        own = [name for name in names if role.side in self._words[name]]
        return self.best(own, sided)

    def tells_sides_apart(self, value: object, role: Role, sides: Iterable[str]) -> bool:
        return len({self.of_side(value, evolve(role, side=side)) for side in sides}) > 1

    def _with(self, value: object) -> list[str]:
        return [name for name, own in self.values.items() if own == value]

    def suits(self, name: str, role: Role) -> bool:
        words = self._words[name]
        is_depth = bool(words & _DEPTHS) and not words & _MEASURES
        if role.is_width:
            others = _NOT_WIDTHS | _PARTS | (_FEATURES if role.is_rows else set())
            is_other = is_depth or words & (others if _may_be_rows(role) else others | _ROWS)
            is_count = role.sort is Sort.COUNT and "group" in words & role.words
            return is_count or (not is_other and not words.isdisjoint(_WIDTHS))
        if role.sort is Sort.EXTENT:
            return bool(words & _EXTENTS)
        if not words & _EXCLUSIVE <= role.words:
            return False
        if role.sort is Sort.DEPTH:
            return is_depth
        if role.sort is Sort.WINDOW:
            return bool(words - _VAGUE) and words - _VAGUE <= role.words
        own = words_of(role.name) if len(role.name) > 1 else role.words
        return role.sort is Sort.REAL and self._shared(name, own) > 0

    def best(self, names: Iterable[str], role: Role) -> str | None:
        """One name for each width keeps an edit consistent. Others go by the layer's words."""

        def fit(name: str) -> tuple[int, ...]:
            words = self._words[name]
            rank = min((_WIDTHS.index(word) for word in words if word in _WIDTHS), default=0)
            if role.sort in (Sort.WIDTH, Sort.SIZE):
                return (-rank,)
            if role.is_rows and words & _SIDES:  # the sides may share the table
                return (-1,)
            return self._shared(name, role.words), -len(words & _NARROW), rank

        return max(names, key=fit, default=None)

    def part(self, value: object, is_count: bool) -> str | None:
        """A number of heads, or else their size."""
        names = [n for n, own in self.values.items() if own == value and self._words[n] & _PARTS]
        return next((n for n in names if self._words[n].isdisjoint(_MEASURES) == is_count), None)

    def lists(self, role: Role) -> dict[str, tuple[object, ...]]:
        return {
            name: value
            for name, value in self.values.items()
            if isinstance(value, tuple) and self.suits(name, role)
        }

    def _shared(self, name: str, words: frozenset[str]) -> int:
        return sum(any(_are_alike(a, b) for b in words) for a in self._words[name] - _VAGUE)


def _may_be_rows(role: Role) -> bool:
    return role.sort is Sort.COUNT or (role.sort is Sort.SIZE and bool(role.words))


def side_of(*names: str) -> str:
    """The part of a model that has settings of its own, such as its decoder, on a module's path."""
    return next((side for name in names for side in sorted(words_of(name) & _SIDES)), "")


def _are_alike(a: str, b: str) -> bool:
    short, long = sorted([a, b], key=len)
    is_part = len(short) > 2 and short in long
    return a == b or is_part or any(stem in a and stem in b for stem in ("drop", "att"))
