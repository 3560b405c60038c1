"""`opspec ops`: list and search the ops, or show one's page."""

from __future__ import annotations

import argparse
import json

from opspec.base.diagnostics import did_you_mean, error, listing
from opspec.cli.common import emit, registry_from
from opspec.site.markup import printable
from opspec.site.op_page import OpPage
from opspec.site.pages.categories import by_category, category_key
from opspec.site.render import Templates
from opspec.site.signature import call_form
from opspec.spec.expanded import expanded_json, expanded_text
from opspec.spec.format.model.spec import Spec
from opspec.spec.names import ops_known_as
from opspec.spec.registry import Registry


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="*", metavar="NAME", help="an op to show, or else words to search for"
    )
    parser.add_argument("--search", action="store_true", help="search even for an op's own name")
    parser.add_argument("--category", help="list only this category")
    parser.add_argument(
        "--expanded", action="store_true", help="print the op's whole spec, with each key's origin"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print")


def run(args: argparse.Namespace) -> int:
    registry, templates = registry_from(args), Templates(finalize=printable)
    name = " ".join(args.words)
    if args.expanded:
        _show_expanded(name, registry, args.format)
        return 0
    if name.removesuffix("()") in registry:
        name = name.removesuffix("()")
    one = name in registry and not (args.search or args.category)
    known = [] if one else ops_known_as(name, registry)
    specs = [registry[name].spec] if one else _matching(registry, name, args.category, known)
    diagnostics = [*registry.clashes.values(), *registry.broken_packages]
    if args.format == "json":
        ops = [_as_json(spec, registry) for spec in specs]
        emit(json.dumps({"ok": True, "ops": ops, "unavailable": diagnostics}, indent=2))
    elif one:
        page = OpPage(name, registry)
        emit(templates.render("terminal/op.txt.jinja", op=page, spec=page.spec).rstrip())
    else:
        replacing = list(filter(registry.replaces_builtin, registry))
        groups = _groups(specs, name, known)
        values = {"specs": specs, "groups": groups, "replacing": replacing}
        emit(templates.render("terminal/ops.txt.jinja", **values, diagnostics=diagnostics).strip())
    return 0


def _show_expanded(name: str, registry: Registry, form: str) -> None:
    if not name:
        message = "--expanded needs the name of an op"
        raise error("E_ARGUMENT", message, None, "as in `opspec ops NAME --expanded`")
    if name not in registry:
        known = [f"did you mean `{op}`?" for op in ops_known_as(name, registry)[:1]]
        helps = known or did_you_mean(name, registry) or ("`opspec ops` lists them all",)
        raise error("E_NAME", f"there is no op `{name}`", None, *helps)
    spec = registry[name].spec
    if form == "json":
        ops = [_as_json(spec, registry) | expanded_json(spec)]
        emit(json.dumps({"ok": True, "ops": ops}, indent=2, default=str))
    else:
        emit(expanded_text(spec).rstrip())


def _groups(specs: list[Spec], query: str, known: list[str]) -> dict[str, list[Spec]]:
    """By heading: the ops of that name, and then the others' categories."""
    named = [spec for spec in specs if spec.name in known]
    others = by_category(spec for spec in specs if spec.name not in known)
    return {f"Known as {query}": named, **others} if named else others


def _matching(registry: Registry, query: str, category: str | None, known: list[str]) -> list[Spec]:
    """The `known` ops. Then those with every word in a name, their category or their summary; or
    else, anywhere in their prose.
    """
    specs = [op.spec for op in registry.values()]
    if category is not None:
        categories = list(by_category(specs))
        specs = [spec for spec in specs if category_key(spec.category) == category_key(category)]
        if not specs:
            helps = did_you_mean(category, categories) or (f"they are {listing(categories)}",)
            raise error("E_NAME", f"there is no category `{category}`", None, *helps)
    words = query.lower().split()
    first = [spec for name in known for spec in specs if spec.name == name]
    others = [spec for spec in specs if spec.name not in known]
    for in_depth in (False, True):
        found = [s for s in others if all(word in _text(s, in_depth) for word in words)]
        if first or found:
            return first + found
    helps = did_you_mean(query, registry) or ("`opspec ops` lists them all",)
    raise error("E_NAME", f"no op matches `{query}`", None, *helps)


def _text(spec: Spec, in_depth: bool) -> str:
    more = [spec.description, *spec.args] if in_depth else []
    more += [name for names in spec.known_as.values() for name in names]
    return " ".join([spec.name, spec.category, spec.summary, *more]).lower()


def _as_json(spec: Spec, registry: Registry) -> dict[str, object]:
    return {
        "name": spec.name,
        "identity": spec.identity,
        "category": spec.category,
        "summary": spec.summary,
        "known_as": dict(spec.known_as),
        "call": call_form(spec),
        "shape": str(spec.shape),
        "path": str(spec.path),
        "builtin": registry.is_builtin(spec.name),
        "replaces_builtin": registry.replaces_builtin(spec.name),
    }
