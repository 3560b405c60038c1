"""Contracts in a JSON file beside the network, and several networks at once."""

import json
from pathlib import Path

import hndl
import pytest

import opspec

SHAPES = {"input_shape": ["B", 5], "output_shape": ["B", 5, 3], "input_dtype": "int64"}


def write(stated, network="embedding(7)"):
    Path("n.hndl").write_text(network)
    Path("n.json").write_text(stated if isinstance(stated, str) else json.dumps(stated))
    return Path("n.hndl")


def test_the_contract_comes_from_the_sidecar(command):
    plan = opspec.resolve(
        write(SHAPES | {"title": "Tokens", "dtype": "float16"}, "embedding(7, 3)")
    )
    assert (plan.input_dtypes, plan.dtype, plan.parameters) == ({"x": "int64"}, "float16", 21)
    assert str(opspec.plan_from_json(plan.to_json())) == str(plan)
    assert command("check n.hndl") == (0, f"{plan}\n")
    assert all("[B, 5, 3]" in command(f"{name} n.hndl")[1] for name in ("summary", "graph"))
    assert "E_CONSTRAINT" in command("check n.hndl --shape B,6")[1]
    assert "dtype=float32" in command("check n.hndl --dtype float32")[1]


def test_ports_may_be_named(command):
    stated = {"input_shape": {"a": ["B", 2], "b": ["B", 2]}, "output_shape": {"y": ["B", 9]}}
    assert opspec.resolve(write(stated, "y = linear(a + b)")).parameters == 27


def test_a_contract_line_wins_and_other_json_is_no_sidecar(command):
    assert opspec.resolve(write(SHAPES, "x[B, 2] -> out\nrelu()")).input_shapes == {"x": ("B", 2)}
    assert opspec.resolve(write("[notes", "linear(2)"), input_shape=("B", 3)).parameters == 8


@pytest.mark.parametrize(
    "stated",
    [
        '{"input_shape": [1,',
        '["input_shape"]',
        {"output_shape": ["B", 3]},
        {"input_shape": "B,5"},
        {"input_shape": ["B", 1.5]},
        SHAPES | {"input_dtype": {"z": "int64"}},
        SHAPES | {"dtype": ["int8"]},
    ],
)
def test_a_bad_sidecar_is_named(command, stated):
    status, text = command(f"check {write(stated)}")
    assert status == 1 and "n.json" in text


@pytest.mark.parametrize(("op", "sizes"), [("conv", (9, 9)), ("conv1d", (9,))])
def test_depthwise_means_what_it_does_in_hndl(op, sizes):
    text = f'{op}(kernel_size=1)\n{op}(kernel_size=7, padding=3, groups="depthwise")'
    shapes = {"input_shape": ("B", 3, *sizes), "output_shape": ("B", 64, *sizes)}
    ours = opspec.network(text, **shapes)
    assert ours.n1.groups == hndl.resolve(text, **shapes).nodes[1].args["groups"] == 64
    assert ours.n1.weight.shape[:2] == (64, 1)


def test_every_network_is_checked(command):
    Path("bad.opnet").write_text("x[B, 2] -> out[B, 3]\nrelu()")
    status, text = command("check bad.opnet gone.opnet a.opnet")
    assert status == 1 and "1 network passed, 2 failed: bad.opnet, gone.opnet" in text
    assert command("check a.opnet")[1] in text and "E_CONSTRAINT" in text
    status, text = command("check bad.opnet a.opnet --format json")
    found = json.loads(text)
    assert (status, found["ok"], found["diagnostics"][0]["file"]) == (1, False, "bad.opnet")
    assert [each.get("parameters") for each in found["networks"]] == [None, 40]
    assert command("check a.opnet a.opnet")[0] == 0
