"""Rows that time whole processes. Little is imported: a child's memory starts from this one's."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import networks
from results import ahead, show_memory, under, within
from timing import alternate

OPSPEC = [sys.executable, "-m", "opspec"]


def process(command, status=0, cwd=None):
    """The seconds and the peak bytes of a command, which must exit with `status`."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=output, cwd=cwd)
        _, code, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(code)
        if child.returncode != status:
            output.seek(0)
            raise RuntimeError(
                f"{command} exited with {child.returncode}: {output.read().decode()}"
            )
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def python(code):
    return process([sys.executable, "-c", code], cwd=Path(__file__).parent)


def compare(trials, rounds):
    """Each trial's median seconds and median peak bytes."""
    found = alternate(trials, rounds)
    return {name: [*map(statistics.median, zip(*found[name], strict=True))] for name in found}


def vit_command(command, variant):
    return process([*OPSPEC, command, "vit_base", "--set", f"width={768 + 12 * variant}"])


def start():
    """A new process resolves and prints ViT-Base."""

    def resolving(package):
        def trial(variant):
            vit = networks.vit(variant)
            return python(
                f"import {package}\nprint({package}.resolve({vit.text!r}, **{vit.contract}))"
            )

        return trial

    trials = {"Python": resolving("opspec"), "hndl": resolving("hndl")}
    found = compare(trials | {"command line": lambda n: vit_command("check", n)}, 15)
    for way in ("Python", "command line"):
        work = f"New process resolves ViT-Base, {way}"
        ahead(work, found[way][0], "hndl", found["hndl"][0], 10)
        under(f"{work}: memory", found[way][1], 60 << 20, show_memory)


def pretrained():
    """A new process loads a checkpoint from the Hub's cache, and runs it on eight tokens."""
    run = "torch.no_grad()(model)(torch.ones(1, 8, dtype=torch.int64))"
    run += "\nimport os\nos._exit(0)"  # the time ends at the output, not after Python has tidied up
    for name, kind in {
        "openai-community/gpt2": "GPT2LMHeadModel",
        "HuggingFaceTB/SmolLM2-135M-Instruct": "LlamaForCausalLM",
        "google-bert/bert-base-uncased": "BertForMaskedLM",
    }.items():
        calls = {
            "opspec": f"opspec.from_pretrained({name!r})",
            "transformers": f"transformers.{kind}.from_pretrained({name!r}, dtype=torch.float32)",
        }
        codes = {who: f"import torch, {who}\nmodel = {call}\n{run}" for who, call in calls.items()}
        python(codes["opspec"])  # the download is not timed
        found = compare({who: lambda _, code=code: python(code) for who, code in codes.items()}, 3)
        work = f"New process to the first output of {name.partition('/')[2]}"
        ahead(work, found["opspec"][0], "transformers", found["transformers"][0], 2)


def summary():
    """A new process prints the summary of ViT-Base."""
    peer = (
        "import by_hand, torchinfo\ntorchinfo.summary(by_hand.ViT({}), (1, 3, 224, 224), depth=3)"
    )
    trials = {
        "opspec": lambda n: vit_command("summary", n),
        "torchinfo": lambda n: python(peer.format(768 + 12 * n)),
    }
    ours, theirs = compare(trials, 5).values()
    ahead("Summary of ViT-Base, whole process", ours[0], "torchinfo", theirs[0], 15)
    ahead("Summary of ViT-Base: memory", ours[1], "torchinfo", theirs[1], 10, show_memory)


def errors():
    """A new process reports an ordinary mistake in a zoo network, with suggestions."""
    from opspec.base.resources import NETWORKS

    mistakes = [
        ("heads that do not divide the width", "vit_base", r"heads = 12", "heads = {}", (7, 5, 11)),
        ("an image that patches do not fill", "vit_base", r"224, 224", "{}, 224", (225, 230, 250)),
        ("a misspelt op", "gpt2", r"layer_norm", "{}", ("layernorm", "layer_nrm", "LayerNorm")),
        ("a residual sum of unequal widths", "resnet50", r"4 \* ch", "{} * ch", (2, 3, 5)),
        ("an image that cannot be reached", "dcgan_generator", r"64, 64", "{}, 64", (60, 70, 100)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wrong.opnet")
        for what, name, pattern, wrong, values in mistakes:
            text, times = (NETWORKS / f"{name}.opnet").read_text(encoding="utf-8"), []
            for value in values:
                first_in_code = rf"(?m)^([^#\n]*?){pattern}"
                changed = re.sub(first_in_code, rf"\g<1>{wrong.format(value)}", text, count=1)
                path.write_text(changed, encoding="utf-8")
                times.append(process([*OPSPEC, "check", path], status=1)[0])
            under(f"Error in `{name}`: {what}", statistics.median(times), 0.5)


def z3():
    """A new process settles sizes that propagation leaves coupled."""
    # Three unknown widths, too many to try in turn, of which the outputs give only mixtures.
    text = """
        x[B, 4] -> p[B, {}], q[B, {}], r[B, {}]
        def outer(u, v):
            return flatten(unsqueeze(u, 2) @ unsqueeze(v, 1))
        a, b, c = linear(x), linear(x), linear(x)
        p = concat(outer(a, b), c)
        q = concat(outer(b, c), a)
        r = concat(a, b, c)
    """
    code = "import sys, opspec\nopspec.resolve({!r})\nassert 'z3' in sys.modules"
    widths = [(a, 300, 512) for a in range(700, 705)]
    texts = [text.format(a * b + c, b * c + a, a + b + c) for a, b, c in widths]
    times = [python(code.format(each))[0] for each in texts]
    under("New process solves coupled sizes with z3", statistics.median(times), 0.5)


def docs():
    """`opspec docs` writes the pages of the whole catalog, and mkdocs builds them."""
    ours, theirs = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            ours.append(process([*OPSPEC, "docs", "--no-plots", "--out", "book"], cwd=folder)[0])
            build = [sys.executable, "-m", "mkdocs", "build", "--quiet"]
            theirs.append(process(build, cwd=Path(folder, "book"))[0])
    work = "`opspec docs`, without plots"
    within(work, statistics.median(ours), "mkdocs build", statistics.median(theirs), 0.2)
