"""An export is its model at every size that the model takes, and refuses the others."""

import itertools
import json
import re

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
onnx_graph = pytest.importorskip("opspec.backend.onnx.graph")
slow = pytest.mark.slow
SEGMENT = """
image[B, 3, H, W] -> mask[B, 1, H, W]
conv(8, 4, stride=2, padding=1)
relu()
deconv(kernel_size=4, stride=2, padding=1)
"""
LENGTHS = [*range(1, 131), 333, 706]
AXES = {1: "W", 2: "H, W", 3: "D, H, W"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def exported(file):
    """A network's model, and its export as a function."""

    def export(text, dtype="float32", **options):
        model = opspec.network(text, dtype=dtype, seed=0).eval()
        opspec.export_onnx(model, file, **options)
        onnx.checker.check_model(file, full_check=True)
        session = onnxruntime.InferenceSession(file)

        def run(*inputs):
            pairs = zip(model.plan.input_shapes, inputs, strict=True)
            outputs = [
                torch.tensor(out) for out in session.run(None, {k: v.numpy() for k, v in pairs})
            ]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        return model, run

    return export


def side_by_side(inputs, calls):
    names = [f"out{index}" for index in range(len(calls))]
    lines = [f"{name} = {call}" for name, call in zip(names, calls, strict=True)]
    return "\n".join([f"{inputs} -> {', '.join(names)}", *lines])


def each_axis_swept(rank, least=1):
    for axis, length in itertools.product(range(rank), LENGTHS[least - 1 :]):
        yield [length if index == axis else 3 + index for index in range(rank)]


def test_a_nearest_resize_takes_torchs_rows(exported):
    model, run = exported("x[B, 1, W] -> out\nupsample(size=64)")
    assert run(torch.arange(26.0).view(1, 1, 26))[0, 0, 32] == 13
    for width in range(1, 700):
        x = torch.arange(float(width)).view(1, 1, width)
        assert run(x).equal(model(x)), width


@slow
@pytest.mark.parametrize("rank", AXES)
def test_resizes_and_adaptive_pools_at_every_size(rank, exported):
    modes = ["linear", "bicubic"] if rank == 2 else ["linear"]
    ways = ["", *(f", mode='{m}', align_corners={c}" for m in modes for c in (False, True))]
    targets = ["size=1", f"size={[14, 6, 22][:rank]}", "3"]
    calls = [f"upsample(x, {target}{way})" for target in targets for way in ways]
    calls += ["upsample(x, 2)", f"upsample(x, {[41, 1, 1][:rank]})"]
    for pool in ("adaptive_avg_pool", "adaptive_max_pool"):
        calls += [f"{pool}(x, 1)", f"{pool}(x, {[7, 1, 3][:rank]})"]
    model, run = exported(side_by_side(f"x[B, 2, {AXES[rank]}]", calls))
    for sizes in each_axis_swept(rank):
        x = torch.randn(1, 2, *sizes)
        assert_close(run(x), model(x), rtol=0, atol=1e-3)


@slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_fixed_sizes(dtype, exported):
    calls = ["upsample(x, size=64)", "upsample(x, (2, 4))", "upsample(x, size=(26, 46))"]
    calls += [f"adaptive_{kind}_pool(x, {n})" for kind in ("avg", "max") for n in (1, 2, 5)]
    model, run = exported(side_by_side("x[B, 2, 26, 14]", calls), dtype)
    x = torch.randn(3, 2, 26, 14).to(getattr(torch, dtype))
    assert_close(run(x), model(x), rtol=0, atol=2e-3)


@slow
def test_doubling_stays_a_resize(exported, file):
    exported("x[B, 2, H, W] -> out\nmax_pool(2, ceil_mode=True)\nupsample(2)")
    assert "Resize" in {node.op_type for node in onnx.load(file).graph.node}


@slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("rank", AXES)
def test_a_maximum_keeps_nan(exported, rank, dtype):
    calls = ["max_pool(x, 2)", "max_pool(x, 3, stride=2, padding=1)", "adaptive_max_pool(x, 3)"]
    calls += ["global_max_pool(x)", "amax(x, 2)"]
    model, run = exported(side_by_side(f"x[B, 2, {AXES[rank]}]", calls), dtype)
    for place in range(8):
        x = torch.randn(1, 2, *[8] * rank).to(getattr(torch, dtype))
        x[(0, 0, *[place] * rank)] = torch.nan
        assert_close(run(x), model(x), rtol=0, atol=0, equal_nan=True)


@slow
def test_every_pair_of_sizes(exported):
    calls = ["resize_like(x, like)", "resize_like(x, like, mode='linear')"]
    model, run = exported(side_by_side("x[B, 1, S], like[B, 1, R]", calls))
    for old, new in itertools.product(range(1, 101), repeat=2):
        inputs = torch.randn(1, 1, old), torch.empty(1, 1, new)
        assert_close(run(*inputs), model(*inputs), rtol=0, atol=1e-3)


@slow
@pytest.mark.parametrize("rank", AXES)
def test_windows_at_every_size(rank, exported):
    windows = ["2, padding=1", "3, stride=2", "1, stride=3", "3, stride=2, padding=1"]
    pools = ["max_pool(x, {})", "avg_pool(x, {})", "avg_pool(x, {}, count_include_pad=False)"]
    calls = [pool.format(f"{window}, ceil_mode=True") for pool in pools for window in windows]
    calls += [f"{('conv1d', 'conv', 'conv3d')[rank - 1]}(x, 2, 4, stride=3, padding='same')"]
    calls += [f"pad(x, {[2, 1] * rank}, mode='{mode}')" for mode in ("reflect", "circular")]
    calls += ["crop_like(x, max_pool(x, 3))"]
    model, run = exported(side_by_side(f"x[B, 2, {AXES[rank]}]", calls))
    for sizes in each_axis_swept(rank, least=3):
        x = torch.randn(1, 2, *sizes)
        assert_close(run(x), model(x), rtol=0, atol=1e-4)


@slow
def test_grid_sample_between_pixels_and_beyond_the_border(exported):
    options = itertools.product(
        ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)
    )
    calls = [
        f"grid_sample(x, grid, mode='{mode}', padding_mode='{padding}', align_corners={corners})"
        for mode, padding, corners in options
    ]
    model, run = exported(side_by_side("x[B, 2, H, W], grid[B, P, Q, 2]", calls))
    places = torch.arange(-88, 89) / 16
    grid = torch.cartesian_prod(places, places[::4])[None, None]
    for sizes in itertools.product(range(1, 10), repeat=2):
        x = torch.randn(1, 2, *sizes)
        assert_close(run(x, grid), model(x, grid), rtol=0, atol=1e-3)


