"""Inputs that a call of the model may leave out."""

import runpy

import onnxruntime
import pytest
import torch

import opspec

HEAD = "x[B, T, 8], padding?[B, T]:bool -> out\n"
BODY = """
def layer(x, mask):
    transformer_block(2, mask=mask, name="block")
keep = ~padding
h = layer(x, keep, name="first")
for _ in range(2):
    attention(2, mask=keep, name="mix")
"""


@pytest.fixture
def models():
    """The network, and the same weights in ones that always and never have the mask."""
    model = opspec.network(HEAD + BODY).eval()
    always = opspec.network(HEAD.replace("?", "") + BODY).eval()
    never = opspec.network("x[B, T, 8] -> out" + BODY.replace("~padding", "None")).eval()
    for other in (always, never):
        other.load_state_dict(model.state_dict())
    return model, always, never


def inputs(length=5):
    return torch.randn(2, length, 8), torch.arange(length).expand(2, length) > 2


def test_given_it_is_an_input_like_any_other(models, everywhere):
    everywhere(models[0], models[1], [inputs(), inputs(4)])


def test_it_may_be_left_out_in_every_form(models, tmp_path):
    model, always, never = models
    x, padding = inputs()
    opspec.save(model, tmp_path / "model.safetensors")
    opspec.export_python(model, tmp_path / "net.py")
    exported = runpy.run_path(str(tmp_path / "net.py"))["Model"]().eval()
    exported.load_state_dict(model.state_dict())
    loaded = opspec.load(tmp_path / "model.safetensors").eval()
    frozen = [opspec.freeze(model, x), opspec.freeze(model, x, padding=padding)]
    assert not torch.allclose(never(x), always(x, padding), atol=1e-3)
    for form in (model, loaded, exported, *frozen, loaded.checkpoint_blocks()):
        torch.testing.assert_close(form(x), never(x))
        torch.testing.assert_close(form(x, None), never(x))
        torch.testing.assert_close(form(x, padding=padding), always(x, padding))
        with pytest.raises((opspec.Error, ValueError), match="padding"):
            form(x, padding[:, :3])
    with pytest.raises(opspec.Error, match="axis 2 of the input `x`"):
        model(x[..., :4])


@pytest.mark.slow
def test_an_onnx_file_has_the_inputs_of_its_examples(models, tmp_path):
    model, _, never = models
    opspec.export_onnx(model, tmp_path / "net.onnx", inputs()[0])
    x, _ = inputs(7)
    (found,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), never(x), atol=1e-5, rtol=1e-4)
    assert model.plan.optional_inputs == ["padding"]


def test_an_onnx_file_cannot_skip_an_input_before_another(tmp_path):
    text = "x[B, 2], a?[B, 2], b?[B, 2] -> out\nfallback(x, given=a) + fallback(x, given=b)"
    x = torch.ones(2, 2)
    with pytest.raises(opspec.Error, match="lack `a`"):
        opspec.export_onnx(opspec.network(text), tmp_path / "net.onnx", x, None, x)


def test_a_size_that_only_it_has_is_checked_only_when_it_is_there():
    text = "x[B, T, 8], keep?[B, S]:bool -> out\nmask = keep[:, :T]\nattention(x, 2, mask=mask)"
    model, x = opspec.network(text), torch.randn(2, 4, 8)
    assert model(x).shape == model(x, torch.ones(2, 6, dtype=torch.bool)).shape
    with pytest.raises(opspec.Error, match="S >= T"):
        model(x, torch.ones(2, 3, dtype=torch.bool))


def test_it_stays_optional_under_another_shape():
    for options in ({"shape": "padding[B, 3]"}, {"input_shape": {"padding": ("B", 3)}}):
        text = HEAD.replace("x[B, T,", "x[B, 3,") + "attention(2, mask=padding)"
        assert opspec.resolve(text, **options).optional_inputs == ["padding"]


def test_an_imported_network_may_go_without(tmp_path):
    (tmp_path / "net.opnet").write_text(HEAD + "attention(2, mask=padding)", encoding="utf-8")
    main = tmp_path / "main.opnet"
    main.write_text(HEAD + "import net\nnet()\nnet(padding=padding)", encoding="utf-8")
    assert opspec.network(main)(torch.randn(2, 3, 8)).shape == (2, 3, 8)


@pytest.mark.parametrize(
    "keep", ["~padding", "cumsum(padding, 1) - 1 < 0", "cast(padding[:, None])[:, 0] == 0"]
)
def test_what_is_made_of_an_input_that_is_left_out_is_left_out_too(keep, tmp_path):
    net, main = tmp_path / "net.opnet", tmp_path / "main.opnet"
    net.write_text(f"{HEAD}keep = {keep}\nattention(x, 2, mask=keep)", encoding="utf-8")
    main.write_text("x[B, T, 8] -> out\nimport net\nnet()", encoding="utf-8")
    x = torch.randn(2, 3, 8)
    expected = opspec.network(net, seed=0)(x)
    assert torch.equal(opspec.network(main, seed=0)(x), expected)
    assert torch.equal(opspec.network(net, shape="x[B, T, 8] -> out", seed=0)(x), expected)


@pytest.mark.parametrize(
    "options",
    [{"shape": "2, L, 8"}, {"input_shape": (2, "L", 8), "input_dtype": "float32"}],
)
def test_it_follows_the_shape_that_is_given_to_the_other_input(options):
    plan = opspec.resolve(HEAD + BODY, **options)
    assert plan.input_shapes == {"x": (2, "L", 8), "padding": (2, "L")}
    assert plan.input_dtypes["padding"] == "bool"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + "masked_fill(x, padding[..., None], 0)", "cannot be computed without"),
        (HEAD + "if padding is not None:\n    attention(2, mask=padding)", "only at run time"),
        ("keep?[B, T]:bool, x[B, T, 8] -> out\nattention(x, 2, mask=keep)", "come last"),
        ("x?[B, 8] -> out\nrelu()", "come last"),
        ("x[B, 8] -> out?\nrelu()", "optional outputs"),
    ],
)
def test_what_cannot_be_optional(text, words, refused):
    assert words in str(refused(text))


def test_an_op_that_is_built_otherwise_without_it_is_refused(registry_of, refused):
    spec = """version = 1
category = "mine"
summary = "An op."
shape = "x[B, D], y?[B, D] -> out[B, D]"
let.gain = "1 if y is None else 2"
torch.forward = "x * gain"
"""
    error = refused("x[B, 4], y?[B, 4] -> out\nmine(y=y)", registry=registry_of(mine=spec))
    assert "another layer without `y`" in str(error)


def test_an_imported_network_refuses_it_twice(tmp_path, refused):
    (tmp_path / "net.opnet").write_text(HEAD + "attention(2, mask=padding)", encoding="utf-8")
    main = tmp_path / "main.opnet"
    main.write_text(HEAD + "import net\nnet(x, None, padding=padding)", encoding="utf-8")
    assert "is given `padding` twice" in str(refused(main))


@pytest.mark.parametrize("name", ["x", "paddding"])
def test_a_plan_goes_without_optional_inputs_alone(name):
    plan = opspec.resolve(HEAD + BODY)
    assert list(plan.without("padding").input_shapes) == ["x"]
    with pytest.raises(opspec.Error, match=f"`{name}` is not an optional input"):
        plan.without(name)
