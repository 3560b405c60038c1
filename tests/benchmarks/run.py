"""Times opspec beside its peers, and prints a Markdown table of medians and ratios.

python tests/benchmarks/run.py [--device cuda] [ROW...]
"""

import argparse
import compileall
import os
import platform
import subprocess
import sys
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from results import HEAD

import opspec

# Each row's module, function and arguments.
ROWS = {
    "start": ("processes", "start"),
    "resolve": ("resolving", "resolve"),
    "export": ("resolving", "export"),
    "growth": ("resolving", "growth"),
    "summary": ("processes", "summary"),
    "errors": ("processes", "errors"),
    "z3": ("processes", "z3"),
    "build": ("running", "build"),
    "load": ("running", "load"),
    "pretrained": ("processes", "pretrained"),
    "eager": ("running", "eager"),
    "frozen-vit": ("running", "frozen", "ViT-Base"),
    "frozen-gpt2": ("running", "frozen", "GPT-2"),
    "frozen-mlp": ("running", "frozen", "tiny MLP"),
    "frozen-resnet": ("running", "frozen", "ResNet-50"),
    "stream": ("streaming", "growth"),
    "editor": ("editing", "editor"),
    "docs": ("processes", "docs"),
    "site-edit": ("sites.building", "edit"),
    "site-growth": ("sites.building", "growth"),
}


def machine(device):
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "hndl", "onnxruntime"))
    processor = names[0] if names else platform.machine()
    if device == "cuda":
        import torch

        processor = f"{torch.cuda.get_device_name()}; {processor}"
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, {packages}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}, or a prefix")
    parser.add_argument("--here", choices=ROWS, help="run one row in this process, to profile it")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where models run")
    args = parser.parse_args()
    if args.here:
        module, function, *arguments = ROWS[args.here]
        getattr(import_module(module), function)(*arguments, *[args.device] * (module == "running"))
        return 0
    for word in args.rows:
        if not any(row.startswith(word) for row in ROWS):
            parser.error(f"there is no row {word}: choose from {', '.join(ROWS)}")
    # pip leaves the peers with bytecode, which a checkout may lack.
    compileall.compile_dir(Path(opspec.__file__).parent, quiet=1)
    print(f"{machine(args.device)}\n\n{HEAD}", flush=True)
    start = time.perf_counter()
    # A process for each row, so that none inherits another's memory or caches.
    chosen = [row for row in ROWS if row.startswith(tuple(args.rows) or "")]
    command = [sys.executable, __file__, "--device", args.device, "--here"]
    failed = [row for row in chosen if subprocess.call([*command, row])]
    print(f"\nTook {time.perf_counter() - start:.0f} s.", *(f"{row} failed." for row in failed))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
