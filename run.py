"""Sets up `.venv` if need be, then runs the project or its tests. Needs only Python 3.11+.

python run.py                 verify the examples, print the ViT summary and build the site
python run.py test [ARGS...]  run the tests; ARGS go to pytest
python run.py setup           only install
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments, python=PYTHON, **environment):
    print(f"\n$ python {' '.join(map(str, arguments))}", flush=True)
    status = subprocess.call([python, *arguments], cwd=ROOT, env=os.environ | environment)
    if status:
        sys.exit(status)


def set_up():
    wanted = f"{ROOT}\n".encode() + (ROOT / "pyproject.toml").read_bytes()
    stamp = VENV / "installed-from"
    if not stamp.exists() or stamp.read_bytes() != wanted:
        if not PYTHON.exists():
            run("-m", "venv", VENV, python=sys.executable)
        run("-m", "pip", "install", "--quiet", "torch==2.13.0", "--editable", ".[dev]")
        stamp.write_bytes(wanted)


def main(command="all", *arguments):
    if command not in ("all", "test", "setup") or (arguments and command != "test"):
        sys.exit(__doc__)
    set_up()
    if command == "test":
        run(
            "-m",
            "pytest",
            "--numprocesses=auto",
            "--maxprocesses=4",
            "--dist=worksteal",
            *arguments,
            OMP_NUM_THREADS="1",
        )
    elif command == "all":
        run("-m", "opspec", "test", "--examples-only")
        run("-m", "opspec", "summary", "vit_base")
        run("-m", "mkdocs", "build", "--strict")
        print(f"\nThe site is in {ROOT / 'site'}. To browse it: {PYTHON} -m mkdocs serve")


if __name__ == "__main__":
    main(*sys.argv[1:])
