"""A built-in composite finds its parts when they are asked for, and is no less checked for it."""

import random
import re

import pytest

import opspec
from opspec.explain import analysis
from opspec.infer import instances, passes

OPS = opspec.Registry()
NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")
HEAD = 'version = 1\ncategory = "mine"\nsummary = "An op."\nshape = "x[B, D] -> out[B, K]"\n'


@pytest.fixture
def bodies_solved(monkeypatch):
    names, solve_body = [], analysis.solve_body

    def counted(instance, parts):
        names.append(instance.op.name)
        return solve_body(instance, parts)

    monkeypatch.setattr(passes, "_instances", {})
    monkeypatch.setattr(analysis, "solve_body", counted)
    return names


def test_parts_wait_until_they_are_asked_for(bodies_solved):
    plan = opspec.resolve("x[B, 5, 8] -> out\nfor _ in range(3):\n    transformer_block(2)")
    assert (plan.output_shapes, bodies_solved) == ({"out": ("B", 5, 8)}, [])
    assert all(node.children for node in plan.nodes)
    assert bodies_solved == ["transformer_block"]


def test_a_users_composite_is_checked_at_once(registry_of, refused):
    registry = registry_of(mine=HEAD.replace("K]", "D]") + 'body = "group_norm(3)"')
    assert refused("x[B, 8] -> out\nmine()", registry=registry).code == "E_CONSTRAINT"


def outcome(text, shape):
    passes._instances.clear()
    try:
        plan = opspec.resolve(text, shape=shape, registry=OPS)
    except opspec.Error as caught:
        return [(d.code, d.line) for d in caught.diagnostics]
    return plan.conditions, [(n.path, n.op, n.args, n.inputs, n.outputs) for n in plan.walk()]


def varied(text, choices, draw):
    def other(found):
        return draw.choice(choices).format(twice=2 * int(found[0]), next=int(found[0]) + 1)

    return NUMBER.sub(lambda found: other(found) if draw.random() < 0.25 else found[0], text)


@pytest.mark.parametrize("count", [3, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [name for name in OPS if OPS[name].spec.body])
def test_waiting_changes_no_answer(name, count, monkeypatch):
    draw, networks = random.Random(name), []
    sizes = ["1", "3", "{twice}", "{next}", "?", "B", "2 * B", str(2**62)]
    for example in OPS[name].spec.examples:
        left, _, right = example.shape.partition("->")
        for _ in range(count):
            shape = f"{varied(left, sizes, draw)}->{right if draw.random() < 0.5 else 'out'}"
            text = varied(example.network, ["0", "1", "{twice}", "{next}", "None"], draw)
            networks.append((text, shape))
    waiting = [outcome(*network) for network in networks]
    monkeypatch.setattr(instances, "_relations_say_all", lambda _: False)
    for network, found in zip(networks, waiting, strict=True):
        assert found == outcome(*network), network


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (
            "x[B, 6, 3], source[B, ?, 32000] -> out[B, 6, 8]\n"
            "linear()\ndecoder_block(32000, context=source)",
            3,
        ),
        ("x[B, T, 9, 14] -> out\ninverted_residual(stride=2, expand_ratio=4, squeeze=1)", 2),
    ],
)
def test_advice_tries_few_bodies(text, line, refused, bodies_solved):
    assert line in [diagnostic.line for diagnostic in refused(text).diagnostics]
    assert len(bodies_solved) < 1500  # the budget is for about 1,000, and the last try may pass it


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
def test_a_formula_may_choose_by_a_size(formula, widths, registry_of):
    kind = "kind = \"'wide' if D > 8 else 'thin'\"\n" if "kind" in formula else ""
    spec = f'relations = ["K == ({formula})"]\n[let]\n{kind}[torch]\nforward = "x[:, :K]"'
    registry = registry_of(mine=HEAD + spec)
    plans = [opspec.resolve(f"x[B, {n}] -> out\nmine()", registry=registry) for n in (4, 7, 9)]
    assert [plan.output_shapes["out"][1] for plan in plans] == widths


@pytest.mark.parametrize(
    ("body", "widths"),
    [
        ("linear(max(n, 3))", [3, 5]),
        ("d = {'n': n}\nlinear(7 if d['n'] == 2 else 8)", [7, 8]),
        ("linear(10 // n + 7 % n)", [6, 4]),
        ("k = n\nfor _ in range(n):\n    k += n\nlinear(k)", [6, 30]),
        ("def block(x, width):\n    linear(width)\nblock(n)", [2, 5]),
    ],
)
def test_a_body_follows_its_arguments(body, widths, registry_of):
    spec = f'body = """{body}\nlinear(D)"""\n[args]\nn = {{ type = "int", positional = true }}'
    registry = registry_of(mine=HEAD.replace("K]", "D]") + spec)
    plans = [opspec.resolve(f"x[B, 4] -> out\nmine({n})", registry=registry) for n in (2, 5)]
    assert [plan.nodes[0].children[0].outputs["out"][1] for plan in plans] == widths
