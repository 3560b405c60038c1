"""Blocks, constants and whole networks from other files."""

import pickle
import shutil

import pytest
import torch

import opspec

HEAD = "x[B, 8] -> out\n"
PARTS = """\
width = 6
def stem(x, n=width):
    linear(n)
    act()
act = relu
"""
MLP = """\
x[B, 5] -> out[B, classes]
classes = 3
hidden = [4, 4]
for n in hidden:
    linear(n)
linear(name="head")
"""


@pytest.fixture
def files(tmp_path):
    """Writes files by their keys, and gives the path of `main`."""

    def write(**texts):
        for key, text in texts.items():
            path = tmp_path / "project" / f"{key.replace('__', '/')}.opnet"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return tmp_path / "project" / "main.opnet"

    return write


def shapes(path, **options):
    weights = opspec.resolve(path, **options).weights
    return {key: weight.shape for key, weight in weights.items() if key.endswith("weight")}


def test_a_block_sees_the_names_of_its_own_file(files):
    main = "from parts import stem as first, width as w\nwidth = 2\nfirst()\nlinear(w + width)"
    assert shapes(files(main=HEAD + main, parts=PARTS)) == {
        "n0.n0.weight": (6, 8),
        "n1.weight": (8, 6),
    }


def test_a_file_imports_from_its_own_folder(files):
    path = files(
        main=HEAD + "from layers.both import twice\ntwice()",
        layers__both="from parts import stem\ndef twice(x):\n    stem()\n    stem(2)",
        layers__parts=PARTS,
        parts="def stem(x):\n    linear(99)",
    )
    assert list(shapes(path).values()) == [(6, 8), (2, 6)]
    assert set(opspec.resolve(path).imports) == {"layers/both", "layers/parts"}


@pytest.mark.parametrize(
    "line", ["import mlp", "from . import mlp", "from mlp import mlp", "from nets import mlp"]
)
def test_a_whole_network_is_a_block(line, files):
    path = files(
        main=f"{HEAD}{line}\nmlp(classes=7, hidden=[2])\nlinear(1)", mlp=MLP, nets__mlp=MLP
    )
    assert shapes(path) == {"n0.n0.weight": (2, 8), "n0.head.weight": (7, 2), "n1.weight": (1, 7)}


def test_its_contract_settles_an_open_input_and_holds_its_outputs(files, refused):
    assert shapes(files(main=HEAD + "import mlp\nlinear()\nmlp()", mlp=MLP))["n0.weight"] == (5, 8)
    error = refused(files(main="x[B, 8] -> out[B, 9]\nimport mlp\nmlp()"))
    assert error.code == "E_CONSTRAINT" and "mlp.opnet" in str(error)


def test_the_blocks_of_a_network_come_without_its_calls(files):
    path = files(main=HEAD + "from zoo.resnet50 import width\nfrom mlp import classes\n", mlp=MLP)
    path.write_text(path.read_text() + "linear(width + classes)")
    assert shapes(path) == {"n0.weight": (67, 8)}


def test_a_zoo_network_gives_what_it_gives_alone():
    constants = {"width": 4, "levels": 2}
    alone = opspec.network(opspec.zoo("unet"), constants=constants).eval()
    text = 'x[B, 3, H, W] -> out\nfrom zoo import unet\nunet(width=4, levels=2, name="net")'
    model = opspec.network(text).eval()
    model.net.load_state_dict(alone.state_dict())
    x = torch.randn(2, 3, 11, 14)
    torch.testing.assert_close(model(x), alone(x))


def test_one_output_of_several_may_be_left():
    text = """ids[B, T]:int64, kinds[B, T]:int64, keep[B, T]:bool -> out
from zoo import bert_base
hidden, pooled = bert_base(ids, kinds, mask=keep)
linear(hidden, 3)"""
    assert opspec.resolve(text).output_shapes == {"out": ("B", "T", 3)}


def test_the_zoo_keeps_the_built_in_ops(files, registry_of):
    spec = 'version = 1\ncategory = "mine"\nsummary = "An op."\nshape = "x[...] -> out[...]"\n'
    registry = registry_of(relu=spec + 'torch.forward = "x * 2"')
    main = (
        "x[B, 3, 8, 8] -> out\nfrom zoo import unet\nfrom parts import stem\nunet(width=2)\nstem()"
    )
    plan = opspec.resolve(files(main=main, parts=PARTS), registry=registry)
    for each in (plan, opspec.plan_from_json(plan.to_json(), registry=registry)):
        kinds = {(n.path[:2], n.instance.op.is_builtin) for n in each.walk() if n.op == "relu"}
        assert kinds == {("n0", True), ("n1", False)}


