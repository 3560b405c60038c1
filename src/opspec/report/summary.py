"""A plan's layer tree with its costs, and the totals."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from attrs import asdict, frozen

from opspec.base.diagnostics import listing
from opspec.ir.network import ResolvedNetwork, names_batch
from opspec.ir.nodes import Node, PlainShape
from opspec.ir.weights import Weight, count_parameters
from opspec.report.activations import Activations, total_bytes
from opspec.report.repeats import run_name, runs
from opspec.report.table import (
    Figure,
    aligned,
    csv_table,
    headline,
    html_table,
    markdown_table,
    markdown_text,
    ports_text,
)
from opspec.symbolic.show import plain, show
from opspec.symbolic.size import Dim

if TYPE_CHECKING:
    from opspec.report.steps import StepCosts

_LONGEST_FORMULA = 32  # letters; tables leave longer ones to CSV and JSON
_ASCII = str.maketrans({"├": "|", "└": "`", "─": "-", "│": "|", "\N{MULTIPLICATION SIGN}": "x"})


@frozen
class Row:
    """A layer, or one of `repeats` equal layers. Its figures include those of its parts.

    `shared` counts the parameters that it borrows through a tie, which `parameters` leaves out.
    """

    path: str
    name: str
    op: str
    depth: int
    repeats: int
    outputs: dict[str, PlainShape]
    parameters: int
    trainable: int
    shared: int
    buffers: int
    macs: Figure


@frozen
class Totals:
    parameters: int
    trainable: int
    frozen: int
    buffers: int
    macs: Figure
    input_bytes: Figure
    activation_bytes: Figure
    parameter_bytes: int
    buffer_bytes: int
    total_bytes: Figure
    peak_bytes: int | None


class Summary:
    """What `plan.summary()` gives: `rows`, `totals` and any `step`'s costs, printed as a table."""

    def __init__(
        self,
        plan: ResolvedNetwork,
        depth: int,
        fold: bool,
        batch: int | None = None,
        step: StepCosts | None = None,
    ) -> None:
        self.step = step
        self.plan, self._depth, self._fold = plan, depth, fold
        self.batch = 1 if plan.batch else batch or _fixed_batch(plan)
        self._open = [name for name in plan.sizes if name != plan.batch]
        self.rows = tuple(self._rows(plan.nodes, list(plan.graph.outputs.values()), 1))
        self.totals = self._totals()

    def to_text(self, ascii_only: bool = False) -> str:
        head, *body = aligned(self._table(), right=(3, 4))
        footer = aligned(self._footer(), right=(1,))
        rule = "─" * max(map(len, [head, *body]))
        lines = [headline(self.plan), rule, head, rule, *body, rule, *footer, rule, *self.notes]
        return "\n".join(lines).translate(_ASCII if ascii_only else {})

    def to_markdown(self) -> str:
        footer = markdown_table([("figure", "value", ""), *self._footer()], right=(1,))
        notes = "\n".join(f"- {markdown_text(note)}" for note in self.notes)
        parts = markdown_text(headline(self.plan)), markdown_table(self._table(), right=(3, 4))
        return "\n\n".join([*parts, footer, notes])

    def to_csv(self) -> str:
        """The rows alone. An unknown figure is an empty cell."""
        rows = [asdict(row) | {"outputs": ports_text(row.outputs, False)} for row in self.rows]
        return csv_table(list(Row.__annotations__), rows)

    def to_json(self) -> str:
        plan = self.plan
        data: dict[str, object] = {
            "ok": True,
            "inputs": plan.input_shapes,
            "outputs": plan.output_shapes,
            "dtype": plan.dtype,
            "batch": self.batch,
            "conditions": plan.conditions,
            **asdict(self.totals),
            "step": self.step and asdict(self.step),
            "rows": [asdict(row) for row in self.rows],
        }
        return json.dumps(data, indent=2)

    @property
    def notes(self) -> list[str]:
        """The conventions behind the figures, and why any is missing."""
        plan = self.plan
        batch = f"a batch of {self.batch}" if self.batch else "the input shown"
        notes = [
            f"Figures are for {batch}. A row includes its parts. Tied weights count once.",
            "Multiply-adds are those of matrix products and convolutions, without biases.",
            "Activations are the outputs of all ops, without gradients or scratch memory.",
            "The peak is the weights, the input and the most activations alive at once.",
        ]
        if self.step:
            notes.append(
                f"A step is the last of {self.step.along} tokens in `opspec.stream`, "
                "and the state is what it hands on."
            )
        if self.totals.macs is None:
            silent = sorted({n.op for n in plan.walk() if n.leaf and n.leaf.macs is None})
            notes.append(f"Multiply-adds are unknown: no `macs` in the spec of {listing(silent)}.")
        if self._open:
            options = " ".join(f"--set {name}=..." for name in self._open)
            notes.append(f"For numbers, give {listing(self._open)}: {options}, or as keywords.")
        if plan.bounds:
            limits = {f"{show(s.size)} <= {show(most)}": None for s, most in plan.bounds.items()}
            notes.append(f"Sizes that depend on data count at their bounds: {'; '.join(limits)}")
        if plan.conditions:
            notes.append(f"Conditions: {'; '.join(plan.conditions)}")
        return notes

    def __str__(self) -> str:
        return self.to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        layers = html_table(self._table(), headline(self.plan), right=(3, 4))
        footer = [("figure", "value", ""), *self._footer()]
        return layers + html_table(footer, " ".join(self.notes), right=(1,))

    def _rows(self, nodes: Sequence[Node], kept: Sequence[int], depth: int) -> Iterator[Row]:
        weights = self.plan.weights
        for run in runs(nodes, weights, kept) if self._fold else [[node] for node in nodes]:
            node = run[0]
            own = [weights[key] for key in node.weight_keys]
            inside = set(node.weight_keys)
            borrowed = {w.tied_to for w in own if w.tied_to and w.tied_to not in inside}
            if node.is_repeat:
                own, borrowed = [], {weights[key].tied_to or key for key in inside}
            yield Row(
                node.path,
                run_name(run),
                node.op,
                depth,
                len(run),
                node.outputs,
                count_parameters(own),
                count_parameters(weight for weight in own if weight.trainable),
                count_parameters(weights[key] for key in borrowed),
                _count_buffers(own),
                plain(self.plan.for_one(node.macs_formula)),
            )
            if depth < self._depth and node.body:
                yield from self._rows(node.children, list(node.body.outputs.values()), depth + 1)

    def _totals(self) -> Totals:
        plan = self.plan
        weights = [weight for weight in plan.weights.values() if not weight.tied_to]
        parameter_bytes = sum(weight.bytes for weight in weights if not weight.buffer)
        buffer_bytes = sum(weight.bytes for weight in weights if weight.buffer)
        activations = Activations(plan.for_one)
        inputs = plan.for_one(total_bytes(plan.input_types.values()))
        held: Dim = inputs + parameter_bytes + buffer_bytes
        outputs, peak = activations.total(plan.graph), activations.peak(plan.graph)
        trainable = count_parameters(weight for weight in weights if weight.trainable)
        return Totals(
            plan.parameters,
            trainable,
            plan.parameters - trainable,
            _count_buffers(weights),
            plain(plan.for_one(plan.macs_formula)),
            plain(inputs),
            plain(outputs),
            parameter_bytes,
            buffer_bytes,
            plain(held + outputs),
            held + peak if isinstance(held, int) and peak is not None else None,
        )

    def _number(self, figure: Figure) -> str:
        if isinstance(figure, str) and len(figure) > _LONGEST_FORMULA:
            return _depends(
                [name for name in self.plan.sizes if name in re.findall(r"\w+", figure)]
            )
        return f"{figure:,}" if isinstance(figure, int) else figure or "unknown"

    def _table(self) -> Sequence[Sequence[str]]:
        table = [("layer", "operation", "output shape", "parameters", "multiply-adds", "")]
        for row, branch in zip(self.rows, _branches(self.rows), strict=True):
            shapes = ports_text(row.outputs, False)
            figures = self._number(row.parameters), self._number(row.macs)
            table.append((branch + row.name, row.op, shapes, *figures, _remark(row)))
        return table if any(row[-1] for row in table) else [row[:-1] for row in table]

    def _footer(self) -> Sequence[Sequence[str]]:
        totals = self.totals
        counts: dict[str, Figure] = {
            "Total parameters": totals.parameters,
            "Trainable parameters": totals.trainable,
            "Frozen parameters": totals.frozen,
            **({"Buffer elements": totals.buffers} if totals.buffers else {}),
            "Multiply-adds": totals.macs,
        }
        sizes: dict[str, Figure] = {
            "Input bytes": totals.input_bytes,
            "Activation bytes": totals.activation_bytes,
            "Parameter bytes": totals.parameter_bytes,
            **({"Buffer bytes": totals.buffer_bytes} if totals.buffers else {}),
            "Total bytes": totals.total_bytes,
            "Peak inference bytes": totals.peak_bytes or _depends(self._open or self.plan.sizes),
        }
        if step := self.step:
            counts["Multiply-adds of a step"] = step.macs
            sizes["State bytes per token"] = step.state_bytes_per_token
            sizes["State bytes"] = step.state_bytes
        return [(label, self._number(value), "") for label, value in counts.items()] + [
            (label, self._number(value), readable_bytes(value) if isinstance(value, int) else "")
            for label, value in sizes.items()
        ]


