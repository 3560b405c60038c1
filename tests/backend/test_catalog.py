"""Every op's examples, and the zoo at small sizes, go wherever a hand-written model goes."""

import copy
import functools
import io
import pickle
import re
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.func import functional_call
from torch.testing import assert_close

import opspec
from opspec.api import zoo_names
from opspec.backend.model.samples import sample_inputs
from opspec.backend.onnx.check_sizes import sizes_to_check
from opspec.symbolic.expression import namespace

REGISTRY = opspec.Registry()
TINY = {
    **{"width": 8, "depth": 1, "depths": [1, 1], "heads": 2, "kv_heads": 1, "hidden": 12},
    **{"vocabulary": 19, "max_frames": 64, "levels": 2, "stages": 2, "classes": 5},
}
RANDOM = [name for name, op in REGISTRY.items() if op.spec.verify.random]


def draws_in_eval(text, **options):
    """Whether no two runs would agree."""
    if not any(name in text for name in RANDOM):
        return False
    plan = opspec.resolve(text, **options)
    calls = [node.instance for node in plan.walk() if node.instance]
    return any(
        where.evaluate(namespace(call.values))
        for call in calls
        if (where := call.op.spec.verify.random)
    )


EXAMPLES = {
    f"{name}-{index + 1}": example
    for name, op in REGISTRY.items()
    for index, example in enumerate(op.spec.examples)
    if example.error is None
    and not draws_in_eval(example.network, shape=example.shape, dtype=example.dtype)
}
ZOO = [name for name in zoo_names() if not draws_in_eval(opspec.zoo(name).read_text("utf-8"))]
CASES = [*EXAMPLES, *ZOO]
# The checks that trace a model are slow, so the default run has them for these alone.
QUICK = {"gpt2"}
TRACED = [pytest.param(case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES]
# It has the others for the zoo, and for one example of each category.
FIRST = {REGISTRY[case.rpartition("-")[0]].spec.category: case for case in reversed(EXAMPLES)}
SWEPT = [
    pytest.param(
        case, marks=pytest.mark.slow if case in EXAMPLES and case not in FIRST.values() else ()
    )
    for case in CASES
]
# Ops with a tensor or a buffer of their own, which must meet weights in the weights' dtype.
MAKERS = {
    "constant": "x[B, 4] -> out\nlinear(x + constant(x, value=1), 3)",
    "cast": "x[B, 4]:int64 -> out\ncast()\nlinear(3)",
    "sinusoidal_embed": "x[B, 1]:int64 -> out\nsinusoidal_embed(8)\nlinear(3)",
    "fourier_features": "x[B, 2] -> out\nfourier_features(4, scale=1.0)\nlinear(3)",
    "coordinate_grid": "x[B, 2] -> out\ncoordinate_grid(3, 4)\nlinear(3)",
    "spectral_norm": "x[B, 4] -> out\nlinear(3, spectral_norm=True)",
    "in a block with no weights": """
        x[B, 1]:int64 -> out
        def waves(x):
            sinusoidal_embed(8)
            silu()
        waves()
        linear(3)
    """,
}


@functools.cache
def plan_of(case):
    if case in MAKERS:
        return opspec.resolve(MAKERS[case])
    if example := EXAMPLES.get(case):
        return opspec.resolve(example.network, shape=example.shape, dtype=example.dtype)
    path = opspec.zoo(case)
    own = re.findall(r"^(\w+) = [\d[]", path.read_text(encoding="utf-8"), re.M)
    return opspec.resolve(path, constants={name: TINY[name] for name in TINY.keys() & own})


@functools.cache
def loosened(case):
    """The example with a run-time size on every input axis that can have one."""
    plan, example = plan_of(case), EXAMPLES.get(case)
    for size in {n for shape in plan.input_shapes.values() for n in shape if isinstance(n, int)}:
        if example is None or size == 1:
            continue
        shapes = {
            name: [f"N{size}" if n == size else n for n in shape]
            for name, shape in plan.input_shapes.items()
        }
        try:
            looser = opspec.resolve(
                example.network,
                shape=example.shape,
                dtype=example.dtype,
                input_shape=shapes,
                output_shape=dict.fromkeys(plan.output_shapes),
            )
        except opspec.Error:
            continue
        # Where run-time axes are merged and cut anew, torch.export adds conditions of its own.
        plan = plan if any("*" in condition for condition in looser.conditions) else looser
    return plan


def disclaimer(plan, ability):
    reasons = [
        node.instance.op.spec.unsupported.get(ability) for node in plan.walk() if node.instance
    ]
    return next(filter(None, reasons), None)


def built(plan, ability=None):
    """A model whose weights all matter, and inputs. Skips where a spec disclaims `ability`."""
    if reason := disclaimer(plan, ability):
        pytest.skip(reason)
    model, generator = plan.build(seed=0).eval(), torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn(parameter.shape, generator=generator))
    return model, tuple(sample_inputs(plan).values())


