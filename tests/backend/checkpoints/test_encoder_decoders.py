"""Flan-T5 and DETR against transformers: on the real checkpoints, and on tiny random ones."""

import ast
import json
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import opspec

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


def compare_t5(ours, theirs):
    # The longest reach past the last bucket.
    for source, target in [(1, 1), (9, 4), (140, 135)]:
        prompt, answer = (torch.randint(theirs.config.vocab_size, (2, n)) for n in (source, target))
        for mask in (None, torch.arange(source) <= torch.tensor([[source], [source // 2]])):
            expected = theirs(prompt, attention_mask=mask, decoder_input_ids=answer)
            assert_near(ours(prompt, answer, mask), expected.logits)


def compare_detr(ours, theirs):
    for height, width in [(64, 64), (131, 210)]:
        mask = torch.ones(3, height, width, dtype=torch.bool)
        mask[1, height // 2 :] = mask[2, :, width // 3 :] = False
        x = torch.randn(3, 3, height, width) * mask[:, None]
        (logits, boxes), expected = ours(x, mask), theirs(x, pixel_mask=mask)
        assert_near(logits, expected.logits)
        assert_near(boxes, expected.pred_boxes)


def tiny_t5(**changes):
    sizes = {"vocab_size": 50, "d_model": 8, "d_ff": 12, "d_kv": 3, "num_heads": 2, "num_layers": 2}
    flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    config = transformers.T5Config(**sizes | flan | changes, num_decoder_layers=3)
    model = transformers.T5ForConditionalGeneration(config)
    model.lm_head.weight = torch.nn.Parameter(torch.randn(50, 8))
    return model


def tiny_detr(**changes):
    stages = {"embedding_size": 2, "hidden_sizes": [8, 16], "depths": [2, 1]}
    settings = {"d_model": 8, "num_queries": 5, "num_labels": 3, "init_std": 0.5}
    for side, layers in {"encoder": 2, "decoder": 3}.items():
        settings |= {f"{side}_layers": layers, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 12}
    backbone = transformers.ResNetConfig(**stages, out_features=["stage2"])
    config = transformers.DetrConfig(backbone_config=backbone, **settings | changes)
    return transformers.DetrForObjectDetection(config)


SIZES = {"width": 8, "hidden": 12, "heads": 2, "depth": 2, "decoder_depth": 3}
CASES = {
    "flan_t5_small": (tiny_t5, compare_t5, {"vocabulary": 50, "head_dim": 3}),
    "detr_resnet50": (tiny_detr, compare_detr, {"depths": [2, 1], "queries": 5, "classes": 3}),
}


def theirs_for(name, **changes):
    model = CASES[name][0](**changes).eval()
    for weight in model.state_dict().values():
        weight.add_(0.3 * torch.rand_like(weight) - 0.15)  # or two norms could be swapped
    return model


def ours_for(name, **constants):
    return opspec.network(opspec.zoo(name), constants=SIZES | CASES[name][2] | constants).eval()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("from_files", [True, False])
def test_a_tiny_model(name, from_files, tmp_path):
    theirs, ours = theirs_for(name), ours_for(name)
    theirs.save_pretrained(tmp_path)
    opspec.load_weights(ours, tmp_path if from_files else theirs.state_dict())
    CASES[name][1](ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("flan_t5_small", {"layer_norm_epsilon": 0.1, "feed_forward_proj": "gated-silu"}),
        ("flan_t5_small", {"relative_attention_max_distance": 19}),
        ("detr_resnet50", {"encoder_attention_heads": 4, "decoder_attention_heads": 4}),
        ("detr_resnet50", {"activation_function": "gelu"}),
    ],
)
def test_the_advice_for_another_config_gives_its_outputs(name, changes, tmp_path, fails):
    theirs = theirs_for(name, **changes)
    theirs.save_pretrained(tmp_path)
    message = fails("E_WEIGHTS", opspec.load_weights, ours_for(name), tmp_path)
    ours = ours_for(name, **ast.literal_eval(re.search(r"constants: (\{.*\})", message)[1]))
    opspec.load_weights(ours, tmp_path)
    CASES[name][1](ours, theirs)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("flan_t5_small", {"scale_decoder_outputs": True}, "scale_decoder_outputs = true"),
        ("detr_resnet50", {"dilation": True}, "dilation = true"),
        ("detr_resnet50", {"backbone_config": {"downsample_in_bottleneck": True}}, "bottleneck"),
    ],
)
def test_a_config_that_computes_something_else_is_refused(name, changes, words, fails):
    theirs = theirs_for(name)
    state, config = theirs.state_dict(), theirs.config.to_dict() | changes
    assert words in fails("E_WEIGHTS", opspec.load_weights, ours_for(name), state, config=config)


def pretrained(name, checkpoint):
    model = opspec.network(opspec.zoo(name), device="meta").eval()
    opspec.load_weights(model, checkpoint)
    return model


@pytest.mark.download
def test_the_real_flan_t5():
    checkpoint = "google/flan-t5-small"
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(checkpoint).eval()
    ours = pretrained("flan_t5_small", checkpoint)
    assert ours.plan.parameters == theirs.num_parameters() == 76_961_152
    compare_t5(ours, theirs)


def without_timm(key):
    """A key of timm's ResNet, as transformers' own spells it."""
    found = re.fullmatch(r"(.*conv_encoder\.model)\.(?:layer(\d)\.(\d+)\.)?(\D+)(\d)\.(\w+)", key)
    if not found:
        return key
    start, stage, block, kind, number, end = found.groups()
    place = f"encoder.stages.{int(stage) - 1}.layers.{block}" if stage else "embedder.embedder"
    if stage:
        place += ".shortcut" if kind == "downsample." else f".layer.{int(number) - 1}"
    is_conv = kind == "conv" or (kind, number) == ("downsample.", "0")
    return f"{start}.{place}.{'convolution' if is_conv else 'normalization'}.{end}"


@pytest.mark.download
def test_the_real_detr():
    from huggingface_hub import hf_hub_download

    checkpoint = "facebook/detr-resnet-50"
    settings = json.loads(Path(hf_hub_download(checkpoint, "config.json")).read_text())
    del settings["backbone"]
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    stored = load_file(hf_hub_download(checkpoint, "model.safetensors"))
    theirs, report = transformers.DetrForObjectDetection.from_pretrained(
        None,
        config=transformers.DetrConfig(**settings, backbone_config=backbone),
        state_dict={without_timm(key): tensor for key, tensor in stored.items()},
        output_loading_info=True,
    )
    assert not report["missing_keys"]
    compare_detr(pretrained("detr_resnet50", checkpoint), theirs.eval())
    compare_detr(opspec.from_pretrained(checkpoint), theirs)