@slow
@pytest.mark.parametrize(
    "after",
    [
        "identity(up)",
        "concat(mean(x, 2, keepdim=True) * 1e5, up, axis=2)",
        "up * 1e-4",
        "global_avg_pool(up)",
    ],
)
def test_the_check_finds_rows_that_are_wrong_at_a_few_sizes(after, file, fails, monkeypatch):
    monkeypatch.setattr(onnx_graph, "_gather_nearest", lambda graph, node: None)
    model = opspec.network(f"x[B, 1, W] -> out\nup = upsample(size=64)\n{after}")
    assert re.search(
        r"wrong on x=\[\d+, 1, \d\d+\]", fails("E_RUNTIME", opspec.export_onnx, model, file)
    )


class Reciprocal(nn.Module):
    def forward(self, x):
        return 1 / x


@slow
def test_rounding_near_a_pole_is_no_fault(file):
    model = opspec.network("x[B, T, 64] -> out\nlinear(64)\nlayer_norm()\nidentity()", seed=0)
    model[2] = Reciprocal()
    opspec.export_onnx(model, file)
    assert file.exists()


def conditions_of(file):
    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    return json.loads(metadata["opspec.conditions"])


def test_the_file_refuses_sizes_that_break_the_conditions(exported, file):
    model, run = exported(SEGMENT)
    assert conditions_of(file) == list(model.plan.conditions) == ["H % 2 == 0", "W % 2 == 0"]
    with pytest.raises(Exception, match=r"the model needs [HW] % 2 == 0"):
        run(torch.zeros(1, 3, 33, 47))
    with pytest.raises(Exception, match="the model needs W % 2 == 0"):
        run(torch.zeros(1, 3, 32, 47))
    assert run(torch.zeros(1, 3, 32, 46)).shape == (1, 1, 32, 46)


@slow
def test_the_guard_can_be_left_out(exported, file):
    _, run = exported(SEGMENT, guard=False)
    assert run(torch.zeros(1, 3, 33, 47)).shape == (1, 1, 32, 46)
    assert conditions_of(file) == ["H % 2 == 0", "W % 2 == 0"]


@slow
@pytest.mark.parametrize(
    "text",
    [
        "a[B, 2, T], b[B, 2, T] -> out\nadd(a, b)",
        "a[B, 2, T], b[B, 2, 2 * T + 1] -> out\nconcat(a, b, axis=2)",
        "a[B, 2, T], b[B, 2, T // 2] -> out\nconcat(a, b, axis=2)",
        "a[B, 2, T], b[B, 2, S] -> out\nadd(max_pool(a, 3, stride=2), b)",
        "a[B, 2, T], b[B, 2, S] -> out\ncrop_like(a, b)",
        "a[B, 2, T], b[B, 2, T]:bool -> out\nflatten(where(b, a, a * 2))",
        "a[B, 2, T], b[B, 2, S] -> out\ntranspose(concat(a, b, axis=2), 1, 2)\npos_embed(9)",
    ],
)
def test_it_takes_just_the_sizes_that_the_model_takes(text, exported):
    model, run = exported(text)
    dtype, taken = getattr(torch, model.plan.input_dtypes["b"]), set()
    for batch, first, second in itertools.product((1, 2), range(1, 12), range(1, 12)):
        inputs = torch.randn(2, 2, first), torch.randn(batch, 2, second).to(dtype)
        try:
            expected = model(*inputs)
        except opspec.Error:
            taken.add(False)
            with pytest.raises(Exception, match="the model needs"):
                run(*inputs)
        else:
            taken.add(True)
            assert_close(run(*inputs), expected)
    assert taken == {False, True}


@slow
@pytest.mark.parametrize("text", [SEGMENT, "a[B, T], b[B, T] -> u, v\nu = relu(a)\nv = relu(b)"])
def test_the_check_finds_a_missing_guard(text, file, fails, monkeypatch):
    monkeypatch.setattr(onnx_graph, "add_guard", lambda graph, plan: None)
    assert "model refuses" in fails("E_RUNTIME", opspec.export_onnx, opspec.network(text), file)


def test_torch_export_keeps_the_conditions():
    model, example = opspec.network(SEGMENT), (torch.zeros(2, 3, 8, 12),)
    program = torch.export.export(model, example, dynamic_shapes=model.dynamic_shapes())
    with pytest.raises(AssertionError, match="% 2 == 0"):
        program.module()(torch.zeros(1, 3, 33, 47))
