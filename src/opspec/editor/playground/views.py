"""What stands beside a network that has no mistake."""

from __future__ import annotations

from opspec.base.diagnostics import error, listing
from opspec.editor.playground.marks import clipped
from opspec.editor.playground.question import Answer
from opspec.ir.network import ResolvedNetwork
from opspec.report.diagram import Drawing, Graphviz, laid_out_by
from opspec.report.summary import Row, Summary, readable_bytes
from opspec.report.table import Figure, ports_text
from opspec.site.markup import page_name

MOST_ROWS = 500


def summary(network: ResolvedNetwork) -> Answer:
    found = Summary(network, 2, True)
    totals = found.totals
    figures = {"Parameters": _figure(totals.parameters), "Multiply-adds": _figure(totals.macs)}
    if totals.peak_bytes:
        figures["Peak memory"] = readable_bytes(totals.peak_bytes) or f"{totals.peak_bytes:,} B"
    batch = f"a batch of {found.batch}" if found.batch else "the input shown"
    notes = [f"Figures are for {batch}. A row includes its parts."]
    if len(found.rows) > MOST_ROWS:
        notes.append(f"These are the first {MOST_ROWS} of {len(found.rows):,} rows.")
    if network.conditions:
        notes.append(clipped(f"Conditions: {'; '.join(network.conditions)}", 2000))
    rows = [{"depth": row.depth, "cells": _cells(row)} for row in found.rows[:MOST_ROWS]]
    return {"totals": figures, "rows": rows, "notes": notes}


def diagram(network: ResolvedNetwork, typed: set[str], graphviz: Graphviz) -> Answer:
    return {"svg": drawn(network, None, typed, graphviz)}


def drawn(network: ResolvedNetwork, depth: int | None, typed: set[str], graphviz: Graphviz) -> str:
    """`typed` names the specs that came with the text, and so have no page on the site."""
    with laid_out_by(graphviz):
        return Drawing(network, depth).svg(lambda op: "" if op in typed else page_name(op))


def source(network: ResolvedNetwork, typed: set[str]) -> Answer:
    from opspec.backend.emit.programs import standalone  # slow to load, and seldom asked for

    # Writing source evaluates the constant parts of a spec's code, and of those that it extends.
    files = {
        file.path.stem
        for node in network.walk()
        if node.instance
        for file in node.instance.op.spec.files
        if not file.is_builtin
    }
    if used := sorted(typed & files):
        message = f"the playground leaves the Python of {listing(used)} alone"
        raise error("E_SPEC", message, None, "`opspec export` writes this network's source")
    return {"text": standalone(network, network.dtype, None).text}


def _cells(row: Row) -> list[str]:
    times = f" \N{MULTIPLICATION SIGN}{row.repeats}" if row.repeats > 1 else ""
    texts = [row.name + times, row.op, ports_text(row.outputs, False)]
    return [*map(clipped, texts), _figure(row.parameters), _figure(row.macs)]


def _figure(figure: Figure) -> str:
    return f"{figure:,}" if isinstance(figure, int) else clipped(figure or "unknown", 60)
