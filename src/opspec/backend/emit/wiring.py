"""How a container's layers are connected, and the `forward` that one would write for it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple, Self

from attrs import frozen

from opspec.backend.emit.loops import HOLE, Entry, Hole, Pass, Shapes, Step, reach, rolled
from opspec.base.diagnostics import Span
from opspec.ir.graph import Call, Graph, Instance
from opspec.ir.liveness import dead_after
from opspec.symbolic.show import as_python
from opspec.symbolic.size import Symbol, leaves

BUILTINS = ("range", "enumerate", "getattr")
_NOT_A_VARIABLE = re.compile(
    rf"self|{'|'.join(BUILTINS)}|[ijklIO]|i\d+|_.*|tied_.*|skips\d*|.*_[ijk]\d*"
)
_FEWEST_LISTED = 3
BORROWED = "*"  # before the name of a parameter that holds a module


class Link(NamedTuple):
    """A submodule's call. Tensors are numbers, and `name` is a path for a module called again.

    The last `measured` inputs are read only by `sizes`, where `{0}` stands for the first of them.
    `lends` has the keyword and the name of each module that the callee borrows. The call is
    skipped where one of the inputs at the positions `unless_none` is `None`. `checks` has the
    conditions to test before it, written as `sizes` are, each with its message.
    """

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    unpacks: bool = False
    passes: tuple[Pass, ...] = ()
    checkpointed: bool = False
    measured: int = 0
    sizes: tuple[str, ...] = ()
    lends: tuple[tuple[str, str], ...] = ()
    unless_none: tuple[int, ...] = ()
    checks: tuple[tuple[str, str], ...] = ()


@frozen(cache_hash=True)
class Wiring:
    """A container's calls. `names` has the variables that the text gives its tensors.

    `borrows` has the modules from outside that it calls: each one's path, and its parameter.
    """

    inputs: tuple[tuple[str, int], ...]
    links: tuple[Link, ...]
    outputs: tuple[int, ...]
    as_tuple: bool
    names: tuple[tuple[int, str], ...]
    borrows: tuple[tuple[str, str], ...] = ()
    optional: int = 0  # how many of its last inputs default to `None`

    @staticmethod
    def of(graph: Graph, as_tuple: bool, prefix: str, inner: Sequence[Wiring | None]) -> Wiring:
        """`prefix` starts the paths of its modules, and `inner` has each callee's own wiring."""
        loops: dict[Span, int] = {}
        borrows: dict[str, str] = {}

        def reached(path: str) -> str:
            if path.startswith(prefix):
                return path.removeprefix(prefix)
            name = f"tied_{path.rpartition('.')[2]}"
            while path not in borrows and (name in borrows.values() or name in graph.inputs):
                name += "_"
            return BORROWED + borrows.setdefault(path, name)

        links = [
            Link(
                reached(call.tie) if call.tie else call.module.name,
                call.inputs + call.measured,
                call.outputs,
                unpacks(call),
                tuple([Pass(loops.setdefault(loop, len(loops)), n) for loop, n in call.loops]),
                measured=len(call.measured),
                sizes=_sizes(call),
                checks=tuple([(_over_axes(test), words) for test, words in call.checks]),
                unless_none=tuple(
                    map((call.inputs + call.measured).index, graph.skipped_without(call))
                ),
                lends=tuple([(word, reached(path)) for path, word in own.borrows] if own else ()),
            )
            for call, own in zip(graph.calls, inner, strict=True)
        ]
        outputs = tuple(graph.outputs.values())
        inputs, names = tuple(graph.inputs.items()), tuple(graph.names.items())
        as_tuple = as_tuple or len(outputs) != 1
        return Wiring(inputs, tuple(links), outputs, as_tuple, names, tuple(borrows.items()))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def parameters(self) -> list[str]:
        names = [name for name, _ in self.inputs]
        spare = next(name for n in count(1) if (name := "self" + "_" * n) not in names)
        return [spare if name == "self" else name for name in names]

    @property
    def submodules(self) -> list[str]:
        """Those that it calls or lends, or a part of which it does."""
        paths = [p for link in self.links for p in (link.name, *dict(link.lends).values())]
        return list({p.partition(".")[0]: None for p in paths if not p.startswith(BORROWED)})

    @property
    def behaviour(self) -> object:
        """What it computes, for comparison: without variables, loops and checkpoints."""
        order = [*(t for _, t in self.inputs), *(t for link in self.links for t in link.outputs)]
        new = {tensor: number for number, tensor in enumerate(order)}
        calls = [
            (link.name, [new[tensor] for tensor in link.inputs], link.sizes, link.lends)
            for link in self.links
        ]
        return calls, [new[tensor] for tensor in self.outputs]

    def part(self, start: int, stop: int) -> Wiring:
        """Some of the calls. They take what they read from before, and give what is used later."""
        links, ports = self.links[start:stop], {tensor: name for name, tensor in self.inputs}
        made = [tensor for link in links for tensor in link.outputs]
        order = [*ports, *(tensor for link in self.links[:start] for tensor in link.outputs)]
        read = {tensor for link in links for tensor in link.inputs}
        later = {t for link in self.links[stop:] for t in link.inputs} | set(self.outputs)
        inputs = tuple([(ports.get(t, f"_input{t}"), t) for t in order if t in read])
        results = tuple([tensor for tensor in made if tensor in later])
        if sorted(results) == sorted(self.outputs):
            results = self.outputs
        return Wiring(inputs, links, results, len(results) != 1, self.names, self.borrows)


