"""A spec's page as HTML, from the site's own templates. The browser then strips what could act."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import markdown

from opspec.base.diagnostics import error
from opspec.editor.playground.question import Answer
from opspec.editor.playground.views import drawn
from opspec.plan.plan import Plan
from opspec.report.diagram import Graphviz
from opspec.site.markup import Markup
from opspec.site.op_page import OpPage
from opspec.site.render import Templates
from opspec.spec.registry import Registry

# Laying out more than these could hold up the page.
_MOST_LETTERS, _MOST_TAGS, _MOST_DIAGRAMS = 300_000, 20_000, 12
_EXTENSIONS = ("admonition", "attr_list", "md_in_html", "tables", "pymdownx.superfences")


def page(
    name: str, registry: Registry, overrides: Sequence[Path], typed: set[str], graphviz: Graphviz
) -> Answer:
    """Its diagrams go apart from its HTML, in which a description may have put anything."""
    op, drawings = OpPage(name, registry), list[str]()

    def diagram(plan: Plan, _text: str, depth: int = 1) -> Markup:
        if len(drawings) == _MOST_DIAGRAMS:
            return Markup("")
        drawings.append(drawn(plan, depth, typed, graphviz))
        return Markup(f'<div data-diagram="{len(drawings) - 1}"></div>')

    specs = [node.leaf.op.spec for plan in op.plans for node in plan.walk() if node.leaf]
    must_build = any(s.weights is None and s.torch and s.torch.has_members for s in specs)
    values = {"op": op, "spec": op.spec, "curve": None, "networks": [], "diagram": diagram}
    text = Templates(overrides).render("playground/op.md.jinja", must_build=must_build, **values)
    return {"html": to_html(text), "diagrams": drawings}


def to_html(text: str) -> str:
    if len(text) <= _MOST_LETTERS:
        html = str(markdown.markdown(text, extensions=_EXTENSIONS))
        if html.count("<") <= _MOST_TAGS:
            return html
    raise error(
        "E_LIMIT", "the page is too long for the playground", None, "`opspec docs` writes it"
    )
