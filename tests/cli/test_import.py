from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import opspec
from opspec import cli

MODELS = """
import torch
from torch import nn

class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(9, 4), nn.Linear(4, 3)
        self.register_buffer("places", torch.randn(50, 4), persistent=False)
        self.register_buffer("turns", 1 / 100 ** (torch.arange(0, 8, 2) / 8), persistent=False)
        self.scale = torch.tensor([[0.1, 0.2, 0.7]])

    def forward(self, ids):
        return self.head(self.words(ids) * self.turns + self.places[: ids.shape[1]]) * self.scale

def with_example():
    return nn.Linear(3, 2), torch.randn(1, 3)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "to_import.py").write_text(MODELS)


def test_the_files_and_the_originals_weights_give_the_original():
    words = ["import", "to_import:Tagger", "--shape", "ids[B, T]:int64", "-o", "net.opnet"]
    assert cli.main([*words, "--save", "net.safetensors"]) == 0
    from to_import import Tagger

    module, model = Tagger(), opspec.network(Path("net.opnet"))
    opspec.load_weights(model, module.state_dict(), "net.keymap.toml")
    ids = torch.randint(9, (3, 11))
    assert_close([model(ids), opspec.load("net.safetensors")(ids)], [module(ids)] * 2)
    # The short constants are in the text, and only the table needs a file.
    assert [weight.shape for weight in model.plan.weights.values() if weight.buffer] == [(50, 4)]


def test_with_no_file_the_text_is_printed(capsys):
    assert cli.main(["import", "to_import.py:with_example"]) == 0
    assert opspec.resolve(capsys.readouterr().out).output_shapes == {"out": ("B", 2)}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("to_import:Tagger", "needs --shape"),
        ("to_import:Taggr", "did you mean `Tagger`"),
        ("no_such_module:make", "cannot import `no_such_module`"),
        ("to_import:Tagger --shape ids[B,T]", "fails on made-up inputs"),
        ("to_import:torch.ones", "calling `to_import:torch.ones` failed"),
        ("to_import", "neither MODULE:FACTORY nor a checkpoint"),
        ("to_import:with_example -o to_import.py", "must end in .opnet"),
    ],
)
def test_a_failure_is_explained_and_writes_nothing(words, message, capsys):
    Path("net.opnet").write_text("old")
    assert cli.main(["import", "-o", "net.opnet", *words.split()]) == 1
    assert message in capsys.readouterr().err
    assert Path("net.opnet").read_text() == "old" and not Path("net.keymap.toml").exists()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Llama", "Gemma2"])  # in the zoo, and not
def test_a_checkpoint_becomes_files_that_load_it(family):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads)
    module = getattr(transformers, f"{family}ForCausalLM")(config).eval()
    module.save_pretrained("saved")
    assert cli.main(["import", "saved", "-o", "net.opnet"]) == 0
    model = opspec.network(Path("net.opnet")).eval()
    opspec.load_weights(model, "saved", "net.keymap.toml")
    ids = torch.randint(50, (2, 6))
    assert_close(model(ids), module(ids).logits, atol=1e-4, rtol=1e-3)
