"""`opspec check`, `summary` and `graph`."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import opspec
from opspec.base.diagnostics import MAX_TEXT_BYTES
from opspec.cli import main

NETWORK = """\
x[B, T, 6] -> out[B, T, 3]
width = 4
kind = "gelu"
linear(width, name="first")
feed_forward(8, activation=kind)
linear(name="last")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command beside `net.opnet`, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    Path("net.opnet").write_text(NETWORK)

    def command(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return command


def test_a_file_and_standard_input_give_the_shape_table(run):
    expected = 0, f"{opspec.resolve(NETWORK)}\n"
    assert run("check", "net.opnet") == expected
    assert run("check", "-", stdin=NETWORK.replace("\n", "\r\n").encode("utf-8-sig")) == expected


def test_a_zoo_name_yields_to_a_file_but_not_to_a_folder(run):
    Path("gpt2").mkdir()
    Path("unet").write_text(NETWORK)
    assert "50257" in run("check", "gpt2")[1]
    assert run("check", "unet") == run("check", "net.opnet")


def test_options_reach_the_plan(run):
    options = "--shape", "B,T,9", "--set", "width=5", "--set", "kind=relu", "--set", "T=2"
    status, text = run("check", "net.opnet", *options, "--dtype", "float16", "--format", "json")
    found = json.loads(text)
    assert (status, found["dtype"], found["inputs"]) == (0, "float16", {"x": ["B", 2, 9]})
    first, middle, _ = found["nodes"]
    assert (first["args"]["in_features"], first["outputs"]) == (9, {"out": ["B", 2, 5]})
    assert middle["args"]["activation"] == "relu"
    assert found["macs"] == 2 * (9 * 5 + 2 * 5 * 8 + 5 * 3)


def test_explain_names_the_lines_behind_an_argument(run):
    text = run("check", "net.opnet", "--explain")[1]
    assert "last (linear, line 6): out_features = 3\n  line 1: `out[B, T, 3]`" in text
    found = json.loads(run("check", "net.opnet", "--explain", "--format", "json")[1])["inferred"]
    lines = {(i["node"], i["argument"]): [s["line"] for s in i["sources"]] for i in found}
    assert lines["last", "in_features"] == [4]


@pytest.mark.parametrize("command", ["check", "summary", "graph"])
def test_scripts_get_results_and_diagnostics_as_json(run, command):
    assert json.loads(run(command, "net.opnet", "--format", "json")[1])["ok"]
    status, text = run(command, "net.opnet", "--format", "json", "--set", "width=0")
    (diagnostic,) = json.loads(text)["diagnostics"]
    assert (status, diagnostic["code"], diagnostic["line"]) == (1, "E_ARGUMENT", 4)


@pytest.mark.parametrize(
    ("words", "stdin", "status", "said"),
    [
        (["check", "vit_bas"], b"", 1, "did you mean `vit_base`"),
        (["check", "gone.opnet"], b"", 1, "cannot read gone.opnet"),
        (["check", "."], b"", 1, "cannot read ."),
        (["check", "-"], b"\xff", 1, "not UTF-8"),
        (["check", "-"], "é".encode() * MAX_TEXT_BYTES, 1, "E_LIMIT"),
        (["check", "net.opnet", "--set", "widht=2"], b"", 1, "did you mean `width`"),
        (["check", "net.opnet", "--set", "T=1.5"], b"", 1, "whole number"),
        (["check", "net.opnet", "--set", "width={1}"], b"", 1, "not set"),
        (["check", "net.opnet", "--set", "width"], b"", 2, "NAME=VALUE"),
        (["summary", "net.opnet", "--depth", "0"], b"", 2, "from 1 up"),
        (["graph", "net.opnet", "-o", "gone/net.svg"], b"", 1, "gone/net.svg"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_input_gets_a_message(run, words, stdin, status, said):
    found, text = run(*words, stdin=stdin)
    assert found == status and said in text


@pytest.mark.parametrize("kind", ["text", "markdown", "csv", "json"])
def test_summary_prints_what_python_gives(run, kind):
    summary = opspec.resolve(NETWORK).summary(1, batch=8, T=3)
    options = "--depth", "1", "--batch", "8", "--set", "T=3", "--format", kind
    assert run("summary", "net.opnet", *options) == (0, getattr(summary, f"to_{kind}")() + "\n")


def test_graph_takes_its_format_from_the_files_name(run):
    assert run("graph", "net.opnet", "-o", "a.svg") == run("graph", "net.opnet", "-o", "a.mmd")
    assert Path("a.svg").read_text().startswith("<svg")
    assert Path("a.mmd").read_text() == run("graph", "net.opnet", "--format", "mermaid")[1]


def test_a_summary_prints_where_only_ascii_can():
    command = [sys.executable, "-m", "opspec", "summary", "vit_base", "--fold"]
    settings = os.environ | {"PYTHONIOENCODING": "ascii"}
    text = subprocess.run(command, env=settings, capture_output=True, check=True).stdout.decode()
    assert "|- attn" in text and "x12, each" in text and "\\" not in text


@pytest.mark.parametrize("command", ["check", "summary", "graph --format mermaid"])
def test_a_saved_model_and_a_plan_are_reported_as_their_network_is(run, command):
    model = opspec.network(Path("net.opnet"))
    opspec.save(model, "saved.safetensors")
    Path("plan.json").write_text(model.plan.to_json())
    for sizes in ([], ["--set", "T=7"]):
        expected = run(*command.split(), "net.opnet", *sizes)
        assert expected[0] == 0
        assert run(*command.split(), "saved.safetensors", *sizes) == expected
        assert run(*command.split(), "plan.json", *sizes) == expected
    status, printed = run(*command.split(), "plan.json", "--dtype", "float16")
    assert status == 1 and "do not apply to plan.json" in printed