def _sizes(call: Call) -> tuple[str, ...]:
    if not (call.sizes and isinstance(call.callee, Instance)):
        return ()
    pairs = zip(call.callee.outer_sizes, call.sizes, strict=True)
    return tuple([f"{name}={_over_axes(size)}" for name, size in pairs])


def _over_axes(formula: object) -> str:
    symbols = [leaf.name for leaf in leaves(formula) if isinstance(leaf, Symbol)]
    return as_python(formula, {name: "{" + name.replace(".", "}.", 1) for name in symbols})


def _module(name: str, in_loop: bool) -> tuple[str, tuple[Hole, ...]]:
    return (name[1:], ()) if name.startswith(BORROWED) else reach(name, in_loop)


def unpacks(call: Call) -> bool:
    """Whether a call gives a tuple."""
    ports = call.callee.op.spec.shape.outputs if isinstance(call.callee, Instance) else ()
    return len(call.outputs) != 1 or any(port.variadic for port in ports)


def forward_steps(
    wiring: Wiring, shapes: Mapping[int, tuple[str, ...]], hosted: bool
) -> list[Step]:
    """The body of `forward`, which lets go of each tensor after its last use."""
    writer = _Forward(wiring, shapes, "_require" if hosted else "torch._check")
    steps = rolled(list(writer.entries()), wiring.parameters)
    while steps and not steps[-1].depth and steps[-1].text.startswith("del "):
        steps.pop()
    results = [writer.variables[tensor] for tensor in wiring.outputs]
    returned = _targets(results) if wiring.as_tuple else results[0]
    if steps and not steps[-1].depth and not wiring.as_tuple:
        target, sign, call = steps[-1].text.partition(" = ")
        if sign and target == returned:
            return [*steps[:-1], steps[-1]._replace(text=f"return {call}")]
    return [*steps, Step(f"return {returned}")]


def _targets(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) > 1 else f"({''.join(f'{name},' for name in names)})"


class _Reads(NamedTuple):
    inputs: Sequence[int]
    outputs: Sequence[int]


