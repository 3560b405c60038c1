"""Sizes whose formulas double with each layer must not make a check run for minutes."""

import opspec
from opspec.explain import advice
from opspec.symbolic import search

CELLS = """x[B, 8, H, W] -> out
for _ in range({depth}):
    conv(4, {kernel}, padding=1)
    rearrange("b c h w -> b (h w) c")
    rearrange("b (h w) c -> b c h w", h=H)
"""


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(0) or function(*args))
    return calls


def test_advice_pays_for_long_conditions_and_translates_each_floor_once(monkeypatch):
    tries = counted(monkeypatch, advice, "infer")
    parts = counted(monkeypatch, search, "_translated")
    found = opspec.analyze(CELLS.format(depth=11, kernel=3) + "linear(3) + x")
    assert [diagnostic.code for diagnostic in found.diagnostics] == ["E_CONSTRAINT"] * 2
    assert 0 < len(tries) < 10 and 0 < len(parts) < 5000


def test_a_formula_past_the_limit_is_not_blamed_on_an_argument(refused):
    assert refused(CELLS.format(depth=20, kernel=2)).code == "E_LIMIT"
