"""The statements that do what a network's `init=`, `trainable=` and `tie=` ask for."""

from __future__ import annotations

from collections.abc import Iterator

from opspec.backend.emit.loops import HOLE, Hole, Step, attribute, place, reach
from opspec.backend.emit.ops import Layer
from opspec.backend.emit.source.values import literal_source
from opspec.frontend.calls.options import INITIALIZERS
from opspec.ir.nodes import Node
from opspec.ir.weights import Weights

_DEFAULTS = dict(INITIALIZERS.values())


class FirstValues:
    """`paths` has the nodes in which there is anything to do."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.paths: set[str] = set()
        for key, weight in weights.items():
            if weight.init or weight.tied_to or not (weight.trainable or weight.buffer):
                parts = key.split(".")
                self.paths.update(".".join(parts[:stop]) for stop in range(1, len(parts)))

    def is_frozen(self, node: Node) -> bool:
        if node.path not in self.paths:
            return False
        own = [self.weights[key] for key in node.weight_keys]
        return any(not w.buffer for w in own) and not any(w.trainable for w in own)

    def after(self, node: Node, layer: Layer | None, in_frozen: bool) -> Iterator[Step]:
        """What follows a node's constructor, before the next one draws anything."""
        if node.path not in self.paths:
            return
        is_frozen = self.is_frozen(node)
        owner, holes = place(node.name, bool(node.call.loops))
        if is_frozen and not in_frozen:
            yield Step(f"{owner}.requires_grad_(False)", holes)
        if layer is None:
            return
        for key in node.weight_keys:
            weight, target = self.weights[key], attribute(owner, key[len(node.path) + 1 :])
            if not (weight.trainable or weight.buffer or is_frozen):
                yield Step(f"{target}.requires_grad_(False)", holes)
            if weight.init and not (weight.buffer or weight.tied_to):
                defaults = _DEFAULTS.get(weight.init.function, {})
                given = {
                    k: v for k, v in weight.init.arguments if k not in defaults or v != defaults[k]
                }
                arguments = "".join(f", {word}={HOLE}" for word in given)
                values = [Hole(literal_source(value), word) for word, value in given.items()]
                yield Step(
                    f"nn.init.{weight.init.function}({target}{arguments})", (*holes, *values)
                )
        if any(self.weights[key].init for key in node.weight_keys):
            yield from _after_init(layer, owner, holes)

    def ties(self, node: Node, layers: dict[str, Layer]) -> list[Step]:
        """The ties from inside a node whose other end is in its graph, and in no smaller one."""
        if node.path not in self.paths:
            return []
        prefix, in_loop = node.path[: -len(node.name)], bool(node.call.loops)
        steps: list[Step] = []
        changed: dict[str, Layer] = {}
        for key in node.weight_keys:
            target = self.weights[key].tied_to
            if not target or not target.startswith(prefix):
                continue
            if target.startswith(f"{node.path}.") and not node.leaf:
                continue
            path, _, name = key[len(prefix) :].rpartition(".")
            owner, holes = reach(path, in_loop)
            source, others = reach(target[len(prefix) :], in_loop)
            text = f"{attribute(owner, name)} = {source}"
            if text.startswith(f"getattr({owner}, "):
                text = f"{owner}.register_parameter({literal_source(name)}, {source})"
            steps.append(Step(text, (*holes, *others)))
            leaf = key
            while leaf not in layers:
                leaf = leaf.rpartition(".")[0]
            changed[leaf] = layers[leaf]
        for leaf, layer in changed.items():
            steps += _after_init(layer, *reach(leaf[len(prefix) :], in_loop))
        return steps


def _after_init(layer: Layer, owner: str, holes: tuple[Hole, ...]) -> Iterator[Step]:
    if use := layer.after_init:
        yield Step(use.text.replace("(self", f"({owner}", 1), (*holes, *use.holes))
