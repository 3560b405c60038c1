"""An override is of its constant's kind, and a contract's dtype is read as torch reads it."""

import pytest
import torch

import opspec
from opspec.cli import main

TEXT = """x[B, 4, 8, 8] -> out
use_head = True
depth = 1
kind = "1"
extra = None
stages = [True, False]
padding = 0
conv(4, 3, padding=padding)
for on in stages * depth:
    if on:
        relu()
if use_head or kind == "2" or extra:
    linear(2)
"""


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("use_head", "False"),
        ("use_head", "no"),
        ("use_head", 2),
        ("use_head", [False]),
        ("depth", "2"),
        ("depth", True),
        ("kind", 2),
        ("extra", "none"),
        ("stages", ["no", "no"]),
        ("stages", "no"),
        ("padding", "none"),
    ],
)
def test_an_override_of_another_kind_is_refused(refused, name, value):
    problem = refused(TEXT, constants={name: value})
    assert [found.code for found in problem.diagnostics] == ["E_ARGUMENT"]
    assert f"`{name}`" in problem.diagnostics[0].message


def test_the_command_refuses_it_too(tmp_path, capsys):
    (tmp_path / "a.opnet").write_text(TEXT)
    assert main(["check", str(tmp_path / "a.opnet"), "--set", "use_head=no"]) == 1
    assert "`use_head` is True or False" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("constants", "shape"),
    [
        ({"use_head": False}, (4, 6, 6)),
        ({"use_head": 0, "extra": 3}, (4, 6, 2)),
        ({"padding": "same"}, (4, 8, 2)),
        ({"padding": [1, 0], "use_head": False, "stages": []}, (4, 8, 6)),
    ],
)
def test_one_of_its_kind_or_one_that_only_ops_read_is_taken(constants, shape):
    assert opspec.resolve(TEXT, constants=constants).output_shapes["out"][1:] == shape


@pytest.mark.parametrize("word", ["long", "int", "short", "half", "float", "double", "torch.int8"])
def test_a_dtype_is_read_as_torch_reads_it(word):
    dtype = getattr(torch, word.removeprefix("torch."))
    model = opspec.network(f"x[B, 2]:{word} -> out:{word}\nx[:, 0]")
    assert model(torch.ones(1, 2, dtype=dtype)).dtype is dtype


def test_other_names_of_dtypes(refused):
    assert opspec.resolve("x[B]:fp16 -> out\nrelu()", dtype="half").input_dtypes == {"x": "float16"}
    assert "did you mean `int64`" in str(refused("x[B]:Long -> out\nrelu()"))
    assert "did you mean `float16`" in str(refused("x[B] -> out\ncast('half')"))
    assert "did you mean" not in str(refused("x[B]:uint16 -> out\nrelu()"))
