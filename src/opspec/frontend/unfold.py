"""Unfolds a network's text into a draft: its calls in order, with no loop, block or import left."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from opspec.base.diagnostics import Error
from opspec.frontend import measures
from opspec.frontend.calls.builder import Builder
from opspec.frontend.draft import Draft, diagnose
from opspec.frontend.overrides import unused_overrides
from opspec.frontend.source import Source
from opspec.frontend.statements import Runner
from opspec.frontend.usage import output_tensor, uncalled, unused
from opspec.frontend.values import (
    LEFT_OUT,
    LimitError,
    Reading,
    Tensor,
    Text,
    Variables,
)
from opspec.spec.op import Catalog


def unfold(
    source: Source,
    ops: Catalog,
    inputs: Mapping[str, int | None],
    outputs: Sequence[str],
    known: Mapping[str, object],
    overrides: Mapping[str, object],
    reading: Reading,
    optional: Collection[str] = (),
) -> Draft:
    """The calls of `source`, with its mistakes.

    `inputs` maps each input's name to `None`, or to a count where it is a list of tensors.
    `known` holds values that the text may use; `overrides` replace the constants that it assigns,
    or fix a run-time size. The `optional` inputs may be `None` when the model runs.
    """
    text = Text(source, ops, overrides=dict(overrides))
    variables = Variables(text)
    written = source.contract.inputs if source.contract else ()
    variables.update({port.name: LEFT_OUT for port in written if port.optional})
    variables.update(known)
    runner = Runner(variables, reading)
    builder = runner.builder
    for name, count in inputs.items():
        tensors = tuple([builder.new_tensor() for _ in range(count or 1)])
        variables[name] = tensors if count else tensors[0]
        for index, tensor in enumerate(tensors):
            builder.root.inputs[f"{name}{index}" if count else name] = tensor.number
    builder.optional.update(builder.root.inputs[name] for name in optional)
    builder.current = Tensor(0) if inputs else None
    with within_limits(builder):
        runner.run(source.statements)
    for name, value in list(text.overrides.items()):
        if type(value) is int and isinstance(known.get(name), measures.Axes):
            text.first_values[name] = value
            del text.overrides[name]
    diagnostics = [*source.diagnostics, *builder.diagnostics.values(), *unused_overrides(variables)]
    results = tuple(
        [output_tensor(name, outputs, variables, builder, diagnostics) for name in outputs]
    )
    builder.root.outputs = tuple([tensor for tensor in results if tensor is not None])
    draft = Draft(
        source,
        builder.calls,
        builder.root,
        builder.tensors,
        results,
        diagnostics,
        builder.has_options,
        text.first_values,
        builder.contracted,
        runner.evaluator.constants.steps,
        frozenset(builder.optional),
    )
    if not diagnostics:
        diagnostics += unused(draft) + uncalled(variables)
    return draft


@contextmanager
def within_limits(builder: Builder) -> Iterator[None]:
    """Raise an `Error` at a limit, with the mistakes so far."""
    try:
        yield
    except (LimitError, RecursionError) as caught:
        source, over = builder.source, caught if isinstance(caught, LimitError) else None
        message = str(over or "the network is nested too deeply")
        limit = diagnose(source, over.node if over else None, builder.trail, "E_LIMIT", message)
        raise Error(*source.diagnostics, *builder.diagnostics.values(), limit) from None
