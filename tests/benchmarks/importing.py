"""Times `opspec.from_torch` on BERT-Base beside `torch.export`, and measures its peak memory.

python tests/benchmarks/importing.py [BATCH LENGTH]
"""

import sys
import threading
import time

import psutil
import torch
import transformers

import opspec

SHAPE = "input_ids[B, T], attention_mask[B, T]"
ROUNDS = 3


def export(module, ids, mask):
    sizes = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    return torch.export.export(module, (ids, mask), dynamic_shapes=(sizes, sizes))


def export_fixed(module, ids, mask):
    return torch.export.export(module, (ids, mask))


def import_(module, ids, mask):
    return opspec.from_torch(module, ids, mask, shape=SHAPE)


def seconds(function, *args):
    start = time.perf_counter(), time.process_time()
    function(*args)
    return time.perf_counter() - start[0], time.process_time() - start[1]


def added_memory(function, *args):
    """The most that the process grows by meanwhile."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        function(*args)
    finally:
        done.set()
        watcher.join()
    return max(seen) - seen[0]


def main(batch=2, length=32):
    ids = torch.randint(1000, (batch, length))
    inputs = ids, torch.ones_like(ids)
    tiny = transformers.BertConfig(hidden_size=12, intermediate_size=12, num_hidden_layers=1)
    for function in (export, import_):  # neither is charged for importing torch's compiler
        function(transformers.BertModel(tiny).eval(), *inputs)
    module = transformers.BertModel(transformers.BertConfig()).eval()
    weights = sum(parameter.nbytes for parameter in module.parameters())
    copies = 1 + added_memory(import_, module, *inputs) / weights
    rounds = [[seconds(f, module, *inputs) for f in (export, import_)] for _ in range(ROUNDS)]
    theirs, ours = (min(times) for times in zip(*rounds, strict=True))
    print(f"BERT-Base at [{batch}, {length}], {torch.get_num_threads()} threads")
    for index, clock in enumerate(("wall", "CPU")):
        times = f"torch.export {theirs[index]:.2f} s, from_torch {ours[index]:.2f} s"
        print(f"{clock}: {times}, ratio {ours[index] / theirs[index]:.2f}")
    fixed = min(seconds(export_fixed, module, *inputs)[0] for _ in range(ROUNDS))
    print(f"torch.export with no run-time size, which does less: {fixed:.2f} s")
    print(f"peak memory: {copies:.2f} copies of the weights, the original's included")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
