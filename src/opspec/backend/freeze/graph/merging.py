"""Rewrites that make one call of several: repeats of a call, and linear layers of one input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

import torch
from torch import Tensor, fx
from torch.nn import functional as F

from opspec.backend.freeze.graph.layers import Layer, layer_of
from opspec.backend.freeze.graph.tracing import function_of, may_be_view, prune

_SMALL = 1024  # elements; constants up to this size are compared by value
_NEED_STRIDES = (
    *(Tensor.view, Tensor.view_as, torch.view_as_complex, Tensor.as_strided, torch.as_strided),
    *(Tensor.stride, Tensor.is_contiguous, Tensor.storage_offset),
)


def merge_repeats(graph: fx.Graph) -> None:
    """Compute once what several layers compute alike, such as a rotary table or a mask."""
    exposed = _exposed(graph)
    seen: dict[Hashable, fx.Node] = {}
    for node in graph.nodes:
        if node not in exposed and (key := _identity(node)):
            first = seen.setdefault(key, node)
            if first is not node:
                node.replace_all_uses_with(first)
    prune(graph)


def merge_linear_layers(graph: fx.Graph) -> None:
    """Compute the linear layers that read one tensor, as queries, keys and values do, as one.

    The graph cannot run until its layers have been gathered.
    """
    groups: dict[Hashable, dict[fx.Node, Layer]] = defaultdict(dict)
    for node in graph.nodes:
        # A normalization that follows is better taken into the layer's own weights.
        is_normalized = any(function_of(user) is F.batch_norm for user in node.users)
        if function_of(node) is F.linear and not is_normalized and (layer := layer_of(node)):
            groups[node.args[0], layer.weight.dtype][node] = layer
    exposed = _exposed(graph)
    for group in groups.values():
        if len(group) > 1:
            _merge(graph, group, exposed)
    prune(graph)


def _merge(graph: fx.Graph, group: dict[fx.Node, Layer], exposed: set[fx.Node]) -> None:
    first, layers = next(iter(group)), list(group.values())
    weights, bias = [layer.weight for layer in layers], None
    if any(layer.bias is not None for layer in layers):
        zeros = weights[0].new_zeros
        bias = torch.cat(
            [
                zeros(len(n.weight)) if n.bias is None else n.bias.expand(len(n.weight))
                for n in layers
            ]
        )
    sources = [tensor for layer in layers for tensor in layer.sources]
    kind = {key: first.meta[key] for key in ("rank", "dtype")}
    with graph.inserting_before(first):
        whole = graph.call_function(F.linear, first.args[:1])
        whole.meta = kind | {"merged": Layer(F.linear, weights, bias, {}, sources)}
        start = 0
        for node, layer in group.items():
            part = graph.call_function(torch.narrow, (whole, -1, start, len(layer.weight)))
            part.meta = kind | {"is_view": True}
            if node in exposed:
                part = graph.call_method("contiguous", (part,))
                part.meta = dict(kind)
            node.replace_all_uses_with(part)
            start += len(layer.weight)


def _exposed(graph: fx.Graph) -> set[fx.Node]:
    """The nodes whose memory may reach code that cares which it is, or how it is laid out."""
    exposed: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        function = function_of(node)
        cares = node.op == "output" or "module" in node.meta or function in _NEED_STRIDES
        if cares or (may_be_view(node) and node in exposed):
            exposed.update(node.all_input_nodes)
    return exposed


def lasting_memory(graph: fx.Graph) -> set[fx.Node]:
    """The constants, and the nodes that may be views of one."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        if node.op == "get_attr" or (
            may_be_view(node) and not found.isdisjoint(node.all_input_nodes)
        ):
            found.add(node)
    return found


def _identity(node: fx.Node) -> Hashable | None:
    """What two nodes share if they are sure to have one value."""
    if (tensor := node.meta.get("tensor")) is not None:
        is_small = tensor.numel() <= _SMALL and tensor.layout is torch.strided
        return (
            (tensor.dtype, tensor.device, tensor.shape, repr(tensor.tolist())) if is_small else None
        )
    if function_of(node) is None or "module" in node.meta:
        return None
    return node.target, repr((node.args, node.kwargs))  # as text, 1 and 1.0 and True differ
