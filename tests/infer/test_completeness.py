"""The solver's verdict on random networks, against brute force and real tensors.

The oracle below knows each op's shapes by hand and shares nothing with the specs. Its rules are
themselves checked against torch whenever a network has one solution.
"""

import itertools
import math
import random
import re
from collections import Counter

import pytest
import torch

import opspec


class Inferred(int):
    """A hidden size, or one that is computed from any."""


for method in ("add", "radd", "sub", "rsub", "mul", "rmul", "floordiv"):
    plain = getattr(int, f"__{method}__")
    setattr(Inferred, f"__{method}__", lambda a, b, plain=plain: Inferred(plain(a, b)))


def larger(x, y):
    return Inferred(max(x, y)) if Inferred in (type(x), type(y)) else max(x, y)


def window(size, kernel, stride, padding):
    return (size + 2 * padding - kernel) // stride + 1


def replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(a, b):
    fits = len(a) == len(b) and all(x == y or 1 in (x, y) for x, y in zip(a, b, strict=True))
    return fits and tuple(map(larger, a, b))


def is_fixed_one(size):
    return size == 1 and type(size) is int


def stretch(a, b):
    def reaches(small, large):
        return all(x == y or is_fixed_one(x) for x, y in zip(small, large, strict=True))

    return len(a) == len(b) and (reaches(a, b) or reaches(b, a)) and tuple(map(larger, a, b))


