"""Holds a model's layers to the values in config.json that its key map relies on."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from attrs import frozen

from opspec.backend.checkpoints.keymap import KeyMap, matcher, read_keymap
from opspec.backend.checkpoints.planned import planned
from opspec.backend.checkpoints.settings import ABSENT, Stated, as_json, same, stated, value_at
from opspec.backend.checkpoints.wrappers import Bare
from opspec.base.diagnostics import Diagnostic, Error, did_you_mean, error
from opspec.frontend.source import Source
from opspec.ir.nodes import Node

_CALLS = "calls"  # stands for an argument: how often a layer runs
_PLAIN = (bool, int, float, str, tuple)
ON_PURPOSE = "if the network is meant to differ, or computes this another way, pass config={}"


@frozen
class _Difference:
    """`wanted` is what `argument` must be in `layers`, or `None` if nothing would do."""

    note: str
    wanted: object = None
    argument: str = ""
    constant: str = ""
    layers: str = ""


class _Layers:
    """The arguments of a model's layers."""

    def __init__(self, model: Bare, skipped: Collection[str]) -> None:
        self._modules = model.layers
        self._networks = {p: found for p, m in model.layers.items() if (found := planned(m))}
        self._nodes: dict[str, Node] = {}
        self._calls: dict[str, int] = {}
        for path, network in self._networks.items():
            prefix = f"{path}." if path else ""
            self._nodes |= {prefix + inner: node for inner, node in network.nodes().items()}
            self._calls |= Counter(prefix + inner for inner, _ in network.calls())
        self.part = self._networks[""].path if "" in self._networks else ""
        loaded = {path for key in model.slots if key not in skipped for path in _above(key)}
        self._left_out = {path for key in skipped for path in _above(key)} - loaded

    @cached_property
    def constants(self) -> set[str]:
        """The names that `constants=` can set, or the call of the part that is being filled."""
        return {
            target.id
            for path, network in self._networks.items()
            if not (path and network.key)
            for statement in Source(network.text).statements
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name)
        }

    def is_skipped(self, path: str) -> bool:
        return any(part in self._left_out for part in (path, *_above(path)))

    def values(self, target: str) -> Iterator[tuple[str, object]]:
        """The path and the value, for each layer that has the argument `layer.argument`."""
        pattern, _, argument = target.rpartition(".")
        for path in self._paths(pattern):
            node, live = self._nodes.get(path), vars(self._modules[path]).get(argument)
            if node and node.instance and argument in node.args:
                given = node.args[argument]
                if given is None:
                    yield path, node.instance.op.spec.args[argument].unset
                else:  # a torch layer's own attribute may have been set since it was built
                    yield path, live if type(live) is type(given) else given
            elif node and argument == _CALLS:
                yield path, self._calls[path]
            elif isinstance(live, _PLAIN):
                yield path, live
            elif node:
                yield from ((path, name) for name in _ops_of_category(node, argument))

    def advice_for(self, target: str) -> tuple[str, ...]:
        pattern, _, argument = target.rpartition(".")
        if not (paths := self._paths(pattern)):
            return did_you_mean(pattern, list(self._modules)[:2000])
        return did_you_mean(argument, self._nodes[paths[0]].args if paths[0] in self._nodes else ())

    def _paths(self, pattern: str) -> list[str]:
        matches = map(matcher(pattern).fullmatch, self._modules)
        return [match[0] for match in matches if match and not match.groups()[-1]]


def _above(key: str) -> list[str]:
    return [key[:end] for end, char in enumerate(key) if char == "."]


def _ops_of_category(node: Node, category: str) -> Iterator[str]:
    """Each by its name and then its options that are not the default, as in `gelu_tanh`."""
    if node.instance and node.instance.op.spec.category == category:
        op = node.instance.op
        options = [
            (node.args[n], default) for n, default in zip(op.names, op.defaults, strict=True)
        ]
        yield "_".join([op.name, *[v for v, default in options if type(v) is str and v != default]])
    else:
        for child in node.children:
            yield from _ops_of_category(child, category)


def check_targets(keymap: KeyMap, model: Bare) -> None:
    """A misspelt layer or argument would otherwise compare nothing."""
    layers = _Layers(model, ())
    # A shipped map's entries also serve networks that lack some layers.
    inherited = read_keymap(keymap.extends).config if keymap.extends else {}
    own = [setting for name, setting in keymap.config.items() if setting != inherited.get(name)]
    targets = [target for setting in own for target in setting.sets]
    if idle := next((target for target in targets if not list(layers.values(target))), None):
        message = f"the key map's `[config]` sets `{idle}`, which no layer of the model has"
        raise error("E_WEIGHTS", message, None, *layers.advice_for(idle))


def compare(
    keymap: KeyMap, config: Mapping[str, object], model: Bare, skipped: Collection[str], label: str
) -> None:
    """Raises if the model, with the right weights, would still compute something else."""
    keys = [key for name, setting in keymap.config.items() for key in setting.keys or (name,)]
    if all(value_at(config, key) is ABSENT for key in keys):  # it is another program's file
        return
    layers = _Layers(model, skipped)
    found = [d for each in stated(keymap.config, config) for d in _differences(each, layers)]
    if found:
        message = f"the weights in {label} are for a network that is set up differently"
        notes = tuple(difference.note for difference in found)
        helps = (*_advice(found, layers.constants, layers.part), ON_PURPOSE)
        raise Error(Diagnostic("E_WEIGHTS", message, notes=notes, helps=helps))


def _differences(given: Stated, layers: _Layers) -> Iterator[_Difference]:
    setting, origin, wanted = given.setting, given.origin, given.meaning
    if given.value is ABSENT:
        return
    if not given.is_allowed:
        yield _Difference(f"{origin}, but the key map is for {given.allowed}")
        return
    wrong = [
        (path, target.rpartition(".")[2], actual)
        for target in setting.sets
        for path, actual in layers.values(target)
        if not layers.is_skipped(path) and not same(actual, wanted)
    ]
    if not wrong:
        return
    (path, argument, actual), others = wrong[0], len({path for path, _, _ in wrong}) - 1
    note = f"{origin}, but `{path}` has {argument}={actual!r}"
    if not given.is_known:
        yield _Difference(f"{note}, and the key map knows no {argument} that is the same")
    else:
        where = f"`{path}` and {others} like it" if others else f"`{path}`"
        yield _Difference(note, wanted, argument, setting.constant or argument, where)


def _advice(found: list[_Difference], constants: Collection[str], part: str) -> Iterator[str]:
    fixable = [difference for difference in found if difference.wanted is not None]
    overrides = {
        d.constant: d.wanted
        for d in fixable
        if d.constant in constants
        if all(other.wanted == d.wanted for other in fixable if other.constant == d.constant)
    }
    if overrides and part:
        entries = ", ".join(f"{name}={_as_python(value)}" for name, value in overrides.items())
        yield f"in the network's text, give the call that makes `{part}` these: {entries}"
    elif overrides:
        entries = ", ".join(f'"{name}": {_as_python(value)}' for name, value in overrides.items())
        yield f"build the network with these among its constants: {{{entries}}}"
    for d in fixable:
        if d.constant not in overrides:
            yield f"in the network's text, set {d.argument}={_as_python(d.wanted)} for {d.layers}"


def _as_python(value: object) -> str:
    return f"{as_json(value) if isinstance(value, str) else repr(value):.80}"
