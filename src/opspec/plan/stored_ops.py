"""What a stored plan records of its ops, and how that finds the same ops again."""

from __future__ import annotations

import ast
import hashlib
import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TypeVar

from attrs import evolve, frozen

from opspec.base import resources
from opspec.base.diagnostics import Diagnostic, Error, listing
from opspec.ir.graph import Graph, Instance
from opspec.spec.folders import project_name
from opspec.spec.format import python
from opspec.spec.format.arguments import brief
from opspec.spec.format.forms import ListOf, key
from opspec.spec.format.model.spec import Spec, Upgrade
from opspec.spec.format.model.values import TEXT
from opspec.spec.op import Catalog, Op
from opspec.spec.registry import Offer, Registry, builtin, builtin_registry, registry_of
from opspec.spec.upgrades import CallForm, pending, reaches_present

BUILT_IN, FOLDER = "built-in", "folder"
_UNRECORDED = "not built in"  # all that format 1 tells of such an op
_SHADOWED = "opspec."  # before a built-in's name, in a plan that uses another op of that name too
_NETWORK = "network"
_MAX_REPORTED = 20
_T = TypeVar("_T")


@frozen
class Origin:
    """Whose op it was."""

    source: str = key(TEXT, "It is `built-in`, `package NAME`, `project NAME` or `folder`.")
    digest: str = key(TEXT, "It identifies the spec's text.", "")
    upgrades: tuple[str, ...] = key(ListOf(TEXT), "It lists the upgrades that the spec had.", ())


