"""The call of its op that a rule asks for, and what the checker makes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from attrs import frozen
from torch import Tensor

from opspec.backend.importer.program import Formula
from opspec.backend.importer.spelling import call_text, port_text
from opspec.backend.model import build
from opspec.base.diagnostics import Error, error
from opspec.base.dtypes import COMPUTE, dtype_name
from opspec.frontend.source import Source
from opspec.plan.plan import Plan, resolved
from opspec.plan.request import make_request
from opspec.spec.format.arguments import ArgumentError
from opspec.spec.op import Op
from opspec.spec.registry import Registry

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
LAYER = "layer"  # the call's name in the network that `Checker` makes of it
_FOR_DATA_SIZE = 2


class DeclinedError(Exception):
    """A rule does not fit this call. The text says why."""


@frozen
class Worked:
    """A formula that torch has no symbol for, with its value at the example."""

    formula: Formula
    value: int


@frozen(eq=False)
class Proposal:
    op: Op
    inputs: tuple[tuple[str, Tensor], ...]
    args: Mapping[str, object]
    weights: Mapping[str, Tensor]


def propose(
    op: Op, /, *tensors: object, weights: Mapping[str, Tensor | None] | None = None, **keywords: Any
) -> Proposal:
    """What `op(...)` gives in a rule. Tensors come first, and `None` means the default."""
    rest, inputs = list(tensors), []
    for port in op.spec.shape.inputs:
        if port.variadic:
            given, rest = rest, []
        else:
            given = [rest.pop(0) if rest else keywords.pop(port.name, None)]
        inputs += [(port.name, tensor) for tensor in given if tensor is not None]
    if rest or not all(isinstance(tensor, Tensor) for _, tensor in inputs):
        raise DeclinedError(f"`{op.name}` takes tensors first, and its other arguments by name")
    if any(isinstance(value, Tensor) for value in keywords.values()):
        raise DeclinedError(f"`{op.name}` takes a number where the call has a tensor")
    own = op.spec.args
    means_none = {name for name in own if own[name].optional and own[name].default is not None}
    args = {name: v for name, v in keywords.items() if v is not None or name in means_none}
    kept = {key: tensor for key, tensor in (weights or {}).items() if tensor is not None}
    return Proposal(op, tuple(inputs), args, kept)  # type: ignore[arg-type]


def at_example(value: Any) -> Any:
    """A number, or what a symbolic one is at the example."""
    if not isinstance(value, SYMBOLIC):
        return value.value if isinstance(value, Worked) else value
    if value.node.hint is not None:
        return value.node.hint
    formula, known = value.node.expr, value.node.shape_env
    hints = getattr(known, "backed_var_to_val", None) or known.var_to_val  # as torch 2.11 has it
    number = formula.subs({s: hints.get(s, _FOR_DATA_SIZE) for s in formula.free_symbols})
    return int(number) if number.is_Integer and number > 0 else _FOR_DATA_SIZE


def plan_of(text: str, dtype: str, registry: Registry, file: str = "<network>") -> Plan:
    source = Source(text, file)
    return resolved(make_request(source, dtype=dtype), registry, lambda: build, source)


class Checker:
    """Resolves one call as a network of its own, which the layers of a deep model share."""

    def __init__(self, registry: Registry, dtype: torch.dtype) -> None:
        self.registry, self.dtype = registry, dtype
        self._plans: dict[str, Plan | Error] = {}

    def written(self, args: Mapping[str, object], size: Callable[[Any], object]) -> dict[str, Any]:
        """Arguments as a network has them, with `size` of each symbolic number."""

        def plain(value: object) -> object:
            if isinstance(value, list | tuple):
                return tuple(map(plain, value))
            if isinstance(value, torch.dtype):
                return COMPUTE if value == self.dtype else dtype_name(value)
            return size(value) if isinstance(value, (*SYMBOLIC, Worked)) else value

        return {name: plain(value) for name, value in args.items()}

    def plan(
        self,
        proposal: Proposal,
        dtypes: Sequence[torch.dtype] = (),
        size: Callable[[Any], object] = at_example,
    ) -> Plan:
        """Raises `Error` if the op refuses the call. `dtypes` take the place of the inputs'."""
        op, args = proposal.op, self.written(proposal.args, size)
        dtypes = dtypes or [tensor.dtype for _, tensor in proposal.inputs]
        ports = [
            port_text(f"in{index}", map(size, tensor.shape), dtype_name(dtypes[index]))
            for index, (_, tensor) in enumerate(proposal.inputs)
        ]
        inputs = [(port, f"in{index}") for index, (port, _) in enumerate(proposal.inputs)]
        results = ", ".join(f"out{index}" for index, _ in enumerate(_output_ports(op, args)))
        call = call_text(op, inputs, {**args, "name": LAYER})
        text = f"{', '.join(ports)} -> {results}\n{results} = {call}"
        if text not in self._plans:
            try:
                self._plans[text] = plan_of(text, dtype_name(self.dtype), self.registry)
            except Error as caught:
                self._plans[text] = caught
        if isinstance(found := self._plans[text], Error):
            raise Error(*found.diagnostics)
        return found


def _output_ports(op: Op, args: Mapping[str, object]) -> Iterable[str]:
    values = list(op.defaults)
    for name in op.port_deciders & args.keys():
        try:
            values[op.index[name]] = op.validators[op.index[name]](args[name])
        except ArgumentError as caught:
            raise error("E_ARGUMENT", f"{op.name}: `{name}` {caught}") from None
    return op.output_ports(tuple(values))
