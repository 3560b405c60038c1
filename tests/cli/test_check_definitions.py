import json

import pytest

from opspec import cli

PARTS = (
    "width = 32\n\ndef head(x, classes, act=gelu):\n    act(linear(width))\n    linear(classes)\n"
)


@pytest.fixture
def check(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "parts.opnet").write_text(text)
        status = cli.main(["check", str(tmp_path / "parts.opnet"), *options])
        return status, "".join(capsys.readouterr())

    return run


def test_a_file_of_blocks_lists_them(check):
    status, text = check(PARTS, "--set", "width=8")
    assert (status, text.splitlines()[1:]) == (
        0,
        ["  width = 8", "  def head(x, classes, act=gelu)"],
    )
    found = json.loads(check(PARTS, "--format", "json")[1])
    assert (found["constants"], found["blocks"]) == ({"width": 32}, ["head(x, classes, act=gelu)"])


@pytest.mark.parametrize(
    ("wrong", "right", "told"),
    [
        ("liner(classes)", "linear(classes)", "did you mean `linear`?"),
        ("nn.Linear(classes)", "linear(classes)", "did you mean `linear`?"),
        ("(widht)", "(width)", "did you mean `width`?"),
        ("32 // 0", "32", "parts.opnet:1:"),
        ("(classes", "(classes)", "E_SYNTAX"),
    ],
)
def test_its_mistakes_are_found(check, wrong, right, told):
    status, text = check(PARTS.replace(right, wrong))
    assert status == 1 and told in text and "no contract" not in text


@pytest.mark.parametrize("rest", ["head(10)", "out = head(x, 10)", "rellu()"])
def test_a_network_still_needs_its_contract(check, rest):
    status, text = check(PARTS + rest)
    assert status == 1 and "has no contract" in text
