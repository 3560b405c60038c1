"""Operators on tensors, against the same expressions in torch."""

import ast
import itertools
import random
import runpy
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import opspec
from opspec.plan.diagram import mermaid

FLOATS = ("float32", "float16", "bfloat16", "float64")
DTYPES = (*FLOATS, "int64", "int32", "int8", "uint8", "bool")
ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def sample(shape, dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if dtype in FLOATS:  # quarters, so that values tie
        return (torch.randint(-12, 13, shape, generator=generator) / 4).to(getattr(torch, dtype))
    low, high = (0, 2) if dtype == "bool" else (1, 6)
    return torch.randint(low, high, shape, generator=generator).to(getattr(torch, dtype))


def same(actual, expected, text):
    assert_close(actual, expected, equal_nan=True, msg=lambda problem: f"{text}\n{problem}")


def code_of(text):
    try:
        opspec.resolve(text)
    except opspec.Error as error:
        return error.code
    return None


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_number_gives_what_torch_gives_or_is_refused(dtype):
    x, accepted = sample((2, 9), dtype), set()
    numbers = ("0", "2", "(-3)", "2.0", "0.5", "300", "1e9", "(2**40)", "(2**70)", "(-1e300)")
    for sign, number in itertools.product(ARITHMETIC + COMPARISONS, numbers):
        for expression in (f"x {sign} {number}", f"{number} {sign} x"):
            try:
                plan = opspec.resolve(f"x[B, 9]:{dtype} -> out\n{expression}")
            except opspec.Error as error:
                assert error.code in ("E_DTYPE", "E_ARGUMENT", "E_CONSTRAINT"), expression
                continue
            accepted.add(expression)
            # torch takes no int beyond 64 bits.
            expected = eval(expression.replace("2**70", "2.0**70"))
            same(plan.build()(x), expected, expression)
            assert f"torch.{plan.output_dtypes['out']}" == str(expected.dtype)
            assert len(plan.nodes) == 1
    signs = ("==", "!=") if dtype == "bool" else {*ARITHMETIC, *COMPARISONS}
    number = 0 if dtype == "bool" else 2
    for sign in signs if dtype in FLOATS else {*signs} - {"/"}:
        assert {f"x {sign} {number}", f"{number} {sign} x"} <= accepted


class Expressions:
    """Random expressions of each kind of dtype. Their operands do not always fit."""

    SHAPES = ("B, T, 4", "B, T, 4", "B, T, 4", "B, T, 1", "B, 1, 4", "T, 4", "4", "1, 1, 1")
    SLICES = ("[..., ::2]", "[..., 1::2]", "[:, ::2]", "[..., :-1:3]", "[..., -3::2]", "[..., 2:3]")

    def __init__(self, seed):
        self.draw, self.inputs = random.Random(seed), {}
        self.text = self.tensor(self.draw.choice(["float64", "float64", "int64", "bool"]), 3)
        self.text += self.draw.choice(self.SLICES + ("",) * 6)

    def tensor(self, dtype, depth):
        draw = self.draw
        if depth == 0 or (depth < 3 and draw.random() < 0.2):
            name = f"x{len(self.inputs)}"
            self.inputs[name] = draw.choice(self.SHAPES), dtype
            return name
        if draw.random() < 0.15:
            return f"({'~' if dtype == 'bool' else '-'}{self.tensor(dtype, depth - 1)})"
        signs = ARITHMETIC if dtype == "float64" else ("+", "-", "*", "//", "%")
        if dtype == "bool":
            dtype, signs = draw.choice(
                [("bool", "&|^"), ("float64", COMPARISONS), ("int64", COMPARISONS)]
            )
        sides = [self.tensor(dtype, depth - 1)]
        if dtype == "bool" or draw.random() < 0.5:
            sides.append(self.tensor(dtype, depth - 1))
        else:
            sides.append(draw.choice(["2", "4", "(-1)", *(["0.5"] if dtype == "float64" else [])]))
        draw.shuffle(sides)
        return f"({sides[0]} {draw.choice(signs)} {sides[1]})"

    def tensors(self, sizes):
        return {
            name: sample(eval(f"[{shape}]", {}, sizes), dtype, seed)
            for seed, (name, (shape, dtype)) in enumerate(self.inputs.items())
        }


def operations(text):
    """The parts of an expression that give a tensor, each with its operands."""
    for node in ast.walk(ast.parse(text)):
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        is_operation = isinstance(node, ast.BinOp | ast.Compare | ast.UnaryOp | ast.Subscript)
        if is_operation and "x" in ast.unparse(node):
            yield ast.unparse(node), [p for p in map(ast.unparse, parts) if "x" in p]


def check_expression(seed):
    drawn = Expressions(seed)
    ports = [f"{name}[{shape}]:{dtype}" for name, (shape, dtype) in drawn.inputs.items()]
    text, sizes = f"{', '.join(ports)} -> out\n{drawn.text}", {"B": 3, "T": 5}
    tensors, parts = drawn.tensors(sizes), list(operations(drawn.text))
    try:
        expected = eval(drawn.text, {}, tensors)
    except (RuntimeError, IndexError):  # an integer is divided by zero, or an axis is missing
        return "torch refuses"
    fits = expected.numel() > 0 and all(
        part.endswith("]")
        or eval(part, {}, tensors).shape in [eval(p, {}, tensors).shape for p in own]
        for part, own in parts
    )
    if not fits or ("-3::" in text and eval(parts[0][1][0], {}, tensors).shape[-1] < 3):
        assert code_of(text) == "E_CONSTRAINT", text
        return "refused"
    plan = opspec.resolve(text)
    same(plan.build()(**tensors), expected, text)
    assert len(plan.nodes) == len(parts), text
    assert tuple(eval(str(n), {}, sizes) for n in plan.output_shapes["out"]) == expected.shape
    return "agrees"


@pytest.mark.parametrize("count", [300, pytest.param(4000, marks=pytest.mark.slow)])
def test_random_expressions_agree_with_torch(count):
    counts = Counter(map(check_expression, range(count)))
    assert counts["agrees"] > count / 2 and counts["refused"] > count / 20


def test_each_operator_is_one_node():
    ops = {
        **{"x + 1": "shift", "x - 1": "shift", "1 - x": "rsub", "2 / x": "rdiv", "x ** x": "pow"},
        **{
            "2 * x": "scale",
            "x / 2": "scale",
            "-x": "scale",
            "0 < x": "gt",
            "x // 2": "floor_divide",
        },
        **{"x[:, 1::1]": "narrow", "x[:, 1::2]": "strided_slice", "7 % x": "remainder"},
    }
    for expression, op in ops.items():
        assert [node.op for node in opspec.resolve(f"x[B, 6] -> out\n{expression}").nodes] == [op]


@pytest.mark.parametrize(
    ("dtype", "expression", "code", "words"),
    [
        ("int64", "x * 2 + x * 2.0", "E_DTYPE", "must be an int, not 2.0"),
        ("int64", "x / 1", "E_DTYPE", "cast"),
        ("int8", "x > 300", "E_DTYPE", "from -128 to 127"),
        ("int64", "x ** -1", "E_DTYPE", "from 0"),
        ("int64", "~x", "E_DTYPE", "bool"),
        ("bool", "x + 1", "E_DTYPE", "is bool"),
        ("bool", "x == False", "E_ARGUMENT", "~mask"),
        ("float32", "x + True", "E_ARGUMENT", "True"),
        ("float32", "x % 0", "E_ARGUMENT", "divided by 0"),
        ("float32", "(x > 0) & 1", "E_ARGUMENT", "masks"),
        ("float32", "x == None", "E_ARGUMENT", "is None"),
        ("float32", "x @ 2", "E_ARGUMENT", "`*`"),
        ("float32", "x << 1", "E_SYNTAX", "operators"),
        ("float32", "x[:, ::-1]", "E_ARGUMENT", "1 or more"),
        ("float32", "x[:, ::0]", "E_ARGUMENT", "1 or more"),
        ("float32", "x[:, ::1.5]", "E_ARGUMENT", "whole number"),
        ("float32", "gt(x)", "E_CONSTRAINT", "a second tensor or a number"),
        ("float32", "pow(x, x, 2)", "E_CONSTRAINT", "a second tensor or a number"),
    ],
)
def test_a_refusal_names_its_cause(refused, dtype, expression, code, words):
    error = refused(f"x[B, 6]:{dtype} -> out\n{expression}")
    assert [diagnostic.code for diagnostic in error.diagnostics] == [code]
    assert words in str(error)


def test_operators_infer_the_dtypes_of_inputs():
    text = (
        "x[B, 4], keep[B, 4], ids[B] -> m, e\nm = (x > 0) & ~keep\ne = embedding(2 * ids + 1, 9, 3)"
    )
    assert opspec.resolve(text).input_dtypes == {"x": "float32", "keep": "bool", "ids": "int64"}


@pytest.mark.parametrize(
    ("ports", "line", "advice"),
    [
        ("a[B, T, 8], b[B, 8]", "a + b", "b[:, None]"),
        ("a[B, 4, H, W], b[B, 4]", "(1 + b) * a", "(1 + b)[:, :, None, None]"),
        ("a[B, 4, 5], b[B]", "maximum(a, relu(b))", "relu(b)[:, None, None]"),
        ("a[B, 8, 8], b[B, 8]", "a + b", None),
        ("a[B, 4, 5], b[B, 3]", "a + b", None),
    ],
)
def test_axes_that_fit_in_one_way_are_lined_up_by_the_advice(ports, line, advice, refused):
    said = str(refused(f"{ports} -> out\n{line}"))
    assert f"write `{advice}`" in said if advice else "line its axes up" not in said


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("a + b", "broadcast_add(a, b)"),
        ("a - b", "broadcast_sub(a, b)"),
        ("b * a", "broadcast_mul(b, a)"),
        ("b / a", "broadcast_div(b, a)"),
        ("a > b", "gt(*broadcast_tensors(a, b))"),
        ("a ** b", "pow(*broadcast_tensors(a, b))"),
        ("maximum(a, b)", "maximum(*broadcast_tensors(a, b))"),
    ],
)
@pytest.mark.parametrize("ports", ["a[B, 1], b[B]", "a[B, 3, 1], b[B, 1, 5]", "a[1, 1], b[4]"])
def test_stretching_both_is_refused_with_advice_that_works(refused, ports, expression, advice):
    error = refused(f"{ports} -> out\n{expression}")
    assert error.code == "E_CONSTRAINT" and f"`{advice}`" in str(error)
    model = opspec.network(f"{ports} -> out\n{advice}")
    shapes = model.plan.at(**dict.fromkeys(model.plan.sizes, 2)).input_shapes
    a, b = sample(shapes["a"], "float32", 1), sample(shapes["b"], "float32", 2)
    same(model(a, b), eval(expression, {"maximum": torch.maximum, "a": a, "b": b}), advice)


