"""The parameters and buffers of users' ops: complex ones, updated ones and conditional ones."""

import re

import pytest
import torch
from torch.testing import assert_close

import opspec

HEAD = 'version = 1\ncategory = "mine"\nsummary = "An op."\nshape = "x[B, T] -> out[B, T]"\n'
TURN = """
[torch]
buffers.rot = "torch.tensor([1j])"
parameters.mix = "torch.randn(T, dtype=torch.complex64)"
setup = "self.register_buffer('half_turn', torch.tensor(1j), persistent=False)"
forward = "(x * rot * mix * self.half_turn).imag.to(x.dtype)"
"""
DECLARED = """
[weights]
rot = { shape = "[1]", buffer = true, dtype = "complex64" }
mix = { shape = "[T]", dtype = "complex64" }
"""


@pytest.mark.parametrize("weights", ["", DECLARED], ids=["measured", "declared"])
@pytest.mark.parametrize(
    ("dtype", "kept"),
    [("float32", "complex64"), ("float64", "complex128"), ("float16", "complex64")],
)
def test_complex_weights_stay_complex(registry_of, tmp_path, weights, dtype, kept):
    registry = registry_of(turn=HEAD + weights + TURN)
    model = opspec.network("x[B, 3] -> out\nturn()", registry=registry, dtype=dtype)
    x = torch.randn(2, 3, dtype=getattr(torch, dtype))
    assert {weight.dtype for weight in model.plan.weights.values()} == {kept}
    assert {tensor.dtype for tensor in model.state_dict().values()} == {getattr(torch, kept)}
    assert model.plan.summary().totals.parameter_bytes == model[0].mix.nbytes
    assert_close(model(x), (-x * model[0].mix.imag).to(x.dtype))
    opspec.save(model, tmp_path / "m.safetensors")
    again = opspec.load(tmp_path / "m.safetensors", registry=registry)
    assert torch.equal(again(x), model(x)) and again[0].mix.requires_grad
    assert_close(model.to(torch.float64)(x.double()), -x.double() * again[0].mix.imag.double())


def test_a_complex_weight_loads_where_its_dtype_is_not_declared(registry_of, tmp_path, fails):
    weights, path = DECLARED.replace(', dtype = "complex64"', ""), tmp_path / "m.safetensors"
    registry, x = registry_of(turn=HEAD + weights + TURN), torch.randn(2, 3)
    opspec.save(model := opspec.network("x[B, 3] -> out\nturn()", registry=registry), path)
    assert torch.equal(opspec.load(path, registry=registry)(x), model(x))
    registry = registry_of(turn=HEAD + weights + TURN.replace("[1j]", "[1.0]"))
    assert "rot" in fails("E_WEIGHTS", opspec.load, path, registry=registry)


def running(forward):
    table = f'{HEAD}[torch]\nbuffers.mean = "torch.zeros(T)"\n'
    return f'{table}forward = """\n{forward}\nreturn x - mean"""'


@pytest.mark.parametrize(
    "forward",
    [
        "mean = 0.9 * mean + 0.1 * x.mean(0)",
        "if training:\n    mean = x.mean(0)",
        "mean = mean.lerp(x.mean(0), 0.1)",
        "mean, other = mean + 1, 0",
        "print(mean := mean + 1)",
    ],
)
def test_an_update_that_would_be_lost_is_refused(registry_of, fails, forward):
    registry = registry_of(running=running(forward))
    assert "mean.copy_(" in fails("E_SPEC", registry.__getitem__, "running")


@pytest.mark.parametrize(
    ("forward", "value"),
    [
        ("mean.copy_(mean + 1)", 2),
        ("mean += 1", 2),
        ("mean = mean.add_(1)", 2),
        ("mean = mean + 1\nself.mean = mean", 2),
        ("mean = mean.to(x.dtype)[None].view(1, -1)", 0),
    ],
)
def test_an_update_that_is_kept_and_a_view_are_accepted(registry_of, forward, value):
    registry = registry_of(running=running(forward))
    model = opspec.network("x[B, 3] -> out\nrunning()", registry=registry)
    model(model(torch.ones(1, 3)))
    assert model[0].mean.tolist() == [value] * 3


@pytest.mark.parametrize(
    "tables",
    [
        'weights.w = { shape = "[8]", when = "T > 4" }\n'
        'torch.parameters.w = { code = "torch.ones(8)", when = "T > 4" }\ntorch.forward = "x"',
        'torch.buffers.w = { code = "torch.ones(8)", when = "long" }\ntorch.forward = "x"\n'
        'let.long = "T > 4"',
        'torch.buffers.w = { code = "torch.ones(8)", when = "long" }\ntorch.forward = "x"\n'
        'args.long = { type = "bool", default_from = "T > 4" }',
        'torch.module = "nn.ReLU() if long else nn.Tanh()"\n'
        'args.long = { type = "bool", default_from = "T > 4" }',
        'body = "linear(5) if long else relu()"\n'
        'args.long = { type = "bool", default_from = "T > 4" }',
        'torch.modules.w = { code = "nn.ReLU()", when = "T % 2 == 1" }\ntorch.forward = "x"',
        'torch.module = "nn.ReLU()"\ntorch.forward = { code = "x", when = "T > 4" }',
        'weights."w{i}" = { shape = "[8]", each.i = "range(2)", when = "T > i + 4" }\n'
        'torch.forward = "x"',
    ],
)
def test_a_member_cannot_depend_on_a_run_time_size(registry_of, refused, tables):
    registry = registry_of(long_only=HEAD + tables)
    problem = refused("x[B, T] -> out\nlong_only()", registry=registry)
    assert problem.code == "E_CONSTRAINT"
    assert re.search("T.* is known only at run time", str(problem))
    assert opspec.resolve("x[B, 5] -> out\nlong_only()", registry=registry).nodes


def test_plans_share_nothing_that_can_change():
    text = "x[B, 3, 4] -> out\nlinear(4)\ntransformer_block(2)"
    plan = opspec.resolve(text)
    with pytest.raises(AttributeError):
        plan.weights["n0.weight"].trainable = False
    with pytest.raises(TypeError):
        plan.weights["n1.norm1.weight"] = None
    assert all(parameter.requires_grad for parameter in opspec.network(text).parameters())
