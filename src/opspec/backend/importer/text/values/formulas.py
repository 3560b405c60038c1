"""Writes what differs between runs as parameters, and between passes as formulas in `i`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from attrs import define, evolve

from opspec.backend.importer.text.layout import literal
from opspec.backend.importer.text.structure.blocks import Place
from opspec.backend.importer.text.structure.outline import Node
from opspec.backend.importer.text.values.arguments import is_same
from opspec.backend.importer.text.values.constants import Constants, ratio_of
from opspec.backend.importer.text.values.roles import Role, Sort
from opspec.backend.importer.text.values.settings import side_of

# A value at each place where it matters.
Column = Mapping[Place, object]
_ByRun = Mapping[Node, Any]
_LAST = "_the_last_pass_here_"  # stands for that number until its body is written


@define(eq=False)
class Parameter:
    name: str
    role: Role
    values: dict[Node, Any]
    default: str | None = None


class Formulas:
    """Those of one block. `new_name` gives a name that is free in it."""

    def __init__(
        self, runs: list[Node], constants: Constants, new_name: Callable[[Role], str], index: str
    ) -> None:
        self.runs, self.constants, self.new_name, self.index = runs, constants, new_name, index
        self.parameters: list[Parameter] = []
        self._passes: Mapping[Node, int] = {}
        self._lists: list[tuple[str, Role, _ByRun]] = []
        self._reads_index = False
        self._count = ""  # of the loop's passes, where a list tells it

    def start_loop(self, passes: Mapping[Node, int]) -> None:
        self._passes, self._lists, self._reads_index, self._count = passes, [], False, ""

    def end_loop(self, body: list[str], role: Role) -> list[str]:
        """The loop's head, and then its body."""
        passes, self._passes = self._passes, {}
        if self._count and len(passes) == len(self.runs):
            count = self._count
        else:
            count = self._by_run({run: passes.get(run, 0) for run in self.runs}, role)
        head = f"for {self.index if self._reads_index else '_'} in range({count}):"
        last = count.replace(" - 1", " - 2") if count.endswith(" - 1") else f"{count} - 1"
        return [head, *[line.replace(_LAST, last) for line in body]]

    def text_of(self, column: Column, role: Role) -> str:
        rows: defaultdict[Node, dict[int, Any]] = defaultdict(dict)
        for (run, turn), value in column.items():
            rows[run][turn] = value
        if all(_is_constant(row) for row in rows.values()):
            return self._by_run({run: _first(row) for run, row in rows.items()}, role)
        if (items := _items(column)) and not role.is_list and role.sort is not Sort.EXTENT:
            return f"[{', '.join(self.text_of(item, role) for item in items)}]"
        self._reads_index = True
        is_short = max(self._passes.values()) <= 3
        found = self._from_lists(rows, role)
        if not (role.is_size or role.sort is Sort.DEPTH) or not (is_short or self._lists):
            found = found or self._choice(rows, role)
        return found or self._progression(rows, role) or self._listed(rows, role)

    def offer(self, column: Column, role: Role) -> None:
        """Make a parameter of a column now, if it will be one."""
        values = {place.run: value for place, value in column.items()}
        is_by_run = all(values[place.run] == value for place, value in column.items())
        if is_by_run and len(values) == len(self.runs) and not _is_constant(values):
            self._by_run(values, role)

    def _by_run(self, values: _ByRun, role: Role) -> str:
        sides = {side_of(*run.origin) for run in values}
        if _is_constant(values) and not self.constants.differs_by_side(_first(values), role, sides):
            side = (min(sides) or role.side) if len(sides) == 1 else ""
            return self.constants.text_of(_first(values), evolve(role, side=side))
        for parameter in self.parameters:
            if found := _in_terms_of(parameter, values, role):
                return found
        for parameter in self.parameters:
            if _extends(parameter, values, role):
                parameter.values.update(values)
                return parameter.name
        if role.is_detail and (found := self._by_flag(values, role)):
            return found
        items = None if role.is_list else _items(values)
        if items and any(map(_is_constant, items)):
            return f"[{', '.join(self._by_run(item, role) for item in items)}]"
        self.parameters.append(Parameter(self.new_name(role), role, dict(values)))
        return self.parameters[-1].name

    def _by_flag(self, values: _ByRun, role: Role) -> str | None:
        for flag in self.parameters:
            if flag.role.sort is Sort.FLAG and values.keys() <= flag.values.keys():
                yes, no = (
                    {r: v for r, v in values.items() if flag.values[r] is on}
                    for on in (True, False)
                )
                if _is_constant(yes) and _is_constant(no) and len(yes) + len(no) == len(values):
                    first, second = self._by_run(yes, role), self._by_run(no, role)
                    return f"({first}) if {flag.name} else ({second})"
        return None

    def _tests(self) -> Iterator[tuple[str, str, Callable[[int, int], bool]]]:
        """Each with its opposite, and a function of the pass and of their number."""
        i, most = self.index, max(self._passes.values())
        yield f"{i} == 0", f"{i} > 0", lambda turn, _: turn == 0
        yield f"{i} == {_LAST}", f"{i} < {_LAST}", lambda turn, n: turn == n - 1
        yield f"{i} % 2 == 0", f"{i} % 2 == 1", lambda turn, _: turn % 2 == 0
        for k in range(3, min(most, 17)):
            for r in (k - 1, *range(k - 1)) if most >= 2 * k else ():
                yield f"{i} % {k} == {r}", f"{i} % {k} != {r}", _has_remainder(k, r)
        for k in range(2, min(most - 1, 65)):
            yield f"{i} < {k}", f"{i} >= {k}", _is_below(k)

    def _choice(self, rows: Mapping[Node, dict[int, Any]], role: Role) -> str | None:
        for test, opposite, holds in self._tests():
            sides: tuple[dict[Node, Any], dict[Node, Any]] = {}, {}
            if all(
                is_same(sides[holds(turn, self._passes[run])].setdefault(run, value), value)
                for run, row in rows.items()
                for turn, value in row.items()
            ):
                # Two parameters, or a test that few values bear out, say less than a list.
                is_borne_out = test == f"{self.index} == 0" or sum(map(len, rows.values())) > 2
                if any(map(_is_constant, sides)) and (is_borne_out or role.sort is Sort.FLAG):
                    return self._either(test, opposite, sides[True], sides[False], role)
        return None

    def _either(self, test: str, opposite: str, yes: _ByRun, no: _ByRun, role: Role) -> str:
        for own, side, other in ((test, yes, no), (opposite, no, yes)):
            if role.sort is Sort.FLAG and not any(other.values()):
                flag = self._by_run(side, role)
                return own if flag == "True" else f"({flag}) and {own}"
        return f"({self._by_run(yes, role)}) if {test} else ({self._by_run(no, role)})"

    def _progression(self, rows: Mapping[Node, dict[int, Any]], role: Role) -> str | None:
        longest = max(rows.values(), key=len)
        if len(longest) < 3 or role.sort is Sort.DEPTH or not {0, 1} <= longest.keys():
            return None
        if any(type(v) is not int or 0 not in row for row in rows.values() for v in row.values()):
            return None
        starts = {run: row[0] for run, row in rows.items()}
        entries = [(row[0], turn, value) for row in rows.values() for turn, value in row.items()]
        step, i = longest[1] - longest[0], self.index
        if not role.is_size and all(value == start + step * n for start, n, value in entries):
            start, change = (
                self._by_run(starts, role),
                i if abs(step) == 1 else f"{abs(step)} * {i}",
            )
            return change if start == "0" and step > 0 else f"({start}) {'+-'[step < 0]} {change}"
        if role.sort is not Sort.WIDTH and all(v == start * 2**n for start, n, v in entries):
            start = self._by_run(starts, role)
            return f"2 ** {i}" if start == "1" else f"({start}) * 2 ** {i}"
        return None

    def _from_lists(self, rows: Mapping[Node, dict[int, Any]], role: Role) -> str | None:
        values = [value for row in rows.values() for value in row.values()]
        for name, own, lists in self._lists:
            items = [lists[run][turn] for run, row in rows.items() for turn in row]
            if found := _related(f"{name}[{self.index}]", items, own, values, role):
                return found
        return None

    def _listed(self, rows: Mapping[Node, dict[int, Any]], role: Role) -> str:
        spare = _first(_first(rows))
        lists = {
            run: tuple([rows.get(run, {}).get(turn, spare) for turn in range(count)])
            for run, count in self._passes.items()
        }
        is_one = _is_constant(lists)
        if is_one and (found := self.constants.from_list(_first(lists), role, self.index)):
            self._count = self._count or found[1]
            return found[0]
        name = self._by_run(lists, role.as_list())
        self._lists.append((name, role, lists))
        self._count = self._count or f"len({name})"
        return f"({name})[{self.index}]"

    def choose_defaults(self, needs_first: bool) -> None:
        """The commonest value, for what is not a size. A block with no tensor `needs_first`."""
        for parameter in self.parameters[1:] if needs_first else self.parameters:
            role = parameter.role
            (text, count), *others = Counter(map(literal, parameter.values.values())).most_common()
            is_plain = text in ("None", "False", "True", "0", "1", "0.0", "1.0", "{}")
            is_usual = is_plain or (text.isdigit() and all(count > n + 1 for _, n in others))
            is_needed = role.is_list or role.sort is Sort.DEPTH or (role.is_size and not is_plain)
            if is_usual and not is_needed:
                parameter.default = text


