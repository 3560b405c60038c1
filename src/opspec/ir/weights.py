"""A graph's weights by their keys, with what `init=`, `trainable=` and `tie=` do to them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from attrs import evolve, frozen

from opspec.base.diagnostics import Diagnostic, did_you_mean, listing
from opspec.base.dtypes import BYTES, weight_dtype
from opspec.frontend.calls.options import NEEDS_MATRIX, NOT_RANDOM, Initializer, Options
from opspec.spec.evaluate.evaluator import computing
from opspec.spec.format.python import is_norm_weight
from opspec.spec.op import Op
from opspec.spec.upgrades import former_keys
from opspec.symbolic.expression import applies, namespace
from opspec.symbolic.show import show


@frozen
class Weight:
    """A parameter or a buffer. `tied_to` is the key of the weight whose tensor it shares."""

    shape: tuple[int, ...]
    dtype: str
    buffer: bool = False
    trainable: bool = True
    init: Initializer | None = None
    tied_to: str | None = None
    norm: bool = False
    former_keys: tuple[str, ...] = ()  # what earlier versions of its op called it

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * BYTES[self.dtype]


Weights = Mapping[str, Weight]


class Holder(NamedTuple):
    """A module by its path: an op with its weights, or a block, which follows those in it."""

    path: str
    options: Options | None
    weights: Weights


def count_parameters(weights: Iterable[Weight]) -> int:
    """Tied weights count once, where they are defined."""
    return sum(math.prod(w.shape) for w in weights if not (w.buffer or w.tied_to))


def declared_weights(op: Op, values: Mapping[str, object], compute: str) -> dict[str, Weight]:
    """The spec's `[weights]` for these sizes, which may be symbolic."""
    env, table = namespace(values), {}
    for key, entry in (op.spec.weights or {}).items():
        with computing(op, entry.shape):
            for items in itertools.product(*[each.evaluate(env) for each in entry.each.values()]):
                names = dict(zip(entry.each, items, strict=True))
                scope = env | names if names else env
                if applies(entry.when, scope) is True:
                    name, shape = key.format(**names), tuple(entry.shape.evaluate(scope))
                    guess = entry.norm is None and is_norm_weight(op.spec, name, len(shape))
                    word = str(values[entry.dtype]) if entry.dtype in op.index else entry.dtype
                    dtype, norm = weight_dtype(word, compute), bool(entry.norm or guess)
                    table[name] = Weight(shape, dtype, entry.buffer, not entry.buffer, norm=norm)
    return table


def with_former_keys(op: Op, table: Weights) -> Weights:
    """A stored network's `init=`, `trainable=` and `tie=` still name weights in the old way."""
    if not any(upgrade.renamed_weights for upgrade in op.spec.upgrades):
        return table
    return {
        key: evolve(weight, former_keys=weight.former_keys + former_keys(key, op.spec.upgrades))
        for key, weight in table.items()
    }


def present_key(table: Weights, key: str) -> str:
    if key in table:
        return key
    return next((new for new, weight in table.items() if key in weight.former_keys), key)


def tie_targets(path: str, target: str) -> Iterator[str]:
    """The keys that a tie's target may mean: the innermost block is searched first."""
    while "." in path:
        path = path.rpartition(".")[0]
        yield f"{path}.{target}"
    yield target


