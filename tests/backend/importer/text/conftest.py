"""Programs that are made by hand or at random, with no torch."""

import random
from contextlib import contextmanager

import pytest

from opspec.backend.importer.program import Call, Formula, Program, Scope, TensorType, Weight
from opspec.spec.registry import builtin

B, T = Formula("B"), Formula("T")
ODD_NAMES = [
    *("layer", "layer0", "layer1", "norm", "0", "1", "n1", "class", "forward", "linear", "_own"),
    *("name", "x", "h", "i", "B", "range", 'a"b', "a b", "ﬁ", "fi", "名", "register_x", "width"),
]


class Recorder:
    """Its tensors are all `[B, T, width]`, unless a call says otherwise."""

    def __init__(self, width=8):
        self.tensors, self.inputs, self.width = {}, {}, width
        self.items, self.path = [], ""

    def tensor(self, shape=None, dtype="float32"):
        shape = shape or (B, T, self.width)
        self.tensors[len(self.tensors)] = TensorType(shape, len(shape), dtype)
        return len(self.tensors) - 1

    def input(self, name, shape=None, dtype="float32"):
        self.inputs[name] = self.tensor(shape, dtype)
        return self.inputs[name]

    def below(self, name):
        return f"{self.path}.{name}" if self.path else name

    @contextmanager
    def scope(self, kind, name):
        items, path = self.items, self.path
        self.items, self.path = [], self.below(name)
        yield
        items.append(Scope(kind, self.path, tuple(self.items)))
        self.items, self.path = items, path

    def call(self, op, *tensors, gives=None, results=1, weights=None, path=None, **args):
        op = builtin(op)
        ports = [port.name for port in op.spec.shape.inputs]
        inputs = tuple((ports[min(n, len(ports) - 1)], t) for n, t in enumerate(tensors))
        outputs = tuple(self.tensor(gives) for _ in range(results))
        self.items.append(Call(op, inputs, args, outputs, weights or {}, path))
        return outputs[0] if results == 1 else outputs

    def linear(self, x, name, width=None, frozen=(), weight=None):
        path, width = self.below(name), width or self.width
        sources = {"weight": weight or f"{path}.weight", "bias": f"{path}.bias"}
        weights = {key: Weight(source, frozen=key in frozen) for key, source in sources.items()}
        args = {"out_features": width, "in_features": self.tensors[x].shape[-1], "bias": True}
        return self.call("linear", x, gives=(B, T, width), weights=weights, path=path, **args)

    def program(self, settings=None, notes=(), **outputs):
        live = set(outputs.values())

        def pruned(items):
            kept = []
            for item in reversed(items):
                if isinstance(item, Scope):
                    if inner := pruned(item.items):
                        kept.append(Scope(item.kind, item.path, inner))
                elif live.intersection(item.outputs):
                    live.update(tensor for _, tensor in item.inputs)
                    kept.append(item)
            return tuple(reversed(kept))

        root = Scope("Net", "", pruned(self.items))
        inputs = {name: tensor for name, tensor in self.inputs.items() if tensor in live}
        sizes = {"B": 2, "T": 3}
        return Program(root, inputs, outputs, self.tensors, "float32", sizes, settings or {}, notes)


