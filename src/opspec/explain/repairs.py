"""Names the likely cause of a conflict: a call that is missing before an op, as its spec tells."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from opspec.base.diagnostics import Diagnostic, Edit, Fix
from opspec.explain.edits import EditChecker
from opspec.frontend.draft import DraftBlock, DraftCall, as_written
from opspec.infer.contract import End
from opspec.infer.fault import Fault, Site
from opspec.infer.trace import Tracer
from opspec.spec.format.model.spec import Repair
from opspec.spec.op import FORMULA_ERRORS
from opspec.symbolic.expression import applies, namespace
from opspec.symbolic.pack import Pack, RankError
from opspec.symbolic.show import show

_CODES = ("E_CONSTRAINT", "E_AMBIGUOUS")
_OPEN_SIZE = 1024  # what `when` takes a size to be that has no number
_CALLS_PER_REPAIR = 3


def repair_for(
    fault: Fault, diagnostic: Diagnostic, tracer: Tracer, checker: EditChecker
) -> Fix | None:
    """The first repair that removes the diagnostic and brings no other."""
    if fault.code not in _CODES or checker.budget <= 0:
        return None
    for call, repair in _suspects(fault, tracer):
        for edit, advice in _edits(call, repair, tracer, checker):
            if checker.run(diagnostic, [edit]).is_clean:
                assert call.op
                site, solver = as_written(checker.source, call.site, call.trail)[0], tracer.solver
                line = checker.source.span(site).line
                shape = show(solver.system.resolve(solver.types[call.inputs[0]][0]))
                given = f"{call.op.name} on line {line} is given {shape}"
                return Fix(f"{given}, {repair.cause}: {advice}", (edit,))
    return None


def _suspects(fault: Fault, tracer: Tracer) -> Iterator[tuple[DraftCall, Repair]]:
    """For each repair, a few of the calls behind the fault: the first ones and the last."""
    site, solver = fault.site, tracer.solver
    last = tracer.producers[solver.tensor_of(site)] if isinstance(site, End) else site
    found: dict[Repair, dict[ast.AST, DraftCall]] = {}
    for call in _behind(last, tracer):
        if call.op and call.op.spec.repairs and call.inputs[0] in solver.types:
            shape = solver.system.resolve(solver.types[call.inputs[0]][0])
            sizes = Pack([size if isinstance(size, int) else _OPEN_SIZE for size in shape])
            for repair in call.op.spec.repairs:
                if _suits(repair, call.ports[0], sizes):
                    found.setdefault(repair, {}).setdefault(call.site, call)
    for repair, by_site in found.items():
        *first, final = by_site.values()
        yield from ((call, repair) for call in (*first[: _CALLS_PER_REPAIR - 1], final))


def _suits(repair: Repair, port: str, sizes: Pack) -> bool:
    try:
        return applies(repair.when, namespace({port: sizes})) is True
    except (*FORMULA_ERRORS, RankError):
        return False  # such as an axis that the tensor does not have


def _behind(last: Site, tracer: Tracer) -> list[DraftCall]:
    """The calls that lead to `last`, in order, but those after the last join of branches first."""
    chain = [last] if isinstance(last, DraftCall) else []
    while chain and len(chain[-1].inputs) == 1:
        if not isinstance(before := tracer.producers[chain[-1].inputs[0]], DraftCall):
            break
        chain.append(before)
    seen, earlier = set(chain), chain[-1:]
    for call in earlier:
        for tensor in call.inputs:
            if isinstance(before := tracer.producers[tensor], DraftCall) and before not in seen:
                seen.add(before)
                earlier.append(before)
    return [*reversed(chain), *sorted(earlier[1:], key=lambda call: call.index)]


def _edits(
    call: DraftCall, repair: Repair, tracer: Tracer, checker: EditChecker
) -> Iterator[tuple[Edit, str]]:
    """The ways to pass the call's first tensor through the repair, each with its words."""
    source, text = checker.source, checker.text
    producer = tracer.producers[call.inputs[0]]
    names = _names(call.inputs[0], tracer.solver.draft.root)
    arguments = call.site.args[:1] if isinstance(call.site, ast.Call) else []
    if arguments and isinstance(producer, DraftCall) and producer.site is arguments[0]:
        span = source.span(arguments[0])
        if text.holds(span):
            new = repair.applied_to(text.at(span))
            yield Edit(span, new), f"write `{new}` for `{text.at(span)}`"
        return
    around_both = _sites_around(producer)[:-1] if isinstance(producer, DraftCall) else []
    for site in _sites_around(call):
        statement = None if site in around_both else checker.statement_with(site)
        if statement is None:
            continue
        span = source.span(statement)
        before = span.text[: span.column - 1]
        start, _ = text.extent(span)
        # Where later lines read the tensor by a name, they should get the repaired one too.
        read = [name for name in names if re.search(rf"\b{name}\b", text.text[start:])]
        for new in [*(f"{name} = {repair.applied_to(name)}" for name in read[:1]), repair.insert]:
            if before.strip():
                yield Edit(text.span(start, start), f"{new}; "), f"put `{new};` before it"
            else:
                advice = f"add `{new}` before line {span.line}"
                yield Edit(text.span(start, start), f"{new}\n{before}"), advice


def _sites_around(call: DraftCall) -> list[ast.AST]:
    """The loops and the calls of blocks that hold a call, from the outermost, and the call."""
    sites, trail = [call.site], call.trail
    while trail:
        sites.append(trail.site)
        trail = trail.outer
    return sites[::-1]


def _names(tensor: int, root: DraftBlock) -> list[str]:
    """The variables that hold a tensor, in any block."""
    blocks = [root, *(member for _, member in root.walk() if isinstance(member, DraftBlock))]
    assigned = [block.variables[tensor] for block in blocks if tensor in block.variables]
    return assigned + [name for b in blocks for name, own in b.inputs.items() if own == tensor]
