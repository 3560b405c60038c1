"""What to show for the word under the pointer: a call's shapes and cost, and its page."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from attrs import frozen

from opspec.base.diagnostics import Error, Span, counted
from opspec.editor.document import Document, Place
from opspec.editor.hints import inferred_text, over_runs
from opspec.editor.pages import network_code, op_page, prose
from opspec.editor.reading.callees import callee_of, opening_comment
from opspec.editor.reading.cursor import Cursor, cursor_at
from opspec.editor.reading.names import Binding, comment_above, meaning
from opspec.ir.graph import Graph, total_macs
from opspec.ir.network import Analysis
from opspec.ir.nodes import Node
from opspec.ir.weights import count_parameters
from opspec.report.table import shape_text
from opspec.site.markup import code
from opspec.symbolic.show import plain

_LONGEST_FORMULA = 120  # letters
_MOST_LINES = 12


@frozen
class Hover:
    markdown: str
    span: Span


def hover(document: Document, place: Place) -> Hover | None:
    cursor = cursor_at(document.lines, place)
    if cursor.is_name:
        span = document.span(cursor.line, cursor.column, len(cursor.word))
        parts = _about_name(document, cursor)
    elif cursor.is_code and not cursor.word and (runs := document.nodes_at(place)):
        span = runs[0].span  # an operator, or a bracket of a call
        parts = [f"**{prose(runs[0].op)}**\n\n{_call(document.analysis, runs)}"]
    else:
        return None
    text = "\n\n---\n\n".join(filter(None, parts))
    return Hover(text, span) if text else None


def _about_name(document: Document, cursor: Cursor) -> list[str]:
    name, place = cursor.word, (cursor.line, cursor.column)
    if cursor.is_keyword and cursor.call:
        callee = callee_of(document, cursor.call.name, place)
        found = callee.parameter(name) if callee else None
        return [f"{network_code(found.label)}\n\n{prose(found.doc)}".strip()] if found else []
    if cursor.before.endswith("."):
        return []
    starting = [node for node in document.nodes if node.span.start == place]
    # In `f(x) + y`, the sum starts there too.
    runs = [n for n in starting if n.span.end == min(other.span.end for other in starting)]
    cost = _call(document.analysis, runs) if runs and cursor.is_called else ""
    meant = meaning(document, name, place, cursor.is_called)
    if isinstance(meant, Document):
        contract = meant.source.contract
        return [cost, network_code("\n".join([*opening_comment(meant), str(contract or "")]))]
    if meant:
        return [cost, network_code(_variable(document, cursor, meant) or _definition(meant))]
    if name in document.registry:
        return [cost, op_page(name, document.registry)]
    initialiser = callee_of(document, name, place)
    return [prose(initialiser.doc)] if initialiser else []


def _definition(binding: Binding) -> str:
    """The text that defines it, with the comment above."""
    document, node, first = binding.document, binding.node, binding.span.line
    last = first
    if isinstance(node, ast.FunctionDef):
        last = max(first, node.body[0].lineno - 1)
    elif isinstance(node, ast.Assign):
        last = node.end_lineno or first
    above = comment_above(document, first) if binding.is_block else []
    lines = [line.strip() for line in document.lines[first - 1 : last]]
    return "\n".join([*above, *lines][:_MOST_LINES])


def _variable(document: Document, cursor: Cursor, binding: Binding) -> str:
    """A tensor's type, or a whole number's value, where the analysis has it."""
    name, place, analysis = cursor.word, (cursor.line, cursor.column), document.analysis
    if binding.is_block or binding.document is not document:
        return ""
    if binding.node is None and name in analysis.sizes:
        return f"{name}  # a size known at run time"
    if isinstance(binding.node, ast.Assign) and binding.node in document.source.statements:
        assigned = [line for line in document.source.statements if _assigns(line, name)]
        if name in analysis.constants and len(assigned) == 1:
            return f"{name} = {analysis.constants[name]}"
    tensors = _read_at(document, name, place) or _given_by(document, binding)
    return f"{name}: {over_runs(_type(*each) for each in tensors)}" if tensors else ""


def _assigns(statement: ast.stmt, name: str) -> bool:
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    is_block = isinstance(statement, ast.FunctionDef)
    return not is_block and any(n.id == name and isinstance(n.ctx, ast.Store) for n in names)


def _read_at(document: Document, name: str, place: Place) -> list[tuple[Graph, int]]:
    """The inputs of the call around a place that have this name."""
    return [
        (node.graph, tensor)
        for node in document.nodes_at(place)
        for tensor in node.call.inputs
        if tensor in node.graph.types and _is_named(node.graph, tensor, name)
    ]


def _given_by(document: Document, binding: Binding) -> list[tuple[Graph, int]]:
    """The tensors that an assignment, or the contract, gives this name."""
    node, name, root = binding.node, binding.name, document.analysis.graph
    if node is None:
        return [(root, root.inputs[name])] if root.inputs.get(name) in root.types else []
    if not isinstance(node, ast.Assign):
        return []
    value = document.source.span(node.value)
    return [
        (each.graph, tensor)
        for each in document.nodes
        if value.start <= each.span.start and each.span.end <= value.end
        for tensor in each.call.outputs
        if tensor in each.graph.types and _is_named(each.graph, tensor, name)
    ]


def _is_named(graph: Graph, tensor: int, name: str) -> bool:
    return graph.names.get(tensor) == name or graph.inputs.get(name) == tensor


def _type(graph: Graph, tensor: int) -> str:
    if tensor not in graph.types:
        return "?"
    shape, dtype = graph.types[tensor]
    return f"{shape_text(plain(shape))}:{dtype}"


def _call(analysis: Analysis, runs: Sequence[Node]) -> str:
    def flow(node: Node) -> str:
        sides = [[_type(node.graph, t) for t in ts] for ts in (node.call.inputs, node.call.outputs)]
        return " -> ".join(", ".join(side) for side in sides).strip()

    flows = list(dict.fromkeys(map(flow, runs)))
    if len(flows) > _MOST_LINES:
        flows[_MOST_LINES - 2 : -1] = ["…"]
    inferred = over_runs(map(inferred_text, runs))
    facts = [
        f"Inferred: {code(inferred)}" if inferred else "",
        _cost(analysis, runs),
        f"Module: {code(over_runs(node.path for node in runs))}",
    ]
    return "\n".join([network_code("\n".join(flows)), "", *(f"- {f}" for f in facts if f)])


def _cost(analysis: Analysis, runs: Sequence[Node]) -> str:
    """A block that holds a mistake lacks some of its calls, so its sums would be too low."""
    if analysis.diagnostics and any(node.is_block for node in runs):
        return "Its cost is known once the network has no mistake."
    parameters, macs = _parameters(analysis, runs), _macs(analysis, runs)
    batch = " for a batch of 1" if analysis.batch else ""
    times = f", over {counted(len(runs), 'call')}" if len(runs) > 1 else ""
    return f"Parameters: {parameters}. Multiply-adds: {macs}{batch}{times}."


def _parameters(analysis: Analysis, runs: Iterable[Node]) -> str:
    """The network's own table knows the ties, but needs the weights of every other op too."""
    own = [node for node in runs if not node.is_repeat]
    try:
        weights = analysis.weights
        return f"{count_parameters(weights[key] for node in own for key in node.weight_keys):,}"
    except Error:
        pass
    try:
        if any(node.is_block or node.call.module.options for node in own):
            return "unknown"
        tables = [node.instance.weights for node in own if node.instance]
    except Error:
        return "unknown"
    return f"{sum(count_parameters(table.values()) for table in tables):,}"


def _macs(analysis: Analysis, runs: Iterable[Node]) -> str:
    try:
        macs = plain(analysis.for_one(total_macs(i for node in runs for i in node.instances)))
    except Error:
        return "unknown"
    if isinstance(macs, str):
        return code(macs) if len(macs) <= _LONGEST_FORMULA else "a long formula of run-time sizes"
    return "unknown" if macs is None else f"{macs:,}"
