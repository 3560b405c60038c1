"""`opspec generate`, on a small checkpoint in a folder."""

import json
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow  # transformers takes seconds to import


@pytest.fixture
def theirs(command):
    """Saves a model of bytes in `tiny`, and gives the text that transformers continues with."""
    import tokenizers
    import transformers

    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: index for index, letter in enumerate(letters)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 256, "n_positions": 140}
    config = transformers.GPT2Config(**sizes, initializer_range=1.0, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained("tiny")
    tokenizer.save("tiny/tokenizer.json")

    def continued(prompt, count):
        ids = torch.tensor([tokenizer.encode(prompt).ids])
        ids = model.generate(ids, max_new_tokens=count, do_sample=False)[0].tolist()
        return ids, tokenizer.decode(ids).rstrip("\ufffd")

    return continued


@pytest.mark.parametrize("count", [9, 130])
def test_it_prints_the_prompt_and_what_transformers_would_add(command, theirs, capsys, count):
    _, text = theirs("größe", count)
    capsys.readouterr()
    assert command(f"generate tiny größe -n {count}") == (0, f"{text}\n")


def test_it_stops_before_the_checkpoints_end_token(command, theirs, capsys):
    ids, _ = theirs("a", 1)
    Path("tiny/generation_config.json").write_text(json.dumps({"eos_token_id": [0, ids[1]]}))
    capsys.readouterr()
    assert command("generate tiny a") == (0, "a\n")


def test_a_seed_decides_the_draws(command, theirs, capsys):
    capsys.readouterr()
    texts = [command(f"generate tiny a --temperature 3 --top-p .9 --seed {n}") for n in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2] and texts[0][0] == 0


def test_what_is_wrong_is_told(command, theirs, monkeypatch):
    def refusal(line):
        status, printed = command(f"generate {line}")
        assert status == 1
        return printed

    assert "`top_p` must be" in refusal("tiny a --temperature 1 --top-p 2")
    assert "need a --temperature" in refusal("tiny a --top-k 2")
    assert "no folder named absent" in refusal("absent a")
    assert "T <= 140" in refusal(f"tiny {'a' * 141}")
    Path("tiny/tokenizer.json").write_text("{}")
    assert "tokenizer.json of tiny cannot be read" in refusal("tiny a")
    Path("tiny/tokenizer.json").unlink()
    assert "tokenizer.json" in refusal("tiny a")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "pip install 'opspec[generate]'" in refusal("tiny a")
