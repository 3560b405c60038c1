"""Holds ops to the samples that the torch wheel carries, and prints the counts.

    python tests/judge/run.py [OP...]

Ops are paired with torch's entries by `known_as.torch`. Naming ops also prints why samples were not
accepted. The exit status is 1 if any was accepted wrongly.
"""

import argparse
import json
import re
import sys
import warnings
from collections import Counter, defaultdict
from importlib import import_module
from pathlib import Path
from statistics import mean

import torch
from samples import entries
from verdicts import judge

import opspec

COLUMNS = {
    "samples": "Samples",
    "accepted": "Accepted",
    "share": "Share",
    "float share": "In float32",
    "refused": "Refused",
    "unwritable": "Unwritable",
    "bad": "Must fail",
    "bad refused": "Of those, refused",
    "bad unwritable": "Of those, unwritable",
    "bad apart": "Apart",
    "wrong": "Wrong",
}


def pairs(registry, names):
    """Each entry that one of these ops is known by: its title, all its ops, and its samples."""
    known = {name: set(registry[name].spec.known_as.get("torch", ())) for name in registry}
    for title, spellings, samples in entries():
        ops = [registry[name] for name in registry if known[name] & spellings]
        if any(op.name in names for op in ops):
            dtypes = [port.dtype or "" for op in ops for port in op.spec.shape.inputs]
            yield title, ops, samples(with_complex=any("complex" in word for word in dtypes))


def counted(sample, verdict):
    """The counts to which a verdict adds one."""
    if sample.must_fail:
        return ["bad", "wrong" if verdict.kind == "wrong" else f"bad {verdict.kind}"]
    floats = ["float samples", f"float {verdict.kind}"] if sample.dtype == torch.float32 else []
    return ["samples", verdict.kind, *floats]


def print_table(title, rows):
    lines = [[title, *COLUMNS.values()], ["---", *["---:"] * len(COLUMNS)]]
    for name, counts in [*sorted(rows.items()), ("all", sum(rows.values(), Counter()))]:
        shares = {
            f"{of}share": f"{counts[f'{of}accepted'] / counts[f'{of}samples']:.1%}"
            for of in ("", "float ")
            if counts[f"{of}samples"]
        }
        lines.append([name, *[shares.get(key) or str(counts[key]) for key in COLUMNS]])
    widths = [min(28, max(map(len, column))) for column in zip(*lines, strict=True)]
    for name, *cells in lines:
        numbers = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        print(f"| {' | '.join([name.ljust(widths[0]), *numbers])} |")
    print()


def print_reasons(missed):
    """Each op's reasons, the commonest first. Those that differ only in numbers count as one."""
    for row, verdicts in sorted(missed.items()):
        groups = defaultdict(list)
        for title, verdict in verdicts:
            gist = re.sub(r"\[[^]]*\]|\([^)]*\)|-?\d[\d.e+-]*|u?int\d+", "", verdict.reason)
            groups[verdict.kind, title.endswith("fail"), gist].append((title, verdict))
        print(row)
        for group in sorted(groups.values(), key=len, reverse=True):
            title, first = group[0]
            kind = "WRONG" if first.kind == "wrong" else first.kind
            print(f"  {len(group):4} {kind} ({title}): {first.reason}")
            if first.network:
                print(" " * 9 + first.network.replace("\n", "; "))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*", metavar="OP", help="ops or categories; all, unless given")
    parser.add_argument("--specs", action="append", default=[], help="a folder of more specs")
    parser.add_argument("--json", type=Path, help="a file for each row's counts")
    options = parser.parse_args()
    registry = opspec.Registry(*options.specs)
    words = {name: {name, registry[name].spec.category} for name in registry}
    if unknown := set(options.ops).difference(*words.values()):
        parser.error(f"no such op or category: {', '.join(sorted(unknown))}")
    names = {name for name in registry if not options.ops or words[name] & set(options.ops)}
    for path in sorted(Path(__file__).with_name("adapters").glob("*.py")):
        import_module(f"adapters.{path.stem}")
    warnings.simplefilter("ignore")  # torch warns of the odd calls that it samples
    torch.set_grad_enabled(False)

    rows, categories, missed = defaultdict(Counter), defaultdict(Counter), defaultdict(list)
    for title, ops, samples in pairs(registry, names):
        row = ", ".join(op.name for op in ops)
        for sample in samples:
            verdict = judge(ops, sample)
            rows[row].update(counted(sample, verdict))
            categories[ops[0].spec.category].update(counted(sample, verdict))
            is_asked = options.ops and verdict.kind != (
                "refused" if sample.must_fail else "accepted"
            )
            title_shown = f"{title}, must fail" if sample.must_fail else title
            if verdict.kind == "wrong" or is_asked:
                missed[row].append((title_shown, verdict))

    print_table("Op", rows)
    if not options.ops:
        print_table("Category", categories)
        shares = [counts["accepted"] / counts["samples"] for counts in rows.values()]
        print(f"The mean of the shares of {len(rows)} ops is {mean(shares):.1%}.\n")
    print_reasons(missed)
    if options.json:
        options.json.write_text(json.dumps(rows), encoding="utf-8")
    return int(any(counts["wrong"] for counts in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
