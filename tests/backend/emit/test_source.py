"""How exported source reads, what a built model shows of its own, and what is refused."""

import ast
import gc
import inspect
import re
import runpy
import subprocess
import sys
import traceback

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec
from opspec.api import zoo_names
from opspec.backend.emit.source.signatures import SIGNATURES
from opspec.backend.model import generated
from opspec.cli import main

HEAD = 'version = 1\ncategory = "mine"\nsummary = "A test."\nshape = "x[B, D] -> out[B, D]"\n'
DEEP = {
    "a residual stack": "for _ in range(depth):\n  x = x + linear(relu(x), 4)",
    "a block and a shared input": """
        def block(x, side):
            x * linear(side, 4)
        side = tanh()
        h = x
        for _ in range(depth):
            h = block(h, side, name="block")
    """,
    "another first width": "for _ in range(depth):\n  linear(8, init=normal(), trainable=False)",
    "growing widths": "for n in range(depth):\n  linear(8 + 2 * n)\n  relu()",
    "every third layer apart": "for n in range(depth):\n  linear(4) if n % 3 else tanh()",
    "widths that alternate": "for n in range(depth):\n  linear([4, 8][n % 2])",
    "nested loops": "for _ in range(depth):\n  for _ in range(depth):\n    linear(4, name='fc')",
    "ties to one layer": """
        linear(4, name="first")
        for _ in range(depth):
            linear(4, tie={"weight": "first.weight"})
    """,
    "skip connections": """
        kept = []
        for _ in range(depth):
            kept = kept + [linear(4)]
            relu()
        h = tanh()
        for skip in reversed(kept):
            h = linear(h + skip, 4)
    """,
}


def classes(source):
    return [node.name for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]


@pytest.mark.parametrize("name", DEEP)
def test_the_text_does_not_grow_with_depth(name, source_of):
    text = f"depth = 1\n{inspect.cleandoc(DEEP[name]) if DEEP[name][0].isspace() else DEEP[name]}"
    few, many = [source_of(text, shape="x[B, 4]", constants={"depth": n}) for n in (12, 48)]
    assert re.sub(r"\d+", "9", few) == re.sub(r"\d+", "9", many)


def test_blocks_that_differ_in_their_sizes_are_one_class(source_of):
    source = source_of(opspec.zoo("resnet50"))
    own = [name for name in classes(source) if name not in ("Add", "GlobalAvgPool")]
    assert own == ["ConvNorm", "Bottleneck", "Bottleneck2", "Stage", "Model"]
    assert "self.classifier = nn.Linear(2048, 1000)" in source and "# [B, 2048]" in source
    assert "channels, size, stride=stride, padding=padding, bias=False" in source


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_parameters_of_torchs_layers_are_as_listed(name):
    owner, _, own = name.partition(".")
    if owner == "nn":
        parameters = inspect.signature(getattr(nn, own)).parameters.values()
        actual = [p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in parameters]
    else:  # a function that is written in C++
        actual = [
            f"{p.name}={p.default_value!r}" if p.has_default_value() else p.name
            for p in getattr(torch.ops.aten, own).default._schema.arguments
        ]
    assert [text.replace('"', "'") for text in SIGNATURES[name]] == actual[: len(SIGNATURES[name])]


def test_variables_keep_their_names(source_of):
    assert "h, gating = self.norm1(x, cond)" in source_of(opspec.zoo("dit_small"))


@pytest.mark.parametrize("name", zoo_names())
def test_full_sized_networks_have_the_plans_weights(name, tmp_path):
    plan = opspec.resolve(opspec.zoo(name))
    opspec.export_python(plan, tmp_path / "net.py")
    with torch.device("meta"):
        state = runpy.run_path(str(tmp_path / "net.py"))["Model"]().state_dict()
    shapes = {key: tuple(tensor.shape) for key, tensor in state.items()}
    assert shapes == {key: weight.shape for key, weight in plan.weights.items()}


def test_exporting_a_network_imports_no_torch(tmp_path):
    work = "assert main(['export', 'llama3_8b', '-o', 'net.py']) == 0"
    code = f"import sys\nfrom opspec.cli import main\n{work}\nassert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    assert "Model" in classes((tmp_path / "net.py").read_text())


def test_a_built_model_shows_the_source_that_is_exported(language_model, tmp_path):
    opspec.export_python(language_model, tmp_path / "net.py")
    exported = (tmp_path / "net.py").read_text()
    for layer in (language_model["block0"], language_model["block0.attn"]):
        assert inspect.getsource(layer.forward) in exported
        assert inspect.getsource(type(layer)).partition("\n")[2] in exported
    assert "self.q_proj(x)" in inspect.getsource(language_model["block0.attn"].forward)
    assert "self.head(x)" in inspect.getsource(language_model.forward)
    assert "self.head.weight = self.tokens.weight" in inspect.getsource(type(language_model))
    assert "self.tokens(ids)" in inspect.getsource(language_model[:2].forward)


def test_a_build_runs_the_constructors_that_it_shows(language_model):
    called = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        model = language_model.plan.build()
    finally:
        sys.setprofile(None)
    layers = model, model["block1"], model["block1.attn"]
    assert {type(layer).__init__.__code__ for layer in layers} <= called


def test_a_layer_is_cast_before_the_one_after_next_is_drawn(monkeypatch):
    made, wide, draw = [], [], nn.Linear.reset_parameters

    def watched(layer):
        wide.append(sum(old.weight.dtype is torch.float32 for old in made))
        made.append(layer)
        draw(layer)

    monkeypatch.setattr(nn.Linear, "reset_parameters", watched)
    opspec.network("x[B, 4] -> out\nfor _ in range(9):\n  linear(4)", dtype="bfloat16")
    assert len(made) == 9 and max(wide) == 1


