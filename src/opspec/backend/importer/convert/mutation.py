"""Says a change in place as a new tensor, and a change to a view as a new base."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opspec.backend.importer.convert.values import View
from opspec.backend.importer.rules.proposal import DeclinedError

aten = torch.ops.aten
_KEEP_ORDER = {
    *(aten.view, aten.reshape, aten.view_as, aten.reshape_as, aten._unsafe_view, aten.flatten),
    *(aten.unflatten, aten.squeeze, aten.unsqueeze, aten.alias, aten.detach, aten.contiguous),
    *(aten.to, aten.type_as, aten.dropout, aten.lift_fresh),
}


def without_mutation(call: Any) -> Any:
    """The call that gives what `call` writes into its first argument."""
    name = call.overloadpacket.__name__
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    written = [a for a in call._schema.arguments if a.alias_info and a.alias_info.is_write]
    home = getattr(torch.ops, call.namespace)
    if plain == name or written != call._schema.arguments[:1] or not hasattr(home, plain):
        raise DeclinedError("it writes into its arguments")
    return getattr(home, f"{plain}_functional", None) or getattr(home, plain)


def shares_memory(first: Tensor, second: Tensor) -> bool:
    return bool(first.untyped_storage()._cdata == second.untyped_storage()._cdata)


def with_view_changed(base: Tensor, view: View, new: Tensor) -> Any:
    """`base`, with `new` in the place of the view."""
    packet = getattr(view.call, "overloadpacket", None)
    if packet in _KEEP_ORDER:
        return new.reshape(base.shape)
    if packet is aten.slice:
        return aten.slice_scatter(base, new, *view.args)
    if packet is aten.select:
        return aten.select_scatter(base, new, *view.args)
    if packet in (aten.transpose, aten.t):
        return view.of(new)
    places = view.of(torch.arange(base.numel(), device=base.device).reshape(base.shape))
    return base.flatten().scatter(0, places.flatten(), new.flatten()).reshape(base.shape)


def is_detached(view: View) -> bool:
    return getattr(view.call, "overloadpacket", None) is aten.detach


def with_gradient_of(old: Tensor, new: Tensor) -> Tensor:
    """Autograd does not see a write through `.data` or `.detach()`, so the gradient passes."""
    return new.detach() + (old - old.detach())
