"""Tables as text, Markdown, HTML and CSV, and the shape table that `str(plan)` prints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from opspec.ir.network import ResolvedNetwork
from opspec.ir.nodes import PlainShape

# A count, or its formula in the run-time sizes, or `None` where it is unknown.
Figure: TypeAlias = int | str | None


def shape_text(shape: PlainShape) -> str:
    return f"[{', '.join(map(str, shape))}]"


def ports_text(shapes: Mapping[str, PlainShape], name_one: bool = True) -> str:
    named = name_one or len(shapes) > 1
    return ", ".join(
        (f"{name}=" if named else "") + shape_text(shape) for name, shape in shapes.items()
    )


def headline(plan: ResolvedNetwork) -> str:
    inputs, outputs = ports_text(plan.input_shapes, False), ports_text(plan.output_shapes, False)
    return f"Network: {inputs} -> {outputs}  dtype={plan.dtype}"


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Rows as lines, in columns two spaces apart. The columns in `right` are flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is. Entities are the one escape that every dialect reads."""
    marks = r"[\\`*|<>&~$\n]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])"
    return re.sub(marks, lambda found: f"&#{ord(found[0])};", text)


def markdown_table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    head, *body = ([markdown_text(cell).replace("  ", "&emsp;") for cell in row] for row in rows)
    rule = ["--:" if index in right else "---" for index in range(len(head))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])


def html_table(rows: Sequence[Sequence[str]], caption: str, right: Sequence[int] = ()) -> str:
    from html import escape

    def line(row: Sequence[str], tag: str) -> str:
        sides = ["right" if index in right else "left" for index in range(len(row))]
        cells = [
            f'<{tag} style="text-align: {side}; white-space: pre">{escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        ]
        return f"<tr>{''.join(cells)}</tr>"

    head, body = line(rows[0], "th"), "\n".join(line(row, "td") for row in rows[1:])
    title = f'<caption style="text-align: left">{escape(caption)}</caption>'
    return f"<table>{title}\n<thead>{head}</thead>\n<tbody>\n{body}\n</tbody></table>\n"


def csv_table(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    import csv
    import io

    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"[-=+@\t\r]", value) else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([columns, *([inert(row[column]) for column in columns] for row in rows)])
    return text.getvalue().removesuffix("\n")


def shape_rows(plan: ResolvedNetwork) -> Sequence[Sequence[str]]:
    return [("index", "name", "operation", "input shapes", "output shapes")] + [
        (str(index), node.name, node.op, ports_text(node.inputs), ports_text(node.outputs))
        for index, node in enumerate(plan.nodes)
    ]


def shape_table(plan: ResolvedNetwork) -> str:
    lines = [headline(plan), *aligned(shape_rows(plan))]
    if plan.conditions:
        lines.append(f"Conditions: {'; '.join(plan.conditions)}")
    return "\n".join(lines)


def shape_html(plan: ResolvedNetwork) -> str:
    conditions = f". Conditions: {'; '.join(plan.conditions)}" if plan.conditions else ""
    return html_table(shape_rows(plan), headline(plan) + conditions)
