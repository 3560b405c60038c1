"""Other libraries' names for the ops: as tables, and as the list that the browser searches."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping

from attrs import frozen

from opspec.base.diagnostics import CODES
from opspec.site.markup import page_name
from opspec.site.op_page import LIBRARIES, OpPage
from opspec.site.pages.categories import by_category
from opspec.site.pages.network_page import NetworkPage
from opspec.spec.names import MODULES, PREFIXES, folded


@frozen
class Library:
    """`names` has the ops for each of the library's names, the likeliest first."""

    title: str
    page: str
    names: dict[str, list[str]]


def libraries(ops: Iterable[OpPage]) -> list[Library]:
    listed: dict[str, dict[str, list[str]]] = {library: {} for library in LIBRARIES}
    titles = dict(LIBRARIES)
    for op in ops:
        for library, names in op.spec.known_as.items():
            key = re.sub(r"[\W_]+", "-", library.lower())
            titles.setdefault(key, library)
            for name in names:
                listed.setdefault(key, {}).setdefault(name, []).append(op.name)
    return [
        Library(titles[library], f"from-{library}.md", _ordered(names))
        for library, names in listed.items()
    ]


def search_script(ops: Iterable[OpPage], networks: Mapping[str, NetworkPage]) -> str:
    """A script rather than JSON, which a page that is opened from disk may not read."""

    def entry(folder: str, name: str, about: str, **more: object) -> dict[str, object]:
        page = f"{folder}/{page_name(name).removesuffix('.md')}"
        return {"name": name, "page": page, "about": about.replace("`", ""), **more}

    pages = [
        *(
            entry("ops", s.name, s.summary, category=category, known=dict(s.known_as))
            for category, specs in by_category(op.spec for op in ops).items()
            for s in specs
        ),
        *(entry("networks", name, network.about) for name, network in networks.items()),
        *(entry("errors", code, meaning) for code, meaning in CODES.items()),
    ]
    names = {"prefixes": PREFIXES, "modules": MODULES, "pages": pages}
    return f"var opspecNames = {json.dumps(names, separators=(',', ':'))};\n"


def _ordered(names: Mapping[str, list[str]]) -> dict[str, list[str]]:
    def word(name: str) -> str:
        return folded(name.rpartition(".")[2])

    return {
        name: sorted(set(names[name]), key=lambda op: (folded(op) != word(name), len(op), op))
        for name in sorted(names, key=lambda name: (word(name), name))
    }
