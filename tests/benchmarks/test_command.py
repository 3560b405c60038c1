import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_benchmark_prints_the_rows_asked_for():
    command = [sys.executable, Path(__file__).with_name("run.py"), "z3", "frozen-mlp"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    rows = [line.split("|")[1:-1] for line in done.stdout.splitlines() if line.startswith("|")][2:]
    assert {len(row) for row in rows} == {7}
    assert "z3" in rows[0][0] and all("Frozen tiny MLP" in row[0] for row in rows[1:])
    assert [row[2].strip() for row in rows[1:3]] == ["hndl eager", "onnxruntime"]


@pytest.mark.slow
def test_each_kind_of_row_of_the_ops_benchmark_runs():
    # One derived, then one from each of the four lists, the last with helpers in its reference.
    names = ["exp", "pow", "chunk", "prelu", "pos_embed"]
    command = [sys.executable, Path(__file__).with_name("ops.py"), "--budget", "0.01", *names]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()[2:7]] == names
    assert done.stdout.endswith("beside their reference: pos_embed\n")
