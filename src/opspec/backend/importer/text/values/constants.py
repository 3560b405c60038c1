"""Names the numbers that a reader may want to change, as the original does where it can."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from opspec.backend.importer.program import Program
from opspec.backend.importer.text.layout import literal
from opspec.backend.importer.text.names import unused_name, variable_name, words_of
from opspec.backend.importer.text.structure.outline import Node
from opspec.backend.importer.text.values.roles import Role, Sort, role_of

# What a setting's name tells of it. Where several have one value, an earlier word wins.
_SIZE_WORDS = """hidden model embd embed width channel head intermediate ff ffn inner mlp dim kv
feature vocab label classe expert group rank unit position embedding bucket patch window size"""
_NOT_SIZE_WORDS = "id idx index beam chunk batch depth ratio stride kernel"
_DEPTH_WORDS = "layer depth block stage"
_WINDOW_WORDS = "patch kernel stride dilation"
_VAGUE_WORDS = "num n size out in"
_SMALL = 4  # a size up to this is too likely to be a multiple of another by chance
_RANKS = {word: rank for rank, word in enumerate(_SIZE_WORDS.split())}


class Constants:
    """`taken` holds the names in use anywhere in the text, and gains those of the constants."""

    def __init__(self, program: Program, root: Node, taken: set[str]) -> None:
        self.taken = taken
        self.definitions: dict[str, str] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._settings = {k: v for k, v in program.settings.items() if type(v) is not bool}
        self._words = {name: words_of(name) for name in self._settings}
        self._sizes: dict[int, str] = {}  # the setting, or else the new name, for each size
        for name in sorted(filter(self._is_size, self._settings), key=self._rank):
            if type(value := self._settings[name]) is int and value > 1:
                self._sizes.setdefault(value, name)
        widths = Counter(_widths(program, root))
        self._widths = [value for value, _ in widths.most_common()]
        self._last_sizes = {
            shape[-1] for n in program.outputs.values() if (shape := program.tensors[n].shape)
        }
        self._main = next((n for n in self._sizes if n in widths), None)
        if self._main is None and widths and max(widths.values()) > 1:
            common = [n for n in widths if widths[n] > 1 and n > _SMALL] or self._widths
            self._main = max(common, key=lambda n: (sum(m % n == 0 for m in widths), widths[n]))
            self._sizes[self._main] = "width"
        self._sizes_seen = {n for t in program.tensors.values() for n in t.shape or ()}
        self._heads = {
            value: name
            for value, name in self._sizes.items()
            if "head" in words_of(name) and not words_of(name) & {"dim", "size", "channel"}
        }
        self._head_size = self._find_head_size()

    def text_of(self, value: object, role: Role) -> str:
        if isinstance(value, tuple) and role.is_list:
            return self._list(value, role)
        if isinstance(value, tuple):
            return f"[{', '.join(self.text_of(item, role) for item in value)}]"
        found = None
        if type(value) is int and role.sort is Sort.DEPTH:
            found = self._depth(value, role)
        elif type(value) is int and value > 1 and role.is_size:
            found = self._size(value, role)
        elif type(value) is int and value > 1 and role.sort is Sort.WINDOW:
            found = self._related(value, role, _WINDOW_WORDS)
        elif isinstance(value, int | float) and role.sort is Sort.REAL and value not in (0, 1, -1):
            found = self._related(value, role) or self._root_of(value) or _fraction(value)
        return found or literal(value)

    def lines(self) -> list[str]:
        """In the order of the original's settings, with those that are computed after the rest."""
        order = {name: rank for rank, name in enumerate(self._settings)}
        ranked = sorted(
            self.definitions.items(),
            key=lambda pair: (
                "//" in pair[1] and pair[1][0] != "[",
                order.get(pair[0], len(order)),
            ),
        )
        return [f"{name} = {text}" for name, text in ranked]

    def name_of(self, size: object) -> str | None:
        """That of a width which the text already has as a plain number."""
        if not isinstance(size, int) or size not in self._widths or size not in self._sizes:
            return None
        return self._names.get((self._sizes[size], str(size)))

    def _define(self, name: str, text: str) -> str:
        if (name, text) not in self._names:
            new = self._names[name, text] = unused_name(variable_name(name, "size"), self.taken)
            self.taken.add(new)
            self.definitions[new] = text
        return self._names[name, text]

    def _is_size(self, setting: str) -> bool:
        words = self._words[setting]
        is_count = not words.isdisjoint(_DEPTH_WORDS.split()) and words.isdisjoint(
            ["size", "dim", "channel"]
        )
        return (
            bool(words & _RANKS.keys())
            and not is_count
            and words.isdisjoint(_NOT_SIZE_WORDS.split())
        )

    def _rank(self, setting: str) -> int:
        return min(_RANKS.get(word, len(_RANKS)) for word in self._words[setting] or [""])

    def _best(self, names: Iterable[str], role: Role) -> tuple[int, str | None]:
        """The setting that shares most words with a role, and how many. `pdrop` is like `drop`."""

        def shared(name: str) -> int:
            own = self._words[name].difference(_VAGUE_WORDS.split())
            return sum(any(_are_alike(word, other) for other in role.words) for word in own)

        return max([(shared(name), name) for name in names], key=lambda p: p[0], default=(0, None))

    def _with_value(self, value: object) -> list[str]:
        return [name for name, own in self._settings.items() if own == value]

    def _related(self, value: float, role: Role, needed: str = "") -> str | None:
        names = self._with_value(value)
        if needed:
            names = [name for name in names if self._words[name] & role.words & set(needed.split())]
        score, name = self._best(names, role)
        return self._define(name, literal(value)) if score and name else None

    def _depth(self, value: int, role: Role) -> str:
        names = [n for n in self._with_value(value) if self._words[n] & set(_DEPTH_WORDS.split())]
        names = [name for name in names if not self._is_size(name)]
        sides = {"encoder", "decoder"}
        names = [n for n in names if self._words[n] & sides <= role.words]
        return self._define(self._best(names, role)[1] or role.name, str(value))

    def _list(self, values: tuple[object, ...], role: Role) -> str:
        names = [n for n in self._with_value(values) if self._is_size(n) == role.is_size]
        if name := self._best(names, role)[1]:
            return self._define(name, literal(values))
        for name, own in self._settings.items() if role.is_size else ():
            if isinstance(own, tuple) and self._is_size(name):
                for cut, part in (("1:", own[1:]), (":-1", own[:-1]), ("::-1", own[::-1])):
                    if part == values:
                        return f"{self._define(name, literal(own))}[{cut}]"
                if len(own) == len(values) and (ratio := ratio_of(values, own)):
                    return f"[{ratio.format('n')} for n in {self._define(name, literal(own))}]"
        return self._define(role.name, literal(values))

    def _find_head_size(self) -> tuple[int, int] | None:
        """The size of a head, where the heads divide the main width, and their number."""
        for heads in self._heads if self._main else ():
            assert self._main
            size, rest = divmod(self._main, heads)
            name = self._sizes.get(size, "")
            is_free = not name or bool(words_of(name) & {"head", "kv"}) or size not in self._widths
            if not rest and size in self._sizes_seen and is_free and size not in self._heads:
                self._sizes[size] = name if words_of(name) & {"head", "kv"} else "head_dim"
                return size, heads
        return None

    def _named_size(self, value: int) -> str:
        text = str(value)
        if self._main and self._head_size and value == self._head_size[0]:
            text = f"{self._named_size(self._main)} // {self._named_size(self._head_size[1])}"
        return self._define(self._sizes[value], text)

    def _size(self, value: int, role: Role) -> str | None:
        if role.sort is Sort.WIDTH and value not in self._sizes_seen:
            # No tensor has it, as with a table's rows, so its value need not have one name.
            name = self._best(filter(self._is_size, self._with_value(value)), role)[1]
            if name and name != self._sizes.get(value):
                return self._define(name, str(value))
        if value in self._sizes:
            return self._named_size(value)
        for name, own in self._settings.items():
            if isinstance(own, tuple) and value in own and self._is_size(name):
                at = -1 if value == own[-1] != own[0] else own.index(value)
                return f"{self._define(name, literal(own))}[{at}]"
        is_result = role.sort is Sort.WIDTH and value in self._last_sizes
        if value > _SMALL and not is_result and (found := self._derived(value)):
            return found
        if role.sort is Sort.WIDTH:
            is_seen = value in self._sizes_seen
            name = f"{role.subject}_{'width' if is_seen else 'size'}"
            self._sizes[value] = "out_features" if is_result else name
            return self._named_size(value)
        return None

    def _derived(self, value: int) -> str | None:
        per_head = [n for n, name in self._sizes.items() if words_of(name) & {"head", "kv"}]
        per_head = [n for n in per_head if n not in self._heads]
        for heads in self._heads:
            if value % heads == 0 and value // heads in per_head:
                return f"{self._named_size(heads)} * {self._named_size(value // heads)}"
        bases = [self._main or 0, *[n for n in self._sizes if n in self._widths and n > _SMALL]]
        for base in filter(None, bases if self._settings else bases[:1]):
            if value % base == 0 and value // base <= 8:
                return f"{value // base} * {self._named_size(base)}"
        for base in per_head:
            if ratio := ratio_of((value,), (base,)):
                return ratio.format(self._named_size(base))
        return None

    def _root_of(self, value: float) -> str | None:
        for size, name in self._sizes.items():
            if (
                size > _SMALL
                and size not in self._heads
                and (size == self._main or words_of(name) & {"head", "kv"})
            ):
                root = math.sqrt(size)
                forms = {size**-0.5: "{} ** -0.5", 1 / root: "1 / sqrt({})", root: "sqrt({})"}
                if value in forms and (value < 1 or size == self._main):
                    return forms[value].format(self._named_size(size))
        return None


def _widths(program: Program, root: Node) -> Iterator[int]:
    for node in root.walk():
        for name, value in node.args.items() if node.has_weights else ():
            if type(value) is int and role_of(program, node, name, "").sort is Sort.WIDTH:
                yield value


def _are_alike(a: str, b: str) -> bool:
    short, long = sorted([a, b], key=len)
    return a == b or (len(short) > 2 and short in long) or ("drop" in a and "drop" in b)


def _fraction(value: float) -> str | None:
    if isinstance(value, float) and math.isfinite(inverse := 1 / value):
        inverse = round(inverse, 4)
        if inverse and 1 / inverse == value and len(repr(inverse)) + 6 < len(repr(value)):
            return f"1 / {int(inverse) if inverse.is_integer() else inverse}"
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
