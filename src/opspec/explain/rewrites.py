"""Other text for what a fault is about: a dtype in the contract, or an op that stretches axes."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from opspec.base.diagnostics import Diagnostic, Edit, Fix
from opspec.explain.edits import EditChecker
from opspec.frontend.draft import DraftCall
from opspec.infer.contract import End
from opspec.infer.fault import Fault
from opspec.infer.trace import Tracer


def rewrite_for(
    fault: Fault, diagnostic: Diagnostic, tracer: Tracer, checker: EditChecker
) -> Fix | None:
    """The first that mends the diagnostic's line."""
    if fault.code == "E_DTYPE":
        fixes = _retyped_ports(fault, tracer, checker)
        return next((fix for fix in fixes if checker.run(diagnostic, fix.edits).is_clean), None)
    if fault.code == "E_CONSTRAINT" and isinstance(fault.site, DraftCall):
        fix = _stretching(fault.site, checker)
        return fix if fix and checker.run(diagnostic, fix.edits).mends_line else None
    return None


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
