"""Writes the lines of one block, or of the network itself."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Container, Iterator

from attrs import define, field

from opspec.backend.importer.program import Program
from opspec.backend.importer.text.layout import INDENT, WIDTH, tidy
from opspec.backend.importer.text.lines.calls import Operand, Signature, Speller, operands_of
from opspec.backend.importer.text.lines.hints import Hints
from opspec.backend.importer.text.lines.operators import Index, Operator, common_form
from opspec.backend.importer.text.lines.variables import Variables
from opspec.backend.importer.text.names import shortened, snake_case, words_of
from opspec.backend.importer.text.structure.blocks import Part, Place, Statement
from opspec.backend.importer.text.structure.outline import ABSENT, Node
from opspec.backend.importer.text.structure.wiring import Source, Use, Wiring
from opspec.backend.importer.text.values.constants import Constants
from opspec.backend.importer.text.values.formulas import Formulas
from opspec.backend.importer.text.values.roles import Role, Roles, Sort

_DEEPEST = 3


@define
class Context:
    """What the blocks of one text share. `signatures` are by the runs of the blocks so far."""

    program: Program
    roles: Roles
    constants: Constants
    hints: Hints
    signatures: dict[Node, Signature] = field(factory=dict)


@define
class _Line:
    """`depth` counts the calls that it nests. An index has the `entries` that follow its `base`."""

    statement: Statement
    text: str
    depth: int = 0
    base: str = ""
    entries: list[str] = field(factory=list)


class Body:
    def __init__(self, context: Context, wiring: Wiring, outputs: Container[str] = ()) -> None:
        self.context, self.wiring, self.block = context, wiring, wiring.block
        constants = context.constants
        reserved = [context.program.sizes, outputs, constants.definitions.keys()]
        self.variables = Variables(wiring, context.hints, reserved, constants.taken)
        self.formulas = Formulas(
            self.block.runs, constants, self._parameter_name, self.variables.claim("i")
        )
        statements = list(self.block.statements())
        self._forms = {s: common_form(context.program, list(s.nodes.values())) for s in statements}
        self._operands = {s: operands_of(s, context.signatures.get(s.first)) for s in statements}
        self._carried: dict[Use, Source] = {}
        self._list = ""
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
        lines = self._lines(self._returned)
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
            variable = self._lone_variable(Use(None, number))
            if variable and variable not in self.variables.names and len(outputs) > 1:
                self.variables.fix(variable, name)

        def assigned(last: list[_Line]) -> list[str]:
            if len(outputs) == 1:
                return self._result(last, f"{outputs[0]} = ", always=True)
            texts = [self._read(Use(None, n)) for n in range(len(outputs))]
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

    def _lines(self, ending: Callable[[list[_Line]], list[str]]) -> list[str]:
        """Each section's lines are printed last, when it is known which results need a name."""
        if self.wiring.kept:
            self._list = self.variables.claim("skips")
        sections: list[Callable[[], list[str]]] = []
        last: list[_Line] = []
        before: frozenset[Node] | None = None
        for (runs, loop), parts in itertools.groupby(self.block.parts, self._section_of):
            statements = [statement for part in parts for statement in part.statements]
            is_plain = not loop and len(runs) == len(self.block.runs)
            if loop:
                sections.append(self._loop(loop))
            elif is_plain:
                sections.append(self._printer(last := self._section(statements, False), statements))
            else:
                is_else = before is not None and runs == set(self.block.runs) - before
                head = "else:" if is_else else f"if {self._condition(statements, runs)}:"
                sections.append(self._printer(self._section(statements), statements, head))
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
        if self._list:
            count = len(self.block.runs[0].inputs)
            kept = [Source(None, n) for n in range(count) if Source(None, n) in self.wiring.kept]
            lines.append(f"{self._list} = [{', '.join(map(self._name, kept))}]")
        return lines

    def _loop(self, loop: Part) -> Callable[[], list[str]]:
        assert loop.passes is not None
        copies = self._copies_before(loop)
        self.formulas.start_loop(loop.passes)
        lines = self._section(loop.statements)
        name = next((each.name.rstrip("_") for each in loop.statements if each.name), "")
        is_plural = name.endswith("s") and len(self.block.runs) == 1
        words = words_of(name).union(*[statement.words() for statement in loop.statements])
        role = Role(f"num_{name}" if is_plural else "depth", Sort.DEPTH, name, words)
        head, *texts = self.formulas.end_loop([line.text for line in lines], role)
        for line, text in zip(lines, texts, strict=True):
            line.text = text
        printer = self._printer(lines, loop.statements, head)
        return lambda: [*copies, *printer()]

    def _copies_before(self, loop: Part) -> list[str]:
        """`h = x` before a loop saves it from choosing `x` in its first pass."""
        starts: dict[Source, Source] = {}
        for statement in loop.statements if len(loop.passes or ()) == len(self.block.runs) else ():
            for use in [Use(statement, operand.number) for operand in self._operands[statement]]:
                pair = self.wiring.carried(use, loop)
                if pair and not self._is_implicit(use) and starts.setdefault(*pair) == pair[1]:
                    self._carried[use] = pair[0]
        read = self.variables.read
        return [f"{read(later)} = {read(start)}" for later, start in starts.items()]

    def _printer(
        self, lines: list[_Line], statements: list[Statement], head: str = ""
    ) -> Callable[[], list[str]]:
        def printed() -> list[str]:
            texts = [text for line in lines for text in self._printed(line)]
            return [head, *_indented(texts)] if head else texts

        return printed

    def _printed(self, line: _Line) -> Iterator[str]:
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
            yield f"{self._list} = {self._list} + [{', '.join(kept)}]"

    def _name(self, source: Source) -> str:
        return self.variables.read(self.wiring.variables[source])

    def _section(self, statements: list[Statement], is_indented: bool = True) -> list[_Line]:
        lines: list[_Line] = []
        room = self._width - (len(INDENT) if is_indented else 0)
        for statement in statements:
            lines.append(self._line(statement, lines, room - self._start_length(statement)))
            for number in range(len(statement.first.outputs)):
                if Source(statement, number) in self.wiring.kept:
                    self._name(Source(statement, number))
        return lines

    def _start_length(self, statement: Statement) -> int:
        """About that of the names that its results are assigned to."""
        sources = [Source(statement, n) for n in range(len(statement.first.outputs))]
        length = sum(self.variables.length(self.wiring.variables[each]) + 2 for each in sources)
        return max(length + 1, len("return "))

    def _line(self, statement: Statement, earlier: list[_Line], room: int) -> _Line:
        """Takes out of `earlier` the lines that it takes in."""
        form, operands = self._forms[statement], self._operands[statement]
        speller = Speller(self.context.roles, self.formulas, statement)
        uses = [Use(statement, operand.number) for operand in operands]
        if isinstance(form, Index):
            return self._indexed(uses[0], form, speller.index_entry(form), earlier, room)
        if isinstance(form, Operator):
            spelled = speller.operator(form)
        else:
            spelled = self._call(statement, speller, operands)
        variables = [self._lone_variable(use) for use in uses]
        lengths = {
            u: self.variables.length(v) if v else 20 for u, v in zip(uses, variables, strict=True)
        }
        room -= len(tidy(spelled(["h" * length for length in lengths.values()])))
        is_bare = spelled([""] * len(uses)).endswith("()")
        inner: dict[Use, _Line] = {}
        for use in reversed(uses):
            if (line := self._last_line(use, earlier)) is None:
                continue
            is_chain = self._is_implicit(use) and not is_bare
            growth = len(line.text) - lengths[use] + (2 if form else 0)
            if is_chain or growth > room or line.depth >= _DEEPEST:
                break
            inner[use], room = earlier.pop(), room - growth
        texts = [
            inner[use].text if use in inner else "" if self._is_implicit(use) else self._read(use)
            for use in uses
        ]
        depth = max([line.depth for line in inner.values()], default=0)
        return _Line(statement, tidy(spelled(texts)), depth if form else depth + 1)

    def _call(
        self, statement: Statement, speller: Speller, operands: list[Operand]
    ) -> Callable[[list[str]], str]:
        if signature := self.context.signatures.get(statement.first):
            by_keyword = not operands or bool(operands[0].keyword)
            name, (values, keywords) = (
                signature.name,
                speller.block_arguments(signature, by_keyword),
            )
        else:
            name, (values, keywords) = statement.first.kind, speller.op_arguments()

        def spelled(tensors: list[str]) -> str:
            pairs = list(zip(operands, tensors, strict=True))
            first = [text for operand, text in pairs if text and not operand.keyword]
            named = [f"{operand.keyword}={text}" for operand, text in pairs if operand.keyword]
            return f"{name}({', '.join([*first, *values, *named, *keywords])})"

        return spelled

    def _indexed(self, use: Use, form: Index, entry: str, earlier: list[_Line], room: int) -> _Line:
        assert use.statement
        line, axis = self._last_line(use, earlier), form.axis
        if line and len(line.text) + len(entry) + 3 * abs(axis) < room:
            earlier.pop()
        else:
            line = _Line(use.statement, self._read(use))
        # A position takes its axis away, and the other entries each leave one.
        left = sum(each == "None" or ":" in each for each in line.entries)
        base, entries = line.text, [*[":"] * form.from_start, entry]
        shown = [*[":"] * axis, entry] if axis >= 0 else ["...", entry, *[":"] * (-axis - 1)]
        if line.entries and form.from_start >= left:
            base = line.base
            shown = entries = [*line.entries, *[":"] * (form.from_start - left), entry]
        is_plain = entry.lstrip("-").isalnum() or ":" in entry
        text = tidy(f"({base})[{', '.join(shown)}]")
        can_go_on = is_plain and form.from_start >= 0
        return _Line(use.statement, text, line.depth, base, entries if can_go_on else [])

    def _lone_variable(self, use: Use) -> Source | None:
        choices = self.wiring.choices(use)
        return choices[0] if len(choices) == 1 and use not in self.wiring.from_list else None

    def _last_line(self, use: Use, earlier: list[_Line]) -> _Line | None:
        """The line before, if its result is only for this use."""
        variable = self._lone_variable(use)
        if not (earlier and variable) or variable != Source(earlier[-1].statement, 0):
            return None
        node, variables = earlier[-1].statement.first, self.variables
        is_one = len(node.outputs) == 1 and not (
            node.call and node.call.op.spec.shape.outputs[0].variadic
        )
        is_private = len(variables.readers[variable]) == len(variables.writers[variable]) == 1
        sources = self.wiring.sources[use]
        # In a loop, the result of the pass before is another matter.
        is_at_once = not use.statement or all(
            earlier[-1].statement.nodes[place].outputs[0]
            == use.statement.nodes[place].inputs[use.number]
            for place in sources
        )
        return earlier[-1] if is_one and is_private and is_at_once else None

    def _may_be_implicit(self, use: Use) -> bool:
        if not self.wiring.may_be_implicit[use]:
            return False
        if use.statement is None:
            return len(self.block.runs[0].outputs) == 1
        unnamed = [
            operand.number for operand in self._operands[use.statement] if not operand.keyword
        ]
        return not self._forms[use.statement] and unnamed == [use.number] == [0]

    def _is_implicit(self, use: Use) -> bool:
        """Not where the tensor has a name anyway, or where an operator made it."""
        if not self._may_be_implicit(use):
            return False
        choices = list(filter(None, self.wiring.choices(use)))
        writers = [source for variable in choices for source in self.variables.writers[variable]]
        if any(source.statement and self._forms[source.statement] for source in writers):
            return False
        return len(choices) > 1 or all(
            map(self._may_be_implicit, self.variables.readers[choices[0]])
        )

    def _is_read(self, use: Use) -> bool:
        return self._lone_variable(use) in self.variables.marks

    def _read(self, use: Use) -> str:
        wiring = self.wiring
        if use in self._carried:
            return self.variables.read(self._carried[use])
        sources = wiring.sources[use]
        places = (
            use.statement.nodes if use.statement else [Place(run, 0) for run in self.block.runs]
        )
        if use in wiring.from_list:
            at = self.formulas.text_of(wiring.from_list[use], Role("position", Sort.OTHER))
            is_given = {place: bool(sources.get(place)) for place in places}
            if all(is_given.values()):
                return f"{self._list}[{at}]"
            flag = self.formulas.text_of(is_given, Role("has_skip", Sort.FLAG))
            return f"{self._list}[{at}] if ({flag}) else None"
        choices = wiring.choices(use)
        names = [self.variables.read(each) if each else "None" for each in choices] or ["None"]
        numbers = {p: choices.index(s and wiring.variables[s]) for p, s in sources.items()}
        if len(names) == 1:
            return names[0]
        if len(names) > 2:
            column = {place: numbers.get(place, 0) for place in places}
            return (
                f"[{', '.join(names)}][{self.formulas.text_of(column, Role('choice', Sort.OTHER))}]"
            )
        first = 1 if names[0] == "None" else 0
        is_first = {place: number == first for place, number in numbers.items()}
        name = self.variables.declare(choices[first] or Source(None, 0))
        flag = tidy(self.formulas.text_of(is_first, Role(f"use_{name}", Sort.FLAG)))
        if re.fullmatch(r"not \w+", flag):
            flag, first = flag.removeprefix("not "), 1 - first
        return f"{names[first]} if ({flag}) else {names[1 - first]}"

    def _returned(self, last: list[_Line]) -> list[str]:
        count = len(self.block.runs[0].outputs)
        if count == 1:
            return self._result(last, "return ", always=False)
        texts: list[str] = []
        room = self._width - len("return ") - 2 * count
        for use in [Use(None, number) for number in reversed(range(count))]:
            line = self._last_line(use, last)
            texts.insert(
                0, last.pop().text if line and len(line.text) < room else tidy(self._read(use))
            )
            room -= len(texts[0])
        return [f"return {', '.join(texts)}"]

    def _result(self, last: list[_Line], start: str, always: bool) -> list[str]:
        """Nothing where it is the current tensor, unless the last line is `always` to say so."""
        use = Use(None, 0)
        is_implicit = self._is_implicit(use)
        if self._last_line(use, last) and (always or not is_implicit):
            return [start + last.pop().text]
        is_implicit |= always and self._may_be_implicit(use) and self._is_read(use)
        return [] if is_implicit else [start + tidy(self._read(use))]


def _indented(lines: list[str]) -> list[str]:
    return [INDENT + line for line in lines]
