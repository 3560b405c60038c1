"""Compares printed sizes and shapes, which may spell one formula in several ways."""

from __future__ import annotations

import re
from math import lcm

from opspec.symbolic.expression import Expression, environment
from opspec.symbolic.pack import RankError
from opspec.symbolic.scope import Scope
from opspec.symbolic.size import Symbol


def same_meaning(first: str, second: str) -> bool:
    """Whether two texts, such as `[B, 2 * H - 2]` and `[B, 2 * (H - 1)]`, give equal sizes."""
    if first.replace(" ", "") == second.replace(" ", ""):
        return True
    steps: dict[str, int] = {}
    for name, step in re.findall(r"(\w+) */ *([1-9]\d{0,17})\b", f"{first}, {second}"):
        steps[name] = lcm(steps.get(name, 1), int(step))
    try:
        a, b = Expression.parse(first), Expression.parse(second)
        env = environment(Scope())
        for name in (a.names | b.names) - env.keys():
            step = steps.get(name, 1)
            env[name] = step * Symbol(name, step).size
        return bool(a.evaluate(env) == b.evaluate(env))
    except (RankError, NameError, ArithmeticError, LookupError, TypeError, ValueError):
        return False
