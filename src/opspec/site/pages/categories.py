"""Groups ops by category, however each spec spells it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from statistics import mode

from opspec.spec.format.model.spec import Spec


def category_key(category: str) -> str:
    """The same for `Sequence` and `sequence`, or `my_ops` and `My ops`."""
    return " ".join(re.split(r"[\s_-]+", category.lower())).strip()


def by_category(specs: Iterable[Spec]) -> dict[str, list[Spec]]:
    """In order, and each under the spelling that most of its specs use."""
    groups: dict[str, list[Spec]] = {}
    for spec in specs:
        groups.setdefault(category_key(spec.category), []).append(spec)
    return {mode(spec.category for spec in groups[key]): groups[key] for key in sorted(groups)}