def _has_remainder(divisor: int, remainder: int) -> Callable[[int, int], bool]:
    return lambda turn, _: turn % divisor == remainder


def _is_below(limit: int) -> Callable[[int, int], bool]:
    return lambda turn, _: turn < limit


def _first(values: Mapping[Any, Any]) -> Any:
    return next(iter(values.values()))


def _is_constant(values: Mapping[Any, object]) -> bool:
    return len(set(map(repr, values.values()))) == 1


def _items(values: Mapping[Any, Any]) -> list[dict[Any, Any]] | None:
    """The values of each position, where all are tuples of one length."""
    lengths = {len(value) if isinstance(value, tuple) else 0 for value in values.values()}
    if len(lengths) > 1:
        return None
    return [{key: value[n] for key, value in values.items()} for n in range(lengths.pop())]


def _in_terms_of(parameter: Parameter, values: _ByRun, role: Role) -> str | None:
    if not values.keys() <= parameter.values.keys() or parameter.role.is_list != role.is_list:
        return None
    own = [parameter.values[run] for run in values]
    found = _related(parameter.name, own, parameter.role, list(values.values()), role)
    # The formula is also computed in the runs that have no use for it.
    is_numeric = all(isinstance(value, int) for value in parameter.values.values())
    return found if is_numeric or found == parameter.name else None