@pytest.mark.parametrize("ports", ["a[B, T, 4], b[B, 4]", "a[B, 3, 4], b[B, 4]", "a[B, 4], b[B]"])
def test_a_missing_axis_does_not_become_a_condition_on_the_batch(refused, ports):
    error = refused(f"{ports} -> out\na + b")
    assert error.code == "E_CONSTRAINT" and "lines up" in str(error)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("x[B, 4] -> out\nx + linear()", ("B", 4)),
        ("x[B, 1] -> out\nx + linear()", ("B", 1)),
        ("x[B, 1] -> out[B, 5]\nx + linear()", ("B", 5)),
        ("x[B, 8] -> out[B, 6]\nh = linear()\nh - mean(h, -1, keepdim=True)", ("B", 6)),
        ("x[B, ?], y[B, 4] -> out\nx * y", ("B", 4)),
        ("x[B, 3], keep[B, 1] -> out\nwhere(keep, linear(x), constant(x))", ("B", 1)),
        ("x[B, T, 1] -> out\nconstant(value=1) - x", ("B", "T", 1)),
        ("x[B, 3, 3] -> out\nconstant(value=1) - x", ("B", 3, 3)),
        ("x[B, 24], table[6, 4] -> out\nreshape(x, 6, 4) + table", ("B", 6, 4)),
        ("x[B, 24], bias[4] -> out\nreshape(x, None, None) + bias", ("B", 6, 4)),
    ],
)
def test_inference_through_stretching(text, shape):
    assert opspec.resolve(text).output_shapes["out"] == shape


