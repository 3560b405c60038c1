"""Works out a block's tensor parameters and results, and the variable that each call reads.

The runs of a block, and the passes of a loop, may feed one statement from different sources. Those
sources share a variable where every run then still reads the right tensor. Otherwise the statement
chooses among variables, and a tensor of an earlier pass is kept in a list.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opspec.backend.importer.program import Program
from opspec.backend.importer.text.structure.blocks import Block, Part, Place, Statement
from opspec.backend.importer.text.structure.lists import LIST
from opspec.backend.importer.text.structure.outline import ABSENT, Node


class Source(NamedTuple):
    """A result of a statement or, with none, a parameter."""

    statement: Statement | None
    number: int


class Use(NamedTuple):
    """An operand of a statement or, with none, a result of the block."""

    statement: Statement | None
    number: int


class _Step(NamedTuple):
    place: Place
    reads: list[tuple[Use, int | None]]
    writes: list[tuple[Source, int | None]]


def count_readers(program: Program) -> Counter[int]:
    reads = [number for call in program.root.calls() for _, number in call.inputs]
    return Counter([*reads, *program.outputs.values()])


class Wiring:
    """Sets the `inputs` and `outputs` of the block's runs. Those of the root's are given."""

    def __init__(
        self, program: Program, block: Block, readers: Mapping[int, int], is_root: bool
    ) -> None:
        self.block, self._types = block, program.tensors
        self._slots: dict[tuple[Use, Place], int] = {}
        if not is_root:
            self._find_results(readers)
            self._find_parameters(program)
        self._connect()
        while not is_root and self._merge_results():
            self._connect()
        self.unset: set[Source] = set()  # the variables that may be read before they are assigned
        self._finish(is_root)

    def _connect(self) -> None:
        self._steps = {run: list(self._steps_of(run)) for run in self.block.runs}
        # `None` is the source of an optional input that is not given. An unneeded use has no entry.
        self.sources: defaultdict[Use, dict[Place, Source | None]] = defaultdict(dict)
        self.from_list: dict[Use, dict[Place, int]] = {}
        self.may_be_implicit: dict[Use, bool] = {}
        self._trace()
        self.kept = {s for use in self.from_list for s in self.sources[use].values() if s}
        self._number_kept()
        # Each variable goes by one of its sources.
        self.variables = {
            s: s for steps in self._steps.values() for e in steps for s, _ in e.writes
        }
        self._join_variables()

    def choices(self, use: Use) -> list[Source | None]:
        found = self.sources[use].values()
        return list(dict.fromkeys([source and self.variables[source] for source in found]))

    def kept_of(self, sources: list[Source]) -> list[Source]:
        """Those of a statement's results that go in the list, the oldest first."""

        def age(source: Source) -> int:
            return (source.statement and source.statement.first.outputs[source.number]) or 0

        return sorted([source for source in sources if source in self.kept], key=age)

    def carried(self, use: Use, loop: Part) -> tuple[Source, Source] | None:
        """Where a use reads what the pass before left in a variable: that, and the first pass's."""
        sources = self.sources[use]
        pairs = {(place.turn > 0, s and self.variables[s]) for place, s in sources.items()}
        later, start = dict(pairs).get(True), dict(pairs).get(False)
        if not (later and start and use.statement and len(pairs) == 2) or use in self.from_list:
            return None
        rest = loop.statements[loop.statements.index(use.statement) :]
        is_carried = all(
            source.statement in rest if own == later else source.statement not in loop.statements
            for source, own in self.variables.items()
            if own in (later, start)
        )
        is_set = start not in self.unset and len(sources) == len(use.statement.nodes)
        return (later, start) if is_carried and is_set and later != start else None

    def _find_parameters(self, program: Program) -> None:
        columns: defaultdict[tuple[Use, int], dict[Node, int]] = defaultdict(dict)
        ranks: dict[tuple[Use, Place], int] = {}
        firsts: dict[Node, int] = {}
        for run in self.block.runs:
            made = {number for call in run.calls for number in call.outputs}
            seen: defaultdict[Use, dict[int, int]] = defaultdict(dict)
            for statement, place in self.block.steps(run):
                for index, tensor in enumerate(statement.nodes[place].inputs):
                    if tensor is not None and tensor not in made:
                        use = Use(statement, index)
                        rank = ranks[use, place] = seen[use].setdefault(tensor, len(seen[use]))
                        columns[use, rank][run] = tensor
                        firsts.setdefault(run, tensor)
        slots: list[dict[Node, int]] = []
        numbers: dict[tuple[Use, int], int] = {}
        for key, column in columns.items():
            if set(column.values()) != {ABSENT}:
                fits = (n for n, slot in enumerate(slots) if _agree(slot, column, firsts))
                numbers[key] = next(fits, len(slots))
                if numbers[key] == len(slots):
                    slots.append({})
                slots[numbers[key]].update(column)
        order = _main_first(program, self.block.runs, slots)
        slots = [slots[number] for number in order]
        self._slots = {
            (use, place): order.index(numbers[use, rank])
            for (use, place), rank in ranks.items()
            if (use, rank) in numbers
        }
        for run in self.block.runs:
            run.inputs = [slot.get(run) for slot in slots]

    def _find_results(self, readers: Mapping[int, int]) -> None:
        """A layer's last result is its main one, and comes first, whichever statement makes it."""
        slots: defaultdict[object, dict[Node, int]] = defaultdict(dict)
        for run in self.block.runs:
            inside = Counter(number for call in run.calls for _, number in call.inputs)
            made = {number for call in run.calls for number in call.outputs}
            leaving: dict[int, tuple[Statement, int, int]] = {}
            for statement, place in self.block.steps(run):
                for index, tensor in enumerate(statement.nodes[place].outputs):
                    if tensor in made and readers.get(tensor, 0) > inside[tensor]:
                        leaving.setdefault(tensor, (statement, index, place.turn))
            last, _, turn = list(leaving.values())[-1]
            main = next(t for t, key in leaving.items() if (key[0], key[2]) == (last, turn))
            slots[None][run] = main
            for tensor, key in leaving.items():
                if tensor != main:
                    slots[key][run] = tensor
        columns = list(slots.values())
        if not any(not w.buffer for call in run.calls for w in call.weights.values()):
            columns.append(columns.pop(0))
        for run in self.block.runs:
            run.outputs = [column.get(run) for column in columns]

    def _merge_results(self) -> bool:
        """Make one of two results that are one variable, and that no run needs both of."""
        runs = self.block.runs
        for a, b in itertools.combinations(range(len(runs[0].outputs)), 2):
            is_apart = all(None in (run.outputs[a], run.outputs[b]) for run in runs)
            if is_apart and self.choices(Use(None, a)) == self.choices(Use(None, b)):
                for run in runs:
                    other = run.outputs.pop(b)
                    run.outputs[a] = run.outputs[a] if other is None else other
                return True
        return False

    def _steps_of(self, run: Node) -> Iterator[_Step]:
        start = Place(run, 0)
        yield _Step(start, [], [(Source(None, n), t) for n, t in enumerate(run.inputs)])
        for statement, place in self.block.steps(run):
            node = statement.nodes[place]
            reads = [(Use(statement, n), tensor) for n, tensor in enumerate(node.inputs)]
            yield _Step(
                place, reads, [(Source(statement, n), t) for n, t in enumerate(node.outputs)]
            )
        yield _Step(start, [(Use(None, n), t) for n, t in enumerate(run.outputs)], [])

    def _trace(self) -> None:
        for steps in self._steps.values():
            latest: dict[int | None, Source] = {}
            held: dict[Source, int | None] = {}
            current = None
            for place, reads, writes in steps:
                for use, tensor in reads:
                    kind = None if tensor is None else self._types.get(tensor)
                    is_current = tensor == current and kind is not None and kind.dtype != LIST
                    self.may_be_implicit[use] = self.may_be_implicit.get(use, True) and is_current
                    if tensor is None:
                        continue
                    source = None if tensor == ABSENT else latest[tensor]
                    if (use, place) in self._slots:
                        source = Source(None, self._slots[use, place])
                    self.sources[use][place] = source
                    if source and held[source] != tensor:
                        self.from_list[use] = {}
                for source, tensor in writes:
                    held[source] = tensor
                    latest.setdefault(tensor, source)
                    if source.statement:
                        latest[tensor] = source
                is_start = not writes or writes[0][0].statement is None
                current = writes[0][1] if writes and (is_start or len(writes) == 1) else None

    def _number_kept(self) -> None:
        """From the list's end, which suits any depth, unless the position is always the same."""
        from_end: defaultdict[Use, dict[Place, int]] = defaultdict(dict)
        for steps in self._steps.values() if self.kept else ():
            kept: list[int | None] = []
            for place, reads, writes in steps:
                for use, tensor in reads:
                    if use in self.from_list and self.sources[use].get(place):
                        self.from_list[use][place] = kept.index(tensor)
                        from_end[use][place] = kept.index(tensor) - len(kept)
                kept += [dict(writes)[source] for source in self.kept_of([s for s, _ in writes])]
        for use, positions in from_end.items():
            if len(set(self.from_list[use].values())) > 1:
                self.from_list[use] = positions

    def _join_variables(self) -> None:
        for use in [use for use in self.sources if use not in self.from_list]:
            for a, b in itertools.combinations(filter(None, self.choices(use)), 2):
                if {self._holds_lists(a), self._holds_lists(b)} != {(True,), (False,)}:
                    self._join(a, b)
        passed_on = {
            (source, before): None
            for steps in self._steps.values()
            for place, reads, writes in steps
            for (use, tensor), (source, result) in itertools.product(reads, writes)
            if tensor == result and (before := self.sources[use].get(place))
        }
        for a, b in passed_on:
            self._join(a, b)

    def tensors_of(self, source: Source) -> list[int]:
        nodes = source.statement.nodes.values() if source.statement else self.block.runs
        found = [(n.outputs if source.statement else n.inputs)[source.number] for n in nodes]
        return [tensor for tensor in found if tensor is not None and tensor != ABSENT]

    def _holds_lists(self, source: Source) -> tuple[bool, ...]:
        """A parameter may hold a list in only some runs."""
        return tuple({self._types[tensor].dtype == LIST for tensor in self.tensors_of(source)})

    def _join(self, a: Source, b: Source) -> None:
        before = self.variables
        a, b = before[a], before[b]
        self.variables = {source: a if own == b else own for source, own in before.items()}
        if a != b and not all(map(self._reads_right, self._steps.values())):
            self.variables = before

    def _reads_right(self, steps: list[_Step]) -> bool:
        held: dict[Source, int | None] = {}
        for place, reads, writes in steps:
            for use, tensor in reads:
                source = None if use in self.from_list else self.sources[use].get(place)
                if source and held[self.variables[source]] != tensor:
                    return False
            new = {self.variables[source]: tensor for source, tensor in writes}
            if len(new) < len(writes):
                return False
            held.update(new)
        return True

    def _finish(self, is_root: bool) -> None:
        """A result that a run does not need may pass on a tensor that the next one does."""
        choices = {use: self.choices(use) for use in self.may_be_implicit}
        for run, steps in self._steps.items():
            held: dict[Source, int | None] = {}
            for _, reads, writes in steps:
                for use, tensor in reads:
                    if use in self.from_list:
                        continue
                    own = [choice for choice in choices[use] if choice]
                    if tensor is None or len(choices[use]) > 2:
                        self.unset.update(choice for choice in own if choice not in held)
                    is_spare = tensor is None and use.statement is None and not is_root
                    if is_spare and len(choices[use]) == len(own) == 1:
                        passed = held.get(own[0])
                        run.outputs[use.number] = None if passed == ABSENT else passed
                held.update({self.variables[source]: tensor for source, tensor in writes})


def _main_first(program: Program, runs: list[Node], slots: list[dict[Node, int]]) -> list[int]:
    """An order of the parameters, with the first that has the main result's type in front."""

    def is_like_result(slot: dict[Node, int]) -> bool:
        pairs = [(slot.get(run, ABSENT), run.outputs[0] or 0) for run in runs]
        return all(program.tensors.get(a) == program.tensors.get(b) for a, b in pairs)

    numbers = range(len(slots))
    if not slots or all(program.tensors[n].rank > 2 for n in slots[0].values() if n != ABSENT):
        return list(numbers)
    main = next((number for number in numbers if is_like_result(slots[number])), 0)
    return sorted(numbers, key=lambda number: number != main)


def _agree(slot: dict[Node, int], column: dict[Node, int], firsts: dict[Node, int]) -> bool:
    shared = slot.keys() & column.keys()
    if shared:
        return all(slot[run] == column[run] for run in shared)
    return all(firsts[run] == tensor for run, tensor in (slot | column).items())
