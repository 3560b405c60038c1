"""Greedy tokens equal those of transformers, for published checkpoints, frozen or not."""

import pytest
import torch

import opspec

pytestmark = [pytest.mark.download, pytest.mark.filterwarnings("error::RuntimeWarning")]
PROMPTS = ["In order of size, the cities of France are", "Translate to German: it is cold"]


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def check(name, cases):
    """Each case is transformers' tokens, our `ids`, and our options."""
    model = opspec.from_pretrained(name)
    _, ids, options = cases[0]
    context = {key: value for key, value in options.items() if key in model.plan.input_types}
    frozen = opspec.freeze(model, **{"answer" if "prompt" in context else "ids": ids}, **context)
    for expected, ids, options in cases:
        for each in (model, frozen):
            found = opspec.generate(each, ids, expected.shape[1] - ids.shape[1], **options)
            assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_language_model(transformers, name):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token, cases = tokenizer.eos_token, []
    for prompts in (PROMPTS[:1], PROMPTS):
        batch = tokenizer(prompts, padding=True, return_tensors="pt")
        expected = theirs.generate(**batch, max_new_tokens=12, do_sample=False)
        options = {"mask": batch.attention_mask.bool(), "stop": tokenizer.eos_token_id}
        cases.append((expected, batch.input_ids, options))
    assert not batch.attention_mask.all()
    check(name, cases)


def test_flan_t5(transformers, name="google/flan-t5-small"):
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    tokenizer, cases = transformers.AutoTokenizer.from_pretrained(name), []
    for prompts in (PROMPTS[:1], PROMPTS):
        batch = tokenizer(prompts, padding=True, return_tensors="pt")
        expected = theirs.generate(**batch, max_new_tokens=12, suppress_tokens=[1])
        options = {"prompt": batch.input_ids, "mask": batch.attention_mask.bool(), "suppress": 1}
        cases.append((expected, expected[:, :1], options))
    assert not batch.attention_mask.all()
    check(name, cases)


def test_whisper(transformers, name="openai/whisper-tiny"):
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    time = torch.arange(48000) / 16000
    sounds = [torch.sin(time * (900 + 500 * time)).numpy(), torch.sin(time * 3000).numpy()]
    features = transformers.WhisperFeatureExtractor.from_pretrained(name)
    mel = features(sounds, sampling_rate=16000, return_tensors="pt").input_features
    # English, to transcribe, with no timestamps. The first row has the word "hello" before it.
    start = [50258, 50259, 50359, 50363]
    ids = torch.tensor([[50361, 7751, *start], [50257, 50257, *start]])
    barred, cases = [*theirs.generation_config.suppress_tokens, 50257], []
    for rows in (1, 2):
        mask = ids[:rows] != 50257
        # Whisper's own method cuts the sound into windows, and edits the tokens afterwards.
        expected = transformers.GenerationMixin.generate(
            theirs,
            mel[:rows],
            decoder_input_ids=ids[:rows],
            decoder_attention_mask=mask.long(),
            max_new_tokens=8,
            suppress_tokens=barred,
            begin_suppress_tokens=None,
        )
        cases.append((expected, ids[:rows], {"mel": mel[:rows], "mask": mask, "suppress": barred}))
    check(name, cases)
