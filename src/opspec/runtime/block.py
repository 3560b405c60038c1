"""Modules that hold other modules: a block, a composite op, or a whole network."""

from __future__ import annotations

import linecache
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from attrs import frozen
from torch import nn

from opspec.plan.plan import Plan
from opspec.runtime import entry
from opspec.runtime.generated import FollowsDtype, Generated, class_for


@frozen
class Link:
    """A submodule's call. Tensors are numbers, and `None` is an optional input left out."""

    name: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    unpacks: bool


@frozen(cache_hash=True)
class Wiring:
    """The recipe of a container. `test` is a network's check of its inputs, as source."""

    name: str
    inputs: tuple[str, ...]
    links: tuple[Link, ...]
    outputs: tuple[int, ...]
    as_tuple: bool
    test: str | None

    @staticmethod
    def of(
        name: str,
        inputs: Mapping[str, int],
        links: Sequence[Link],
        outputs: Sequence[int],
        as_tuple: bool = False,
        test: str | None = None,
    ) -> Wiring:
        """Tensors are numbered afresh, so that equal blocks share one class."""
        order = [*inputs.values(), *(tensor for link in links for tensor in link.outputs)]
        new = {tensor: number for number, tensor in enumerate(order)}
        renumbered = [
            Link(
                link.name,
                tuple([None if tensor is None else new[tensor] for tensor in link.inputs]),
                tuple([new[tensor] for tensor in link.outputs]),
                link.unpacks,
            )
            for link in links
        ]
        results = tuple([new[tensor] for tensor in outputs])
        return Wiring(
            name, tuple(inputs), tuple(renumbered), results, as_tuple or len(results) != 1, test
        )

    def source(self) -> str:
        """The `forward` that one would write by hand. A variable is reused once its tensor is dead."""
        last_use = {t: index for index, link in enumerate(self.links) for t in link.inputs}
        last_use |= dict.fromkeys(self.outputs, len(self.links))
        names: dict[int | None, str] = {None: "None", **dict(enumerate(self.inputs))}
        parameters = ", ".join(self.inputs)
        lines = ["_layers = self._modules"]
        if self.test:
            lines += [f"if not ({self.test}):", f"    _refuse(self, {parameters})"]
        spare: list[str] = []
        for index, link in enumerate(self.links):
            call = f"_layers[{link.name!r}]({', '.join(names[tensor] for tensor in link.inputs)})"
            done = [
                names[t]
                for t in dict.fromkeys(link.inputs)
                if t is not None and last_use[t] == index
            ]
            spare += done[::-1]
            for tensor in link.outputs:
                names[tensor] = spare.pop() if spare else f"_{tensor}"
            results = [names[tensor] for tensor in link.outputs]
            lines.append(f"{', '.join(results)}{',' * link.unpacks} = {call}" if results else call)
            if dead := [name for name in done if name not in results]:
                lines.append(f"del {', '.join(dead)}")
        returned = ", ".join(names[tensor] for tensor in self.outputs)
        lines.append(
            f"return ({returned}{',' * bool(returned)})" if self.as_tuple else f"return {returned}"
        )
        return f"def forward(self, {parameters}):\n" + "".join(f"    {line}\n" for line in lines)

    def members(self) -> tuple[str, tuple[type, ...], dict[str, Any]]:
        source, file = self.source(), f"<opspec {self.name} {hash(self) & 0xFFFFFFFF:08x}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        names = dict(entry.GLOBALS)
        exec(compile(source, file, "exec"), names)
        return self.name, (Block if self.test is None else Network,), {"forward": names["forward"]}


class Block(Generated):
    """Runs its submodules as wired. Index it by position, by name or with a slice."""

    def __len__(self) -> int:
        return len(self._recipe.links)

    def __iter__(self) -> Iterator[nn.Module]:
        return (self.get_submodule(link.name) for link in self._recipe.links)

    def __getitem__(self, key: int | str | slice) -> nn.Module:
        if isinstance(key, slice):
            return self._slice(key)
        return self.get_submodule(self._path(key))

    def __setitem__(self, key: int | str, module: nn.Module) -> None:
        self.set_submodule(self._path(key), module)

    def _path(self, key: int | str) -> str:
        if not isinstance(key, str):
            return self._recipe.links[key].name  # type: ignore[no-any-return]
        try:
            self.get_submodule(key)
        except AttributeError:
            raise KeyError(
                f"no layer is named {key!r}; the layers are {list(self._modules)[:40]}"
            ) from None
        return key

    def _slice(self, key: slice) -> nn.Module:
        """The layers, shared. It takes what they read from before, and gives what later ones use."""
        wiring: Wiring = self._recipe
        start, stop, step = key.indices(len(self))
        if step != 1:
            raise ValueError("a slice of a model cannot skip layers")
        links = wiring.links[start:stop]
        if not links:
            return nn.Identity()
        made = [tensor for link in links for tensor in link.outputs]
        read = sorted({t for link in links for t in link.inputs if t is not None} - set(made))
        later = {t for link in wiring.links[stop:] for t in link.inputs} | set(wiring.outputs)
        inputs = {wiring.inputs[t] if t < len(wiring.inputs) else f"_input{t}": t for t in read}
        part = Wiring.of("Slice", inputs, links, [tensor for tensor in made if tensor in later])
        return assemble(part, {link.name: self[link.name] for link in links}, self.training)


class Network(Block, FollowsDtype):
    """A built plan: an ordinary module that also checks its inputs against the contract."""

    plan: Plan
    compute: torch.dtype


def assemble(wiring: Wiring, layers: Mapping[str, nn.Module], training: bool = True) -> Any:
    block = class_for(wiring)()
    block._modules.update(layers)
    block.training = training
    return block
