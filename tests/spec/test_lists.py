"""Arguments that hold several floats, or several axes."""

import runpy

import pytest
import torch

import opspec
from opspec.verify.suite import op_tests

STANDARDIZE = """
version = 1
category = "test"
summary = "Shift and scale each channel."
shape = "x[B, C, N] -> out[B, C, N]"
macs = "0"
reference = "torch.stack([(x[:, i] - mean[i]) / std[i] for i in range(C)], 1)"
weights = {}
args.mean = { type = "floats", length = "C", positional = true }
args.std = { type = "floats", length = "C", above = 0, default = 1.0 }
torch.forward = "(x - x.new_tensor(mean)[:, None]) / x.new_tensor(std)[:, None]"
"""
NETWORK = """x[B, 3, N] -> out
mean(standardize([1, 2.5, -3], std=2), (-1, 1), keepdim=True)
"""


@pytest.fixture
def registry(registry_of):
    return registry_of(standardize=STANDARDIZE)


def test_a_list_gives_its_length_and_a_number_is_repeated(registry):
    plan = opspec.resolve("x[B, ?, 5] -> out\nstandardize([1, 2.5, 3])", registry=registry)
    assert plan.input_shapes == {"x": ("B", 3, 5)}
    assert repr(dict(plan.nodes[0].args)) == "{'mean': (1.0, 2.5, 3.0), 'std': (1.0, 1.0, 1.0)}"


def test_only_one_number_suits_a_run_time_size(registry, refused):
    error = refused("x[B, C, 5] -> out\nstandardize([1, 2])", registry=registry)
    assert "only C = 2 fits" in str(error)
    plan = opspec.resolve("x[B, C, 5] -> out\nstandardize(1, std=2)", registry=registry)
    x = torch.randn(3, 2, 5)
    torch.testing.assert_close(plan.build(device="cpu")(x), (x - 1) / 2)


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        ("standardize([1, 2])", "E_CONSTRAINT", "`mean` has 2 values, but must have 3"),
        ("standardize([])", "E_ARGUMENT", "at least one value"),
        ("standardize([1, 'a', 2])", "E_ARGUMENT", "a finite number or a tuple of them"),
        ("standardize([1, [2], 2])", "E_ARGUMENT", "a finite number or a tuple of them"),
        ("standardize(0, std=[1, 0, 1])", "E_ARGUMENT", "greater than 0"),
        ("sum(())", "E_ARGUMENT", "at least one value"),
        ("sum((1, True))", "E_ARGUMENT", "a whole number or a tuple of them"),
        ("sum((1, 1.5))", "E_ARGUMENT", "a whole number or a tuple of them"),
        ("sum((1, -2))", "E_CONSTRAINT", "names axis 1 of [B, 3, 5] twice"),
        ("sum((1, 3))", "E_CONSTRAINT", "each must be from -3 to 2"),
    ],
)
def test_a_wrong_list_is_refused(registry, refused, call, code, words):
    found = refused(f"x[B, 3, 5] -> out\n{call}", registry=registry).diagnostics[0]
    assert found.code == code
    assert words in found.message


def test_a_number_is_not_repeated_without_limit(registry, refused):
    error = refused("x[B, 2000000000, 5] -> out\nstandardize(1)", registry=registry)
    assert "may have 65536" in str(error)


@pytest.mark.slow
def test_generated_cases_pass_a_right_spec_and_catch_a_wrong_order(registry_of):
    wrong = STANDARDIZE.replace("new_tensor(mean)", "new_tensor(mean[::-1])")
    registry = registry_of(right=STANDARDIZE, wrong=wrong)
    for name, fails in (("right", False), ("wrong", True)):
        failures = [test.run().failure for test in op_tests(registry[name], (), generated=True)]
        assert any(failures) == fails, failures


@pytest.mark.parametrize("name", ["mean", "sum", "amax"])
@pytest.mark.parametrize(("dim", "counted"), [(-1, 3), ((2,), (2,)), ([-1, 0, 2], (3, 0, 2))])
@pytest.mark.parametrize("keepdim", [False, True])
def test_reductions_agree_with_torch(name, dim, counted, keepdim):
    plan = opspec.resolve(f"x[2, 3, 4, 5] -> out\n{name}({dim}, keepdim={keepdim})")
    x = torch.randn(2, 3, 4, 5)
    wanted = getattr(torch, name)(x, dim, keepdim=keepdim)
    assert plan.nodes[0].args["dim"] == counted
    assert plan.output_shapes["out"] == wanted.shape
    torch.testing.assert_close(plan.build(device="cpu")(x), wanted)


def test_sizes_are_inferred_backward_through_several_axes():
    plan = opspec.resolve("x[B, 3, H, W] -> out[B, 12]\nconv(kernel_size=1)\namax((2, 3))")
    assert plan.nodes[0].outputs["out"] == ("B", 12, "H", "W")


def test_lists_are_saved_frozen_and_exported(registry, tmp_path):
    model = opspec.resolve(NETWORK, registry=registry).build(device="cpu").eval()
    x = torch.randn(2, 3, 4)
    wanted = ((x - torch.tensor([[1], [2.5], [-3]])) / 2).mean((1, 2), keepdim=True)
    opspec.save(model, tmp_path / "m.safetensors")
    opspec.export_python(model.plan, tmp_path / "m.py")
    loaded = opspec.load(tmp_path / "m.safetensors", registry=registry, device="cpu")
    exported = runpy.run_path(str(tmp_path / "m.py"))["Model"]()
    for twin in (loaded, exported, opspec.freeze(model, x)):
        torch.testing.assert_close(twin(x), wanted)


@pytest.mark.slow
def test_lists_reach_onnx(registry, tmp_path):
    import onnxruntime

    model = opspec.resolve(NETWORK, registry=registry).build(device="cpu").eval()
    opspec.export_onnx(model, tmp_path / "m.onnx")
    x = torch.randn(2, 3, 4)
    (got,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(got), model(x))
