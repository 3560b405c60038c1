"""Names the numbers that a reader may want to change, as the original does where it can."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable

from opspec.backend.importer.text.layout import literal, tidy
from opspec.backend.importer.text.names import ATTENTION, unused_name, variable_name
from opspec.backend.importer.text.values.axes import Kind
from opspec.backend.importer.text.values.roles import POSITION_WORDS, Role, Roles, Sort
from opspec.backend.importer.text.values.settings import Settings

_SMALL = 4  # a size up to this is too likely to be a multiple of another by chance
_LEAST_BASE = 1000
_MOST_TIMES = 8
_ANY_WIDTH = Role("width", Sort.WIDTH)


class Constants:
    """`taken` holds the names in use anywhere in the text, and gains those of the constants."""

    def __init__(self, roles: Roles, taken: set[str]) -> None:
        program = roles.program
        self.taken, self.settings = taken, Settings(program.settings)
        self.definitions: dict[str, str] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._ops = {call.op.name for call in program.root.calls()}
        self._lists: dict[str, tuple[object, ...]] = {}  # of widths, that the text has named
        counts = Counter(roles.widths)
        names = {n: name for n in counts if (name := self.settings.name_for(n, _ANY_WIDTH))}
        self._widths = names  # the setting, or else the new name, for each
        results = [axis for number in program.outputs.values() for axis in roles.axes[number]]
        self._results = {axis.size for axis in results if axis.kind is Kind.FEATURES}
        given = [axis for number in program.inputs.values() for axis in roles.axes[number]]
        self._given = {axis.size for axis in given if axis.kind is Kind.FEATURES}
        self._shared = {size for size in counts if counts[size] > 1}
        self._tables = roles.tables
        self._main = self._main_width(counts)
        self._heads: dict[int, str] = {}
        self._head_sizes: dict[int, str] = {}
        self._find_heads(roles)

    def _main_width(self, counts: Counter[int]) -> int:
        if best := self.settings.best(self._widths.values(), _ANY_WIDTH):
            return next(size for size, name in self._widths.items() if name == best)
        common = [size for size in counts if counts[size] > 1 and size > _SMALL]
        if not common or any(map(self._is_listed, counts)):
            return 0
        main = max(common, key=lambda n: (sum(m % n == 0 for m in counts), counts[n]))
        self._widths[main] = "width"
        return main

    def _find_heads(self, roles: Roles) -> None:
        # A layer that gives queries, keys and values at once may be split into heads first.
        splits = [
            (n, size // 3 if n * size == 3 * self._main and size % 3 == 0 else size)
            for n, size in roles.splits
        ]
        # The count for keys may be 1, or lie in a fused layer, and so be in no split of its own.
        for value in self.settings.values.values():
            if type(value) is int and value > 1 and (name := self.settings.part(value, True)):
                is_seen = any(count >= value for count, _ in splits) or roles.has_attention
                self._heads.update({value: name} if is_seen else {})
        counts, sizes = ({split[side] for split in splits} for side in (0, 1))
        if len(counts) == 1 and not self._heads and min(counts) > 1 and roles.has_attention:
            self._heads[min(counts)] = self.settings.part(min(counts), False) or "heads"
        for count, size in splits:
            is_known = count in self._heads or count * size == self._main
            name = self.settings.part(size, False)
            if size > 1 and size not in self._heads and (name or (is_known and len(sizes) == 1)):
                self._head_sizes[size] = name or "head_dim"
        for heads in self._heads if self._main and not self._head_sizes else ():
            name = self.settings.part(self._main / heads, False)
            if (name or self._main / heads in sizes) and self._main // heads not in self._heads:
                self._head_sizes[self._main // heads] = name or "head_dim"

    def text_of(self, value: object, role: Role) -> str:
        if isinstance(value, tuple) and role.is_list:
            return self._list(value, role)
        if isinstance(value, tuple):
            return f"[{', '.join(self.text_of(item, role) for item in value)}]"
        if self._may_have_sides(value, role) and (name := self.settings.of_side(value, role)):
            return self._define(name, str(value))
        if type(value) is int and role.sort is Sort.DEPTH and value:
            return self.setting(value, role) or self._depth(value, role)
        if (
            role.sort is Sort.EXTENT
            and role.may_be_heads
            and (found := self._with_heads(value, role))
        ):
            return found
        if not isinstance(value, int | float) or value in (0, 1, -1):
            return literal(value)
        if role.sort is Sort.ROTARY:
            return self._of_frequencies(value, role) or literal(value)
        if isinstance(value, int) and role.is_width:
            return (value > 0 and self._size(value, role)) or str(value)
        if isinstance(value, float) and role.sort is Sort.REAL:
            return (
                self.setting(value, role)
                or self._root(value, role)
                or _fraction(value)
                or literal(value)
            )
        if role.sort is Sort.EXTENT and isinstance(value, int) and value in self._tables:
            return self._rows(value, role)
        return self.setting(value, role) or str(value)

    def differs_by_side(self, value: object, role: Role, sides: set[str]) -> bool:
        """Whether one number is two settings, as the depths of an encoder and a decoder are."""
        may_differ = len(sides) > 1 and "" not in sides and self._may_have_sides(value, role)
        return may_differ and self.settings.tells_sides_apart(value, role, sides)

    def _may_have_sides(self, value: object, role: Role) -> bool:
        """Not the main width, which the sides must mostly share."""
        is_inner = role.is_width and value in self._widths.keys() - {self._main, *self._results}
        return type(value) is int and (is_inner or role.sort is Sort.DEPTH)

    def setting(self, value: object, role: Role) -> str | None:
        name = self.settings.name_for(value, role)
        if name in self._ops:  # which would read as `dropout(dropout)`
            name = f"{name}_{role.name}"
        return name and self._define(name, literal(value))

    def _depth(self, value: int, role: Role) -> str:
        """Only the first has the plain name, unless a block is given it."""
        is_first = role.name not in self.taken or (role.name, str(value)) in self._names
        return self._define(role.name if is_first else f"{role.subject}_depth", str(value))

    def _of_frequencies(self, value: float, role: Role) -> str | None:
        """Their base, or the number of features that turn, which is a head's or a part of that."""
        if value >= _LEAST_BASE:
            return self._define("rope_theta", literal(value))
        size = 1 / value if 0 < value < 1 else value
        for head in self._head_sizes if size == int(size) > 2 and role.name != "step" else ():
            if ratio := ratio_of([int(size)], [head]):
                text = ratio.format(self._head_size(head))
                return text if size == value else f"1 / ({text})"
        return None

    def _with_heads(self, value: object, role: Role) -> str | None:
        """Where heads are joined to the batch, as in `4 * B`, or taken from it again."""
        for heads in self._heads:
            product = re.compile(rf"{heads} \* (\w+)")
            if found := product.fullmatch(str(value)):
                return f"{self._count(heads)} * {found[1]}"
            is_joined = any(product.fullmatch(str(size)) for size in role.beside)
            if value == heads and (is_joined or ATTENTION.search(role.around)):
                return self._count(heads)
        return None

    def is_head_size(self, value: object) -> bool:
        return value in self._head_sizes

    def lines(self) -> list[str]:
        """In the order of the original's settings, with those that are computed after the rest."""
        order = {name: rank for rank, name in enumerate(self.settings.values)}

        def rank(name: str) -> tuple[bool, int]:
            return self.definitions[name][0].isalpha(), order.get(name, len(order))

        return [
            f"{name} = {tidy(self.definitions[name])}"
            for name in sorted(self.definitions, key=rank)
        ]

    def name_of(self, size: object) -> str | None:
        """That of a width which the text already has, for an input's features."""
        if not isinstance(size, int) or size <= _SMALL or size not in self._widths:
            return None
        return self._names.get((self._widths[size], str(size)))

    def _define(self, name: str, text: str) -> str:
        if (name, text) not in self._names:
            new = self._names[name, text] = unused_name(variable_name(name, "size"), self.taken)
            self.taken.add(new)
            self.definitions[new] = text
        return self._names[name, text]

    def _list(self, values: tuple[object, ...], role: Role) -> str:
        if role.sort is Sort.SIZE and (heads := self.settings.part(values, True)):
            return self._define(heads, literal(values))
        # Two lists of the same formulas are the sizes of the same stages.
        is_sizes = role.sort is Sort.EXTENT and not all(isinstance(n, int) for n in values)
        alike = [name for name, text in self._names if is_sizes and text == literal(values)]
        name = self.setting(values, role) or self._define(
            [*alike, role.name][0], self._multiples(values, role) or literal(values)
        )
        self._lists.update({name: values} if role.is_width else {})
        return name

    def _multiples(self, values: tuple[object, ...], role: Role) -> str | None:
        """Widths that grow from a setting, as those of stages do."""
        sizes = [size for size in values if isinstance(size, int) and size > _SMALL]
        if role.sort is not Sort.WIDTH or len(sizes) < max(len(values), 2):
            return None
        name = self.settings.name_for(sizes[0], _ANY_WIDTH)
        if not name or any(size % sizes[0] for size in sizes):
            return None
        base = self._define(name, str(sizes[0]))
        return (
            f"[{', '.join(f'{n // sizes[0]} * {base}' if n > sizes[0] else base for n in sizes)}]"
        )

    def from_list(self, values: tuple[object, ...], role: Role, i: str) -> tuple[str, str] | None:
        """Each pass's value in terms of a list that has a name, and the number of passes."""
        lists = self.settings.lists(role) | (self._lists if role.is_width else {})
        for name, own in lists.items() if values not in lists.values() else ():
            fewer = len(own) - len(values)
            for skipped, is_reversed in itertools.product(range(fewer + 1)[:2], (False, True)):
                part = (own[::-1] if is_reversed else own)[skipped:][: len(values)]
                ratio = ratio_of(values, part) if role.is_width and not fewer else None
                if fewer <= 1 and (ratio or part == values):
                    name = name if name in self._lists else self._define(name, literal(own))
                    at = f"{-1 - skipped} - {i}" if is_reversed else f"{i} + 1" if skipped else i
                    count = f"len({name}) - 1" if fewer else f"len({name})"
                    return (ratio or "{}").format(f"{name}[{at}]"), count
        return None

    def _width(self, size: int) -> str:
        return self._define(self._widths[size], str(size))

    def _count(self, heads: int) -> str:
        return self._define(self._heads[heads], str(heads))

    def _head_size(self, size: int) -> str:
        heads = self._main // size
        is_share = heads in self._heads and heads * size == self._main
        text = f"{self._width(self._main)} // {self._count(heads)}" if is_share else str(size)
        return self._define(self._head_sizes[size], text)

    def _rows(self, value: int, role: Role) -> str:
        is_of_positions = role.sort is Sort.EXTENT or role.words & POSITION_WORDS
        name = "max_positions" if is_of_positions else role.name
        return self.setting(value, role) or self._define(name, str(value))

    def _result_width(self, value: int) -> str | None:
        """A head's, where other layers happen to be as wide."""
        if value not in self._shared or value in self._given:
            return None
        is_named = self.settings.name_for(value, _ANY_WIDTH) or self._is_listed(value)
        name = self.settings.of_result(value) or (None if is_named else "out_features")
        return name and self._define(name, str(value))

    def _size(self, value: int, role: Role) -> str | None:
        if role.is_rows and (
            role.words & POSITION_WORDS or value not in self._results - self._shared
        ):
            return self._rows(value, role)
        if role.sort is Sort.WIDTH and role.is_last and (name := self._result_width(value)):
            return name
        if role.sort is Sort.COUNT and (name := self.settings.name_for(value, role)):
            return self._define(name, str(value))
        if role.sort is Sort.SIZE and (found := self._part(value, role)):
            return found
        is_foreign = ATTENTION.search(role.around) and self.settings.inner(value)
        if is_foreign and value != self._main and (found := self._derived(value, role)):
            return found
        is_sure = role.sort is Sort.WIDTH or value > _SMALL
        if value in self._widths and (is_sure or "expert" in self._widths[value]):
            return self._width(value)
        if role.sort is Sort.SIZE and is_sure and (name := self.setting(value, role)):
            return name
        is_result = role.sort is Sort.WIDTH and value in self._results
        if (not is_result or self._is_listed(value)) and (
            found := self._derived(value, role) or self._part(value, role)
        ):
            return found
        if role.sort is Sort.SIZE:
            return None
        if role.sort is Sort.COUNT and value in self._results:
            self._widths[value] = "vocab_size"  # a table's rows, and a score for each
            return self._width(value)
        if role.sort is Sort.COUNT:
            return self._define(role.name, str(value))
        self._widths[value] = "out_features" if is_result else f"{role.subject}_width"
        return self._width(value)

    def _is_listed(self, size: int) -> bool:
        lists = self.settings.lists(_ANY_WIDTH).values()
        return size > _SMALL and any(size in sizes for sizes in lists)

    def _part(self, value: int, role: Role) -> str | None:
        """Heads or their size, or what follows from those: the heads to a key, half a head."""
        if not role.may_be_heads:
            return None
        for many, few in itertools.permutations(self._heads, 2):
            if many == few * value and few in role.beside and many not in role.beside:
                return f"{self._count(many)} // {self._count(few)}"
        if 2 * value in self._head_sizes and "freq" in role.words:
            return f"{self._head_size(2 * value)} // 2"
        if value in self._heads:
            return self._count(value)
        return self._head_size(value) if value in self._head_sizes else None

    def _derived(self, value: int, role: Role) -> str | None:
        if value <= _SMALL:
            return None
        for name, own in self.settings.lists(role).items():
            if value in own:
                at = -1 if value == own[-1] != own[0] else own.index(value)
                return f"{self._define(name, literal(own))}[{at}]"
        for heads, size in itertools.product(self._heads, self._head_sizes):
            if value == heads * size:
                return f"{self._count(heads)} * {self._head_size(size)}"
        # Queries and keys, or those and values, from one layer.
        for many, few, size in itertools.product(self._heads, self._heads, self._head_sizes):
            times = (value / size - many) / few
            if many > few and times in (1, 2) and role.may_be_heads:
                shared = f"{'2 * ' if times == 2 else ''}{self._count(few)}"
                return f"({self._count(many)} + {shared}) * {self._head_size(size)}"
        named = [size for size, name in self._widths.items() if name in self.settings.values]
        for name, own in self.settings.lists(role).items():
            first = own[0] if isinstance(own[0], int) and not self._main else 0
            if first and value % first == 0 and value // first <= _MOST_TIMES:
                return f"{value // first} * {self._define(name, literal(own))}[0]"
        # Twice an inner width is a gated layer's, but thrice the main one is attention's.
        if not role.may_be_heads and value % 2 == 0 and (half := self.settings.inner(value // 2)):
            return f"2 * {self._define(half, str(value // 2))}"
        for base in [size for size in (self._main, *named) if size > _SMALL]:
            if value % base == 0 and value // base <= _MOST_TIMES:
                return f"{value // base} * {self._width(base)}"
        for size in (
            self._head_sizes
            if self._main and role.may_be_heads and role.sort is not Sort.COUNT
            else ()
        ):
            if ratio := ratio_of([value], [size]):
                return ratio.format(self._head_size(size))
        return None

    def _root(self, value: float, role: Role) -> str | None:
        is_attending = bool(ATTENTION.search(role.around))
        mains = [self._main] if self._main and (is_attending or self._main in role.beside) else []
        for size in [*self._head_sizes, *mains]:
            root, is_head = math.sqrt(size), size in self._head_sizes
            forms = {size**-0.5: "{} ** -0.5", 1 / root: "1 / sqrt({})", root: "sqrt({})"}
            if value in forms and size > _SMALL:
                return forms[value].format(self._head_size(size) if is_head else self._width(size))
        return None


def _fraction(value: float) -> str | None:
    if isinstance(value, float) and math.isfinite(inverse := 1 / value):
        text = f"{round(inverse, 4):.15g}"
        if float(text) and 1 / float(text) == value and len(text) + 3 < len(repr(value)):
            return f"1 / {text}"
    return None


def ratio_of(values: Iterable[object], bases: Iterable[object]) -> str | None:
    """A format that makes each value of its base, where one small factor does."""
    pairs = list(zip(values, bases, strict=True))
    sizes = [(a, b) for a, b in pairs if type(a) is int and type(b) is int and a > 0 < b]
    if not sizes or len(sizes) < len(pairs):
        return None
    first, base = sizes[0]
    if first % base == 0 and all(a == first // base * b for a, b in sizes) and first // base <= 16:
        return f"{first // base} * {{}}" if first != base else "{}"
    if (
        base % first == 0
        and all(a * (base // first) == b for a, b in sizes)
        and base // first <= 16
    ):
        return f"{{}} // {base // first}"
    return None
