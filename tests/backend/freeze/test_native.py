"""The native kernels and programs, against torch, with no race to hide a mistake."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

from opspec.backend.freeze.functions import as_function, rewritten_graph, with_programs
from opspec.backend.freeze.native.attention import native_attention
from opspec.backend.freeze.native.convolution import Convolution, Winograd
from opspec.backend.freeze.native.machine import compiled, processor
from opspec.backend.freeze.native.packing import Packed
from opspec.backend.freeze.native.product import Product
from opspec.backend.freeze.native.programs.program import MismatchError
from opspec.backend.freeze.native.programs.replay import replayed
from opspec.backend.freeze.tuning import tune

pytestmark = pytest.mark.skipif(processor() is None, reason="needs AVX2")


@pytest.fixture(autouse=True)
def seeded_on_three_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16, torch.float32])
def test_a_product_is_right_at_every_edge_of_its_tiles(stored):
    for width, depth in [(1, 1), (15, 7), (64, 33), (97, 130), (333, 64), (5, 22000)]:
        weight, bias = torch.randn(width, depth).to(stored).float(), torch.randn(width)
        product = Product(Packed(weight, bias, processor()))
        assert product.weights.panels.dtype is stored or width == 1
        for rows in [(), (0,), *[(n,) for n in range(1, 8)], (2, 13)]:
            x = torch.randn(*rows, 2 * depth)[..., ::2] / depth**0.5
            expected = F.linear(x.double(), weight.double(), bias.double()).float()
            torch.testing.assert_close(product(x), expected, atol=3e-5, rtol=1e-5)


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("odd_one", [1 + 2**-20, 1e-41, 70001.0, torch.nan])
def test_one_value_that_needs_32_bits_keeps_them_for_all(stored, odd_one):
    weight = torch.randn(9, 5).to(stored).float()
    weight[7, 3] = odd_one
    assert Packed(weight, None, processor()).panels.dtype is torch.float32


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_what_a_kernel_cannot_read_goes_to_torch(stored):
    weight, (x, y) = torch.randn(70, 5).to(stored).float(), torch.randn(2, 3, 5)
    product = Product(Packed(weight, None, processor()))
    torch.testing.assert_close(torch.jit.trace(lambda x: product(x), x)(y), y @ weight.T)
    torch.testing.assert_close(torch.vmap(product)(y), y @ weight.T)
    torch.testing.assert_close(make_fx(lambda x: product(x))(x)(y), y @ weight.T)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert product(x).shape == (3, 70)
    for wrong in (x.double(), x[:, :4]):
        with pytest.raises(RuntimeError):
            product(wrong)


def test_each_large_result_has_memory_of_its_own():
    weight, (x, y) = torch.randn(4100, 3), torch.randn(2, 2050, 3)
    product = Product(Packed(weight, None, processor()))
    first, second = product(x), product(y)
    torch.testing.assert_close((first, second), (x @ weight.T, y @ weight.T))


@pytest.mark.slow
def test_torchs_compiler_is_given_torchs_own_calls():
    weight, x = torch.randn(70, 5), torch.randn(3, 5)
    product = Product(Packed(weight, None, processor()))
    compiled = torch.compile(lambda x: product(x), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), x @ weight.T)


@pytest.mark.parametrize(
    "window",
    [
        ((1, 1), (1, 1), (0, 0), (1, 1)),
        ((3, 2), (2, 1), (1, 3), (1, 2)),
        ((5, 5), (3, 3), (2, 0), (1, 1)),
        ((1, 4), (1, 2), (0, 5), (1, 1)),
    ],
)
def test_a_convolution_is_right_at_every_edge_of_its_image(window):
    weight, bias = torch.randn(70, 3, *window[0]), torch.randn(70)
    convolution = Convolution(Packed(weight, bias, processor()), None, False, *window)
    for x in map(torch.randn, [(1, 3, 1, 5), (2, 3, 13, 9), (0, 3, 8, 8), (3, 6, 7)]):
        expected = F.conv2d(x, weight, bias, *window[1:])
        for residual in (expected, bias[:, None, None]):
            torch.testing.assert_close(
                convolution(x, residual), expected + residual, atol=2e-5, rtol=1e-5
            )


@pytest.mark.parametrize(
    ("width", "depth", "padding"), [(70, 19, (1, 1)), (5, 130, (0, 3)), (200, 1, (2, 0))]
)
def test_winograds_method_gives_the_plain_sum_even_of_infinities(
    width, depth, padding, monkeypatch
):
    weight, bias = torch.randn(width, depth, 3, 3) / depth**0.5, torch.randn(width)
    convolution = Winograd(Packed(weight, bias, processor()), None, padding, processor())
    for batch, *sides in [(1, 3, 3), (2, 4, 7), (3, 23, 18), (0, 4, 4)]:
        for odd_one in (0, torch.inf, torch.nan):
            x = torch.randn(batch, depth, *sides)
            x[-1:, -1, -1, -2] = odd_one
            expected = F.conv2d(x.double(), weight.double(), bias.double(), 1, padding).float()
            residual = torch.randn_like(expected, memory_format=torch.channels_last)
            with monkeypatch.context() as patch:
                if odd_one == 0:  # the plain kernel must not stand in
                    patch.delattr(Convolution, "_run")
                    patch.delattr(Product, "_run")
                found = convolution(x, residual)
            torch.testing.assert_close(
                found, expected + residual, atol=1e-5, rtol=1e-5, equal_nan=True
            )


@pytest.mark.parametrize("kind", ["none", "causal", "keys", "pairs", "scores"])
def test_attention_of_many_queries_is_torchs(kind, monkeypatch):
    for queries, keys, heads in [(16, 1, 4), (33, 70, 2), (130, 130, 1), (50, 20, 4)]:
        query = 3 * torch.randn(2, queries, 4, 10).transpose(1, 2)
        key, value = torch.randn(2, heads, keys, 10), torch.randn(2, heads, keys, 48)[..., :24]
        seen = torch.rand(2, 1, queries, keys) > 0.4
        seen[0, 0, 0], seen[1, 0, 1, :65] = False, False
        scores = torch.randn(queries, keys).masked_fill(~seen[1, 0], -torch.inf)
        options = {
            "attn_mask": {"keys": seen[:, :, 1:2], "pairs": seen, "scores": scores}.get(kind),
            "is_causal": kind == "causal",
            "enable_gqa": heads < 4,
            "scale": 0.2 if heads == 2 else None,
        }
        expected = F.scaled_dot_product_attention(query, key, value, **options)
        with monkeypatch.context() as patch:
            patch.delattr(F, "scaled_dot_product_attention")
            found = native_attention(query, key, value, **options)
            query[1, 2, 9, 0] = torch.nan
            spoilt = native_attention(query, key, value, **options).isnan()
        torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-5)
        assert spoilt[1, 2, 9].all() and spoilt.sum() == 24


class Code(nn.Module):
    """A function of two linear layers, a vector of weights and the inputs."""

    def __init__(self, function):
        super().__init__()
        self.function, self.f, self.g = function, nn.Linear(20, 20), nn.Linear(20, 20, bias=False)
        self.w = nn.Parameter(torch.randn(20))

    def forward(self, *inputs):
        return self.function(self.f, self.g, self.w, *inputs)


def tuned(function, *inputs):
    model = Code(function)
    graph = rewritten_graph(model, inputs)
    assert tune(graph, inputs, prefers_native=True).keys() <= {"native_product", "native_attention"}
    return model, graph


def torch_calls(graph):
    """The names of the calls that are left to Python, but for those around a program."""
    names = [getattr(n.target, "__name__", n.target) for n in graph.nodes if "call" in n.op]
    return [name for name in names if name not in ("around", "contiguous", "getitem")]


def turned(h, x):
    a, b = h.unflatten(2, (2, 10)).transpose(1, 2).chunk(2, -1)
    return torch.cat((a * b - b, b * a + a), -1).transpose(1, 2).flatten(2) + x


WHOLLY_NATIVE = {
    "arithmetic": lambda f, g, w, x: (2 - f(x)) * g(x) / (w * w + 1) - x * 1 * 0 + 0.5,
    "broadcasts": lambda f, g, w, x: f(x)[:, :1] * g(x)[..., :1] + f(x)[0, 0, 0],
    "strides": lambda f, g, w, x: f(x)[..., ::2] * g(x)[..., 1::2],
    "a transpose": lambda f, g, w, x: f(x).transpose(0, 2) * 2,
    "rotation": lambda f, g, w, x: g(turned(f(x), x)),
    "a gate": lambda f, g, w, x: f(F.silu(f(x)) * g(x)) + x,
    "rms_norm": lambda f, g, w, x: F.rms_norm(f(x), (20,), w, 0.1) + F.rms_norm(g(x), (20,)),
    "layer_norm": lambda f, g, w, x: F.layer_norm(f(x) + 9, (20,), w, w) * F.layer_norm(g(x), [20]),
    "its own sizes": lambda f, g, w, x: (h := f(x)).reshape(h.shape[0], h.size(1) * 2, -1),
    "a choice": lambda f, g, w, x: torch.where(x[..., :1] > 0, f(x).clone(), 0.5) * 2,
    "several results": lambda f, g, w, x: (*f(x).split([3, 17], -1), g(x)[:, 1]),
}


@pytest.mark.parametrize("function", WHOLLY_NATIVE.values(), ids=WHOLLY_NATIVE)
def test_a_program_computes_what_torch_does(function):
    x, other = torch.randn(2, 2, 3, 20)
    model, graph = tuned(function, x)
    special = replayed(graph, [x])
    assert [name for name in torch_calls(special) if name not in ("mul", "gt", "float")] == ["run"]
    first, second = as_function(special)(x), as_function(special)(other.mT.contiguous().mT)
    torch.testing.assert_close((first, second), (model(x), model(other)), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "activation", [F.relu, torch.sigmoid, F.silu, F.gelu, lambda x: F.gelu(x, approximate="tanh")]
)
def test_an_activation_is_right_over_all_floats(activation):
    powers = torch.logspace(-30, 30, 999)
    x = torch.cat([torch.linspace(-100, 100, 4001), powers, -powers, torch.tensor([torch.nan])])
    inputs = torch.zeros(300, 20), x.view(300, 20)
    _, graph = tuned(lambda f, g, w, zeros, x: activation(g(zeros) + x), *inputs)
    special = replayed(graph, inputs)
    assert torch_calls(special) == ["run"]
    found, expected = as_function(special)(*inputs).flatten(), activation(x.double()).float()
    torch.testing.assert_close(found, expected, atol=5e-7, rtol=5e-7, equal_nan=True)


def test_other_calls_go_before_between_and_after_programs():
    def function(f, g, w, x):
        h = f(x) * x.cos()
        return g(h.cumsum(1) + h) + h, h.amax(), h.reshape(x.shape[0], -1)

    x = torch.randn(2, 3, 20)
    model, graph = tuned(function, x)
    special = replayed(graph, [x])
    names = [name for name in torch_calls(special) if name in ("cos", "cumsum", "run")]
    assert names == ["cos", "run", "cumsum", "run"]
    torch.testing.assert_close(as_function(special)(2 * x), model(2 * x))


def test_a_layer_outside_a_program_does_not_overwrite_what_the_program_reads():
    def function(f, g, w, x):
        h = f(x).tanh()  # no program has this activation
        return g(h), (f(x * 2) + h).tanh()

    x = torch.randn(2, 20)
    model, graph = tuned(function, x)
    assert any(node.meta.get("overwrites") for node in graph.nodes)
    torch.testing.assert_close(with_programs(graph, as_function(graph), [x])(x), model(x))


def test_inputs_that_a_program_was_not_written_for_go_to_torch():
    x = torch.tensor([1.0, -1, 1])[:, None].repeat(1, 20)
    model, graph = tuned(lambda f, g, w, x: f(x[x[:, 0] > 0]) * 2, x)
    with pytest.raises(MismatchError):
        as_function(replayed(graph, [x]))(-x)
    run = with_programs(graph, as_function(graph), [x])
    for other in (x, -x, x.abs(), x[:2]):
        torch.testing.assert_close(run(other), model(other))


def attended(f, g, w, x, keys, values, *mask, **options):
    queries = f(x).view(2, 3, 2, 10).transpose(1, 2)
    return F.scaled_dot_product_attention(queries, keys, values, *mask, **options)


@pytest.mark.parametrize("kind", ["none", "bool", "float"])
@pytest.mark.parametrize(("heads", "width"), [(2, 10), (1, 37)])
def test_attention_takes_any_number_of_keys(kind, heads, width):
    def inputs(length):
        keys = 5 * torch.randn(2, heads, length + 3, 10)[:, :, 3:]
        seen = torch.rand(2, 1, 3, length) > 0.4
        seen[0, 0, 0], seen[1, 0, 1, :70] = False, False
        scores = torch.randn(1, 2, 3, length).masked_fill(~seen[:1], -torch.inf)
        mask = {"none": [], "bool": [seen], "float": [scores]}[kind]
        return [torch.randn(2, 3, 20), keys, torch.randn(2, heads, length, width), *mask]

    options = {"enable_gqa": True, "scale": 0.7} if heads == 1 else {}
    model, graph = tuned(lambda *given: attended(*given, **options), *inputs(5))
    special = replayed(graph, inputs(5))
    assert torch_calls(special) == ["run"]
    run = as_function(special)
    for given in map(inputs, (1, 16, 64, 65, 200)):
        torch.testing.assert_close(run(*given), model(*given), atol=2e-5, rtol=1e-5)
    given[1][1, 0, 99, 0] = torch.nan
    assert run(*given)[1, 0].isnan().all() and not run(*given)[0].isnan().any()
    given[2] = given[2][:, :, 1:]
    with pytest.raises(MismatchError):
        run(*given)


def test_attention_to_many_like_keys_keeps_its_digits():
    keys, values = torch.zeros(2, 2, 5000, 10), torch.rand(2, 2, 1, 16).expand(2, 2, 5000, 16)
    inputs = torch.randn(2, 3, 20), keys, values
    _, graph = tuned(attended, *inputs)
    few = as_function(replayed(graph, inputs))(*inputs)
    many = native_attention(torch.randn(2, 2, 20, 10), keys, values)
    for found in (few, many):
        torch.testing.assert_close(found, values[:, :, : found.shape[2]], atol=0, rtol=5e-6)


def test_one_program_runs_in_several_threads():
    inputs = torch.randn(40, 2, 300, 20)
    model, graph = tuned(WHOLLY_NATIVE["a gate"], inputs[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(with_programs(graph, as_function(graph), [inputs[0]]), inputs))
    torch.testing.assert_close(torch.stack(found), model(inputs))


def test_threads_that_compile_one_kernel_at_once_get_the_copy_that_lasts():
    both = threading.Barrier(2)

    def write(code):
        both.wait(60)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(compiled, [write, write])
    assert first is second is compiled(write)


@pytest.mark.slow
def test_all_of_it_holds_with_narrower_vectors():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__],
        env=os.environ | {"ATEN_CPU_CAPABILITY": "avx2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
