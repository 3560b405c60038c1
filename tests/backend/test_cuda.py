"""What a model does on a GPU, held to the same model on the CPU or in eager mode."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec
from opspec.api import zoo_names
from opspec.backend.freeze import freezing
from opspec.backend.model.samples import sample_inputs

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("error::RuntimeWarning", "error:RNN module weights"),
]
MLP = "x[B, 6] -> out\nlinear(8, name='first')\ngelu()\nlinear(3)"


@pytest.fixture(autouse=True)
def later_contenders_win(monkeypatch):
    """So that no test depends on a timing."""
    monkeypatch.setattr(freezing, "_TIE", float("inf"))


def on_cpu(model):
    return {key: tensor.cpu() for key, tensor in model.state_dict().items()}


def near(found, expected, share):
    assert_close(found, expected, rtol=0, atol=share * expected.abs().max().item())


class Around(nn.Module):
    """Code of the user's own, after a network."""

    def __init__(self, function):
        super().__init__()
        self.function, self.network = function, opspec.network(MLP, device="cuda", seed=0)

    def forward(self, x):
        return self.function(self.network(x))


def test_a_seed_gives_the_weights_of_the_cpu(language_model):
    direct = language_model.plan.build(device="cuda", seed=0)
    hollow = language_model.plan.build(device="meta").to_empty(device="cuda")
    hollow.reset_parameters(seed=0)
    with torch.device("cuda"):
        by_default = language_model.plan.build(seed=0)
    for model in (direct, hollow, by_default):
        assert all(tensor.is_cuda for tensor in model.state_dict().values())
        assert model["head"].weight is model["tokens"].weight
        assert_close(on_cpu(model), on_cpu(language_model), rtol=0, atol=0)


def test_weights_cross_devices_through_a_file(language_model, ids, tmp_path):
    expected, file = language_model.eval()(ids), tmp_path / "model.safetensors"
    opspec.save(language_model.cuda(), file)
    filled = language_model.plan.build(device="cuda", seed=1).eval()
    opspec.load_weights(filled, file)
    assert opspec.load(file)(ids).equal(expected)
    for model in (opspec.load(file, device="cuda"), filled):
        near(model(ids.cuda()).cpu(), expected, 1e-5)


@pytest.mark.parametrize(("dtype", "share"), [("float32", 1e-4), ("bfloat16", 5e-2)])
@pytest.mark.parametrize("sizes", [(6, 6, 4), (4, 4, 8), (2, 6, 8)])
def test_attention_on_values_cut_from_a_wider_projection(sizes, dtype, share):
    heads = "qk_nope_head_dim={}, qk_rope_head_dim={}, v_head_dim={}".format(*sizes)
    call = f"latent_attention(x, mask, heads=3, kv_lora_rank=2, {heads})"
    model = opspec.network(f"x[B, 5, 10], mask[B, 5]:bool -> out\n{call}", dtype=dtype)
    x, mask = sample_inputs(model.plan).values()
    expected = model(x, mask)
    near(model.cuda()(x.cuda(), mask.cuda()).cpu(), expected, share)


def test_a_model_too_large_for_the_gpu_is_refused(fails):
    text = "x[B, 1000000] -> out\nlinear(1000000)"
    assert "cuda:0 has" in fails("E_LIMIT", opspec.network, text, device="cuda")


@pytest.mark.slow
def test_export_from_the_gpu_passes_its_own_check(tmp_path):
    model = opspec.network(opspec.zoo("resnet50"), device="cuda", seed=0)
    opspec.export_onnx(model, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size > 4 * model.plan.parameters * 0.99


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(zoo_names()) - {"llama3_8b", "vae"}))  # vae draws
def test_a_frozen_zoo_model_is_one_graph_with_the_same_outputs(name):
    model = opspec.network(opspec.zoo(name), device="cuda", seed=0).eval()
    first, second = (sample_inputs(model.plan, None, "cuda", seed).values() for seed in (0, 1))
    frozen = opspec.freeze(model, *first)
    assert "cuda_graph" in frozen.kernels
    with torch.no_grad():
        results = [run(*second) for run in (frozen, model)]
    for found, expected in zip(*[r if type(r) is tuple else [r] for r in results], strict=True):
        near(found, expected, 3e-3)  # cuDNN convolves in TF32 by default


def test_a_graph_gives_each_call_its_own_result_in_any_thread():
    model = opspec.network(MLP, device="cuda", seed=0)
    inputs = [torch.randn(batch, 6, device="cuda") for batch in (2, 2, 5) * 50]
    frozen = opspec.freeze(model, inputs[0])
    assert "cuda_graph" in frozen.kernels
    expected = [model(x).cpu() for x in inputs]

    def on_own_stream(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            return frozen(x).cpu()

    assert_close([out.cpu() for out in [frozen(x) for x in inputs]], expected)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(on_own_stream, inputs)), expected)


def test_a_hook_runs_on_every_call():
    model, seen = opspec.network(MLP, device="cuda"), []
    model["first"].register_forward_hook(lambda _, inputs, out: seen.append(out))
    frozen = opspec.freeze(model, torch.ones(2, 6, device="cuda"))
    seen.clear()
    for _ in range(3):
        frozen(torch.ones(2, 6, device="cuda"))
    assert len(seen) == 3


@pytest.mark.parametrize(
    "noise",
    [
        lambda y: y + torch.randn_like(y),
        lambda y: y + torch.randn(3, device="cuda"),
        lambda y: y + torch.rand(()).item(),
    ],
)
def test_noise_is_drawn_on_every_call(noise):
    x, generator = torch.ones(2, 6, device="cuda"), torch.cuda.get_rng_state()
    frozen = opspec.freeze(Around(noise), x)
    assert generator.equal(torch.cuda.get_rng_state())
    assert not frozen(x).equal(frozen(x))


@pytest.mark.parametrize(
    "waits", [lambda y: y if y.sum() > 0 else -y, lambda y: y[y > 0], lambda y: y.cpu()]
)
def test_code_that_waits_for_the_gpu_runs_unrecorded_and_harms_nothing(waits):
    model, stream = Around(waits), torch.cuda.current_stream()
    inputs = 9 * torch.randn(8, 2, 6, device="cuda")
    frozen = opspec.freeze(model, inputs[0])
    assert "cuda_graph" not in frozen.kernels and torch.cuda.current_stream() == stream
    assert_close([frozen(x) for x in inputs], [model(x) for x in inputs])
    assert torch.randn(9, device="cuda").isfinite().all()
    assert "cuda_graph" in opspec.freeze(model.network, inputs[0]).kernels
