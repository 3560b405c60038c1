"""The output sizes that depend on the inputs' values: those that relations only bound."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from opspec.spec.format.model.spec import Relation, Spec
from opspec.symbolic.expression import Expression


class Limits(NamedTuple):
    """`least` is 0 or 1. The size is at most each of `most`."""

    least: int
    most: tuple[Expression, ...]


def data_sizes(spec: Spec) -> Mapping[str, Limits]:
    """As `M` in `out[M, D]`, with the relation `M <= N`."""
    given = {*spec.args, *spec.let, *(arg.binds for arg in spec.args.values())}
    given |= {name for port in spec.shape.inputs for a in port.axes or () for name in a.value.names}
    axes = [axis for port in spec.shape.outputs for axis in port.axes or () if axis.kind == "size"]
    names = sorted({name for axis in axes for name in axis.value.names} - given)
    return {name: limits for name in names if (limits := _limits(name, spec.relations))}


def _limits(name: str, relations: tuple[Relation, ...]) -> Limits | None:
    """`None` unless every relation on the size is a bound, and one is an upper bound."""
    least, most = 0, list[Expression]()
    for relation in [r for r in relations if name in r.require.names]:
        tree = relation.require.tree
        if relation.when or not isinstance(tree, ast.Compare):
            return None
        for sign, pair in zip(tree.ops, pairwise([tree.left, *tree.comparators]), strict=True):
            if not isinstance(sign, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                return None
            low, high = map(
                Expression.of, pair if isinstance(sign, ast.Lt | ast.LtE) else pair[::-1]
            )
            gap = int(isinstance(sign, ast.Lt | ast.Gt))
            if low.name == name and name not in high.names:
                most.append(Expression.parse(f"({high}) - {gap}"))
            elif high.name == name and str(low).isdecimal():
                least = max(least, min(1, int(str(low)) + gap))
            else:
                return None
    return Limits(least, tuple(most)) if most else None
