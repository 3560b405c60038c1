"""Patterns and relations print back to what they were parsed from."""

import ast

import pytest

import opspec
from opspec.symbolic.expression import Expression, NotationError
from opspec.symbolic.pattern import Signature


def test_every_builtin_formula_survives_printing():
    for op in opspec.Registry().values():
        spec = op.spec
        assert Signature.parse(str(spec.shape)) == spec.shape
        formulas = [r.require for r in spec.relations] + [*spec.let.values(), spec.macs]
        for formula in filter(None, formulas):
            printed = ast.dump(Expression.parse(str(formula)).tree).replace("Tuple", "List")
            assert printed == ast.dump(formula.tree).replace("Tuple", "List")


@pytest.mark.parametrize(
    "text",
    [
        "N == (H / p) * (W / p)",
        "a - (b - c) // (d * e) ** 2",
        "(-a) ** 2 < b <= c or not (d and e)",
        "[*S[:i], S[j], *S[::-1]] if n in [1, 2] else window(S, k, ceil_mode=c)",
    ],
)
def test_a_relation_prints_as_written(text):
    assert str(Expression.parse(text)) == text


def test_spacing_in_a_signature_is_free():
    loose = Signature.parse(" x [ B ,*S , ] : int64 ,mask ? [...]->*out[ K [ i ],2*H ] ")
    assert str(loose) == "x[B, *S]:int64, mask?[...] -> *out[K[i], 2 * H]"


@pytest.mark.parametrize("text", ["S.__class__", "open('f')", "lambda: 1", "N = 2", "", "{1}"])
def test_other_python_is_refused(text):
    with pytest.raises(NotationError):
        Expression.parse(text)
