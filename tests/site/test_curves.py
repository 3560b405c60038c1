import math

import pytest

import opspec
from opspec.site.pages import curves as module
from opspec.site.pages.curves import XS, curves

SPEC = """
version = 1
category = "activation"
summary = "A curve."
shape = "x[*S] -> out[*S]"
weights = {{}}
torch.forward = "{}"
"""


def drawn(ops, forward):
    (ops / "bend.toml").write_text(SPEC.format(forward))
    return curves(opspec.Registry(ops), ["bend", "mirror"], ops / ".cache" / "curves.json")


def test_a_curve_is_the_ops_values_and_slopes(ops, page):
    (curve,) = drawn(ops, "3 * x.sin()").values()
    assert curve.values == pytest.approx([3 * math.sin(x) for x in XS], abs=1e-4)
    assert curve.slopes == pytest.approx([3 * math.cos(x) for x in XS], abs=1e-4)
    assert curve.ticks == [-3, -2, -1, 0, 1, 2, 3]
    assert page("bend", curve=curve).count("<polyline") == 2


@pytest.mark.parametrize("forward", ["x.softmax(-1)", "x.cumsum(-1)", "x.log()"])
def test_no_curve_where_elements_mix_or_values_are_not_finite(ops, forward):
    assert drawn(ops, forward) == {}


def test_a_curve_is_drawn_again_only_when_its_spec_changes(ops, monkeypatch):
    drawn(ops, "x")
    second = drawn(ops, "-x")
    assert second["bend"].values[0] == 4  # a straight line is shown from -4 to 4
    monkeypatch.setattr(module, "_sample", lambda *_: pytest.fail("the op was run again"))
    assert drawn(ops, "-x") == second


def test_a_body_that_raises_is_reported_with_its_file(ops):
    with pytest.raises(opspec.Error, match=r"bend\.toml") as raised:
        drawn(ops, "x.no_such_method()")
    assert raised.value.code == "E_SPEC"
