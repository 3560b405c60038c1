import io
import sys
from pathlib import Path

import pytest

from opspec.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `opspec` beside `a.opnet`, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    Path("a.opnet").write_text("x[B, 4] -> out\nfor _ in range(2):\n    linear(4)\n")

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run
