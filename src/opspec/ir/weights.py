"""Weights and multiply-adds of steps, and what `init=`, `trainable=` and `tie=` do to them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from attrs import evolve

from opspec.base.diagnostics import did_you_mean, listing
from opspec.base.dtypes import weight_dtype
from opspec.frontend.calls.options import NEEDS_MATRIX, NOT_RANDOM
from opspec.frontend.graph import Call, Graph, Group
from opspec.ir.instance import Measure, Solution, Step, Weight
from opspec.spec.evaluate.evaluator import FORMULA_ERRORS, OpEvaluator
from opspec.spec.format.python import is_norm_weight
from opspec.spec.op import Op
from opspec.spec.upgrades import former_keys
from opspec.symbolic.expression import environment
from opspec.symbolic.pack import RankError
from opspec.symbolic.scope import Scope, truth
from opspec.symbolic.show import show
from opspec.symbolic.size import Dim, Size

Table = dict[str, Weight]
# Takes the call or block at fault, a code, a message and helps.
Complain = Callable[..., None]


def declared_weights(op: Op, sizes: Mapping[str, Any], compute: str) -> Table:
    """The spec's `[weights]` for these sizes, which may be symbolic."""
    env = {**sizes, **environment(Scope())}
    table = {}
    try:
        for key, entry in (op.spec.weights or {}).items():
            for values in itertools.product(*[each.evaluate(env) for each in entry.each.values()]):
                names = dict(zip(entry.each, values, strict=True))
                local = env | names if names else env
                if entry.when is None or truth(entry.when.evaluate(local)) is True:
                    shape = tuple(entry.shape.evaluate(local))
                    name, dtype = key.format(**names), weight_dtype(entry.dtype, compute)
                    guess = entry.norm is None and is_norm_weight(op.spec, name, len(shape))
                    norm = bool(entry.norm or guess)
                    table[name] = Weight(shape, dtype, entry.buffer, not entry.buffer, norm=norm)
    except (*FORMULA_ERRORS, RankError) as caught:
        raise OpEvaluator.of(op).fault(str(entry.shape), caught) from None
    return table


def step_weights(step: Step, measure: Measure) -> Table:
    if step.weights is None:
        torch = step.op.spec.torch
        table: Table = {}
        if step.body:
            table = solution_weights(step.body, measure)
        elif step.op.spec.weights is not None:
            table = declared_weights(step.op, step.env, step.compute)
        elif torch and (
            torch.module or torch.modules or torch.parameters or torch.buffers or torch.setup
        ):
            table = measure(step)
        step.weights = with_former_keys(step.op, table)
    return step.weights


def with_former_keys(op: Op, table: Table) -> Table:
    """A stored network's `init=`, `trainable=` and `tie=` still name weights in the old way."""
    if not any(upgrade.renamed_weights for upgrade in op.spec.upgrades):
        return table
    return {
        key: evolve(weight, former_keys=weight.former_keys + former_keys(key, op.spec.upgrades))
        for key, weight in table.items()
    }


def present_key(table: Mapping[str, Weight], key: str) -> str:
    if key in table:
        return key
    return next((new for new, weight in table.items() if key in weight.former_keys), key)


def step_macs(step: Step) -> Dim | None:
    """`None` where the spec, or that of a part, does not say."""
    if step.macs is None:
        formula = step.op.spec.macs
        if step.body:
            step.macs = total_macs(step.body.steps)
        elif formula:
            try:
                step.macs = formula.evaluate(step.env | environment(Scope()))
                if not isinstance(step.macs, int | Size):
                    raise TypeError("it is not a whole number")
            except (*FORMULA_ERRORS, RankError) as caught:
                step.macs = None
                raise OpEvaluator.of(step.op).fault(str(formula), caught) from None
    return step.macs


def total_macs(steps: list[Step]) -> Dim | None:
    total: Dim = 0
    for step in steps:
        if (macs := step_macs(step)) is None:
            return None
        total += macs
    return total


def solution_weights(
    solution: Solution, measure: Measure, complain: Complain | None = None
) -> Table:
    """Every weight by its `state_dict` key. The solver passes `complain` on the first call."""
    if solution.weights is not None:
        return solution.weights
    graph = solution.graph
    table: Table = {}
    starts: dict[str, int] = {}
    keys: list[str] = []
    ties = []
    for path, member in graph.root.walk():
        for depth in range(path.count(".") + 1):
            starts.setdefault(path.rsplit(".", depth)[0], len(keys))
        if isinstance(member, int):
            for key, weight in step_weights(solution.steps[member], measure).items():
                keys.append(f"{path}.{key}")
                if weight.tied_to:
                    weight = evolve(weight, tied_to=f"{path}.{weight.tied_to}")
                if weight.former_keys:
                    former = tuple([f"{path}.{old}" for old in weight.former_keys])
                    weight = evolve(weight, former_keys=former)
                table[keys[-1]] = weight
        node = member if isinstance(member, Group) else graph.calls[member]
        if node.options and complain:
            own = [key[len(path) + 1 :] for key in keys[starts[path] :]]
            _apply_options(node, path, own, table, complain)
            ties += [(node, path, own, *tie) for tie in node.options.tie.items()]
    if complain:
        for tie in ties:
            _tie(*tie, table, complain)
        _share(table)
    solution.weights = table
    return table


