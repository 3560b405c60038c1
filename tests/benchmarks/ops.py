"""Times every op's forward and backward pass beside its torch or transformers equivalent.

    python tests/benchmarks/ops.py [OP...]

An op that neither library has is timed beside its spec's `reference`, which is written to be plain
rather than fast, so that ratio is no target.

Each file in rows/ may have these lists. A row starts with its inputs, which end in ` -> a, b` where
there are several outputs, and its call.

    SAME_CALL     (inputs, call): torch's function of that name takes the same text
    FUNCTIONS     (inputs, call, what computes the same numbers from those inputs alone)
    LAYERS        (inputs, call, what makes the equivalent layer, with weights of its own)
    WITHOUT_PEER  (inputs, call)

A function of torch that needs only tensors of one shape needs no row. Any other op with no row is
timed on its first example.
"""

import argparse
import re
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
import transformers as hf
from row_parts import TOKENS, Called
from timing import race, show_time
from torch import nn
from torch.nn import functional as F

import opspec
from opspec.backend.model.samples import sample_inputs, sample_sizes
from opspec.backend.snippets import Snippet, function
from opspec.spec.format import python
from opspec.symbolic.expression import applies, namespace
from opspec.symbolic.show import plain
from opspec.verify.cases.case import Case
from opspec.verify.checks.watched_model import as_tensors

LIMIT = 1.1


def as_module(call):
    return call if isinstance(call, nn.Module) else Called(call)


def namesake(op):
    """The function of torch that has the op's name, if the spec lists one."""
    homes = {"torch": torch, "F": F, "torch.fft": torch.fft, "torch.linalg": torch.linalg}
    listed = [
        home
        for prefix, home in homes.items()
        if f"{prefix}.{op.name}" in op.spec.known_as.get("torch", ())
    ]
    return getattr(listed[0], op.name) if listed else None


def same_call(op, inputs, call):
    """What makes a module that runs the text of `call` on torch's own function."""
    names = ", ".join(re.findall(r"(\w+)\[", inputs.partition("->")[0]))
    return lambda: Called(eval(f"lambda {names}: {call}", {op.name: namesake(op)}))


def derived_row(op):
    """The row of a function of torch that takes a batch of tokens at each input, and no more."""
    if namesake(op) is None:
        return None
    ports = [port for port in op.spec.shape.inputs if not port.optional]
    inputs = ", ".join(
        TOKENS.replace("x", port.name) + (":bool" if port.dtype == "bool" else "") for port in ports
    )
    call = f"{op.name}({', '.join(port.name for port in ports)})"
    try:
        plan_of_row(inputs, call)
    except opspec.Error:  # it needs arguments, or other shapes
        return None
    return inputs, call, same_call(op, inputs, call)


def all_rows(registry):
    """Each op's inputs, its call, and what makes its peer (None if it has no peer)."""
    rows = {}
    for path in sorted(Path(__file__).with_name("rows").glob("*.py")):
        tables = vars(import_module(f"rows.{path.stem}"))
        for inputs, call in tables.get("SAME_CALL", []):
            rows[name_in(call)] = inputs, call, same_call(registry[name_in(call)], inputs, call)
        for inputs, call, peer in tables.get("FUNCTIONS", []):
            rows[name_in(call)] = inputs, call, partial(as_module, peer)
        for inputs, call, make in tables.get("LAYERS", []):
            rows[name_in(call)] = inputs, call, make
        for inputs, call in tables.get("WITHOUT_PEER", []):
            rows[name_in(call)] = inputs, call, None
    derived = {name: derived_row(registry[name]) for name in registry if name not in rows}
    return rows | {name: row for name, row in derived.items() if row}


def name_in(call):
    return call.partition("(")[0]


def plan_of_row(inputs, call):
    inputs, _, results = inputs.partition(" -> ")
    return opspec.resolve(f"{inputs} -> {results or 'out'}\n{results or 'out'} = {call}")


def plan_of_example(op):
    example = next(example for example in op.spec.examples if not example.error)
    plan = opspec.resolve(f"{example.shape}\n{example.network}", registry=op.registry)
    instance = next(node.instance for node in plan.walk() if node.op == op.name)
    return Case.of(instance, sample_sizes(plan)).resolve("float32")


