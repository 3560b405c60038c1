"""The sidebar: each index page has its pages under it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

Sections = Mapping[str, Sequence[object]]
# Every page carries the open part of the sidebar, so a long list would make a build quadratic.
LONGEST_LIST = 60


def entries(pages: Mapping[str, str]) -> list[object]:
    """Entries for these titles and paths. Many are put in runs, named by their ends."""
    if len(pages) <= LONGEST_LIST:
        return [{title: path} for title, path in pages.items()]
    titles, length = list(pages), math.isqrt(len(pages)) + 10
    runs = [titles[start : start + length] for start in range(0, len(titles), length)]
    return [{f"{run[0]} to {run[-1]}": [{title: pages[title]} for title in run]} for run in runs]


def expanded(entry: object, sections: Sections) -> object:
    """The navigation, in which a section that lists an index page also lists its pages."""
    if isinstance(entry, dict):
        return {title: expanded(item, sections) for title, item in entry.items()}
    if not isinstance(entry, list):
        return entry
    return [
        added
        for item in entry
        for added in [expanded(item, sections), *sections.get(str(item), ())]
    ]
