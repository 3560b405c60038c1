"""Sizes that depend on data, and sizes that are zero, against the same code in torch."""

import runpy

import pytest
import torch
from torch.testing import assert_close

import opspec

SPECS = {
    "keep_rows": """
        shape = "x[N, D], keep[N]:bool -> out[M, D]"
        relations = ["M <= N"]
        macs = "0"
        torch.forward = "x[keep]"
    """,
    "distinct": """
        shape = "x[N]:int64 -> out[U]:int64"
        relations = ["1 <= U <= N"]
        torch.forward = "x.unique()"
    """,
    "positive_rows": """
        shape = "x[N, D] -> out[P, 3]"
        relations = ["P <= N"]
        body = "linear(keep_rows(x, x[:, 0] > 0), 3)"
    """,
    "top_row": """
        shape = "x[N, D] -> out[D]"
        body = "amax(keep_rows(x, x[:, 0] > 0), 0)"
    """,
    "add_boxes": """
        shape = "x[B, D], boxes[K, D] -> out[B, D]"
        may_be_zero = ["K"]
        torch.forward = "x + boxes.sum(0)"
    """,
    "mean_box": """
        shape = "boxes[K, D] -> out[D]"
        torch.forward = "boxes.mean(0)"
    """,
}


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    for name, text in SPECS.items():
        head = 'version = 1\ncategory = "test"\nsummary = "A test."\n'
        (folder / f"{name}.toml").write_text(head + text)
    registry = opspec.Registry(folder)
    return lambda text: opspec.resolve(text, registry=registry)


def refusal(resolve, text):
    with pytest.raises(opspec.Error) as caught:
        resolve(text)
    assert caught.value.diagnostics[0].code == "E_CONSTRAINT"
    return str(caught.value)


ROWS = "x[N, 4], keep[N]:bool -> out"
X = torch.arange(20.0).view(5, 4) - 6
MASKS = [torch.tensor(bits).bool() for bits in ([1, 0, 1, 1, 0], [0] * 5, [0, 1, 0, 0, 0], [1] * 5)]


def test_the_size_flows_on_and_a_width_is_inferred_across_it(resolve):
    plan = resolve(f"{ROWS}[K, 6]\nh = relu(linear(x))\nkeep_rows(h, keep)")
    assert plan.output_shapes == {"out": ("M", 6)}
    assert (plan.sizes, plan.conditions) == (("N",), ())
    model = plan.build()
    for keep in MASKS:
        assert_close(model(X, keep), model.n0(X).relu()[keep])


def test_an_input_size_is_inferred_before_it(resolve):
    plan = resolve("x[?, 4], keep[7]:bool -> out\nkeep_rows(x, keep)\nlinear(2)")
    assert plan.input_shapes["x"] == (7, 4)
    assert plan.macs == 7 * 4 * 2


def test_each_call_has_a_size_of_its_own_under_a_free_name(resolve):
    text = "x[M, 4], keep[M]:bool -> out\nconcat(keep_rows(x, keep), keep_rows(x, ~keep), dim=0)"
    assert resolve(text).output_shapes == {"out": ("M2 + M3", 4)}


def test_costs_are_those_at_the_bounds(resolve):
    plan = resolve("x[N, 4] -> out\npositive_rows()\npositive_rows()\nlinear(2)")
    assert plan.output_shapes == {"out": ("P2", 2)}
    assert plan.at(N=10).macs == 10 * (4 * 3 + 3 * 3 + 3 * 2)
    assert "count at their bounds: P <= 10" in str(plan.summary(N=10))
    assert isinstance(plan.summary(N=10).totals.peak_bytes, int)


def test_one_network_does_not_take_the_bound_of_another(resolve):
    text = "x[{0}, 4], keep[{0}]:bool -> out\nkeep_rows(x, keep)\nlinear(2)"
    assert [resolve(text.format(n)).macs for n in (3, 9)] == [24, 72]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{ROWS}[3, 4]\nkeep_rows(x, keep)", "M depends on the data, and is from 0 to N"),
        (f"{ROWS}\nkeep_rows(x, keep) + x", "M depends on the data"),
        (f"{ROWS}\nkeep_rows(x, keep)\nreshape(3, 4)", ""),
        (f"{ROWS}\nkeep_rows(x, keep)\ntranspose(0, 1)\nlinear(2)", "depends on the data"),
        ("x[5, 4], keep[5]:bool -> out\nkeep_rows(x, keep)[7]", "from 0 to 5"),
        ("x[0, 4] -> out\nmean_box()", "must not be empty"),
        ("x[0, 4] -> out\ntop_row()", ""),
        ("x[0, 0] -> out\namax(1)", "axis 1 of `x` is 0"),
        ("x[0, 1, 3, 3] -> out\npixel_unshuffle(3)", "empty tensor"),
        ("x[B, T, 0] -> out[B, T, 2]\nsinusoidal_embed()", "axis 2 of `x` is 0"),
        ("x[B, 0] -> out\nlinear(3)", ""),
        ("x[B, 4] -> out[B, 0]\nlinear()", ""),
        ("x[B, 4] -> out\nx[:, 2:2]", ""),
    ],
)
def test_what_cannot_hold_is_refused(resolve, text, words):
    assert words in refusal(resolve, text)


