"""A spec's code gives, once it is folded and pruned, what Python gives for it as written."""

import ast
import itertools
import math
import textwrap

import pytest
import torch

import opspec

HEAD = """
version = 1
category = "mine"
summary = "A test."
shape = "x[B, D] -> out[B, D]"
args.n = { type = "int", min = -9, positional = true }
args.mode = { type = "str", positional = true }
"""
HELPERS = """
LOG = []

def note(value):
    LOG.append(value)
    return value

def pick(x, on=False, *more, by=2):
    if on:
        x = x * by
    return x + sum(more)

def push(items):
    items.append(1)

def ignore(x, unused):
    return x

def count(a, b, c):
    return a + 2 * b + 3 * c

def seven(x):
    x.add_(1)
    return 7
"""
BODIES = [
    "return x * n**2 - n + (-n) ** 2 + 2**n",
    "if x.sum() > 0:\n    n = 5\nreturn x + n",
    "k = 0\nif x.sum() > 0:\n    k = n\nelse:\n    return x\nreturn x + (1 if k else 2)",
    "k = None\nfor i in range(3):\n    x = x + (5 if k is None else k)\n    k = i + n\nreturn x",
    "while n > 0:\n    n -= 1\n    x = x * 2\nreturn x + n",
    "k = 1\ndef get():\n    return k\nk = n\nreturn x + get()",
    "k = 1\ndef bump():\n    nonlocal k\n    k += n\nbump()\nreturn x + (3 if k == 1 else k)",
    "def get():\n    return k\nk = 1\ny = get()\nk = n\nreturn x + y + get()",
    "try:\n    k = 4\n    k = 6 // n\nexcept ZeroDivisionError:\n    pass\nreturn x + k",
    "found = nn.ParameterDict().get(mode)\nreturn x + (1 if found is None else 2)",
    "k = 0\ny = (k := n) + 1\nreturn x + y + (10 if k else 0)",
    "k = 0\ntry:\n    k = 6 // n\nexcept ZeroDivisionError:\n    k = -1\nreturn x + (k or 9)",
    "a, b = n, 1\na, b = b, a\nreturn x + 10 * a + b",
    "a, b = mode == 'a', 0\na, b = b, a\nreturn x + (1 if a else 2) + (4 if b else 8)",
    "items = [n for _ in range(2)]\npush(items)\nreturn x + len(items) + sum(items)",
    "items = [0] * 2\nitems[0] = n\nreturn x + sum(items)",
    "a = b = [0] * 2\nb.append(n)\nreturn x + sum(a)",
    "return x + sum([n * 2 for n in range(3)]) + sum(m + n for m in (1, 2))",
    "return (lambda n, m=n: x + n + m)(4)",
    "return x + (n and 4) + (n or 8) + (mode and 1 or 2)",
    "LOG.clear()\nif note(1) and n > 9:\n    x = x * 2\nk = note(2)\nreturn x + len(LOG)",
    "LOG.clear()\nx = ignore(x, note(n))\nreturn x + len(LOG)",
    "return pick(x) + pick(x, mode == 'a') + pick(x, True, 1, n, by=n) + pick(x=x, on=n)",
    "return count(*[x, x], n) + count(n, *(x + 1, 2)) + count(c=x, b=1, a=n)",
    "x = x.clone()\nreturn seven(x) + x",
    "match mode:\n    case 'a':\n        n = 0\n    case _:\n        n += 4\nreturn x + n",
    "return x + {'a': 1}.get(mode, n) + len(f'{mode}{n:3}') + (1, 2, 3)[n % 3]",
    "return x + (0 < n < 3) + (mode in ('a', 'b')) + (n is None) + max(n, 0) + abs(n)",
    "len = n\nreturn x + len",
    "class Own:\n    k = n\n    def get(self):\n        return self.k + D\nreturn x + Own().get()",
    "k: int = n\nassert D == 2\nwith torch.no_grad():\n    k = k + 1\nreturn x + k",
    "found = {}.get(mode)\nreturn x + (1 if found is None else 2) + (3 if x.grad is None else 4)",
    "if mode == 'a':\n    pass\nelif x.sum() > 0:\n    if n > 9:\n        x = -x\n"
    "else:\n    x = 2 * x\nreturn x",
    "return x + 1 / n if n else x + math.inf",
]
CALLS = list(itertools.product([-2, 0, 1, 3], ["a", ""]))


@pytest.mark.parametrize("body", BODIES)
def test_it_gives_what_the_code_would(body, registry_of):
    spec = f"{HEAD}[torch]\nhelpers = ['''{HELPERS}''']\nforward = '''\n{body}\n'''"
    registry = registry_of(own=spec)
    names = {"torch": torch, "nn": torch.nn, "math": math, "D": 2}
    exec(f"{HELPERS}\ndef written(x, n, mode):\n{textwrap.indent(body, '    ')}", names)
    calls = [f"own(x, {n}, {mode!r})" for n, mode in CALLS]
    # Together they share classes, and their arguments are parameters. Alone those are literals.
    together = opspec.network(f"x[B, 2] -> out\nconcat({', '.join(calls)})", registry=registry)
    for index, (call, arguments) in enumerate(zip(calls, CALLS, strict=True)):
        alone = opspec.network(f"x[B, 2] -> out\n{call}", registry=registry)
        for x in (torch.tensor([[1.0, 2.0]]), torch.tensor([[-1.0, -2.0]])):
            expected = names["written"](x, *arguments)
            assert torch.equal(alone(x), expected), call
            assert torch.equal(together[index](x), expected), call


def test_a_huge_argument_is_not_computed_with(registry_of, source_of):
    forward = "x + 3**n + len((1,) * n) + len([0] * n) + len([k for k in range(n)])"
    registry = registry_of(own=f"{HEAD}torch.forward = '{forward}'")
    assert "3 ** 2000000000" in source_of("x[B, 2] -> out\nown(2000000000, '')", registry=registry)


def branches(source):
    """The tests that are left outside the check of the inputs."""
    tree = ast.parse(source.partition("    def _check(")[0])
    return [ast.unparse(n.test) for n in ast.walk(tree) if isinstance(n, ast.If | ast.IfExp)]


def test_a_llama_has_no_branch_and_no_word_of_what_it_does_not_use(source_of):
    source = source_of(opspec.zoo("llama3_8b"), shape="ids[B, T]:int64 -> out")
    assert branches(source) == []
    words = ["yarn", "softcap", "window", "mask", "dropout", "interleaved", "math"]
    assert [word for word in words if word in source.lower()] == []
    lines = source.splitlines()
    assert len(lines) <= 250 and max(map(len, lines)) <= 88


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("attention(2, mask=keep, causal=True, window_size=3, logit_softcap=5.0, rope=True)", []),
        ("attention(2, dropout=0.1, qk_norm='rms_norm')", ["self.training"]),
        ("pool_tokens(mask=keep)", []),
        ("joint_attention(x, x, 2, qk_norm='l2_norm')[0]", []),
    ],
)
def test_only_what_changes_between_calls_is_asked(source_of, text, left):
    ports = "x[B, T, 8], keep[B, T]:bool" if "keep" in text else "x[B, T, 8]"
    assert branches(source_of(f"{ports} -> out\n{text}")) == left
