"""Examples that show values."""

import tomllib

import pytest

from opspec.cli import main

SPEC = """version = 1
category = "test"
summary = "Thirds, and their signs."
shape = "x[B, D] -> out[B, D], sign[B, D]:bool"
torch.forward = "x / 3, x > 0"

[[examples]]
shape = "x[B, D] -> y, sign"
network = "y, sign = thirds()"
parameters = 0
output = "[B, D]"
"""
GIVEN = "given.x = [[1, -6], [0, inf]]\n"
GIVES = "gives.y = [[0.3333, -2.0], [0.0, inf]]\ngives.sign = [[true, false], [false, true]]\n"


@pytest.fixture
def run(tmp_path, capsys):
    def run(values, *options):
        (path := tmp_path / "thirds.toml").write_text(SPEC + values)
        status = main(["test", str(path), "--examples-only", *options])
        return status, capsys.readouterr().out, path.read_text().removeprefix(SPEC)

    return run


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (GIVEN + GIVES.replace("0.3333", "0.334"), "actual: [[0.3333, -2.0], [0.0, inf]]"),
        (GIVEN + GIVES.replace("[true, false]", "[true, true]"), "other values for `sign`"),
        (GIVEN + "gives.y = [0.3333, -2.0]", "other values for `y`"),
        (GIVEN + "gives.why = 1", "`why` is no output"),
        (GIVEN, "`opspec test --update` writes it"),
        (GIVES, "must give values for x"),
        ("given.x = [[1], [2, 3]]", "`given.x` is no float32 tensor"),
        ("given.x = [['1j']]", "`given.x` is no float32 tensor"),
        ("given.x = [1, 2]", "fails on its values"),
        ("given.x = [['one']]", "must hold numbers"),
    ],
)
def test_wrong_values_fail(run, values, words):
    status, printed, _ = run(values)
    assert status == 1
    assert words in printed


def test_update_fills_them_in_above_what_follows(run):
    status, _, text = run(f"{GIVEN}\n# The end.\n", "--update")
    assert (status, text) == (0, f"{GIVEN}{GIVES}\n# The end.\n")
    assert run(text, "--update")[2] == text


@pytest.mark.parametrize(
    "wrong", ["gives.y = [1]", "gives = { y = [1] }", "[examples.gives]\ny = [1]"]
)
def test_update_corrects_them_in_any_layout(run, wrong):
    row = list(range(0, 36, 3))
    status, _, text = run(f"given = {{ x = [{row}, {row}] }}\n{wrong}\n", "--update")
    assert status == 0
    assert tomllib.loads(SPEC + text)["examples"][0]["gives"] == {"y": [list(range(12))] * 2}


def test_the_page_shows_them(run, tmp_path, capsys):
    assert run(GIVEN + GIVES)[0] == 0
    main(["ops", "thirds", "--specs", str(tmp_path)])
    assert "  gives y = [[0.3333, -2.0],\n             [0.0, inf]]\n" in capsys.readouterr().out
