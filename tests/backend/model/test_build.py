import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec

MLP = "x[B, 4] -> out[B, 3]\nlinear(8)\nrelu()\nlinear()"
HEADER = 'version = 1\ncategory = "mine"\nsummary = "A test."\nshape = "x[B, D] -> out[B, D]"\n'


def test_it_is_the_model_one_would_write():
    model = opspec.network(MLP, seed=5)
    torch.manual_seed(5)
    written = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    x = torch.randn(2, 4)
    assert [type(layer) for layer in model] == [type(layer) for layer in written]
    assert list(model.state_dict()) == ["n0.weight", "n0.bias", "n2.weight", "n2.bias"]
    assert torch.equal(model(x), written(x))
    assert torch.equal(model(x=x), written(x))


def test_keys_follow_names_loops_and_blocks(language_model):
    keys = list(language_model.state_dict())
    assert keys == list(language_model.plan.weights)
    assert {"tokens.weight", "block1.attn.q_proj.bias", "head.weight"} <= set(keys)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_dtypes_hold_the_same_weights(dtype, classifier, images):
    model = opspec.network(classifier.plan.request.text, dtype=dtype, seed=0).eval()
    assert_close(model.state_dict(), classifier.to(dtype).state_dict(), rtol=0, atol=0)
    assert model["norm"].num_batches_tracked.dtype == torch.int64
    assert model(images.to(dtype)).dtype == dtype


def test_the_plan_sets_the_dtype_whatever_torchs_default_is():
    expected = opspec.network(MLP, seed=0).state_dict()
    torch.set_default_dtype(torch.float64)
    try:
        model = opspec.network(MLP, seed=0)
    finally:
        torch.set_default_dtype(torch.float32)
    assert {t.dtype for t in model.parameters()} == {t.dtype for t in expected.values()}


def test_init_trainable_and_tie(language_model, classifier):
    assert language_model["head"].weight is language_model["tokens"].weight
    assert [k for k, p in language_model.named_parameters() if not p.requires_grad] == [
        "positions.weight"
    ]
    assert sum(p.numel() for p in language_model.parameters()) == language_model.plan.parameters
    assert classifier["head"].bias.tolist() == [0.25] * 5


def test_a_seed_repeats_and_leaves_the_global_generator_alone(language_model):
    plan, state = language_model.plan, torch.get_rng_state()
    again, other = plan.build(seed=0), plan.build(seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(again.state_dict(), language_model.state_dict(), rtol=0, atol=0)
    assert not torch.equal(other["tokens"].weight, again["tokens"].weight)
    assert not torch.equal(plan.build()["tokens"].weight, plan.build()["tokens"].weight)


def test_threads_build_what_one_thread_does(language_model):
    def weights(seed):
        device = "meta" if seed % 4 == 3 else None
        return opspec.network(language_model.plan.request.text, seed=seed, device=device)

    alone = [weights(seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for model, expected in zip(pool.map(weights, range(16)), alone, strict=True):
            assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"seed": "1"},
        {"seed": 1.5},
        {"seed": True},
        {"seed": 2**64},
        {"device": "gpu"},
        {"device": "cuda:999"},
        {"device": 1.5},
    ],
    ids=str,
)
def test_bad_options(options, fails):
    assert next(iter(options)) in fails("E_ARGUMENT", opspec.network, MLP, **options)


def test_a_device_context_is_followed():
    with torch.device("meta"):
        assert opspec.network(MLP)[0].weight.is_meta
        assert not opspec.network(MLP, device="cpu")[0].weight.is_meta


def test_reset_after_meta_keeps_ties_and_frozen_flags(language_model):
    model = language_model.plan.build(device="meta").to_empty(device="cpu")
    assert model["head"].weight is model["tokens"].weight
    model.reset_parameters(seed=0)
    assert_close(model.state_dict(), language_model.state_dict(), rtol=0, atol=0)
    assert not model["positions"].weight.requires_grad


def test_reset_restores_buffers_and_resets_a_replaced_layer_its_own_way(classifier, images):
    expected = classifier.plan.build(seed=0).state_dict()
    classifier(images)
    classifier["head"] = nn.Linear(4, 2)
    nn.init.constant_(classifier["head"].weight, 9)
    classifier.reset_parameters(seed=0)
    assert classifier["head"].weight.abs().max() <= 0.5
    for key in ("stem.weight", "norm.running_mean", "norm.num_batches_tracked"):
        assert torch.equal(classifier.state_dict()[key], expected[key])


def test_reset_fills_buffers_that_are_not_stored(gain_registry):
    model = opspec.network("x[B, 3] -> out\ngain()", registry=gain_registry, device="meta")
    model.to_empty(device="cpu").reset_parameters()
    assert model[0].ramp.tolist() == [0, 1, 2]


def test_reset_needs_memory(fails):
    assert "to_empty" in fails("E_WEIGHTS", opspec.network(MLP, device="meta").reset_parameters)


def test_a_model_too_large_is_refused_before_any_module_is_made(fails, monkeypatch):
    plan = opspec.resolve("x[B, 16777216] -> out\nlinear(4194304, bias=False)")
    assert plan.build(device="meta")[0].weight.shape == (2**22, 2**24)
    monkeypatch.setattr(nn.Linear, "__init__", lambda *_, **__: pytest.fail("it was allocated"))
    message = fails("E_LIMIT", plan.build)
    assert "256.0 TiB" in message and 'device="meta"' in message


def test_weights_past_any_address_are_refused_on_meta_too(fails):
    fails("E_LIMIT", opspec.network, "x[B, 2147483647] -> out\nlinear(2147483647)", device="meta")


def test_a_traceback_shows_the_specs_line(registry_of):
    body = '[torch]\nforward = """\ny = x + 1\nreturn y @ torch.ones(2, 2)  # wrong\n"""\n'
    registry = registry_of(broken=HEADER + body)
    model = opspec.network("x[B, 3] -> out\nbroken(name='culprit')", registry=registry)
    with pytest.raises(RuntimeError) as caught:
        model(torch.ones(1, 3))
    frames = traceback.extract_tb(caught.tb)
    assert (frames[-1].filename, frames[-1].lineno) == (str(registry.path("broken")), 8)
    assert frames[-1].line.endswith("# wrong")
    assert any("self.culprit(" in frame.line for frame in frames)


def test_a_spec_that_cannot_build_is_shown_with_its_line(registry_of, fails):
    registry = registry_of(broken=HEADER + '[weights]\n[torch]\nmodule = "nn.Linear(D)"\n')
    message = fails("E_SPEC", opspec.network, "x[B, 3] -> out\nbroken()", registry=registry)
    assert "broken.toml:7" in message and "out_features" in message


@pytest.mark.parametrize(
    "text", ["'); open('ran', 'w'); ('", '"""\nopen("ran", "w")\n"""', "\\", "{x}\r\0\u2028"]
)
def test_a_string_argument_stays_a_string(text, gain_registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = opspec.network(f"x[B, 1] -> out\ngain(label={text!r})", registry=gain_registry)
    opspec.save(model, "model")
    assert opspec.load("model", registry=gain_registry)(torch.zeros(1, 1)).item() == len(text)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["len", "min", "max", "torch", "input", "données"])
def test_any_port_name_works(name):
    text = f"{name}[B, 2, L] -> out\nmax_pool(3, stride=2, ceil_mode=True)"
    assert opspec.network(text)(**{name: torch.ones(1, 2, 6)}).shape == (1, 2, 3)
