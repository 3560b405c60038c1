"""`opspec check`."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any

from opspec.api import torch_backend
from opspec.base.diagnostics import Error, counted
from opspec.cli.common import (
    add_network_options,
    emit,
    plan_of,
    registry_from,
    source_from,
    stored_plan,
)
from opspec.cli.streams import has_color
from opspec.explain.definitions import checked_definitions
from opspec.explain.inferred import Inference
from opspec.frontend.imports.definitions import Definitions
from opspec.ir.nodes import Node
from opspec.plan.plan import Plan, question
from opspec.plan.request import make_request
from opspec.spec.format.arguments import brief


def configure(parser: argparse.ArgumentParser) -> None:
    what = "files, zoo names, saved models, checkpoints, or - for standard input"
    add_network_options(parser, what, nargs="+")
    parser.add_argument(
        "--explain", action="store_true", help="tell which lines determined each inferred argument"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    if len(args.network) > 1:
        return _several_as_json(args) if args.format == "json" else _several_as_text(args)
    (name,) = args.network
    emit(json.dumps(_json(name, args), indent=2) if args.format == "json" else _text(name, args))
    return 0


def _several_as_text(args: argparse.Namespace) -> int:
    failed = []
    for name in args.network:
        try:
            emit(f"{name}: ok\n{_text(name, args)}\n")
        except Error as caught:
            failed.append(name)
            emit(f"{name}: FAILED")
            print(caught.render(has_color(sys.stderr)), end="\n\n", file=sys.stderr)
    passed = f"{counted(len(args.network) - len(failed), 'network')} passed"
    emit(f"{passed}, {len(failed)} failed: {', '.join(failed)}" if failed else passed)
    return int(bool(failed))


def _several_as_json(args: argparse.Namespace) -> int:
    results: list[dict[str, Any]] = []
    for name in args.network:
        try:
            results.append({"network": name, **_json(name, args)})
        except Error as caught:
            found = [diagnostic.to_json() for diagnostic in caught.diagnostics]
            results.append({"network": name, "ok": False, "diagnostics": found})
    found = [diagnostic for result in results for diagnostic in result["diagnostics"]]
    emit(json.dumps({"ok": not found, "diagnostics": found, "networks": results}, indent=2))
    return int(bool(found))


def _checked(network: str, args: argparse.Namespace) -> Plan | Definitions:
    if stored := stored_plan(network, args):
        return stored
    source, dtype = source_from(network)
    if source.contract is None and not args.shape:
        request = make_request(source, "B", constants=dict(args.set))
        if found := checked_definitions(
            question(request, registry_from(args), torch_backend, source)
        ):
            return found
    return plan_of(source, dtype, args)


def _definitions_text(found: Definitions) -> str:
    lines = [f"{name} = {brief(value)}" for name, value in found.constants.items()]
    lines += [f"def {block}" for block in found.blocks]
    head = "No network, but these to import. A block's shapes are checked where it is called."
    return "\n  ".join([head, *lines])


def _text(network: str, args: argparse.Namespace) -> str:
    plan = _checked(network, args)
    if isinstance(plan, Definitions):
        return _definitions_text(plan)
    if not args.explain:
        return str(plan)
    explanations = [_explanation(each) for each in plan.explain()] or ["No argument is inferred."]
    return "\n\n".join([str(plan), *explanations])


def _json(network: str, args: argparse.Namespace) -> dict[str, object]:
    plan = _checked(network, args)
    if isinstance(plan, Definitions):
        constants = _json_value(plan.constants)
        return {"ok": True, "diagnostics": [], "constants": constants, "blocks": plan.blocks}
    if not args.explain:
        return _plan_json(plan)
    return _plan_json(plan) | {"inferred": [_inference_json(each) for each in plan.explain()]}


def _plan_json(plan: Plan) -> dict[str, object]:
    return {
        "ok": True,
        "diagnostics": [],
        "dtype": plan.dtype,
        "inputs": plan.input_shapes,
        "outputs": plan.output_shapes,
        "input_dtypes": plan.input_dtypes,
        "output_dtypes": plan.output_dtypes,
        "sizes": plan.sizes,
        "conditions": plan.conditions,
        "parameters": plan.parameters,
        "macs": plan.macs,
        "nodes": [_node_json(node) for node in plan.nodes],
    }


def _node_json(node: Node) -> dict[str, object]:
    return {
        "name": node.name,
        "op": node.op,
        "line": node.span.line,
        "args": {name: _json_value(value) for name, value in node.args.items()},
        "inputs": node.inputs,
        "outputs": node.outputs,
        **({"nodes": [_node_json(child) for child in node.children]} if node.is_block else {}),
    }


def _json_value(value: object) -> object:
    """JSON has no infinity, and a block's argument may be a tensor or another block."""
    return json.loads(json.dumps(value, default=repr, skipkeys=True), parse_constant=str)


def _inference_json(inference: Inference) -> dict[str, object]:
    return {
        "node": inference.node,
        "op": inference.op,
        "argument": inference.argument,
        "value": inference.value,
        "line": inference.span.line,
        "sources": [{"line": s.span.line, "message": s.message} for s in inference.sources],
    }


def _explanation(inference: Inference) -> str:
    node = f"{inference.node} ({inference.op}, line {inference.span.line})"
    lines = [f"{node}: {inference.argument} = {inference.value}"]
    for source in inference.sources:
        span = source.span
        code = span.text[span.column - 1 :][: min(span.width, 100)]
        lines.append(
            f"  line {span.line}: `{''.join(filter(str.isprintable, code))}` {source.message}"
        )
    if not inference.sources:
        lines.append("  from the given shape, or from its own arguments")
    return "\n".join(lines)
