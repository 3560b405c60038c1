"""Other text for what a fault is about: a dtype in the contract, or axes to add or stretch."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from opspec.base.diagnostics import Diagnostic, Edit, Fix
from opspec.explain.edits import EditChecker
from opspec.frontend.draft import DraftCall
from opspec.infer.contract import End
from opspec.infer.fault import Fault
from opspec.infer.trace import Tracer
from opspec.symbolic.size import Shape


def rewrites_for(
    fault: Fault, diagnostic: Diagnostic, tracer: Tracer, checker: EditChecker
) -> list[Fix]:
    """Those that mend the diagnostic's line."""
    if fault.code == "E_DTYPE":
        fixes = _retyped_ports(fault, tracer, checker)
        return [*islice((fix for fix in fixes if checker.run(diagnostic, fix.edits).is_clean), 1)]
    if fault.code == "E_CONSTRAINT" and isinstance(fault.site, DraftCall):
        ways = _lined_up(fault.site, tracer, checker), _stretching(fault.site, checker)
        return [fix for fix in ways if fix and checker.run(diagnostic, fix.edits).mends_line]
    return []


def _retyped_ports(fault: Fault, tracer: Tracer, checker: EditChecker) -> Iterator[Fix]:
    """Other dtypes for the input that the tensor has its own from, or for the output."""
    solver = tracer.solver
    for tensor in fault.tensors:
        actual = solver.types[tensor][1]
        origin = tracer.producers[tracer.last_change(tensor, of_dtype=True)]
        usual = [dtype for dtype in (solver.task.compute, "int64", "bool") if dtype != actual]
        for end, dtypes in ((origin, usual), (fault.site, [actual])):
            if isinstance(end, End) and end.span and checker.text.holds(end.span):
                port = checker.text.at(end.span).partition(":")[0].rstrip()
                for new in (f"{port}:{dtype}" for dtype in dtypes):
                    yield Fix(f"write `{new}` in the contract", (Edit(end.span, new),))


def _lined_up(call: DraftCall, tracer: Tracer, checker: EditChecker) -> Fix | None:
    """New axes for the operand that has fewer, where its own fit the other's in just one way."""
    match call.site:
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]) | ast.Call(_, [left, right]):
            operands = left, right
        case ast.AugAssign(target, _, value):
            operands = target, value
        case _:
            return None
    if not (call.op and call.op.spec.broadcasting and len(call.inputs) == 2):
        return None
    shapes = [tracer.solver.types[tensor][0] for tensor in call.inputs]
    (short, node), (long, _) = sorted(zip(shapes, operands, strict=True), key=lambda s: len(s[0]))
    index, span = _index(short, long), checker.source.span(node)
    is_sure = index.count(":") == len(short) and index == _index(short[::-1], long[::-1])[::-1]
    if not (is_sure and "None" in index and checker.text.holds(span)):
        return None
    while index[-1] == ":":
        index.pop()
    text = checker.text.at(span)
    text = text if isinstance(node, ast.Name | ast.Call | ast.Subscript) else f"({text})"
    new = f"{text}[{', '.join(index)}]"
    shown = new if len(new) <= 60 and "\n" not in new else f"...[{', '.join(index)}]"
    return Fix(f"to line its axes up with the other's, write `{shown}`", (Edit(span, new),))


def _index(short: Shape, long: Shape) -> list[str]:
    """Puts each axis of `short` at the first one left in `long` that has its size."""
    index: list[str] = []
    for size in long:
        index.append(":" if short[index.count(":") :][:1] == (size,) else "None")
    return index


def _stretching(call: DraftCall, checker: EditChecker) -> Fix | None:
    other = call.op and call.op.spec.broadcasting
    span = checker.source.span(call.site)
    if not (call.op and other and other in call.op.registry and checker.text.holds(span)):
        return None
    # One that gives both operands back goes before the call, and not in its place.
    before, after = ("", "") if call.op.registry[other].gives_one else (f"{call.op.name}(*", ")")

    def written(node: ast.AST) -> str:
        return checker.text.at(checker.source.span(node))

    match call.site:
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            new = f"{before}{other}({written(left)}, {written(right)}){after}"
        case ast.AugAssign(target, _, value):
            name = written(target)
            new = f"{name} = {before}{other}({name}, {written(value)}){after}"
        case ast.Call(_, [left, right]) if before:
            operands = f"{written(left)}, {written(right)}"
            new = written(call.site).replace(operands, f"*{other}({operands})", 1)
        case ast.Call(function) if not before:
            new = written(call.site).replace(written(function), other, 1)
        case _:
            return None
    shown = f": `{new}`" if len(new) <= 60 and "\n" not in new else ""
    return Fix(f"to stretch axes of size 1, use {other}{shown}", (Edit(span, new),))
