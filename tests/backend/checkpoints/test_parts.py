"""A network that another imports is filled as it would be alone, and nothing else changes."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec

transformers = pytest.importorskip("transformers")
SMALL = {"width": 4, "depths": [2, 1]}
CLASSIFIER = """
x[B, 3, H, W] -> out[B, 10]
from zoo import resnet50
resnet50({}, head=False, name="backbone")
linear(name="head")
"""
NESTED = """
a[B, 3, H, W], b[B, 3, H, W] -> out[B, 10]
from zoo import resnet50 as net
def tower(x):
    net(width=4, depths=[2, 1], head=False, name="backbone")
linear(tower(a, name="tower") - tower(b, tie="tower"))
"""
MLP = 'x[B, 4] -> out\neps = 0.1\nlinear(4, name="fc")\nlayer_norm(eps=eps, name="norm")\n'


def classifier(more="", **options):
    return opspec.network(CLASSIFIER.format("width=4, depths=[2, 1]" + more), **options).eval()


def resnet(**changes):
    sizes = {"embedding_size": 4, "hidden_sizes": [16, 32], "depths": [2, 1]}
    torch.manual_seed(0)
    config = transformers.ResNetConfig(**sizes, **changes)
    return transformers.ResNetForImageClassification(config).eval()


def assert_same_features(part, theirs):
    x = torch.randn(2, 3, 21, 30)
    assert_close(part.eval()(x), theirs.resnet(x).pooler_output.flatten(1))


def snapshot(model):
    return copy.deepcopy(model.state_dict())


def saved(model, folder):
    opspec.save(model, folder / "saved")
    return opspec.load(folder / "saved")


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder, theirs = tmp_path_factory.mktemp("resnet"), resnet()
    theirs.save_pretrained(folder)
    return folder, theirs


@pytest.fixture
def with_mlp(tmp_path):
    """Builds a network of these lines, which can call `mlp`."""

    def build(lines, **options):
        (tmp_path / "mlp.opnet").write_text(MLP)
        (tmp_path / "net.opnet").write_text(f"x[B, 4] -> out\nimport mlp\n{lines}")
        return opspec.network(tmp_path / "net.opnet", **options)

    return build


COPIES = {
    "built": lambda model, folder: model,
    "loaded": saved,
    "copied": lambda model, folder: copy.deepcopy(model),
    "unpickled": lambda model, folder: pickle.loads(pickle.dumps(model)),
    "checkpointed": lambda model, folder: model.checkpoint_blocks("stage"),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_part_finds_its_key_map_and_the_rest_is_untouched(how, pretrained, tmp_path):
    model = COPIES[how](classifier(), tmp_path)
    head = snapshot(model.head)
    opspec.load_weights(model.backbone, pretrained[0])
    assert_same_features(model.backbone, pretrained[1])
    assert_close(model.head.state_dict(), head, rtol=0, atol=0)


def test_a_part_is_named_by_its_path_in_a_shared_block_and_through_wrappers(pretrained):
    model = opspec.network(NESTED)
    opspec.load_weights(nn.DataParallel(model), pretrained[0], part="tower.backbone")
    assert_same_features(model.cpu().tower.backbone, pretrained[1])


def test_another_config_is_refused_and_the_advice_is_for_the_call(tmp_path, fails):
    theirs, model = resnet(downsample_in_first_stage=True), classifier()
    theirs.save_pretrained(tmp_path)
    before = snapshot(model)
    message = fails("E_WEIGHTS", opspec.load_weights, model.backbone, tmp_path)
    assert "the call that makes `backbone` these: first_stride=2" in message
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    model = classifier(", first_stride=2")
    opspec.load_weights(model, tmp_path, "resnet50", part="backbone")
    assert_same_features(model.backbone, theirs)


def test_a_part_is_filled_whole_or_not_at_all_unless_told(pretrained, fails):
    model, stored = classifier(), pretrained[1].state_dict()
    del stored["resnet.embedder.embedder.convolution.weight"]
    before = snapshot(model)
    assert "`stem.conv.weight`" in fails("E_WEIGHTS", opspec.load_weights, model.backbone, stored)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    opspec.load_weights(model, stored, skip="stem.conv", part="backbone")
    changed = {k for k, v in model.state_dict().items() if not torch.equal(v, before[k])}
    assert "backbone.stage0.block0.mix.conv.weight" in changed
    assert "backbone.stem.conv.weight" not in changed


def test_a_saved_zoo_model_fills_a_part_that_has_no_head(tmp_path):
    alone, model = opspec.network(opspec.zoo("resnet50"), constants=SMALL).eval(), classifier()
    opspec.save(alone, tmp_path / "alone")
    opspec.load_weights(model.backbone, tmp_path / "alone")
    x = torch.randn(2, 3, 9, 9)
    assert_close(alone.classifier(model.backbone(x)), alone(x))


def test_the_plan_of_a_saved_model_is_compared_with_the_part(with_mlp, tmp_path, fails):
    model = with_mlp('mlp(name="same")\nmlp(eps=0.5, name="other")')
    alone = opspec.network(tmp_path / "mlp.opnet")
    opspec.save(alone, tmp_path / "alone")
    opspec.load_weights(model.same, tmp_path / "alone")
    x = torch.randn(2, 4)
    assert_close(model.same(x), alone(x))
    message = fails("E_WEIGHTS", opspec.load_weights, model.other, tmp_path / "alone")
    assert "`other.norm` was saved with eps=0.1, but has 0.5" in message


def test_ties_hold_inside_a_part_and_out_of_it():
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 50}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    theirs = transformers.GPT2LMHeadModel(config).eval()
    model = opspec.network("""
        ids[B, T]:int64 -> logits, out
        from zoo import gpt2
        logits = gpt2(width=8, depth=1, heads=2, vocabulary=50, name="lm")
        out = embedding(ids, 50, tie={"weight": "lm.tokens.weight"})
    """).eval()
    opspec.load_weights(model.lm, theirs.transformer.state_dict())
    ids = torch.randint(50, (2, 5))
    assert_close(model(ids), (theirs(ids).logits, theirs.transformer.wte(ids)))


def test_a_part_on_the_meta_device_is_filled_only_if_it_has_every_weight(with_mlp, fails):
    stored = with_mlp("mlp()")[0].state_dict()
    model = with_mlp('mlp(name="a")\nlinear(2)', device="meta")
    assert "give it memory" in fails("E_WEIGHTS", opspec.load_weights, model.a, stored)
    model = with_mlp('mlp(name="a")\nrelu()', device="meta")
    opspec.load_weights(model.a, stored)
    assert_close(model.a.state_dict(), stored)


def test_mistakes_lead_to_the_part(pretrained, fails):
    model, folder = classifier(), pretrained[0]
    assert 'part="backbone"' in fails("E_WEIGHTS", opspec.load_weights, model, folder)
    assert "`backbone`" in fails("E_NAME", opspec.load_weights, model, folder, part="backbon")
    fails("E_ARGUMENT", opspec.load_weights, model, folder, part=model.backbone)


def test_vit_without_its_head_gives_the_class_token():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, intermediate_size=32)
    theirs = transformers.ViTForImageClassification(config).eval()
    constants = {"width": 8, "depth": 1, "heads": 2, "head": False}
    ours = opspec.network(opspec.zoo("vit_base_imagenet"), constants=constants).eval()
    opspec.load_weights(ours, theirs.state_dict())
    x = torch.randn(1, 3, 224, 224)
    assert_close(ours(x), theirs.vit(x).last_hidden_state[:, 0])


@pytest.mark.download
def test_a_classifier_on_the_real_resnet50():
    model = opspec.network(CLASSIFIER.format("width=64"), seed=0)
    opspec.load_weights(model.backbone, "microsoft/resnet-50")
    backbone = transformers.ResNetModel.from_pretrained("microsoft/resnet-50")
    head, x = nn.Linear(2048, 10), torch.randn(2, 3, 97, 130)
    head.load_state_dict(model.head.state_dict())
    for training in (False, True):
        expected = head(backbone.train(training)(x).pooler_output.flatten(1))
        assert_close(model.train(training)(x), expected, rtol=1e-4, atol=1e-4)
