"""Writes the classes of a network, its blocks and its composites.

Containers that come out as the same statements share a class. The values in which they differ are
its constructor's parameters.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache

from attrs import define, evolve, field

from opspec.backend.emit.entry import with_defaults
from opspec.backend.emit.first_values import FirstValues
from opspec.backend.emit.loops import HOLE, Entry, Hole, Shapes, Step, line_of, place, rolled
from opspec.backend.emit.ops import Layer, Use
from opspec.backend.emit.sharing import layers_for
from opspec.backend.emit.source.units import RESERVED, Line, Title, Unit, own_name, unit_of
from opspec.backend.emit.source.values import is_plain, literal_source
from opspec.backend.emit.wiring import BUILTINS, Wiring, forward_steps, unpacks
from opspec.frontend.calls.options import TAKEN_NAMES
from opspec.ir.graph import Block, Graph, Instance
from opspec.ir.network import ResolvedNetwork
from opspec.ir.nodes import Node
from opspec.ir.weights import Weights
from opspec.spec.format.arguments import class_name
from opspec.symbolic.show import plain
from opspec.symbolic.size import Shape

_COUNTER = re.compile(r"[ijk]|i\d+|.*_([ijk]|i\d+)")
_LOOKUP = re.compile(r'getattr\(self, (f"[^"]*")\)')
_LONGEST_AXIS = 24
Column = tuple[str, ...]


@define(eq=False)
class Container:
    """One graph. `parts` has each call's layer, or its container."""

    kind: str
    graph: Graph
    wiring: Wiring
    args: Mapping[str, object]
    nodes: Sequence[Node]
    parts: list[Layer | Container]
    is_frozen: bool
    height: int
    makes_tensors: bool
    construction: list[Step] = field(factory=list)
    forward: list[Step] = field(factory=list)
    constructor: Use = field(init=False)


@define
class Frame:
    """What a class has beside its layers and their calls."""

    name: str
    base: str
    title: str
    docstring: str = ""
    last: Sequence[Line] = ()  # in `__init__`
    first: Sequence[Line] = ()  # in `forward`
    methods: Sequence[Line] = ()


