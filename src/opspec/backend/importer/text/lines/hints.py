"""What each tensor of a program might be called."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from opspec.backend.importer.program import Call, Program, Scope
from opspec.backend.importer.text.names import ATTENTION, snake_case, words_of
from opspec.backend.importer.text.structure.lists import LIST

_ATTENTION_NAMES = ("q", "k", "v", "query", "key", "value")
TELLING = (*_ATTENTION_NAMES, "gate", "mask", "part1")  # these say more than `h` does
_VAGUE_PORTS = ("input", "other", "cond", "values")
_VAGUE_LAYERS = "norm layernorm ln bn dense fc linear conv convolution layer normalization c o out"
_OF_MASKS = words_of("mask bias")
_LONGEST = 24


class Hints:
    """A tensor goes by the input, layer or function that it is from, or the port that it is for."""

    def __init__(self, program: Program) -> None:
        self._program = program
        calls = list(program.root.calls())
        self._origins = {number: name for name, number in program.inputs.items()}
        self._ports: dict[int, str] = {}
        for call in reversed(calls):
            for number, name in list(self._destinations(call)):
                self._ports[number] = name if self._ports.get(number, name) == name else ""
        self._follow(program.root)
        self._origins |= {number: name for name, number in program.outputs.items()}

    def _follow(self, scope: Scope) -> None:
        for item in scope.items:
            if isinstance(item, Call):
                self._origins.update({n: self._origin(item, n) for n in item.outputs})
                if len(item.outputs) == 3 and not item.weights and ATTENTION.search(scope.kind):
                    parts = zip(item.outputs, "qkv", strict=True)
                    self._origins.update({n: self._ports.get(n, name) for n, name in parts})
                elif len(item.outputs) > 3 and not item.weights:
                    self._origins.update({n: f"part{at}" for at, n in enumerate(item.outputs, 1)})
                continue
            self._follow(item)
            *_, last = item.calls()
            is_outer = scope is self._program.root and not item.path[-1:].isdigit()
            if is_outer and not self._origins[last.outputs[0]]:
                self._origins[last.outputs[0]] = _path_name(item.path)

    def names_for(self, tensors: Sequence[int]) -> list[str]:
        """Those that suit them all, the best first."""
        origins = {self._origins[tensor] for tensor in tensors}
        ports = {self._ports.get(tensor, "") for tensor in tensors}
        origin, port = (names.pop() if len(names) == 1 else "" for names in (origins, ports))
        is_telling = origin in _ATTENTION_NAMES or origin in self._program.inputs
        return list(filter(None, [origin, port] if is_telling else [port, origin]))

    def is_activation(self, tensor: int | None) -> bool:
        return tensor is None or self._program.tensors[tensor].dtype == self._program.dtype

    def _origin(self, call: Call, result: int) -> str:
        before = [self._origins[number] for _, number in call.inputs]
        if self._program.tensors[result].dtype == "bool":
            return "mask"
        if call.path == LIST:
            return "features"
        if call.weights:
            return _path_name(call.path or next(iter(call.weights.values())).source)
        if not before:
            return "" if self.is_activation(result) else "positions"
        if before[0] in (*self._program.inputs, "mask") or call.outputs[1:]:
            return ""
        if before[1:]:
            is_kept = before[0] in _ATTENTION_NAMES and len(before) == 2 and _is_elementwise(call)
            return before[0] if is_kept or len(set(before)) == 1 else ""
        # An op with arguments mostly moves or scales values, and one without is a function of them.
        return before[0] if call.op.names or before[0] else call.op.name

    def _destinations(self, call: Call) -> Iterator[tuple[int, str]]:
        name = self._ports.get(call.outputs[0], "")
        if call.weights:
            yield from ((n, port) for port, n in call.inputs[1:] if words_of(port) & _OF_MASKS)
        if call.weights or len(call.outputs) > 1 or not call.inputs:
            return
        if len(call.inputs) == 1 or (name in _ATTENTION_NAMES and _is_elementwise(call)):
            yield from [(call.inputs[0][1], name)] if name else []
        elif len({port for port, _ in call.inputs}) > 1:
            named = [(n, port) for port, n in call.inputs if len(port) > 2]
            yield from ((number, port) for number, port in named if port not in _VAGUE_PORTS)


def _is_elementwise(call: Call) -> bool:
    return len({port.axes for port in call.op.spec.shape.inputs}) == 1


def _path_name(path: str) -> str:
    words = [part for part in path.split(".") if not part.isdigit() and part != "weight"]
    name = re.sub(r"_(proj|lin|linear|norm)\d*$|^to_", "", words[-1]) if words else ""
    is_vague = words_of(name).intersection(_VAGUE_LAYERS.split()) or len(name) > _LONGEST
    return "" if is_vague else snake_case(name)
