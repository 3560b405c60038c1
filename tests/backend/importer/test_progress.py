"""A long import says what it is at on a terminal, and nothing elsewhere."""

import os
import select
import sys

import pytest
import torch

import opspec
from opspec.backend.importer import progress
from opspec.cli import main

pty = pytest.importorskip("pty")


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)


class Terminal:
    """One that does not tell its size, as under `script` or in a container."""

    def __init__(self):
        self.screen, port = pty.openpty()
        self.file, self.shown = os.fdopen(port, "w"), ""

    def wait_for(self, text):
        while text not in self.shown:
            assert select.select([self.screen], [], [], 60)[0], self.shown
            self.shown += os.read(self.screen, 4096).decode()


@pytest.fixture
def terminal():
    made = Terminal()
    with made.file:
        yield made
    os.close(made.screen)


def test_a_terminal_is_shown_the_step_and_then_cleared(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal.file)
    module = torch.nn.ReLU()
    module.register_forward_hook(lambda *_: terminal.wait_for("importing: running the module ["))
    opspec.from_torch(module, torch.randn(2, 3))
    terminal.wait_for(" " * 20 + "\r")
    assert "\n" not in terminal.shown


def test_the_command_shows_that_it_is_making_the_module(terminal, monkeypatch):
    def slowly():
        terminal.wait_for("importing: making torch:slowly [")
        return torch.nn.ReLU(), torch.randn(2, 3)

    monkeypatch.setattr(sys, "stderr", terminal.file)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(torch, "slowly", slowly, raising=False)
    assert main(["import", "torch:slowly"]) == 0


def test_a_pipe_gets_nothing(capfd):
    opspec.from_torch(torch.nn.ReLU(), torch.randn(2, 3))
    assert capfd.readouterr() == ("", "")
