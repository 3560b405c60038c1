"""Draws a plan as SVG or Mermaid.

Graphviz only places boxes of known sizes. It sees no text, so a drawing is the same whatever fonts
a machine has, and users' names never reach its parser.
"""

from __future__ import annotations

import json
import math
import re
import threading
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from html import escape
from itertools import pairwise
from typing import Any

from opspec.base.diagnostics import error
from opspec.ir.network import ResolvedNetwork
from opspec.report.outline import Box, Outline
from opspec.report.table import headline

MAX_BOXES = 1000
MAX_ROWS_CROSSED = 4000  # by all arrows together; the layout's time grows steeply with this
_LONGEST_LABEL = 72
_TITLE, _DETAIL = 12.5, 11  # font sizes
_ADVANCE = 0.61  # a monospaced letter's width, over the font size
_HEIGHT, _MARGIN, _POINTS_PER_INCH = 40, 4, 72
_LAYING_OUT = threading.Lock()  # Graphviz keeps global state
Graphviz = Callable[[str], str]  # from DOT to the `json0` of its layout by `dot`
_GRAPHVIZ: ContextVar[Graphviz] = ContextVar("graphviz")

# Text takes the page's colour and fills are translucent, so one drawing suits light and dark.
# Opened alone it has no page, and a browser would put its light text on white.
_STYLE = f"""\
svg.opspec:root {{ color: #1f2430; background: #fff }}
@media (prefers-color-scheme: dark) {{ svg.opspec:root {{ color: #e3e6ee; background: #1e2129 }} }}
.opspec text {{ font: {_TITLE}px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace;
  fill: currentColor; text-anchor: middle }}
.opspec .detail {{ font-size: {_DETAIL}px; opacity: .72 }}
.opspec rect {{ fill: #8590a6; stroke: #8590a6; fill-opacity: .13 }}
.opspec .port rect {{ fill: #2da36f; stroke: #2da36f }}
.opspec .weights rect {{ fill: #4585ee; stroke: #4585ee }}
.opspec .block rect, .opspec .frame rect {{ fill: #9a6be8; stroke: #9a6be8 }}
.opspec .frame rect {{ fill-opacity: .05; stroke-dasharray: 4 3 }}
.opspec .frame text {{ font-size: {_DETAIL}px; text-anchor: start; fill: #fff }}
.opspec .frame .tab {{ fill: #7a52c7; fill-opacity: 1; stroke: none }}
.opspec path {{ fill: none; stroke: #8590a6; stroke-width: 1.3 }}
.opspec polygon, .opspec circle {{ fill: #8590a6 }}"""


def svg(plan: ResolvedNetwork, depth: int | None = None, fold: bool = True) -> str:
    """The layers to `depth` levels: unless it is given two, or one if two are too many to draw.

    `fold` draws a run of equal layers once.
    """
    return Drawing(plan, depth, fold).svg()


class Drawing:
    """A plan's boxes and arrows, laid out."""

    def __init__(self, plan: ResolvedNetwork, depth: int | None = None, fold: bool = True) -> None:
        self._plan, self._outline = plan, Outline(plan, depth, fold)
        if depth is None and _excess(self._outline):
            self._outline = Outline(plan, 1, fold)
        if message := _excess(self._outline):
            raise error("E_LIMIT", message, None, "lower the depth, or group layers with `def`")
        self._layout = _layout(self._outline)
        _, _, width, self._top = _numbers(self._layout["bb"])
        self.width = math.ceil(width) + 2 * _MARGIN

    def svg(self, address: Callable[[str], str] | None = None) -> str:
        """With `address`, which gives that of an op's page, each op's box is a link."""
        layout, top, width = self._layout, self._top, self.width
        places = {item["name"].removeprefix("cluster_"): item for item in layout["objects"]}
        height = math.ceil(top) + 2 * _MARGIN

        def shape(box: Box) -> str:
            drawn = _shape(box, places[box.id], top)
            op = self._outline.ops.get(box.id)
            return f'<a href="{escape(address(op))}">{drawn}</a>' if address and op else drawn

        role = "group" if address else "img"  # a screen reader finds no links inside an image
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" class="opspec" role="{role}" width="{width}" '
            f'height="{height}" viewBox="{-_MARGIN} {-_MARGIN} {width} {height}">',
            f"<title>{escape(headline(self._plan))}</title>",
            f"<style>\n{_STYLE}\n</style>",
            *(_arrow(edge["pos"], top) for edge in layout["edges"]),
            *map(shape, _all(self._outline.boxes)),
            "</svg>",
        ]
        return "\n".join(parts)


def mermaid(plan: ResolvedNetwork, depth: int | None = None, fold: bool = True) -> str:
    """The same diagram as `svg`, as the source of a Mermaid flowchart."""
    outline = Outline(plan, depth, fold)

    def text(label: str) -> str:
        return re.sub(r"[^\w \[\],.:=/\N{MULTIPLICATION SIGN}]", lambda m: f"#{ord(m[0])};", label)

    def lines(boxes: Sequence[Box], indent: str) -> Iterator[str]:
        for box in boxes:
            if box.inside:
                yield f'{indent}subgraph {box.id}["{text(box.title)}"]'
                yield from lines(box.inside, indent + "  ")
                yield f"{indent}end"
            elif box.kind == "fork":
                yield f'{indent}{box.id}((" "))'
            else:
                label = f'["{text(box.title)}<br>{text(box.detail)}"]'
                yield indent + box.id + (f"({label})" if box.kind == "port" else label)

    arrows = [f"  {source} --> {target}" for source, target in outline.arrows]
    return "\n".join(["flowchart TD", *lines(outline.boxes, "  "), *arrows])


