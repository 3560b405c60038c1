"""The bundle alone, with attrs, is all that a Python needs to check a site's networks."""

import json
import subprocess
import sys
from pathlib import Path

import attrs

import opspec
from opspec.site.playground.bundle import bundle

SPEC = """
version = 1
category = "shape"
summary = "Double the features."
shape = "x[B, D] -> out[B, E]"
relations = ["E == 2 * D"]
torch.helpers = "from ..shared.parts import doubled"
torch.forward = "doubled(x)"
"""
ASK = """
import json, sys
home, attrs, folders = sys.argv[1], sys.argv[2], sys.argv[3:]
sys.path[:0] = [home, attrs]
from opspec.editor.playground.session import Session
session = Session(f"{home}/scratch", [f"{home}/{folder}" for folder in folders], [], None)
text = "x[B, 3] -> out\\ntwice()\\npackaged()\\nrelu()"
print(json.loads(session.answer(json.dumps({"ask": "source", "text": text})))["text"])
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def test_own_and_installed_ops_travel_with_the_helpers_that_they_import(tmp_path, monkeypatch):
    helper = "import torch\ndef doubled(x):\n    return x.{}(1, 2)\n"
    project = {
        "project/ops/twice.toml": SPEC,
        "project/ops/passwords.py": "hunter2 = 1",
        "project/shared/parts.py": helper.format("repeat"),
        "lib/kit/ops/packaged.toml": SPEC,
        "lib/kit/shared/parts.py": helper.format("tile"),
        "lib/kit-1.dist-info/METADATA": "Name: kit\nVersion: 1\n",
        "lib/kit-1.dist-info/entry_points.txt": "[opspec.specs]\nops = kit.ops\n",
    }
    write(tmp_path, project)
    monkeypatch.syspath_prepend(tmp_path / "lib")
    registry = opspec.Registry(tmp_path / "project" / "shared" / ".." / "ops")
    made = bundle(registry, [registry[name].spec for name in ("twice", "packaged")], [])
    published = json.dumps(attrs.asdict(made))
    assert "hunter2" not in published
    assert tmp_path.name not in published

    write(tmp_path / "browser", made.files)
    (only := tmp_path / "only").mkdir()
    for name in ("attr", "attrs"):
        (only / name).symlink_to(Path(attrs.__file__).parents[1] / name)
    command = [sys.executable, "-I", "-S", "-c", ASK, tmp_path / "browser", only, *made.specs]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "x.repeat(1, 2)" in done.stdout, done.stderr
    assert "x.tile(1, 2)" in done.stdout
