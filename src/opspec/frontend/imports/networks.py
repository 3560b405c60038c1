"""Matches a call's values to the inputs and the constants of an imported network."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

from opspec.base.diagnostics import counted, listing
from opspec.frontend.calls.binding import Given
from opspec.frontend.measures import Axes
from opspec.frontend.values import (
    LEFT_OUT,
    Broken,
    FollowOnError,
    Network,
    Tensor,
    Text,
    TextError,
    Variables,
    tensors_in,
)
from opspec.spec.format.arguments import brief
from opspec.symbolic.pattern import Signature


def contract_sizes(contract: Signature, tensors: Mapping[str, int]) -> dict[str, Axes]:
    """Each name in the inputs' shapes, as the first axis on which it stands alone."""
    sizes: dict[str, Axes] = {}
    ports = [port for port in contract.inputs if port.name in tensors]
    for port in ports:
        for position, axis in enumerate(port.axes or ()):
            if name := axis.value.name:
                sizes.setdefault(name, Axes(name, tensors[port.name], position))
    return sizes


def network_variables(
    network: Network, tensors: Mapping[str, Tensor], constants: Mapping[str, object]
) -> Variables:
    """Its variables at its start."""
    variables = Variables(Text(network.source, network.ops, network.key, dict(constants)))
    variables.update(tensors)
    if contract := network.source.contract:
        variables.update({p.name: LEFT_OUT for p in contract.inputs if p.name not in tensors})
        numbers = {name: tensor.number for name, tensor in tensors.items()}
        variables.update(contract_sizes(contract, numbers))
    return variables


def bind_inputs(
    network: Network,
    site: ast.Call,
    values: list[Given],
    named: dict[str, Given],
    current: Callable[[ast.AST], Tensor],
) -> dict[str, Tensor]:
    """Its inputs, by name. They are taken out of `named`, which leaves the constants."""
    assert network.source.contract
    names = [port.name for port in network.source.contract.inputs]
    usage = f"its inputs are {listing(names)}, and its constants go by keyword"

    def refuse(node: ast.AST, message: str) -> TextError:
        return TextError("E_ARGUMENT", node, f"{network!r} {message}", usage)

    if len(values) > len(names):
        raise refuse(site, f"takes {counted(len(names), 'tensor')}, not {len(values)} values")
    given = dict(zip(names, values, strict=False))
    if not values and names[0] not in named:
        given[names[0]] = current(site), site
    tensors = {}
    for name, port in zip(names, network.source.contract.inputs, strict=True):
        if name in given and name in named:
            raise refuse(named[name][1], f"is given `{name}` twice")
        if port.optional and (given.get(name) or named.get(name, (None, site)))[0] in (
            None,
            LEFT_OUT,
        ):
            named.pop(name, None)
            continue
        if name not in given and name not in named:
            raise refuse(site, f"needs `{name}`")
        value, node = given.get(name) or named.pop(name)
        if type(value) is Broken and not value.is_tensor:
            raise FollowOnError
        if not isinstance(value, Tensor):
            raise refuse(node, f"needs a tensor for `{name}`, not {brief(value)}")
        tensors[name] = value
    for name, (value, node) in named.items():
        if type(value) is Broken:
            raise FollowOnError
        if tensors_in(value):
            raise refuse(node, f"has no input `{name}`")
    return tensors