# Each op: its text, how many tensors it takes, and its shape (without the batch) or False.
# Capital letters in the text are sizes that may be hidden.
OPS = [
    ("linear({0}, {W})", 1, lambda a, W, **_: (*a[:-1], W)),
    ("relu({0})", 1, lambda a, **_: a),
    (
        "conv({0}, {W}, {k}, stride={s}, padding={p})",
        1,
        lambda a, W, k, s, p, **_: len(a) == 3 and (W, *(window(n, k, s, p) for n in a[1:])),
    ),
    (
        "conv({0}, {W}, 1, groups={s})",
        1,
        lambda a, W, s, **_: len(a) == 3 and a[0] % s == W % s == 0 and (W, *a[1:]),
    ),
    (
        "deconv({0}, {W}, {k}, stride={s})",
        1,
        lambda a, W, k, s, **_: len(a) == 3 and (W, *((n - 1) * s + k for n in a[1:])),
    ),
    ("max_pool({0}, {k})", 1, lambda a, k, **_: len(a) > 1 and (a[0], *(n // k for n in a[1:]))),
    (
        "patch_embed({0}, {W}, {s})",
        1,
        lambda a, W, s, **_: len(a) == 3 and a[1] % s == a[2] % s == 0 and (a[1] * a[2] // s**2, W),
    ),
    ("flatten({0})", 1, lambda a, **_: (math.prod(a),)),
    ("reshape({0}, {W}, {V})", 1, lambda a, W, V, **_: math.prod(a) == W * V and (W, V)),
    ("transpose({0}, 1, 2)", 1, lambda a, **_: len(a) > 1 and (a[1], a[0], *a[2:])),
    ("split({0}, {W})[1]", 1, lambda a, W, **_: replaced(a, 0, a[0] - W)),
    ("chunk({0}, {s})[0]", 1, lambda a, s, **_: a[0] % s == 0 and replaced(a, 0, a[0] // s)),
    ("transformer_block({0}, {s})", 1, lambda a, s, **_: len(a) == 2 and a[1] % s == 0 and a),
    ("{0}[:, {p}::{k}]", 1, lambda a, k, p, **_: replaced(a, 0, (a[0] - p + k - 1) // k)),
    ("mean({0}, -1, keepdim=True)", 1, lambda a, **_: (*a[:-1], 1)),
    ("{0} * {1}", 2, lambda a, b, **_: stretch(a, b)),
    ("add({0}, {1})", 2, lambda a, b, **_: stretch(a, b)),
    ("broadcast_add({0}, {1})", 2, lambda a, b, **_: broadcast(a, b)),
    ("concat({0}, {1})", 2, lambda a, b, **_: a[1:] == b[1:] and replaced(a, 0, a[0] + b[0])),
    (
        "matmul({0}, {1})",
        2,
        lambda a, b, **_: len(a) == len(b) == 2 and a[1] == b[0] and (a[0], b[1]),
    ),
]
BOX = {0: 1, 1: 300, 2: 30, 3: 11}


class Puzzle:
    """A valid random network, then with sizes hidden and perhaps another output shape."""

    ops = OPS + OPS[-6:] * 3

    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.input = tuple(draw.randint(1, 9) for _ in range(draw.randint(1, 3)))
        shapes, self.nodes, length = [self.input], [], draw.randint(2, 7)
        while len(self.nodes) < length:
            text, arity, rule = draw.choice(self.ops)
            sources = [draw.randrange(len(shapes)) for _ in range(arity - 1)]
            sources.append(draw.choice([len(shapes) - 1] * 2 + list(range(len(shapes)))))
            args = {name: draw.randint(1, 8) for name in "WV"}
            args["W"] = draw.choice([args["W"]] * 4 + [1])
            args |= {"k": draw.randint(1, 3), "s": draw.randint(1, 3), "p": draw.randint(0, 1)}
            shape = rule(*[shapes[source] for source in sources], **args)
            if shape and min(shape) > 0 and math.prod(shape) < 2000:
                shapes.append(shape)
                self.nodes.append((text, sources, rule, args))
        read = {source for _, sources, _, _ in self.nodes for source in sources}
        self.outputs = {t: list(shapes[t]) for t in range(1, len(shapes)) if t not in read}
        places = [(None, axis) for axis in range(len(self.input))]
        places += [(i, n) for i, node in enumerate(self.nodes) for n in "WV" if n in node[0]]
        self.hidden = draw.sample(places, min(len(places), draw.randint(1, 3)))
        for shape in self.outputs.values():
            for axis in range(len(shape)):
                shape[axis] = draw.choices([shape[axis], None, draw.randint(1, 24)], [12, 2, 1])[0]

    def shapes(self, values, pinned=()):
        """Every tensor's shape with these values for the hidden sizes, or None if they fail."""
        pairs = zip(self.hidden, values, strict=True)
        given = {place: n if place in pinned else Inferred(n) for place, n in pairs}
        shapes = [tuple(given.get((None, axis), n) for axis, n in enumerate(self.input))]
        for index, (_, sources, rule, args) in enumerate(self.nodes):
            own = {name: given.get((index, name), value) for name, value in args.items()}
            shape = rule(*[shapes[source] for source in sources], **own)
            if not shape or min(shape) < 1:
                return None
            shapes.append(shape)
        pairs = [
            pair for t, own in self.outputs.items() for pair in zip(own, shapes[t], strict=True)
        ]
        return shapes if all(wanted in (None, size) for wanted, size in pairs) else None

    def facing_ones(self, values):
        """The inferred sizes that meet a fixed 1. Where nothing else decides, they are 1."""
        shapes = self.shapes(values)
        return [
            max(pair)
            for index in range(len(self.nodes))
            for pair in zip(*self.operands(index, shapes, values), strict=True)
            if any(map(is_fixed_one, pair)) and Inferred in map(type, pair)
        ]

    def operands(self, index, shapes, values):
        """The shapes that a node may stretch."""
        text, sources, _, _ = self.nodes[index]
        return [shapes[n] for n in sources] if text in ("{0} * {1}", "add({0}, {1})") else []

    def statement(self, index, text, tensors, args):
        return f"t{index + 1} = {text.format(*tensors, **args)}"

    def resolve(self, pinned, order):
        return opspec.resolve(self.text(pinned, order))

    def node_in(self, plan, position):
        return plan.nodes[position]

    def position_of(self, diagnostic):
        return diagnostic.line - 2

    def text(self, pinned, order):
        given = dict.fromkeys(self.hidden) | pinned

        def pattern(sizes):
            return "".join(f", {size or '?'}" for size in sizes)

        sizes = [given.get((None, axis), n) for axis, n in enumerate(self.input)]
        outputs = ", ".join(f"t{t}[B{pattern(shape)}]" for t, shape in self.outputs.items())
        lines = [f"t0[B{pattern(sizes)}] -> {outputs}"]
        for index in order:
            text, sources, _, args = self.nodes[index]
            own = {name: given.get((index, name), value) for name, value in args.items()}
            lines.append(self.statement(index, text, [f"t{s}" for s in sources], own))
        return "\n".join(lines)

    def another_order(self):
        done = []
        while len(done) < len(self.nodes):
            ready = [
                index
                for index, (_, sources, _, _) in enumerate(self.nodes)
                if index not in done and all(not s or s - 1 in done for s in sources)
            ]
            done.append(self.random.choice(ready))
        return done

    def values_in(self, plan, order):
        def value(index, name):
            if index is None:
                return plan.input_shapes["t0"][name + 1]
            args = self.node_in(plan, order.index(index)).args
            if "shape" in args:
                return args["shape"]["WV".index(name)]
            return next(iter(args.values()))

        return tuple(value(*place) for place in self.hidden)

    def complete(self, pinned, order):
        """Follow the diagnostics' first values until the network resolves, and give its shapes."""
        try:
            plan = self.resolve(pinned, order)
            return self.shapes(self.values_in(plan, order), pinned)
        except opspec.Error as error:
            place, first, _ = self.offer(error, order)
        return self.complete(pinned | {place: first}, order)

    def offer(self, error, order):
        """The hidden size that an ambiguity names, and its two values."""
        diagnostic = error.diagnostics[0]
        assert error.code == "E_AMBIGUOUS", str(error)
        first, second = re.search(r"(\d+) and (\d+) both work", diagnostic.message).groups()
        if diagnostic.line == 1 and diagnostic.span.text.startswith("t0["):
            place = None, int(re.search(r"axis (\d)", diagnostic.message)[1]) - 1
        else:
            index = order[self.position_of(diagnostic)]
            is_second = "shape[1]" in diagnostic.message and "V" in self.nodes[index][0]
            place = index, "V" if is_second else "W"
        return place, int(first), int(second)


def last(shape, size):
    return (*shape[:-1], size)


def skip(a, W, **_):
    found = stretch(a, last(a, W))
    return found == a and found


# Each statement may pass `b{i}`, a block that calls `linear` with the width W.
CONSTRUCTS = [
    (
        'concat(linear({0}, {W}, name="m{i}"), linear({1}, tie="m{i}"), dim=-1)',
        2,
        lambda a, b, W, **_: a == b and last(tuple(map(larger, a, b)), 2 * W),
    ),
    (
        'linear(linear({0}, {W}, name="m{i}"), tie={{"weight": "m{i}.weight"}})',
        1,
        lambda a, W, **_: a[-1] == W and last(a, Inferred(W)),
    ),
    ("linear({0}, {1}.shape[-1])", 2, lambda a, b, **_: last(a, b[-1])),
    ("linear({0}, {s} * {1}.shape[1] - 1)", 2, lambda a, b, s, **_: last(a, s * b[0] - 1)),
    (
        "reshape({0}, {W}, {1}.shape[1])",
        2,
        lambda a, b, W, **_: math.prod(a) == W * b[0] and (W, b[0]),
    ),
    ("widen({0}, {W})", 1, lambda a, W, **_: last(a, a[-1] + W)),
    ("unit({0}, width={W})", 1, lambda a, W, **_: a == (W,) and (W,)),
    ("residual({0}, b{i})  # {W}", 1, skip),
    ("forked({0}, b{i})  # {W}", 1, lambda a, W, **_: last(a, 2 * W)),
    ("doubled({0}, relu)", 1, lambda a, **_: last(a, 2 * a[-1])),
]
FILES = {
    "parts.opnet": "def widen(x, width):\n    concat(linear(width), x, dim=-1)",
    "unit.opnet": "x[B, D] -> out[B, D]\nwidth = 1\nlinear(width)",
}
TAKES_BLOCK = """
version = 1
category = "mine"
summary = "Mine."
shape = "x[*L, D] -> out[*L, K]"
args.f = { type = "block", positional = true }
"""
SPECS = {
    "forked": TAKES_BLOCK + """body = 'concat(f(x, name="a"), f(x, tie="a"), dim=-1)'""",
    "doubled": TAKES_BLOCK + 'relations = ["K == 2 * D"]\nbody = "f(linear(K))"',
}


class Constructs(Puzzle):
    """With ties, sizes as arguments, imports and block arguments. A node has three lines."""

    ops = OPS + CONSTRUCTS * 3

    def __init__(self, seed, path, registry):
        super().__init__(seed)
        self.path, self.registry = path, registry

    def operands(self, index, shapes, values):
        text, sources, _, args = self.nodes[index]
        if not text.startswith("residual"):
            return super().operands(index, shapes, values)
        given = dict(zip(self.hidden, map(Inferred, values), strict=True))
        return [shapes[sources[0]], last(shapes[sources[0]], given.get((index, "W"), args["W"]))]

    def statement(self, index, text, tensors, args):
        call = super().statement(index, text, tensors, args | {"i": index})
        block = f"def b{index}(h): linear(h, {args['W']})"
        return f"import unit; from parts import widen\n{block}\n{call}"

    def resolve(self, pinned, order):
        self.path.write_text(self.text(pinned, order))
        return opspec.resolve(self.path, registry=self.registry)

    def node_in(self, plan, position):
        node = next(node for node in plan.nodes if node.span.line == 3 * position + 4)
        while node.is_block:
            node = node.children[0]
        return node

    def position_of(self, diagnostic):
        spans = [diagnostic.span, *(x.span for x in diagnostic.labels if "this call" in x.message)]
        return (next(span.line for span in spans if span.file == str(self.path)) - 2) // 3


def judge(puzzle, order, brute):
    try:
        plan = puzzle.resolve({}, order)
    except opspec.Error as error:
        if error.code == "E_CONSTRAINT":
            assert not brute
            return "none"
        place, *values = puzzle.offer(error, order)
        assert values[0] != values[1]
        for value in values:
            assert puzzle.complete({place: value}, order)
        return "several"
    values = puzzle.values_in(plan, order)
    shapes = puzzle.shapes(values)
    assert shapes
    for other in set(brute) - {values}:
        pairs = zip(puzzle.facing_ones(values), puzzle.facing_ones(other), strict=True)
        assert any(chosen == 1 != size for chosen, size in pairs)
    results = plan.build()(torch.zeros(2, *shapes[0]))
    results = results if isinstance(results, tuple) else (results,)
    assert [tuple(result.shape) for result in results] == [(2, *shapes[t]) for t in puzzle.outputs]
    assert list(plan.output_shapes.values()) == [("B", *shapes[t]) for t in puzzle.outputs]
    return "one"


def verdict(puzzle):
    box = itertools.product(range(1, BOX[len(puzzle.hidden)] + 1), repeat=len(puzzle.hidden))
    brute = list(itertools.islice(filter(puzzle.shapes, box), 4))
    order = list(range(len(puzzle.nodes)))
    try:
        found = judge(puzzle, order, brute)
        assert judge(puzzle, puzzle.another_order(), brute) == found
    except AssertionError as failure:
        failure.add_note(f"brute force {brute}:\n{puzzle.text({}, order)}")
        raise
    return found


@pytest.mark.parametrize(
    "seeds",
    [
        range(250),
        *(pytest.param(range(n, n + 950), marks=pytest.mark.slow) for n in range(250, 5000, 950)),
    ],
    ids=str,
)
def test_verdicts_agree_with_brute_force(seeds):
    counts = Counter(verdict(Puzzle(seed)) for seed in seeds)
    assert min(counts[kind] for kind in ("none", "one", "several")) > len(seeds) / 20


@pytest.mark.parametrize(
    "seeds", [range(120), pytest.param(range(120, 1500), marks=pytest.mark.slow)], ids=str
)
def test_the_languages_constructs_agree_with_brute_force(seeds, tmp_path, registry_of):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    registry = registry_of(**SPECS)
    puzzles = [Constructs(seed, tmp_path / "main.opnet", registry) for seed in seeds]
    counts = Counter(map(verdict, puzzles))
    assert min(counts[kind] for kind in ("none", "one", "several")) > len(seeds) / 20
    used = {node[0] for puzzle in puzzles for node in puzzle.nodes}
    assert used >= {text for text, _, _ in CONSTRUCTS}


def check_run_time_sizes(seed):
    """With the input's last axes left to run time, the model takes just what the oracle takes."""
    puzzle = Puzzle(seed)
    puzzle.hidden = [(None, axis) for axis in range(1, len(puzzle.input))]
    puzzle.outputs = {t: [None] * len(shape) for t, shape in puzzle.outputs.items()}
    names = "HW"[: len(puzzle.hidden)]
    text = puzzle.text(dict(zip(puzzle.hidden, names, strict=True)), range(len(puzzle.nodes)))
    try:
        model = opspec.network(text, device="meta")
    except opspec.Error as error:
        assert error.code == "E_CONSTRAINT", text
        return 0
    for _ in range(6):
        values = [puzzle.random.choice([n, puzzle.random.randint(1, 12)]) for n in puzzle.input[1:]]
        shapes, sizes = puzzle.shapes(values), {"B": 2, **dict(zip(names, values, strict=True))}
        admitted = all(eval(condition, {}, sizes) for condition in model.plan.conditions)
        if shapes and not admitted:
            assert "broadcast" in text, text  # a run-time size of 1 does not stretch
        elif admitted:
            expected = [(2, *shapes[t]) for t in puzzle.outputs]
            formulas = model.plan.output_shapes.values()
            assert [tuple(eval(str(n), {}, sizes) for n in own) for own in formulas] == expected, (
                text
            )
            results = model(torch.zeros(2, *shapes[0], device="meta"))
            results = results if isinstance(results, tuple) else (results,)
            assert [tuple(result.shape) for result in results] == expected, text
    return len(names)


@pytest.mark.parametrize("count", [200, pytest.param(2500, marks=pytest.mark.slow)])
def test_formulas_and_conditions_agree_with_the_oracle(count):
    assert Counter(map(check_run_time_sizes, range(count)))[2] > count / 10