@frozen
class StoredOps:
    """`calls` has the forms for the network's text, and for users' bodies by their digests."""

    versions: Mapping[str, int]
    origins: Mapping[str, Origin]
    calls: Mapping[str, Mapping[str, CallForm]] | None

    @staticmethod
    def of(graph: Graph) -> StoredOps:
        used = list(_calls(graph, _NETWORK, set()))
        others = {op.name for _, op in used if not op.is_builtin}
        ops: dict[str, Op] = {}
        calls: dict[str, dict[str, CallForm]] = {_NETWORK: {}}
        for caller, op in sorted(used, key=lambda use: (use[1].name, bool(use[1].written_as))):
            name = _SHADOWED + op.name if op.is_builtin and op.name in others else op.name
            ops[name] = op
            if caller:
                calls.setdefault(caller, {})[name] = op.written_as or CallForm.of(op.spec)
        versions = {name: op.spec.version for name, op in ops.items()}
        return StoredOps(versions, {name: _origin(op) for name, op in ops.items()}, calls)

    def origin(self, name: str) -> Origin:
        """Format 1 recorded none, but no other op could then have a built-in's name."""
        if name in self.origins:
            return self.origins[name]
        return Origin(source=BUILT_IN if name in first_release()["ops"] else _UNRECORDED)

    def name_of(self, op: Op) -> str | None:
        for name in (op.name, _SHADOWED + op.name):
            if name in self.versions and (self.origin(name).source == BUILT_IN) == op.is_builtin:
                return name
        return None

    def weight_upgrades(self, op: Op) -> list[Upgrade]:
        name = self.name_of(op)
        return pending(op.spec, self.versions[name], self.origin(name).upgrades) if name else []

    def catalog(self, available: Registry) -> Catalog:
        """The stored ops under their names, reading calls as they were written."""
        found: dict[str, Op] = {}
        diagnostics: list[Diagnostic] = []
        for name in self.versions:
            try:
                found[name] = self._checked(name, self._find(name, available))
            except Error as caught:
                diagnostics += caught.diagnostics
                if len(diagnostics) >= _MAX_REPORTED:
                    break
        if diagnostics:
            raise Error(*diagnostics)
        return _AsStored(self, found, available, self.forms(None))

    def forms(self, composite: Spec | None) -> Mapping[str, CallForm]:
        """For the network's text, or for a body."""
        text = _body_digest(composite) if composite else _NETWORK
        if self.calls is not None and text in self.calls:
            return self.calls[text]
        if composite and composite.version != self.versions.get(composite.name):
            return {}
        if self.calls is not None:  # the body was edited since
            return {
                name: evolve(form, may_be_newer=True)
                for forms in self.calls.values()
                for name, form in forms.items()
                if form.positional is not None
            }
        versions = self.versions.items()
        return {n: CallForm(version=v, may_be_newer=bool(composite)) for n, v in versions}

    def _find(self, name: str, available: Registry) -> Op:
        origin, identity = self.origin(name), f"{name[:80]}@{brief(self.versions[name])}"
        if origin.source == BUILT_IN:
            if name.removeprefix(_SHADOWED) in builtin_registry():
                return builtin(name.removeprefix(_SHADOWED))
            message = f"the stored plan uses the built-in op `{identity}`, which this opspec lacks"
            raise Error(Diagnostic("E_NAME", message, helps=("upgrade opspec",)))
        offers = available.offers.get(name, []) if name in available else []
        tests = (_is_from, _has_text, _may_be_from)
        for fitting in ([o for o in offers if test(origin, o, available)] for test in tests):
            if len(fitting) == 1:
                return available.offered(fitting[0])
        whose = "" if origin.source == _UNRECORDED else f" (from {_worded(origin.source)})"
        message = f"the stored plan uses the op `{identity}`{whose}, "
        fix = "add the folder of its spec: `registry=opspec.Registry(folder)`, or `--specs`"
        if origin.source.startswith("package "):
            fix = f"install {origin.source[8:88]}, or {fix}"
        if offers:
            sources = listing(f"{o.path} (from {_worded(_source(o))})" for o in offers)
            message += f"and cannot take another for it: here there is {sources}"
        elif name in available:
            message += "and the built-in op of that name is another one"
        else:
            message += "and no spec has that name"
        raise Error(Diagnostic("E_NAME", message, helps=(fix, *available.broken_packages)))

    def _checked(self, name: str, op: Op) -> Op:
        written = [forms[name].version for forms in (self.calls or {}).values() if name in forms]
        spec = op.spec
        version = next(
            (v for v in (self.versions[name], *written) if not reaches_present(spec, v)), None
        )
        if version is None:
            return op
        stored = f"{op.name}@{brief(version)}"
        message = f"the stored plan uses `{stored}`, but the spec here is `{spec.identity}`"
        if version > spec.version:
            fix = "upgrade opspec" if op.is_builtin else "use the newer spec, which wrote the plan"
        else:
            fix = f"add `[[upgrades]]` entries to {spec.path.name}, one for each version between"
        raise Error(Diagnostic("E_SPEC", message, helps=(fix,)))


class _AsStored(Catalog):
    """What the names in one text stand for. One that was not stored is looked up as usual."""

    def __init__(
        self,
        stored: StoredOps,
        found: Mapping[str, Op],
        available: Registry,
        forms: Mapping[str, CallForm],
    ) -> None:
        self._stored, self._found, self._available, self._forms = stored, found, available, forms
        self._named: dict[str, Op] = {}

    def __getitem__(self, name: str) -> Op:
        if name not in self._named:
            self._named[name] = self._as_written(self._found.get(name) or self._available[name])
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._available)

    def __len__(self) -> int:
        return len(self._available)

    def built_in(self) -> Catalog:
        def built_ins(table: Mapping[str, _T]) -> dict[str, _T]:
            names = [name for name in table if self._stored.origin(name).source == BUILT_IN]
            return {name.removeprefix(_SHADOWED): table[name] for name in names}

        found, forms = built_ins(self._found), built_ins(self._forms)
        return _AsStored(self._stored, found, builtin_registry(), forms)

    def _as_written(self, op: Op) -> Op:
        form, spec, parts = self._forms.get(op.name), op.spec, op.parts
        if form and form.may_be_newer and form.positional is not None:
            form = form.without_changed_defaults(spec)
        if form and form.is_current(spec):
            form = None
        if spec.body and not spec.has_builtin_body:
            parts = _AsStored(self._stored, self._found, self._available, self._stored.forms(spec))
        return op if form is None and parts is op.parts else Op(spec, op.registry, parts, form)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


