"""Plans as JSON: what a plan is resolved from, and what each op that it uses was.

Reading resolves the network again, so stored text gets every check and limit that other text does.
"""

# ruff: noqa: RUF009 (`key(...)` is an attrs field)

from __future__ import annotations

import json
from collections.abc import Mapping
from textwrap import shorten

from attrs import asdict, evolve, frozen

from opspec.base.diagnostics import MAX_TEXT_BYTES, Error, error
from opspec.frontend.source import Source
from opspec.ir.graph import Graph
from opspec.plan.request import Request, fix_sizes, make_request
from opspec.plan.stored_ops import Origin, StoredOps, digest, first_release, named_by_network
from opspec.spec.format.arguments import brief
from opspec.spec.format.forms import Form, Parsed, Record, TableError, TableOf, key
from opspec.spec.format.model.values import EMPTY, TEXT, WHOLE
from opspec.spec.upgrades import CallForm
from opspec.symbolic.pattern import Port, Signature

FORMAT = 2
MAX_JSON_BYTES = 2 * MAX_TEXT_BYTES  # escapes make a network's text longer
_NAME = "<stored plan>"


@frozen
class Stored:
    """The keys of a plan's JSON."""

    format: int = key(WHOLE, "It is the version of this layout.")
    network: str = key(TEXT, "It is the network's text.")
    shape: Signature = key(Parsed(Signature.parse), "It is the contract in force.")
    dtype: str = key(TEXT, "It is the plan's dtype.")
    constants: Mapping[str, object] = key(TableOf(Form()), "It holds the overridden constants.")
    sizes: Mapping[str, int] = key(TableOf(WHOLE), "It holds the fixed run-time sizes.")
    ops: Mapping[str, int] = key(TableOf(WHOLE), "It holds each op's version.")
    zoo: str | None = key(TEXT, "It is the name of the zoo network that this is.", None)
    origins: Mapping[str, Origin] = key(TableOf(Record(Origin)), "It says whose each op is.", EMPTY)
    calls: Mapping[str, Mapping[str, CallForm]] | None = key(
        TableOf(TableOf(Record(CallForm))), "It holds what each text's calls meant.", None
    )
    imports: Mapping[str, str] = key(TableOf(TEXT), "It holds each imported file's text.", EMPTY)
    language: int | None = key(WHOLE, "It is 1 for a text that format 1 held.", None)

    @property
    def stored_ops(self) -> StoredOps:
        return StoredOps(self.ops, self.origins, self.calls)


def to_json(request: Request, graph: Graph) -> str:
    ops = StoredOps.of(graph)
    stored = {
        "format": FORMAT,
        "network": request.text,
        "shape": str(request.shape),
        "dtype": request.dtype,
        "constants": dict(request.constants),
        "sizes": dict(request.fixed),
        "ops": ops.versions,
        "origins": {name: _stated(origin) for name, origin in ops.origins.items()},
        "calls": {
            caller: {name: _stated(form) for name, form in forms.items()}
            for caller, forms in (ops.calls or {}).items()
        },
        **({"imports": dict(request.imports)} if request.imports else {}),
        **({"language": 1} if request.is_first_language else {}),
        **({"zoo": request.zoo} if request.zoo else {}),
    }
    return _within_limit(json.dumps(stored, indent=2))


def read_request(text: str) -> tuple[Request, Source]:
    """What `to_json` was given, and its parsed text."""
    stored = parse(text)
    source = Source(stored.network, _NAME)
    written = source.contract or Signature((), ())
    shape = Signature(
        _located(stored.shape.inputs, written.inputs),
        _located(stored.shape.outputs, written.outputs),
    )
    request = make_request(source, shape, dtype=stored.dtype, constants=stored.constants)
    zoo = stored.zoo or first_release()["networks"].get(digest(stored.network))
    is_first = 1 in (stored.format, stored.language)
    request = evolve(request, imports=stored.imports, is_first_language=is_first)
    return evolve(fix_sizes(request, stored.sizes), zoo=zoo, stored=stored.stored_ops), source


def check_listed(request: Request, graph: Graph) -> None:
    used, stored = named_by_network(graph), request.stored
    if stored and (unlisted := sorted(op.name for op in used if not stored.name_of(op))):
        raise _malformed(f"`ops` does not give the version of `{unlisted[0]}`")


def _stated(record: Origin | CallForm) -> dict[str, object]:
    """A record's keys, without those that have their defaults."""
    keys = asdict(record)
    return {
        k: v for k, v in keys.items() if v or (k in ("version", "positional") and v is not None)
    }


def parse(text: str) -> Stored:
    if not isinstance(text, str):
        raise error("E_ARGUMENT", f"a plan's JSON is text, not {type(text).__name__}")
    try:
        data = json.loads(_within_limit(text).removeprefix("\ufeff"))
        if not isinstance(data, dict):
            raise _malformed("it is not a JSON object")
        if type(version := data.get("format")) is int and version > FORMAT:
            message = f"the stored plan has format {brief(version)}, and this opspec reads {FORMAT}"
            raise error("E_SYNTAX", message, None, "upgrade to a newer release of opspec")
        stored: Stored = Record(Stored).read(data, ())
    except RecursionError:
        raise error("E_LIMIT", "the stored plan is nested too deeply") from None
    except ValueError as caught:
        raise _malformed(f"it is not JSON: {caught}") from None
    except TableError as caught:
        place = ".".join(map(str, caught.key))
        raise _malformed(f"`{place[:80]}` {str(caught)[:1000]}") from None
    if stored.format < 1:
        raise _malformed(f"there is no format {brief(stored.format)}")
    return stored


def _located(ports: tuple[Port, ...], written: tuple[Port, ...]) -> tuple[Port, ...]:
    """A port that the contract line spells the same keeps its place there, for diagnostics."""
    places = {port: port.extent for port in written}
    return tuple([evolve(port, extent=places.get(port)) for port in ports])


def _within_limit(text: str) -> str:
    if len(text) > MAX_JSON_BYTES:
        raise error("E_LIMIT", f"a plan's JSON is limited to {MAX_JSON_BYTES >> 20} MiB")
    return text


def _malformed(reason: str) -> Error:
    return error("E_SYNTAX", f"cannot read the stored plan: {shorten(reason, 200)}")