class _Forward:
    """Chooses variables so that the passes of a loop come out as the same text."""

    def __init__(self, wiring: Wiring, shapes: Mapping[int, tuple[str, ...]], checker: str) -> None:
        self.wiring, self.links, self.shapes, self.checker = wiring, wiring.links, shapes, checker
        tensors = [tensor for _, tensor in wiring.inputs]
        self.variables = dict(zip(tensors, wiring.parameters, strict=True))
        self.given = set(tensors)
        self.live = set(wiring.parameters)
        self.age = {name: number for number, name in enumerate(wiring.parameters)}
        self.names = {t: name for t, name in wiring.names if not _NOT_A_VARIABLE.fullmatch(name)}
        # For each call in a loop, the last call of that loop.
        self.ends: dict[int, int] = {}
        for index in reversed(range(len(self.links))):
            if passes := self.links[index].passes:
                after = self.links[index + 1].passes if index + 1 < len(self.links) else ()
                goes_on = after and after[0].loop == passes[0].loop
                self.ends[index] = self.ends[index + 1] if goes_on else index
        self.listed = self._listed()
        self.lists: dict[str, list[int]] = {}
        self.queues: set[str] = set()  # the lists that are not emptied from their end

    def _listed(self) -> dict[int, tuple[str, int]]:
        """What passes make for use after their loop: each one's list, and that loop's end."""
        last_read = {t: index for index, link in enumerate(self.links) for t in link.inputs}
        measured = {t for link in self.links for t in link.inputs[::-1][: link.measured]}
        tested = {link.inputs[position] for link in self.links for position in link.unless_none}
        kept = {*self.wiring.outputs, *measured, *tested}
        families: dict[tuple[int, str, int], list[int]] = {}
        for index, end in sorted(self.ends.items()):
            link = self.links[index]
            for position, tensor in enumerate(link.outputs):
                if last_read.get(tensor, 0) > end and tensor not in kept:
                    key = end, re.sub(r"\d+", "", link.name), position
                    families.setdefault(key, []).append(tensor)
        names = (name for n in count(1) if (name := f"skips{n if n > 1 else ''}") not in self.live)
        listed: dict[int, tuple[str, int]] = {}
        for (end, _, _), tensors in families.items():
            if len(tensors) >= _FEWEST_LISTED:
                listed |= dict.fromkeys(tensors, (next(names), end))
        return listed

    def _is_in_list(self, tensor: int, index: int) -> bool:
        return tensor in self.listed and index > self.listed[tensor][1]

    def _dead(self) -> tuple[list[list[int]], list[list[int]]]:
        """The variables to let go of after each call, and after the loop that it ends."""
        readers: dict[tuple[int, int], set[int]] = {}
        for index, end in self.ends.items():
            for tensor in self.links[index].inputs:
                readers.setdefault((end, tensor), set()).add(self.links[index].passes[0].number)
        shared: dict[int, list[int]] = {}  # what several passes read stays until the loop ends
        for (end, tensor), numbers in readers.items():
            if len(numbers) > 1 and not self._is_in_list(tensor, end):
                shared.setdefault(end, []).append(tensor)
        reads = []
        for index, link in enumerate(self.links):
            inputs = [tensor for tensor in link.inputs if not self._is_in_list(tensor, index)]
            reads += [_Reads(inputs, link.outputs), _Reads(shared.get(index, ()), ())]
        dead = dead_after(reads, self.wiring.outputs)
        return dead[::2], dead[1::2]

    def entries(self) -> Iterator[Entry]:
        dead, dead_after_loop = self._dead()
        last_use = dead_after(self.links, self.wiring.outputs) if self.listed else dead
        for index, link in enumerate(self.links):
            end = self.ends.get(index)
            if end is not None and self.ends.get(index - 1) != end:
                for name in dict.fromkeys(n for n, at in self.listed.values() if at == end):
                    self.lists[name] = []
                    yield Entry((), [Step(f"{name} = []")])
            yield Entry(link.passes, self._call(index, link, dead[index], last_use[index]))
            if done := dead_after_loop[index]:
                self.live -= {self.variables[tensor] for tensor in done}
                yield Entry((), self._deletion([t for t in done if t not in self.given]))

    def _call(self, index: int, link: Link, dead: list[int], last_use: list[int]) -> list[Step]:
        layer, holes = _module(link.name, bool(link.passes))
        arguments, later = [], Counter(link.inputs)
        for tensor in link.inputs:
            later[tensor] -= 1
            if self._is_in_list(tensor, index):
                text, own = self._taken(tensor, tensor in last_use and not later[tensor])
                arguments.append(text)
                holes += own
            else:
                arguments.append(self.variables[tensor])
        checks = []
        if link.measured:
            arguments, measured = arguments[: -link.measured], arguments[-link.measured :]
            arguments += [size.format(*measured) for size in link.sizes]
            absent = [f"{self.variables[link.inputs[n]]} is None" for n in link.unless_none]
            for test, words in link.checks:
                test = " or ".join([*absent, test.format(*measured)])
                checks.append(Step(f'{self.checker}({test}, lambda: "{words}")'))
        for word, name in link.lends:
            text, own = _module(name, bool(link.passes))
            arguments.append(f"{word}={text}")
            holes += own
        given = ", ".join(arguments)
        call = f"_checkpointed({layer}, {given})" if link.checkpointed else f"{layer}({given})"
        if link.unless_none:
            tests = [f"{self.variables[link.inputs[n]]} is None" for n in link.unless_none]
            nothing = _targets(["None"] * len(link.outputs)) if link.unpacks else "None"
            nothing = f"({nothing})" if len(link.outputs) > 1 else nothing
            call = f"{nothing} if {' or '.join(tests)} else {call}"

        done = [tensor for tensor in dead if tensor not in link.outputs]
        freed = sorted((self.variables[tensor] for tensor in done), key=self.age.__getitem__)
        self.live.difference_update(freed)
        for tensor in link.outputs:
            is_unused = tensor in dead and tensor not in self.listed
            self.variables[tensor] = "_" if is_unused else self._variable(tensor, link, freed)
        results = [self.variables[tensor] for tensor in link.outputs]
        if set(results) - {"_"}:
            call = f"{_targets(results) if link.unpacks else results[0]} = {call}"
        shapes: Shapes = tuple([self.shapes[t] for t in link.outputs if t in self.shapes])
        steps = [*checks, Step(call, holes, shapes)]
        # The caller still holds what it gave, so deleting that matters only to keep passes alike.
        done = [
            t
            for t in done
            if self.variables[t] not in results and (link.passes or t not in self.given)
        ]
        for tensor in filter(self.listed.__contains__, link.outputs):
            name = self.listed[tensor][0]
            self.lists[name].append(tensor)
            steps.append(Step(f"{name}.append({self.variables[tensor]})"))
            if tensor in dead:  # the list holds it, so the variable may stay
                self.live.discard(self.variables[tensor])
        return [*steps, *self._deletion(done)]

    def _taken(self, tensor: int, is_last_use: bool) -> tuple[str, tuple[Hole, ...]]:
        name = self.listed[tensor][0]
        waiting = self.lists[name]
        position = waiting.index(tensor)
        if not is_last_use:
            return f"{name}[{HOLE}]", (Hole(str(position)),)
        is_first_in = position == 0 and name in self.queues
        waiting.pop(position)
        if position == len(waiting) and not is_first_in:
            return f"{name}.pop()", ()
        self.queues.add(name)
        return f"{name}.pop({HOLE})", (Hole(str(position)),)

    def _deletion(self, tensors: list[int]) -> list[Step]:
        names = sorted(self.variables[tensor] for tensor in tensors)
        return [Step(f"del {', '.join(names)}")] if names else []

    def _variable(self, tensor: int, link: Link, freed: list[str]) -> str:
        wishes = [self.names[tensor]] if tensor in self.names else []
        wishes += [*freed] if link.passes else []
        name = next((wish for wish in wishes if wish not in self.live), None) or next(
            name
            for n in count(1)
            for name in ("xhyz" if n == 1 else [f"x{n}"])
            if name not in self.live
        )
        self.live.add(name)
        self.age.setdefault(name, len(self.age))
        return name
