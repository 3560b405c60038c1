"""What `opspec.freeze` promises, whichever kernels win on this machine."""

import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import opspec
from opspec.backend.freeze import freezing, kernels

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MLP = "x[B, 6] -> out\nlinear(8, name='first')\ngelu()\ndropout(0.5)\nlinear(3)"
SMALL = {
    "vit_base": ({"width": 24, "depth": 2, "heads": 2, "patch_size": 56}, (224, 224), (224, 224)),
    "resnet50": ({"width": 4, "depths": [2, 1]}, (32, 32), (41, 23)),
    "gpt2": ({"vocabulary": 50, "max_len": 16, "width": 12, "depth": 2, "heads": 3}, 1, 9),
}


@pytest.fixture
def model():
    return opspec.network(MLP, seed=0)


@pytest.fixture
def frozen(model):
    return opspec.freeze(model, torch.ones(2, 6))


def refusal(call, *args, **kwargs):
    with pytest.raises(opspec.Error) as caught:
        call(*args, **kwargs)
    return caught.value


@pytest.mark.parametrize("name", SMALL)
def test_a_zoo_model_keeps_its_outputs_at_other_sizes(name):
    constants, first, second = SMALL[name]
    model = opspec.network(opspec.zoo(name), constants=constants, seed=0)

    def sample(batch, size):
        return torch.randint(50, (batch, size)) if name == "gpt2" else torch.randn(batch, 3, *size)

    model(sample(4, second))  # moves the running statistics
    frozen = opspec.freeze(model, sample(1, first))
    for x in (sample(1, first), sample(3, second)):
        torch.testing.assert_close(frozen(x), model.eval()(x), atol=1e-5, rtol=1e-4)


