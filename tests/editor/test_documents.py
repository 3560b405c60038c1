"""The mistakes of a network or of a spec, as an editor holds it."""

import json

import pytest

import opspec
from opspec.base.interrupt import Interrupted, interrupted_when
from opspec.editor.hints import hints
from opspec.editor.hover import hover
from opspec.editor.placing import placed
from opspec.editor.specs import SpecDocument

UNDECLARED = """\
version = 1
category = "mine"
summary = "Has weights that only its Python knows."
shape = "x[*L, D] -> out[*L, D]"
[torch]
module = "__import__('os')._exit(3)"
[[examples]]
doc = "One."
shape = "x[B, 4] -> out"
network = "secret()"
parameters = 20
"""


def edited(edit):
    line, start = edit.span.text, edit.span.column - 1
    return line[:start] + edit.replacement + line[start + edit.span.width :]


def underlined(diagnostic):
    span = diagnostic.span
    return span.text[span.column - 1 :][: span.width]


@pytest.mark.parametrize("line", ["linaer(3)", "linear(18)\nreshape(4)", "linear(", "relu()"])
def test_the_diagnostics_are_those_of_a_check(at, tmp_path, line):
    document, _ = at(f"x[B, 12] -> out[B, 4, 5]\n{line}\n")
    (tmp_path / "net.opnet").write_text(document.text)
    with pytest.raises(opspec.Error) as caught:
        opspec.resolve(tmp_path / "net.opnet")
    assert [d.render() for d in document.diagnostics] == [
        d.render() for d in caught.value.diagnostics
    ]
    assert [d.message for d in document.first_diagnostics] == [
        d.message for d in document.diagnostics
    ]


@pytest.mark.parametrize(
    ("lines", "mended"),
    [
        ("linear(18)\nreshape(4)", ["linear(20)"]),
        ("k = 18\nlinear(out_features=k)\nreshape(4)", ["k = 20"]),
        ("k = 18\nlinear(linear(k), 18)\nreshape(4)", ["linear(linear(k), 20)"]),
        ("k = 18\nlinear(k)\nlinear(k, in_features=18)\nreshape(4)", []),
        ("linear(2 * 9)\nreshape(4)", []),
    ],
)
def test_a_number_that_would_work_is_a_fix(at, lines, mended):
    document, _ = at(f"x[B, 12] -> out[B, 4, 5]\n{lines}")
    edits = [fix.edits[0] for found in document.diagnostics for fix in found.fixes]
    assert "20" in document.diagnostics[0].helps[0]
    assert list(map(edited, edits)) == mended


def test_a_file_of_blocks_needs_no_contract(at):
    assert at("def f(x):\n    relu()\n")[0].diagnostics == ()
    (found,) = at("def f(x):\n    rellu()\n")[0].diagnostics
    assert found.fixes[0].edits[0].replacement == "relu"


def test_a_contract_may_be_in_the_file_beside(at, tmp_path):
    document, _ = at("linear(3)")
    assert "no contract" in document.diagnostics[0].message
    (tmp_path / "net.json").write_text(json.dumps({"input_shape": ["B", 2]}))
    assert not document.is_current()
    assert [hint.text for hint in hints(at("linear(3)")[0])] == ["[B, 3]"]


def test_an_unsaved_import_is_read_as_it_stands(at, tmp_path):
    (tmp_path / "parts.opnet").write_text("width = 3")
    unsaved = {tmp_path / "parts.opnet": "width = 4", tmp_path / "new.opnet": "more = 1"}
    text = "x[B, 2] -> out\nfrom parts import width\nfrom new import more\nlinear(width + more)"
    document, _ = at(text, unsaved=unsaved)
    assert [hint.text for hint in hints(document)] == ["[B, 5]"]
    assert document.is_current()
    del unsaved[tmp_path / "parts.opnet"]
    assert not document.is_current()


@pytest.mark.parametrize(
    ("parts", "place"), [("def f(x):\n    linear(-1)", "f()"), ("def f(x):\n    relu(", "parts")]
)
def test_a_mistake_in_another_file_is_shown_where_this_one_reaches_it(at, tmp_path, parts, place):
    (tmp_path / "parts.opnet").write_text(parts)
    document, _ = at("# parts\nx[B, 2] -> out\nfrom parts import f\nf()")
    (found,) = [placed(each, document) for each in document.diagnostics]
    assert (underlined(found), found.message[:23]) == (place, "in parts.opnet, line 2:")
    assert found.labels[0].span.file.endswith("parts.opnet")


