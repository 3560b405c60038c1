"""The network language, checked through plans and the models that they build."""

import numpy as np
import pytest
import torch

import opspec

RESIDUAL = """x[B, 3, 32, 32] -> out[B, 10]
width = 64
def residual(x, channels):
    conv(channels, 3, padding="same")
    relu()
    h = conv(kernel_size=3, padding="same")
    return x + h
conv(width, 3, padding="same", name="stem")
for channels in [width, 2 * width]:
    residual(channels)
global_avg_pool()
linear()"""


def test_constants_loops_and_blocks():
    plan = opspec.resolve(RESIDUAL)
    assert plan.parameters == 223946
    assert [(node.name, node.op) for node in plan.nodes[:3]] == [
        ("stem", "conv"),
        ("n1", "residual"),
        ("n2", "residual"),
    ]
    assert "n2.n2.weight" in plan.build().state_dict()


def test_constants_can_be_overridden(refused):
    plan = opspec.resolve(RESIDUAL, constants={"width": np.int64(4)})
    assert [node.children[0].args["out_channels"] for node in plan.nodes[1:3]] == [4, 8]
    assert "did you mean `width`" in str(refused(RESIDUAL, constants={"widht": 4}))


def test_the_contract_can_use_constants():
    text = "x[B, 2 * side, side] -> out[B, classes]\nside, classes = 4, 10\nflatten()\nlinear()"
    model = opspec.network(text, constants={"classes": 3})
    assert (model.plan.sizes, model.plan.parameters) == (("B",), 99)
    assert model(torch.zeros(5, 8, 4)).shape == (5, 3)


def test_names_in_loops_unpacking_and_if():
    plan = opspec.resolve("""
        x[B, 4] -> out
        def pair(x, width, act=True):
            def inner(x):
                return linear(width, name="map")
            inner(name="inner")
            if act and width > 2:
                relu()
        for i, (width, repeats) in enumerate([(2, 1), (3, 2)]):
            for _ in range(repeats):
                pair(width + i, name="p")
    """)
    assert [node.name for node in plan.nodes] == ["p0_0", "p1_0", "p1_1"]
    assert [len(node.children) for node in plan.nodes] == [1, 2, 2]
    assert plan.weights["p1_1.inner.map.weight"].shape == (4, 4)


@pytest.mark.parametrize(
    "expression",
    [
        "a + b * a - b",
        "-a / 4 + 2 * b",
        "a / b",
        "a[:, 0]",
        "a[..., -1] + b[:, :, 1]",
        "a[:, 1:] * b[:, :-1]",
        "a[:, None, -2:, 1:3] + b[:, None, :2, :2]",
        "a[..., None, 0] @ b[:, :1]",
    ],
)
def test_operators_mean_what_they_mean_in_torch(expression):
    tensors = {"a": torch.randn(2, 5, 3), "b": torch.rand(2, 5, 3) + 1}
    used = {name: tensor for name, tensor in tensors.items() if name in expression}
    shapes = dict.fromkeys(used, ("B", "T", 3))
    model = opspec.network(f"out = {expression}", input_shape=shapes)
    torch.testing.assert_close(model(**used), eval(expression, tensors))


def test_several_inputs_and_outputs_with_blocks_that_capture_and_pass_through():
    model = opspec.network("""
        a[B, 3], b[B, 3] -> total, same, parts[B, 2]
        def mix(x):
            return x + b, x
        total, same = mix(a)
        relu = total            # a variable may share an op's name
        parts, _ = split(relu(relu), 2)
    """)
    a, b = torch.randn(2, 2, 3)
    torch.testing.assert_close(model(a, b), (a + b, a, (a + b).relu()[:, :2]))


def test_init_trainable_and_tie():
    plan = opspec.resolve("""ids[B, 5]:int64 -> out
embedding(100, 16, name="table", init=normal(std=0.001))
linear(16, name="mid", init={"weight": eye(), "bias": 0.5}, trainable={"bias": False})
linear(bias=False, name="head", tie={"weight": "table.weight"})""")
    assert plan.output_shapes["out"] == ("B", 5, 100)
    assert (plan.parameters, plan.macs) == (1600 + 272, 8000 + 1280)
    model = plan.build(seed=0)
    assert model["head"].weight is model["table"].weight
    assert model["table"].weight.abs().max() < 0.01
    assert torch.equal(model["mid"].weight, torch.eye(16))
    assert model["mid"].bias.eq(0.5).all() and not model["mid"].bias.requires_grad