def tie_targets(path: str, target: str) -> Iterator[str]:
    """The keys that a tie's target may mean: the innermost block is searched first."""
    while "." in path:
        path = path.rpartition(".")[0]
        yield f"{path}.{target}"
    yield target


def ties_of(graph: Graph) -> Iterator[tuple[Call | Group, str, str, str]]:
    """Each tie: its call or block, that one's path, its own key and its target."""
    for path, member in graph.root.walk():
        node = member if isinstance(member, Group) else graph.calls[member]
        for key, target in node.options.tie.items() if node.options else ():
            yield node, path, key, target


def _apply_options(
    node: Call | Group, path: str, own: list[str], table: Table, complain: Complain
) -> None:
    assert node.options
    parameters = [key for key in own if not table[f"{path}.{key}"].buffer]
    for option in ("init", "trainable"):
        for pattern, value in getattr(node.options, option).items():
            matches = [k for k in parameters if _names(pattern, path, k, table[f"{path}.{k}"])]
            if not matches and (pattern != "*" or option == "init"):
                has = (
                    f"its parameters are {listing(parameters[:12])}"
                    if parameters
                    else "it has none"
                )
                message = f"`{option}` names `{pattern}`, which is not a parameter of this node"
                if pattern == "*":
                    message = "`init` has nothing to set: this node has no parameters"
                complain(node, "E_NAME", message, *did_you_mean(pattern, parameters), has)
            if option == "init" and value.function not in NOT_RANDOM:
                # Random gains would scramble a norm, unless it is norms alone that were named.
                matches = [k for k in matches if not table[f"{path}.{k}"].norm] or matches
            for key in matches:
                weight = table[f"{path}.{key}"]
                if option == "init" and not _suits(value.function, weight.shape):
                    if pattern != "*":  # one initialiser for a whole node leaves its vectors alone
                        message = f"{value.function[:-1]} cannot fill `{key}`, {show(weight.shape)}"
                        complain(node, "E_ARGUMENT", message)
                    continue
                table[f"{path}.{key}"] = evolve(weight, **{option: value})


def _names(pattern: str, path: str, key: str, weight: Weight) -> bool:
    keys = [key, *(old[len(path) + 1 :] for old in weight.former_keys)]
    return any(fnmatchcase(name, pattern) or name.startswith(f"{pattern}.") for name in keys)


def _suits(function: str, shape: tuple[int, ...]) -> bool:
    ranks = {"eye_": (2,), "dirac_": (3, 4, 5)}.get(function)
    return len(shape) in ranks if ranks else len(shape) > 1 or not function.startswith(NEEDS_MATRIX)


def _tie(
    node: Call | Group,
    path: str,
    own: list[str],
    key: str,
    target: str,
    table: Table,
    complain: Complain,
) -> None:
    key = present_key(table, f"{path}.{key}")[len(path) + 1 :]
    targets = list(tie_targets(path, target))
    former = (present_key(table, name) for name in targets)
    found = next((name for name in itertools.chain(targets, former) if name in table), None)
    if key not in own:
        message = f"`tie` names `{key}`, which is not a weight of this node"
        return complain(node, "E_NAME", message, *did_you_mean(key, own))
    if found is None:
        helps = did_you_mean(target, list(table)[:2000]) or ('name the other node: name="table"',)
        return complain(node, "E_NAME", f"there is no weight `{target}` to tie to", *helps)
    mine, theirs = _root(table, f"{path}.{key}"), _root(table, found)
    a, b = table[mine], table[theirs]
    if found == f"{path}.{key}":
        complain(node, "E_ARGUMENT", f"`{key}` cannot be tied to itself")
    elif a.shape != b.shape:
        message = f"`{key}` is {show(a.shape)}, but is tied to `{found}`, which is {show(b.shape)}"
        complain(node, "E_CONSTRAINT", message)
    elif a.buffer or b.buffer:
        complain(node, "E_ARGUMENT", "only parameters can be tied, not buffers")
    elif mine != theirs:
        table[mine] = evolve(a, tied_to=theirs)


def _root(table: Table, key: str) -> str:
    while target := table[key].tied_to:
        key = target
    return key


def _share(table: Table) -> None:
    """Point every tie at its root, which is frozen or initialised if any of its sharers is."""
    tied = {key: _root(table, key) for key, weight in table.items() if weight.tied_to}
    for key, root in tied.items():
        mine, theirs = table[key], table[root]
        trainable = mine.trainable and theirs.trainable
        table[root] = evolve(theirs, trainable=trainable, init=theirs.init or mine.init)
    for key, root in tied.items():
        table[key] = evolve(table[root], tied_to=root)
