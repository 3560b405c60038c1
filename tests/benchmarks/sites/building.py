"""Rows that build and serve a site with a user's ops."""

import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from processes import OPSPEC, process
from results import line, within
from timing import show_time

import opspec

DOCS = [*OPSPEC, "docs", "--specs", "ops", "--no-plots"]
# Sizes differ from op to op, so that no example's answer is another's.
SPEC = """
version = 1
category = "mine"
summary = "{summary}"
description = "Follows `x` with its reverse, and then mixes the **features** again."
shape = "x[B, D] -> out[B, E]"
body = "h = concat(x, flip(x, dims=1)); out = linear(h, width)"
args.width = {{ type = "int", min = 1, binds = "E", positional = true, doc = "The new width." }}
examples = [
    {{ shape = "x[B, {size}] -> out", network = "{name}(7)" }},
    {{ shape = "x[B, 5] -> out[B, {size}]", network = "relu(); {name}()" }},
    {{ shape = "x[B, 5, {size}] -> out", network = "{name}(7)", error = "E_CONSTRAINT" }},
]
"""


def write_spec(folder, number, summary="Mirror and mix."):
    name = f"mine{number}"
    Path(folder, "ops").mkdir(exist_ok=True)
    text = SPEC.format(name=name, size=number + 8, summary=summary)
    Path(folder, "ops", f"{name}.toml").write_text(text)


def edit():
    """From saving a spec until Chromium shows it, under `--serve`."""
    from playwright.sync_api import sync_playwright

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_spec(folder, 0)
        whole = process([*DOCS, "--build"], cwd=folder)[0]
        log = Path(folder, "log")
        with log.open("w") as output:
            command = [*DOCS, "--serve", "--port", str(port)]
            server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        try:
            while "Serving on" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.5)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"http://127.0.0.1:{port}/reference/ops/mine0/")
            edits = []
            for number in range(5):
                time.sleep(4)  # as a writer reads the page
                start = time.perf_counter()
                write_spec(folder, 0, f"Edit {number}")
                page.wait_for_function(f"document.body?.textContent.includes('Edit {number}')")
                edits.append(time.perf_counter() - start)
        finally:
            server.terminate()
            server.wait()
    within(
        "A spec's edit, until the browser shows it",
        statistics.median(edits),
        "a whole build",
        whole,
        0.2,
    )


def growth():
    """An op should cost no more in a site of 1,000 than in a small one."""
    least = len(opspec.Registry())
    counts, times = [least, (least + 1000) // 2, 1000], []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "ops").mkdir()
            for number in range(count - least):
                write_spec(folder, number)
            times.append(process([*DOCS, "--build"], cwd=folder)[0])
        line(f"Build a site of {count:,} ops", show_time(times[-1]))
    earlier, later = ((times[n + 1] - times[n]) / (counts[n + 1] - counts[n]) for n in (0, 1))
    within(f"Each op from {counts[1]} to 1,000", later, f"each up to {counts[1]}", earlier, 1.25)
