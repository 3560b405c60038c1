"""Input past a limit is `E_LIMIT`; large honest work is not."""

import pytest

import opspec


def doubling(first):
    blocks = "".join(f"def f{n + 1}(x):\n f{n}()\n f{n}()\n" for n in range(40))
    return f"def f0(x):\n {first}\n{blocks}f40()"


TOO_MUCH = {
    "huge range": "for _ in range(10 ** 12):\n relu()",
    "loops that emit nothing": "for a in range(99999):\n for b in range(99999):\n  pass",
    "loops of bare constants": "for a in range(99999):\n for b in range(99999):\n  1; 2; 3",
    "tower of powers": "k = 9 ** 9 ** 9",
    "repeated squaring": "k = 3\nfor _ in range(99):\n k = k * k",
    "float overflow": "k = 2.0 ** 99999",
    "long string": "k = 'a' * 10 ** 9",
    "doubling list": "k = [1]\nfor _ in range(99):\n k = k + k",
    "shared sublists": "k = [1]\nfor _ in range(45):\n k = [k, k]",
    "recursion": "def f(x):\n return f(x)\nf()",
    "doubling blocks": doubling("relu()"),
    "doubling empty blocks": doubling("pass"),
    "nested brackets": "k = " + "(" * 5000 + "1" + ")" * 5000,
    "nested lists": "k = " + "[" * 60 + "]" * 60,
    "long chain": "k = " + "1 + " * 99999 + "1",
    "many digits": "k = " + "9" * 9999,
    "many nodes": "for _ in range(150000):\n relu()\n relu()",
    "many lines": "relu()\n" * 500_000,
    "many calls on one line": "relu();" * 300_000,
    "many words": "k = [" + "1," * 1_500_000 + "]",
    "many outputs": "chunk(2000000000)",
    "much text": "#" * (5 << 20),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_past_a_limit(refused, name):
    assert refused("x[B, 4] -> out\n" + TOO_MUCH[name]).code == "E_LIMIT"


def test_the_most_nodes_resolve_backward():
    plan = opspec.resolve("x[B, 4] -> out[B, 7]\nlinear()\nfor _ in range(199_999):\n relu()")
    assert plan.parameters == 35


@pytest.mark.parametrize(
    "lines", ["relu()\n", "linear(\nout_features=4)\n", "if 0:\n  pass\nelse:\n  relu()\n"]
)
def test_long_text_keeps_its_statements_and_their_lines(refused, lines):
    text = "x[B, 4] -> out\n" + (lines.replace("\n", "  # padding" * 9 + "\n") * 3000)
    assert len(opspec.resolve(text).nodes) == 3000
    for mistake in ("rellu()", "relu("):
        assert refused(text + mistake).diagnostics[0].line == text.count("\n") + 1


def test_an_hour_of_audio():
    plan = opspec.resolve(f"x[B, 1, {48000 * 3600}] -> out\nconv1d(512, 9, padding=4)\nflatten()")
    assert plan.output_shapes["out"] == ("B", 512 * 48000 * 3600)
