"""Rewrites of a traced graph that hold on any device: less work, and no private kernel."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional as F

from opspec.backend.freeze.graph.layers import SUMS, activation_of
from opspec.backend.freeze.graph.tracing import arguments, function_of, prune

_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout)
_PRODUCTS = (operator.mul, torch.mul, Tensor.mul)
_ALL = slice(None)


def simplify(graph: fx.Graph) -> None:
    """Drop calls that do nothing at inference, and let later steps choose any memory layout."""
    for node in list(graph.nodes):
        function = function_of(node)
        if function in _DROPOUTS and arguments(node, "input", "p").get("training") is False:
            node.replace_all_uses_with(node.all_input_nodes[0])
        elif function is Tensor.view and node.meta.get("dtype") == node.args[0].meta.get("dtype"):
            node.target = Tensor.reshape.__name__
    prune(graph)


def skip_unused_rows(graph: fx.Graph) -> None:
    """Where only the first or the last position of an axis is used, compute only that one.

    The cut moves up through every call that treats positions apart. Those two positions exist in
    an axis of size 1 too, so the cut is right whichever operands are broadcast.
    """
    for node in list(graph.nodes):
        if not (picked := _picked(node)):
            continue
        source, (axis, index) = node.args[0], picked
        if not _keeps_apart(source, axis):
            continue
        region: dict[fx.Node, None] = {}  # from the last call to the first
        for earlier in reversed(graph.nodes):
            wanted = earlier.users and all(user in region for user in earlier.users)
            if (wanted or list(earlier.users) == [node]) and _keeps_apart(earlier, axis):
                region[earlier] = None
        if source not in region or not any(function_of(member) is F.linear for member in region):
            continue
        cut: Any = (..., slice(0, 1) if index == 0 else slice(-1, None), *[_ALL] * (-axis - 1))
        for member in region:
            weighted = function_of(member) in (F.linear, F.layer_norm, F.rms_norm)
            for operand in member.all_input_nodes[:1] if weighted else member.all_input_nodes:
                if operand not in region and operand.meta.get("rank", 0) >= -axis:
                    with graph.inserting_before(member):
                        rows = graph.call_function(operator.getitem, (operand, cut))
                    rows.meta = {key: operand.meta[key] for key in ("rank", "dtype")}
                    member.replace_input_with(operand, rows)


def _picked(node: fx.Node) -> tuple[int, int] | None:
    """The axis, counted from the end, and the index of a call that takes an end of one axis."""
    function, key = function_of(node), None
    rank = getattr(node.args[0], "meta", {}).get("rank") if function and node.args else None
    if rank and function in (torch.select, Tensor.select):
        given = arguments(node, "input", "dim", "index")
        key = given["dim"], given["index"]
    elif rank and function is operator.getitem and isinstance(node.args[1], tuple):
        *before, last = node.args[1] or (None,)
        key = (len(before), last) if all(part == _ALL for part in before) else None
    if rank and key and type(key[0]) is int and type(key[1]) is int and key[1] in (0, -1):
        return key[0] % rank - rank, key[1]
    return None


def _keeps_apart(node: fx.Node, axis: int) -> bool:
    """Whether each position of `axis` in the result needs only that position of the operands."""
    function = function_of(node)
    if node.meta.get("rank", 0) < -axis or not node.args:
        return False
    if function in (F.linear, F.layer_norm, F.rms_norm):
        extent: Any = (1,) if function is F.linear else node.args[1]
        fixed = all(other.op == "get_attr" for other in node.all_input_nodes[1:])
        return fixed and isinstance(extent, list | tuple) and len(extent) < -axis
    return function in (*SUMS, *_PRODUCTS) or activation_of(node) is not None
