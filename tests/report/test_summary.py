import csv
import io
import json
import re
import weakref
from xml.etree import ElementTree

import markdown
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import opspec
from opspec.report.table import csv_table, html_table, markdown_table

MIXED = """
ids[B, T]:int64 -> out
def body(x):
    linear(10, name="wide", trainable={"bias": False})
    batch_norm(transpose(1, 2), name="norm")
    linear(transpose(1, 2), 6, name="narrow")
h = embedding(11, 6, name="table")
h = h + body(name="body")
transformer_block(2, name="block", trainable=False)
linear(11, bias=False, tie={"weight": "table.weight"}, name="head")
"""
SILENT = """
version = 1
category = "mine"
summary = "Declares neither its weights nor its cost."
shape = "x[B, D] -> out[B, D]"
torch.module = "nn.Linear(D, D)"
"""


def size(tensors):
    return sum(tensor.nbytes for tensor in tensors)


def test_vit_base_has_the_published_tree_and_footer():
    summary = opspec.resolve(opspec.zoo("vit_base")).summary()
    top = [(row.outputs["out"], row.parameters) for row in summary.rows if row.depth == 1]
    assert top == [
        (("B", 196, 768), 590_592),
        (("B", 197, 768), 152_064),
        *[(("B", 197, 768), 1_536 + 2_362_368 + 1_536 + 4_722_432)] * 12,
        (("B", 768), 0),
        (("B", 10), 1_536 + 590_592 + 7_690),
    ]
    parts = [r.parameters for r in summary.rows if r.path.startswith("block7.") and r.parameters]
    assert parts == [1_536, 2_362_368, 1_536, 4_722_432]
    lines = [" ".join(line.split()) for line in str(summary).splitlines()]
    assert {
        "Total parameters 86,396,938",
        "Trainable parameters 86,396,938",
        "Frozen parameters 0",
        "Multiply-adds 17,563,657,728",
        "Input bytes 602,112 588.0 KiB",
        "Parameter bytes 345,587,752 329.6 MiB",
    } <= set(lines)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_totals_are_those_of_the_built_model(dtype):
    plan = opspec.resolve(MIXED, dtype=dtype)
    totals, model = plan.summary(batch=3, T=5).totals, plan.build()
    ids = torch.zeros(3, 5, dtype=torch.int64)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(ids)
    assert 2 * totals.macs == counter.get_total_flops()
    assert totals.trainable == sum(p.numel() for p in model.parameters() if p.requires_grad)
    assert totals.frozen == sum(p.numel() for p in model.parameters() if not p.requires_grad)
    assert totals.buffers == sum(buffer.numel() for buffer in model.buffers())
    held = size(model.parameters()), size(model.buffers()), ids.nbytes
    assert (totals.parameter_bytes, totals.buffer_bytes, totals.input_bytes) == held
    assert totals.total_bytes == sum(held) + totals.activation_bytes


@pytest.mark.parametrize(
    "network",
    [
        "linear(50)\nrelu()\nlinear(3)",
        "a = linear(50)\nlinear(70)\nrelu()\nconcat(a, linear(2))",
        "h = linear(9)\nh + feed_forward(40)",
    ],
)
def test_memory_is_what_the_running_model_holds(network):
    plan = opspec.resolve(network, input_shape=("B", 7))
    model, x, outputs, sizes, alive = plan.build(), torch.ones(4, 7), [], [], []

    def record(module, inputs, output):
        outputs.append(weakref.ref(output))
        sizes.append(output.nbytes)
        alive.append(size(t for reference in outputs if (t := reference()) is not None))

    for module in model.modules():
        if not list(module.children()):
            module.register_forward_hook(record)
    with torch.no_grad():
        model(x)
    totals = plan.summary(batch=4).totals
    assert totals.activation_bytes == sum(sizes)
    assert totals.peak_bytes == max(alive) + x.nbytes + size(model.parameters())


def test_rows_add_up_and_say_what_is_tied_or_frozen():
    summary = opspec.resolve(MIXED).summary(1, T=5)
    assert sum(row.parameters for row in summary.rows) == summary.totals.parameters
    assert sum(row.macs for row in summary.rows) == summary.totals.macs
    lines = {line.split()[0]: line for line in str(summary).splitlines()}
    assert lines["head"].endswith("66 tied") and summary.rows[-1].parameters == 0
    assert lines["body"].endswith("10 frozen") and lines["block"].endswith("  frozen")


def test_open_sizes_give_formulas_that_agree_with_fixed_ones():
    plan = opspec.resolve(MIXED)
    formulas, numbers = plan.summary().totals, plan.summary(T=9).totals
    for name in ("macs", "input_bytes", "activation_bytes", "total_bytes"):
        assert eval(getattr(formulas, name), {"T": 9}) == getattr(numbers, name)
    assert formulas.peak_bytes is None and "--set T=" in str(plan.summary())
    assert re.search("Peak inference bytes +depends on T", str(plan.summary()))


def test_a_long_formula_stays_out_of_the_table():
    summary = opspec.resolve(opspec.zoo("resnet50")).summary()
    assert re.search("Multiply-adds +depends on H, W\n", str(summary))
    formula = json.loads(summary.to_json())["macs"]
    assert eval(formula, {"H": 224, "W": 224}) == 4_089_184_256


