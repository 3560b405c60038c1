"""Remembers what an action did, for the next call in which it reads the same values.

Calls that differ only in their widths share the work on their windows and their options.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from opspec.spec.evaluate.actions import Env, Run
from opspec.spec.evaluate.evaluation import Evaluation

_MAX_REMEMBERED = 4096


def keep(table: dict[Any, Any], key: Any, value: Any) -> None:
    """Store a result in a cache, which starts afresh when it is full."""
    if len(table) >= _MAX_REMEMBERED:
        table.clear()
    table[key] = value


def remembered(runs: Sequence[Run], reads: Iterable[str], writes: Iterable[str]) -> Run:
    """One action that does what `runs` do. `writes` must also be in `reads` if it may be set."""
    read, written = tuple(reads), tuple(writes)
    table: dict[Any, tuple[Env, list[Any]]] = {}

    def run(ev: Evaluation, env: Env) -> None:
        key, needs = (*map(env.get, read), ev.absent), ev.scope.needs
        if known := table.get(key):
            env.update(known[0])
            needs += known[1]
            return
        before, branches = len(needs), ev.scope.branches
        for action in runs:
            action(ev, env)
        own = any(name in ev.fresh or name in ev.given for name in written)
        if not own and ev.scope.branches == branches:
            keep(table, key, ({name: env[name] for name in written if name in env}, needs[before:]))

    return run