@pytest.mark.parametrize(
    ("body", "code", "line", "mention"),
    [
        ("linear(3)\nrelu(x)", "E_NAME", 2, "reaches no output"),
        ("linear(True)", "E_ARGUMENT", 2, "whole number"),
        ("linear(8 / 3)", "E_ARGUMENT", 2, "whole number"),
        ("linear(3, name='a')\nlinear(3, name='a')", "E_NAME", 3, "line 2"),
        ("linear(3, name='forward')", "E_NAME", 2, "reserved"),
        ("linear(3, init={'weigth': 0})", "E_NAME", 2, "did you mean `weight`"),
        ("linear(3, init={'bias': xavier_normal()})", "E_ARGUMENT", 2, "cannot fill"),
        ("linear(4, name='a')\nlinear(3, tie={'weight': 'a.weight'})", "E_CONSTRAINT", 3, "[4, 4]"),
        ("linear(4, tie={'weight': 'b.weight'})", "E_NAME", 2, "no weight `b.weight`"),
        ("split(2)\nrelu()", "E_ARGUMENT", 3, "no current tensor"),
        ("a, b, c = topk(2)\nadd(a, b)", "E_ARGUMENT", 2, "2 values into 3 names"),
        ("add(x)", "E_ARGUMENT", 2, "`a` and `b`"),
        ("x + None", "E_ARGUMENT", 2, "a tensor or a number"),
        ("if x:\n    relu()", "E_SYNTAX", 2, "constant"),
        ("linear(B)", "E_CONSTRAINT", 2, "run time"),
        ("hidden = relu()\nrelu(hiden)", "E_NAME", 3, "did you mean `hidden`"),
        ("def f(x, n):\n    linear(n)\nf()", "E_ARGUMENT", 4, "needs `n`"),
        ("s = []\ns.append(x)", "E_SYNTAX", 3, "items + [item]"),
        ("nn.Linear(4, 2)", "E_SYNTAX", 2, "`linear`"),
        ("ReLU()", "E_NAME", 2, "`relu`"),
        ("conv2d(3, 3)", "E_NAME", 2, "`conv`"),
        ("nn.ConvTranspose2d(3, 3)", "E_SYNTAX", 2, "`deconv`"),
        ("nn.MultiheadAttention(4, 2)", "E_SYNTAX", 2, "`attention`"),
        ("reshape(2, ?)", "E_SYNTAX", 2, "None"),
    ],
)
def test_a_mistake_is_reported_once_on_its_line(refused, body, code, line, mention):
    error = refused(f"x[B, 4] -> out\n{body}")
    assert [(d.code, d.line) for d in error.diagnostics] == [(code, line)]
    assert mention in str(error)


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("x[B, 4], y[B, 4] -> out\nrelu()", "input `y` is never used"),
        ("x[B, 4] -> a, b\na = relu()", "output `b` is never assigned"),
        ("x[-1, 4] -> out\nrelu()", "write `?`"),
        ("x[3, 8, 8] -> out\nconv(4, 3)", "`x[B, 3, 8, 8]`"),
        ("x[B, 4]\nrelu()", "->"),
        ("relu()", "no contract"),
    ],
)
def test_mistakes_in_the_contract(refused, text, mention):
    assert mention in str(refused(text))


@pytest.mark.parametrize(
    "statement",
    [
        "import os",
        "__import__('os').mkdir({path!r})",
        "open({path!r}, 'w')",
        "linear(exec('open(%r, chr(119))' % {path!r}))",
        "relu(name='a=open({path!r},\"w\")')",
        "[open({path!r}, 'w') for _ in [1]]",
        "x.__class__",
        "@open({path!r}, 'w')\ndef f(x):\n    relu()",
        "rearrange('b d -> b d\\'; open({path!r}, \\'w\\') #')",
    ],
)
def test_the_text_is_never_executed(tmp_path, statement):
    with pytest.raises(opspec.Error):
        opspec.network("x[B, 4] -> out\n" + statement.format(path=str(tmp_path / "made")))
    assert list(tmp_path.iterdir()) == []


def test_a_string_argument_reaches_generated_code_as_data(registry_of):
    registry = registry_of(
        pad_by="""version = 1
category = "mine"
summary = "Adds a string's length."
shape = "x[...] -> out[...]"
args.text = { type = "str", positional = true }
torch.forward = "x + len(text)"
"""
    )
    text = "'\n1 / 0 #\"\\"
    model = opspec.network(f"x[B] -> out\npad_by({text!r})", registry=registry)
    assert model(torch.zeros(1)).item() == len(text)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text + "\n",
        lambda text: text.replace("    ", "\t").replace("\n", "  \n"),
        lambda text: "\n# größer -> 宽\n\n" + text.replace("10]", "10]  # -> classes"),
        lambda text: text.replace("x[B, 3, 32, 32] -> out[B, 10]", "x [ B,3 ,32,32 ]->out[B,10,]"),
        lambda text: text.replace("] -> out", "]\n    -> out"),
        lambda text: "\n" + "".join(f"        {line}\n" for line in text.split("\n")) + "    ",
        lambda text: text.replace("\n", "\n        "),
    ],
)
def test_text_as_people_save_or_type_it(tmp_path, saved):
    path = tmp_path / "my network.opnet"
    path.write_bytes(saved(RESIDUAL).encode())
    clean = str(opspec.resolve(RESIDUAL))
    assert str(opspec.resolve(path)) == str(opspec.resolve(saved(RESIDUAL))) == clean


def test_files_that_cannot_be_read_say_why(tmp_path, refused):
    (tmp_path / "wide.opnet").write_text(RESIDUAL, encoding="utf-16")
    assert "not UTF-8" in str(refused(tmp_path / "wide.opnet"))
    assert "No such file" in str(refused(tmp_path / "missing.opnet"))
    assert "directory" in str(refused(tmp_path))


@pytest.mark.parametrize("shape", [[2, 4], torch.Size([2, 4]), np.array([2, 4]), (np.int32(2), 4)])
def test_a_shape_in_any_container(shape):
    assert opspec.resolve("linear(3)", input_shape=shape).output_shapes == {"out": (2, 3)}
