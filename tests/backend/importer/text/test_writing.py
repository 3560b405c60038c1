"""How the text reads."""

import textwrap

import pytest

import opspec
from opspec.backend.importer.program import Formula
from opspec.backend.importer.text.writing import write

B, T = Formula("B"), Formula("T")
ATTENTION = "scaled_dot_product_attention"


def mlp(net, x, name="mlp", width=24):
    with net.scope("MLP", name):
        return net.linear(net.call("relu", net.linear(x, "up", width), gives=(B, T, width)), "down")


def stack(net, depth, layer):
    h = net.input("x")
    for number in range(depth):
        with net.scope("Layer", f"layers.{number}"):
            h = layer(h, number)
    return h


def residuals(net, depth):
    h = stack(net, depth, lambda h, _: net.call("add", h, mlp(net, h)))
    settings = {"hidden_size": 8, "intermediate_size": 24, "num_layers": depth, "eos_id": 24}
    return net.program(settings, out=net.linear(h, "head", 5))


def alternating(net, depth):
    near, far = net.input("near", (T, T)), net.input("far", (T, T))

    def layer(h, number):
        return mlp(net, net.call(ATTENTION, h, h, h, far if number % 2 else near))

    return net.program(out=stack(net, depth, layer))


def first_makes_bias(net, depth):
    made = []

    def layer(h, number):
        made.append(net.linear(h, "bias") if number == 0 else made[0])
        return mlp(net, net.call("add", h, made[0]))

    return net.program(out=stack(net, depth, layer))


def stages(net, depth):
    h = net.input("x")
    for stage, width in enumerate([16, 40, 56]):
        with net.scope("Stage", f"stages.{stage}"):
            for number in range(depth + stage - 1):
                with net.scope("Layer", f"layers.{number}"):
                    net.width = width
                    h = net.call(
                        "add",
                        mlp(net, h, width=4 * width),
                        net.linear(h, "skip") if number == 0 else h,
                    )
    return net.program(out=h)


def one_layer_again(net, depth):
    h = net.input("x")
    for _ in range(depth):
        with net.scope("Layer", "layer"):
            h = net.call("add", h, mlp(net, h))
    return net.program(out=h)


def skips(net, depth):
    h, kept = net.input("x"), []
    for number in range(depth):
        kept.append(h := mlp(net, mlp(net, h, f"down.{number}"), f"mix.{number}"))
    h = net.linear(h, "middle")
    for number in range(depth):
        h = mlp(net, mlp(net, net.call("add", h, kept.pop()), f"up.{number}"), f"out.{number}")
    return net.program(out=h)


def dense(net, depth):
    features = [net.input("x")]
    for number in range(depth):
        with net.scope("DenseLayer", f"layers.{number}"):
            whole = (B, T, 8 * len(features))
            h = net.call("concat", *features, gives=whole, axis=-1) if number else features[0]
            features.append(mlp(net, h))
    return net.program(out=net.call("concat", *features, gives=(B, T, 8 + 8 * depth), axis=-1))


def is_text(program, expected):
    assert write(program).text == textwrap.dedent(expected).lstrip()


def test_classes_become_blocks_and_settings_constants(recorder):
    expected = """
        x[B, T, hidden_size] -> out

        hidden_size = 8
        intermediate_size = 24
        num_layers = 3
        out_features = 5

        def MLP(x):
            relu(linear(intermediate_size, name="up"))
            linear(hidden_size, name="down")

        def Layer(x):
            return x + MLP(x, name="mlp")

        for _ in range(num_layers):
            Layer(name="layers")
        out = linear(out_features, name="head")
    """
    is_text(residuals(recorder(), 3), expected)


@pytest.mark.parametrize(
    "make, line",
    [
        (residuals, "for _ in range(num_layers):"),
        (alternating, "near if i % 2 == 0 else far"),
        (first_makes_bias, "has_bias=i == 0"),
        (stages, "widths = [16, 40, 56]"),
        (one_layer_again, 'tie=None if i == 0 else "layer0"'),
        (skips, "skips = skips + ["),
        (dense, "concat(features, axis=-1)"),
    ],
)
def test_the_text_does_not_grow_with_depth(recorder, make, line):
    shallow, deep = (write(make(recorder(), depth)).text for depth in (4, 30))
    assert line in shallow and line in deep
    assert len(shallow.splitlines()) == len(deep.splitlines()) < 40


@pytest.mark.parametrize(
    "make", [residuals, alternating, first_makes_bias, one_layer_again, skips, dense]
)
def test_another_depth_gives_the_deeper_network(recorder, make):
    text, deeper = (write(make(recorder(), depth)).text for depth in (4, 7))
    name = "num_layers" if "num_layers" in text else "depth"
    plans = opspec.resolve(text, constants={name: 7}), opspec.resolve(deeper)
    edited, expected = ([(c.module.name, c.inputs, c.tie) for c in p.graph.calls] for p in plans)
    assert edited == expected


@pytest.mark.parametrize(
    "op, args, expected",
    [
        ("scale", {"factor": -1}, "-x"),
        ("scale", {"factor": 1 / 3}, "x / 3"),
        ("shift", {"offset": -2.5}, "x - 2.5"),
        ("rsub", {"other": 1, "alpha": 1}, "1 - x"),
        ("rsub", {"other": 1, "alpha": 2}, "rsub(1, alpha=2)"),
        ("rdiv", {"other": T, "reverse": True}, "x / T"),
        ("pow", {"exponent": -2, "reverse": True}, "(-2) ** x"),
        ("pow", {"exponent": -0.5}, "x ** -0.5"),
        ("ge", {"other": 0}, "x >= 0"),
        ("select", {"dim": 1, "index": -1}, "x[:, -1]"),
        ("unsqueeze", {"dim": -1}, "x[..., None]"),
        ("narrow", {"dim": 1, "start": 0, "stop": Formula("T - 1")}, "x[:, :T - 1]"),
        ("strided_slice", {"dim": 2, "start": 1, "step": 2}, "x[..., 1::2]"),
        ("softmax", {"dim": -1}, "softmax()"),
        ("mean", {"dim": (1,), "keepdim": True}, "mean(dim=1, keepdim=True)"),
        ("permute", {"dims": (0, 2, 1)}, "permute(0, 2, 1)"),
    ],
)
def test_a_call_takes_its_shortest_form(recorder, op, args, expected):
    net = recorder()
    program = net.program(y=net.call(op, net.input("x"), **args))
    assert write(program).text.splitlines()[-1] == f"y = {expected}"


def test_a_number_that_follows_a_flag_is_no_parameter(recorder):
    net = recorder()

    def layer(h, number):
        h = net.linear(h, "first") if number == 0 else h
        return mlp(net, net.call("scale", h, factor=1 / 16 if number else 1 / 8))

    text = write(net.program(out=stack(net, 4, layer))).text
    assert "x * (1 / 8 if has_first else 1 / 16)" in text


@pytest.mark.parametrize("name", ["linear", "range", "class", "forward", "n0", "0", 'a"\n#', "名"])
def test_odd_names_change_nothing(recorder, name):
    net = recorder()
    h = net.input("x")
    for number in range(4):
        with net.scope(name, f"{name}.{number}"):
            h = net.linear(net.call("relu", net.linear(net.call("relu", h), name, 24)), f"{name}_")
    written = write(net.program({name: 8, f"{name}_size": 24}, (f"{name}\nrelu()",), y=h))
    assert "def " in written.text and "for " in written.text
    assert opspec.resolve(written.text).parameters == 4 * (9 * 24 + 25 * 8)
