"""Functions of constants, comprehensions, ops as values, and overrides of items."""

import pytest
import torch

import opspec
from opspec.cli import main

HEAD = "x[B, 8] -> out\n"
ROUND_UP = "def round_up(n, step=8):\n    return ceil(n / step) * step\n"


def widths(text, **options):
    plan = opspec.resolve(HEAD + text, **options)
    return [node.args["out_features"] for node in plan.walk() if node.op == "linear"]


def ops(text, **options):
    return [node.op for node in opspec.resolve(HEAD + text, **options).walk()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ROUND_UP + "for w in [round_up(w * 0.75) for w in [32, 50]]:\n    linear(w)", [24, 40]),
        (ROUND_UP + "linear(round_up(9, 5))\nlinear(round_up(9, step=2))", [10, 10]),
        ("def half(n):\n    return n // 2\nlinear(half(8))", [4]),
        ("def wide(n, factor=4):\n    return n * factor\nlinear(wide(3))", [12]),
        ("def size(n=6):\n    return n\nlinear(size())", [6]),
        ("def f(n):\n    return 1 if n < 2 else n * f(n - 1)\nlinear(f(4))", [24]),
        ("def a(n):\n    return b(n) + 1\ndef b(n):\n    return 2 * n\nlinear(a(3))", [7]),
        ("def pair(n):\n    return n, n + 1\nfor w in pair(2):\n    linear(w)", [2, 3]),
        ("linear(64 * 0.5)\nlinear(3.0)\nlinear(sqrt(49))", [32, 3, 7]),
        ("linear(floor(7.9))\nlinear(abs(-3))\nlinear(round(2.46, 1) * 10)", [7, 3, 25]),
        ("for i in range(4 * 0.5):\n    linear(([5, 6] * 1.0)[i * 1.0])", [5, 6]),
        ("for w in [a * b for a in [1, 2] for b in [3, 4] if a + b != 5]:\n    linear(w)", [3, 8]),
        ("w = 3\nlinear(max(w for w in [4, 9]))\nlinear(w)", [9, 3]),
        ("concat([linear(x, n) for n in [2, 3]], dim=-1)\nlinear(1)", [2, 3, 1]),
    ],
)
def test_constants(text, expected):
    assert widths(text) == expected


def test_a_whole_float_fills_the_contract():
    plan = opspec.resolve("x[B, 8] -> out[B, n]\nn = 10 * 0.5\nlinear()")
    assert plan.output_shapes == {"out": ("B", 5)}


@pytest.mark.parametrize(
    "text",
    [
        "def scaled(x, k=2):\n    return x * k\nout = scaled(3)",
        "def scaled(t, k=2):\n    return t * k\nscaled(3)",
        "def scaled(t, k):\n    return t * k\nout = scaled(3)",
        "def thrice(t):\n    return t * 3\nout = thrice()",
    ],
)
def test_arithmetic_on_the_current_tensor_is_a_block(text):
    x = torch.randn(2, 8)
    torch.testing.assert_close(opspec.network(HEAD + text)(x), 3 * x)


def test_ops_and_blocks_are_values():
    text = """
def gate(x):
    return x * sigmoid()
def mlp(x, act=gelu):
    linear(4)
    act()
mlp()
mlp(act=gate)
for f in [relu, tanh]:
    f()
{"a": silu}["a"]()
"""
    expected = ["mlp", "linear", "gelu", "mlp", "linear", "gate", "sigmoid", "mul", "relu", "tanh"]
    assert ops(text) == [*expected, "silu"]
    assert opspec.resolve(HEAD + text).nodes[1].args == {"act": "gate"}


def test_an_op_may_stand_for_its_name_and_be_set():
    text = "act = relu\nact()\nfeed_forward(4, activation=act)"
    plan = opspec.resolve(HEAD + text, constants={"act": "gelu"})
    assert (plan.nodes[0].op, plan.nodes[1].args["activation"]) == ("gelu", "gelu")
    assert opspec.plan_from_json(plan.to_json()).nodes[0].op == "gelu"


def test_a_variable_may_still_share_a_name():
    assert ops("relu = relu()\nrelu(relu)") == ["relu", "relu"]


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("linear(4)\nrelu\nlinear(2)", "E_NAME", "call it: `relu()`"),
        ("linear(4)\nh = relu\nlinear(2)", "E_NAME", "never called"),
        ("linear(relu, 4)", "E_NAME", "call it: `relu()`"),
        ("x + relu", "E_NAME", "call it: `relu()`"),
        ("act = 'relu'\nact()", "E_NAME", "without quotes"),
        ("linear(2.5)", "E_ARGUMENT", "whole number"),
        ("linear(sqrt(-1))", "E_ARGUMENT", "cannot compute"),
        ("def f(n):\n    m = n\nlinear(f(2))", "E_ARGUMENT", "must `return`"),
        ("def f(n):\n    return f(n)\nlinear(f(2))", "E_LIMIT", "nested"),
        ("a = [[0 for _ in range(2000)] for _ in range(2000)]", "E_LIMIT", "steps"),
        ("a = [b for b, c in [1, 2]]\nlinear(a[0])", "E_ARGUMENT", "cannot unpack"),
    ],
)
def test_one_mistake_gives_one_diagnostic(text, code, words, refused):
    error = refused(HEAD + text)
    assert [found.code for found in error.diagnostics] == [code]
    assert words in str(error)


TABLES = "sizes = [4, 6]\nhead = {'n': [2, 3]}\nfor n in sizes + head['n']:\n    linear(n)"


def test_an_item_can_be_set():
    constants = {"sizes[-1]": 5, "head[n][0]": 7, "sizes": [1, 2, 3]}
    assert widths(TABLES, constants=constants) == [1, 2, 5, 7, 3]


def test_an_item_can_be_set_on_the_command_line(tmp_path, capsys):
    (path := tmp_path / "net.opnet").write_text(HEAD + TABLES, encoding="utf-8")
    assert main(["check", str(path), "--set", "sizes[1]=55", "--set", "head['n'][1]=9"]) == 0
    shown = capsys.readouterr().out
    assert "[B, 55]" in shown and "-> [B, 9]" in shown


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("sizes[2]", 1, "the list has 2 items"),
        ("head[m]", 1, "the keys 'n'"),
        ("sizes[0][0]", 1, "4 has no items"),
        ("sizes[0]", "wide", "is a number"),
        ("sizes[0", 1, "an item is written"),
        ("size[0]", 1, "no constant `size`"),
    ],
)
def test_a_bad_item_is_refused(key, value, words, refused):
    assert words in str(refused(HEAD + TABLES, constants={key: value}))
