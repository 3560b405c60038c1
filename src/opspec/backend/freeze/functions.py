"""From a model to its rewritten graph, and from a tuned graph to a plain function."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor, fx, nn

from opspec.backend.freeze.draws import same_draws
from opspec.backend.freeze.graph.layers import gather_layers
from opspec.backend.freeze.graph.merging import lasting_memory, merge_linear_layers, merge_repeats
from opspec.backend.freeze.graph.rewriting import simplify, skip_unused_rows
from opspec.backend.freeze.graph.tracing import trace


@contextmanager
def freezing_modes(device: torch.device) -> Iterator[None]:
    """Whatever modes the caller is in, what is made here works in all."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def or_warning(outcome: str) -> Iterator[None]:
    """A stage that fails costs speed alone: what was right before it stands."""
    try:
        yield
    except Exception as caught:
        warnings.warn(f"the frozen model {outcome}: {caught}", RuntimeWarning, stacklevel=6)


def rewritten_graph(
    model: nn.Module,
    inputs: Sequence[Tensor],
    handed_out: slice = slice(None),
    checks_forms: bool = False,
) -> fx.Graph:
    """`handed_out` says which of the output's tensors reach the user, who may change them."""
    graph = trace(model, inputs, checks_forms)
    simplify(graph)
    skip_unused_rows(graph)
    merge_repeats(graph)
    merge_linear_layers(graph)
    gather_layers(graph)
    output, lasting = graph.output_node(), lasting_memory(graph)
    with graph.inserting_before(output):
        for node in output.all_input_nodes[handed_out]:
            if node in lasting and "rank" in node.meta:
                output.replace_input_with(node, graph.call_method("clone", (node,)))
            elif node.meta.get("rank", 0) > 2:  # kernels may leave an image with its channels last
                output.replace_input_with(node, graph.call_method("contiguous", (node,)))
    return graph


def as_function(graph: fx.Graph) -> Callable[..., object]:
    """The graph as a plain function, which holds only the weights that it still reads."""
    code = graph.python_code("self")
    scope = dict(code.globals)
    exec(compile(code.src, "<opspec frozen graph>", "exec"), scope)
    constants = {str(n.target): n.meta["tensor"] for n in graph.find_nodes(op="get_attr")}
    return partial(scope["forward"], SimpleNamespace(**constants))


def with_programs(
    graph: fx.Graph,
    general: Callable[..., object],
    inputs: Sequence[Tensor],
    varying: Container[int] = (),
) -> Callable[..., object] | None:
    """The tuned graph as a function that runs native programs for inputs of these shapes.

    The inputs at the places in `varying` may have other shapes too. For the rest it calls
    `general`, which is the graph as a plain function.
    """
    # Calls change places in a program, and may be repeated, which a hook would see.
    notes = {key for node in graph.nodes for key in node.meta}
    if "product" not in notes or "hooked" in notes:
        return None
    from opspec.backend.freeze.native import machine
    from opspec.backend.freeze.native.programs import program, replay

    with same_draws(inputs[0].device):
        special = as_function(replay.replayed(graph, inputs))
    shapes = [(index, x.shape) for index, x in enumerate(inputs) if index not in varying]

    def run(*inputs: Tensor) -> object:
        nonlocal special
        if all(inputs[i].shape == shape and machine.is_plain(inputs[i]) for i, shape in shapes):
            try:
                return special(*inputs)
            except program.MismatchError:  # a size follows the data, and would do so again
                special = general
        return general(*inputs)

    return run
