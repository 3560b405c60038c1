"""Turns the original's names, which may be any strings, into names that a network can have."""

from __future__ import annotations

import itertools
import keyword
import re
import unicodedata
from collections.abc import Container, Iterator

from opspec.frontend.calls.options import TAKEN_NAMES
from opspec.spec.format.arguments import CALL_OPTIONS

ATTENTION = re.compile("attention|attend|attn", re.IGNORECASE)
_LONGEST, _LONGEST_KEYWORD = 48, 32


def identifier(text: str, otherwise: str) -> str:
    """ASCII only, since Python's parser reads some distinct letters as one."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", plain, flags=re.ASCII)[-_LONGEST:].strip("_") or otherwise
    name = f"{otherwise}{name}" if name[0].isdigit() else name
    return f"{name}_" if keyword.iskeyword(name) else name


def variable_name(text: str, otherwise: str = "h") -> str:
    name = identifier(text, otherwise)
    return f"{name}_" if name in CALL_OPTIONS else name


def shortened(name: str) -> str:
    """Its first words, so that `name=name` fits a line."""
    return name if len(name) <= _LONGEST_KEYWORD else name[: _LONGEST_KEYWORD + 1].rsplit("_", 1)[0]


def module_name(text: str, otherwise: str) -> str:
    name = identifier(text, otherwise)
    if name.startswith("register_"):
        return f"own_{name}"
    # `n3` is what an unnamed node is called.
    return f"{name}_" if name in TAKEN_NAMES or re.fullmatch(r"n\d*", name) else name


def variants(name: str) -> Iterator[str]:
    yield name
    joint = "_" if name[-1].isdigit() else ""
    yield from (f"{name}{joint}{number}" for number in itertools.count(2))


def unused_name(name: str, *taken: Container[str]) -> str:
    return next(new for new in variants(name) if not any(new in names for names in taken))


def words_of(*names: str) -> frozenset[str]:
    """In lower case and the singular: `LayerNorms` has `layer` and `norm`."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", " ".join(names))
    return frozenset(
        word.lower().removesuffix("s") if len(word) > 3 else word.lower() for word in found
    )


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
