"""Times the language server from outside, from an edit of a zoo network to its answer."""

import re
import runpy
import statistics
import tempfile
import time
from pathlib import Path

from results import line, under
from timing import show_time

from opspec.base import resources

Client = runpy.run_path(str(Path(__file__).parents[1] / "editor/server/client.py"))["Client"]
TARGET = 0.05
ADVISED_EVERY = 20


def edits(text):
    """Each number one higher; and each line misspelt, half typed, gone, and back as it was."""
    lines = text.split("\n")
    for index, whole in enumerate(lines):
        code = whole.partition("#")[0].rstrip()
        numbers = re.finditer(r"(?<![\w.])\d+(?![\w.])", code)
        changed = [f"{code[: n.start()]}{int(n[0]) + 1}{code[n.end() :]}" for n in numbers]
        changed += [code.replace("(", "q(", 1), code[: len(code) // 2], "", whole] if code else []
        for new in dict.fromkeys(changed):
            yield "\n".join([*lines[:index], new, *lines[index + 1 :]])


def answered(client, file, text):
    """The seconds until both the hints and the diagnostics are in, and the diagnostics."""
    start = time.perf_counter()
    client.write(file, text)
    client.hints(file)
    found = client.diagnostics(file)
    return time.perf_counter() - start, found


def editor():
    """Each edit follows at once, and so meets the advice on the last one under way."""
    sound, wrong, fixes = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        client, file = Client(Path(folder)), Path(folder, "edited.opnet")
        answered(client, file, (resources.NETWORKS / "vit_base.opnet").read_text("utf-8"))
        started = time.perf_counter() - start
        for path in sorted(resources.NETWORKS.glob("*.opnet")):
            answered(client, file, text := path.read_text("utf-8"))
            for edited in edits(text):
                seconds, found = answered(client, file, edited)
                (wrong if found else sound).append((seconds, path.stem))
                if found and len(wrong) % ADVISED_EVERY == 0:
                    start = time.perf_counter()
                    client.fixes(file)
                    fixes.append(seconds + time.perf_counter() - start)
        client.stop()
    line("Language server: start, and ViT-Base's hints", show_time(started))
    for kind, times in (("sound", sound), ("wrong", wrong)):
        seconds, (worst, name) = [each for each, _ in times], max(times)
        late = sum(each >= TARGET for each in seconds)
        under(f"Median of {len(times):,} {kind} edits", statistics.median(seconds), TARGET)
        under(f"The slowest, in {name}; {late} missed the target", worst, TARGET)
    line("Until the fixes are in: median", show_time(statistics.median(fixes)))
    line("Until the fixes are in: slowest", show_time(max(fixes)))
