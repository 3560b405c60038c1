"""Plans as JSON: what a plan is resolved from, and the identity of each op that it uses.

Reading resolves the network again, so stored text gets every check and limit that other text does.
"""

# ruff: noqa: RUF009 (`key(...)` is an attrs field)

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from textwrap import shorten
from typing import Any

from attrs import evolve, frozen

from opspec.diagnostics import MAX_TEXT_BYTES, Diagnostic, Error, error
from opspec.expr.pattern import Port, Signature
from opspec.language.source import Source
from opspec.plan.plan import Plan, Runtime
from opspec.plan.request import fix_sizes, make_request
from opspec.solve.step import Solution, Step
from opspec.spec.arguments import brief
from opspec.spec.forms import BadKey, Form, Parsed, Record, TableOf, key
from opspec.spec.model import TEXT, WHOLE
from opspec.spec.registry import Registry

FORMAT = 1
MAX_JSON_BYTES = 2 * MAX_TEXT_BYTES  # escapes make a network's text longer
_NAME = "<stored plan>"
_MAX_REPORTED = 20


@frozen
class Stored:
    """The keys of a plan's JSON."""

    format: int = key(WHOLE, "It is the version of this layout.")
    network: str = key(TEXT, "It is the network's text.")
    shape: Signature = key(Parsed(Signature.parse), "It is the contract in force.")
    dtype: str = key(TEXT, "It is the plan's dtype.")
    constants: Mapping[str, Any] = key(TableOf(Form()), "It holds the overridden constants.")
    sizes: Mapping[str, int] = key(TableOf(WHOLE), "It holds the fixed run-time sizes.")
    ops: Mapping[str, int] = key(TableOf(WHOLE), "It holds each op's version.")


def to_json(plan: Plan) -> str:
    request = plan.request
    stored = {
        "format": FORMAT,
        "network": request.text,
        "shape": str(request.shape),
        "dtype": request.dtype,
        "constants": dict(request.constants),
        "sizes": dict(request.fixed),
        "ops": dict(sorted(_versions(plan.solution, set()).items())),
    }
    return _within_limit(json.dumps(stored, indent=2))


def from_json(text: str, registry: Registry, runtime: Callable[[], Runtime]) -> Plan:
    """The plan that `to_json` wrote. Its ops come from `registry` alone."""
    stored = _parse(text)
    _check_ops(stored.ops, registry)
    source = Source(stored.network, _NAME)
    written = source.contract or Signature((), ())
    shape = Signature(
        _located(stored.shape.inputs, written.inputs),
        _located(stored.shape.outputs, written.outputs),
    )
    request = make_request(source, shape, dtype=stored.dtype, constants=stored.constants)
    plan = Plan(fix_sizes(request, stored.sizes), registry, runtime, source)
    for name in sorted({step.op.name for step in plan.solution.steps} - stored.ops.keys()):
        raise _malformed(f"`ops` does not give the version of `{name}`")
    return plan


def _versions(solution: Solution, seen: set[Step]) -> dict[str, int]:
    """The ops in use, with the parts of composites."""
    versions = {}
    for step in solution.steps:
        if step not in seen:
            seen.add(step)
            versions[step.op.name] = step.op.spec.version
            versions |= _versions(step.body, seen) if step.body else {}
    return versions


def _parse(text: str) -> Stored:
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
    except ValueError as problem:
        raise _malformed(f"it is not JSON: {problem}") from None
    except BadKey as problem:
        place = ".".join(map(str, problem.key))
        raise _malformed(f"`{place[:80]}` {str(problem)[:1000]}") from None
    if stored.format != FORMAT:
        raise _malformed(f"there is no format {brief(stored.format)}")
    return stored


def _check_ops(versions: Mapping[str, int], registry: Registry) -> None:
    problems = []
    for name, version in versions.items():
        identity = f"{name[:80]}@{brief(version)}"
        if name not in registry:
            message = f"the stored plan uses the op `{identity}`, and no spec has that name"
            fix = "add the folder of its spec: `registry=opspec.Registry(folder)`, or `--specs`"
            problems.append(Diagnostic("E_NAME", message, helps=(fix,)))
        elif (spec := registry[name].spec).version != version:
            message = f"the stored plan uses `{identity}`, but the spec here is `{spec.identity}`"
            where = "release of opspec" if registry.is_builtin(name) else "spec"
            fix = f"an op's version changes with its meaning: use the {where} that wrote the plan"
            problems.append(Diagnostic("E_SPEC", message, helps=(fix,)))
        if len(problems) == _MAX_REPORTED:
            break
    if problems:
        raise Error(*problems)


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