@cache
def first_release() -> dict[str, dict[str, str]]:
    return tomllib.loads(resources.FIRST_RELEASE.read_text(encoding="utf-8"))


def named_by_network(graph: Graph) -> set[Op]:
    """The ops that only the network's own text can have named."""
    uses = {(text, instance.op) for text, instance in _uses(graph, _NETWORK)}
    return {op for _, op in uses} - {op for text, op in uses if text != _NETWORK}


def _uses(graph: Graph, caller: str) -> Iterator[tuple[str, Instance]]:
    """Each call in a graph, with the text that names its op: "" for a built-in's body.

    Where a spec's body unfolds in the graph, an op that the body names may be the caller's too.
    """
    for callee in [call.callee for call in graph.calls]:
        if isinstance(callee, Instance):
            yield caller, callee
            continue
        yield from [(caller, callee.instance)] if callee.instance else ()
        for text, instance in _uses(callee.graph, caller):
            if callee.instance and instance.op in callee.parts:
                yield _text_of(callee.instance.op.spec), instance
                if instance.op.written_as:  # then it is the body's alone
                    continue
            yield text, instance


def _calls(graph: Graph, caller: str, seen: set[object]) -> Iterator[tuple[str, Op]]:
    """Each op in use, with the text that calls it."""
    for text, instance in _uses(graph, caller):
        if (text, instance.op) not in seen:
            seen.add((text, instance.op))
            yield text, instance.op
        if not instance.op.blocks and instance.body and instance not in seen:
            seen.add(instance)
            yield from _calls(instance.body, _text_of(instance.op.spec), seen)


def _text_of(composite: Spec) -> str:
    """A built-in's body is always up to date."""
    return "" if composite.has_builtin_body else _body_digest(composite)


def _origin(op: Op) -> Origin:
    upgrades = CallForm.of(op.spec).upgrades
    if op.is_builtin:
        return Origin(source=BUILT_IN, upgrades=upgrades)
    offer = next(offer for offer in registry_of(op).offers[op.name] if offer.path == op.spec.path)
    return Origin(source=_source(offer), digest=_spec_digest(op.spec), upgrades=upgrades)


def _body_digest(spec: Spec) -> str:
    """Comments and layout are no edit."""
    return digest(ast.unparse(python.parsed(spec.body or "")))


def _spec_digest(spec: Spec) -> str:
    files = (*spec.files, *spec.own_helper_files)
    return digest("".join(file.text for file in files if not file.is_builtin))


def _source(offer: Offer) -> str:
    if offer.package:
        return f"package {offer.package}"
    name = project_name(offer.path.parent)
    return f"project {name}" if name else FOLDER


def _worded(source: str) -> str:
    return "a folder" if source == FOLDER else f"the {source[:80]}"


def _owner(source: str) -> str:
    """A project is the package that it becomes."""
    return re.sub(r"[-_.]+", "-", source.partition(" ")[2]).lower()


def _is_from(origin: Origin, offer: Offer, _: Registry) -> bool:
    return _owner(origin.source) == _owner(_source(offer)) != "" and origin.source != _UNRECORDED


def _has_text(origin: Origin, offer: Offer, available: Registry) -> bool:
    return _spec_digest(available.offered(offer).spec) == origin.digest


def _may_be_from(origin: Origin, offer: Offer, _: Registry) -> bool:
    """Where one side has no owner's name, the folder that the user names is taken at its word."""
    if origin.source == _UNRECORDED:
        return True
    unnamed = origin.source.startswith("project ") and _source(offer) == FOLDER
    return offer.named and (origin.source == FOLDER or unnamed)