def _excess(outline: Outline) -> str | None:
    rows: dict[str, int] = {}
    for source, target in outline.arrows:  # they are listed from the top down
        rows[target] = max(rows.get(target, 0), rows.setdefault(source, 0) + 1)
    crossed = sum(rows[target] - rows[source] for source, target in outline.arrows)
    for count, limit, what in (
        (outline.count, MAX_BOXES, "boxes"),
        (crossed, MAX_ROWS_CROSSED, "rows for its arrows to cross"),
    ):
        if count > limit:
            return f"the drawing would have {count:,} {what}, and the limit is {limit:,}"
    return None


def _layout(outline: Outline) -> dict[str, Any]:
    def statements(boxes: Sequence[Box]) -> Iterator[str]:
        for box in boxes:
            if box.inside:
                # An empty table of the title's size keeps its place free.
                size = f'width="{math.ceil(_width(box.title, _DETAIL))}" height="12"'
                yield f"subgraph cluster_{box.id} {{ labeljust=l; margin=10;"
                yield f'label=<<table border="0" {size}><tr><td></td></tr></table>>;'
                yield from statements(box.inside)
                yield "}"
            elif box.kind == "fork":
                yield f"{box.id} [shape=point, width=0.08, height=0.08];"
            else:
                width = max(_width(box.title, _TITLE), _width(box.detail, _DETAIL)) + 28
                yield f"{box.id} [width={width / _POINTS_PER_INCH:.3f}];"

    # Arrows between consecutive layers weigh more, which keeps the main path straight.
    following = dict(pairwise(box.id for box in _all(outline.boxes) if not box.inside))
    source = [
        "digraph { ranksep=0.3; nodesep=0.3; nslimit=20; edge [arrowsize=0.6];",
        f'node [shape=box, fixedsize=true, label="", height={_HEIGHT / _POINTS_PER_INCH:.3f}];',
        *statements(outline.boxes),
        *(f"{a} -> {b} [weight={8 if following.get(a) == b else 1}];" for a, b in outline.arrows),
        "}",
    ]
    layout: dict[str, Any] = json.loads(_GRAPHVIZ.get(_installed_graphviz)("\n".join(source)))
    return layout


@contextmanager
def laid_out_by(graphviz: Graphviz) -> Iterator[None]:
    """Draw with another build of Graphviz, such as a browser's."""
    token = _GRAPHVIZ.set(graphviz)
    try:
        yield
    finally:
        _GRAPHVIZ.reset(token)


def _installed_graphviz(dot: str) -> str:
    try:
        from pygraphviz import AGraph
    except ImportError as caught:
        fix = "on a minimal Linux, install GLib (`libglib2.0-0`); Mermaid diagrams need nothing"
        raise error("E_ARGUMENT", f"cannot load Graphviz: {caught}", None, fix) from None

    with _LAYING_OUT:
        drawn: bytes = AGraph(string=dot).draw(format="json0", prog="dot")
    return drawn.decode()


def _shape(box: Box, place: dict[str, str], top: float) -> str:
    """Graphviz's y axis points up, and SVG's points down from `top`."""
    title = escape(_shown(box.title))
    if box.inside:
        left, bottom, right, upper = _numbers(place["bb"])
        x, y, width, height = left, top - upper, right - left, upper - bottom
        tab = f'x="{x:g}" y="{y:g}" width="{_width(box.title, _DETAIL) + 14:g}" height="18" rx="6"'
        texts = f'<rect class="tab" {tab}/><text x="{x + 7:g}" y="{y + 13:g}">{title}</text>'
    elif box.kind == "fork":
        middle, centre = _numbers(place["pos"])
        return f'<circle cx="{middle:g}" cy="{top - centre:g}" r="3"/>'
    else:
        middle, centre = _numbers(place["pos"])
        width, height = round(float(place["width"]) * _POINTS_PER_INCH, 1), _HEIGHT
        x, y = middle - width / 2, top - centre - height / 2
        detail = escape(_shown(box.detail))
        texts = f'<text x="{middle:g}" y="{y + 17:g}">{title}</text>'
        texts += f'<text class="detail" x="{middle:g}" y="{y + 32:g}">{detail}</text>'
    radius = height / 2 if box.kind == "port" else 6
    rect = f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" rx="{radius:g}"/>'
    return f'<g class="{box.kind}">{rect}{texts}</g>'


def _arrow(spline: str, top: float) -> str:
    """`spline` is `e,` and the arrow's tip, then the control points of cubic curves."""
    pairs = map(_numbers, spline.removeprefix("e,").split())
    tip, start, *curve = [complex(x, top - y) for x, y in pairs]
    across = (tip - curve[-1]) * 0.45j

    def points(*points: complex) -> str:
        return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)

    head = points(tip, curve[-1] + across, curve[-1] - across)
    return f'<path d="M{points(start)} C{points(*curve)}"/><polygon points="{head}"/>'


def _all(boxes: Sequence[Box]) -> Iterator[Box]:
    for box in boxes:
        yield box
        yield from _all(box.inside)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _shown(text: str) -> str:
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _width(text: str, font_size: float) -> float:
    cells = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in _shown(text))
    return cells * font_size * _ADVANCE
