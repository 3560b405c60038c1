"""Runs the judge in a process of its own, since importing torch's samples freezes torch's flags."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# What `python tests/judge/run.py` prints, rounded down. Raise them as ops gain.
LEAST_SHARE = 0.89
LEAST_MEAN_SHARE = 0.815

HEAD = 'version = 1\ncategory = "planted"\nsummary = "A mistake."\n'
SAME = 'shape = "x[...] -> out[...]"\n'
# Each has one mistake, and the words with which the judge must report it.
PLANTED = {
    "sinh": (f'{SAME}torch.forward = "x.cosh()"', "not close"),
    "signbit": (f'{SAME}torch.forward = "x.signbit().float()"', "the plan has float32"),
    "trace": (f'{SAME}torch.forward = "x"', "the plan has the shape"),
    "fliplr": (f'{SAME}torch.forward = "x.fliplr()"', "torch refuses it"),
}


def judged(folder, *arguments):
    """Each row's counts, and the finished process."""
    counts = folder / "counts.json"
    command = [sys.executable, Path(__file__).with_name("run.py"), "--json", counts, *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert counts.exists(), done.stderr
    return json.loads(counts.read_text(encoding="utf-8")), done


def test_no_sample_is_accepted_wrongly_and_the_accepted_share_holds(tmp_path):
    rows, done = judged(tmp_path)
    assert done.returncode == 0, done.stdout.partition("The mean of")[2]
    counts = [(row.get("accepted", 0), row["samples"]) for row in rows.values()]
    assert sum(accepted for accepted, _ in counts) >= LEAST_SHARE * sum(of for _, of in counts)
    assert sum(accepted / of for accepted, of in counts) >= LEAST_MEAN_SHARE * len(counts)


def test_the_judge_finds_planted_mistakes(tmp_path):
    for name, (text, _) in PLANTED.items():
        spec = f'{HEAD}known_as.torch = ["torch.{name}"]\n{text}\n'
        (tmp_path / f"my_{name}.toml").write_text(spec, encoding="utf-8")
    rows, done = judged(tmp_path, "--specs", tmp_path, "planted")
    assert done.returncode == 1
    assert rows.keys() == {f"my_{name}" for name in PLANTED}
    lines = done.stdout.splitlines()
    for name, (_, words) in PLANTED.items():
        assert any(f"WRONG ({name}" in line and words in line for line in lines), name