@pytest.mark.parametrize(
    ("body", "expected", "least"),
    [
        ("mean_box(keep_rows(x, keep))", lambda h: h.mean(0), 1),
        ("keep_rows(x, keep)[2]", lambda h: h[2], 3),
        ("def f(h):\n    mean_box(h)\nf(keep_rows(x, keep))", lambda h: h.mean(0), 1),
        (
            "h = keep_rows(x, keep)\nrearrange(h, 'm (a b) -> (m a) b', a=2)\nmean_box()",
            lambda h: h.view(-1, 2).mean(0),
            1,
        ),
        (
            "h = keep_rows(x, keep)\nrearrange(h, 'm d -> (m d)')\n"
            "rearrange('(m d) -> m d', m=h.shape[0], d=4)",
            lambda h: h,
            0,
        ),
    ],
)
def test_what_a_later_call_needs_is_checked_as_the_model_runs(
    resolve, tmp_path, body, expected, least
):
    model = resolve(f"{ROWS}\n{body}").build()
    opspec.export_python(model, tmp_path / "net.py")
    exported = runpy.run_path(str(tmp_path / "net.py"))["Model"]()
    for keep in MASKS:
        for form, kind in ((model, opspec.Error), (exported, RuntimeError)):
            if keep.sum() >= least:
                assert_close(form(X, keep), expected(X[keep]))
            else:
                with pytest.raises(kind, match=f"needs .*M.* >= {least}"):
                    form(X, keep)


def test_a_part_of_a_composite_is_checked_too(resolve):
    model = resolve("x[N, 4] -> out\ntop_row()").build()
    assert_close(model(X), X[2:].amax(0))
    with pytest.raises(opspec.Error, match=r"E_RUNTIME.*amax needs M >= 1"):
        model(-X.abs())


def test_two_such_sizes_must_be_equal_and_never_stretch(resolve):
    text = "x[N, 4], a[N]:bool, b[N]:bool -> out\nkeep_rows(x, a) + keep_rows(x, b)"
    model = resolve(text).build()
    assert_close(model(X, MASKS[0], MASKS[0]), 2 * X[MASKS[0]])
    with pytest.raises(opspec.Error, match="needs M == M2"):
        model(X, MASKS[0], MASKS[2])


def test_what_the_bounds_imply_is_not_checked(resolve):
    def checks(text):
        return [check.words for call in resolve(text).graph.calls for check in call.checks]

    assert not checks("x[N]:int64 -> out\ndistinct()\namax(0)")
    text = "x[{0}, 4], keep[{0}]:bool -> out\nkeep_rows(x, keep)[None]\npos_embed(8)"
    assert [any("<= 8" in words for words in checks(text.format(n))) for n in (8, 9)] == [
        False,
        True,
    ]


def test_a_size_that_an_op_calls_often_zero_may_be(resolve, tmp_path):
    plan = resolve("x[B, 3], boxes[K, 4] -> out\nadd_boxes(x, relu(linear(boxes, 3)))")
    model, x = plan.build(), torch.randn(2, 3)
    opspec.export_python(model, tmp_path / "net.py")
    for form, kind in (
        (model, opspec.Error),
        (runpy.run_path(str(tmp_path / "net.py"))["Model"](), ValueError),
    ):
        assert_close(form(x, torch.zeros(0, 4)), x)
        with pytest.raises(kind):
            form(x[:0], torch.zeros(1, 4))


def test_another_op_can_still_need_it_to_be_one(resolve):
    plan = resolve("x[B, 4], boxes[K, 4] -> out\nadd_boxes(x, boxes) + mean_box(boxes)")
    assert plan.conditions == ("K >= 1",)
    with pytest.raises(opspec.Error, match="K = 1 would work"):
        plan.build()(X, X[:0])


def test_a_contract_may_write_zero(resolve):
    plan = resolve("x[0, 4] -> out[?, 3]\nlinear()\nrelu()")
    assert plan.build()(X[:0]).shape == (0, 3) == plan.output_shapes["out"]


def test_code_cannot_read_a_size_that_it_has_yet_to_find(tmp_path):
    head = 'version = 1\ncategory = "test"\nsummary = "A test."\n'
    (tmp_path / "early.toml").write_text(head + SPECS["keep_rows"].replace("x[keep]", "x[:M]"))
    with pytest.raises(opspec.Error, match="known only afterwards"):
        opspec.Registry(tmp_path)["early"]