def _extends(parameter: Parameter, values: _ByRun, role: Role) -> bool:
    """Whether it has these values wherever it has any, and so may as well have them all."""
    own = parameter.values
    if (
        parameter.role.sort is not role.sort
        or role.sort is Sort.OTHER
        or not own.keys() <= values.keys()
    ):
        return False
    is_alike = len({type(value) for value in values.values()}) == 1 and role.sort is not Sort.FLAG
    return is_alike and all(is_same(value, values[run]) for run, value in own.items())


def _related(name: str, own: list[Any], its: Role, values: list[Any], role: Role) -> str | None:
    """A formula that gives `values` where `name` has `own`."""
    if its.is_size and role.is_size and its.is_width == role.is_width:
        ratio = "{}" if is_same(own, values) else ratio_of(values, own)
        return ratio and ratio.format(name)
    if its.sort is not role.sort:
        return None
    # That two flags agree in a few runs is mostly chance, unless they are for one thing.
    if role.sort is Sort.FLAG and its.name != role.name and (its.subject or role.subject):
        return None
    if is_same(own, values) and (its.name == role.name or role.sort is not Sort.OTHER):
        return name
    if role.sort is Sort.FLAG and is_same([not flag for flag in own], values):
        return f"not {name}"
    if role.sort is Sort.WINDOW and all(type(n) is int for n in own):
        return f"{name} // 2" if is_same([n // 2 for n in own], values) else None
    return None


def for_layer(parameter: Parameter, subject: str, words: frozenset[str]) -> Role:
    """A parameter's role, as the block that gives it a value sees it."""
    role = parameter.role
    return evolve(
        role,
        name=parameter.name,
        is_detail=False,
        subject=subject or role.subject,
        words=role.words | words,
        side=side_of(subject),
    )
