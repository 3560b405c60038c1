"""The original's parameters and buffers, and the constants that join them."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from attrs import evolve
from torch import Tensor, nn

from opspec.backend.importer.capture.borrowing import Loan
from opspec.backend.importer.convert.values import Value
from opspec.backend.importer.program import Weight
from opspec.backend.importer.rules.proposal import LAYER, DeclinedError
from opspec.plan.plan import Plan


class Store:
    """`constants` has the values of the weights that are no parameter or buffer of the original."""

    def __init__(self, loan: Loan) -> None:
        self._loan = loan
        self.constants: dict[str, Tensor] = {}
        self.read_alike: set[str] = set()
        self.states: set[Value] = set()

    def own(self, key: str) -> Weight:
        source = self._loan.sources[key]
        tensor = self._loan.originals[source]
        is_buffer = not (isinstance(tensor, nn.Parameter) and any(_kind(tensor.dtype)))
        is_frozen = not (is_buffer or tensor.requires_grad)
        return Weight(source, is_buffer, is_frozen, stored=source in self._loan.stored)

    def add(self, values: Tensor, name: str = "") -> Weight:
        name = name or f"constant_{len(self.constants)}"
        while name in self.constants or name in self._loan.originals:
            name += "_"
        self.constants[name] = values
        return Weight(name, buffer=True, stored=False)

    def is_state(self, value: Value) -> bool:
        """Whether a change to it would outlast the call."""
        return value in self.states

    def transposed(self, weight: Weight | None) -> Weight | None:
        """A weight may be stored the other way round only if all its readers take it so."""
        if weight is None or weight.source not in self.read_alike:
            return None
        return evolve(weight, transposed=not weight.transposed)

    def learn_part(self, value: Value) -> None:
        """Take one of the equal chunks of a parameter for a weight, as a fused layer's are."""
        if value.base and value.view and value.view.call is torch.ops.aten.chunk.default:
            whole, size = value.base.weight, len(value.fake)
            count, rest = divmod(len(value.base.fake), size)
            if whole and count > 1 and not (rest or whole.buffer or whole.transposed):
                index = value.fake.storage_offset() // (size * value.fake.stride(0))
                value.weight = evolve(whole, part=(index, count))

    def fitted(self, given: Mapping[str, Weight | None], plan: Plan | None) -> dict[str, Weight]:
        """The weight for each key of a one-call plan's layer, from those that its rule gave."""
        assert plan
        slots = {key.removeprefix(f"{LAYER}."): slot for key, slot in plan.weights.items()}
        if extra := given.keys() - slots.keys():
            raise DeclinedError(f"it has no weight `{min(extra)}`")
        weights = {key: weight for key, weight in given.items() if weight}
        if computed := given.keys() - weights.keys():
            raise DeclinedError(f"its `{min(computed)}` must be stored, and this one is computed")
        home = self.path_of(weights, is_layer=True)
        for key, slot in slots.items():
            if key not in weights and slot.buffer:  # a counter, which no ATen call is given
                beside = f"{home}.{key}" if home else key
                zeros = torch.zeros(slot.shape, dtype=getattr(torch, slot.dtype))
                weights[key] = self.own(beside) if beside in self._loan.sources else self.add(zeros)
            if key not in weights:
                raise DeclinedError(f"the call has nothing for its weight `{key}`")
            weight = weights[key]
            values = self.values(weight)
            has = tuple(values.shape), _kind(values.dtype), weight.buffer
            if has != (tuple(slot.shape), _kind(getattr(torch, slot.dtype)), slot.buffer):
                kind = "a buffer" if slot.buffer else "a trained tensor"
                raise DeclinedError(
                    f"its `{key}` must be {kind}, {list(slot.shape)} of {slot.dtype}"
                )
        return {key: weights[key] for key in slots}

    def values(self, weight: Weight) -> Tensor:
        source = weight.source
        values = (
            self.constants[source] if source in self.constants else self._loan.originals[source]
        )
        own: Tensor = weight.of(values.detach())
        return own

    def path_of(self, weights: Mapping[str, Weight], is_layer: bool) -> str | None:
        """That of the module which holds them or, for a tensor alone, its own key."""
        for key, weight in weights.items():
            if not is_layer:
                return weight.source
            if weight.part:
                return weight.source.rpartition(".")[0]
            if weight.source in self._loan.originals:
                return ".".join(weight.source.split(".")[: -1 - key.count(".")])
        return None


def _kind(dtype: torch.dtype) -> tuple[bool, bool]:
    """A plan has one precision, to which a weight of another is converted."""
    return dtype.is_floating_point, dtype.is_complex