class Containers:
    """`root` is the network. Every other container has its class, and `write` gives it its own."""

    def __init__(self, network: ResolvedNetwork, weights: Weights, hosted: bool) -> None:
        self.hosted, self.first_values = hosted, FirstValues(weights)
        self.layers = layers_for(_leaves(network.graph, set()), hosted)
        later = [layer.after_init for layer in self.layers.values() if layer.after_init]
        self.library = {unit.mark: (unit,) for use in later for unit in use.units}
        self._by_path: dict[str, Layer] = {}
        self._parts: dict[str, Layer | Container] = {}
        self._shared: dict[object, Container] = {}
        self._levels: dict[int, list[Container]] = {}
        self.root = self._container("", network.graph, {}, network.nodes, False, False, "")
        self.root.wiring = evolve(self.root.wiring, optional=len(network.optional_inputs))
        for height in sorted(self._levels):
            groups: dict[object, list[Container]] = {}
            for container in self._levels[height]:
                self._fill(container)
                steps = [*container.construction, Step(""), *container.forward]
                form = tuple([(step.depth, step.text) for step in steps])
                key = container.kind, _signature(container.wiring), form
                groups.setdefault(key, []).append(container)
            for group in groups.values():
                if group[0] is not self.root:
                    name = class_name(group[0].kind)
                    self.write(group, Frame(name, "_Block" if hosted else "nn.Module", name))

    def _container(
        self,
        kind: str,
        graph: Graph,
        args: Mapping[str, object],
        nodes: Sequence[Node],
        as_tuple: bool,
        is_frozen: bool,
        prefix: str,
    ) -> Container:
        """`prefix` starts the paths of its modules, counted as their ties count them."""
        parts = []
        for node in nodes:
            if not node.call.tie:
                self._parts[node.path] = self._part(node, prefix)
            parts.append(self._parts[node.path])
        inner = [part for part in parts if isinstance(part, Container)]
        makes = any(p.follows_dtype if isinstance(p, Layer) else p.makes_tensors for p in parts)
        height = 1 + max([part.height for part in inner], default=0)
        wirings = [part.wiring if isinstance(part, Container) else None for part in parts]
        wiring = Wiring.of(graph, as_tuple, prefix, wirings)
        made = Container(kind, graph, wiring, args, nodes, parts, is_frozen, height, makes)
        self._levels.setdefault(height, []).append(made)
        return made

    def _part(self, node: Node, prefix: str) -> Layer | Container:
        if node.leaf:
            self._by_path[node.path] = self.layers[node.leaf]
            return self.layers[node.leaf]
        graph, callee = node.body, node.call.callee
        assert graph
        key = node.path if node.path in self.first_values.paths else graph
        if key not in self._shared:
            args = callee.args if isinstance(callee, Block) else {**callee.args, **callee.values}
            is_frozen = self.first_values.is_frozen(node)
            inner = f"{prefix}{node.name}." if node.is_block else ""
            self._shared[key] = self._container(
                node.op, graph, args, node.children, unpacks(node.call), is_frozen, inner
            )
        return self._shared[key]

    def _fill(self, container: Container) -> None:
        made, tied = {}, {}
        links = container.wiring.links
        for node, part, link in zip(container.nodes, container.parts, links, strict=True):
            if node.call.tie:
                continue
            layer = part if isinstance(part, Layer) else None
            use = part.constructor
            target, holes = place(node.name, bool(link.passes))
            steps = [Step(f"{target} = {use.text}", (*holes, *use.holes), (), use.origin)]
            steps += self.first_values.after(node, layer, container.is_frozen)
            made[node.name] = Entry(link.passes, steps)
            if ties := self.first_values.ties(node, self._by_path):
                tied[node.name] = Entry(link.passes, ties)
        container.construction = [*rolled(made.values()), *rolled(tied.values())]
        shapes = {tensor: _shown(shape) for tensor, (shape, _) in container.graph.types.items()}
        container.forward = forward_steps(container.wiring, shapes, self.hosted)

    def write(self, group: list[Container], frame: Frame) -> Unit:
        """The class of containers that have the same statements."""
        first = group[0]
        parameters = _Parameters(group)
        construction = list(parameters.lines([c.construction for c in group]))
        forward = list(parameters.lines([c.forward for c in group], first.graph.modules))
        forward = list(map(with_quick_lookups, forward)) if self.hosted else forward
        held = parameters.held
        names = list(parameters.names.values())
        lines = [Line(0, f"class {own_name()}({frame.base}):")]
        lines += [Line(1, f'"""{frame.docstring}"""'), Line(0, "")] if frame.docstring else []
        lines += [Line(1, f"def __init__({', '.join(['self', *names])}):")]
        lines += [Line(2, "super().__init__()")]
        lines += [Line(2, f"self.{place} = {name}") for name, place in held.items()]
        lines += [*construction, *frame.last, Line(0, "")]
        inputs = [tuple([_shown(c.graph.types[t][0]) for _, t in c.wiring.inputs]) for c in group]
        follows = self.hosted and first.makes_tensors
        body, aliases = forward_method(first.wiring, frame.first, follows, forward)
        lines += [body[0]._replace(comment=parameters.comment(inputs)), *body[1:], *frame.methods]
        unit = unit_of(
            frame.name, lines, self.library, names, Title(frame.title, (*held.values(),))
        )
        inner = [own for part in first.parts for own in part.constructor.units]
        unit = evolve(unit, uses=tuple(dict.fromkeys([*aliases, *inner, *unit.uses])))
        text = f"{unit.mark}({', '.join(f'{name}={HOLE}' for name in names)})"
        for index, container in enumerate(group):
            holes = [Hole(column[index], name) for column, name in parameters.names.items()]
            container.constructor = Use(text, tuple(holes), (unit,))
        return unit


def with_quick_lookups(line: Line) -> Line:
    """`getattr` takes a microsecond to find a layer, which a loop over small layers would show."""
    if "getattr" not in line.text:
        return line
    return line._replace(text=_LOOKUP.sub(r"self._modules[\1]", line.text))


def forward_method(
    wiring: Wiring, first: Sequence[Line], follows_weights: bool, body: Sequence[Line]
) -> tuple[list[Line], list[Unit]]:
    """`forward`, and other names for the built-in functions that its parameters hide."""
    parameters, aliases, lines = wiring.parameters, [], list(body)
    for name in set(BUILTINS).intersection(parameters):
        alias = unit_of(f"_{name}", [Line(0, f"{own_name()} = {name}")], {})
        call = re.compile(rf"(?<![\w.]){name}\(")
        if any(call.search(line.text) for line in lines):
            aliases.append(alias)
            lines = [line._replace(text=call.sub(f"{alias.mark}(", line.text)) for line in lines]
    head = Line(1, f"def forward({_signature(wiring)}):")
    follow = [Line(2, "self._follow_weights()")] if follows_weights else []
    return [head, *first, *follow, *lines], sorted(aliases, key=lambda alias: alias.mark)


