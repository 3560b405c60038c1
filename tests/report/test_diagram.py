import itertools
import re
import sys
from xml.etree import ElementTree

import pytest

import opspec
from opspec.api import zoo_names
from opspec.report import diagram
from opspec.report.outline import Outline

BRANCHING = """
x[B, 4], y[B, 4] -> out, side
def residual(x):
    return x + linear(4, name="inner")
for _ in range(3):
    residual(name="step")
left, right = chunk(2, name="halves")
out = concat(left, y, name="join")
side = relu(right)
"""


def drawn(text):
    """Each box's kind, texts and rectangle, read back from the SVG."""
    root = ElementTree.fromstring(text)
    for group in root.findall("{*}g"):
        x, y, width, height = (float(group[0].get(key)) for key in ("x", "y", "width", "height"))
        texts = [item.text for item in group.findall("{*}text")]
        yield group.get("class"), texts, (x, y, x + width, y + height)


def arrows(text):
    """A Mermaid chart's arrows, between the first lines of the labels."""
    labels = dict(re.findall(r'(b\d+)[(\[]+"([^"<]*)', text))
    return sorted((labels[a], labels[b]) for a, b in re.findall(r"(b\d+) --> (b\d+)", text))


def test_arrows_follow_the_tensors():
    run, halves = "step0..step2: residual \N{MULTIPLICATION SIGN}3", "halves: chunk"
    ends = [(halves, "join: concat"), (halves, "relu"), ("y", "join: concat")]
    ends += [("join: concat", "out"), ("relu", "side")]
    plan = opspec.resolve(BRANCHING)
    assert arrows(diagram.mermaid(plan, 1)) == sorted([("x", run), (run, halves), *ends])
    inside = [(" ", "inner: linear"), (" ", "add"), ("inner: linear", "add")]
    assert arrows(diagram.mermaid(plan, 2)) == sorted([("x", " "), *inside, ("add", halves), *ends])
    assert diagram.mermaid(plan, 2, fold=False).count("subgraph") == 3


def test_a_composite_opens_with_each_input_in_its_place():
    network = "x[B, T, 8], keep[B, T]:bool -> out\ntransformer_block(x, 2, mask=keep)"
    found = arrows(diagram.mermaid(opspec.resolve(network), 2))
    assert [target for source, target in found if source == "keep"] == ["attn: attention"]


@pytest.mark.parametrize("name", zoo_names())
def test_boxes_are_in_view_and_apart(name):
    plan = opspec.resolve(opspec.zoo(name))
    depth = 1 if name == "sd_unet" else 3  # opened, its long arrows are past the limit
    text = diagram.svg(plan, depth=depth)
    root = ElementTree.fromstring(text)
    width, height = float(root.get("width")), float(root.get("height"))
    assert len(root.findall("{*}path")) == len(Outline(plan, depth, True).arrows)
    for _, _, (left, top, right, bottom) in drawn(text):
        assert -1 < left < right < width and -1 < top < bottom < height
    boxes = [rectangle for kind, _, rectangle in drawn(text) if kind != "frame"]
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_a_frame_holds_its_parts():
    found = {texts[0]: box for _, texts, box in drawn(diagram.svg(opspec.resolve(BRANCHING)))}
    frame = found["step0..step2: residual \N{MULTIPLICATION SIGN}3"]
    within = [
        t for t, b in found.items() if frame[1] < b[1] < frame[3] and frame[0] < b[0] < frame[2]
    ]
    assert within == ["inner: linear", "add"]


def test_labels_stay_text(monkeypatch):
    label = '<script>"&]x`'
    monkeypatch.setattr("opspec.report.outline._title", lambda run: label)
    plan = opspec.resolve("x[B, 2] -> out\nrelu()")
    assert [texts[0] for _, texts, _ in drawn(diagram.svg(plan))] == ["x", label, "out"]
    assert '["#60;script#62;#34;#38;]x#96;<br>' in diagram.mermaid(plan)


def test_a_drawing_too_large_to_read_is_refused():
    plan = opspec.resolve("x[B, 2] -> out\nfor _ in range(1200): relu()")
    assert len(list(drawn(diagram.svg(plan)))) == 3
    with pytest.raises(opspec.Error, match=r"E_LIMIT.*1,202 boxes"):
        diagram.svg(plan, fold=False)


def test_a_drawing_too_tangled_to_lay_out_is_refused():
    dense = "x[B, 4] -> out\nhs = [x]\nfor _ in range(60): hs = hs + [linear(concat(x, *hs), 4)]"
    with pytest.raises(opspec.Error, match=r"E_LIMIT.*arrows"):
        diagram.svg(opspec.resolve(dense))


def test_blocks_stay_closed_where_they_would_not_fit_unless_a_depth_is_asked_for():
    plan = opspec.resolve(opspec.zoo("sd_unet"))
    assert diagram.svg(plan) == diagram.svg(plan, depth=1)
    with pytest.raises(opspec.Error, match="E_LIMIT"):
        diagram.svg(plan, depth=2)


def test_a_graphviz_that_cannot_load_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(opspec.Error, match="cannot load Graphviz"):
        diagram.svg(opspec.resolve("x[B, 2] -> out\nrelu()"))