def test_an_interrupted_solve_can_be_taken_up_again(at):
    document, _ = at("x[B, 2] -> out[B, 3]\nlinear(4)")
    with interrupted_when(lambda: True), pytest.raises(Interrupted):
        assert document.diagnostics
    assert "`out_features` = 3" in document.diagnostics[0].helps[0]


def test_an_op_is_never_built_to_find_its_weights(at, tmp_path):
    (tmp_path / "secret.toml").write_text(UNDECLARED)
    text = "x[B, 4] -> out[B, 4]\nse|cret(init=0, name='a')\nlinear(tie={'weight': 'a.weight'})"
    document, place = at(text, opspec.Registry(tmp_path))
    assert document.diagnostics == ()
    assert "Parameters: unknown" in hover(document, place).markdown
    file = str(tmp_path / "secret.toml")
    assert SpecDocument(UNDECLARED, file, document.registry).diagnostics == ()


def opened(tmp_path, text, name="widen"):
    return SpecDocument(text, str(tmp_path / f"{name}.toml"), opspec.Registry(tmp_path))


def test_a_sound_spec_shows_its_examples_shapes(spec, tmp_path):
    document = opened(tmp_path, spec)
    assert document.diagnostics == ()
    assert [(h.line, h.column, h.text) for h in document.hints] == [(14, 8, "[B, 8]")]
    assert document.definition((5, 10)).file.endswith("linear.toml")
    assert "learned matrix" in document.hover((5, 10)).markdown


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ('"mine"', '"mine', 2, "not valid TOML"),
        ("positional", "positionnal", 8, "not a known key"),
        ("factor * D]", "factr * D]", 4, "factr"),
        ("linear(", "linaer(", 5, "no op named `linaer`"),
        ("linear(factor * D)", "linear(D)", 5, "does not give what its `shape` declares"),
        ("widen()", "widen(3)", 14, "12"),
        ("out[B, 8]", "out[B, 8", 12, "cannot read the port"),
        ("= 40", "= 41", 16, "is 40, not 41"),
        ("parameters = 40", 'error = "E_NAME"', 16, "should give E_NAME, but gives no error"),
    ],
)
def test_a_spec_s_mistake_is_on_its_line(spec, tmp_path, old, new, line, said):
    (found,) = opened(tmp_path, spec.replace(old, new).replace("\n", "\r\n")).diagnostics
    assert (found.span.file, found.span.line) == (str(tmp_path / "widen.toml"), line)
    assert said in found.message


@pytest.mark.parametrize(
    ("old", "new"), [("widen()", "widenn()"), ("linear(", "linaer("), ("positional", "positionl")]
)
def test_a_spec_s_misspelling_has_a_fix(spec, tmp_path, old, new):
    document = opened(tmp_path, spec.replace(old, new))
    ((edit,),) = [fix.edits for found in document.diagnostics for fix in found.fixes]
    assert edited(edit) == spec.split("\n")[edit.span.line - 1]


def test_a_fragment_is_checked_in_the_specs_that_extend_it(spec, tmp_path):
    (tmp_path / "widen.toml").write_text(f'extends = "_base"\n{spec}')
    assert opened(tmp_path, "related = []", "_base").diagnostics == ()
    (found,) = opened(tmp_path, "\nrelatd = []", "_base").diagnostics
    assert (found.span.line, underlined(found)) == (2, "relatd")


def test_a_built_in_spec_can_be_edited():
    registry = opspec.Registry()
    path = registry.path("linear")
    text = path.read_text().replace('macs = "prod(L)', 'macs = "prod(Q)')
    (found,) = SpecDocument(text, str(path), registry).diagnostics
    assert "`Q`" in found.message


@pytest.mark.slow
def test_no_built_in_spec_has_a_mistake():
    registry = opspec.Registry()
    paths = sorted(registry.path("linear").parents[1].rglob("*.toml"))
    found = [SpecDocument(p.read_text("utf-8"), str(p), registry).diagnostics for p in paths]
    assert len(paths) > len(registry)
    assert [each.render() for own in found for each in own] == []


def test_a_mistake_far_behind_another_comes_with_the_advice(at):
    lines = ["x[B, 4] -> out[B, 3]", "linear(-1)", *["relu()"] * 100, "linear(2)"]
    document, _ = at("\n".join(lines))
    assert [found.line for found in document.first_diagnostics] == [2]
    assert [found.line for found in document.diagnostics] == [2, 103]


def test_a_block_that_calls_itself_is_not_followed_far_past_a_mistake(at):
    document, _ = at(
        "x[B, 4] -> out\ndef f(x, k):\n    linear(k)\n    f((k, k))\n    f((k, k))\nf(1)"
    )
    assert [found.code for found in document.diagnostics] == ["E_ARGUMENT"]
    assert len(document.nodes) < 20
