"""Families that the zoo lacks, which transformers loads and `from_torch` imports."""

import json
import sys

import pytest
import torch
from torch.testing import assert_close

import opspec
from opspec.cli import main

transformers = pytest.importorskip("transformers")
from .tiny_models import IMAGE, SIDES, SIZES, TEXT, edit_config, saved  # noqa: E402

pytestmark = pytest.mark.slow
IDS = torch.tensor(
    [[0, 7, 9, 2, 2, 8, 5, 6, 2], [0, 4, 2, 2, 5, 2, 1, 1, 1], [0, 2, 2, 2] + [1] * 5]
)
MASK = IDS != 1
ELECTRA = {**TEXT, "embedding_size": 6, "num_hidden_layers": 1}
T5 = {**SIZES["t5"], "num_layers": 1, "eos_token_id": 2, "decoder_start_token_id": 0}
BART = {**SIDES, "vocab_size": 50, "max_position_embeddings": 20}


def theirs_in(folder, name, sizes):
    return saved(name, getattr(transformers, name).config_class(**sizes), folder)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("MPNetForMaskedLM", TEXT),
        ("T5ForSequenceClassification", T5),  # a head that the zoo's family lacks
        ("BartForSequenceClassification", BART),
    ],
)
def test_a_model_of_text(name, sizes, tmp_path, capsys):
    theirs = theirs_in(tmp_path, name, sizes)
    capsys.readouterr()
    ours = opspec.from_pretrained(tmp_path)
    assert capsys.readouterr().err == ""
    assert transformers.logging.is_progress_bar_enabled()
    assert not ours.training
    assert_close(ours(IDS), theirs(IDS).logits)
    assert_close(ours(IDS, MASK), theirs(IDS, attention_mask=MASK).logits)


def test_an_encoder_and_decoder(tmp_path):
    theirs = theirs_in(tmp_path, "BartForConditionalGeneration", BART)
    wanted = theirs(IDS, attention_mask=MASK, decoder_input_ids=IDS[:, :4]).logits
    assert_close(opspec.from_pretrained(tmp_path)(IDS, IDS[:, :4], mask=MASK), wanted)


def test_a_choice_among_texts(tmp_path):
    theirs, ids = theirs_in(tmp_path, "ElectraForMultipleChoice", ELECTRA), IDS[None, :2]
    wanted = theirs(ids, attention_mask=ids != 1).logits
    assert_close(opspec.from_pretrained(tmp_path)(ids, ids != 1), wanted)


def test_a_spectrogram(tmp_path):
    theirs = theirs_in(tmp_path, "WhisperForAudioClassification", SIZES["whisper"])
    mel = torch.randn(3, 80, 20)
    assert_close(opspec.from_pretrained(tmp_path)(mel), theirs(mel).logits)


def test_images_against_texts(tmp_path):
    theirs = theirs_in(tmp_path, "SiglipModel", {"text_config": TEXT, "vision_config": IMAGE})
    images = torch.randn(1, 3, 12, 12)
    wanted = theirs(IDS, images, attention_mask=MASK).logits_per_image
    assert_close(opspec.from_pretrained(tmp_path)(images, IDS, MASK)[0], wanted)


def test_no_head_is_drawn_at_random(tmp_path):
    theirs = theirs_in(tmp_path, "ElectraModel", ELECTRA)
    with pytest.raises(opspec.Error, match=r"lacks weights.*classifier\.dense\.bias"):
        opspec.from_pretrained(tmp_path, architecture="ElectraForSequenceClassification")
    with pytest.raises(opspec.Error, match="no model named `pipeline`"):
        opspec.from_pretrained(tmp_path, architecture="pipeline")
    edit_config(tmp_path, intermediate_size=13)
    with pytest.raises(opspec.Error, match="weights of other sizes"):
        opspec.from_pretrained(tmp_path)
    edit_config(tmp_path, intermediate_size=12)
    edit_config(tmp_path, architectures=["ElectraForMaskedLM"])  # as sentence-transformers do
    assert_close(opspec.from_pretrained(tmp_path)(IDS), theirs(IDS).last_hidden_state)


def test_a_command_needs_only_the_config(tmp_path, capsys, monkeypatch):
    theirs = theirs_in(tmp_path, "ElectraForSequenceClassification", ELECTRA)
    (tmp_path / "model.safetensors").unlink()
    capsys.readouterr()
    assert main(["check", str(tmp_path), "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["parameters"] == theirs.num_parameters()
    edit_config(tmp_path, vocab_size=10**13)
    assert main(["check", str(tmp_path)]) == 1
    assert "E_LIMIT" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert main(["check", str(tmp_path)]) == 1
    assert "opspec[transformers]" in capsys.readouterr().err
