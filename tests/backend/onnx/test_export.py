import json
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec
from opspec.backend.onnx import export
from opspec.cli import main

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
MLP = "x[B, 4] -> out[B, 3]\nlinear(64)\nrelu()\nlinear()"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "my model.onnx"


def run(file, **inputs):
    session = onnxruntime.InferenceSession(file)
    return [
        torch.tensor(out) for out in session.run(None, {k: v.numpy() for k, v in inputs.items()})
    ]


def test_it_exports_eval_mode_and_leaves_the_model_as_it_was(classifier, file, capfd):
    classifier["act"].eval()
    opspec.export_onnx(classifier, file)
    assert capfd.readouterr() == ("", "")
    assert [layer.training for layer in classifier] == [True, True, False, True, True, True]
    assert classifier["norm"].num_batches_tracked == 0
    x = torch.randn(5, 3, 31, 3)
    assert_close(run(file, x=x)[0], classifier.eval()(x))
    onnx.checker.check_model(file, full_check=True)
    assert list(file.parent.iterdir()) == [file]
    assert b".py" not in file.read_bytes()


def test_ports_keep_their_names_and_sizes(file):
    # These names are also ones that the exporter gives to inner values.
    model = opspec.network("""
        linear_1[B, T, 4], val_0[B, 2 * T, 4] -> cat, again, same
        cat = concat(linear(linear(linear_1, 3), 4), val_0, axis=1)
        again = cat
        same = val_0
    """)
    opspec.export_onnx(model, file)
    session = onnxruntime.InferenceSession(file)
    assert [
        (port.name, port.shape) for port in (*session.get_inputs(), *session.get_outputs())
    ] == [
        ("linear_1", ["B", "T", 4]),
        ("val_0", ["B", "2 * T", 4]),
        ("cat", ["B", "3 * T", 4]),
        ("again", ["B", "3 * T", 4]),
        ("same", ["B", "2 * T", 4]),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((1, 2, 5, 7), "max_pool(2, stride=2, padding=1, ceil_mode=True)"),
        ((1, 2, 5, 7), "avg_pool(2, stride=2, padding=1, ceil_mode=True)"),
        ((1, 1, 706, 706), "upsample(size=224, mode='bilinear')"),
        ((1, 1, 706, 706), "upsample(size=224)"),
        ((1, 2, 5, 4), "deconv(3, 3, stride=1, dilation=2, output_padding=1)"),
        ((1, 2, 5), "deconv1d(3, 3, stride=2, dilation=3, padding=1, output_padding=2)"),
    ],
)
def test_known_traps(shape, call, file):
    model, x = opspec.network(call, input_shape=("B", *shape[1:])), torch.randn(shape)
    opspec.export_onnx(model, file)
    assert_close(run(file, x=x)[0], model(x), atol=1e-3, rtol=0)
    onnx.checker.check_model(file, full_check=True)


class Drifts(nn.Module):
    """A layer that exports as something else, on all inputs or only on large values."""

    def __init__(self, beyond):
        super().__init__()
        self.beyond = beyond

    def forward(self, x):
        return torch.where(x > self.beyond, -x, x) if torch.compiler.is_exporting() else x


class Branches(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    ("layer", "examples", "words"),
    [
        (Drifts(0), [], "`out` differs from the model's"),
        (Drifts(100), [torch.full((9, 4), 1e4)], "wrong on x=[9, 4]"),
        (Branches(), [], "torch cannot export"),
    ],
)
def test_a_bad_export_leaves_the_old_file(layer, examples, words, file, fails):
    model = opspec.network(MLP)
    model[1] = layer
    file.write_text("old")
    assert words in fails("E_RUNTIME", opspec.export_onnx, model, file, *examples)
    assert list(file.parent.iterdir()) == [file] and file.read_text() == "old"


@pytest.mark.slow
def test_a_new_head_and_half_precision(file):
    model, x = opspec.network(MLP), torch.randn(1, 4).half()
    model[2] = nn.Linear(64, 7)
    opspec.export_onnx(model.half(), file)
    assert_close(run(file, x=x)[0], model(x), atol=1e-2, rtol=0)


@pytest.mark.slow
def test_large_weights_go_in_a_second_file(file, monkeypatch):
    monkeypatch.setattr(export, "_LARGEST_SINGLE_FILE", 100)
    other = file.with_name(f"{file.name}.mine.data")
    other.touch()
    for seed in (0, 1):
        model, x = opspec.network(MLP, seed=seed), torch.randn(1, 4)
        opspec.export_onnx(model, file)
        assert_close(run(file, x=x)[0], model(x))
        assert len(list(file.parent.glob("*.data"))) == 2 and other.exists()


def test_refusals(classifier, file, fails, monkeypatch):
    assert "cannot write" in fails("E_ARGUMENT", opspec.export_onnx, classifier, file / "inside")
    fails("E_RUNTIME", opspec.export_onnx, classifier, file, torch.zeros(1))
    assert "model.float()" in fails("E_DTYPE", opspec.export_onnx, classifier.bfloat16(), file)
    fails("E_WEIGHTS", opspec.export_onnx, classifier.to("meta"), file)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install 'opspec[onnx]'" in fails("E_ARGUMENT", opspec.export_onnx, classifier, file)


@pytest.mark.slow
def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, x = opspec.network(MLP, seed=9), torch.randn(2, 4)
    opspec.save(model, "trained")
    (tmp_path / "mlp.opnet").write_text(MLP)
    assert main(["export", "mlp.opnet"]) == 0
    assert "untrained" in capsys.readouterr().out and (tmp_path / "mlp.onnx").exists()
    assert (
        main(["export", "mlp.opnet", "-o", "a.onnx", "--weights", "trained", "--format", "json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["outputs"] == {"out": ["B", 3]}
    assert main(["export", "trained", "-o", "b.onnx"]) == 0
    for name in ("a.onnx", "b.onnx"):
        assert_close(run(name, x=x)[0], model(x))
    for words in (
        ["trained", "-o", "trained"],
        ["trained", "--set", "a=1"],
        ["absent.safetensors"],
    ):
        assert main(["export", *words]) == 1
    assert_close(opspec.load("trained")(x), model(x))


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_a_negative_id_is_refused_as_torch_does(tmp_path, dtype):
    import onnxruntime

    model = opspec.network(f"ids[B, T]:{dtype} -> out\nembedding(7, 3)")
    opspec.export_onnx(model, tmp_path / "net.onnx")
    ids = torch.tensor([[2, -1]], dtype=getattr(torch, dtype))
    with pytest.raises(Exception, match="out of data bounds"):
        onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"ids": ids.numpy()})


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[], ["--set", "T=5"]])
def test_the_command_exports_a_checkpoint_with_its_weights(tmp_path, monkeypatch, capsys, sizes):
    transformers = pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=50, n_positions=8)
    theirs, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (2, 5))
    theirs.save_pretrained("tiny-0.1B")
    assert main(["export", "tiny-0.1B", *sizes]) == 0
    assert "untrained" not in capsys.readouterr().out
    assert_close(run("tiny-0.1B.onnx", ids=ids, mask=ids >= 0)[0], theirs(ids).logits)
