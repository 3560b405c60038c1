import re

import pytest

from opspec import cli
from opspec.base.diagnostics import CODES


def test_the_list_has_every_code(capsys):
    assert cli.main(["errors"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(CODES)


@pytest.mark.parametrize("code", CODES)
def test_a_page_shows_an_example_with_its_code(capsys, code):
    """The tests of the manual run that example, and compare the output shown."""
    assert cli.main(["errors", code.removeprefix("E_").lower()]) == 0
    text = capsys.readouterr().out
    assert text.startswith(f"{code}: {CODES[code]}\n")
    assert f"error[{code}]: " in text.partition("## Example")[2].partition("## Fix")[0]
    assert "```" not in text and "<!--" not in text


def test_an_unknown_code_gets_a_suggestion(capsys):
    assert cli.main(["errors", "E_SYNTAXX"]) == 1
    assert "did you mean `E_SYNTAX`" in capsys.readouterr().err


def test_the_version_needs_no_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert re.fullmatch(r"opspec \d+\.\d+\S*\n", capsys.readouterr().out)
