"""Finds runs of equal layers, which reports can show once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from opspec.ir.nodes import Node
from opspec.ir.weights import Weight


def runs(
    nodes: Sequence[Node], weights: Mapping[str, Weight], kept: Sequence[int] = ()
) -> list[list[Node]]:
    """The nodes in order, with equal ones together where each feeds only the next.

    `kept` are tensors that something other than `nodes` reads.
    """
    readers = Counter([*kept, *(t for node in nodes for t in set(node.call.inputs))])
    found: list[list[Node]] = []
    for node in nodes:
        last = found[-1][-1] if found else None
        if last and _feeds(last, node, readers) and _form(last, weights) == _form(node, weights):
            found[-1].append(node)
        else:
            found.append([node])
    return found


def run_name(run: Sequence[Node]) -> str:
    return run[0].name if run[0].name == run[-1].name else f"{run[0].name}..{run[-1].name}"


def _feeds(first: Node, second: Node, readers: Counter[int]) -> bool:
    """Whether `second` alone reads the outputs of `first`, and otherwise only what `first` does."""
    given, made = set(first.call.inputs), set(first.call.outputs)
    read = set(second.call.inputs)
    return (
        first.op == second.op
        and made <= read <= made | given
        and all(readers[tensor] == 1 for tensor in made)
    )


def _form(node: Node, weights: Mapping[str, Weight]) -> Hashable:
    calls = [(i.op.spec.path, repr(i.args), i.inputs, i.outputs) for i in node.instances]
    own = [weights[key] for key in node.weight_keys]
    module = node.path if node.call.tie else None
    return tuple(calls), module, tuple([(weight.trainable, bool(weight.tied_to)) for weight in own])
