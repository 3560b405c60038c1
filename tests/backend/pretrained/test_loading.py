"""`from_pretrained` and the commands as users meet them: options, mistakes and real checkpoints."""

import copy
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import opspec
from opspec.cli import main

transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")
from .tiny_models import assert_same, config_of, edit_config, expected, saved  # noqa: E402

IDS = torch.tensor([[3, 1, 4, 1, 5]])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    return folder, saved("GPT2LMHeadModel", config_of("gpt2"), folder)


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(original[0], "tiny"))


@pytest.fixture
def asked(original, monkeypatch):
    """The requests to a stand-in for the Hub, whose one model is `someone/tiny`."""
    requests = []

    def serve(name, wanted, revision):
        requests.append(wanted)
        if name != "someone/tiny":
            raise OSError("404 Not Found")
        return original[0]

    def one_file(name, file, revision):
        return serve(name, file, revision) / file

    monkeypatch.setattr(hub, "hf_hub_download", one_file)
    monkeypatch.setattr(
        hub,
        "snapshot_download",
        lambda n, revision, allow_patterns, **_: serve(n, allow_patterns, revision),
    )
    return requests


def refusal(*args, **options):
    with pytest.raises(opspec.Error) as caught:
        opspec.from_pretrained(*args, **options)
    return str(caught.value)


def test_a_name_on_the_hub(original, asked):
    assert_same(opspec.from_pretrained("someone/tiny"), expected(original[1]))
    assert "404" in refusal("someone/else")


@pytest.mark.parametrize("cached", ["the latest", "older", "older and unfit"])
def test_the_cache_serves_only_while_it_has_the_latest(
    cached, original, asked, tmp_path, monkeypatch
):
    older = saved("GPT2LMHeadModel", config_of("gpt2", n_layer=1), tmp_path)
    edit_config(tmp_path, n_head=3 if "unfit" in cached else older.config.n_head)
    file = (original[0] if cached == "the latest" else tmp_path) / "model.safetensors"
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_, revision: str(file))
    with torch.inference_mode():  # which other threads are not in
        assert_same(opspec.from_pretrained("someone/tiny"), expected(original[1]))
    assert asked == ["config.json"]
    assert "404" in refusal("someone/else")


def test_it_is_float32_unless_told_otherwise(tmp_path):
    saved("GPT2LMHeadModel", config_of("gpt2"), tmp_path).bfloat16().save_pretrained(tmp_path)
    assert opspec.from_pretrained(tmp_path)(IDS).dtype == torch.float32
    for dtype in ("bfloat16", torch.bfloat16):
        assert opspec.from_pretrained(tmp_path, dtype=dtype)(IDS).dtype == torch.bfloat16
    assert "E_DTYPE" in refusal(tmp_path, dtype="int8")


def test_the_model_is_an_ordinary_one(folder, original):
    model = opspec.from_pretrained(folder)
    assert model.head.weight is model.tokens.weight
    assert all(weight.requires_grad for weight in model.parameters())
    (folder / "model.safetensors").write_bytes(b"")  # it keeps nothing of the file
    opspec.save(model, "saved.safetensors")
    again = opspec.load("saved.safetensors")
    from_text = opspec.network(model.plan.source).eval()
    from_text.load_state_dict(model.state_dict())
    for each in (model, again, from_text):
        assert_same(each, expected(original[1]))
    opspec.load_weights(again, original[0])  # it knows its key map


def test_weights_in_the_hubs_cache_are_mapped_and_still_the_models_own(tmp_path):
    theirs = saved("BertForMaskedLM", config_of("bert"), tmp_path)
    blob = (tmp_path / "model.safetensors").rename(tmp_path / ("0" * 64))
    (tmp_path / "model.safetensors").symlink_to(blob)
    before, model = blob.read_bytes(), opspec.from_pretrained(tmp_path)
    assert_same(model, expected(theirs))
    assert all(w.untyped_storage().nbytes() == w.nbytes for w in model.parameters())
    model(IDS).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=1.0).step()
    assert blob.read_bytes() == before
    assert_same(opspec.from_pretrained(tmp_path), expected(theirs))
    blob.unlink()
    opspec.save(model, tmp_path / "trained.safetensors")
    for again in (opspec.load(tmp_path / "trained.safetensors"), copy.deepcopy(model)):
        assert torch.equal(again(IDS), model(IDS))


def test_another_head_than_the_one_that_was_saved(tmp_path):
    theirs = saved("BertForSequenceClassification", config_of("bert"), tmp_path)
    assert_same(opspec.from_pretrained(tmp_path, architecture="BertModel"), expected(theirs.bert))
    assert "missing: `transform.weight`" in refusal(tmp_path, architecture="BertForMaskedLM")
    assert "did you mean `BertModel`" in refusal(tmp_path, architecture="BertModle")


@pytest.mark.parametrize(("family", "name"), [("bert", "BertModel"), ("vit", "ViTModel")])
def test_no_pooler_is_made_up_for_a_checkpoint_without_one(family, name, tmp_path):
    theirs = saved(name, config_of(family), tmp_path, add_pooling_layer=False)
    ours = opspec.from_pretrained(tmp_path)
    assert list(ours.plan.output_shapes) == ["hidden"]
    assert_same(ours, expected(theirs))