def _signature(wiring: Wiring) -> str:
    names = with_defaults(wiring.parameters, wiring.optional)
    return ", ".join(["self", *names, *[name for _, name in wiring.borrows]])


class _Parameters:
    """Names the values that differ between containers, after their own arguments if it can."""

    def __init__(self, group: list[Container]) -> None:
        self.names: dict[Column, str] = {}
        self.held: dict[str, str] = {}
        self._args: dict[Column, str] = {}
        for name in group[0].args if len(group) > 1 else ():
            values = [plain(container.args.get(name)) for container in group]
            if name.isidentifier() and all(map(is_plain, values)):
                self._args.setdefault(tuple(map(literal_source, values)), name)

    def lines(
        self, bodies: list[list[Step]], layers: Collection[str] | None = None
    ) -> Iterator[Line]:
        """With `layers`, they are those of `forward`, which reads parameters from `self`."""
        said = ""
        for alike in zip(*bodies, strict=True):
            texts = [] if alike[1:] else [hole.text for hole in alike[0].holes]
            for holes in zip(*[step.holes for step in alike], strict=True) if alike[1:] else ():
                column = tuple([hole.text for hole in holes])
                if len(set(column)) == 1:
                    texts.append(column[0])
                elif layers is None:
                    texts.append(self._expression(column, holes[0].name))
                else:
                    name = self._name(column, holes[0].name)
                    is_taken = name in layers or name in TAKEN_NAMES or name[-1].isdigit()
                    texts.append(
                        f"self.{self.held.setdefault(name, f'_{name}' if is_taken else name)}"
                    )
            comment = self.comment([step.shapes for step in alike]) if alike[0].shapes else ""
            yield line_of(alike[0], texts, 2, "" if comment == said else comment)
            said = comment or said

    def comment(self, all_shapes: Sequence[Shapes]) -> str:
        """An axis that differs between containers is a parameter, or else `_`."""
        if len(set(all_shapes)) == 1:
            return ", ".join([f"[{', '.join(shape)}]" for shape in all_shapes[0]])
        if len({tuple(map(len, shapes)) for shapes in all_shapes}) > 1:
            return ""
        return ", ".join(
            f"[{', '.join(map(self._axis, zip(*alike, strict=True)))}]"
            for alike in zip(*all_shapes, strict=True)
        )

    def _axis(self, column: Column) -> str:
        if len(set(column)) == 1:
            return column[0]
        multiples = (f"{k} * {name}" for c, name in self.names.items() if (k := _factor(column, c)))
        return self.names.get(column) or next(multiples, "_")

    def _expression(self, column: Column, hint: str) -> str:
        if column not in self.names and column not in self._args:
            for own, name in self._args.items():
                if factor := _factor(column, own):
                    return f"{factor} * {self._name(own, name)}"
            items = [
                text[1:-1].split(", ") for text in column if text[0] == "(" and text[-2] != ","
            ]
            if len(items) == len(column) and all(len(set(row)) == 1 for row in items):
                sizes = {len(row) for row in items}
                if len(sizes) == 1 and all(row[0].isdecimal() for row in items):
                    name = self._name(tuple([row[0] for row in items]), hint)
                    return f"({', '.join([name] * sizes.pop())})"
        return self._name(column, hint)

    def _name(self, column: Column, hint: str) -> str:
        if column not in self.names:
            stem = self._args.get(column, hint).lstrip("_") or "value"
            is_taken = stem in RESERVED or stem in BUILTINS or keyword.iskeyword(stem)
            stem += "_" if is_taken or _COUNTER.fullmatch(stem) else ""
            name, number = stem, 1
            while name in self.names.values():
                number += 1
                name = f"{stem}{number}"
            self.names[column] = name
        return self.names[column]


def _factor(column: Column, base: Column) -> int | None:
    """How many times each number of `base` those of `column` are."""
    if not all(text.isdecimal() for text in (*column, *base)) or "0" in base:
        return None
    factor = int(column[0]) // int(base[0])
    fits = all(int(text) == factor * int(own) for text, own in zip(column, base, strict=True))
    return factor if fits and factor > 1 else None


def _leaves(graph: Graph, seen: set[object]) -> Iterator[Instance]:
    for callee in [call.callee for call in graph.calls if not call.tie]:
        if isinstance(callee, Block):
            yield from _leaves(callee.graph, seen)
        elif callee not in seen:
            seen.add(callee)
            yield from _leaves(callee.body, seen) if callee.body else [callee]


@lru_cache(maxsize=1024)
def _shown(shape: Shape) -> tuple[str, ...]:
    texts = map(str, plain(shape))
    return tuple([text if len(text) <= _LONGEST_AXIS else "_" for text in texts])
