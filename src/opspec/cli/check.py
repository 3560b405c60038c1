"""`opspec check`."""

from __future__ import annotations

import argparse
import json
from typing import Any

from opspec.cli.common import add_network_options, emit, plan_from
from opspec.plan.nodes import Node
from opspec.plan.plan import Plan
from opspec.solve.blame import Inference


def configure(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser)
    parser.add_argument(
        "--explain", action="store_true", help="tell which lines determined each inferred argument"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    plan = plan_from(args)
    inferred = plan.explain() if args.explain else []
    if args.format == "json":
        more = {"inferred": [_inference_json(each) for each in inferred]} if args.explain else {}
        emit(json.dumps(_plan_json(plan) | more, indent=2))
    elif args.explain:
        emit("\n\n".join([str(plan), *map(_explanation, inferred)]))
        if not inferred:
            emit("\nNo argument is inferred.")
    else:
        emit(str(plan))
    return 0


def _plan_json(plan: Plan) -> dict[str, Any]:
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


def _node_json(node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "op": node.op,
        "line": node.span.line,
        "args": {name: _json_value(value) for name, value in node.args.items()},
        "inputs": node.inputs,
        "outputs": node.outputs,
        **({"nodes": [_node_json(child) for child in node.children]} if node.is_block else {}),
    }


def _json_value(value: Any) -> Any:
    """JSON has no infinity, and a block's argument may be a tensor or another block."""
    return json.loads(json.dumps(value, default=repr, skipkeys=True), parse_constant=str)


def _inference_json(inference: Inference) -> dict[str, Any]:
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
