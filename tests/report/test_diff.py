import json
import random

import pytest
import torch

import opspec
from opspec.api import zoo_names
from opspec.cli import main

HEAD = "x[B, 8] -> out\n"


def lines(old, new):
    return [(c.kind, c.path, c.detail) for c in opspec.diff(HEAD + old, HEAD + new).changes]


@pytest.mark.parametrize("name", zoo_names())
def test_a_plan_equals_itself_when_read_back(name):
    plan = opspec.resolve(opspec.zoo(name))
    again = opspec.plan_from_json(plan.to_json())
    assert plan == again
    assert hash(plan) == hash(again)
    assert opspec.diff(plan, again).fitting == {key: key for key in plan.weights}


def test_the_spelling_does_not_count():
    loop = "x[B, 8] -> out[B, 4]\nfor width in [6, None]:\n    linear(width, bias=True)"
    assert opspec.resolve(loop) == opspec.resolve(HEAD + "h = linear(6)  # wide\nlinear(h, 4)")
    assert opspec.resolve(loop) != loop


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("linear(4)", "linear(4, bias=False)", [("changed", "n0", "bias True -> False")]),
        ("relu()", "relu(name='act')", [("changed", "act", "was named n0")]),
        ("linear(4)", "linear(4, init=zeros())", [("changed", "n0", "another `init=`")]),
        ("linear(4)", "linear(4, trainable=False)", [("changed", "n0", "another `trainable=`")]),
        ("h = relu()\nh - x", "h = relu()\nx - h", [("changed", "n1", "takes x, n0")]),
        ("h = relu()\ntanh(h) + h", "h = relu()\ntanh(x) + h", [("changed", "n1", "takes x")]),
        ("x * 2", "x * 3", [("changed", "n0", "factor 2 -> 3")]),
        (
            "linear(8, name='a')\nlinear(8)",
            "linear(8, name='a')\nlinear(8, tie='a')",
            [("changed", "a", "is an earlier layer again")],
        ),
        (
            "linear(8, name='a')\nlinear(8, name='b')\nlinear(tie='a')",
            "linear(8, name='a')\nlinear(8, name='b')\nlinear(tie='b')",
            [("changed", "b", "is called again in place of a")],
        ),
        (
            "def f(x):\n    linear(8)\nf(name='b')",
            "def g(x):\n    linear(8)\n    relu()\ng(name='b')",
            [("changed", "b", "was made by f"), ("added", "b.n1", "[B, 8] -> [B, 8]")],
        ),
        (
            "def f(x):\n    linear(8)\nf()",
            "def g(x):\n    linear(8)\ng()",
            [("changed", "n0", "was made by f")],
        ),
        (
            "def f(x):\n    linear(8)\nf()",
            "def f(x):\n    linear(8)\n    relu()\nf()",
            [("added", "n0.n1", "[B, 8] -> [B, 8]")],
        ),
        (
            "h = tanh()\nrelu(h)",
            "h = tanh()\nrelu(x + h)",
            [("added", "n1", "a=[B, 8], b=[B, 8] -> [B, 8]")],
        ),
    ],
)
def test_each_kind_of_change(old, new, expected):
    assert lines(old, new) == expected
    assert opspec.resolve(HEAD + old) != opspec.resolve(HEAD + new)


def test_named_layers_that_move_are_the_same_layers():
    a, b = "a = linear(x, 8, name='a')\n", "b = linear(x, 8, name='b')\n"
    assert lines(a + b + "a - b", b + a + "a - b") == [("changed", "a", "has moved")]
    a, b = "linear(8, name='a')\n", "layer_norm(name='b')\n"
    assert lines(a + b, b + a) == [
        ("changed", "b", "takes x"),
        ("changed", "a", "has moved; takes b"),
        ("changed", "", "gives a"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "fitting"),
    [
        (
            "linear(4, bias=False)",
            "def f(x):\n    linear(4, bias=False)\nf()",
            {"n0.n0.weight": "n0.weight"},
        ),
        (
            "def f(x):\n    rms_norm(name='a')\nf()",
            "rms_norm(name='a')",
            {"a.weight": "n0.a.weight"},
        ),
        ("layer_norm(name='norm')", "rms_norm(name='norm')", {"norm.weight": "norm.weight"}),
        ("layer_norm(name='norm')", "linear(4, bias=False, name='norm')", {}),
    ],
)
def test_weights_fit_though_their_layer_was_regrouped_or_replaced(old, new, fitting):
    found = opspec.diff(HEAD + old, HEAD + new)
    assert (found.fitting, found.resized) == (fitting, {})


