"""How two networks differ: in their layers, their costs and their weights."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from attrs import asdict

from opspec.base.diagnostics import counted
from opspec.ir.network import ResolvedNetwork
from opspec.ir.weights import count_parameters
from opspec.report.changes import Change, Comparison
from opspec.report.table import aligned
from opspec.symbolic.show import plain, show
from opspec.symbolic.size import Dim

_MARKS = {"added": "+", "removed": "-", "changed": "~"}
_MOST_KEYS = 8


class Diff:
    """What `opspec.diff` gives. It is true if the networks differ.

    `fitting` has the old key of each weight that still fits, by its new key.
    """

    def __init__(self, old: ResolvedNetwork, new: ResolvedNetwork) -> None:
        self.old, self.new = old, new
        comparison = Comparison(old, new)
        self.changes = comparison.changes
        self.added, self.removed, self.changed = (
            tuple([change for change in self.changes if change.kind == kind]) for kind in _MARKS
        )
        self.parameters = old.parameters, new.parameters
        self.macs = plain(_macs(old)), plain(_macs(new))
        sources = {
            key: source
            for node in new.walk()
            if node.instance and node.path in comparison.paths
            for key in node.weight_keys
            if (source := comparison.paths[node.path] + key.removeprefix(node.path)) in old.weights
        }
        # Another op in a layer's place may have weights of the same key and shape.
        free = old.weights.keys() - sources.values()
        sources = {
            key: sources.get(key, key)
            for key, weight in new.weights.items()
            if key in sources or (key in free and old.weights[key].shape == weight.shape)
        }
        self.fitting = {
            key: source
            for key, source in sources.items()
            if old.weights[source].shape == new.weights[key].shape
        }
        self.resized = {key: source for key, source in sources.items() if key not in self.fitting}
        self.new_weights = tuple([key for key in new.weights if key not in sources])
        kept = set(sources.values())
        self.dropped_weights = tuple([key for key in old.weights if key not in kept])

    def __bool__(self) -> bool:
        weights = self.resized or self.new_weights or self.dropped_weights
        return bool(self.changes or weights or _contract(self.old) != _contract(self.new))

    def __str__(self) -> str:
        if not self:
            return "The networks have the same structure."
        contracts = _contract(self.old), _contract(self.new)
        head = [f"- {contracts[0]}", f"+ {contracts[1]}"] if contracts[0] != contracts[1] else []
        layers = aligned(list(_folded(self.changes))) if self.changes else []
        costs = [
            f"Parameters: {_moved(*self.parameters)}",
            f"Multiply-adds: {_moved(_macs(self.old), _macs(self.new))}",
        ]
        parts = head, layers, [*costs, *self._weight_lines()]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    __repr__ = __str__

    def to_json(self) -> str:
        names = "parameters", "macs", "fitting", "resized", "new_weights", "dropped_weights"
        data = {
            "ok": True,
            "same": not self,
            "contracts": [_contract(self.old), _contract(self.new)],
            "changes": [asdict(change) for change in self.changes],
            **{name: getattr(self, name) for name in names},
        }
        return json.dumps(data, indent=2)

    def _weight_lines(self) -> Iterator[str]:
        old, new = self.old.weights, self.new.weights
        if not (old or new):
            return
        values = count_parameters(new[key] for key in self.fitting)
        line = (
            f"Weights that still fit: {len(self.fitting)} of {len(new)}, with {values:,} parameters"
        )
        moved = sum(key != source for key, source in self.fitting.items())
        yield f"{line}; {counted(moved, 'has', 'have')} another key" if moved else line
        resized = [
            f"{key} {show(old[source].shape)} -> {show(new[key].shape)}"
            for key, source in self.resized.items()
        ]
        kinds = {"resized": resized, "new": self.new_weights, "dropped": self.dropped_weights}
        for kind, keys in kinds.items():
            if keys:
                rest = f", and {len(keys) - _MOST_KEYS} more" if keys[_MOST_KEYS:] else ""
                yield f"  {kind}: {', '.join(keys[:_MOST_KEYS])}{rest}"


def _macs(plan: ResolvedNetwork) -> Dim | None:
    return plan.for_one(plan.macs_formula)


def _contract(plan: ResolvedNetwork) -> str:
    optional = plan.optional_inputs
    inputs, outputs = (
        ", ".join(
            f"{name}{'?' if is_input and name in optional else ''}{show(shape)}:{dtype}"
            for name, (shape, dtype) in types.items()
        )
        for is_input, types in ((True, plan.input_types), (False, plan.output_types))
    )
    return f"{inputs} -> {outputs}  dtype={plan.dtype}"


def _moved(old: Dim | None, new: Dim | None) -> str:
    def text(figure: Dim | None) -> str:
        return f"{figure:,}" if isinstance(figure, int) else plain(figure) or "unknown"

    if old is not None and old == new:
        return f"{text(old)}, as before"
    by = f" ({new - old:+,})" if isinstance(old, int) and isinstance(new, int) else ""
    return f"{text(old)} -> {text(new)}{by}"


def _folded(changes: Sequence[Change]) -> Iterator[tuple[str, str, str]]:
    """One row for a change that one line of the text makes in several passes or blocks."""
    groups: dict[object, list[Change]] = {}
    for change in changes:
        place = change.line, re.sub(r"\d+", "#", change.path)
        how = change.detail if change.kind == "changed" else change.kind  # whatever its shapes
        groups.setdefault((place, change.op, how), []).append(change)
    for first, *others in groups.values():
        last = f" .. {others[-1].path}" if others and others[-1].path != first.path else ""
        count = f" ({1 + len(others)})" if others else ""
        more = ", and others" if any(other.detail != first.detail for other in others) else ""
        yield f"{_MARKS[first.kind]} {first.path}{last}{count}", first.op, first.detail + more