def same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def close(actual, expected):
    for got, want in zip(outputs(actual), outputs(expected), strict=True):
        share = 1e-4 if want.element_size() > 2 else 5e-2
        scale = want.double().nan_to_num(0, 0, 0).abs().max().item()
        assert_close(got, want, rtol=0, atol=share * scale + 1e-6, equal_nan=True)


def outputs(result):
    return result if isinstance(result, tuple) else (result,)


def backward(result):
    if losses := [out.float().sum() for out in outputs(result) if out.requires_grad]:
        sum(losses).backward()


def copies_of(model, file):
    stream = io.BytesIO()
    torch.save(model, stream)
    opspec.save(model, file)
    return [
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.load(io.BytesIO(stream.getvalue()), weights_only=False),
        opspec.load(file),
    ]


@pytest.mark.filterwarnings("error:every weight is saved")
@pytest.mark.parametrize("case", SWEPT)
def test_copies_before_and_after_a_call(case, tmp_path):
    model, inputs = built(plan_of(case))
    before = copies_of(model, tmp_path / "before")
    expected = model(*inputs)
    backward(expected)
    for other in [*before, *copies_of(model, tmp_path / "after")]:
        same(other(*inputs), expected)
        assert {*map(id, other.parameters())}.isdisjoint(map(id, model.parameters()))


@pytest.mark.parametrize("case", SWEPT)
def test_meta_then_to_empty_then_reset(case):
    plan = plan_of(case)
    _, inputs = built(plan, "meta")
    direct, model = plan.build(seed=3).eval(), plan.build(device="meta").eval()
    expected = direct(*inputs)
    if not plan.bounds:  # a size that depends on data needs values
        hollow = model(*[tensor.to("meta") for tensor in inputs])
        assert [(t.shape, t.dtype, t.is_meta) for t in outputs(hollow)] == [
            (t.shape, t.dtype, True) for t in outputs(expected)
        ]
    model.to_empty(device="cpu").reset_parameters(seed=3)
    same(model.state_dict(), direct.state_dict())
    same(model(*inputs), expected)


@pytest.mark.parametrize("case", SWEPT)
def test_autocast_and_casts(case):
    plan = plan_of(case)
    model, inputs = built(plan, "autocast")
    shapes = [out.shape for out in outputs(model(*inputs))]
    with torch.autocast("cpu", torch.bfloat16):
        result = model.train()(*inputs)
    backward(result)
    assert [out.shape for out in outputs(result)] == shapes
    follows = [dtype == plan.dtype for dtype in plan.input_dtypes.values()]
    doubles = [x.double() if cast else x for x, cast in zip(inputs, follows, strict=True)]
    assert [out.shape for out in outputs(model.double()(*doubles))] == shapes