def test_a_line_inserted_in_a_loop_is_one_line():
    text = HEAD + "for width in [3, 4, 5]:\n    linear(width)\n    {}\n    relu()"
    found = opspec.diff(text.format(""), text.format("layer_norm()"))
    assert [change.line for change in found.changes] == [4, 4, 4]
    assert "+ n1 .. n7 (3)  layer_norm  [B, 3] -> [B, 3], and others\n" in str(found)


def test_outputs_that_swap_differ():
    text = "x[B, 8] -> a, b\n{} = relu(x)\n{} = tanh(x)"
    (change,) = opspec.diff(text.format("a", "b"), text.format("b", "a")).changes
    assert change.detail == "gives n1, n0"


@pytest.mark.parametrize("seed", range(30))
def test_one_inserted_layer_is_one_line_and_the_weights_move_as_it_says(seed):
    chooser = random.Random(seed)
    layers = ["linear(8)", "linear(5)", "relu()", "layer_norm()", "dropout(0.1)"]
    old = chooser.choices(layers, k=chooser.randint(1, 12))
    new = list(old)
    new.insert(chooser.randint(0, len(old)), chooser.choice(layers))
    before, after = (opspec.network(HEAD + "\n".join(text)) for text in (old, new))
    found = opspec.diff(before, after)
    assert [change.kind for change in found.changes] == ["added"]
    assert [change.kind for change in opspec.diff(after, before).changes] == ["removed"]
    assert found.parameters == tuple(
        sum(p.numel() for p in m.parameters()) for m in (before, after)
    )
    state = {key: before.state_dict()[source] for key, source in found.fitting.items()}
    missing = after.load_state_dict(state, strict=False).missing_keys
    assert sorted(missing) == sorted([*found.resized, *found.new_weights])


def test_a_change_in_every_pass_is_one_line():
    old, new = (opspec.resolve(opspec.zoo("vit_base"), constants={"heads": n}) for n in (12, 8))
    found = opspec.diff(old, new)
    assert len(found.changed) == 12
    assert str(found).count("12 -> 8") == 1


def test_long_networks_are_compared():
    text = HEAD + "for _ in range(3000):\n    linear({})\n    relu()"
    assert len(opspec.diff(text.format(8), text.format(9)).changed) == 3000
    framed = text.format(8).replace("for", "tanh()\nfor") + "\ntanh()"
    assert len(opspec.diff(text.format(8), framed).changes) == 2


@pytest.mark.parametrize("seed", range(30))
def test_inserted_layers_are_all_that_differs_in_a_loop(seed):
    chooser, layers = random.Random(seed), ["linear(8)", "relu()", "layer_norm()"]
    old = chooser.choices(layers, k=chooser.randint(1, 5))
    new = list(old)
    new.insert(chooser.randint(0, len(old)), chooser.choice(layers))
    texts = ["\n    ".join(["for _ in range(5):", *body]) for body in (old, new)]
    assert [kind for kind, _, _ in lines(*texts)] == ["added"] * 5


def test_the_command_takes_every_kind_of_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = opspec.network(HEAD + "linear(4)")
    opspec.save(model, "a.safetensors")
    (tmp_path / "a.json").write_text(model.plan.to_json())
    (tmp_path / "b.opnet").write_text(HEAD + "linear(5)")
    assert not opspec.diff("a.safetensors", "a.json")
    assert main(["diff", "a.safetensors", "a.json", "--exit-code"]) == 0
    assert "same structure" in capsys.readouterr().out
    assert main(["diff", "a.json", "b.opnet", "--exit-code", "--format", "json"]) == 1
    assert json.loads(capsys.readouterr().out)["parameters"] == [36, 45]
    assert main(["diff", "a.json", "b.opnet", "--set", "B=2"]) == 1
    assert "do not apply" in capsys.readouterr().err


def test_a_model_whose_plan_no_longer_describes_it_is_refused():
    model = opspec.network(HEAD + "relu()")
    model.n0 = torch.nn.Tanh()
    with pytest.raises(opspec.Error, match="no longer describes"):
        opspec.diff(model, HEAD + "relu()")
