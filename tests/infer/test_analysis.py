"""`analyze`: whatever can be resolved is given beside the diagnostics."""

import random

import pytest

import opspec
from opspec.api import zoo_names

HEAD = "x[B, 8] -> out\n"


def outcome(text):
    found = opspec.analyze(text)
    widths = {node.span.line: node.outputs["out"][-1] for node in found.nodes}
    return [(d.code, d.line) for d in found.diagnostics], widths


@pytest.mark.parametrize(
    ("text", "diagnostics", "widths"),
    [
        ("h = linear(4)\nrelu(,)\nlinear(h, 2)", [("E_SYNTAX", 3)], {2: 4, 4: 2}),
        ("h = linear(4\nlinear(x, 2)", [("E_SYNTAX", 2)], {3: 2}),
        (
            "h = linear(4)\nfor i in range(2)\n    relu()\nlinear(h, 2)",
            [("E_SYNTAX", 3)],
            {2: 4, 5: 2},
        ),
        ("h = linear(4)\nfor i in range(2):\nlinear(h, 2)", [("E_SYNTAX", 4)], {2: 4}),
        (
            "h = linear(4)\n1 +\nrelu(h)\n2 +\nlinear(h, 2)",
            [("E_SYNTAX", 3), ("E_SYNTAX", 5)],
            {2: 4, 4: 4, 6: 2},
        ),
        ("h = linear(4)\nrelux()\nlinear(h, 2)", [("E_NAME", 3)], {2: 4, 4: 2}),
        (
            "h = linear(4)\ng = group_norm(3)\nk = linear(h, 2)\nconcat(g, k)",
            [("E_CONSTRAINT", 3)],
            {2: 4, 4: 2, 5: 6},
        ),
        ("h = linear(4)\nlinear(h)", [("E_AMBIGUOUS", 3)], {2: 4}),
    ],
)
def test_the_lines_around_a_mistake_resolve(text, diagnostics, widths):
    assert outcome(HEAD + text) == (diagnostics, widths)


@pytest.mark.parametrize(
    "text",
    [
        "width = 4 +\nlinear(width)",
        "h = linear(4))\nlinear(h, 2)",
        "def block(x)\n    linear(4)\nblock()",
        "a, b = split(4,, 4)\na + b",
    ],
)
def test_what_a_broken_line_defines_is_not_reported_again(text):
    assert outcome(HEAD + text)[0] == [("E_SYNTAX", 2)]


def test_a_mistake_after_a_syntax_error_is_reported_too():
    diagnostics, _ = outcome(HEAD + "h = linear(4)\nrelu(,)\nh + x")
    assert diagnostics == [("E_SYNTAX", 3), ("E_CONSTRAINT", 4)]


@pytest.mark.parametrize("name", zoo_names())
def test_it_agrees_with_resolve_while_a_network_is_typed(name):
    text = opspec.zoo(name).read_text(encoding="utf-8")
    for stop in [len(text), *random.Random(name).sample(range(len(text)), 6)]:
        found = opspec.analyze(text[:stop])
        try:
            plan = opspec.resolve(text[:stop])
        except opspec.Error as caught:
            assert tuple(caught.diagnostics) == found.diagnostics
        else:
            assert not found.diagnostics
            assert list(map(repr, found.nodes)) == list(map(repr, plan.nodes))
