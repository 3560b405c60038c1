import copy
import json

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

import opspec


@pytest.fixture
def trained(classifier):
    return classifier.plan.build(seed=1).state_dict()


def same(a, b):
    assert_close(a, b, rtol=0, atol=0)


def write_shards(folder, tensors):
    names = {key: f"part-{index % 2}.safetensors" for index, key in enumerate(tensors)}
    for name in set(names.values()):
        save_file({k: v for k, v in tensors.items() if names[k] == name}, folder / name)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": names}))
    return index


@pytest.mark.parametrize("kind", ["dict", "file", "folder", "shards", "index"])
def test_each_kind_of_source(kind, classifier, trained, tmp_path):
    file = tmp_path / "my weights.safetensors"
    index = write_shards(tmp_path, trained) if kind in ("shards", "index") else None
    save_file(trained, file)
    parameters = list(classifier.parameters())
    source = {"dict": trained, "file": str(file), "index": index}.get(kind, tmp_path)
    opspec.load_weights(classifier, source)
    file.write_bytes(b"")
    same(classifier.state_dict(), trained)
    assert list(map(id, parameters)) == list(map(id, classifier.parameters()))


def test_a_mismatch_changes_nothing_and_says_what_differs(classifier, trained, fails):
    before = copy.deepcopy(classifier.state_dict())
    trained["first_conv.weight"] = trained.pop("stem.weight")
    trained["head.weight"] = trained["head.weight"].T
    message = fails("E_WEIGHTS", opspec.load_weights, classifier, trained)
    same(classifier.state_dict(), before)
    assert "missing: `stem.weight` [4, 3, 3, 3]" in message
    assert "left over: `first_conv.weight`" in message
    assert "`head.weight` is [5, 4], but the stored one is [4, 5], its transpose" in message
    assert "the model's `stem.weight` may be the stored `first_conv.weight`" in message


def test_a_large_mismatch_is_told_briefly(fails):
    model = opspec.network(opspec.zoo("gpt2"), device="meta")
    stored = {f"layer{i}.{name * 3}": torch.zeros(768) for i in range(99) for name in "abcdefghij"}
    message = fails("E_WEIGHTS", opspec.load_weights, model, stored)
    assert "990 left over" in message and "and 98 like it" in message
    assert len(message.splitlines()) < 30


def test_a_part_is_left_out_only_by_name(classifier, trained, fails):
    classifier["head"] = nn.Linear(4, 2)
    head = classifier["head"].weight.clone()
    trained["aux.weight"] = torch.zeros(1)
    assert 'skip=["head"]' in fails("E_WEIGHTS", opspec.load_weights, classifier, trained)
    assert "aux" in fails("E_WEIGHTS", opspec.load_weights, classifier, trained, skip="head")
    assert "`head`" in fails("E_NAME", opspec.load_weights, classifier, trained, skip=["hea"])
    opspec.load_weights(classifier, trained, skip=["head", "aux"])
    same(classifier["stem"].weight, trained["stem.weight"])
    same(classifier["head"].weight, head)


@pytest.mark.parametrize("absent", ["head.weight", "tokens.weight", None])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_tied_weight_needs_one_copy(absent, device, language_model):
    model = language_model.plan.build(device=device)
    stored = {k: v.clone() for k, v in language_model.state_dict().items() if k != absent}
    opspec.load_weights(model, stored)
    same(model.state_dict(), language_model.state_dict())
    assert model["head"].weight is model["tokens"].weight
    assert not model["positions"].weight.requires_grad


def test_copies_of_a_tied_weight_must_agree(language_model, fails):
    stored = language_model.state_dict() | {"head.weight": torch.zeros(11, 8)}
    assert "values differ" in fails("E_WEIGHTS", opspec.load_weights, language_model, stored)


def test_a_saved_model_fills_one_without_its_ties(language_model, tmp_path):
    opspec.save(language_model, tmp_path / "model")
    model = language_model.plan.build()
    model["head"] = nn.Linear(8, 11, bias=False)
    opspec.load_weights(model, tmp_path / "model")
    same(model.state_dict(), language_model.state_dict())


def test_values_take_the_models_dtype(classifier, trained, fails):
    opspec.load_weights(classifier.bfloat16(), trained)
    same(classifier["stem"].weight, trained["stem.weight"].bfloat16())
    trained["head.bias"] = trained["head.bias"].to(torch.int8)
    assert "int8" in fails("E_WEIGHTS", opspec.load_weights, classifier, trained)


def test_a_models_own_weights_can_be_swapped(language_model):
    before = copy.deepcopy(language_model)
    swap = {"block0": "block1", "block1": "block0"}
    opspec.load_weights(language_model, language_model.state_dict(), swap)
    same(language_model["block1"].state_dict(), before["block0"].state_dict())
    same(language_model["block0"].state_dict(), before["block1"].state_dict())


def test_a_meta_model_is_not_left_half_empty(classifier, trained, fails):
    model = classifier.plan.build(device="meta")
    assert "to_empty" in fails("E_WEIGHTS", opspec.load_weights, model, trained, skip="head")
    assert model["stem"].weight.is_meta