def reference_for(instance, module):
    """The first of the spec's references that covers the call, on the module's own weights."""
    spec, env = instance.op.spec, namespace(instance.values)
    code = next(r.code for r in spec.reference if applies(r.when, env))
    scope = {name: plain(value) for name, value in env.items() if name.isidentifier()}
    scope |= {"weights": module.state_dict(keep_vars=True), "compute": torch.float32}
    scope |= {port.name: None for port in spec.shape.inputs} | {"training": False}
    names = tuple(sorted(python.names(code)[0] & scope.keys()))
    compute = function("reference", names, Snippet.of(spec, code), Snippet.helpers(spec, "verify"))

    def call(owner, *inputs):
        given = (
            scope | dict(zip(instance.ports, inputs, strict=True)) | {"training": owner.training}
        )
        return compute(*[given[name] for name in names])

    return Called(call, module)


def check_alike(ours, peer, inputs, shares_weights):
    """A ratio means something only if both sides do the same job."""
    counts = [sum(weight.numel() for weight in side.parameters()) for side in (ours, peer)]
    assert abs(counts[0] - counts[1]) <= 0.01 * counts[0], f"parameters differ: {counts}"
    outputs = []
    for side in (ours, peer):
        torch.manual_seed(0)  # some ops draw numbers
        with torch.no_grad():
            outputs.append(as_tensors(side.eval()(*inputs)))
    for a, b in zip(*outputs, strict=True):
        assert a.shape == b.shape and b.isfinite().all(), f"{a.shape} beside {b.shape}"
        if shares_weights or not counts[0]:
            torch.testing.assert_close(a, b, rtol=1e-3, atol=1e-3, check_dtype=False)


def forward(module, inputs):
    module.eval()
    return lambda: module(*inputs)


def forward_and_backward(module, inputs):
    """None where no output has a gradient."""
    inputs = [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in inputs]
    leaves = [tensor for tensor in (*inputs, *module.parameters()) if tensor.requires_grad]
    outputs = as_tensors(module.train()(*inputs))
    seeds = [torch.randn_like(output) for output in outputs if output.requires_grad]

    def call():
        outputs = [output for output in as_tensors(module(*inputs)) if output.requires_grad]
        return torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)

    return call if seeds else None


def measure(op, row, budget):
    """Whether the op has a real peer, then (ours, theirs) in seconds for each pass it has."""
    torch.manual_seed(0)
    plan = plan_of_row(*row[:2]) if row else plan_of_example(op)
    ours, inputs = plan.build(seed=0)[0], list(sample_inputs(plan).values())
    make = row[2] if row else None
    peer = make() if make else reference_for(plan.nodes[0].instance, ours)
    check_alike(ours, peer, inputs, shares_weights=not make)
    times = []
    for prepare in (forward, forward_and_backward):
        with torch.set_grad_enabled(prepare is not forward):
            try:
                calls = {"ours": prepare(ours, inputs), "peer": prepare(peer, inputs)}
                if all(calls.values()):
                    times.append(tuple(race(calls, budget).values()))
            except RuntimeError as caught:  # torch has no backward pass for some inputs
                if not re.search("derivative for|not differentiable", str(caught)):
                    raise
    return make is not None, times


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*", metavar="OP", help="all, unless given")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each timing")
    options, registry = parser.parse_args(), opspec.Registry()
    if unknown := [name for name in options.ops if name not in registry]:
        parser.error(f"no such op: {', '.join(unknown)}")
    hf.logging.set_verbosity_error()
    print(f"torch {torch.__version__}, float32, threads: {torch.get_num_threads()}")
    titles = "".join(f"{title:>12}{'peer':>10}{'ratio':>7}" for title in ("forward", "+ backward"))
    print(f"{'op':22}{titles}")
    rows, slower, peerless = all_rows(registry), [], []
    for name in options.ops or registry:
        real, times = measure(registry[name], rows.get(name), options.budget)
        if not real:
            peerless.append(name)
        elif any(ours > LIMIT * peer for ours, peer in times):
            slower.append(name)
        cells = "".join(f"{show_time(a):>12}{show_time(b):>10}{a / b:7.2f}" for a, b in times)
        print(f"{name:22}{cells:58}{'' if real else '  no peer'}".rstrip(), flush=True)
    print(f"\nOver {LIMIT} times their peer's time: {', '.join(slower) or 'none'}")
    print(f"With no peer, so timed beside their reference: {', '.join(peerless) or 'none'}")


if __name__ == "__main__":
    main()
