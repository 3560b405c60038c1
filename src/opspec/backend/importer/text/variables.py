"""Names a block's variables. One name serves several whose lives do not overlap."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from opspec.backend.importer.program import Call, Program
from opspec.backend.importer.text.names import variable_name, variants
from opspec.backend.importer.text.structure.wiring import Source, Use, Wiring

_Life = tuple[float, float]
_WHOLE_BLOCK = (0.0, float("inf"))
_VAGUE_PORTS = ("out", "input", "other", "first", "middle", "rest", "parts", "cond", "values")


def tensor_hints(program: Program) -> dict[int, str]:
    """A name for each tensor, after the input, the layer or the function that it is from."""
    hints = {number: name for name, number in program.inputs.items()}
    for call in program.root.calls():
        for number in call.outputs:
            is_mask = program.tensors[number].dtype == "bool"
            hints[number] = "mask" if is_mask else _hint(call, hints)
    return hints


def _hint(call: Call, hints: Mapping[int, str]) -> str:
    if call.weights:
        parts = (call.path or next(iter(call.weights.values())).source).split(".")
        words = [part for part in parts if not part.isdigit() and part != "weight"]
        return re.sub(r"_?proj$", "", words[-1]) if words else ""
    if not call.inputs:
        return "positions" if "int" in str(call.op.spec.args.get("dtype", "")) else ""
    if len(call.inputs) > 1:
        return ""
    # An op with arguments mostly moves or scales values, and one without is a function of them.
    return hints.get(call.inputs[0][1], "") if call.op.names else call.op.name


class Variables:
    """`reserved` has the names that no variable may have, and `used` gains each that is given."""

    def __init__(
        self,
        wiring: Wiring,
        hints: Mapping[int, str],
        reserved: Sequence[Container[str]],
        used: set[str],
    ) -> None:
        self.wiring, self.hints, self.reserved, self.used = wiring, hints, reserved, used
        self.names: dict[Source, str] = {}
        self.read: set[Source] = set()  # those that the text has to assign
        self.readers: defaultdict[Source, list[Use]] = defaultdict(list)
        self.writers: defaultdict[Source, list[Source]] = defaultdict(list)
        for source, variable in wiring.variables.items():
            self.writers[variable].append(source)
        for use in wiring.may_be_implicit:
            for variable in filter(None, wiring.choices(use)):
                self.readers[variable].append(use)
        self._positions = {each: n for n, each in enumerate(wiring.block.statements(), 1)}
        self._loops = [
            (self._positions[part.statements[0]], self._positions[part.statements[-1]])
            for part in wiring.block.parts
            if part.passes is not None
        ]
        self._lives: defaultdict[str, list[_Life]] = defaultdict(list)

    def claim(self, wanted: str) -> str:
        """A name for something else, which has it throughout the block."""
        return self._free(variants(variable_name(wanted)), _WHOLE_BLOCK)

    def fix(self, variable: Source, name: str) -> None:
        self.names[variable] = name
        self._lives[name].append(self._life(variable))

    def name_of(self, variable: Source) -> str:
        self.read.add(variable)
        return self.declare(variable)

    def declare(self, variable: Source) -> str:
        if variable not in self.names:
            self.names[variable] = self._free(self._candidates(variable), self._life(variable))
        return self.names[variable]

    def _free(self, candidates: Iterator[str], life: _Life) -> str:
        name = next(
            name
            for name in candidates
            if not any(name in names for names in self.reserved)
            if all(stop < life[0] or life[1] < start for start, stop in self._lives[name])
        )
        self._lives[name].append(life)
        self.used.add(name)
        return name

    def _life(self, variable: Source) -> _Life:
        """In statements, each of which reads and half a step later writes."""
        end = len(self._positions) + 1
        writes = [
            self._positions[s.statement] + 0.5 if s.statement else 0 for s in self.writers[variable]
        ]
        reads = [
            self._positions[u.statement] if u.statement else end for u in self.readers[variable]
        ]
        start, stop = min(writes + reads), max(writes + reads)
        for first, last in self._loops:
            is_inside = first <= start and stop < last + 1
            is_carried = min(reads, default=end) < min(writes)
            if start < last + 1 and stop >= first and (is_carried or not is_inside):
                start, stop = min(start, first - 0.25), max(stop, last + 0.75)
        return 0 if variable in self.wiring.unset else start, stop

    def _candidates(self, variable: Source) -> Iterator[str]:
        writers = self.writers[variable]
        if Source(None, 0) in writers:
            yield "x"
        wishes = [variable_name(wish) for wish in self._wishes(variable) if wish]
        is_side = any(not source.statement or source.number for source in writers)
        yield from filter(None, [self._port_name(variable)])
        if is_side or self._is_side_result(variable):
            yield from wishes
        yield "h"
        yield from wishes
        yield from variants(wishes[0] if wishes and is_side else "h")

    def _tensors(self, source: Source) -> Iterator[int]:
        nodes = source.statement.nodes.values() if source.statement else self.wiring.block.runs
        found = [(n.outputs if source.statement else n.inputs)[source.number] for n in nodes]
        return (tensor for tensor in found if tensor is not None and tensor in self.hints)

    def _wishes(self, variable: Source) -> Iterator[str]:
        for source in self.writers[variable]:
            yield from list(dict.fromkeys(self.hints[t] for t in self._tensors(source)))[:1]

    def _is_side_result(self, variable: Source) -> bool:
        """Whether it is never the first operand, or is one of a block's several results."""
        is_one_of_several = any(
            source.statement and len(source.statement.first.outputs) > 1
            for source in self.writers[variable]
        )
        is_carried = len(self.writers[variable]) > 1
        passed = [
            use for use in self.readers[variable] if use.statement and use.statement.first.children
        ]
        is_passed_aside = bool(passed) and all(use.number for use in passed)
        return is_passed_aside or (is_one_of_several and not is_carried and not passed)

    def _port_name(self, variable: Source) -> str | None:
        """That of an op's input which it goes to, if that says what it is."""
        for use in self.readers[variable]:
            ports = use.statement.first.ports if use.statement else ()
            port = ports[use.number] if len(set(ports)) > 1 else ""
            if len(port) > 2 and port not in _VAGUE_PORTS and len(self.writers[variable]) == 1:
                return variable_name(port)
        return None