RAMP = """
version = 1
category = "core"
summary = "Add a ramp that is not stored."
shape = "x[B, D] -> out[B, D]"
torch.setup = "self.register_buffer('ramp', torch.arange(float(D)), persistent=False)"
torch.forward = "x + self.ramp"
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_meta_model_gets_the_buffers_that_are_not_stored(tmp_path, dtype, fails):
    (tmp_path / "ramp.toml").write_text(RAMP)
    text = "ids[B, T]:int64 -> out\nembedding(ids + arange(T), 9, 4)[:, 0]\nramp()"
    plan = opspec.resolve(text, dtype=dtype, registry=opspec.Registry(tmp_path))
    trained, model, ids = plan.build(), plan.build(device="meta"), torch.randint(5, (2, 3))
    around = nn.Sequential(model)  # which has no plan to compute them from
    stored = nn.Sequential(trained).state_dict()
    assert "ramp` is on the meta device" in fails("E_WEIGHTS", opspec.load_weights, around, stored)
    opspec.load_weights(model, trained.state_dict())
    assert not any(buffer.is_meta for buffer in model.buffers())
    same(model(ids), trained(ids))


def test_broken_sources(classifier, trained, tmp_path, fails):
    def refusal(source):
        return fails("E_WEIGHTS", opspec.load_weights, classifier, source)

    assert "no safetensors file" in refusal(tmp_path)
    assert "No such file" in refusal("weights/absent.safetensors")
    assert "its owner" in refusal("bert-base-uncased")
    assert "tensors" in refusal({"epoch": 3})
    index = write_shards(tmp_path, trained)
    for text, words in [
        ("[]", "weight_map"),
        ("\0", "weight_map"),
        ('{"weight_map": {"a": "../part-0.safetensors"}}', "outside its folder"),
        ('{"weight_map": {"a": "part-0.safetensors"}}', "lacks it"),
        ('{"weight_map": {"a": "part-9.safetensors"}}', "part-9"),
    ]:
        index.write_text(text)
        assert words in refusal(tmp_path)
    index.unlink()
    assert "several" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [
        (torch.float16, torch.tensor([1.0, 1e5])),
        (torch.float16, torch.tensor([torch.nan, -1e5], dtype=torch.bfloat16)),
        (torch.bfloat16, torch.tensor([0.0, torch.finfo(torch.float32).max])),
        (torch.float32, torch.tensor([torch.inf, 1e300], dtype=torch.float64)),
        (torch.float8_e4m3fn, torch.tensor([1.0, 1000.0])),
        (torch.complex64, torch.tensor([1, 1e300j], dtype=torch.complex128)),
        (torch.int32, torch.tensor([1, 2**31])),
        (torch.uint8, torch.tensor([1, -1], dtype=torch.int8)),
        (torch.bool, torch.tensor([1, 2])),
    ],
)
def test_a_value_that_the_dtype_cannot_hold(dtype, stored, fails):
    model = nn.Module()
    model.register_buffer("first", torch.zeros(1))
    model.register_buffer("value", torch.zeros(2, dtype=dtype))
    message = fails(
        "E_WEIGHTS", opspec.load_weights, model, {"first": torch.ones(1), "value": stored}
    )
    assert "cannot hold" in message and "skip" not in message
    assert model.first == 0


def test_values_that_only_round_or_were_never_finite_load():
    model = nn.Linear(4, 1, bias=False).half()
    stored = torch.tensor([[65510.0, -torch.inf, torch.nan, 1e-12]])
    opspec.load_weights(model, {"weight": stored})
    assert_close(model.weight.data, stored.half(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_complex_values_do_not_go_into_real_weights(dtype, fails):
    model = nn.Module()
    model.register_buffer("value", torch.zeros(1, dtype=dtype))
    stored = {"value": torch.tensor([1j])}
    assert "complex64" in fails("E_WEIGHTS", opspec.load_weights, model, stored)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_norm_loads_without_its_counter_as_in_torch(device, classifier, trained):
    stored = {k: v + 1 for k, v in trained.items() if not k.endswith("num_batches_tracked")}
    model = classifier.plan.build(device=device)
    opspec.load_weights(model, stored)
    classifier.load_state_dict(stored)
    same(model.state_dict(), classifier.state_dict())


def test_a_counter_that_was_cast_with_the_weights(classifier, trained):
    trained["norm.num_batches_tracked"] += 7
    opspec.load_weights(classifier, {key: tensor.half() for key, tensor in trained.items()})
    assert classifier["norm"].num_batches_tracked == 7


def test_skip_takes_globs(language_model, fails):
    before = copy.deepcopy(language_model.state_dict())
    stored = {key: tensor + 1 for key, tensor in before.items()}
    extra = {"aux1.weight": torch.ones(1), "aux2.weight": torch.ones(1)}
    opspec.load_weights(language_model, stored | extra, skip=["block*.mlp", "*.bias", "aux?"])
    kept = {key: before[key] for key in before if ".mlp." in key or key.endswith(".bias")}
    same(language_model.state_dict(), stored | kept)
    fails("E_NAME", opspec.load_weights, language_model, stored, skip="layer*")
