"""Makes each module that an op stands for one call in the captured graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from attrs import evolve
from torch import Tensor, nn

from opspec.backend.importer.rules.book import Claim, RuleBook
from opspec.backend.importer.rules.proposal import (
    SYMBOLIC,
    Checker,
    DeclinedError,
    Proposal,
    propose,
)
from opspec.base.diagnostics import Error
from opspec.spec.op import Op
from opspec.symbolic.show import compiled
from opspec.symbolic.size import Symbol, leaves

# It is only ever traced: `number` says which proposal it is, and the results are ready made.
_LIBRARY = torch.library.Library("opspec", "FRAGMENT")
_LIBRARY.define(
    "layer(Tensor[] inputs, Tensor[] weights, Tensor[] results, int number) -> Tensor[]"
)
torch.library.register_fake(
    "opspec::layer",
    lambda inputs, weights, results, number: [torch.empty_like(result) for result in results],
    lib=_LIBRARY,
)
LAYER_CALL = torch.ops.opspec.layer.default


class Layers:
    """`proposals` has the call behind each `LAYER_CALL`, by its number."""

    def __init__(self, book: RuleBook, checker: Checker, may_split: bool) -> None:
        """With `may_split`, a layer may have a part of a parameter as a weight."""
        self.book, self.checker, self._may_split = book, checker, may_split
        self.has_split = False
        self.proposals: list[Proposal] = []

    def claim(self, module: nn.Module) -> None:
        """Replace `forward` by the rules for its class."""
        claims = self.book.claims(module)
        vars(module)["forward"] = partial(self._by_rules, claims, module, module.forward)

    def recognise(self, module: nn.Module, proposal: Proposal, keys: Mapping[str, str]) -> None:
        """Replace `forward` by one call. `keys` has the module's key for each of its weights."""

        def forward(x: Tensor) -> object:
            own = dict(module.named_parameters()) | dict(module.named_buffers())
            weights = {key: own[theirs] for key, theirs in keys.items()}
            inputs = ((proposal.inputs[0][0], x),)
            return self._traced(evolve(proposal, inputs=inputs, weights=weights), [x])[0]

        vars(module)["forward"] = forward

    def _by_rules(
        self,
        claims: list[Claim],
        module: nn.Module,
        forward: Callable[..., object],
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        bound = inspect.signature(forward).bind(*args, **kwargs)
        bound.apply_defaults()
        scope = {"x": next(iter(bound.arguments.values()), None), **bound.arguments}
        for claim in claims:
            try:
                own = {"module": module, "op": partial(self._call, claim.op)}
                if (result := claim.run(scope | own)) is not None:
                    return result
            except (DeclinedError, Error):
                continue
        return forward(*args, **kwargs)

    def _call(self, op: Op, /, *tensors: object, **keywords: Any) -> object:
        proposal = propose(op, *tensors, **keywords)
        given = proposal.weights.values()
        stored = [w if w._base is None else w._base for w in given]
        if not all(weight.is_leaf for weight in stored):
            raise DeclinedError("a weight is computed")
        splits = any(w._base is not None and w.numel() < w._base.numel() for w in given)
        if splits and not self._may_split:
            raise DeclinedError("a weight is a part of a parameter")
        results = self._traced(proposal, self._results(proposal))
        self.has_split |= splits
        return results[0] if len(results) == 1 else tuple(results)

    def _results(self, proposal: Proposal) -> list[Tensor]:
        """Tensors of the types that the op's own relations give."""
        names: dict[str, str] = {}
        sizes: dict[str, object] = {}

        def named(size: Any) -> object:
            if not isinstance(size, SYMBOLIC) or size.node.expr.is_number:
                return int(size)
            sizes[name := names.setdefault(str(size), f"S{len(names)}")] = size
            return name

        results = []
        for shape, dtype in self.checker.plan(proposal, size=named).output_types.values():
            symbols = [leaf for leaf in leaves(shape) if isinstance(leaf, Symbol)]
            if any(symbol.name not in sizes for symbol in symbols):
                raise DeclinedError("a size of its result depends on the data")
            values: list[Any] = [sizes[symbol.name] for symbol in symbols]
            steps = [v // s.step if s.step > 1 else v for v, s in zip(values, symbols, strict=True)]
            axes = [compiled(axis, symbols)(*steps) for axis in shape]
            device = proposal.inputs[0][1].device
            results.append(torch.empty(axes, dtype=getattr(torch, dtype), device=device))
        return results

    def _traced(self, proposal: Proposal, results: list[Tensor]) -> list[Tensor]:
        self.proposals.append(proposal)
        inputs, weights = [tensor for _, tensor in proposal.inputs], [*proposal.weights.values()]
        return list(LAYER_CALL(inputs, weights, results, len(self.proposals) - 1))
