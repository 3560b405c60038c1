"""Complex tensors between ops, and in contracts."""

import runpy

import pytest
import torch

import opspec
from opspec.backend.model.samples import sample_inputs
from opspec.verify.suite import op_tests

HEAD = 'version = 1\ncategory = "test"\nsummary = "Complex."\nmacs = "0"\nweights = {}\n'
RFFT = '''
shape = "x[*L, T] -> out[*L, T // 2 + 1]:complex"
torch.forward = "torch.fft.rfft(x.to(torch.promote_types(compute, torch.float32)))"
reference = """
turns = torch.outer(torch.arange(T), torch.arange(T // 2 + 1)).double() / T
return x.to(torch.complex128) @ torch.exp(-2j * math.pi * turns)
"""
'''
MAGNITUDE = """
shape = "z[...]:complex -> out[...]"
torch.forward = "z.abs().to(compute)"
reference = "torch.hypot(z.real, z.imag)"
examples = [{ shape = "z[B, 3] -> out", network = "magnitude()" }]
"""
SPECTRUM = "x[B, T, 8] -> out\nspectrum()\ntranspose(1, 2)\nmagnitude()"
OF_COMPLEX = "z[B, 3]:complex -> out\nmagnitude()"


@pytest.fixture
def registry(registry_of):
    return registry_of(spectrum=HEAD + RFFT, magnitude=HEAD + MAGNITUDE)


@pytest.mark.parametrize(
    ("dtype", "twin", "size"),
    [("float32", "complex64", 8), ("float64", "complex128", 16), ("bfloat16", "complex64", 8)],
)
def test_complex_follows_the_plans_precision(registry, dtype, twin, size):
    plan = opspec.resolve("x[B, 8] -> out:complex\nspectrum()", registry=registry, dtype=dtype)
    assert plan.output_dtypes == {"out": twin}
    assert plan.summary().totals.activation_bytes == 5 * size
    assert plan.build(device="cpu")(**sample_inputs(plan)).dtype is getattr(torch, twin)


def test_an_imported_contract_may_be_complex(registry, tmp_path):
    (tmp_path / "front.opnet").write_text("x[B, 8] -> out[B, 5]:complex\nspectrum()")
    (tmp_path / "whole.opnet").write_text("x[B, 8] -> out\nimport front\nfront()")
    plan = opspec.resolve(tmp_path / "whole.opnet", registry=registry, dtype="float64")
    assert plan.output_dtypes == {"out": "complex128"}


def test_an_inputs_dtype_is_inferred_and_sampled(registry):
    plan = opspec.resolve("z[B, 3] -> out\nmagnitude()", registry=registry)
    (z,) = sample_inputs(plan).values()
    assert (plan.input_dtypes, z.dtype) == ({"z": "complex64"}, torch.complex64)
    assert z.imag.any()
    assert not z.imag.equal(z.real)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x[B, 8] -> out\nspectrum()\nlinear(2)", "must be float32, but is complex64"),
        ("x[B, 8] -> out\nspectrum()\namax(1)", "but is complex64"),
        ("z[B, 8]:float32 -> out\nmagnitude()", "must be complex64, but is float32"),
        ("z[B, 8]:complex128 -> out\nmagnitude()", "must be complex64, but is complex128"),
    ],
)
def test_real_and_complex_do_not_mix(registry, refused, text, words):
    found = refused(text, registry=registry).diagnostics[0]
    assert found.code == "E_DTYPE"
    assert words in found.message


def test_the_entry_check_follows_a_cast(registry):
    model = opspec.resolve(OF_COMPLEX, registry=registry).build(device="cpu")
    z = torch.randn(2, 3, dtype=torch.complex128)
    with pytest.raises(opspec.Error, match="must be complex64, but is float32"):
        model(z.real.float())
    with pytest.raises(opspec.Error, match="must be complex64, but is complex128"):
        model(z)
    model.double()
    for twin in (model, opspec.freeze(model.eval(), z)):
        torch.testing.assert_close(twin(z), z.abs())
        with pytest.raises(opspec.Error, match="must be complex128, but is complex64"):
            twin(z.cfloat())


@pytest.mark.parametrize(
    ("text", "compute"),
    [
        (SPECTRUM, lambda x: torch.fft.rfft(x).abs().mT),
        (OF_COMPLEX, torch.abs),
        ("x[B, 8] -> out\nspectrum(linear(8, init={'weight': 0, 'bias': 1}))", None),
    ],
)
def test_complex_networks_are_saved_frozen_and_exported(registry, tmp_path, text, compute):
    model = opspec.resolve(text, registry=registry).build(device="cpu").eval()
    (x,) = sample_inputs(model.plan).values()
    wanted = compute(x) if compute else torch.fft.rfft(torch.ones_like(x))
    opspec.save(model, tmp_path / "m.safetensors")
    opspec.export_python(model, tmp_path / "m.py")
    loaded = opspec.load(tmp_path / "m.safetensors", registry=registry, device="cpu")
    exported = runpy.run_path(str(tmp_path / "m.py"))["Model"]()
    exported.load_state_dict(model.state_dict())
    for twin in (model, loaded, exported, opspec.freeze(model, x)):
        torch.testing.assert_close(twin(x), wanted)


@pytest.mark.slow
def test_onnx_takes_complex_tensors_only_inside(registry, tmp_path):
    import onnxruntime

    path = tmp_path / "m.onnx"
    with pytest.raises(opspec.Error, match="`z` is complex64, and onnxruntime has no complex"):
        opspec.export_onnx(opspec.resolve(OF_COMPLEX, registry=registry).build(device="cpu"), path)
    opspec.export_onnx(opspec.resolve(SPECTRUM, registry=registry).build(device="cpu"), path)
    x = torch.randn(2, 3, 8)
    (got,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(got), torch.fft.rfft(x).abs().mT)


@pytest.mark.slow
def test_specs_with_complex_ports_are_tested(registry, registry_of):
    def failures(op):
        return [f for t in op_tests(op, op.spec.examples, generated=True) if (f := t.run().failure)]

    assert [f.message for name in ("spectrum", "magnitude") for f in failures(registry[name])] == []
    wrong = registry_of(
        conjugate=HEAD + RFFT.replace("-2j", "2j"),
        real=HEAD + MAGNITUDE.replace("z.abs()", "z.real.abs()").replace("magnitude", "real"),
    )
    assert {f.check for name in ("conjugate", "real") for f in failures(wrong[name])} == {
        "reference"
    }
    assert failures(wrong["conjugate"])
    assert failures(wrong["real"])
