"""The contracts of imported networks.

The caller's tensors take the place of the inputs, as a `shape=` would, and the outputs still hold.
"""

from __future__ import annotations

from collections.abc import Iterator

from opspec.base.dtypes import dtype_name, in_plan
from opspec.frontend.draft import DraftBlock
from opspec.infer.contract import CONTRACT, End, axis_size
from opspec.infer.solver import Solver
from opspec.symbolic.condition import equal
from opspec.symbolic.expression import environment
from opspec.symbolic.pattern import Port
from opspec.symbolic.scope import Need, Scope
from opspec.symbolic.size import unknowns


def check_imported_outputs(solver: Solver) -> None:
    for block in solver.draft.networks:
        for end, tensor in _ends(solver, block, False):
            solver.check_output(end, tensor)


def default_imported_inputs(solver: Solver) -> None:
    """A size that is still open takes the one that the network was written for."""
    for block in solver.draft.networks:
        for end, tensor in _ends(solver, block, True):
            shape = solver.types[tensor][0]
            if end.shape is None or len(end.shape) != len(shape):
                continue
            template = f"axis {{2}} of the input `{end.name}` is {{0}}, but should be {{1}}"
            for axis, (got, size) in enumerate(zip(shape, end.shape, strict=True)):
                if unknowns(solver.system.resolve(got)):
                    solver.require(
                        Need(equal(got, size), CONTRACT, template, (got, size, axis)), end
                    )


def _ends(solver: Solver, block: DraftBlock, of_inputs: bool) -> Iterator[tuple[End, int]]:
    """Its ports. An axis that the contract leaves open has the size that the tensor has."""
    assert block.imported
    _, source, constants = block.imported
    assert source.contract
    inputs = [
        (port, block.inputs[port.name])
        for port in source.contract.inputs
        if port.name in block.inputs
    ]
    outputs = list(zip(source.contract.outputs, block.outputs, strict=True))
    env = environment(Scope()) | constants

    def end_of(port: Port, tensor: int) -> End:
        dtype = port.dtype and in_plan(dtype_name(port.dtype), solver.task.compute)
        end = End(port.name, None, dtype, source.contract_span(port.extent))
        if port.axes is not None:
            actual = solver.types[tensor][0]
            fits = len(actual) == len(port.axes)
            for axis, size in zip(port.axes, actual if fits else (), strict=False):
                if axis.kind == "size" and axis.value.name:
                    env.setdefault(axis.value.name, size)
            sizes = [
                axis_size(end, axis, env)
                if axis.kind == "size" and axis.value.names <= env.keys()
                else (actual[position] if fits else 1)
                for position, axis in enumerate(port.axes)
            ]
            end.shape = tuple(sizes)
        solver.inner_ends[end] = tensor
        return end

    for is_input, pairs in ((True, inputs), (False, outputs)):
        ends = [(end_of(port, t), t) for port, t in pairs if t in solver.types]
        yield from ends if is_input == of_inputs else ()
