import onnx.defs
import pytest

import opspec
from opspec.spec import registry as registries
from opspec.spec.names import ops_known_as

MINE = 'version = 1\ncategory = "mine"\nsummary = "Mine."\nshape = "x[B] -> out[B]"\n'
MINE += 'torch.forward = "x"\n'


@pytest.mark.parametrize(
    ("op", "names"),
    [
        ("conv", "nn.Conv2d torch.nn.Conv2d Conv2D conv2d NN.CONV2D F.conv2d onnx.Conv Conv"),
        ("conv", "torch.nn.functional.conv2d tf.keras.layers.Conv2D nn.Conv2d(3,8,1) conv CONV"),
        ("conv1d", "nn.Conv1d Conv1D"),
        ("deconv", "ConvTranspose2d conv_transpose2d"),
        ("reshape", "x.view torch.Tensor.view view x.reshape"),
        ("patch_embed", "patch_embed() PatchEmbed Patch_Embed"),
        ("linear", "Dense dense LazyLinear"),
        ("unsqueeze", "keras.ops.expand_dims ops.expand_dims Unsqueeze"),
    ],
)
def test_the_ways_to_write_a_name(op, names):
    found = {name: ops_known_as(name, opspec.Registry())[:1] for name in names.split()}
    assert found == {name: [op] for name in names.split()}


@pytest.mark.parametrize("name", ["", ".", "()", "nn.", "two words", "nn.Conv4d"])
def test_what_is_no_name(name):
    assert ops_known_as(name, opspec.Registry()) == []


def test_a_users_op_is_found_with_a_list_or_without(registry_of):
    registry = registry_of(
        blur_pool=MINE, listed=MINE + 'known_as.kornia = "Sobel"', broken='known_as = "Sobel" ='
    )
    assert ops_known_as("BlurPool2d", registry) == ["blur_pool"]
    assert ops_known_as("kornia.sobel", registry) == ["listed"]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("Dense(4)", "did you mean `linear`?"),
        ("torch.nn.functional.hardswish(x)", "did you mean `hardswish`?"),
        ("relu(x).view(2, 2)", "pass `relu(x)` as the first argument of `reshape`"),
    ],
)
def test_the_advice_loads_no_op_but_the_one_that_it_tries(call, advice, monkeypatch):
    loaded, load = [], registries.load
    monkeypatch.setattr(registries, "load", lambda *given: loaded.append(given[0]) or load(*given))
    monkeypatch.setattr(registries.builtin_registry(), "_ops", {})
    with pytest.raises(opspec.Error) as caught:
        opspec.resolve(f"x[B, 4] -> out\n{call}")
    assert caught.value.diagnostics[0].helps == (advice,)
    assert len(loaded) <= 1


def test_every_onnx_name_is_an_operator_of_onnx():
    registry = opspec.Registry()
    listed = {name for op in registry.values() for name in op.spec.known_as.get("onnx", ())}
    assert "Conv" in listed
    assert [name for name in listed if not onnx.defs.has(name)] == []
