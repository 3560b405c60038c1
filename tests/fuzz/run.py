"""Fuzzes one parser with atheris. Anything but a result or an `opspec.Error` is a finding.

pip install atheris
python tests/fuzz/run.py network|pattern|spec|plan|keymap FOLDER [-max_total_time=600 ...]

FOLDER keeps the corpus and the inputs that crash.
"""

import contextlib
import re
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["opspec"]):
    import opspec.api
    from opspec.base import resources

    if "keymap" in sys.argv[1:2]:
        from opspec.backend.checkpoints.keymap import read_keymap

TARGET, FOLDER = sys.argv[1], Path(sys.argv[2])
SCRATCH = FOLDER / "scratch" / "mine.toml"
SPECS = [op.spec for op in opspec.Registry().values()]
NETWORKS = [f"{e.shape}\n{e.network}" for spec in SPECS for e in spec.examples]
NETWORKS += [opspec.zoo(name).read_text("utf-8") for name in opspec.api.zoo_names()]


def report(plan):
    return str(plan), plan.macs, plan.explain(), str(plan.summary())


def network(text):
    report(opspec.resolve(text))


def pattern(text):
    report(opspec.resolve("relu()", shape=text))


def spec(text):
    SCRATCH.write_text(text, encoding="utf-8")
    registry = opspec.Registry(SCRATCH.parent)
    for example in registry["mine"].spec.examples:
        with contextlib.suppress(opspec.Error):
            resolved = opspec.resolve(f"{example.shape}\n{example.network}", registry=registry)
            str(resolved), resolved.macs


def plan(text):
    report(opspec.plan_from_json(text))


def keymap(text):
    SCRATCH.write_text(text, encoding="utf-8")
    found = read_keymap(SCRATCH)
    found.rule_for("block0.attn.q_proj.weight"), found.ignores(found.normal("h.0.attn.bias"))


def seeds():
    if TARGET == "spec":
        for own in SPECS:
            prose = r'(description|reference) = """.*?"""|,? ?doc = "[^"]*"'
            yield re.sub(
                rf"\b{own.name}\(", "mine(", re.sub(prose, "", own.files[0].text, flags=re.S)
            )
    elif TARGET == "keymap":
        yield from (path.read_text("utf-8") for path in resources.KEYMAPS.glob("*.toml"))
    elif TARGET == "plan":
        for text in NETWORKS[::3]:
            with contextlib.suppress(opspec.Error):
                yield opspec.resolve(text).to_json()
    else:
        yield from NETWORKS if TARGET == "network" else (text.split("\n")[0] for text in NETWORKS)


def try_one(data):
    try:
        globals()[TARGET](data.decode(errors="replace"))
    except opspec.Error as error:
        str(error)


if __name__ == "__main__":
    for folder in (SCRATCH.parent, FOLDER / "corpus"):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (FOLDER / "corpus" / f"seed{number}").write_text(seed, encoding="utf-8")
    options = [f"-artifact_prefix={FOLDER}/", "-timeout=60", *sys.argv[3:]]
    atheris.Setup([sys.argv[0], str(FOLDER / "corpus"), *options], try_one)
    atheris.Fuzz()