class RandomNetwork(Recorder):
    """A class is a seed for its steps. Each run strays from those now and then."""

    def __init__(self, seed):
        super().__init__()
        self.seed, self.stray = seed, random.Random(seed).choice([0, 0.05, 0.1, 0.3])
        self.mask = self.input("mask", (T, T))

    def step(self, plan, own, pool, depth, name):
        def choose(options):
            usual = plan.choice(options)
            return own.choice(options) if own.random() < self.stray else usual

        def operand():
            return pool[max(-len(pool), choose([-1, -1, -1, -1, -2, -3, 0]))]

        kind, a, b = plan.randrange(11 if depth == 0 else 20), operand(), operand()
        if kind < 3:
            weight = choose([None] * 8 + ["shared.weight"])
            frozen = () if weight else self.frozen(name)
            return [self.linear(a, name, frozen=frozen, weight=weight)]
        if kind == 3:
            return [self.call(choose(["relu", "tanh"]), a)]
        if kind in (4, 5):
            return [self.call(choose(["add", "sub", "maximum"]), a, b)]
        if kind == 6:
            op, argument = plan.choice(
                [("scale", "factor"), ("shift", "offset"), ("rsub", "other")]
            )
            return [self.call(op, a, **{argument: choose([-1, -2.5, 1 / 3, 2, 8**-0.5, T])})]
        if kind == 7:
            halves = self.call("chunk", a, gives=(B, T, 4), results=2, chunks=2, dim=-1)
            return [self.call("concat", halves[choose([0, 1])], halves[1], axis=-1)]
        if kind == 8:
            mask = choose([[], [self.mask]])
            attention = "scaled_dot_product_attention"
            return [
                self.call(attention, a, b, b, *mask, is_causal=not mask and choose([True, False]))
            ]
        if kind == 9:
            row = self.call("select", a, gives=(B, 8), dim=1, index=choose([0, -1]))
            row = self.call("unsqueeze", row, gives=(B, 1, 8), dim=1)
            start = choose([0, 2, 4])
            row = self.call("narrow", row, gives=(B, 1, 1), dim=2, start=start, stop=start + 1)
            return [self.call("mul", b, row)]
        if kind == 10:
            source = Weight(choose([self.below(f"{name}_table"), "table"]), buffer=True)
            table = self.call("buffer", gives=(8,), weights={"weight": source}, shape=(8,))
            return [self.call("add", a, table)]
        return self.modules(plan, own, pool, depth, name, is_list=kind >= 15)

    def frozen(self, name):
        whole = random.Random(f"{self.seed}{self.below(name)[:6]}").random() < 0.2
        options = [()] * 8 + [("bias",), ("weight", "bias")]
        return options[-1] if whole else random.Random(self.below(name)).choice(options)

    def modules(self, plan, own, pool, depth, name, is_list):
        kinds = [plan.choice([*ODD_NAMES[6:], "Sequential"]) for _ in range(plan.choice([1, 1, 2]))]
        again, keeps_all = plan.random() < 0.2, plan.random() < 0.2
        passes = plan.randint(1, 4) + (own.random() < 3 * self.stray) if is_list else 1
        given, made = pool[-plan.randint(1, 3) :], []
        for turn in range(passes):
            for n, kind in enumerate(kinds):
                path = f"{name}{'_' * n}" + (f".{turn}" if is_list and not again else "")
                with self.scope(kind, path):
                    results = self.run(kind, list(given), depth - 1)
                given = given[: -len(results)] + results
                made = made + results if keeps_all else results
        if keeps_all and plan.random() < 0.5:
            items = plan.choice([made, pool[-1:] + made])
            return [self.joined(items[:count]) for count in range(2, len(items) + 1)][-2:] or made
        return made

    def joined(self, items):
        stacked = self.call("stack", *items, gives=(len(items), B, T, 8), dim=0)
        return self.call("mean", stacked, dim=0)

    def run(self, kind, pool, depth):
        shape, own = random.Random(f"{self.seed}{kind}"), random.Random(f"{self.seed}{self.path}")
        results = shape.choice([1, 1, 1, 2])
        for name in shape.sample(ODD_NAMES, shape.randint(2, 5)):
            plan = random.Random(shape.random())
            if own.random() >= self.stray:
                pool += self.step(plan, own, pool, depth, name)
        if own.random() < 0.5 + self.stray and len(pool) > 3 and depth:
            pool.append(self.call("add", pool[-1], pool[shape.choice([0, -3, -4])]))
        return pool[-results:]


def _random_program(seed):
    network = RandomNetwork(seed)
    x = network.input("x")
    pool = network.run("Net", [network.input("other"), x], 1 + seed % 3)
    outputs = {f"out{n}": network.call("add", tensor, x) for n, tensor in enumerate(pool)}
    return network.program({"hidden_size": 8, "num_layers": 2, "class": 3}, **outputs)


@pytest.fixture
def recorder():
    return Recorder


@pytest.fixture
def random_program():
    return _random_program
