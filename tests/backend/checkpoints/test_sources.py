"""What torch.save writes: its files, training checkpoints, and the keys of wrapped models."""

import json
import os

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import opspec


@pytest.fixture
def trained(classifier):
    return classifier.plan.build(seed=1)


def same(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "a.pt", "a.pth", "a.ckpt"])
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("by_folder", [True, False])
def test_files_from_torch_save(name, zipped, by_folder, classifier, trained, tmp_path):
    torch.save(trained.state_dict(), tmp_path / name, _use_new_zipfile_serialization=zipped)
    opspec.load_weights(classifier, tmp_path if by_folder else tmp_path / name)
    (tmp_path / name).write_bytes(b"")
    same(classifier, trained)


def test_a_file_is_known_by_its_content(classifier, trained, tmp_path):
    save_file(trained.state_dict(), tmp_path / "weights.bin")
    opspec.load_weights(classifier, tmp_path / "weights.bin")
    same(classifier, trained)


def test_shards_from_torch_save(classifier, trained, tmp_path):
    places = {key: f"part{n}.bin" for n, key in enumerate(trained.state_dict())}
    for key, tensor in trained.state_dict().items():
        torch.save({key: tensor}, tmp_path / places[key])
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    opspec.load_weights(classifier, tmp_path)
    same(classifier, trained)


def test_nothing_in_a_file_is_run(classifier, trained, tmp_path, fails):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": trained.state_dict(), "extra": MakesAFolder()}, tmp_path / "a.pt")
    assert "mkdir" in fails("E_WEIGHTS", opspec.load_weights, classifier, tmp_path / "a.pt")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_broken_files(zipped, classifier, tmp_path, fails):
    file = tmp_path / "a.pt"
    torch.save(classifier.state_dict(), file, _use_new_zipfile_serialization=zipped)
    whole = file.read_bytes()
    for length in (0, 30, len(whole) // 2, len(whole) - 30):
        file.write_bytes(whole[:length])
        assert "truncated" in fails("E_WEIGHTS", opspec.load_weights, classifier, file)
    torch.save([torch.ones(1)], file)
    assert "no dict" in fails("E_WEIGHTS", opspec.load_weights, classifier, file)
    torch.save(nn.Linear(1, 1), file)
    assert "Linear" in fails("E_WEIGHTS", opspec.load_weights, classifier, file)


@pytest.mark.parametrize("path", ["state_dict", "model_state_dict", "state.net"])
def test_a_training_checkpoint(path, classifier, trained, images, tmp_path):
    optimiser = torch.optim.Adam(trained.parameters())
    trained(images).sum().backward()
    optimiser.step()
    content = trained.state_dict()
    for key in reversed(path.split(".")):
        content = {key: content}
    content |= {"optimizer": optimiser.state_dict(), "epoch": 3, "rng": torch.get_rng_state()}
    torch.save(content | {"critic": nn.Linear(99, 99).state_dict()}, tmp_path / "last.ckpt")
    opspec.load_weights(classifier, tmp_path / "last.ckpt")
    same(classifier, trained)


def test_two_sets_of_weights_need_a_choice(classifier, trained, fails):
    content = {"model": classifier.state_dict(), "ema": {"shadow": trained.state_dict()}}
    message = fails("E_WEIGHTS", opspec.load_weights, classifier, content)
    assert "`model` and `ema.shadow`" in message and "entry=" in message
    assert "`model`" in fails("E_NAME", opspec.load_weights, classifier, content, entry="modle")
    opspec.load_weights(classifier, content, entry="ema.shadow")
    same(classifier, trained)


def compiled(model):
    return torch.compile(model, backend="eager")


def in_parts(wrap):
    def wrap_parts(model):
        model["block0.mlp"] = wrap(model["block0.mlp"])
        model["block0"] = wrap(model["block0"])
        return model

    return wrap_parts


WRAPPERS = {
    "plain": lambda model: model,
    "compiled": compiled,
    "compiled-parallel": lambda model: compiled(nn.DataParallel(model)),
    "parallel-compiled": lambda model: nn.DataParallel(compiled(model)),
    "compiled-blocks": in_parts(compiled),
    "parallel-blocks": in_parts(nn.DataParallel),
    "checkpointed-blocks": in_parts(checkpoint_wrapper),
}


@pytest.mark.parametrize("stored_as", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("kept_as", WRAPPERS.values(), ids=WRAPPERS)
def test_wrappers_on_either_side(stored_as, kept_as, language_model):
    theirs, ours = stored_as(language_model), kept_as(language_model.plan.build(seed=1))
    opspec.load_weights(ours, theirs.state_dict())
    pairs = zip(ours.parameters(), theirs.parameters(), strict=True)
    assert all(torch.equal(a.cpu(), b.cpu()) for a, b in pairs)


@pytest.mark.parametrize("wrap", [compiled, in_parts(compiled), in_parts(checkpoint_wrapper)])
def test_a_wrapped_model_on_the_meta_device(wrap, language_model):
    ours = wrap(language_model.plan.build(device="meta"))
    opspec.load_weights(ours, language_model.state_dict())
    pairs = zip(ours.parameters(), language_model.parameters(), strict=True)
    assert all(torch.equal(a, b) for a, b in pairs)


def test_a_layer_may_be_named_module():
    text = 'x[B, 2] -> out\nlinear(2, name="module")'
    theirs, ours = (opspec.network(text, seed=seed) for seed in (0, 1))
    opspec.load_weights(ours, {f"module.{k}": v for k, v in theirs.state_dict().items()})
    same(ours, theirs)


def test_a_model_with_no_weights_takes_its_empty_state_dict(tmp_path, fails):
    model, path = opspec.network("x[B, 2] -> out\nrelu()"), tmp_path / "m.safetensors"
    opspec.save(model, path)
    opspec.load_weights(model, path)
    other = opspec.network("x[B, 2] -> out\nlinear(3)")
    assert "2 missing" in fails("E_WEIGHTS", opspec.load_weights, other, model.state_dict())
