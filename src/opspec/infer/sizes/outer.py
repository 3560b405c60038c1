"""Finds the tensors from which a call can read the run-time sizes that its inputs do not tell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opspec.frontend.draft import Draft, DraftBlock, DraftCall
from opspec.ir.graph import TensorType
from opspec.spec.evaluate.input_formulas import ShapeReader
from opspec.symbolic.size import Dim, Size, Symbol, leaves


class OuterSizes:
    def __init__(self, draft: Draft, types: Mapping[int, TensorType]) -> None:
        self.root, self.optional, self.types = draft.root, draft.optional, types
        self._first_with: dict[DraftBlock, dict[Dim, int]] = {}

    def find(
        self, wanted: Sequence[Size], call: DraftCall, block: DraftBlock
    ) -> tuple[tuple[int, ...], tuple[Dim, ...]] | None:
        """Some tensors, and the sizes over their axes. Those near at hand are tried first."""
        first_with = self._holders(block)
        made = [
            t for size in wanted if (t := first_with.get(size, call.outputs[0])) < call.outputs[0]
        ]
        near = [*block.inputs.values(), *made]
        outermost = list(self.root.inputs.values())
        named = [tensor for tensor in call.measured if tensor not in outermost]
        for found in (named, near, [*near, *named, *outermost], [*call.inputs, *near, *outermost]):
            tensors = [t for t in found if t not in self.optional or t in call.measured]
            if self._read(wanted, tensors) is not None:
                used = self._used(wanted, list(dict.fromkeys(tensors)))
                return tuple(used), self._read(wanted, used) or ()
        return None

    def _used(self, wanted: Sequence[Size], tensors: list[int]) -> list[int]:
        symbols = leaves(self._read(wanted, tensors))
        positions = {int(s.name.partition(".")[0]) for s in symbols if isinstance(s, Symbol)}
        return [tensors[position] for position in sorted(positions)]

    def _read(self, wanted: Sequence[Size], tensors: Sequence[int]) -> tuple[Dim, ...] | None:
        reader = ShapeReader()
        for position, tensor in enumerate(tensors):
            reader.add(str(position), self.types[tensor][0] if tensor in self.types else ())
        sizes = [found for size in wanted if (found := reader.read(size)) is not None]
        return tuple(sizes) if len(sizes) == len(wanted) else None

    def _holders(self, block: DraftBlock) -> dict[Dim, int]:
        """For each size, the first tensor of the block's own calls that has it as an axis."""
        if block not in self._first_with:
            found = self._first_with[block] = {}
            for tensor in [t for member in block.members.values() for t in member.outputs]:
                for size in self.types[tensor][0] if tensor in self.types else ():
                    found.setdefault(size, tensor)
        return self._first_with[block]
