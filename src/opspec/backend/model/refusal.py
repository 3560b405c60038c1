"""Says what is wrong with inputs that a built model's entry check has turned down."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor, nn

from opspec.base.diagnostics import Diagnostic, Error, Label, counted, listing
from opspec.base.dtypes import COMPLEX, dtype_name, in_plan
from opspec.ir.network import Requirement
from opspec.plan.plan import Plan
from opspec.symbolic.show import as_python, plain, predicate, show
from opspec.symbolic.size import Size, Symbol, leaves, may_be_zero

_NEARBY = 1024


class _Model(Protocol):
    plan: Plan
    compute: torch.dtype

    def parameters(self) -> Iterator[nn.Parameter]: ...


def _adapts(model: _Model, tensor: Tensor) -> bool:
    """Whether a dtype other than the plan's will do: under autocast, or after weights were cast."""
    if not tensor.is_floating_point():
        return False
    device = tensor.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        return torch.float64 not in (tensor.dtype, model.compute)  # which autocast leaves alone
    sharded = hasattr(model, "unshard")  # FSDP casts weights and inputs as each block runs
    return sharded or any(parameter.dtype is tensor.dtype for parameter in model.parameters())


def _refuse(model: _Model, *inputs: Tensor) -> None:
    if any(isinstance(value, torch.fx.Proxy) for value in inputs):
        return  # symbolic tracing has no sizes to check
    plan = model.plan
    pairs, optional = zip(plan.input_types, inputs, strict=True), plan.optional_inputs
    given = {name: value for name, value in pairs if value is not None or name not in optional}
    diagnostics = [p for name, value in given.items() if (p := wrong_kind(model, name, value))]
    if not diagnostics:
        sizes = {
            name: int(given[port].shape[axis])
            for name, (port, axis) in plan.size_axes.items()
            if port in given
        }
        diagnostics = _wrong_sizes(plan, given, sizes) or [
            broken(plan, entry, sizes)
            for entry in plan.requirements
            if is_known(entry.condition, sizes) and not _value(entry.condition, sizes)
        ]
    raise Error(*diagnostics)


def wrong_kind(model: _Model, name: str, value: object) -> Diagnostic | None:
    plan = model.plan
    shape, dtype = plan.input_types[name]
    follows = dtype == plan.dtype
    if dtype == in_plan(COMPLEX, plan.dtype):
        dtype = in_plan(COMPLEX, dtype_name(model.compute))
    wanted = model.compute if follows else getattr(torch, dtype)
    helps: tuple[str, ...] = ()
    if not isinstance(value, Tensor):
        message = f"must be a tensor, not {type(value).__name__}"
    elif value.ndim != len(shape):
        axes = counted(len(shape), "axis", "axes")
        message = f"must have {axes}, as in {show(shape)}, but is {list(value.shape)}"
        if value.ndim == len(shape) - 1 and plan.batch:
            helps = (f"for a single sample, add the batch axis: {name}.unsqueeze(0)",)
    elif value.dtype is not wanted and not (follows and _adapts(model, value)):
        message = f"must be {dtype_name(wanted)}, but is {dtype_name(value.dtype)}"
        helps = (f"convert it: {name}.to({wanted})",)
    else:
        return None
    return about_input(plan, name, f"the input `{name}` {message}", helps)


def _wrong_sizes(plan: Plan, given: dict[str, Tensor], sizes: dict[str, int]) -> list[Diagnostic]:
    diagnostics = []
    for name, tensor in given.items():
        shape, actual = plan.input_types[name][0], list(tensor.shape)
        for axis, (size, got) in enumerate(zip(shape, actual, strict=True)):
            if (name, axis) in plan.size_axes.values():
                wanted = None if got >= 1 or may_be_zero(size) else "at least 1"
            elif not is_known(size, sizes) or got == (value := _value(size, sizes)):
                wanted = None
            else:
                wanted = f"{plain(size)}, which is {value}" if isinstance(size, Size) else str(size)
            if wanted:
                message = f"axis {axis} of the input `{name}` is {got}, but must be {wanted}"
                message += f": got {actual} for {show(shape)}"
                diagnostics.append(about_input(plan, name, message))
                break
    return diagnostics


def is_known(formula: object, sizes: dict[str, int]) -> bool:
    """A size that only an absent input has is not."""
    return all(leaf.name in sizes for leaf in leaves(formula) if isinstance(leaf, Symbol))


def broken(plan: Plan, entry: Requirement, sizes: dict[str, int]) -> Diagnostic:
    names = sorted(leaf.name for leaf in leaves(entry.condition) if isinstance(leaf, Symbol))
    places = plan.size_axes
    found = listing(f"{n} is {sizes[n]} (axis {places[n][1]} of `{places[n][0]}`)" for n in names)
    span = entry.span
    labels = (Label(span, "needs this"),) if span else ()
    helps: tuple[str, ...] = ()
    if len(names) == 1:
        (name,) = names
        near = _nearest(plan, name, sizes[name])
        helps = (f"{name} = {listing(near, 'or')} would work",) if near else ()
    message = f"the model needs {entry}, but {found}"
    return about_input(plan, places[names[0]][0], message, helps, labels)


def _nearest(plan: Plan, name: str, size: int) -> list[int]:
    """The closest values below and above `size` that meet the conditions on that size alone."""
    own = [
        entry.condition
        for entry in plan.requirements
        if {getattr(leaf, "name", "") for leaf in leaves(entry.condition)} == {name}
    ]
    holds = predicate(own, [Symbol(name)])
    ways = range(size - 1, max(0, size - _NEARBY), -1), range(size + 1, size + _NEARBY)
    return [n for way in ways if (n := next(filter(holds, way), 0))]


def _value(formula: object, sizes: dict[str, int]) -> object:
    return eval(as_python(formula, {name: str(size) for name, size in sizes.items()}), {})


def about_input(
    plan: Plan, name: str, message: str, helps: tuple[str, ...] = (), labels: tuple[Label, ...] = ()
) -> Diagnostic:
    span = plan.ports[name].span
    return Diagnostic("E_RUNTIME", message, span, labels, helps=helps)


# What the source of `emit.entry` needs.
GLOBALS = {
    "_torch": torch,
    "_Tensor": Tensor,
    "_isinstance": isinstance,
    "_len": len,
    "_adapts": _adapts,
    "_refuse": _refuse,
}
