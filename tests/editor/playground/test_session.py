"""The playground's answers, under this Python. tests/site/playground has the browser's."""

import json
import random
import re

import pytest

import opspec
from opspec.base import resources
from opspec.editor.playground.marks import MOST_HINTS
from opspec.editor.playground.offsets import Offsets
from opspec.editor.playground.session import Session
from opspec.report.diagram import _installed_graphviz

START = resources.TEMPLATES / "playground"
NETWORK, MIRROR = (START / "start.opnet").read_text(), (START / "start.toml").read_text()


@pytest.fixture
def ask(tmp_path):
    """The site has one op of its own, `flipped`, which extends a fragment."""
    (ops := tmp_path / "ops").mkdir()
    (ops / "_base.toml").write_text(MIRROR.partition("[[examples]]")[0])
    (ops / "flipped.toml").write_text('extends = "_base"\nsummary = "The site\'s own."')
    session = Session(str(tmp_path / "scratch"), [str(ops)], [], _installed_graphviz)
    return lambda ask, text, **more: json.loads(
        session.answer(json.dumps({"ask": ask, "text": text, **more}))
    )


def changed(text, changes):
    """As a browser makes them, in UTF-16."""
    units = text.encode("utf-16-le")
    for change in sorted(changes, key=lambda change: -change["from"]):
        inserted = change["insert"].encode("utf-16-le")
        units = units[: 2 * change["from"]] + inserted + units[2 * change["to"] :]
    return units.decode("utf-16-le")


def with_hints(text, answer):
    shown = [{"from": h["at"], "to": h["at"], "insert": f"<{h['text']}>"} for h in answer["hints"]]
    return changed(text, shown)


