"""Shortcuts and body templates must never change an answer, whatever was resolved before."""

import random
import re

import pytest

import opspec
from opspec.api import zoo_names
from opspec.frontend.template import Template
from opspec.infer import shortcuts
from opspec.spec.evaluate.evaluator import OpEvaluator

OPS = opspec.Registry()
NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")
HEAD = 'version = 1\ncategory = "mine"\nsummary = "An op."\nshape = "x[B, D] -> out[B, K]"\n'


def outcome(text, shape, registry):
    for name in re.findall(r"(\w+)\(", text):  # a cached step would hide either way of working
        if name in registry:
            OpEvaluator.of(registry[name]).steps.clear()
    try:
        plan = opspec.resolve(text, shape=shape, registry=registry)
    except opspec.Error as problem:
        return str(problem)
    return plan.conditions, [(n.path, n.op, n.args, n.inputs, n.outputs) for n in plan.walk()]


@pytest.fixture
def both_ways(monkeypatch):
    """The outcomes of some networks, once they are seen to be the same without the shortcuts."""

    def compare(networks, registry=OPS):
        monkeypatch.setattr(shortcuts, "SIGHTINGS", 1)
        quick = [outcome(*network, registry) for network in networks]
        with monkeypatch.context() as patch:
            patch.setattr(shortcuts.Shortcuts, "outputs", lambda *_: None)
            patch.setattr(Template, "filled", lambda *_: None)
            for op in filter(lambda op: op.compiled, registry.values()):
                op.compiled.steps.clear()
            for network, found in zip(networks, quick, strict=True):
                assert found == outcome(*network, registry), network
        return quick

    return compare


def varied(text, choices, draw):
    def other(found):
        return draw.choice(choices).format(n=found[0], twice=2 * int(found[0]))

    return NUMBER.sub(lambda found: other(found) if draw.random() < 0.25 else found[0], text)


@pytest.mark.parametrize("count", [3, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", OPS)
def test_examples_at_other_sizes(name, count, both_ways):
    draw, networks = random.Random(name), []
    sizes = ["1", "3", "{twice}", "?", "B", "B - 2", "2 * B", "B // 2", str(2**62)]
    for example in OPS[name].spec.examples:
        networks.append((example.network, example.shape))
        for _ in range(count):
            left, _, right = example.shape.partition("->")
            shape = f"{varied(left, sizes, draw)}->{right if draw.random() < 0.5 else 'out'}"
            networks.append((varied(example.network, ["0", "1", "{twice}", "None"], draw), shape))
    both_ways(networks)


@pytest.mark.parametrize("name", zoo_names())
def test_the_zoo_at_other_sizes(name, both_ways):
    text = opspec.zoo(name).read_text(encoding="utf-8")
    texts = [re.sub(r"^width = \d+", f"width = {n}", text, flags=re.M) for n in (96, 192, 50)]
    both_ways([(each, None) for each in [text, *texts]])


def test_a_form_that_recurs_is_not_evaluated_again(monkeypatch):
    def mlp(first):
        return "x[B, 5] -> out\n" + "\n".join(f"linear({first + n})\nrelu()" for n in range(50))

    opspec.resolve(mlp(7100))
    monkeypatch.setattr(OpEvaluator, "evaluate", None)
    assert opspec.resolve(mlp(7200)).output_shapes == {"out": ("B", 7249)}


@pytest.mark.parametrize(
    ("formula", "widths"),
    [
        ("3 if kind == 'wide' else 5", [5, 5, 3]),
        ("1 + len(among([D], [4, 7]))", [2, 2, 1]),
        ("window(D, 2, 2, ceil_mode=D > 8)", [2, 3, 5]),
        ("2 if D == 7.0 else 1", [1, 2, 1]),
        ("int(63 * D ** -1)", [15, 9, 7]),
    ],
)
def test_formulas_that_tell_numbers_from_unknowns(formula, widths, both_ways, registry_of):
    kind = "kind = \"'wide' if D > 8 else 'thin'\"\n" * ("kind" in formula)
    spec = f'relations = ["K == ({formula})"]\n[let]\n{kind}[torch]\nforward = "x[:, :K]"'
    found = both_ways(
        [("mine()", f"x[B, {n}] -> out") for n in (4, 7, 9)], registry_of(mine=HEAD + spec)
    )
    assert [nodes[0][-1]["out"][1] for _, nodes in found] == widths


@pytest.mark.parametrize(
    ("body", "inner"),
    [
        ("linear(n)", [2, 5]),
        ("linear(max(n, 3))", [3, 5]),
        ("d = {'n': n}\nlinear(d['n'] + 1)", [3, 6]),
        ("d = {'n': n}\nlinear(7 if d['n'] == 2 else 8)", [7, 8]),
        ("linear(3 if 2.0 == n else 4 if n > 0 else n)", [3, 4]),
        ("linear(10 // n + 7 % n)", [6, 4]),
        ("linear([1, 2, 3, 4, 5, 6][n] if n > 0 else n)", [3, 6]),
        ("k = n\nfor _ in range(n):\n    k += n\nlinear(k)", [6, 30]),
        ("linear(len([0] * n) + n)", [4, 10]),
        ("def block(x, width):\n    linear(width)\nblock(n)", [2, 5]),
    ],
)
def test_a_body_follows_its_arguments(body, inner, both_ways, registry_of):
    spec = f'body = """{body}\nlinear(D)"""\n[args]\nn = {{ type = "int", positional = true }}'
    registry = registry_of(mine=HEAD.replace("K]", "D]") + spec)
    *found, refusal = both_ways([(f"mine({n})", "x[B, 4] -> out") for n in (2, 5, -9)], registry)
    assert [nodes[1][-1]["out"][1] for _, nodes in found] == inner
    assert ("must be at least 1" in refusal) == ("max" not in body and "else 8" not in body)
