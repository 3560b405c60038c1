"""Each kind of edit that a diagnostic proposes, applied as an editor would."""

import pickle

import pytest

import opspec
from opspec.base import resources
from opspec.explain import analysis

IMAGE = "x[B, 3, 8, 8] -> out\n"
CLASSIFIER = "x[B, 3, 8, 8] -> out[B, 10]\n"


def _fixed(text, **options):
    (diagnostic, *_) = opspec.analyze(text, **options).diagnostics
    (fix,) = diagnostic.fixes
    lines = text.split("\n")
    for edit in sorted(fix.edits, key=lambda edit: edit.span.start, reverse=True):
        (first, start), (last, stop) = edit.span.start, edit.span.end
        new = lines[first - 1][: start - 1] + edit.replacement + lines[last - 1][stop - 1 :]
        lines[first - 1 : last] = [new]
    opspec.resolve("\n".join(lines), **options)
    return "\n".join(lines), fix.help


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("é = 4; liner(é)", "é = 4; linear(é)"),
        ("liner(4, bais=False)", "linear(4, bias=False)"),
        ("nn.ReLU()", "relu()"),
        ("conv(\n    8, 3, padding=same\n)", 'conv(\n    8, 3, padding="same"\n)'),
        ('p = "smae"\nconv(8, 3, padding=p)', 'p = "same"\nconv(8, 3, padding=p)'),
        ('conv(8, policy="dwn2")', 'conv(8, policy="down2")'),
        ('linear(4, init={"wieght": 0})', 'linear(4, init={"weight": 0})'),
        ("linear(4, init=normal(sdt=1))", "linear(4, init=normal(std=1))"),
        ("for _ in rnage(2):\n    relu()", "for _ in range(2):\n    relu()"),
        ('def f(x):\n    relu()\nf(nmae="a")', 'def f(x):\n    relu()\nf(name="a")'),
        ("def f(x):\n    relu()\nf", "def f(x):\n    relu()\nf()"),
        ("x + linear(-1)", "x + linear(None)"),
        # The nearer name has another width.
        (
            "skip_a = linear(2)\nskip_b1 = linear(8)\nx + skip_",
            "skip_a = linear(2)\nskip_b1 = linear(8)\nx + skip_b1",
        ),
    ],
)
def test_a_spelling_is_mended(wrong, right):
    assert _fixed(IMAGE + wrong)[0] == IMAGE + right


@pytest.mark.parametrize("line", ["mim()", "lem()", "rnage()", "conv(8, 3, strid=-2)", "liner(0)"])
def test_a_spelling_that_would_fail_too_is_not_offered(refused, line):
    (diagnostic,) = refused(IMAGE + line).diagnostics
    assert not diagnostic.fixes
    assert diagnostic.helps and "did you mean" not in str(diagnostic.helps)


def test_a_method_keeps_its_tensor(refused):
    (diagnostic,) = refused(IMAGE + "h = relu()\nh + x.sigmoid()").diagnostics
    assert diagnostic.helps == ("pass `x` as the first argument of `sigmoid`",)


def test_a_missing_batch_is_shown_on_each_port_that_needs_it(refused):
    assert "`x[B, 8]` and `out[B, 4]`" in str(refused("x[8] -> out[4]\nflatten()\nlinear()"))
    opspec.resolve("x[B, 8] -> out[B, 4]\nflatten()\nlinear()")


def test_an_indented_text_under_a_given_contract_is_edited_in_place():
    text, _ = _fixed("\n    relu()\n    linear()\n", shape="x[B, 3, 8] -> out[B, 5]")
    assert text == "\n    relu()\n    flatten()\n    linear()\n"


