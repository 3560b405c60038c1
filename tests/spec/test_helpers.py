"""Helpers, inline and in Python files beside a spec."""

import pickle
import shutil

import pytest
import torch

import opspec
from opspec.spec.format.helpers import definitions

SPEC = """version = 1
category = "activation"
summary = "A test."
shape = "x[...] -> out[...]"

[torch]
forward = "{forward}"
helpers = ['''
{helpers}
''']
"""
NETWORK = "x[B, 2] -> out\nmine()"


def write(folder, helpers, forward="f(x)", **files):
    (folder / "ops").mkdir(exist_ok=True)
    (folder / "ops/mine.toml").write_text(SPEC.format(helpers=helpers, forward=forward))
    for name, text in files.items():
        path = folder / "ops" / f"{name.replace('__', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return opspec.Registry(folder / "ops")


def value(registry):
    return opspec.resolve(NETWORK, registry=registry).build()(torch.ones(1, 2))[0, 0].item()


def test_only_what_is_needed_comes_in_order_with_its_lines(tmp_path):
    registry = write(
        tmp_path,
        "from .lib.outer import f, unused\n\nOFFSET = 1  # one",
        lib__outer='"Doc."\nfrom ..inner import g\n\ndef f(x):\n    return g(x)\n\nunused = 2\n',
        inner="import math, os\nTWO = 2\ndef g(x, os=1):\n    return x * TWO * math.e * os\n",
    )
    found = definitions(registry["mine"].spec, ["f", "OFFSET", "x"])
    assert [(d.names, d.file.rpartition("/")[2], d.line) for d in found] == [
        (("math",), "inner.py", 1),
        (("TWO",), "inner.py", 2),
        (("g",), "inner.py", 3),
        (("f",), "outer.py", 4),
        (("OFFSET",), "mine.toml", 11),
    ]
    assert [found[0].text, found[-1].text] == ["import math", "OFFSET = 1  # one"]


def test_each_file_has_its_own_names(tmp_path):
    step = "GAIN = {}\ndef step(x):\n    return x * GAIN\n"
    step += "def f(x, GAIN=0):\n    return step(x) + GAIN\n"
    registry = write(
        tmp_path,
        "from .a import f\nfrom .b import f as g\nfrom .c import h\ndef step(x):\n    return -x",
        "f(x) + g(x, GAIN=1000) + step(x) + h(x) + abs(-x)",
        a=step.format(10),
        b=step.format(100),
        c="from math import floor as F\ndef abs(x):\n    return 0\nh = lambda x: abs(x) + F(0.5)\n",
    )
    assert value(registry) == 1110


def test_statements_that_act_are_kept(tmp_path):
    helpers = "TABLE = {}\ndef note(f):\n    TABLE['a'] = f\n@note\ndef _(x):\n    return x * 3\n"
    helpers += "TABLE['b'] = 4\ndef f(x):\n    return TABLE['a'](x) + TABLE['b']"
    spec = write(tmp_path, helpers)["mine"].spec
    names = {}
    exec("\n".join(d.text for d in definitions(spec, ["f"])), names)
    assert names["f"](1) == 7


def test_a_later_helper_replaces_an_imported_one_for_its_callers(tmp_path):
    helpers = "from .a import f, g\nold = g\ndef g(x):\n    return old(x) * 5"
    registry = write(tmp_path, helpers, a="def g(x):\n    return x + 1\ndef f(x):\n    return g(x)")
    assert value(registry) == 10


@pytest.mark.parametrize(
    ("helpers", "files", "place", "words"),
    [
        ("\nfrom .aa import f", {"aaa": ""}, ("mine.toml", 10), "did you mean `aaa`"),
        ("from .a import f", {"a": "ff = 1"}, ("mine.toml", 9), "a.py does not define `f`"),
        ("from .a import f", {"a": "\n\ndef f(:\n"}, ("a.py", 3), "invalid Python"),
        (
            "from .a import f",
            {"a": "\nfrom .b import f", "b": "from .a import f"},
            ("b.py", 1),
            "circle",
        ),
        ("from . import f", {"f": ""}, ("mine.toml", 9), "from .f import NAME"),
    ],
)
def test_a_bad_import_is_shown_on_its_line(tmp_path, helpers, files, place, words):
    with pytest.raises(opspec.Error) as caught:
        value(write(tmp_path, helpers, **files))
    span = caught.value.diagnostics[0].span
    assert (caught.value.code, span.file.rpartition("/")[2], span.line) == ("E_SPEC", *place)
    assert words in str(caught.value)


def test_a_helper_file_is_part_of_its_spec(tmp_path):
    registry = write(tmp_path, "from .a import f", a="from .b import f", b="f = lambda x: x * 2")
    before = opspec.resolve(NETWORK, registry=registry).to_json()
    assert registry.is_current()
    edited = write(tmp_path, "from .a import f", b="f = lambda x: x * 3")
    assert not registry.is_current()
    assert opspec.resolve(NETWORK, registry=edited).to_json() != before
    travelling = pickle.dumps(edited)
    shutil.rmtree(tmp_path / "ops")
    assert (value(registry), value(pickle.loads(travelling))) == (2, 3)


def test_checking_runs_no_helper_file(tmp_path):
    registry = write(tmp_path, "from .a import f", a="f = 1\nraise SystemExit")
    assert opspec.resolve(NETWORK, registry=registry).output_shapes == {"out": ("B", 2)}