class WeightTable:
    """Every weight by its `state_dict` key. `diagnostics` are by the path of the module."""

    def __init__(self, holders: Iterable[Holder]) -> None:
        self.weights: dict[str, Weight] = {}
        self.diagnostics: list[tuple[str, Diagnostic]] = []
        starts: dict[str, int] = {}
        keys: list[str] = []
        ties = []
        for path, options, weights in holders:
            for depth in range(path.count(".") + 1):
                starts.setdefault(path.rsplit(".", depth)[0], len(keys))
            for key, weight in weights.items():
                keys.append(f"{path}.{key}")
                self.weights[keys[-1]] = _below(path, weight)
            if options:
                own = [key[len(path) + 1 :] for key in keys[starts[path] :]]
                self._apply(options, path, own)
                ties += [(path, own, key, target) for key, target in options.tie.items()]
        for tie in ties:
            self._tie(*tie)
        self._share()

    def _report(self, path: str, code: str, message: str, *helps: str) -> None:
        self.diagnostics.append((path, Diagnostic(code, message, helps=helps)))

    def _apply(self, options: Options, path: str, own: list[str]) -> None:
        table = self.weights
        parameters = [key for key in own if not table[f"{path}.{key}"].buffer]
        for pattern, init in options.init.items():
            matches = self._matches("init", pattern, path, parameters)
            if init.function not in NOT_RANDOM:
                # Random gains would scramble a norm, unless it is norms alone that were named.
                named = [key for key in matches if pattern != "*" or "." not in key]
                matches = [key for key in matches if not table[f"{path}.{key}"].norm] or named
            for key in matches:
                weight = table[f"{path}.{key}"]
                if _suits(init.function, weight.shape):
                    table[f"{path}.{key}"] = evolve(weight, init=init)
                elif pattern != "*":  # one initialiser for a whole node leaves its vectors alone
                    message = f"{init.function[:-1]} cannot fill `{key}`, {show(weight.shape)}"
                    self._report(path, "E_ARGUMENT", message)
        for pattern, trainable in options.trainable.items():
            for key in self._matches("trainable", pattern, path, parameters):
                table[f"{path}.{key}"] = evolve(table[f"{path}.{key}"], trainable=trainable)

    def _matches(self, option: str, pattern: str, path: str, parameters: list[str]) -> list[str]:
        def is_named(key: str) -> bool:
            former = [old[len(path) + 1 :] for old in self.weights[f"{path}.{key}"].former_keys]
            return any(
                fnmatchcase(k, pattern) or k.startswith(f"{pattern}.") for k in (key, *former)
            )

        matches = list(filter(is_named, parameters))
        if not matches and (pattern != "*" or option == "init"):
            has = f"its parameters are {listing(parameters[:12])}" if parameters else "it has none"
            message = f"`{option}` names `{pattern}`, which is not a parameter of this node"
            if pattern == "*":
                message = "`init` has nothing to set: this node has no parameters"
            self._report(path, "E_NAME", message, *did_you_mean(pattern, parameters), has)
        return matches

    def _tie(self, path: str, own: list[str], key: str, target: str) -> None:
        table = self.weights
        key = present_key(table, f"{path}.{key}")[len(path) + 1 :]
        targets = list(tie_targets(path, target))
        former = (present_key(table, name) for name in targets)
        found = next((name for name in itertools.chain(targets, former) if name in table), None)
        if key not in own:
            message = f"`tie` names `{key}`, which is not a weight of this node"
            has = f"its weights are {listing(own[:12])}" if own else "it has none"
            self._report(path, "E_NAME", message, *did_you_mean(key, own, has))
            return
        if found is None:
            form = "a target is a node's `name=`, a dot, and one of the weights on its op's page"
            helps = did_you_mean(target, list(table)[:2000], form)
            message = f"there is no weight `{target}` to tie to"
            self._report(path, "E_NAME", message, *helps)
            return
        mine, theirs = self._root(f"{path}.{key}"), self._root(found)
        a, b = table[mine], table[theirs]
        if found == f"{path}.{key}":
            self._report(path, "E_ARGUMENT", f"`{key}` cannot be tied to itself")
        elif a.shape != b.shape:
            other = f"`{found}`, which is {show(b.shape)}"
            self._report(
                path, "E_CONSTRAINT", f"`{key}` is {show(a.shape)}, but is tied to {other}"
            )
        elif a.buffer or b.buffer:
            self._report(path, "E_ARGUMENT", "only parameters can be tied, not buffers")
        elif mine != theirs:
            table[mine] = evolve(a, tied_to=theirs)

    def _root(self, key: str) -> str:
        while target := self.weights[key].tied_to:
            key = target
        return key

    def _share(self) -> None:
        """Point every tie at its root, which is frozen or initialised if any of its sharers is."""
        table = self.weights
        tied = {key: self._root(key) for key, weight in table.items() if weight.tied_to}
        for key, root in tied.items():
            mine, theirs = table[key], table[root]
            trainable = mine.trainable and theirs.trainable
            table[root] = evolve(theirs, trainable=trainable, init=theirs.init or mine.init)
        for key, root in tied.items():
            table[key] = evolve(table[root], tied_to=root)


def _below(path: str, weight: Weight) -> Weight:
    """The weight, with the keys that it mentions counted from outside its module."""
    if not (weight.tied_to or weight.former_keys):
        return weight
    former = tuple([f"{path}.{old}" for old in weight.former_keys])
    return evolve(weight, tied_to=weight.tied_to and f"{path}.{weight.tied_to}", former_keys=former)


def _suits(function: str, shape: tuple[int, ...]) -> bool:
    ranks = {"eye_": (2,), "dirac_": (3, 4, 5)}.get(function)
    return len(shape) in ranks if ranks else len(shape) > 1 or not function.startswith(NEEDS_MATRIX)
