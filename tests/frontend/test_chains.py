"""A call may not take the current tensor from a sibling in its own expression."""

import json
import re

import pytest

import opspec

HEAD = "x[B, 4] -> out\n"


def inputs_of(text):
    graph = opspec.resolve(HEAD + text).graph
    return [call.inputs for call in graph.calls]


@pytest.mark.parametrize(
    ("text", "branches", "chain"),
    [
        ("concat(linear(4), linear(3))", [(0,), (0,), (1, 2)], [(0,), (1,), (1, 2)]),
        (
            "sigmoid(linear(4)) * linear(4)",
            [(0,), (1,), (0,), (2, 3)],
            [(0,), (1,), (2,), (2, 3)],
        ),
        (
            "out = relu() + tanh() + gelu()",
            [(0,), (0,), (1, 2), (0,), (3, 4)],
            [(0,), (1,), (1, 2), (3,), (3, 4)],
        ),
        ("x * 2 + linear(4)", [(0,), (0,), (1, 2)], [(0,), (1,), (1, 2)]),
    ],
)
def test_both_spellings_work(text, branches, chain, refused):
    (found,) = refused(HEAD + text).diagnostics
    first, second = (re.search("write `(.*)`", help)[1] for help in found.helps)
    assert (inputs_of(first), inputs_of(second)) == (branches, chain)


@pytest.mark.parametrize(
    "text",
    [
        "concat([linear(n) for n in [2, 3]])",
        "a, b = linear(4), linear(4)\na + b",
        "def f(x):\n    linear(4)\nf() + f()",
        "def f(x):\n    return relu() * tanh()\nf()",
        "h = x[:, None]\ncross_attention(2, context=linear(h, 4))",
    ],
)
def test_other_chains_are_refused(text, refused):
    assert "is given no tensor, and would take" in refused(HEAD + text).diagnostics[0].message


@pytest.mark.parametrize(
    "text",
    [
        "x + linear(relu(), 4)",
        "concat(linear(4), linear(x, 3))",
        "def f(x):\n    linear(4)\n    relu()\nf() + x",
        "def half(n):\n    return n // 2\nconcat(x, linear(half(8)))",
        "linear(4); relu()",
    ],
)
def test_a_call_may_take_what_was_current_before_the_statement(text):
    assert opspec.resolve(HEAD + text).nodes


def test_a_plan_of_the_first_format_keeps_its_chain():
    stored = {
        "format": 1,
        "network": HEAD + "def s(t, k=2):\n    return t * k\nconcat(linear(5), linear(s(3), 3))",
        "shape": "x[B, 4] -> out",
        "dtype": "float32",
        "constants": {},
        "sizes": {},
        "ops": {"concat": 1, "linear": 1, "scale": 1},
    }
    plan = opspec.plan_from_json(json.dumps(stored))
    for each in (plan, plan.at(B=2), opspec.plan_from_json(plan.to_json())):
        assert each.weights["n2.weight"].shape == (3, 5)


def test_a_specs_body_keeps_its_chain(registry_of):
    spec = 'version = 1\ncategory = "mine"\nsummary = "An op."\nshape = "x[B, 4] -> out[B, 8]"\n'
    registry = registry_of(mine=spec + 'body = "concat(linear(5), linear(3))"')
    plan = opspec.resolve(HEAD + "mine()", registry=registry)
    assert plan.weights["n0.n1.weight"].shape == (3, 5)