def test_what_is_stored_carries_its_texts(files, tmp_path):
    path = files(
        main=HEAD + "from parts import stem\nimport mlp\nstem()\nmlp()", parts=PARTS, mlp=MLP
    )
    model = opspec.network(path)
    opspec.save(model, saved := tmp_path / "model.safetensors")
    shutil.rmtree(path.parent)
    x = torch.randn(2, 8)
    for copy in (opspec.load(saved), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(copy(x), model(x))
    assert model.plan.at(B=2).output_shapes == {"out": (2, 3)}
    assert model.plan.explain()


def test_a_stored_plan_reads_no_file(files, monkeypatch):
    path = files(main=HEAD + "from parts import stem\nstem()", parts=PARTS)
    monkeypatch.chdir(path.parent)
    text = opspec.resolve(path).to_json().replace('"parts":', '"other":')
    with pytest.raises(opspec.Error, match="has no text of parts"):
        opspec.plan_from_json(text)


@pytest.mark.parametrize(
    ("parts", "line"),
    [
        ("\n\ndef stem(x):\n    linear(4,, 2)", 4),
        ("\ndef stem(x):\n    liner(4)", 3),
        ("def stem(x):\n    group_norm(3)", 2),
        ("n = 1 // 0\ndef stem(x):\n    linear(n)", 1),
    ],
)
def test_a_diagnostic_names_the_right_file(parts, line, files, refused):
    path = files(main=HEAD + "from parts import stem\nstem()", parts=parts)
    (found,) = refused(path).diagnostics
    assert (found.span.file, found.line) == (str(path.with_name("parts.opnet")), line)


@pytest.mark.parametrize(
    ("main", "words"),
    [
        ("from a import f\nf()", "a.opnet -> b.opnet -> a.opnet"),
        ("import main\nmain()", "main.opnet -> main.opnet"),
        ("import loop\nloop()", "loop.opnet -> loop.opnet"),
        ("from prts import stem\nstem()", "parts"),
        ("from parts import stm\nstm()", "defines no `stm`"),
        ("from zoo import unit\nunit()", "the zoo has no network `unit`"),
        ("from ..parts import stem\nstem()", "only this file's folder"),
        ("from parts import *\nrelu()", "no `*`"),
        ("import parts\nparts()", "no contract line"),
        ("import torch\nrelu()", "no Python"),
        ("if True:\n    from parts import stem\nstem()", "outside any block"),
        ("import mlp\nmlp(clases=2)", "no constant `clases`"),
        ("import mlp\nmlp(classes='many')", "`classes` is a number"),
        ("import mlp\nmlp(7)", "needs a tensor for `x`"),
        ("from own import gated\ngated()", "network in another file"),
        ("from own import keep\nrelu()\nout = keep", "network in another file"),
    ],
)
def test_a_bad_import_gives_one_diagnostic(main, words, files, refused):
    own = "x[B, 8], keep[B, 8] -> out\ndef gated(x):\n    return x * keep\ngated()"
    texts = {"a": "from b import f", "b": "from a import f", "loop": HEAD + "import loop\nloop()"}
    error = refused(files(main=HEAD + main, parts=PARTS, mlp=MLP, own=own, **texts))
    assert len(error.diagnostics) == 1 and words in str(error)


def test_text_has_no_folder(files, refused, monkeypatch):
    monkeypatch.chdir(files(parts=PARTS).parent)
    assert "only text" in str(refused(HEAD + "from parts import stem\nstem()"))


def test_a_link_does_not_lead_out_of_the_folder(files, refused, tmp_path):
    path = files(main=HEAD + "from parts import stem\nstem()")
    (tmp_path / "secret").write_text("a secret +", encoding="utf-8")
    path.with_name("parts.opnet").symlink_to(tmp_path / "secret")
    assert "a link out of" in str(error := refused(path)) and "a secret" not in str(error)


def test_imports_count_against_the_limits(files, refused):
    doubling = {f"f{n}": f"{HEAD}import f{n + 1}\nf{n + 1}()\nf{n + 1}()" for n in range(30)}
    path = files(main=HEAD + "import f0\nf0()", f30=HEAD + "relu()", **doubling)
    assert refused(path).code == "E_LIMIT"