def test_an_unknown_cost_is_never_zero(registry_of):
    network = "x[B, 4] -> out\nlinear(3)\nsilent()"
    summary = opspec.resolve(network, registry=registry_of(silent=SILENT)).summary()
    assert [(row.parameters, row.macs) for row in summary.rows] == [(15, 12), (12, None)]
    assert json.loads(summary.to_json())["macs"] is None
    assert [row["macs"] for row in csv.DictReader(io.StringIO(summary.to_csv()))] == ["12", ""]
    for text in (str(summary), summary.to_markdown(), summary._repr_html_()):
        assert text.count("unknown") == 3 and "spec of silent" in text


def test_the_tree_is_drawn_to_the_depth_asked_for():
    text = """
        x[B, 2] -> out
        def inner(x):
            relu(name="c")
            relu(name="d")
        def outer(x):
            inner(name="a")
            inner(name="b")
        outer(name="top")
    """
    plan = opspec.resolve(text)
    tree = [line[:7].rstrip() for line in str(plan.summary(3)).splitlines()[4:11]]
    assert tree == ["top", "├─ a", "│  ├─ c", "│  └─ d", "└─ b", "   ├─ c", "   └─ d"]
    assert [len(plan.summary(depth).rows) for depth in (1, 2, 9)] == [1, 3, 7]


@pytest.mark.parametrize(
    ("network", "repeats"),
    [
        ("for _ in range(3): linear(4)", [3]),
        ("linear(4)\nlinear(4, bias=False)", [1, 1]),
        ("linear(4)\nlinear(4, trainable=False)", [1, 1]),
        ("linear(x, 4) + linear(x, 4)", [1, 1, 1]),
        ("a = linear(4)\nlinear(4)\na + linear(4)", [1, 2, 1]),
    ],
)
def test_only_equal_layers_in_a_chain_fold(network, repeats):
    summary = opspec.resolve(network, input_shape=("B", 4)).summary(fold=True)
    assert [row.repeats for row in summary.rows] == repeats
    assert sum(row.parameters * row.repeats for row in summary.rows) == summary.totals.parameters


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"depth": 0}, "E_ARGUMENT"),
        ({"depth": "2"}, "E_ARGUMENT"),
        ({"batch": True}, "E_ARGUMENT"),
        ({"batch": 2, "B": 3}, "E_ARGUMENT"),
        ({"t": 3}, "E_NAME"),
    ],
)
def test_bad_options_are_refused(options, code):
    with pytest.raises(opspec.Error) as caught:
        opspec.resolve(MIXED).summary(**options)
    assert caught.value.code == code


def cells(html):
    rows = ElementTree.fromstring(f"<div>{html}</div>").iter("tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows]


def test_a_plan_is_a_table_in_a_notebook():
    plan = opspec.resolve("x[B, 4] -> out\nlinear(3)")
    assert cells(plan._repr_html_())[1] == ["0", "n0", "linear", "x=[B, 4]", "out=[B, 3]"]
    assert cells(plan.summary()._repr_html_())[1] == ["n0", "linear", "[B, 3]", "15", "12"]


@pytest.mark.parametrize("text", ["<b>&amp;", "a | b", "2 * T * T", "__x__ a_b", "[a](b)", "`\\`"])
def test_text_stays_text(text):
    rows = [["head"], [text]]
    assert cells(markdown.markdown(markdown_table(rows), extensions=["tables"])) == rows
    assert cells(html_table(rows, text)) == rows


def test_a_spreadsheet_runs_no_cell():
    text = csv_table("ab", [{"a": "=1+1", "b": -1}, {"a": 'x,"y', "b": "@z"}])
    assert list(csv.reader(io.StringIO(text)))[1:] == [["'=1+1", "-1"], ['x,"y', "'@z"]]


@pytest.mark.parametrize("name", ["B", "b", "batch", "Batch", "BATCH_SIZE"])
def test_the_batch_is_known_by_its_name(name):
    plan = opspec.resolve(f"x[{name}, 8] -> out\nlinear(4)")
    assert (plan.batch, plan.macs, plan.summary().batch) == (name, 32, 1)
    assert (plan.summary(batch=3).totals.macs, plan.at(**{name: 3}).summary().batch) == (96, 3)


@pytest.mark.parametrize("shape", ["N, 8", "N, 1, 1, 8"])
def test_another_name_on_the_first_axis_stays_in_the_figures(shape):
    plan = opspec.resolve(f"x[{shape}] -> out\nlinear(4)")
    summary = plan.summary()
    assert (plan.batch, plan.macs, summary.batch) == (None, None, None)
    assert (summary.totals.macs, summary.totals.input_bytes) == ("32 * N", "32 * N")
    assert "For numbers, give N" in str(summary)
    nodes, samples = plan.summary(N=5), plan.summary(batch=5)
    assert nodes.totals == samples.totals
    assert (nodes.totals.macs, nodes.batch, samples.batch) == (160, None, 5)


def test_a_batch_on_a_later_axis_is_not_counted_as_one():
    assert opspec.resolve("x[T, B, 8] -> out\nlinear(4)").summary(T=2).totals.macs == "64 * B"