def test_one_size_falls_back_to_1_while_another_is_determined():
    text = "x[B, 1] -> a, b[B, 7]\na = x + linear(x)\nb = x + linear(x)"
    assert opspec.resolve(text).output_shapes == {"a": ("B", 1), "b": ("B", 7)}


@pytest.mark.parametrize("use", ["y * h", "relu(h) * y", "y * (h + one)", "y * (one + h)"])
def test_a_size_inferred_to_be_1_is_not_stretched_in_any_order(use):
    head = "x[B, 3], y[B, 4], one[B, 1] -> a, b\nh = linear(x{})\n"
    for lines in itertools.permutations(["a = concat(one, h, dim=0)\n", f"b = {use}\n"]):
        assert code_of(head.format("") + "".join(lines)) == "E_CONSTRAINT"
        assert code_of(head.format(", 1") + "".join(lines)) is None


def test_a_written_1_is_stretched_after_an_inferred_layer():
    text = "x[B, 4] -> out\nh = x + linear(x)\nh * sigmoid(linear(h, 1))"
    assert opspec.resolve(text).parameters == 25


@pytest.mark.parametrize("entry", ["::2", "1::2", "1:-1:3", "-5::2", ":4:3"])
def test_a_stepped_slice_at_every_length(entry):
    model = opspec.network(f"x[B, T] -> out\nx[:, {entry}]")
    for length in range(5, 12):
        x = sample((2, length), "float32")
        expected = eval(f"x[:, {entry}]")
        same(model(x), expected, entry)
        assert model.plan.at(T=length).output_shapes["out"][1] == expected.shape[1]


