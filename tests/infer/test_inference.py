"""Networks with known answers: sizes, ranks and dtypes in both directions, and run-time sizes."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import opspec

UP = "deconv({}, kernel_size=4, stride=2, padding=1)"
GENERATOR = f"linear(); reshape(8); {UP.format(8)}; {UP.format(8)}; {UP.format(8)}; {UP.format(3)}"


@pytest.mark.parametrize(
    ("contract", "body", "parameters"),
    [
        ("x[B, 3, 16, ?] -> out[B, 24, 32]", "patch_embed(32, 4)", 1568),
        ("x[B, 4] -> out[B, 10]", "h = linear(); concat(h, h)", 25),
        ("x[B, 16] -> out[B, 10]", "a, b = split(); add(a, b); linear()", 90),
        ("x[B, 784] -> out[B, 1, 14, 14]", "reshape(1); max_pool(2)", 0),
        ("x[B, 5, 4] -> out[B, 64]", "h = linear(); matmul(transpose(h, 1, 2), h); flatten()", 40),
        ("x[B, 100] -> out[B, 3, 160, 320]", GENERATOR, 165083),
        ("x[B, 1, 28, 28] -> out", "conv(32, 5, padding=2); max_pool(4); flatten()", 832),
        ("x[B, 1, 8, 8] -> out[B, 1, 4, 7]", "avg_pool(2, stride=(0, 1))", 0),
        ("x[B, 128] -> out", "reshape(8, 4, 4); flatten()", 0),
        ("x[B, 64] -> out[B, 16, 8]", "reshape(16); linear(8)", 40),
        ("x[B, ?, ?] -> out[B, 1]", "flatten()", 0),
        ("x[B, T, 8] -> out[B, 10 * T]", "linear(); flatten()", 90),
        ("x[B, T, 64] -> out[B, T, 4, 16]", "reshape()", 0),
        ("x[B, T, 64] -> out", "reshape(None, 4, 16)", 0),
        ("x[B, T, 8] -> out", "a, b = split(dim=1); a + b", 0),
        ("a[B, T], b[B, ?] -> out", "a + b", 0),
        ("x[B, 4, 12, 12] -> out[B, 4, 6, 6]", "max_pool(1, stride=2, ceil_mode=True)", 0),
        ("x[B, 3, 224, 224] -> out[B, 4, 112, 112]", "conv(4, 7, stride=2, padding='same')", 592),
        ("x[B, 3, 4, 4] -> out[B, 1, 10, 9]", "deconv(1, 3, stride=2, output_padding=None)", 28),
    ],
)
def test_the_one_solution_is_found_and_runs(contract, body, parameters):
    plan = opspec.resolve(f"{contract}\n{body}")
    assert plan.parameters == parameters

    def sized(shape):
        return tuple(int(eval(str(size), {"B": 2, "T": 6})) for size in shape)

    result = plan.build()(*[torch.zeros(sized(shape)) for shape in plan.input_shapes.values()])
    assert result.shape == sized(plan.output_shapes["out"])


@pytest.mark.parametrize(
    ("contract", "body", "code"),
    [
        ("x[B, 3, ?, ?] -> out[B, 16, 32]", "patch_embed(32, 4)", "E_AMBIGUOUS"),
        ("x[B, 3, 230, 230] -> out[B, 196, 32]", "patch_embed(32, 16)", "E_CONSTRAINT"),
        ("x[B, 3, 16, 16] -> out[B, 16, 32]", "patch_embed(32)", "E_ARGUMENT"),
        ("x[B, 4] -> out[B, 11]", "h = linear(); concat(h, h)", "E_CONSTRAINT"),
        ("x[B, 3, ?, 8] -> out[B, 3, 4, 4]", "max_pool(2)", "E_AMBIGUOUS"),
        ("x[B, 64] -> out", "reshape(8)", "E_AMBIGUOUS"),
        ("x[B, 60] -> out", "reshape(8, 4)", "E_CONSTRAINT"),
        ("x[B, 10007] -> out", "reshape(1, None, None); conv(1, 2)", "E_CONSTRAINT"),
        (f"x[B, {999999937 * 199999991}] -> out", "reshape(1); conv(1, 2)", "E_UNDECIDED"),
        ("x[B, 3, H, W] -> out[B, 10]", "flatten(); linear()", "E_CONSTRAINT"),
        ("x[B, T, 8] -> out[B, 10, 8]", "relu()", "E_CONSTRAINT"),
        ("x[B, 4, T] -> out[B, 4, T]", "conv1d(4, 3, stride=2, padding=1)", "E_CONSTRAINT"),
        ("x[B, T, 8] -> out", "pos_embed(4)[:, 9]", "E_CONSTRAINT"),
        ("x[B, 3, 3] -> out[B, 4, 6]", "deconv1d(4, 3, output_padding=1)", "E_CONSTRAINT"),
        ("x[B, 4, 8, 12] -> out[B, 4, 24, 28]", "pad(8, 8, 8, 8, mode='reflect')", "E_CONSTRAINT"),
        ("x[B, 3, 2, 2] -> out[B, 1, 1, 1]", "conv(1, kernel_size=4)", "E_CONSTRAINT"),
        ("x[B, 3, 4] -> out", "rope(spatial_shape=(1, 0))", "E_ARGUMENT"),
        ("ids[B, 5]:int64 -> out", "linear(4)", "E_DTYPE"),
        ("ids[B, 5]:float32 -> out", "embedding(9, 4)", "E_DTYPE"),
        ("x[B, 5] -> out[B, 4]:int64", "linear()", "E_DTYPE"),
    ],
)
def test_the_verdict_where_there_is_no_one_solution(refused, contract, body, code):
    assert refused(f"{contract}\n{body}").code == code


@pytest.mark.parametrize(
    ("text", "macs"),
    [
        ("x[B, 10, 64] -> out[B, 10, 64]\nattention(4)", 176640),
        ("x[B, 10, 64] -> out[B, 10, 256]\nlinear()", 163840),
        ("x[B, 3, 2, 2] -> out[B, 1, 4, 4]\ndeconv(1, kernel_size=2, stride=2, bias=False)", 48),
        ("x[B, T, 64] -> out\nlinear(2)", None),
    ],
)
def test_multiply_adds(text, macs):
    assert opspec.resolve(text).macs == macs


def test_dtypes_are_inferred_backward():
    text = "ids[B, T], keep[B, T], y[B, T, 4] -> out\nflatten(ids)\nembedding(9, 4) + y\n"
    plan = opspec.resolve(text + "attention(2, mask=keep)", dtype="bfloat16")
    assert plan.input_dtypes == {"ids": "int64", "keep": "bool", "y": "bfloat16"}
    assert opspec.resolve("x[B, 2] -> out:int32\nflatten()").input_dtypes == {"x": "int32"}


def test_run_time_sizes_print_simply_and_can_be_fixed(refused):
    plan = opspec.resolve("x[B, 3, H, W] -> out\npatch_embed(8, 16)\ncls_token()\npos_embed(50)")
    assert plan.output_shapes["out"] == ("B", "(H / 16) * (W / 16) + 1", 8)
    assert plan.conditions == ("H % 16 == 0", "W % 16 == 0", "(H / 16) * (W / 16) <= 49")
    assert plan.at(H=32, W=48).macs == 6 * 8 * 3 * 256
    with pytest.raises(opspec.Error, match="16"):
        plan.at(H=30)


def test_an_autoencoder_needs_a_multiple_of_its_stride():
    down, up = "conv(3, 3, stride=2, padding=1)", UP.format(3)
    plan = opspec.resolve(f"x[B, 3, H, W] -> out[B, 3, H, W]\n{down}; {down}; {up}; {up}")
    assert plan.conditions == ("H % 4 == 0", "W % 4 == 0")
    assert plan.nodes[1].outputs["out"] == ("B", 3, "H / 4", "W / 4")


@pytest.mark.parametrize(
    ("body", "function"),
    [
        (
            "max_pool(2); max_pool(3); concat(x, upsample(6))",
            lambda x: torch.cat([x, pool(pool(x, 2), 3).repeat_interleave(6, 2)], 1),
        ),
        (
            "max_pool(4, stride=1); h = max_pool(2); upsample(h, 2) + max_pool(x, 4, stride=1)",
            lambda x: torch.cat([pool(pool(x, 4, 1), 2).repeat_interleave(2, 2), pool(x, 4, 1)]),
        ),
        (
            "max_pool(3, stride=2, padding=1, ceil_mode=True); max_pool(5)",
            lambda x: pool(pool(x, 3, 2, 1, ceil_mode=True), 5),
        ),
    ],
)
def test_conditions_admit_just_the_sizes_that_torch_runs(body, function):
    model = opspec.network(f"x[B, 1, T] -> out\n{body}")
    outcomes = set()
    for length in range(1, 40):
        x = torch.randn(1, 1, length)
        try:
            expected = function(x).shape[2]
        except RuntimeError:
            with pytest.raises(opspec.Error) as caught:
                model(x)
            outcomes.add(caught.value.code)
        else:
            formula = model.plan.output_shapes["out"][2]
            assert model(x).shape[2] == expected == eval(formula, {"T": length})
            outcomes.add("ran")
    assert outcomes == {"ran", "E_RUNTIME"}


def pool(*arguments, **options):
    return torch.nn.functional.max_pool1d(*arguments, **options)


def test_explain_names_the_lines_behind_each_inferred_argument():
    plan = opspec.resolve("x[B, 8] -> out\na = linear()\n\nb = linear(x, 5)\nrelu(a) + b")
    lines = {
        (i.node, i.argument): (i.value, {s.span.line for s in i.sources}) for i in plan.explain()
    }
    assert lines == {
        ("n0", "out_features"): (5, {4, 5}),
        ("n0", "in_features"): (8, {1}),
        ("n1", "in_features"): (8, {1}),
    }


def test_threads_get_what_one_thread_gets():
    def solve(case):
        width, size = case
        try:
            return str(opspec.resolve(f"x[B, {width}] -> out[B, 3, {size}, 32]\n{GENERATOR}"))
        except opspec.Error as error:
            return str(error)

    cases = list(itertools.product(range(500, 520), (16, 40, 48)))
    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(solve, cases))
    assert together == list(map(solve, cases))