def test_offsets_are_those_of_utf_16():
    draw = random.Random(0)
    for _ in range(50):
        text = "".join(draw.choices("aé😀\n", k=12))
        offsets = Offsets(text)
        for index in range(len(text) + 1):
            *above, line = text[:index].split("\n")
            place, units = (len(above) + 1, len(line) + 1), len(text[:index].encode("utf-16-le"))
            assert (offsets.of(place), offsets.place(units // 2)) == (units // 2, place)
    assert [Offsets("ab\nc").of(place) for place in [(1, 9), (2, 9), (7, 1)]] == [2, 4, 4]


def test_shapes_and_inferred_values_stand_in_their_lines(ask):
    text = "x[B, 4] -> out[B, 10]  # 😀\nlinear()\nflipped()"
    shown = with_hints(text, ask("check", text))
    assert shown.endswith("linear(<out_features=5>)<[B, 5]>\nflipped()<[B, 10]>")


def test_a_fix_mends_the_text(ask):
    text = "x[B, 4] -> out  # 😀😀\nlinaer(8)"
    (mistake,) = ask("advise", text)["diagnostics"]
    mended = changed(text, mistake["fixes"][0]["changes"])
    assert mended == text.replace("linaer", "linear")
    assert ask("check", mended)["diagnostics"] == []


def test_the_views_agree_with_the_package(ask, tmp_path):
    plan = opspec.resolve(NETWORK)
    assert ask("summary", NETWORK)["totals"]["Parameters"] == f"{plan.parameters:,}"
    assert '<a href="linear.md">' in ask("diagram", NETWORK)["svg"]
    opspec.export_python(plan, tmp_path / "net.py")
    assert ask("source", NETWORK)["text"] == (tmp_path / "net.py").read_text()


def test_the_files_beside_a_text_are_followed(ask):
    text = "x[B, 4] -> out\nfrom parts import head\nhead()\nmirror()"
    for width in (3, 5):
        files = {"parts.opnet": f"def head(x):\n    linear({width})", "mirror.toml": MIRROR}
        assert f"-> [B, {2 * width}]" in ask("check", text, files=files)["status"]
    assert ask("check", text)["diagnostics"]


@pytest.mark.parametrize("name", ["../up.opnet", "/top.opnet", "../helper.py", "a/b.toml"])
def test_a_file_with_another_kind_of_name_is_refused(ask, name):
    (mistake,) = ask("check", NETWORK, files={name: ""})["diagnostics"]
    assert "cannot name a file" in mistake["message"]


def test_a_spec_shows_its_page_and_the_shapes_of_its_examples(ask):
    spec = {"language": "spec", "name": "mirror"}
    assert "linear(<out_features=8>)<[B, 8]>" in with_hints(MIRROR, ask("check", MIRROR, **spec))
    assert "<p>Follow the features with their reverse.</p>" in ask("page", MIRROR, **spec)["html"]
    (mistake, *_) = ask("check", MIRROR.replace("2 * D", "2 * Q"), **spec)["diagnostics"]
    assert (mistake["code"], mistake["line"]) == ("E_SPEC", 5)


@pytest.mark.parametrize("name", ["conv", "attention", "transformer_block"])
def test_a_built_in_spec_opens_as_it_is(ask, name):
    text = opspec.Registry().path(name).read_text()
    assert ask("check", text, language="spec", name=name)["diagnostics"] == []
    page = ask("page", text, language="spec", name=name)
    assert f"<h1>{name}</h1>" in page["html"]
    assert page["html"].count("data-diagram") == len(page["diagrams"])


def test_no_question_runs_a_typed_specs_python(ask, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    code = f'torch.helpers = """{touch}"""\ntorch.modules.inner = """{touch} and nn.Linear(D, E)"""'
    spec = re.sub("torch.forward.*", f'{code}\ntorch.forward = "self.inner(x)"', MIRROR)
    assert ask("check", spec, language="spec", name="mirror")["diagnostics"] == []
    assert "declares them" in ask("page", spec, language="spec", name="mirror")["html"]
    text, files = "x[B, 3] -> out\nmirror()", {"mirror.toml": spec}
    assert "[B, 6]" in ask("check", text, files=files)["status"]
    assert "`[weights]`" in ask("summary", text, files=files)["error"]
    assert "Python of mirror alone" in ask("source", text, files=files)["error"]
    ask("advise", text.replace("()", '(init={"*": zeros})'), files=files)
    ask("diagram", text, files=files)
    ask("hover", text, files=files, at=len(text) - 4)
    assert not (tmp_path / "ran").exists()


def test_nor_does_it_run_through_an_op_that_extends_it(ask):
    text = "x[B, 3] -> out\nflipped()"
    assert "x.flip(1)" in ask("source", text)["text"]
    files = {"_base.toml": MIRROR.partition("[[examples]]")[0]}
    assert "Python of _base alone" in ask("source", text, files=files)["error"]


def test_help_at_the_cursor(ask):
    text = "x[B, 4] -> out  # 😀\nflipped()\nlinear(8, bi"
    end, call = len(text) + 1, text.index("flipped") + 1
    (option,) = [o for o in ask("complete", text, at=end)["options"] if o["label"] == "bias="]
    assert option["from"] == end - 2
    assert ask("signature", text[:-4], at=end - 4)["parts"][1].startswith("out_features")
    hover = ask("hover", text, at=call + 2)
    assert hover["from"] == call and "The site's own." in hover["html"]


def test_answers_are_no_larger_than_a_page_can_show(ask):
    text = "x[B, 4] -> out\n" + "relu()\n" * (MOST_HINTS + 1)
    assert len(ask("check", text)["hints"]) == MOST_HINTS
    assert "limit" in ask("diagram", text.replace("relu()\n" * 2, "relu()\ntanh()\n"))["error"]
    spec = f'description = "{"<p>" * 30_000}"\n{MIRROR}'
    assert "too long" in ask("page", spec, language="spec", name="mirror")["error"]
    assert ask("check", "#" * (5 << 20))["diagnostics"][0]["code"] == "E_LIMIT"
