"""Writes one block, or the network itself: its head, loops, branches and assignments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator

from opspec.backend.importer.text.layout import INDENT, WIDTH, tidy
from opspec.backend.importer.text.lines.calls import Signature, Speller
from opspec.backend.importer.text.lines.expressions import Context, Expressions, Line
from opspec.backend.importer.text.lines.variables import Variables
from opspec.backend.importer.text.names import shortened, snake_case, words_of
from opspec.backend.importer.text.structure.blocks import Part, Place, Statement
from opspec.backend.importer.text.structure.outline import ABSENT, Node
from opspec.backend.importer.text.structure.wiring import Source, Use, Wiring
from opspec.backend.importer.text.values.formulas import Formulas
from opspec.backend.importer.text.values.roles import Role, Sort


class Body:
    def __init__(self, context: Context, wiring: Wiring, outputs: Container[str] = ()) -> None:
        self.context, self.wiring, self.block = context, wiring, wiring.block
        constants = context.constants
        reserved = [context.program.sizes, outputs, constants.definitions.keys()]
        self.variables = Variables(wiring, context.hints, reserved, constants.taken)
        self.formulas = Formulas(
            self.block.runs, constants, self._parameter_name, self.variables.claim("i")
        )
        self.expressions = Expressions(context, wiring, self.variables, self.formulas)
        self._width = WIDTH  # that is left beside the indentation

    def as_block(self, name: str) -> list[str]:
        runs, variables = self.block.runs, self.variables
        count = len(runs[0].inputs)
        tensors = [variables.declare(self.wiring.variables[Source(None, n)]) for n in range(count)]
        optional = frozenset(
            n for n in range(1, count) if any(run.inputs[n] in (None, ABSENT) for run in runs)
        )
        self._width -= len(INDENT)
        self._choose_main_width()
        self._choose_flags()
        lines = self._lines(lambda last: self.expressions.returned(last, self._width))
        self.formulas.choose_defaults(needs_first=not tensors)
        parameters = sorted(self.formulas.parameters, key=lambda each: each.default is not None)
        declared = [name for n, name in enumerate(tensors) if n not in optional]
        declared += [each.name for each in parameters if each.default is None]
        declared += [f"{tensors[n]}=None" for n in sorted(optional)]
        declared += [f"{each.name}={each.default}" for each in parameters if each.default]
        signature = Signature(name, tensors, optional, parameters)
        self.context.signatures.update(dict.fromkeys(runs, signature))
        return [f"def {name}({', '.join(declared)}):", *_indented(lines)]

    def as_network(self, inputs: list[str], outputs: list[str]) -> list[str]:
        for number, name in enumerate(inputs):
            self.variables.fix(self.wiring.variables[Source(None, number)], name)
        for number, name in enumerate(outputs):
            variable = self.expressions.lone_variable(Use(None, number))
            if variable and variable not in self.variables.names and len(outputs) > 1:
                self.variables.fix(variable, name)

        def assigned(last: list[Line]) -> list[str]:
            if len(outputs) == 1:
                return self.expressions.result(last, f"{outputs[0]} = ", always=True)
            texts = [self.expressions.read(Use(None, n)) for n in range(len(outputs))]
            return [f"{a} = {tidy(b)}" for a, b in zip(outputs, texts, strict=True) if a != b]

        return self._lines(assigned)

    def _choose_main_width(self) -> None:
        """The last width becomes a parameter first, so that the others are multiples of it."""
        for statement in reversed(list(self.block.statements())):
            speller = Speller(self.context.roles, self.formulas, statement)
            if found := speller.main_width(self.context.signatures.get(statement.first)):
                self.formulas.offer(*found)
                return

    def _choose_flags(self) -> None:
        """They become parameters before the numbers that may follow from them."""
        everyone, seen = frozenset(self.block.runs), set[frozenset[Node]]()
        for (runs, loop), parts in itertools.groupby(self.block.parts, self._section_of):
            if not loop and runs != everyone and everyone - runs not in seen:
                self._condition([part.statements[0] for part in parts], runs)
                seen.add(runs)

    def _parameter_name(self, role: Role) -> str:
        wishes = [role.name, f"{role.subject}_{role.name}"]
        if role.sort is Sort.WIDTH and not role.is_list:
            is_conv = "channel" in words_of(role.name)
            wishes = ["channels" if is_conv else "width", "dim"]
            wishes[1:1] = [f"{role.subject}_{wishes[0]}"] if self._has_parameter(wishes[0]) else []
        defined = self.context.constants.definitions
        free = [name for name in wishes if not self._has_parameter(name) and name not in defined]
        return self.variables.claim(shortened((free or wishes)[0]))

    def _has_parameter(self, name: str) -> bool:
        return any(parameter.name == name for parameter in self.formulas.parameters)

    def _lines(self, ending: Callable[[list[Line]], list[str]]) -> list[str]:
        """Each section's lines are printed last, when it is known which results need a name."""
        if self.wiring.kept:
            self.expressions.skips = self.variables.claim("skips")
        sections: list[Callable[[], list[str]]] = []
        last: list[Line] = []
        before: frozenset[Node] | None = None
        for (runs, loop), parts in itertools.groupby(self.block.parts, self._section_of):
            statements = [statement for part in parts for statement in part.statements]
            is_plain = not loop and len(runs) == len(self.block.runs)
            if loop:
                sections.append(self._loop(loop))
            elif is_plain:
                sections.append(self._printer(last := self._section(statements, False)))
            else:
                is_else = before is not None and runs == set(self.block.runs) - before
                head = "else:" if is_else else f"if {self._condition(statements, runs)}:"
                sections.append(self._printer(self._section(statements), head))
            last = last if is_plain else []
            before = None if loop or is_plain or is_else else runs
        end = ending(last)
        start = self._start()
        return self.variables.named([*start, *[row for each in sections for row in each()], *end])

    def _section_of(self, part: Part) -> tuple[frozenset[Node], Part | None]:
        runs = frozenset(place.run for place in part.statements[0].nodes)
        return runs, None if part.passes is None else part

    def _condition(self, statements: list[Statement], runs: frozenset[Node]) -> str:
        alike = [s for s in self.block.statements() if {p.run for p in s.nodes} == runs]
        named = next((each.name for each in alike if each.name), None)
        named = named and named.rstrip("0123456789_")
        if named in ("layer", "layers", "block", "blocks", "net", "model"):
            named = next(snake_case(each.first.kind) for each in alike if each.name)
        name = named or snake_case(statements[-1].first.kind)
        column = {Place(run, 0): run in runs for run in self.block.runs}
        return tidy(self.formulas.text_of(column, Role(f"has_{name}", Sort.FLAG)))

    def _start(self) -> list[str]:
        marks = self.variables.marks.items()
        lines = [f"{mark} = None" for variable, mark in marks if variable in self.wiring.unset]
        if self.expressions.skips:
            count = len(self.block.runs[0].inputs)
            kept = [Source(None, n) for n in range(count) if Source(None, n) in self.wiring.kept]
            lines.append(f"{self.expressions.skips} = [{', '.join(map(self._name, kept))}]")
        return lines

    def _loop(self, loop: Part) -> Callable[[], list[str]]:
        assert loop.passes is not None
        copies = self.expressions.copies_before(loop)
        self.formulas.start_loop(loop.passes)
        lines = self._section(loop.statements)
        name = next((each.name.rstrip("_") for each in loop.statements if each.name), "")
        is_plural = name.endswith("s") and len(self.block.runs) == 1
        words = words_of(name).union(*[statement.words() for statement in loop.statements])
        role = Role(f"num_{name}" if is_plural else "depth", Sort.DEPTH, name, words)
        head, *texts = self.formulas.end_loop([line.text for line in lines], role)
        for line, text in zip(lines, texts, strict=True):
            line.text = text
        printer = self._printer(lines, head)
        return lambda: [*copies, *printer()]

    def _printer(self, lines: list[Line], head: str = "") -> Callable[[], list[str]]:
        def printed() -> list[str]:
            texts = [text for line in lines for text in self._printed(line)]
            return [head, *_indented(texts)] if head else texts

        return printed

    def _printed(self, line: Line) -> Iterator[str]:
        node, variables = line.statement.first, self.variables
        sources = [Source(line.statement, n) for n in range(len(node.outputs))]
        own = [self.wiring.variables[source] for source in sources]
        targets = [variables.marks.get(each, "_") for each in own]
        op = node.call.op if node.call else None
        if op and len(targets) == 1 and op.spec.shape.outputs[0].variadic:
            yield f"[{targets[0]}] = {line.text}"
        else:
            yield line.text if targets == ["_"] else f"{', '.join(targets)} = {line.text}"
        if kept := [self._name(source) for source in self.wiring.kept_of(sources)]:
            yield f"{self.expressions.skips} = {self.expressions.skips} + [{', '.join(kept)}]"

    def _name(self, source: Source) -> str:
        return self.variables.read(self.wiring.variables[source])

    def _section(self, statements: list[Statement], is_indented: bool = True) -> list[Line]:
        lines: list[Line] = []
        room = self._width - (len(INDENT) if is_indented else 0)
        for statement in statements:
            lines.append(self.expressions.line(statement, lines, room))
            for number in range(len(statement.first.outputs)):
                if Source(statement, number) in self.wiring.kept:
                    self._name(Source(statement, number))
        return lines


def _indented(lines: list[str]) -> list[str]:
    return [INDENT + line for line in lines]
