"""`opspec test` reads all of a spec's Python, whether or not any call runs it."""

import json

import pytest

import opspec
from opspec import cli
from opspec.verify.checks.code import code_diagnostics

pytest_plugins = ["pytester"]
SPEC = '''version = 2
category = "test"
summary = "A test."
shape = "x[B, D] -> out[B, D]"
[[reference]]
when = "D < 0"
code = """
y = same(x)  # reference
return x
"""
[torch]
helpers = ["from .steps import first", """
def second(x):
    return first(x)  # inline
"""]
forward = """
def inner(hidden):
    return hidden
if D < 0:
    x = second(x)  # forward
return x
"""
[verify]
helpers = """
from .oracle import copy
def same(x):
    return copy(x)  # verify
"""
[[upgrades]]
version = 1
weights = """
weights.clear()
x = D  # upgrade
"""
'''
FILES = {
    "mine.toml": SPEC,
    "steps.py": "def first(x):\n    return x\n\ndef spare(x):\n    return x  # file\n",
    "oracle.py": "def copy(x):\n    return x  # oracle\n",
}
MARKS = ["reference", "inline", "forward", "verify", "upgrade", "file", "oracle"]


def plant(folder, mark, mistake):
    """Writes the files with the marked line replaced, and gives its place."""
    place = None
    for name, text in FILES.items():
        lines = text.split("\n")
        for index, line in enumerate(lines):
            if line.endswith(f"  # {mark}"):
                lines[index] = line[: len(line) - len(line.lstrip())] + mistake
                place = str(folder / name), index + 1
        (folder / name).write_text("\n".join(lines))
    return place


@pytest.mark.parametrize(
    "mistake", ["y = hidden", "y = = 1", "break", "from .steps import nothing"]
)
@pytest.mark.parametrize("mark", MARKS)
def test_a_mistake_is_reported_on_its_own_line(tmp_path, capsys, mark, mistake):
    place = plant(tmp_path, mark, mistake)
    assert cli.main(["test", str(tmp_path), "--examples-only", "--format", "json"]) == 1
    found = json.loads(capsys.readouterr().out)["diagnostics"]
    assert [(d["code"], d["file"], d["line"]) for d in found] == [("E_SPEC", *place)]


@pytest.mark.parametrize(
    "code",
    [
        "pass",
        "try: y = 1\n    except ValueError as e: raise TypeError from e",
        "for i in range(2):\n        if i: x = last\n        last = x",
    ],
)
def test_sound_code_passes(tmp_path, code):
    plant(tmp_path, "forward", code)
    assert code_diagnostics(opspec.Registry(tmp_path)["mine"]) == ()


def test_the_builtin_specs_pass():
    assert [d.render() for op in opspec.Registry().values() for d in code_diagnostics(op)] == []


def test_pytest_reports_it_too(pytester):
    pytester.makepyprojecttoml('[tool.opspec]\nspecs = ["ops"]')
    plant(pytester.mkdir("ops"), "file", "return hidden")
    result = pytester.runpytest("-k", "code", "ops")
    result.assert_outcomes(failed=1, deselected=1)
    result.stdout.fnmatch_lines(["*`hidden` is not defined", "*steps.py:5:*"])
