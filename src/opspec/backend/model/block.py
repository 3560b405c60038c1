"""Modules that hold other modules: a block, a composite op, or a whole network."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Self, TypeVar, cast

import torch
from attrs import evolve
from torch import Tensor, nn

from opspec.backend.data_checks import require
from opspec.backend.emit import programs
from opspec.backend.emit.wiring import Wiring
from opspec.backend.model import refusal, tensors
from opspec.backend.model.construction import Holder, makers_in, reset
from opspec.backend.model.generated import FollowsDtype, Generated, follow_weights, loaded
from opspec.backend.model.recompute import checkpointed
from opspec.base.diagnostics import did_you_mean, error
from opspec.ir.nodes import Node
from opspec.plan.plan import Plan

_Model = TypeVar("_Model")


class Block(Holder):
    """Runs its submodules as wired. Index it by position, by name or with a slice."""

    def __len__(self) -> int:
        return len(self._wiring.links)

    def __iter__(self) -> Iterator[nn.Module]:
        return (self.get_submodule(link.name) for link in self._wiring.links)

    def __getitem__(self, key: int | str | slice) -> nn.Module:
        if not isinstance(key, slice):
            return self.get_submodule(self._path(key))
        if isinstance(key.start, str) or isinstance(key.stop, str):
            raise TypeError("a slice of a model takes the positions of layers, not their names")
        start, stop, step = key.indices(len(self))
        if step != 1:
            raise ValueError("a slice of a model cannot skip layers")
        if start >= stop:
            return nn.Identity()
        part = self._wiring.part(start, stop)
        layers = nn.ModuleList([self[name] for name in part.submodules])
        makers = makers_in(layers)
        shared = loaded(programs.rewired("Slice", part, None, bool(makers)), hosts).main()
        shared._modules.update(zip(part.submodules, layers, strict=True))
        vars(shared).update(_wiring=part, _makers=makers)
        shared.training = self.training
        return shared

    def __setitem__(self, key: int | str, module: nn.Module) -> None:
        self.set_submodule(self._path(key), module)

    def __contains__(self, layer: object) -> bool:
        return layer in self._modules or layer in self._modules.values()

    def _follow_weights(self) -> None:
        follow_weights(self, self._makers)

    def _rewire(self, wiring: Wiring) -> None:
        plan = self.plan if isinstance(self, Network) else None
        program = programs.rewired(type(self).__name__, wiring, plan, bool(self._makers))
        vars(self).update(_wiring=wiring, _held=self._held)
        self.__class__ = cast("type[Self]", loaded(program, hosts).main)

    def _path(self, key: int | str) -> str:
        if not isinstance(key, str):
            return self._wiring.links[key].name
        try:
            self.get_submodule(key)
        except AttributeError:
            names = [name for name, _ in self.named_modules() if name][:2000]
            hint = did_you_mean(key, names) or (f"the layers are {list(self._modules)[:40]}",)
            raise KeyError(f"no layer is named {key!r}; {hint[0]}") from None
        return key


class Network(Block, FollowsDtype):
    """A built plan: an ordinary module that also checks its inputs against the contract."""

    plan: Plan

    def reset_parameters(self, seed: int | None = None) -> None:
        """Give every weight its first value again, in place: the one that `plan.build` gives."""
        reset(self, self.plan, hosts, seed)

    def named_blocks(self, *patterns: str) -> Iterator[tuple[str, nn.Module]]:
        """The outermost layers whose path, op or block matches a glob, such as `"block*"`.

        With no pattern: the outermost layers that are made of others.
        """
        found = list(_matching(self.plan.nodes, patterns))
        for pattern in patterns:
            if not next(_matching(self.plan.nodes, (pattern,)), None):
                names = {name for node in self.plan.walk() for name in (node.path, node.op)}
                message = f"no layer, op or block of the model matches `{pattern}`"
                raise error("E_NAME", message, None, *did_you_mean(pattern, names))
        return ((node.path, self[node.path]) for node in found)

    def checkpoint_blocks(self, *patterns: str, enabled: bool = True) -> Self:
        """Recompute the `named_blocks` in the backward pass, and so keep only their inputs."""
        chosen: dict[str, set[str]] = {}
        for path, _ in self.named_blocks(*patterns):
            parent, _, name = path.rpartition(".")
            chosen.setdefault(parent, set()).add(name)
        if enabled and not chosen:
            message = "the model has no blocks to checkpoint"
            raise error("E_NAME", message, None, "name its layers, or group some with `def`")
        for parent in chosen:
            if "_recipe" not in vars(type(self[parent])):
                message = f"`{parent or 'the model'}` has been replaced, wrapped or sharded"
                raise error("E_ARGUMENT", message, None, "call `checkpoint_blocks` before that")
        for parent, names in chosen.items():
            block = cast("Block", self[parent])
            links = [
                link._replace(checkpointed=enabled) if link.name in names else link
                for link in block._wiring.links
            ]
            block._rewire(evolve(block._wiring, links=tuple(links)))
        return self

    def dynamic_shapes(self) -> dict[str, dict[int, object]]:
        """The run-time sizes, as `torch.export.export` takes them."""
        dynamic = torch.export.Dim.DYNAMIC
        return {
            name: {axis: dynamic for axis, size in enumerate(shape) if not isinstance(size, int)}
            for name, shape in self.plan.input_shapes.items()
        }

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # To or from the meta device torch makes new parameters, which would undo every tie.
        ties = tensors.ties_in(dict(self.named_parameters(remove_duplicate=False)))
        super()._apply(tensors.keeping_complex(fn), recurse)
        tensors.tie(self, ties)
        return self


def hosts() -> Mapping[str, object]:
    """What the source of a built model takes from opspec."""
    bases = {f"_{kind.__name__}": kind for kind in (Block, Network, Generated, FollowsDtype)}
    return {**refusal.GLOBALS, **bases, "_checkpointed": checkpointed, "_require": require}


def unwrapped(model: _Model) -> _Model | nn.Module:
    """The module inside `torch.compile` and data-parallel wrappers."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def network_in(model: object, action: str) -> Network:
    """The built network that `model` is or wraps."""
    if not isinstance(inner := unwrapped(model), Network):
        message = f"`{action}` takes a model that opspec built, not {type(inner).__name__}"
        helps = ("build it first: plan.build()",) if isinstance(inner, Plan) else ()
        raise error("E_ARGUMENT", message, None, *helps)
    return inner


def _matching(nodes: tuple[Node, ...], patterns: tuple[str, ...]) -> Iterator[Node]:
    for node in [node for node in nodes if not node.is_repeat]:
        named = any(fnmatchcase(text, p) for p in patterns for text in (node.path, node.op))
        if named or (not patterns and node.children):
            yield node
        else:
            yield from _matching(node.children, patterns)