@pytest.mark.parametrize("parted", [True, False])
def test_a_head_that_is_stored_twice_is_tied_if_the_two_are_equal(parted, tmp_path):
    theirs = saved("T5ForConditionalGeneration", config_of("t5"), tmp_path)
    theirs.lm_head.weight = torch.nn.Parameter(theirs.shared.weight + parted * torch.rand(50, 8))
    (tmp_path / "model.safetensors").unlink()
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    ours = opspec.from_pretrained(tmp_path)
    assert (ours.head.weight is not ours.tokens.weight) == parted
    assert_same(ours, expected(theirs))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"n_head": 3}, "config.json has n_head = 3"),
        ({"n_layer": 1}, "left over"),
        ({"n_layer": 10**9}, "cannot honour"),
        ({"n_embd": "8)\nrelu("}, "must be a number"),
        ({"n_embd": [[8]]}, "not a plain value"),
        ({"layer_norm_epsilon": float("nan")}, "not a plain value"),
        ({"tie_word_embeddings": "false"}, "must be true or false"),
        ({"tie_word_embeddings": False}, "missing: `head.weight`"),
        ({"activation_function": ["relu"]}, "activation_function"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"architectures": ["GPT2WithMyHead"]}, "no model named `GPT2WithMyHead`"),
        ({"architectures": ["LlamaForCausalLM"]}, "not of the family 'gpt2'"),
        ({"model_type": None, "architecture": "resnet18", "num_features": 512}, "is timm's"),
        ({"architectures": 7}, "`architectures`"),
        ({"model_type": None}, "no `model_type`"),
    ],
)
def test_a_config_that_cannot_be_met(changes, words, folder):
    edit_config(folder, **changes)
    assert words in refusal(folder)


def test_rotary_scaling_that_was_added_by_hand(tmp_path):
    saved("LlamaForCausalLM", config_of("llama", rope_theta=30.0), tmp_path)
    edit_config(tmp_path, rope_scaling={"type": "linear", "factor": 2.0})
    assert "has one `rope_theta`" in refusal(tmp_path)  # transformers would drop the 30
    edit_config(tmp_path, rope_theta=30.0)
    theirs = transformers.LlamaForCausalLM.from_pretrained(tmp_path)
    assert_same(opspec.from_pretrained(tmp_path), expected(theirs))


@pytest.mark.parametrize("kind", ["gpt2", "unheard_of"])
def test_a_checkpoints_own_code_is_never_run(kind, folder):
    (folder / "own.py").write_text("open('ran', 'w').close()")
    names = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForCausalLM"], "own.Model")
    edit_config(folder, model_type=kind, auto_map=names)
    assert kind in refusal(folder) or "auto_map" in refusal(folder)
    assert not Path("ran").exists()


def test_what_is_no_checkpoint(folder, asked):
    assert "as in google-bert/bert-base-uncased" in refusal("bert-base-uncased")
    assert "no folder named" in refusal(Path("someone/tiny"))
    assert "is a file" in refusal(folder / "model.safetensors")
    assert "has no config.json" in refusal(".")
    assert "not int" in refusal(3)
    assert "is a path" in refusal(folder, revision="v2")
    (folder / "model.safetensors").unlink()
    assert "no safetensors file" in refusal(folder)
    assert asked == []


def test_a_config_as_an_editor_may_save_it(folder):
    text = (folder / "config.json").read_text().replace("\n", "\r\n")
    (folder / "config.json").write_bytes(text.encode("utf-8-sig"))
    assert opspec.from_pretrained(folder / "config.json")(IDS).shape == (1, 5, 50)


@pytest.mark.parametrize("command", ["check", "summary", "graph"])
def test_a_command_fetches_only_the_config(command, asked, capsys):
    assert main([command, "someone/tiny"]) == 0
    assert asked == ["config.json"]
    assert "block0" in capsys.readouterr().out


def test_a_command_takes_a_folder_and_its_usual_options(folder, original, capsys):
    assert main(["check", "tiny", "--format", "json", "--shape", "2,7"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["parameters"] == original[1].num_parameters()
    assert found["outputs"] == {"logits": [2, 7, 50]}
    assert main(["check", "tiny", "--set", "depth=3"]) == 0
    assert "block2" in capsys.readouterr().out
    assert main(["summary", "tiny", "-o", "tiny/config.json"]) == 1
    assert "would replace" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["nest/a.opnet", "nest/a.opnt", "tiny/a", "./b/a", "a/b/c.txt"])
def test_a_mistyped_file_is_not_sought_on_the_hub(name, folder, asked, capsys):
    assert main(["check", name]) == 1
    assert asked == []
    assert "cannot read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("work", "absent"),
    [
        ("assert main(['summary', 'tiny']) == 0", "{'torch', 'transformers', 'numpy'}"),
        pytest.param(
            "opspec.from_pretrained('tiny')",
            "{'transformers', 'torch._dynamo'}",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_what_is_not_imported(work, absent, folder):
    loaded = f"{absent} & set(sys.modules)"
    code = f"import sys, opspec\nfrom opspec.cli import main\n{work}\nassert not {loaded}, {loaded}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.download
@pytest.mark.parametrize(
    "name",
    [
        "google-t5/t5-small",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "google-bert/bert-base-uncased",
        "openai/whisper-tiny",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_a_real_checkpoint(name):
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    theirs = kind.from_pretrained(name, dtype=torch.float32)
    assert_same(opspec.from_pretrained(name), expected(theirs))
