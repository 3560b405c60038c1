"""Hub models, through a stand-in for the client that serves a folder."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import save_file

import opspec

client = pytest.importorskip("huggingface_hub")
GATED = (
    "401 Client Error.\n\nCannot access gated repo.\nAccess to model someone/gated is restricted."
)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def trained(classifier):
    return classifier.plan.build(seed=1).state_dict()


@pytest.fixture
def publish(trained, tmp_path, monkeypatch):
    """Makes `someone/model` from these files, and gives the folder that downloads go to."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"

    def list_repo_files(name, revision):
        if name == "someone/gated":
            raise OSError(GATED)
        if (name, revision) != ("someone/model", "v2"):
            raise OSError("404 Not Found")
        return sorted(files_in(remote))

    def snapshot_download(name, revision, allow_patterns, tqdm_class):
        list(tqdm_class(allow_patterns))
        files = list_repo_files(name, revision)
        for file in client.utils.filter_repo_objects(files, allow_patterns=allow_patterns):
            (cache / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(remote / file, cache / file)
        return str(cache)

    def write(files):
        for name, shards in files.items():
            (path := remote / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith(".json"):
                places = {key: shards[n % len(shards)] for n, key in enumerate(trained)}
                path.write_text(json.dumps({"weight_map": places}))
            else:
                (save_file if name.endswith(".safetensors") else torch.save)(trained, path)
        return cache

    monkeypatch.setattr(client, "list_repo_files", list_repo_files)
    monkeypatch.setattr(client, "snapshot_download", snapshot_download)
    return write


def sharded(index, *shards):
    folder = index[: index.rfind("/") + 1]
    return {index: shards} | {folder + shard: () for shard in shards}


@pytest.mark.parametrize(
    ("inner", "needed", "others"),
    [
        ("", {"model.safetensors": ()}, ["pytorch_model.bin", "onnx/model.safetensors"]),
        (
            "",
            sharded("model.safetensors.index.json", "a[1].safetensors", "parts/b.safetensors"),
            ["model-old.safetensors", "consolidated.safetensors"],
        ),
        ("", sharded("w.safetensors.index.json", "a.safetensors"), ["b.safetensors"]),
        ("", {"pytorch_model.bin": ()}, ["training_args.bin"]),
        ("", sharded("pytorch_model.bin.index.json", "a.bin", "b.bin"), ["optimizer.pt"]),
        ("", {"best.ckpt": ()}, ["old/first.ckpt"]),
        ("", sharded("only/model.safetensors.index.json", "a.safetensors"), []),
        ("/unet", {"unet/diffusion_pytorch_model.safetensors": ()}, ["model.safetensors"]),
        ("/text", sharded("text/model.safetensors.index.json", "a.safetensors"), ["a.safetensors"]),
        ("/runs/b.pt", {"runs/b.pt": ()}, ["runs/a.pt"]),
    ],
)
def test_only_the_models_files_are_fetched(
    inner, needed, others, publish, classifier, trained, capsys
):
    cache = publish(needed | dict.fromkeys(others, ()))
    opspec.load_weights(classifier, f"someone/model{inner}", revision="v2")
    torch.testing.assert_close(classifier.state_dict(), trained, rtol=0, atol=0)
    assert files_in(cache) == needed.keys()
    assert capsys.readouterr().err == ""  # no progress bar


def test_the_config_comes_with_the_weights(publish, classifier, tmp_path, fails):
    publish({"small/model.safetensors": ()})
    (tmp_path / "remote/small/config.json").write_text('{"eps": 0.5}')
    keymap = {"config": {"eps": "norm.eps"}}
    load = opspec.load_weights
    assert "eps=0.5" in fails("E_WEIGHTS", load, classifier, "someone/model", keymap, revision="v2")


def test_errors_say_why(publish, classifier, monkeypatch, fails):
    def refusal(name):
        return fails("E_WEIGHTS", opspec.load_weights, classifier, name, revision="v2")

    publish({"a/model.safetensors": (), "b/model.safetensors": ()})
    publish({"c/model.safetensors.index.json": ["../a/model.safetensors"]})
    assert "someone/model/a/model.safetensors" in refusal("someone/model")
    assert "outside its folder" in refusal("someone/model/c")
    assert "no safetensors file" in refusal("someone/model/d")
    assert "has no file a/x.pt" in refusal("someone/model/a/x.pt")
    assert "404" in refusal("someone/other")
    assert "gated repo" in refusal("someone/gated") and "restricted" in refusal("someone/gated")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    message = fails("E_ARGUMENT", opspec.load_weights, classifier, "someone/model")
    assert "pip install 'opspec[hub]'" in message
