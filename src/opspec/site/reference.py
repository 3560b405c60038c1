"""Renders the whole reference, as texts by their paths under its folder."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from attrs import define, field, frozen

from opspec import api
from opspec.base import resources
from opspec.base.diagnostics import CODES, Diagnostic, Error
from opspec.base.dtypes import BYTES, FAMILIES
from opspec.plan.plan import Plan
from opspec.report.diagram import Drawing
from opspec.site.markup import Markup, escaped, page_name
from opspec.site.navigation import Sections, entries
from opspec.site.op_page import OpPage
from opspec.site.pages import format_page
from opspec.site.pages.attachments import attached
from opspec.site.pages.categories import by_category, category_key
from opspec.site.pages.curves import CATEGORY, Curve, curves
from opspec.site.pages.memory import Results, Run, Shelf, stamps
from opspec.site.pages.names import libraries, search_script
from opspec.site.pages.network_page import NetworkPage, network_page
from opspec.site.playground.files import playground_files
from opspec.site.render import Templates, heading
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.schema import json_schema
from opspec.spec.registry import Registry

FOLDER = "reference"
SCRIPT = "assets/opspec.js"
# Served as one, so that a site's mkdocs.yml need name only the first.
_SCRIPTS = (SCRIPT, "assets/search.js")
_LEAST_SCALE = 0.85  # of a diagram, below which it scrolls rather than shrinks
Files = dict[str, str | bytes]


@frozen
class Reference:
    """`sections` gives, for each index page, the navigation entries that belong under it.

    `home` is a front page, for a site that has no manual. `diagnostics` are those of broken specs,
    whose pages are as they last were, or missing.
    """

    files: Files
    home: str
    sections: Sections
    diagnostics: tuple[Diagnostic, ...] = ()


@define
class Memory:
    """What the next generation can use again. One that `forgives` goes on past a broken spec."""

    forgives: bool = False
    ops: Shelf[OpPage] = field(factory=Shelf)
    networks: Shelf[NetworkPage] = field(factory=Shelf)
    curves: Results[dict[str, Curve]] = field(factory=Results)
    files: Results[Mapping[str, str | bytes]] = field(factory=Results)


def reference(
    registry: Registry,
    templates: Templates,
    curve_cache: Path | None,
    memory: Memory | None = None,
    edited_only: bool = False,
) -> Reference:
    """Every page. Without a `curve_cache` no curves are drawn, and so no op is run."""
    memory = memory or Memory()
    origins = [(name, registry.is_builtin(name)) for name in registry]
    places = sorted(stamps(offer.path for offers in registry.offers.values() for offer in offers))
    run = Run(registry, hash((*origins, *places, *stamps([resources.NETWORKS]).items())))
    run.edited_only = edited_only
    ops = memory.ops.pages(registry, partial(_worked_page, registry), run)
    networks = memory.networks.pages(api.zoo_names(), lambda n: (network_page(n), None), run)
    diagnostics = tuple(dict.fromkeys([*run.diagnostics, *run.consequences]))
    if diagnostics and not memory.forgives:
        raise Error(*diagnostics)

    drawn: dict[str, Curve] = {}
    if curve_cache:
        curved = {n: op for n, op in ops.items() if category_key(op.spec.category) == CATEGORY}
        drawn = memory.curves.get("", curved, partial(curves, registry, curved, curve_cache))
    look = stamps(templates.folders)
    files: Files = {}
    files |= memory.files.get("", look, partial(_fixed_files, templates))
    for name, op in ops.items():
        users = [network for network in networks.values() if name in network.ops]
        description, attachments = attached(op.spec, op.written_description)
        op.description = Markup(description)
        files |= {f"ops/{address}": path.read_bytes() for address, path in attachments.items()}
        inputs = (look, op, description, drawn.get(name), [network.name for network in users])
        make = partial(op_files, op, templates, users, drawn.get(name))
        files |= memory.files.get(f"ops/{name}", inputs, make)
    for name, network in networks.items():
        make = partial(_network_files, network, templates)
        files |= memory.files.get(f"networks/{name}", (look, network), make)
    indexes, sections = _indexes(ops, networks, templates)
    files |= indexes
    loader, playground = playground_files(registry, templates, [op.spec for op in ops.values()])
    files |= playground | {SCRIPT: f"{files[SCRIPT]!s}\n{loader}"}
    home = templates.render("home.md.jinja", own=[op for op in ops.values() if not op.builtin])
    return Reference(files, home, sections, diagnostics)


def _fixed_files(templates: Templates) -> dict[str, str]:
    """Those that no spec affects."""
    files = {
        "assets/opspec.css": templates.read("assets/opspec.css"),
        SCRIPT: "\n".join(map(templates.read, _SCRIPTS)),
        "errors/index.md": templates.render("error_index.md.jinja", codes=CODES),
        "spec-format.md": format_text(templates),
        "spec.schema.json": json.dumps(json_schema(), indent=2) + "\n",
    }
    for code, meaning in CODES.items():
        text = Markup(templates.read(f"errors/{code}.md"))
        files[f"errors/{code}.md"] = templates.render(
            "error.md.jinja", code=code, meaning=meaning, text=text
        )
    return files


def _indexes(
    ops: Mapping[str, OpPage], networks: Mapping[str, NetworkPage], templates: Templates
) -> tuple[dict[str, str], Sections]:
    categories = {
        category: [ops[spec.name] for spec in specs]
        for category, specs in by_category(op.spec for op in ops.values()).items()
    }
    others = libraries(ops.values())
    files = {
        "ops/index.md": templates.render(
            "op_index.md.jinja", categories=categories, libraries=others
        ),
        "networks/index.md": templates.render("network_index.md.jinja", networks=networks),
        "assets/names.js": search_script(ops.values(), networks),
    }
    for library in others:
        files[f"ops/{library.page}"] = templates.render("names.md.jinja", library=library, ops=ops)
    sections = {
        "ops": [
            {"By other names": [{f"From {o.title}": f"{FOLDER}/ops/{o.page}"} for o in others]},
            *(
                {heading(category): _entries("ops", [op.name for op in pages])}
                for category, pages in categories.items()
            ),
        ],
        "networks": _entries("networks", networks),
        "errors": _entries("errors", CODES),
    }
    return files, {f"{FOLDER}/{folder}/index.md": listed for folder, listed in sections.items()}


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
        drawing = Drawing(plan, depth)
        files[f"{folder}/{address}"] = drawing.svg(_from_diagram)
        inline = drawing.svg(lambda op: f"../ops/{page_name(op)}")
        return Markup(
            f'<div class="opspec-diagram" role="group" aria-label="{escaped(text)}" '
            f'style="--least: {drawing.width * _LEAST_SCALE:.0f}px" data-search-exclude="">\n'
            f"{inline}\n</div>\n\n[Open the diagram alone]({address}){{ .opspec-open }}"
        )

    return diagram


def _from_diagram(op: str) -> str:
    """No builder follows the links in an SVG file. This one works from disk too."""
    return f"../../ops/{page_name(op).removesuffix('.md')}/index.html"


def flattened(files: Files) -> Files:
    """The files for a site whose pages are `page.html`, and not `page/index.html`."""
    return {
        name: data.replace('/index.html">', '.html">')
        if isinstance(data, str) and "/diagrams/" in name
        else data
        for name, data in files.items()
    }


def _entries(folder: str, names: Iterable[str]) -> list[object]:
    return entries({name: f"{FOLDER}/{folder}/{page_name(name)}" for name in names})


def _worked_page(registry: Registry, name: str) -> tuple[OpPage, Spec]:
    page = OpPage(name, registry)
    page.examples  # noqa: B018 - so that a wrong example is reported beside the other specs' errors
    return page, page.spec
