"""Mutated networks, specs and patterns give a result or an `opspec.Error`, and nothing else."""

import contextlib
import random
import re

import pytest

import opspec
from opspec.api import zoo_names

# pytest undoes the filter with which opspec quiets Python's parser.
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")
SPACED = """0 1 -1 2 7 1.5 1e999 True None '' 'same' [] () {} [1,2] (1,) x out B T ? * ** ... -> ,
( ) [ ] : = == + - / // % @ . # " if for def return not range(3) name= 99999999999 é x[:,0] init=0
tie={'weight':'n0.weight'}"""
WORDS = [*SPACED.split(), "\n", "\t", "    ", "\r", "\0"]


def mutated(text, draw):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(draw.randint(1, 3)):
        place, other = draw.randrange(len(tokens)), draw.choice(tokens)
        numbers = [index for index, token in enumerate(tokens) if token.isdigit()]
        match draw.randrange(6):
            case 0:
                tokens[place] = ""
            case 1:
                tokens.insert(place, draw.choice(WORDS))
            case 2:
                tokens[place] = other
            case 3 | 4 if numbers:
                tokens[draw.choice(numbers)] = draw.choice([*WORDS[:8], "3", "5", "T", "?"])
            case _:
                tokens[place] = draw.choice(WORDS)
    return "".join(tokens)


def outcome(text, **options):
    try:
        plan = opspec.resolve(text, **options)
        str(plan), plan.macs, plan.explain()
        if "registry" not in options:  # a spec with no [weights] would be built to count them
            str(plan.summary())
    except opspec.Error as error:
        assert str(error).startswith(f"error[{error.code}]")
        return error.code
    except Exception as problem:
        problem.add_note(text)
        raise
    return "ok"


def examples():
    specs = [op.spec for op in opspec.Registry().values()]
    return [(spec, f"{e.shape}\n{e.network}") for spec in specs for e in spec.examples]


def rounds(quick, thorough):
    return pytest.mark.parametrize("count", [quick, pytest.param(thorough, marks=pytest.mark.slow)])


@rounds(3000, 40_000)
def test_mutated_examples(count):
    draw, texts = random.Random(count), [text for _, text in examples()]
    seen = {outcome(mutated(draw.choice(texts), draw)) for _ in range(count)}
    assert seen >= {"ok", "E_SYNTAX", "E_NAME", "E_ARGUMENT", "E_CONSTRAINT", "E_AMBIGUOUS"}
    assert "E_SPEC" not in seen


@rounds(300, 5000)
def test_mutated_zoo(count):
    draw = random.Random(count)
    texts = [re.sub("#.*", "", opspec.zoo(name).read_text("utf-8")) for name in zoo_names()]
    seen = {outcome(mutated(draw.choice(texts), draw)) for _ in range(count)}
    assert seen >= {"ok", "E_SYNTAX", "E_NAME", "E_ARGUMENT", "E_CONSTRAINT"}
    assert "E_SPEC" not in seen


def test_mutated_patterns():
    draw = random.Random(0)
    shape = "x[B, 3, H, ?]:float32, y[B, 2 * H + 1] -> out[B, N, H / 2, 4]"
    seen = {outcome("out = relu(x)\nflatten(y)", shape=mutated(shape, draw)) for _ in range(2000)}
    assert seen >= {"E_SYNTAX", "E_NAME", "E_DTYPE"}


@rounds(1000, 15_000)
def test_mutated_specs(count, tmp_path):
    draw, cases, seen = random.Random(count), examples(), set()
    for _ in range(count):
        spec, network = draw.choice(cases)
        text = re.sub(r'description = """.*?"""', "", spec.files[0].text, flags=re.S)
        text = re.sub(r'(doc|summary) = "[^"]*"', r'\1 = "d"', text.split("[[examples]]")[0])
        (tmp_path / "mine.toml").write_text(mutated(text, draw), encoding="utf-8")
        network = re.sub(rf"\b{spec.name}\(", "mine(", network)
        with contextlib.suppress(opspec.Error):
            registry = opspec.Registry(tmp_path)
            try:
                seen.add(outcome(network, registry=registry))
            except Exception as problem:
                problem.add_note((tmp_path / "mine.toml").read_text("utf-8"))
                raise
    assert seen >= {"ok", "E_SPEC", "E_CONSTRAINT"}


@pytest.mark.parametrize(
    "text",
    [
        'shape = "x[*S] -> out[*moved(S, [0, 1], [1, 1])]"',
        'shape = "x[B, D] -> *out[B, D]"\nports.out.count = "[1][2]"',
    ],
)
def test_a_formula_that_fails_is_laid_at_its_spec(registry_of, text):
    spec = f'version = 1\ncategory = "c"\nsummary = "s"\n{text}\ntorch.forward = "x"'
    assert outcome("x[B, 4] -> out\nout = mine()", registry=registry_of(mine=spec)) == "E_SPEC"