def test_the_source_of_models_that_are_gone_is_let_go():
    name = type(opspec.network("x[B, 4] -> out\nlinear(123)")).__module__
    assert name in sys.modules
    generated.loaded.cache_clear()
    gc.collect()
    opspec.network("x[B, 4] -> out\nlinear(124)")
    assert name not in sys.modules


def test_errors_lead_to_a_helper_files_line(registry_of, tmp_path, fails):
    table = '[weights]\n[torch]\nhelpers = ["from .own import bad"]\n'
    specs = {"late": 'forward = "bad(x, True)"', "early": 'setup = "bad(D, True)"\nforward = "x"'}
    registry = registry_of(**{name: HEAD + table + text for name, text in specs.items()})
    file = registry.folders[0] / "own.py"
    file.write_text("def bad(x, on):\n    if not on:\n        return x\n    return x.wrong\n")
    with pytest.raises(AttributeError) as caught:
        opspec.network("x[B, 3] -> out\nlate()", registry=registry)(torch.ones(1, 3))
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(caught.tb)]
    assert places[-2:] == [(str(registry.path("late")), 8), (str(file), 4)]
    message = fails("E_SPEC", opspec.network, "x[B, 3] -> out\nearly()\nrelu()", registry=registry)
    assert "own.py:4" in message and "cannot build early" in message


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('module = "nn.Linear(D, D)"\nafter_init = "self.wrong"', "broken.toml:8"),
        ('module = "nn.Linear(D, D)"\nbuffers.b = "torch.ones(-D)"', "broken.toml:8"),
        ('module = "torch.ones(D)"', "must give an nn.Module"),
    ],
)
def test_a_failed_build_blames_the_right_op(registry_of, fails, table, words):
    registry = registry_of(broken=f'{HEAD}weights.weight = "[D, D]"\n[torch]\n{table}')
    text = "x[B, 3] -> out\nlinear(3)\nbroken(init=0)\nlinear(3)"
    message = fails("E_SPEC", opspec.network, text, registry=registry)
    assert words in message and "cannot build broken" in message


def test_layers_of_one_class_are_told_apart_by_their_values(tmp_path, fails):
    model = opspec.network("x[B, 3] -> out\nscale(2.0)\nscale(3.0)")
    assert type(model[0]) is type(model[1])
    model[0] = opspec.network("x[B, 3] -> out\nscale(2.0)")[0]
    opspec.export_python(model, tmp_path / "net.py")
    model[0] = model[1]
    assert "`n0`" in fails("E_ARGUMENT", opspec.export_python, model, tmp_path / "net.py")


def test_what_cannot_be_exported_is_refused_and_nothing_is_written(classifier, tmp_path, fails):
    file, plan = tmp_path / "net.py", classifier.plan
    classifier["head"] = nn.Linear(4, 2)
    assert "`head`" in fails("E_ARGUMENT", opspec.export_python, classifier, file)
    assert "Linear" in fails("E_ARGUMENT", opspec.export_python, nn.Linear(1, 1), file)
    assert ".py" in fails("E_ARGUMENT", opspec.export_python, plan, tmp_path / "net.opnet")
    fails("E_ARGUMENT", opspec.export_python, plan, tmp_path / "missing" / "net.py")
    fails("E_ARGUMENT", opspec.export_python, plan, None)
    assert list(tmp_path.iterdir()) == []


def test_a_cast_model_is_exported_in_its_dtype_and_the_file_follows_casts(tmp_path):
    model = opspec.network("x[B, 1]:int64 -> out\nsinusoidal_embed(8)\nlinear(3)").double()
    opspec.export_python(model, tmp_path / "net.py")
    other, x = runpy.run_path(str(tmp_path / "net.py"))["Model"](), torch.tensor([[3]])
    other.load_state_dict(model.state_dict())
    assert_close(other(x), model(x), rtol=0, atol=0)
    assert_close(other.bfloat16()(x), model.bfloat16()(x), rtol=0, atol=0)


def test_the_file_compiles_and_traces(language_model, ids, tmp_path):
    opspec.export_python(language_model, tmp_path / "exported_net.py")
    names = {}
    exec((tmp_path / "exported_net.py").read_text(), names)
    model = names["Model"]()
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(ids), model(ids))
    assert_close(torch.fx.symbolic_trace(model)(ids), model(ids))


def test_the_command_says_how_to_carry_saved_weights(
    language_model, ids, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    opspec.save(language_model, "lm.safetensors")
    assert main(["export", "lm.safetensors", "-o", "net.py"]) == 0
    exec(capsys.readouterr().out.splitlines()[-1], {"torch": torch, "opspec": opspec})
    model = runpy.run_path("net.py")["Model"]()
    model.load_state_dict(torch.load("net.pt"))
    assert torch.equal(model(ids), language_model(ids))
    assert main(["export", "gpt2", "--weights", "lm.safetensors", "-o", "other.py"]) == 1
    assert not (tmp_path / "other.py").exists()


def test_the_command_never_replaces_what_it_reads(registry_of, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    registry_of(own=HEAD + '[torch]\nhelpers = ["from .code import f"]\nforward = "f(x)"')
    files = {"my ops/code.py": "def f(x):\n    return x\n", "a.py": "x[B, 3] -> out\nown()\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name, text in files.items():
        assert main(["export", "a.py", "--specs", "my ops", "-o", name]) == 1
        assert "would replace" in "".join(capsys.readouterr())
        assert (tmp_path / name).read_text() == text
