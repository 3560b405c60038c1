"""Finds the layers of a model that are no longer what its plan builds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache

from torch import nn

from opspec.backend.model.block import Network, network_in
from opspec.backend.model.build import skeleton
from opspec.backend.model.construction import Holder
from opspec.backend.model.generated import PACKAGE, Generated
from opspec.base.diagnostics import error, listing
from opspec.ir.graph import Graph
from opspec.plan.plan import Plan

_PLAIN = (bool, int, float, str, tuple, type(None))
_NO_EFFECT = ("training", "inplace")


def changed_layers(model: Network) -> dict[str, str]:
    """The class of each outermost layer that was replaced, added or set up differently."""
    return dict(_differences(model, _as_planned(model.plan.graph, model.plan), ""))


@lru_cache(maxsize=8)  # each session of a model asks
def _as_planned(_: Graph, plan: Plan) -> Network:
    """Kept by the graph too, since equal plans may have been made from other specs."""
    return skeleton(plan, hollow=True)


def unchanged_network(wrapped: object, action: str) -> Network:
    """The built network, for an action that reads only its plan."""
    model = network_in(wrapped, action)
    if changed := changed_layers(model):
        places = listing([f"`{path}`" if path else "the model itself" for path in changed][:8])
        message = f"`{action}` reads the model's plan, which no longer describes {places}"
        helps = "make the change in the network's text", "or pass `model.plan`, as it was written"
        raise error("E_ARGUMENT", message, None, *helps)
    return model


def settings(model: Network, changed: Iterable[str]) -> dict[str, dict[str, str]]:
    """The class and the plain attributes of every layer at or below the `changed` ones."""
    prefixes = tuple(f"{path}." if path else "" for path in changed)
    return {
        path: {"class": class_of(layer), **_attributes(layer)}
        for path, layer in model.named_modules(remove_duplicate=False)
        if f"{path}.".startswith(prefixes)
    }


def class_of(layer: object) -> str:
    return type(layer).__name__.removeprefix("FSDP")


def _attributes(layer: nn.Module) -> dict[str, str]:
    public = {name: value for name, value in _public(layer).items() if name not in _NO_EFFECT}
    return {name: text for name, value in public.items() if (text := _shown(value))}


def _shown(value: object) -> str | None:
    """Text that is the same in every process, for a value that has any."""
    if isinstance(value, tuple | list):
        items = [_shown(item) for item in value]
        return None if None in items else f"({', '.join(filter(None, items))})"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value) if isinstance(value, _PLAIN) else getattr(value, "__name__", None)


def _differences(
    layer: nn.Module | None, planned: nn.Module | None, path: str
) -> Iterator[tuple[str, str]]:
    if layer is None or planned is None:
        if layer is not planned:
            yield path, class_of(layer)
        return
    same = _behaviour(layer) == _behaviour(planned) and _shapes(layer) == _shapes(planned)
    if not (same and _same_settings(layer, planned)):
        yield path, class_of(layer)
        return
    for name in layer._modules | planned._modules:
        inner = f"{path}.{name}" if path else name
        yield from _differences(layer._modules.get(name), planned._modules.get(name), inner)


def _behaviour(layer: nn.Module) -> object:
    """Not its class, since FSDP gives a module a subclass that computes the same."""
    if "forward" in vars(layer):
        return layer.forward
    forward = type(layer).forward
    owner = next(kind for kind in type(layer).__mro__ if "forward" in vars(kind))
    if "_recipe" in vars(owner) and isinstance(layer, Generated):
        return layer._wiring.behaviour if isinstance(layer, Holder) else layer._behaviour
    # A class among a spec's helpers is made again for each program.
    return forward.__code__ if owner.__module__.startswith(PACKAGE) else forward


def _public(layer: nn.Module) -> dict[str, object]:
    """Its attributes, but for those that depend on which other layers share its class."""
    held = layer._held if isinstance(layer, Generated) else ()
    return {k: v for k, v in vars(layer).items() if k[0] != "_" and k not in held}


def _shapes(layer: nn.Module) -> dict[str, tuple[int, ...]]:
    own = layer._parameters | layer._buffers
    return {name: tensor.shape for name, tensor in own.items() if tensor is not None}


def _same_settings(layer: nn.Module, planned: nn.Module) -> bool:
    """Such as a norm's `eps` or a convolution's `stride`."""
    held = planned._held if isinstance(planned, Generated) else ()
    return all(getattr(layer, n, vars(planned)[n]) == vars(planned)[n] for n in held) and all(
        getattr(layer, name, None) == value
        for name, value in _public(planned).items()
        if isinstance(value, _PLAIN) and name != "training"
    )
