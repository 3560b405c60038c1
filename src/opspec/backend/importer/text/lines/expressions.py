"""Nests the calls of a block into expressions, and spells the tensors that they read."""

from __future__ import annotations

import re
from collections.abc import Callable

from attrs import define, field

from opspec.backend.importer.program import Program
from opspec.backend.importer.text.layout import tidy
from opspec.backend.importer.text.lines.calls import Operand, Signature, Speller, operands_of
from opspec.backend.importer.text.lines.hints import Hints
from opspec.backend.importer.text.lines.operators import Index, Operator, common_form
from opspec.backend.importer.text.lines.variables import Variables
from opspec.backend.importer.text.structure.blocks import Part, Place, Statement
from opspec.backend.importer.text.structure.outline import Node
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
class Line:
    """`depth` counts the calls that it nests. An index has the `entries` that follow its `base`."""

    statement: Statement
    text: str
    depth: int = 0
    base: str = ""
    entries: list[str] = field(factory=list)


class Expressions:
    """Those of one block. `skips` names its list of kept tensors."""

    def __init__(
        self, context: Context, wiring: Wiring, variables: Variables, formulas: Formulas
    ) -> None:
        self.context, self.wiring, self.block = context, wiring, wiring.block
        self.variables, self.formulas = variables, formulas
        statements = list(self.block.statements())
        self._forms = {s: common_form(context.program, list(s.nodes.values())) for s in statements}
        self._operands = {s: operands_of(s, context.signatures.get(s.first)) for s in statements}
        self._carried: dict[Use, Source] = {}
        self.skips = ""

    def copies_before(self, loop: Part) -> list[str]:
        """`h = x` before a loop saves it from choosing `x` in its first pass."""
        starts: dict[Source, Source] = {}
        for statement in loop.statements if len(loop.passes or ()) == len(self.block.runs) else ():
            for use in [Use(statement, operand.number) for operand in self._operands[statement]]:
                pair = self.wiring.carried(use, loop)
                if pair and not self._is_implicit(use) and starts.setdefault(*pair) == pair[1]:
                    self._carried[use] = pair[0]
        read = self.variables.read
        return [f"{read(later)} = {read(start)}" for later, start in starts.items()]

    def _start_length(self, statement: Statement) -> int:
        """About that of the names that its results are assigned to."""
        sources = [Source(statement, n) for n in range(len(statement.first.outputs))]
        length = sum(self.variables.length(self.wiring.variables[each]) + 2 for each in sources)
        return max(length + 1, len("return "))

    def line(self, statement: Statement, earlier: list[Line], room: int) -> Line:
        """Takes out of `earlier` the lines that it takes in."""
        room -= self._start_length(statement)
        form, operands = self._forms[statement], self._operands[statement]
        speller = Speller(self.context.roles, self.formulas, statement)
        uses = [Use(statement, operand.number) for operand in operands]
        if isinstance(form, Index):
            return self._indexed(uses[0], form, speller.index_entry(form), earlier, room)
        if isinstance(form, Operator):
            spelled = speller.operator(form)
        else:
            spelled = self._call(statement, speller, operands)
        variables = [self.lone_variable(use) for use in uses]
        lengths = {
            u: self.variables.length(v) if v else 20 for u, v in zip(uses, variables, strict=True)
        }
        room -= len(tidy(spelled(["h" * length for length in lengths.values()])))
        is_bare = spelled([""] * len(uses)).endswith("()")
        inner: dict[Use, Line] = {}
        for use in reversed(uses):
            if (line := self._last_line(use, earlier)) is None:
                continue
            is_source = not self._operands[line.statement]
            is_chain = self._is_implicit(use) and not (is_bare or is_source)
            growth = len(line.text) - lengths[use] + (2 if form else 0)
            if is_chain or growth > room or line.depth >= _DEEPEST:
                break
            inner[use], room = earlier.pop(), room - growth
        texts = [
            inner[use].text if use in inner else "" if self._is_implicit(use) else self.read(use)
            for use in uses
        ]
        depth = max([line.depth for line in inner.values()], default=0)
        return Line(statement, tidy(spelled(texts)), depth if form else depth + 1)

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

    def _indexed(self, use: Use, form: Index, entry: str, earlier: list[Line], room: int) -> Line:
        assert use.statement
        line, axis = self._last_line(use, earlier), form.axis
        if line and len(line.text) + len(entry) + 3 * abs(axis) < room:
            earlier.pop()
        else:
            line = Line(use.statement, self.read(use))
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
        return Line(use.statement, text, line.depth, base, entries if can_go_on else [])

    def lone_variable(self, use: Use) -> Source | None:
        choices = self.wiring.choices(use)
        return choices[0] if len(choices) == 1 and use not in self.wiring.from_list else None

    def _last_line(self, use: Use, earlier: list[Line]) -> Line | None:
        """The line before, if its result is only for this use."""
        variable = self.lone_variable(use)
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
        return self.lone_variable(use) in self.variables.marks

    def read(self, use: Use) -> str:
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
                return f"{self.skips}[{at}]"
            flag = self.formulas.text_of(is_given, Role("has_skip", Sort.FLAG))
            return f"{self.skips}[{at}] if ({flag}) else None"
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

    def returned(self, last: list[Line], width: int) -> list[str]:
        count = len(self.block.runs[0].outputs)
        if count == 1:
            return self.result(last, "return ", always=False)
        texts: list[str] = []
        room = width - len("return ") - 2 * count
        for use in [Use(None, number) for number in reversed(range(count))]:
            line = self._last_line(use, last)
            texts.insert(
                0, last.pop().text if line and len(line.text) < room else tidy(self.read(use))
            )
            room -= len(texts[0])
        return [f"return {', '.join(texts)}"]

    def result(self, last: list[Line], start: str, always: bool) -> list[str]:
        """Nothing where it is the current tensor, unless the last line is `always` to say so."""
        use = Use(None, 0)
        is_implicit = self._is_implicit(use)
        if self._last_line(use, last) and (always or not is_implicit):
            return [start + last.pop().text]
        is_implicit |= always and self._may_be_implicit(use) and self._is_read(use)
        return [] if is_implicit else [start + tidy(self.read(use))]
