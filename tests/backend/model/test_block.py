import copy
import pickle
import shutil
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec
from opspec.frontend.calls.options import TAKEN_NAMES

BRANCHING = """
x[B, 4], y[B, 6] -> second, first
first = linear(x, 6, name="a")
second = add(first, y, name="c")
"""
SMALL = {
    "vit_base": ({"width": 8, "depth": 2, "heads": 2}, "block1.attn.q_proj"),
    "resnet50": ({"width": 2, "depths": [1, 2]}, "stage1.block1.mix.conv"),
}


def test_indexing(language_model):
    model = language_model
    assert model[0] is model["tokens"] is model.tokens and model[-1] is model["head"]
    assert model["block1.attn"] is model["block1"]["attn"]
    assert len(model) == 5 and "head" in model and "tail" not in model
    with pytest.raises(KeyError, match="did you mean `block1`"):
        model["blok1"]
    with pytest.raises(IndexError):
        model[5]


def test_slices_share_layers_and_compose(language_model, ids):
    front, back = language_model[:3], language_model[3:]
    assert front[0] is language_model[0] and next(iter(back.state_dict())).startswith("block1.")
    assert torch.equal(back(front(ids)), language_model(ids))
    assert torch.equal(pickle.loads(pickle.dumps(front))(ids), front(ids))


def test_several_ports_keep_the_contracts_order():
    model = opspec.network(BRANCHING)
    x, y = torch.randn(2, 4), torch.randn(2, 6)
    expected = model["a"](x) + y, model["a"](x)
    assert_close(model(y=y, x=x), expected)
    assert_close(model[:](x, y), expected)


def test_a_replaced_layer_is_the_one_that_runs(language_model, ids):
    features = language_model[:-1](ids)
    language_model.head = head = nn.Linear(8, 2)
    assert torch.equal(language_model(ids), head(features))
    before = language_model(ids)
    language_model["block0.attn.v_proj"] = nn.Identity()
    assert not torch.allclose(language_model(ids), before)


def test_hooks_fire_and_can_change_an_output(language_model, ids):
    called = set()
    for name, layer in language_model.named_modules():
        layer.register_forward_hook(lambda *_, name=name: called.add(name))
    language_model["block1"].register_forward_hook(lambda _, __, out: out * 0)
    assert not language_model(ids).any()
    assert called == dict(language_model.named_modules()).keys()


def test_a_tensor_is_freed_after_its_last_use(classifier, images):
    seen = []
    classifier["stem"].register_forward_hook(lambda _, __, out: seen.append(weakref.ref(out)))
    classifier["head"].register_forward_pre_hook(lambda *_: seen.append(seen[0]() is None))
    with torch.no_grad():
        classifier(images)
    assert seen[1] is True


def test_copies_keep_ties(language_model):
    for model in (copy.deepcopy(language_model), pickle.loads(pickle.dumps(language_model))):
        assert model["head"].weight is model["tokens"].weight
        assert str(model.plan) == str(language_model.plan)


def test_a_users_op_unpickles_where_its_folder_is_gone(gain_registry, tmp_path, fresh_python):
    model = opspec.network("x[B, 3] -> out\ngain()", registry=gain_registry)
    torch.save((model, model(torch.ones(1, 3))), tmp_path / "model.pt")
    shutil.rmtree(gain_registry.folders[0])
    done = fresh_python(
        "model, expected = torch.load('model.pt', weights_only=False)\n"
        "print(torch.equal(model(torch.ones(1, 3)), expected), model.plan.parameters)"
    )
    assert done.stdout == "True 3\n", done.stderr


def saved_for_backward(model, ids):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        model(ids).square().sum().backward()
    return sum(sizes)


@pytest.mark.parametrize("patterns", [(), ("block*",), ("attention", "block0.mlp")])
def test_checkpointing_keeps_less_and_changes_nothing(patterns, language_model, ids):
    model = pickle.loads(pickle.dumps(copy.deepcopy(language_model).checkpoint_blocks(*patterns)))
    whole = saved_for_backward(language_model, ids)
    assert saved_for_backward(model, ids) < 0.6 * whole
    assert_close(*[{k: p.grad for k, p in m.named_parameters()} for m in (model, language_model)])
    assert saved_for_backward(model.checkpoint_blocks(*patterns, enabled=False), ids) == whole


def test_checkpointed_blocks_compile(language_model, ids):
    expected = language_model(ids)
    model = torch.compile(language_model.checkpoint_blocks(), fullgraph=True, backend="eager")
    assert_close(model(ids), expected)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch's default backend needs a compiler")
def test_the_default_compiler_backend(language_model, ids):
    compiled = torch.compile(language_model, fullgraph=True)
    with torch.no_grad():
        assert_close(compiled(ids), language_model(ids), rtol=1e-4, atol=1e-4)


def test_named_blocks(language_model, classifier, fails):
    assert [path for path, _ in language_model.named_blocks()] == ["block0", "block1"]
    assert dict(language_model.named_blocks("embedding")) == {"tokens": language_model.tokens}
    assert "`attention`" in fails("E_NAME", language_model.named_blocks, "atention")
    fails("E_NAME", classifier.checkpoint_blocks)


@pytest.mark.parametrize("name", SMALL)
def test_fx_and_torchinfo_show_the_layers_names(name):
    constants, layer = SMALL[name]
    model, x = opspec.network(opspec.zoo(name), constants=constants), torch.randn(2, 3, 224, 224)
    traced = torch.fx.symbolic_trace(model.eval())
    assert layer in [node.target for node in traced.graph.nodes]
    assert_close(traced(x), model(x))
    torchinfo = pytest.importorskip("torchinfo")
    report = torchinfo.summary(model, input_data=x, row_settings=["var_names"], verbose=0, depth=4)
    assert report.total_params == model.plan.parameters
    assert all(f"({part})" in str(report) for part in layer.split("."))


def test_no_layer_can_take_the_name_of_what_a_model_adds_to_a_module(classifier):
    added = set(dir(classifier)) - set(dir(nn.Module())) - set(classifier._modules)
    assert "plan" in added and {name for name in added if name[0] != "_"} <= TAKEN_NAMES