def readable_bytes(size: int) -> str:
    units = ("KiB", "MiB", "GiB", "TiB")
    power = min((size.bit_length() - 1) // 10, len(units))
    return f"{size / 1024**power:,.1f} {units[power - 1]}" if power > 0 and size < 2**80 else ""


def _fixed_batch(plan: ResolvedNetwork) -> int | None:
    """The value given to the batch's name."""
    size = next(iter(plan.input_shapes.values()))[0] if names_batch(plan.leading_name) else None
    return size if isinstance(size, int) else None


def _count_buffers(weights: Sequence[Weight]) -> int:
    return sum(math.prod(w.shape) for w in weights if w.buffer and not w.tied_to)


def _depends(sizes: Sequence[str]) -> str:
    return f"depends on {', '.join(sizes)}"


def _remark(row: Row) -> str:
    frozen = row.parameters - row.trainable
    remarks = {
        f"\N{MULTIPLICATION SIGN}{row.repeats}, each": row.repeats > 1,
        "frozen" if frozen == row.parameters else f"{frozen:,} frozen": frozen,
        f"{row.shared:,} tied": row.shared,
    }
    return "; ".join(text for text, applies in remarks.items() if applies)


def _branches(rows: Sequence[Row]) -> list[str]:
    """The lines of the tree to the left of each row."""
    branches = []
    continues: set[int] = set()  # the depths at which a later row has the same parent
    for row in reversed(rows):
        stems = ["│  " if depth in continues else "   " for depth in range(2, row.depth)]
        tip = "├─ " if row.depth in continues else "└─ "
        branches.append("".join(stems) + (tip if row.depth > 1 else ""))
        continues = {depth for depth in continues if depth < row.depth} | {row.depth}
    return branches[::-1]