@pytest.mark.parametrize("dtype", ["int46", "float32"])
def test_a_dtype_in_the_contract_is_mended(dtype):
    text, _ = _fixed(f"ids[B, T]:{dtype} -> out\nembedding(9, 4)")
    assert text.startswith("ids[B, T]:int64 ->")


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("linear(32)\nrelu()\nlinear()", "flatten()\nlinear(32)\nrelu()\nlinear()"),
        ("h = conv(8, 3)\nlinear(h)", "h = conv(8, 3)\nh = flatten(h)\nlinear(h)"),
        ("linear(conv(8, 3))", "linear(flatten(conv(8, 3)))"),
        ("relu(); linear()", "relu(); flatten(); linear()"),
        ("linear(10, in_features=192)", "flatten()\nlinear(10, in_features=192)"),
        ("for n in [8, 10]:\n    linear(n)", "flatten()\nfor n in [8, 10]:\n    linear(n)"),
        (
            "def f(x):\n    conv(4, 3)\n    linear()\nf()",
            "def f(x):\n    conv(4, 3)\n    flatten()\n    linear()\nf()",
        ),
    ],
)
def test_a_forgotten_flatten_is_named(wrong, right):
    text, help_text = _fixed(CLASSIFIER + wrong)
    assert text == CLASSIFIER + right
    assert "maps only the last axis" in help_text


def test_an_image_of_any_size_is_pooled_and_not_flattened():
    assert "global_avg_pool()" in _fixed("x[B, 3, H, W] -> out[B, 10]\nconv(8, 3)\nlinear()")[1]


@pytest.mark.parametrize(
    "text",
    [
        "x[B, 224, 224, 3] -> out\nconv(8, 5)",
        "x[B, H, W, 1] -> out\nbatch_norm()",
        "x[B, 224, 224, 3] -> out\npatch_embed(8, 16)",
        "x[B, 32, 32, 3] -> out\nconv(8, 3, padding=1)\nmax_pool(2)\nmax_pool(2)",
        "x[B, 32, 32, 3] -> out[B, 3, 32, 32]\nh = conv(3, 1)\nx + h",
        "x[B, 8, 32, 32, 3] -> out\nconv3d(8, 5)",
    ],
)
def test_channels_last_is_named(text):
    assert "channels last" in _fixed(text)[1]


@pytest.mark.parametrize(
    ("name", "side"), [("resnet50", "S"), ("vit_base", 224), ("convnext_tiny", 224)]
)
def test_channels_last_is_named_in_the_zoo(name, side):
    text = (resources.NETWORKS / f"{name}.opnet").read_text()
    assert "channels last" in _fixed(text, input_shape=("B", side, side, 3))[1]


def test_a_small_feature_map_is_not_taken_for_channels_last(refused):
    assert "channels last" not in str(refused("x[B, 64, 4, 4] -> out\nconv(8, 3, in_channels=4)"))


SPEC = """
version = 1
category = "core"
summary = "Double a vector."
shape = "v[B, D] -> out[B, D]"
repairs = [{{ when = "{}", cause = "and takes vectors", insert = "{}" }}]
[torch]
forward = "2 * v"
"""


def test_a_spec_offers_its_own_repair(registry_of):
    registry = registry_of(twice=SPEC.format("v[2] > 0", "mean(1)"))
    text, help_text = _fixed("x[B, 3, 4] -> out\ntwice(relu())", registry=registry)
    assert text.endswith("twice(mean(relu(), 1))")
    assert help_text.startswith("twice on line 2 is given [B, 3, 4], and takes vectors")
    assert not opspec.analyze("x[B] -> out\ntwice()", registry=registry).diagnostics[0].fixes


@pytest.mark.parametrize(
    ("when", "insert", "mention"), [("D > 2", "mean(1)", "reads `D`"), ("True", "mean", "one call")]
)
def test_a_wrong_repair_is_refused(registry_of, when, insert, mention):
    with pytest.raises(opspec.Error, match=mention):
        registry_of(twice=SPEC.format(when, insert))["twice"]


@pytest.mark.parametrize(
    "work", ["for _ in range(5000):\n    relu()", "for i in range(50000):\n    n = i + 1"]
)
def test_a_huge_network_is_checked_only_once_more(refused, monkeypatch, work):
    runs, unfold = [], analysis.unfold
    monkeypatch.setattr(analysis, "unfold", lambda *given: runs.append(1) or unfold(*given))
    error = refused(f"{IMAGE}{work}\n" + "rellu()\n" * 10)
    assert len(runs) == 2
    assert [len(diagnostic.fixes) for diagnostic in error.diagnostics] == [1] + [0] * 9


def test_fixes_survive_pickling(refused):
    error = refused(IMAGE + "rellu()")
    assert pickle.loads(pickle.dumps(error)).diagnostics == error.diagnostics
    with pytest.raises(opspec.Error) as caught:
        opspec.resolve("x[B, 4] -> out\nrelu()").at(b=1)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