def test_the_original_is_untouched_and_then_independent(model):
    x = torch.randn(2, 6)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    frozen = opspec.freeze(model, x)
    assert model.training and all(p.requires_grad for p in model.parameters())
    assert generator.equal(torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    output = frozen(x)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    assert frozen(x).equal(output) and output.any()


def test_the_entry_check_is_the_models():
    model = opspec.network("x[B, 3, H, W] -> out\npatch_embed(4, 4)")
    frozen = opspec.freeze(model, torch.ones(1, 3, 8, 8))
    wrong = torch.ones(1, 3, 8, 9), torch.ones(3, 8, 8), torch.ones(1, 3, 8, 8).double(), [1]
    for x in wrong:
        assert refusal(frozen, x).diagnostics == refusal(model, x).diagnostics


def test_ports_keep_their_names_and_outputs_their_layout():
    text = "a[B, 2, 5, 5], b[B, 4] -> u, v\nu = conv(a, 3, 2)\nv = linear(b, 2)"
    model, a, b = opspec.network(text), torch.randn(2, 2, 5, 5), torch.randn(2, 4)
    found = opspec.freeze(model, b=b, a=a)(b=b, a=a)
    torch.testing.assert_close(found, model(a, b), check_stride=True)


def test_it_says_that_it_cannot_be_trained(frozen):
    x = torch.ones(2, 6, requires_grad=True)
    for attempt in (frozen.train, frozen.requires_grad_, lambda: frozen(x)):
        assert "cannot be trained" in str(refusal(attempt))
    with torch.no_grad():
        assert frozen.eval()(x).equal(frozen(x.detach()))
    assert not frozen(x.detach()).requires_grad and not list(frozen.parameters())


def test_it_says_that_it_cannot_be_stored_or_converted(frozen):
    assert "save the original" in str(refusal(pickle.dumps, frozen))
    assert "save the original" in str(refusal(frozen.state_dict))
    assert "convert the original" in str(refusal(frozen.half))
    assert copy.copy(frozen) is copy.deepcopy(frozen) is frozen
    assert frozen.to("cpu").float() is frozen


def test_the_callers_modes_change_nothing(model):
    with torch.inference_mode(), torch.autocast("cpu"):
        x = torch.randn(2, 6)
        output = opspec.freeze(model, x)(x)
    torch.testing.assert_close(output, model.eval()(x.clone()))


def test_under_autocast_it_takes_half_precision_as_the_model_does(frozen):
    x = torch.randn(2, 6).bfloat16()
    with torch.autocast("cpu"):
        output = frozen(x)
        assert "float64" in str(refusal(frozen, x.double()))
    assert output.equal(frozen(x.float()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_the_models_dtype_is_kept(model, dtype):
    x = torch.randn(2, 6, dtype=dtype)
    tolerance = 4 * torch.finfo(dtype).eps
    expected = model.to(dtype).eval()(x)
    torch.testing.assert_close(opspec.freeze(model, x)(x), expected, atol=tolerance, rtol=tolerance)


def test_bad_arguments_are_refused(model):
    x = torch.ones(2, 6)
    assert "plan.build()" in str(refusal(opspec.freeze, model.plan, x))
    assert "example of `x`" in str(refusal(opspec.freeze, model))
    assert "example of `x`" in str(refusal(opspec.freeze, model, x, x))
    assert "example of `x`" in str(refusal(opspec.freeze, model, y=x))
    assert "not tuple" in str(refusal(opspec.freeze, model, (x,)))
    assert "meta" in str(refusal(opspec.freeze, model.plan.build("meta"), x))
    assert refusal(opspec.freeze, model, torch.ones(2, 7)).code == "E_RUNTIME"


def test_a_slice_can_be_frozen(model):
    x = torch.randn(2, 6)
    frozen = opspec.freeze(model[:2], x)
    torch.testing.assert_close(frozen(x), model[:2](x))
    assert "2 axes" in str(refusal(frozen, x[0]))


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.f = function, nn.Linear(4, 4)

    def forward(self, x):
        return self.function(self.f, x)


@pytest.fixture
def always_tuned(monkeypatch):
    monkeypatch.setattr(freezing, "_TIE", torch.inf)


FORMS_BY_SIZE = {
    "a rank is asked": lambda f, x: (h := f(x).squeeze()).sum(h.dim() - 2),
    "a row is picked": lambda f, x: f(x.squeeze(0)).select(0, 0),
    "a kernel needs a matrix": lambda f, x: f(x.mean(1, keepdim=True).squeeze().relu()),
    "parts are counted": lambda f, x: sum(part.sum(1) for part in f(x).chunk(3, 1)),
}


@pytest.mark.parametrize("function", FORMS_BY_SIZE.values(), ids=FORMS_BY_SIZE)
@pytest.mark.parametrize("batch", [1, 2])
def test_a_size_may_change_a_rank_or_a_count_of_parts(function, batch, always_tuned):
    model = Around(function)
    frozen = opspec.freeze(model, torch.randn(batch, 3, 4))
    assert frozen.kernels
    for x in map(torch.randn, [(1, 3, 4), (5, 2, 4), (1, 2, 4)]):
        torch.testing.assert_close(frozen(x), model(x))


@pytest.mark.parametrize(
    "constant", [lambda f, x: f.bias * 2, lambda f, x: torch.ones(9, 2)[: x.shape[0]]]
)
def test_an_output_that_was_computed_once_is_the_callers_to_change(constant, always_tuned):
    model, x = Around(lambda f, x: (f(x), constant(f, x))), torch.randn(3, 4)
    frozen = opspec.freeze(model, x)
    frozen(x)[1].zero_()
    torch.testing.assert_close(frozen(x), model(x))


def test_another_threads_draws_are_neither_undone_nor_taken_for_the_models(always_tuned):
    drawn = []

    def function(f, x):
        with ThreadPoolExecutor(1) as pool:
            drawn.append(pool.submit(torch.rand, ()).result().item())
        return nn.functional.scaled_dot_product_attention(f(x), x, x)

    assert opspec.freeze(Around(function), torch.ones(1, 1, 2, 4)).kernels
    assert len(set(drawn)) == len(drawn) > 1


def test_a_hook_runs_once_a_call(model):
    seen = []
    model["first"].register_forward_hook(lambda _, inputs, out: seen.append(len(out)) or -out)
    x = torch.randn(5, 6)
    frozen = opspec.freeze(model, x[:2])
    seen.clear()
    torch.testing.assert_close(frozen(x), model.eval()(x))
    assert seen == [5, 5]


def test_a_hook_on_the_frozen_model_runs(frozen):
    x = torch.ones(1, 6)
    plain = frozen(x)
    frozen.register_forward_hook(lambda _, inputs, out: -out)
    assert frozen(x).equal(-plain)


def test_a_kernel_that_fails_or_is_wrong_is_passed_over(model, monkeypatch):
    def gone(layer, example):
        return torch.ops.mkldnn.no_such_operator

    def wrong(layer, example):
        zeros = torch.zeros(len(example), len(layer.weight))
        return lambda x: zeros

    monkeypatch.setattr(kernels, "KERNELS", (kernels.default, gone, wrong))
    x = torch.randn(2, 6)
    frozen = opspec.freeze(model, x)
    assert frozen.kernels.keys() <= {"default"}
    torch.testing.assert_close(frozen(x), model.eval()(x))


def slowly(layer, example):
    run = kernels.default(layer, example)

    def slow(x):
        until = time.thread_time() + 0.005
        while time.thread_time() < until:
            pass
        return run(x)

    return slow


def test_a_slow_kernel_loses_and_so_does_a_slow_model(model, monkeypatch):
    x = torch.randn(2, 6)
    monkeypatch.setattr(kernels, "KERNELS", (slowly, kernels.default))
    assert "slowly" not in opspec.freeze(model, x).kernels
    monkeypatch.setattr(kernels, "KERNELS", (slowly,))
    frozen = opspec.freeze(model, x)
    assert frozen.kernels == {}
    torch.testing.assert_close(frozen(x), model.eval()(x))


@pytest.mark.parametrize(("a", "b"), [(0, 0), (1, 0), (torch.nan, 1), (-torch.inf, 1)])
def test_a_nan_is_never_turned_into_an_answer(a, b, monkeypatch):
    monkeypatch.setattr(kernels, "KERNELS", (kernels.packed_convolution, kernels.packed_product))
    monkeypatch.setattr(freezing, "_TIE", float("inf"))  # the fused graph wins, however slow
    model = opspec.network("""
        a[B, 4, 8, 8], b[B, 4, 8, 8] -> out
        a / b
        conv(32, 3)
        relu()
        max_pool(2)
        conv(8, 3)
        relu6()
        global_avg_pool()
        linear(3)
    """)
    inputs = 1 + torch.rand(2, 2, 4, 8, 8)
    frozen = opspec.freeze(model, *inputs)
    inputs[:, 0, 0, 3, 3] = torch.tensor([a, b])
    assert frozen.kernels and frozen(*inputs).isnan().tolist() == [[True] * 3, [False] * 3]
    torch.testing.assert_close(frozen(*inputs), model(*inputs), equal_nan=True)


@pytest.mark.parametrize("kept", [{"posinf": torch.inf, "neginf": -torch.inf}, {"nan": torch.nan}])
def test_a_kernel_that_swallows_nan_or_infinity_is_passed_over(kept, monkeypatch):
    def swallows(layer, example):
        run = kernels.default(layer, example)
        return lambda x: run(x).nan_to_num(**kept)

    monkeypatch.setattr(kernels, "KERNELS", (swallows,))
    monkeypatch.setattr(freezing, "_TIE", float("inf"))
    model = opspec.network("x[B, 6] -> out\nlinear(8)")
    assert opspec.freeze(model, torch.ones(2, 6)).kernels == {"default": 1}


def test_a_wrong_rewrite_is_caught_and_reported(model, monkeypatch):
    monkeypatch.setattr(kernels, "_completed", lambda product, layer: product)  # drops the gelu
    x = torch.randn(2, 6)
    with pytest.warns(RuntimeWarning, match="outputs differ"):
        frozen = opspec.freeze(model, x)
    torch.testing.assert_close(frozen(x), model.eval()(x))
