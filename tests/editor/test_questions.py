"""Hovers, completion, signature help and definitions. A `|` is the cursor."""

from pathlib import Path

import pytest

import opspec
from opspec.editor.completion import completions
from opspec.editor.definitions import definition
from opspec.editor.hover import hover
from opspec.editor.pages import op_page, prose
from opspec.editor.signatures import signature_help

HEAD = """\
x[B, T, 8], memory[B, S, 8] -> out
from parts import head, width as w
from zoo import unet
from zoo.unet import double_conv
import whole
depth = 1 + 2
def wider(n, step=8):
    return n + step
# Two layers.
def mlp(x, size, act=gelu):
    act(linear(size))
    linear(8)
h = cross_attention(x, memory, 2)
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "layers").mkdir()
    (tmp_path / "layers" / "inner.opnet").write_text(
        "\n\ndef head(x, classes):\n    linear(classes)"
    )
    (tmp_path / "parts.opnet").write_text("from layers.inner import head\nwidth = 32\n")
    whole = "# A whole one.\nx[B, T, 8] -> out\nk = 4  # the width\ny = linear(k)\nrelu(y)\n"
    (tmp_path / "whole.opnet").write_text(whole)


@pytest.mark.parametrize(
    ("line", "active"),
    [
        ("linear(|", "out_features=?"),
        ("linear(h|", "x[*L, D]"),
        ("linear(h, |", "out_features=?"),
        ("linear(relu(h), 4|)", "out_features=?"),
        ("linear(h.shape[2]|", "out_features=?"),
        ("linear(wider(depth)|", "out_features=?"),
        ("linear(4, bias=|", "bias=True"),
        ("linear(4, bias=False, |", None),
        ('linear(4, name="a, (b|', "name"),
        ("linear(  # a comment, (\n    h,\n    |", "out_features=?"),
        ("conv(4, (3, |", "kernel_size"),
        ("relu(\nlinear(h, |", "out_features=?"),
        ("reshape(2, 3, |", "*shape"),
        ("concat(h, x, h|", "*x"),
        ("cross_attention(h, |", "context"),
        ("mlp(|", "size"),
        ("mlp(h, 4, |", "act=gelu"),
        ("linear(wider(|", "n"),
        ("head(|", "classes"),
        ("whole(k=|", "k=4"),
        ("linear(init=normal(0, |", "std=1.0"),
    ],
)
def test_signature_help_knows_the_parameter(at, line, active):
    found = signature_help(*at(HEAD + line))
    if active is None:
        assert found.active is None
    else:
        start, stop, _ = found.parameters[found.active]
        assert found.label[start:stop].startswith(active)


@pytest.mark.parametrize("line", ["linear(4)|", "nothing(|", "# linear(|", "def mlp(|", "relu(\n|"])
def test_no_signature_outside_a_call(at, line):
    assert signature_help(*at(HEAD + line)) is None


@pytest.mark.parametrize(
    ("line", "has", "lacks"),
    [
        ("li|", "linear mlp h w depth for", "size bias="),
        ("linear(4, |", "bias= name= in_features= h", "for stride="),
        ("linear(bias=False, |, name='a')", "in_features=", "bias= name="),
        ("linear(bi|=False)", "bias", "bias="),
        ("attention(2, |", "mask=", "x="),
        ("mlp(4, |", "act= tie=", "bias="),
        ("whole(|", "k=", "y="),
        ('conv(4, 3, padding="|', "same valid", "linear"),
        ('conv(4, 3, padding="sa|")', "same", "linear"),
        ("conv(4, 3, padding=|", '"same" depth', "stride="),
        ("linear(init=|", "zeros kaiming_normal", "bias="),
        ("def more(y, count):\n    linear(|", "y count depth", "size"),
        ("def more(y, count):\n    relu()\n    |", "y count", "size"),
        ("def more(y, count):\n    relu()\n|", "more", "count"),
        ("from |", "zoo parts layers whole", "net linear"),
        ("from layers.|", "inner", "zoo"),
        ("from zoo import res|", "resnet50 unet", "linear"),
        ("from parts import head, |", "width", "linear"),
        ("from zoo.unet import |", "double_conv unet", "h"),
        ("for i in |", "range depth", "for"),
    ],
)
def test_completion_offers_what_fits(at, line, has, lacks):
    labels = {each.label for each in completions(*at(HEAD + line))}
    assert set(has.split()) - labels == set()
    assert set(lacks.split()) & labels == set()


@pytest.mark.parametrize("line", ["# li|", "def m|", "linear(1|", "h.|", 'linear(name="|', "for |"])
def test_nothing_is_offered_where_a_name_is_free(at, line):
    assert completions(*at(HEAD + line)) == []


def test_a_contract_completes_dtypes(at):
    found = completions(*at("ids[B, T]:in| -> out"))
    assert ("int64", 11) in [(each.label, each.column) for each in found]
    assert "linear" not in [each.label for each in found]


@pytest.mark.parametrize(
    ("line", "file", "text"),
    [
        ("m|lp(4)", "net.opnet", "mlp(x, size"),
        ("residual(m|lp)", "net.opnet", "mlp(x, size"),
        ("mlp(si|ze=4)", "net.opnet", "size, act"),
        ("h = relu(h|)", "net.opnet", "h = cross"),
        ("h = relu(h)\ngelu(|h)", "net.opnet", "h = relu"),
        ("relu(mem|ory)", "net.opnet", "memory[B"),
        ("arange(|S)", "net.opnet", "S, 8]"),
        ("a = [d|epth for depth in [1]]", "net.opnet", "depth in [1]"),
        ("a = [depth for depth in [1]]\nlinear(d|epth)", "net.opnet", "depth = 1"),
        ("def more(h):\n    relu(|h)", "net.opnet", "h):"),
        ("h|ead(3)", "inner.opnet", "head(x, classes)"),
        ("linear(|w)", "parts.opnet", "width = 32"),
        ("whole(|k=3)", "whole.opnet", "k = 4"),
        ("w|hole()", "whole.opnet", ""),
        ("u|net()", "unet.opnet", ""),
        ("d|ouble_conv(4)", "unet.opnet", "double_conv("),
        ("from lay|ers.inner import head", "inner.opnet", ""),
        ("from parts import h|ead", "inner.opnet", "head("),
        ("relu = relu()\nre|lu()", "relu.toml", ""),
        ("linear(4, b|ias=False", "linear.toml", "bias = { type"),
    ],
)
def test_a_name_leads_to_its_definition(at, line, file, text):
    span = definition(*at(HEAD + line))
    assert Path(span.file).name == file
    assert span.text[span.column - 1 :].startswith(text)


def test_files_that_import_each_other_end_the_search(at, tmp_path):
    (tmp_path / "a.opnet").write_text("from b import f")
    (tmp_path / "b.opnet").write_text("from a import f")
    assert definition(*at("x[B, 2] -> out\nfrom a import f\n|f()")).text.endswith("import f")


def test_a_hover_has_the_cost_that_the_plan_has_and_the_page(at):
    text = "x[B, 8] -> out[B, 3]\nlinear(5)\nli|near()"
    markdown = hover(*at(text)).markdown
    assert "[B, 5]:float32 -> [B, 3]:float32" in markdown
    assert "Inferred: `out_features=3`" in markdown
    assert "Parameters: 18. Multiply-adds: 15 for a batch of 1." in markdown
    assert opspec.Registry()["linear"].spec.summary in markdown


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("for _ in range(depth):\n    m|lp(4)", "Parameters: 228. Multiply-adds: `192 * T`"),
        ("m|lp(4)", "# Two layers.\ndef mlp(x, size, act=gelu):"),
        ("linear(8, name='a')\nli|near(tie='a')", "Parameters: 0."),
        ("linear(8, name='a')\nli|near(8, tie={'weight': 'a.weight'})", "Parameters: 8."),
        ("li|near(2) + 1", "Parameters: 18."),
        ("linear(2) |+ 1", "**shift**"),
        ("linear(d|epth)", "depth = 3"),
        ("h = linear(h, 5)\nlinear(|h, 2)", "h: [B, T, 5]:float32"),
        ("|h = linear(h, 5)", "h: [B, T, 5]:float32"),
        ("h = linear(|h, 5)", "h: [B, T, 8]:float32"),
        ("linear(2, bi|as=False)", "Add a learned offset."),
        ("w|hole()", "# A whole one.\nx[B, T, 8] -> out"),
        ("lin|ear(", "learned matrix"),
        ("li|near(2)\nrelu(", "Parameters: 18."),
        ("def bad(x):\n    linear(2)\n    linear(-1)\nb|ad()", "once the network has no mistake"),
    ],
)
def test_what_a_hover_says(at, lines, said):
    assert said in hover(*at(HEAD + lines)).markdown


@pytest.mark.parametrize("line", ["# lin|ear", 'relu(name="lin|ear")', "noth|ing()", "|"])
def test_no_hover_where_nothing_is_named(at, line):
    assert hover(*at(HEAD + line)) is None


def test_a_spec_s_plain_text_stays_text():
    assert prose("<b> *a* [x](y) `a * b`") == r"\<b\> \*a\* \[x\](y) `a * b`"


@pytest.mark.slow
def test_every_op_has_a_page_and_a_signature(at):
    registry = opspec.Registry()
    for name in registry:
        assert "&#" not in op_page(name, registry)
        assert signature_help(*at(f"x[B] -> out\n{name}(|", registry)).label.startswith(name)


@pytest.mark.slow
def test_every_question_has_an_answer_while_a_network_is_typed(at):
    text, registry = (
        HEAD + opspec.zoo("siamese").read_text().partition("\n\n")[2],
        opspec.Registry(),
    )
    for cut in range(0, len(text), 2):
        for typed in (f"{text[:cut]}|", f"{text[:cut]}|{text[cut + 3 :]}"):
            document, (line, column) = at(typed, registry)
            assert all(each.column <= column for each in completions(document, (line, column)))
            found = hover(document, (line, column))
            assert found is None or found.span.start <= (line, column) <= found.span.end
            signature_help(document, (line, column))
            definition(document, (line, column))