@pytest.fixture
def mesh(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    # oneDNN's bfloat16 convolutions give NaN gradients on some processors.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


def halved(tensors):
    return tuple(t.to(torch.bfloat16) if t.dtype is torch.float32 else t for t in tensors)


def called_in_bfloat16(model, inputs):
    state = dict([*model.named_parameters(), *model.named_buffers()])
    return functional_call(
        model, dict(zip(state, halved(state.values()), strict=True)), halved(inputs)
    )


@pytest.mark.parametrize("blocks", ["whole", "by block", "checkpointed"])
@pytest.mark.parametrize("name", [*ZOO, *MAKERS])
def test_fsdp_trains_with_bfloat16_parameters(name, blocks, mesh):
    model, inputs = built(plan_of(name))
    expected = outputs(copy.deepcopy(model).to(torch.bfloat16)(*halved(inputs)))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    tied = [key for weight in model.plan.weights.values() if (key := weight.tied_to)]
    inner = [
        block
        for path, block in model.named_blocks()
        if blocks != "whole" and not any(key.startswith(f"{path}.") for key in tied)
    ]
    if inner and blocks == "checkpointed":
        model.checkpoint_blocks()
    for norm in model.modules():
        if hasattr(norm, "running_mean"):  # torch's batch norm needs weights of its buffers' dtype
            fully_shard(norm, mesh=mesh)
    for block in [*inner, model]:
        fully_shard(block, mesh=mesh, mp_policy=policy)
    for got, wanted in zip(outputs(model(*inputs)), expected, strict=True):
        assert_close(got, wanted, rtol=0, atol=0.05 * wanted.abs().max().item())
    for _ in range(2):
        sum(out.float().square().mean() for out in outputs(model.train()(*inputs))).backward()
    assert all(p.grad.to_local().isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("name", [*ZOO, *MAKERS])
def test_bfloat16_weights_for_one_call_act_as_a_cast_and_leave_no_trace(name, tmp_path):
    model, inputs = built(plan_of(name))
    before, expected = model(*inputs), copy.deepcopy(model).to(torch.bfloat16)(*halved(inputs))
    assert_close(called_in_bfloat16(model, inputs), expected, rtol=0, atol=0)
    opspec.save(model, tmp_path / "model")
    for again in (opspec.load(tmp_path / "model"), model):
        assert_close(again(*inputs), before, rtol=0, atol=0)


def test_an_op_cast_apart_from_its_bfloat16_model_keeps_its_dtype():
    text = "x[B, 2] -> grid, y\ngrid = coordinate_grid(x, 3, 4, name='grid')\ny = linear(x, 2)"
    model = opspec.network(text).to(torch.bfloat16)
    model["grid"].float()
    assert [out.dtype for out in model(torch.ones(1, 2, dtype=torch.bfloat16))] == [
        torch.float32,
        torch.bfloat16,
    ]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.filterwarnings("error:the frozen model")
@pytest.mark.parametrize("case", CASES)
def test_cuda_eager_frozen_and_under_autocast(case):
    model, inputs = built(plan_of(case))
    with torch.no_grad():
        expected = tuple(out.cuda() for out in outputs(model(*inputs)))
    model, inputs = model.cuda(), [tensor.cuda() for tensor in inputs]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        close(model(*inputs), expected)
        close(opspec.freeze(model, *inputs)(*inputs), expected)
    for dtype in () if disclaimer(model.plan, "autocast") else (torch.float16, torch.bfloat16):
        with torch.autocast("cuda", dtype):
            result = model.train()(*inputs)
        backward(result)
        assert [out.shape for out in outputs(result)] == [out.shape for out in expected]


@pytest.mark.parametrize("case", TRACED)
def test_compile_whole(case):
    model, inputs = built(plan_of(case), "compile")
    torch.compiler.reset()
    result = torch.compile(model, fullgraph=True, backend="aot_eager")(*inputs)
    backward(result)
    close(result, model(*inputs))


@pytest.mark.parametrize("case", TRACED)
def test_export_with_dynamic_sizes(case):
    plan = loosened(case)
    model, _ = built(plan, "export")
    samples = [tuple(sample_inputs(plan, sizes).values()) for sizes in sizes_to_check(plan)[:2]]
    exported = torch.export.export(
        model, samples[0], dynamic_shapes=model.dynamic_shapes()
    ).module()
    for inputs in samples:
        close(exported(*inputs), model(*inputs))


@pytest.fixture(scope="module")
def one_table_of_translations():
    """torch reads the source of all its translations for every export, which is most of one."""
    pytest.importorskip("onnxscript")
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    table_for = functools.cache(ONNXRegistry.from_torchlib)

    def fresh(**options):
        table = table_for(**options)
        copied = copy.copy(table)
        copied.functions = {target: list(own) for target, own in table.functions.items()}
        return copied

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(fresh))
        yield


@pytest.mark.usefixtures("one_table_of_translations")
@pytest.mark.parametrize("case", TRACED)
def test_onnx(case, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    plan = loosened(case)
    model, _ = built(plan)
    if plan.dtype == "bfloat16":
        model.float()
    try:
        opspec.export_onnx(model, tmp_path / "model.onnx")
    except opspec.Error as problem:
        # Where a spec disclaims the export, the refusal must pass its reason on.
        if (reason := disclaimer(plan, "onnx")) and reason in str(problem):
            pytest.skip(reason)
        raise
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert {port.name: tuple(port.shape) for port in session.get_inputs()} == plan.input_shapes
    assert [port.name for port in session.get_outputs()] == list(plan.output_shapes)


@pytest.mark.slow
def test_pickles_open_in_a_fresh_process(tmp_path):
    runs = {}
    for case in CASES:
        model, inputs = built(plan_of(case))
        with torch.no_grad():
            runs[case] = model, inputs, model(*inputs)
    torch.save(runs, tmp_path / "runs.pt")
    code = """import sys, torch
runs = torch.load(sys.argv[1], weights_only=False)
for case, (model, inputs, expected) in runs.items():
    torch.testing.assert_close(model(*inputs), expected, equal_nan=True, msg=case)
print(len(runs))"""
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "runs.pt"], capture_output=True, text=True
    )
    assert done.stdout.strip() == str(len(CASES)), done.stderr
