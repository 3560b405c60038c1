"""The two pages that list the public interface leave nothing out."""

import argparse
import re
from pathlib import Path

import pytest

import opspec
from opspec import cli

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_the_command_line_page_has_every_option(command):
    (commands,) = [
        action
        for action in cli.parser([command])._actions
        if isinstance(action, argparse._SubParsersAction)
    ]
    options = set(re.findall(r"--[a-z-]+", commands.choices[command].format_usage()))
    shared, *sections = (DOCS / "cli.md").read_text("utf-8").split("\n## `opspec ")
    (section,) = [text for text in sections if text.startswith(command)]
    assert options <= set(re.findall(r"--[a-z-]+", shared + section))


def test_the_api_page_has_every_public_name():
    text = (DOCS / "python-api.md").read_text("utf-8")
    assert [name for name in opspec.__all__ if not re.search(rf"`{name}[(`]", text)] == []
