"""How a container's layers are connected, and the `forward` that this makes."""

from __future__ import annotations

import linecache
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import frozen

from opspec.backend.emit import entry
from opspec.backend.model.recompute import checkpointed
from opspec.ir.liveness import dead_after


@frozen
class Link:
    """A submodule's call. Tensors are numbers, and `None` is an optional input left out."""

    name: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    unpacks: bool
    checkpointed: bool = False


@frozen(cache_hash=True)
class Wiring:
    """A container's calls. `test` is a network's check of its inputs, as source."""

    name: str
    base: type
    inputs: tuple[str, ...]
    links: tuple[Link, ...]
    outputs: tuple[int, ...]
    as_tuple: bool
    test: str | None
    makes_tensors: bool = False

    @staticmethod
    def of(
        name: str,
        base: type,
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
                link.checkpointed,
            )
            for link in links
        ]
        results = tuple([new[tensor] for tensor in outputs])
        return Wiring(
            name,
            base,
            tuple(inputs),
            tuple(renumbered),
            results,
            as_tuple or len(results) != 1,
            test,
        )

    def source(self) -> str:
        """The `forward` that one would write by hand, which lets go of each dead tensor."""
        dead = dead_after(self.links, self.outputs)
        names: dict[int | None, str] = {None: "None", **dict(enumerate(self.inputs))}
        parameters = ", ".join(self.inputs)
        lines = ["_layers = self._modules"]
        if self.test:
            lines += [f"if not ({self.test}):", f"    _refuse(self, {parameters})"]
        if self.makes_tensors:
            lines.append("self._follow_weights()")
        spare: list[str] = []
        for index, link in enumerate(self.links):
            layer, given = f"_layers[{link.name!r}]", ", ".join(names[t] for t in link.inputs)
            call = f"_checkpoint({layer}, {given})" if link.checkpointed else f"{layer}({given})"
            done = [names[t] for t in dead[index] if t is not None and t in link.inputs]
            spare += done[::-1]
            for tensor in link.outputs:
                names[tensor] = spare.pop() if spare else f"_{tensor}"
            results = [names[tensor] for tensor in link.outputs]
            lines.append(f"{', '.join(results)}{',' * link.unpacks} = {call}" if results else call)
            if unused := [name for name in done if name not in results]:
                lines.append(f"del {', '.join(unused)}")
        returned = ", ".join(names[tensor] for tensor in self.outputs)
        lines.append(
            f"return ({returned}{',' * bool(returned)})" if self.as_tuple else f"return {returned}"
        )
        return f"def forward(self, {parameters}):\n" + "".join(f"    {line}\n" for line in lines)

    def members(self) -> tuple[str, tuple[type, ...], dict[str, Any]]:
        source, file = self.source(), f"<opspec {self.name} {hash(self) & 0xFFFFFFFF:08x}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        names = {**entry.GLOBALS, "_checkpoint": checkpointed}
        exec(compile(source, file, "exec"), names)
        return self.name, (self.base,), {"forward": names["forward"]}

    @property
    def behaviour(self) -> Any:
        calls = [(link.name, link.inputs, link.outputs) for link in self.links]
        return calls, self.outputs

    def part(self, start: int, stop: int, base: type) -> Wiring:
        """Some of the calls. They take what they read from before, and give what is used later."""
        links = self.links[start:stop]
        made = [tensor for link in links for tensor in link.outputs]
        read = sorted({t for link in links for t in link.inputs if t is not None} - set(made))
        later = {t for link in self.links[stop:] for t in link.inputs} | set(self.outputs)
        inputs = {self.inputs[t] if t < len(self.inputs) else f"_input{t}": t for t in read}
        results = [tensor for tensor in made if tensor in later]
        if sorted(results) == sorted(self.outputs):
            results = list(self.outputs)
        return Wiring.of("Slice", base, inputs, links, results)