MIXED = """x[B, T, 8], keep[B, T]:bool, ids[B, T]:int64 -> y, m, n
h = linear(x, 8)
c = h - mean(h, -1, keepdim=True)
c = c * rsqrt(mean(c ** 2, -1, keepdim=True) + 1e-3)
c = masked_fill(c, ~keep[..., None], -2)
y = (1 - c[..., ::2]) * 2 ** c[..., 1::2] + 2 / (1 + exp(c[..., :1]))
m = ((ids > 2) & ~keep) | (ids == 1)
n = (ids * 3 - 11) // 2 + (2 - ids) % 4 + -7 // ids
"""


def mixed_inputs(length):
    return (
        sample((2, length, 8), "float32"),
        sample((2, length), "bool"),
        sample((2, length), "int64"),
    )


def test_operators_in_reports_files_and_frozen_models(tmp_path):
    model, inputs = opspec.network(MIXED).eval(), mixed_inputs(5)
    expected = model(*inputs)
    assert "strided_slice" in str(model.plan.summary()) and "logical_or" in str(mermaid(model.plan))
    opspec.save(model, tmp_path / "model")
    opspec.export_python(model, tmp_path / "net.py")
    exported = runpy.run_path(str(tmp_path / "net.py"))["Model"]()
    exported.load_state_dict(model.state_dict())
    for other in (opspec.load(tmp_path / "model"), opspec.freeze(model, *inputs), exported):
        same(other(*inputs), expected, MIXED)


@pytest.mark.slow
def test_operators_in_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, inputs = opspec.network(MIXED).eval(), mixed_inputs(7)
    opspec.export_onnx(model, tmp_path / "model.onnx")
    feed = {name: x.numpy() for name, x in zip(model.plan.input_shapes, inputs, strict=True)}
    results = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    assert_close(tuple(map(torch.from_numpy, results)), model(*inputs), rtol=1e-4, atol=1e-4)


VAE = """x[B, 6] -> out[B, 6], mu[B, 2]
mu = linear(x, name="mean")
std = exp(0.5 * linear(x, name="log_var"))
out = linear(mu + std * randn_like(std), name="decoder")
"""


def test_a_vae_draws_as_torch_does_and_anew_when_frozen(tmp_path):
    model, x = opspec.network(VAE).eval(), sample((3, 6), "float32")
    torch.manual_seed(0)
    code = model["mean"](x) + (0.5 * model["log_var"](x)).exp() * torch.randn(3, 2)
    opspec.save(model, tmp_path / "model")
    for other in (model, opspec.load(tmp_path / "model"), opspec.freeze(model, x)):
        torch.manual_seed(0)
        same(other(x)[0], model["decoder"](code), VAE)
        assert not torch.equal(other(x)[0], other(x)[0])


@pytest.mark.slow
@pytest.mark.parametrize("batch", ["B", "500"])
def test_an_onnx_file_draws_its_own_noise(batch, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = opspec.network(f"x[{batch}, 8] -> out\nx + randn_like(x) - randn_like(x)")
    opspec.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    first, second = [session.run(None, {"x": torch.zeros(500, 8).numpy()})[0] for _ in range(2)]
    assert 1.5 < first.var() < 2.5 and 3 < (first - second).var() < 5


@pytest.mark.parametrize(
    ("name", "number", "width"),
    [("abs", -3, 3), ("round", 2.5, 2), ("ceil", 2.5, 3), ("floor", 2.5, 2), ("sqrt", 16, 4)],
)
def test_a_function_of_a_number_is_a_constant_and_otherwise_an_op(name, number, width):
    plan = opspec.resolve(f"x[B, 6] -> out\n{name}()\n{name}(linear({name}({number})))")
    assert [node.op for node in plan.nodes] == [name, "linear", name]
    assert plan.output_shapes["out"] == ("B", width)


def test_an_export_is_checked_on_indices_that_stay_in_their_table(tmp_path):
    for index in ("labels - 1", "labels + 2"):
        model = opspec.network(f"labels[B]:int64 -> out\nembedding({index}, 10, 4)")
        opspec.export_onnx(model, tmp_path / "net.onnx")
    model = opspec.network("labels[B]:int64 -> out\nembedding(labels * 9, 100, 4)")
    with pytest.raises(opspec.Error, match="inside their table"):
        opspec.export_onnx(model, tmp_path / "net.onnx")
