"""wav2vec 2.0 against transformers, through its key map alone."""

import pytest
import torch

import opspec

transformers = pytest.importorskip("transformers")
CHECKPOINT = "facebook/wav2vec2-base-960h"
TINY = {"width": 8, "depth": 2, "heads": 2, "hidden": 6}


def compare(ours, theirs):
    torch.manual_seed(0)
    for audio in (torch.randn(2, 400), torch.randn(2, 3333), torch.randn(1, 48000)):
        with torch.no_grad():
            got, wanted = ours.eval()(audio), theirs.eval()(audio).logits
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())


def saved_tiny(folder, **changes):
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "conv_dim": [6] * 7, "num_conv_pos_embedding_groups": 2}
    torch.manual_seed(0)
    theirs = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes | changes))
    for weight in theirs.state_dict().values():
        weight.add_(0.3 * torch.rand_like(weight) - 0.15)
    theirs.save_pretrained(folder)
    return theirs


def test_a_tiny_model(tmp_path):
    theirs, ours = saved_tiny(tmp_path), opspec.network(opspec.zoo("wav2vec2_base"), constants=TINY)
    opspec.load_weights(ours, tmp_path)
    compare(ours, theirs)


@pytest.mark.parametrize(
    "changes",
    [
        {"do_stable_layer_norm": True},
        {"conv_stride": [4, 2, 2, 2, 2, 2, 2]},
        {"feat_extract_activation": "relu"},
        {"hidden_act": "relu"},
        {"layer_norm_eps": 0.1},
        {"num_attention_heads": 4},
    ],
    ids=str,
)
def test_a_config_that_changes_no_shape_is_refused(changes, tmp_path):
    saved_tiny(tmp_path, **changes)
    ours = opspec.network(opspec.zoo("wav2vec2_base"), constants=TINY)
    with pytest.raises(opspec.Error, match=f"config.json has {next(iter(changes))}"):
        opspec.load_weights(ours, tmp_path)


@pytest.mark.download
def test_the_real_checkpoint():
    ours = opspec.network(opspec.zoo("wav2vec2_base"), device="meta")
    assert ours.plan.parameters == 94_395_552
    opspec.load_weights(ours, CHECKPOINT)
    compare(ours, transformers.Wav2Vec2ForCTC.from_pretrained(CHECKPOINT))
