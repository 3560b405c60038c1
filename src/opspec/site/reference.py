"""Renders the whole reference, as texts by their paths under its folder."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from attrs import frozen

from opspec import api
from opspec.base.diagnostics import CODES, Diagnostic, Error
from opspec.base.dtypes import BYTES, FAMILIES
from opspec.plan.plan import Plan
from opspec.report.diagram import svg
from opspec.site import format_page
from opspec.site.curves import Curve, curves
from opspec.site.markup import Markup, escaped
from opspec.site.network_page import NetworkPage, network_page
from opspec.site.op_page import OpPage
from opspec.site.render import Templates, page_name
from opspec.spec.format.schema import json_schema
from opspec.spec.registry import Registry

FOLDER = "reference"
ASSETS = ("assets/opspec.css", "assets/opspec.js")
T = TypeVar("T")


@frozen
class Reference:
    """`sections` gives, for each index page, the navigation entries that belong under it.

    `home` is a front page, for a site that has no manual.
    """

    files: dict[str, str]
    home: str
    sections: dict[str, Sequence[object]]


def reference(registry: Registry, templates: Templates, curve_cache: Path | None) -> Reference:
    """Every page. Without a `curve_cache` no curves are drawn, and so no op is run."""
    ops = _each(registry, lambda name: _worked_page(name, registry))
    networks = _each(api.zoo_names(), network_page)
    drawn = curves(registry, ops, curve_cache) if curve_cache else {}
    categories: dict[str, list[OpPage]] = {}
    for op in sorted(ops.values(), key=lambda op: op.spec.category):
        categories.setdefault(op.spec.category, []).append(op)

    files = {name: templates.read(name) for name in ASSETS}
    for op in ops.values():
        files |= op_files(op, templates, networks.values(), drawn.get(op.name))
    for network in networks.values():
        files |= _network_files(network, templates)
    for code, meaning in CODES.items():
        text = Markup(templates.read(f"errors/{code}.md"))
        files[f"errors/{code}.md"] = templates.render(
            "error.md.jinja", code=code, meaning=meaning, text=text
        )
    files |= {
        "ops/index.md": templates.render("op_index.md.jinja", categories=categories),
        "networks/index.md": templates.render("network_index.md.jinja", networks=networks),
        "errors/index.md": templates.render("error_index.md.jinja", codes=CODES),
        "spec-format.md": format_text(templates),
        "spec.schema.json": json.dumps(json_schema(), indent=2) + "\n",
    }
    sections: dict[str, Sequence[object]] = {
        "ops": [
            {category.capitalize(): _entries("ops", [op.name for op in pages])}
            for category, pages in categories.items()
        ],
        "networks": _entries("networks", networks),
        "errors": _entries("errors", CODES),
    }
    return Reference(
        files,
        templates.render("home.md.jinja", own=[op for op in ops.values() if not op.builtin]),
        {f"{FOLDER}/{folder}/index.md": entries for folder, entries in sections.items()},
    )


def op_files(
    op: OpPage,
    templates: Templates,
    networks: Iterable[NetworkPage] = (),
    curve: Curve | None = None,
) -> dict[str, str]:
    """An op's page and the diagrams that it shows, which its template asks for by `diagram`."""
    files: dict[str, str] = {}
    page = templates.render(
        "op.md.jinja",
        op=op,
        spec=op.spec,
        curve=curve,
        networks=[network.name for network in networks if op.name in network.ops],
        diagram=_drawer("ops", op.name, files),
    )
    return {f"ops/{page_name(op.name)}": page, **files}


def format_text(templates: Templates) -> str:
    return templates.render(
        "spec_format.md.jinja",
        tables=format_page.tables(),
        functions=format_page.functions(),
        evaluated=format_page.evaluated,
        dtypes=BYTES,
        families=FAMILIES,
    )


def _network_files(network: NetworkPage, templates: Templates) -> dict[str, str]:
    files: dict[str, str] = {}
    diagram = _drawer("networks", network.name, files)
    page = templates.render("network.md.jinja", network=network, diagram=diagram)
    return {f"networks/{page_name(network.name)}": page, **files}


def _drawer(folder: str, name: str, files: dict[str, str]) -> Callable[..., str]:
    """A function that adds a plan's diagram to `files`, and gives the Markdown that shows it."""

    def diagram(plan: Plan, text: str, depth: int = 1) -> Markup:
        address = f"diagrams/{name}-{len(files) + 1}.svg"
        files[f"{folder}/{address}"] = svg(plan, depth=depth)
        return Markup(f"[![{escaped(text)}]({address})]({address}){{ .opspec-diagram }}")

    return diagram


def _entries(folder: str, names: Iterable[str]) -> list[Mapping[str, str]]:
    return [{name: f"{FOLDER}/{folder}/{page_name(name)}"} for name in names]


def _worked_page(name: str, registry: Registry) -> OpPage:
    page = OpPage(name, registry)
    page.examples  # noqa: B018 - so that a wrong example is reported beside the other specs' errors
    return page


def _each(names: Iterable[str], make: Callable[[str], T]) -> dict[str, T]:
    """A page for each name, or one error with everything that is wrong."""
    pages: dict[str, T] = {}
    diagnostics: list[Diagnostic] = []
    for name in names:
        try:
            pages[name] = make(name)
        except Error as caught:
            diagnostics += caught.diagnostics
    if diagnostics:
        raise Error(*dict.fromkeys(diagnostics))
    return pages
