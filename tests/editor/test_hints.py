import pytest

import opspec
from opspec.editor.document import Document
from opspec.editor.hints import hints

TEXT = """\
x[B, 8] -> out[B, 3]
def step(x, width):
    relu(linear(width))
for width in [6, 5]:
    step(width)
linear(bias=False)
"""


def document(text):
    return Document(text, "<network>", opspec.Registry())


def shown(found):
    return [(hint.line, hint.column, hint.text) for hint in found]


def test_each_line_shows_its_shape_and_each_call_what_was_inferred():
    assert shown(hints(document(TEXT))) == [
        (3, 24, "[B, 6] … [B, 5]"),
        (5, 16, "[B, 6] … [B, 5]"),
        (6, 18, ", out_features=3"),
        (6, 19, "[B, 3]"),
    ]


@pytest.mark.parametrize("line", ["linear(", "lin", "h = ", "linear(4, bi", "for n in"])
@pytest.mark.parametrize("has_earlier", [False, True])
def test_hints_survive_an_unfinished_line(line, has_earlier):
    whole = document(TEXT)
    typed = document(TEXT.replace("for width", f"{line}\nfor width"))
    found = hints(typed, (whole, hints(whole)) if has_earlier else None)
    assert [h.text for h in found if h.line == 7] == [", out_features=3", "[B, 3]"]
    assert not [hint for hint in found if hint.line == 4]


def test_an_edit_of_another_line_leaves_no_stale_hint():
    earlier = None
    for line, width in [("", 6), ("lin", 6), ("lin", 7)]:
        typed = document(f"x[B, 8] -> out\n{line}\nlinear({width})\nrelu()")
        earlier = typed, hints(typed, earlier)
        assert [hint.text for hint in earlier[1]] == [f"[B, {width}]"] * 2
