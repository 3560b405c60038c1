"""Breaks the zoo's networks and the ops' examples at random, and follows the advice."""

import ast
import random
import re

import pytest

import opspec
from opspec.base import resources


def _networks():
    zoo = [path.read_text() for path in sorted(resources.NETWORKS.glob("*.opnet"))]
    registry = opspec.Registry()
    examples = [
        f"{example.shape}\n{example.network.strip()}"
        for name in sorted(registry)
        for example in registry[name].spec.examples
        if not example.error and example.dtype == "float32"
    ]
    return zoo, examples


def _misspelt(rng, word):
    at = rng.randrange(len(word))
    swapped = word[:at] + word[at : at + 2][::-1] + word[at + 2 :]
    return rng.choice([word[:at] + word[at + 1 :], word[:at] + word[at] + word[at:], swapped])


_MUTATIONS = [
    *[(r"\b[a-z]\w+", _misspelt)] * 4,
    (r"\b\d+\b", lambda rng, n: str(rng.choice([int(n) + 1, int(n) * 2, -1]))),
    (r'"\w+"', lambda rng, word: word[1:-1]),
    (r"(?m)^ *\w+\(.*\)\n", lambda rng, line: ""),
    (r"(?<=\[B, )\d+, \w+, \w+(?=\])", lambda rng, axes: re.sub(r"(\d+), (.*)", r"\2, \1", axes)),
    (r"\](?= ->)", lambda rng, _: f"]:{rng.choice(['int64', 'bool', 'float32', 'flaot32'])}"),
    (r"\bbroadcast_|\(\)", lambda rng, _: ""),
]


def mutated(rng, text):
    text = re.sub(r" *#.*", "", text)
    pattern, change = rng.choice([pair for pair in _MUTATIONS if re.search(pair[0], text)])
    found = rng.choice(list(re.finditer(pattern, text)))
    return text[: found.start()] + change(rng, found[0]) + text[found.end() :]


def applied(text, edits):
    """As an editor would, from the JSON."""
    starts = [0, *(found.end() for found in re.finditer("\n", text))]
    for edit in sorted(edits, key=lambda e: (e["line"], e["column"]), reverse=True):
        start = starts[edit["line"] - 1] + edit["column"] - 1
        stop = starts[edit["end_line"] - 1] + edit["end_column"] - 1
        text = text[:start] + edit["replacement"] + text[stop:]
    return text


def _with_keyword(text, line, op, keyword, value):
    """The text with an argument of the one such call on a line replaced, if there is one."""
    contract, _, body = text.lstrip("\n").partition("\n")
    line -= text.count("\n") - body.count("\n")
    tree = ast.parse(body)
    calls = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and n.lineno == line]
    given = [k for c in calls if ast.unparse(c.func) == op for k in c.keywords if k.arg == keyword]
    if len(given) != 1 or not isinstance(given[0].value, ast.Constant):
        return None
    given[0].value = ast.Constant(value)
    return f"{contract}\n{ast.unparse(tree)}"


def follow(text):
    """Checks every piece of advice that can be followed as written, and counts them."""
    before, followed = opspec.analyze(text).diagnostics, 0
    messages = [diagnostic.message for diagnostic in before]
    for diagnostic in before:
        for fix in diagnostic.to_json()["fixes"]:
            assert fix["help"] in diagnostic.helps
            edited = applied(text, fix["edits"])
            line = diagnostic.line + edited.count("\n") - text.count("\n")
            left = [d.message for d in opspec.analyze(edited).diagnostics if d.line == line]
            others = [d.message for d in before if d is not diagnostic]
            assert set(left) <= set(others), (edited, fix["help"])
            followed += 1
        for help_text in diagnostic.helps:
            if help_text.startswith("did you mean"):
                assert help_text in [fix.help for fix in diagnostic.fixes], text
            if found := re.match(
                r"`(\w+)` = (\d+).*?(?: in (\w+) on line (\d+))? would", help_text
            ):
                keyword, value, op, line = found.groups()
                op = op or diagnostic.message.partition(":")[0]
                edited = _with_keyword(text, int(line or diagnostic.line), op, keyword, int(value))
                if edited:
                    left = [d.message for d in opspec.analyze(edited).diagnostics]
                    assert set(left) <= set(messages) and len(left) < len(messages), edited
                    followed += 1
            if found := re.match(r"only (.*) fits", help_text):
                sizes = {name: int(n) for name, n in re.findall(r"(\w+) = (\d+)", found[1])}
                left = [d.message for d in opspec.analyze(text, constants=sizes).diagnostics]
                assert diagnostic.message not in left, text
                followed += 1
    return followed


@pytest.mark.parametrize(
    ("seed", "count"), [(0, 100), pytest.param(1, 800, marks=pytest.mark.slow)]
)
def test_advice_on_a_mutated_network_can_be_followed(seed, count):
    rng, (zoo, examples) = random.Random(seed), _networks()
    texts = [mutated(rng, rng.choice(examples if n % 5 else zoo)) for n in range(count)]
    assert sum(map(follow, texts)) > count // 3
