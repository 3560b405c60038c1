"""Rows that resolve networks in a warm process."""

import gc
import itertools
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import networks
from results import ahead, show_memory, within
from timing import medians, seconds

import opspec


def resolve_time(package, make, variant):
    network = make(variant)
    return seconds(lambda: package.resolve(network.text, **network.contract))


def resolve():
    """Resolve ViT-Base, a generator that is solved backward, ResNet-50 and deep MLPs."""
    import hndl

    cases = [
        ("ViT-Base", networks.vit, 101),
        ("a generator, backward", networks.generator, 101),
        ("ResNet-50", networks.resnet50, 101),
        ("a 1,000-node MLP", networks.deep_mlp, 9),
        ("a 1,000-node MLP of random widths", networks.varied_mlp, 9),
    ]
    for name, make, rounds in cases:
        trials = {package: partial(resolve_time, package, make) for package in (opspec, hndl)}
        for trial, variant in itertools.product(trials.values(), range(rounds // 10 + 1)):
            trial(rounds + variant)  # warms up on variants that no round uses
        found = medians(trials, rounds)
        ahead(f"Resolve {name}", found[opspec], "hndl", found[hndl], 2)


def export():
    """Resolve a network and write it as PyTorch source."""
    import hndl

    def ours(network, path):
        opspec.export_python(opspec.resolve(network.text, **network.contract), path)

    def theirs(network, path):
        path.write_text(hndl.resolve(network.text, **network.contract).to_python_source())

    cases = {"ViT-Base": networks.vit, "a 1,000-node MLP": networks.deep_mlp}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.py")
        for name, make in cases.items():
            trials = {
                write: lambda n, write=write, make=make: seconds(partial(write, make(n), path))
                for write in (ours, theirs)
            }
            for trial in trials.values():
                trial(30)
            found = medians(trials, 15)
            ahead(f"Export {name} as source", found[ours], "hndl", found[theirs], 2)


def growth():
    """Time and memory for each node, at 100,000 nodes and at 1,000."""
    kinds = {
        "forward": networks.deep_mlp,
        "backward": networks.backward_chain,
        "branching": networks.residual_chain,
    }
    for kind, make in kinds.items():
        sized = {nodes: partial(make, nodes=nodes) for nodes in (1000, 100_000)}
        resolve_time(opspec, make, 10)
        times = medians({n: partial(resolve_time, opspec, each) for n, each in sized.items()}, 3)
        work, peer = f"100,000 nodes, {kind}: {{}} for each", "1,000 nodes"
        within(work.format("time"), times[100_000] / 100_000, peer, times[1000] / 1000, 1.5)
        small, large = (peak_bytes(each(20)) / nodes for nodes, each in sized.items())
        within(work.format("memory"), large, peer, small, 1.5, show_memory)


def peak_bytes(network):
    gc.collect()
    tracemalloc.start()
    opspec.resolve(network.text, **network.contract)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
