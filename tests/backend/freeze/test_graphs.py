"""Tracing, rewriting and each kernel, with no race to hide a mistake."""

import os
import subprocess
import sys
from collections.abc import Sequence

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import opspec
from opspec.backend.freeze import kernels, tuning
from opspec.backend.freeze.functions import as_function, rewritten_graph, with_programs
from opspec.backend.freeze.native.machine import processor
from opspec.backend.freeze.tuning import tune
from opspec.backend.model.samples import sample_inputs

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
needs_native = pytest.mark.skipif(processor() is None, reason="needs AVX2")
CONVOLUTIONS = kernels.packed_convolution, kernels.native_convolution


class Code(nn.Module):
    """A function of `x` and some layers, as a module."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def tuned_graph(model, inputs):
    graph = rewritten_graph(model, inputs)
    tune(graph, inputs)
    return graph


@pytest.fixture
def checked(monkeypatch):
    """Tunes with one kernel on the first shape, and compares with the model on every shape."""

    @torch.no_grad()
    def check(model, *shapes, kernel=kernels.default):
        monkeypatch.setattr(kernels, "KERNELS", (kernel,))
        torch.manual_seed(0)
        for tensor in model.eval().state_dict().values():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor.uniform_(0.5, 1.5)
        graph = tuned_graph(model, [torch.randn(shapes[0])])
        # torch itself makes NaN or infinity of GELU(infinity), by the layout, so a kernel can lose.
        if "GELU" not in repr(model):
            assert {node.meta.get("kernel") for node in graph.nodes} <= {None, kernel.__name__}
        run = as_function(graph)
        for x in map(torch.randn, shapes * 2):
            given = x.clone()
            torch.testing.assert_close(run(given), model(x), atol=2e-5, rtol=1e-4)
            assert given.equal(x)
        return [node for node in graph.nodes if node.op.startswith("call")], run

    return check


KERNELS = [
    kernels.default,
    kernels.transposed,
    pytest.param(kernels.packed_product, marks=needs_onednn),
    pytest.param(kernels.packed_convolution, marks=needs_onednn),
    pytest.param(kernels.native_product, marks=needs_native),
    pytest.param(kernels.native_convolution, marks=needs_native),
]
NOT_FINITE = torch.tensor([torch.nan, torch.inf, -torch.inf])
ACTIVATIONS = [
    *(nn.Identity(), nn.ReLU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Sigmoid(), nn.Tanh()),
    *(nn.Hardswish(), nn.LeakyReLU(0.3), nn.ReLU6(), nn.Hardtanh(-0.2, 0.7)),
]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=repr)
@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_layer_its_norm_sum_and_activation_are_one_call(checked, kernel, adds, activation):
    if kernel in CONVOLUTIONS:
        layers = nn.Conv2d(4, 4, 3, padding="same"), nn.BatchNorm2d(4)
        shapes = (1, 4, 5, 6), (3, 4, 7, 2)
    else:
        layers, shapes = (nn.Linear(4, 4), nn.BatchNorm1d(4)), ((1, 4), (7, 4))

    def function(x, layer, norm, activation):
        h = layer(x)
        return activation(norm(layer(layer(h))) + h if adds else norm(layer(layer(h))))

    calls, _ = checked(Code(function, *layers, activation), *shapes, kernel=kernel)
    assert len([node for node in calls if node.target != "contiguous"]) == 3


@pytest.mark.parametrize("activation", [*ACTIVATIONS, nn.LeakyReLU(0.0)], ids=repr)
@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
@torch.no_grad()
def test_nan_and_infinity_come_out_as_in_torch(monkeypatch, kernel, adds, activation):
    monkeypatch.setattr(kernels, "KERNELS", (kernel,))
    convolves = kernel in CONVOLUTIONS
    layers = [nn.Conv2d(4, 32, 1) if convolves else nn.Linear(4, 32) for _ in "fg"]
    model = Code(lambda x, f, g: activation(f(x[0]) + g(x[1]) if adds else f(x[0])), *layers)
    graph = tuned_graph(model, [torch.randn((2, 1, 4, 5, 6) if convolves else (2, 1, 4))])
    if isinstance(activation, nn.ReLU):  # only the activation is taken out of the kernel
        assert {node.meta.get("kernel") for node in graph.nodes} == {None, kernel.__name__}
    x = torch.randn((2, 7, 4, 3, 2) if convolves else (2, 7, 4))
    x[0, :3, 1].movedim(0, -1)[:] = x[1, 3:6, 2].movedim(0, -1)[:] = NOT_FINITE
    torch.testing.assert_close(as_function(graph)(x), model(x), equal_nan=True)


@needs_onednn
@pytest.mark.slow
def test_nan_and_infinity_come_out_the_same_without_avx512():
    test = f"{__file__}::test_nan_and_infinity_come_out_as_in_torch"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", test],
        env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@needs_onednn
@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(0, 1), dilation=(1, 2), groups=2),
        nn.Conv2d(4, 4, 3, padding="same", dilation=2, groups=4, bias=False),
        nn.Conv2d(4, 3, 2, padding="valid"),
        nn.Conv2d(4, 3, 3, padding=1, padding_mode="reflect"),
        nn.Conv3d(4, 3, 2, stride=2),
    ],
    ids=repr,
)
def test_packed_convolutions_keep_their_windows(checked, layer):
    model = Code(lambda x, conv: (conv(x) + conv(2 * x)).view(x.shape[0], -1), layer)
    axes = layer.weight.ndim - 2
    shapes = (1, 4, *(6, 7, 4)[:axes]), (3, 4, *(9, 5, 2)[:axes])
    checked(model, *shapes, kernel=kernels.packed_convolution)


@needs_native
def test_winograds_method_takes_in_a_norm_a_sum_and_an_activation(checked):
    def function(x, f, norm, g):
        return F.relu(g(h := F.relu(norm(f(x)))) + h)

    layers = nn.Conv2d(4, 5, 3), nn.BatchNorm2d(5), nn.Conv2d(5, 5, 3, padding="same")
    shapes = (1, 4, 14, 15), (3, 4, 3, 8)
    calls, _ = checked(Code(function, *layers), *shapes, kernel=kernels.native_winograd)
    assert len([node for node in calls if node.target != "contiguous"]) == 2


@needs_native
@torch.no_grad()
def test_a_tie_goes_to_the_kernel_that_leaves_the_channels_last(monkeypatch):
    monkeypatch.setattr(kernels, "KERNELS", (kernels.default, kernels.native_convolution))
    monkeypatch.setattr(tuning, "timed", lambda call, repeats=1: (1.0, call()))
    inputs = [torch.randn(1, 3, 6, 6)]
    assert tune(rewritten_graph(nn.Conv2d(3, 4, 3), inputs), inputs) == {"native_convolution": 1}


SUMS = {
    "the residual is broadcast": lambda x, f, g: f(x) + g(x[:1]),
    "the product is broadcast": lambda x, f, g: f(x[:1]) + g(x),
    "the residual is read again": lambda x, f, g: (f(x) + (h := g(x))) * h,
    "a view of the residual is kept": lambda x, f, g: (h := g(x))[:, :1] * (f(x) + h),
    "the residual is the operand": lambda x, f, g: f(h := g(x)) + h,
    "the residual is the input": lambda x, f, g: f(x) + x,
    "the product is read again": lambda x, f, g: (h := f(x)) * F.relu(h + x),
    "the product is doubled": lambda x, f, g: (h := f(x)) + h,
    "the residual is scaled": lambda x, f, g: torch.add(f(x), g(x), alpha=2),
    "the residual is a size": lambda x, f, g: f(x) + x.shape[0],
    "the residual is transposed": lambda x, f, g: f(x.mT) + g(x).mT,
}


@needs_onednn
@pytest.mark.parametrize("function", SUMS.values(), ids=SUMS)
def test_sums_are_right_whatever_their_operands(checked, function):
    shapes = (1, 4, 4, 4), (3, 4, 4, 4)
    linears, convs = [nn.Linear(4, 4) for _ in "fg"], [nn.Conv2d(4, 4, 1) for _ in "fg"]
    checked(Code(function, *linears), *shapes)
    checked(Code(function, *linears), *shapes, kernel=kernels.packed_product)
    checked(Code(function, *convs), *shapes, kernel=kernels.packed_convolution)
    if processor():
        checked(Code(function, *linears), *shapes, kernel=kernels.native_product)
        checked(Code(function, *convs), *shapes, kernel=kernels.native_convolution)


def test_a_norm_is_folded_only_by_stored_statistics_on_the_layers_own_axis(checked):
    checked(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), (2, 4, 4))
    checked(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, track_running_stats=False)), (9, 4))


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (lambda x, f: (x + f(F.layer_norm(F.gelu(f(x)), (4,))))[:, 0], 2),
        (lambda x, f: (f(x) * x[:, :1] + x[0, 0]).select(-2, -1), 1),
        (lambda x, f: f(f(x).cumsum(1))[:, -1], 6),
        (lambda x, f: F.layer_norm(f(x), x.shape[1:])[:, 0], 5),
        (lambda x, f: (h := f(x))[:, 0] + h.sum(1), 5),
        (lambda x, f: f(x)[:, :, 0], 5),
        (lambda x, f: f(x)[:, 1], 5),
    ],
)
def test_only_the_rows_in_use_are_computed(checked, function, rows):
    _, run = checked(Code(function, nn.Linear(4, 4)), (1, 2, 4), (3, 7, 4))
    with FlopCounterMode(display=False) as counter:
        run(torch.ones(1, 5, 4))
    assert counter.get_total_flops() == rows * 2 * 4 * 4


def flat_view(x):
    return x.view(-1) if x.shape[0] else x  # the branch keeps it out of the graph


SHARED_INPUTS = {
    "a gate": lambda x, f, g, flat: F.silu(f(x)) * g(x),
    "one layer twice": lambda x, f, g, flat: f(x) * g(x) + f(x),
    "both are results": lambda x, f, g, flat: (f(x), g(x)[..., None]),
    "other code needs a layout": lambda x, f, g, flat: flat(f(x)[None]) + flat(g(x)),
    "a stride is assumed": lambda x, f, g, flat: f(x).as_strided((x.shape[0],), (4,)) + g(x)[:, 0],
}


@pytest.mark.parametrize("function", SHARED_INPUTS.values(), ids=SHARED_INPUTS)
def test_linear_layers_of_one_input_are_one_product(checked, function):
    model = Code(function, nn.Linear(4, 4), nn.Linear(4, 4, bias=False), Code(flat_view))
    calls, run = checked(model, (1, 4), (5, 4))
    assert sum("kernel" in node.meta for node in calls) == 1
    torch.testing.assert_close(run(x := torch.randn(5, 4)), model(x), check_stride=True)


def test_a_repeated_call_is_made_once_unless_its_result_is_handed_out(checked):
    def function(x):
        sums = [(x * torch.arange(4.0)).cos() + n for n in (1, 1.0, 2)]
        return torch.stack([*sums, (x * torch.arange(1.0, 5)).cos()]), x.exp()[0], x.exp()[0]

    calls, run = checked(Code(function), (1, 4), (5, 4))
    assert [node.target for node in calls].count("cos") == 2
    _, first, second = run(torch.ones(2, 4))
    assert first.zero_().ne(second).all()


def changed_through_a_view(x):
    h = x * 1
    h[:, :1].zero_()
    return h


NOT_A_GRAPH = {
    "a branch on a size": lambda x: x if x.shape[0] > 1 else -x,
    "a branch on data": lambda x: x if x.sum() > 0 else -x,
    "a loop over a size": lambda x: torch.stack([x[i] * i for i in range(x.shape[0])]),
    "a loop over rows": lambda x: torch.stack([row.cumsum(0) for row in x.unbind(0)]),
    "parts of a fixed size": lambda x: torch.cat([part.flip(0) for part in x.split(2)]),
    "a size in a set": lambda x: -x if x.shape[0] in {5, 6} else x,
    "a length": lambda x: x * len(x),
    "a change in place": changed_through_a_view,
}


@pytest.mark.parametrize("function", NOT_A_GRAPH.values(), ids=NOT_A_GRAPH)
def test_other_code_is_called_as_it_is_and_its_neighbours_are_still_tuned(checked, function):
    model = nn.Sequential(nn.Linear(4, 4), Code(function), nn.Linear(4, 4))
    calls, _ = checked(model, (1, 4), (5, 4))
    assert ["kernel" in node.meta for node in calls] == [True, False, True]


QUESTIONS = {
    "a tensor": lambda x: isinstance(x, torch.Tensor) and torch.is_tensor(torch.cat([x, x])),
    "a size": lambda x: isinstance(x.shape[0], int) and not isinstance(x.shape[0], torch.Tensor),
    "an abstract class": lambda x: isinstance(x.shape, Sequence),
}


@pytest.mark.parametrize("holds", QUESTIONS.values(), ids=QUESTIONS)
def test_code_that_asks_for_a_class_is_traced_with_the_true_answer(checked, holds):
    model = Code(lambda x, f: f(x) * x.shape[0] if holds(x) else f(x), nn.Linear(4, 4))
    calls, _ = checked(model, (1, 4), (5, 4))
    assert any("kernel" in node.meta for node in calls)


def branching(x, relu):
    relu(x)
    return x * 2 if x.shape[0] > 1 else x * 3


def added_to(h, x):
    h += x
    return h


IN_PLACE = {
    "a sum": (lambda x, f, relu, _: added_to(h := f(x), x) * h, True),
    "a sum that a view shows": (lambda x, f, relu, _: (h := f(x)).T.T * added_to(h, x), False),
    "a view is returned": (lambda x, f, relu, _: ((h := f(x))[0], relu(h))[0], False),
    "its base is done with": (lambda x, f, relu, _: relu(f(x).flatten()), True),
    "its result is dropped": (lambda x, f, relu, _: (relu(h := f(x)), h)[1], True),
    "it was read before": (lambda x, f, relu, _: (h := f(x)) * 2 + relu(h) + h, True),
    "a view is kept": (lambda x, f, relu, _: (h := f(x))[:, :1] + relu(h), False),
    "it is a view": (lambda x, f, relu, _: relu((h := f(x))[:, :1]) + h, False),
    "it may be a view": (lambda x, f, relu, _: relu((h := f(x)).T.flatten()).sum() + h, False),
    "its layer then branches": (lambda x, f, _, other: other(h := f(x)) + h, False),
}


@pytest.mark.parametrize(("function", "is_traced"), IN_PLACE.values(), ids=IN_PLACE)
def test_a_change_in_place_is_traced_if_no_view_shows_it(checked, function, is_traced):
    relu = nn.ReLU(inplace=True)
    model = Code(function, nn.Linear(4, 4), relu, Code(branching, relu))
    calls, _ = checked(model, (3, 4), (1, 4))
    assert any("kernel" in node.meta for node in calls) == is_traced


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_noise_is_drawn_on_every_call():
    model = nn.Sequential(nn.Linear(4, 4), Code(lambda x: x + torch.randn(4)))
    x = torch.ones(1, 4)
    generator = torch.get_rng_state()
    frozen = opspec.freeze(model, x)
    assert generator.equal(torch.get_rng_state())
    assert not frozen(x).equal(frozen(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", opspec.Registry())
@torch.no_grad()
def test_every_ops_examples_keep_their_outputs(name):
    for example in [each for each in opspec.Registry()[name].spec.examples if not each.error]:
        plan = opspec.resolve(f"{example.shape}\n{example.network}", dtype=example.dtype)
        model, run = plan.build(seed=0).eval(), None
        for batch, length in ((1, 16), (3, 32)):
            try:
                fixed = plan.at(**{n: batch if n == plan.batch else length for n in plan.sizes})
            except opspec.Error:
                continue
            inputs = list(sample_inputs(fixed).values())
            if run is None:
                graph = rewritten_graph(model, inputs)
                tune(graph, inputs, prefers_native=True)
                run = with_programs(graph, as_function(graph), inputs) or as_function(graph)
            tolerance = 1e-4 if example.dtype in ("float32", "float64") else 5e-2
            torch.manual_seed(0)  # some ops draw noise in eval mode too
            found = run(*inputs)
            torch.manual_seed(0)
            options = {"atol": tolerance, "rtol": tolerance, "equal_nan": True}
            torch.testing.assert_close(found, model(*inputs), **options)
