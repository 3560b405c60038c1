"""Builds the model of a program's text, with the original's weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
from attrs import frozen
from torch import Tensor, nn

from opspec.backend.importer.capture.borrowing import Loan
from opspec.backend.importer.convert.weights import Store
from opspec.backend.importer.places import CODE
from opspec.backend.importer.program import Program, Scope, Written
from opspec.backend.importer.rules.proposal import plan_of
from opspec.backend.importer.text.flat import write_flat
from opspec.backend.importer.text.order import in_reading_order
from opspec.backend.importer.text.writing import write
from opspec.backend.model import tensors
from opspec.backend.model.block import Network
from opspec.backend.model.build import skeleton
from opspec.base.diagnostics import Diagnostic, Error
from opspec.spec.registry import Registry


@frozen
class Imported:
    model: Network
    program: Program
    written: Written
    stored_keys: frozenset[str]  # those of the original's `state_dict`


def assembled(program: Program, registry: Registry, loan: Loan, store: Store) -> Imported:
    """Until `finish`, the model shares its parameters with the module on loan."""
    program = in_reading_order(program)
    refusal: tuple[Diagnostic, ...] = ()
    # A block must suit every call of it, so a flat text may resolve where blocks do not.
    for writer in (write, write_flat):
        written = writer(program)
        try:
            plan = plan_of(written.text, program.dtype, registry)
        except Error as caught:
            refusal = caught.diagnostics
            continue
        imported = Imported(skeleton(plan), program, written, loan.stored)
        fill(imported, loan, store)
        return imported
    message = "the module's calls do not make a valid network"
    helps = ("name fewer run-time sizes in `shape=`",) if program.sizes else ()
    raise Error(Diagnostic(CODE, message, helps=helps), *refusal)


def fill(imported: Imported, loan: Loan, store: Store) -> None:
    made: dict[str, Tensor] = {}
    parameters: dict[str, Tensor] = {}
    for key, weight in imported.written.weights.items():
        dtype = getattr(torch, imported.model.plan.weights[key].dtype)
        if weight.buffer:
            made[key] = store.values(weight).contiguous().to(dtype, copy=True)
        else:
            values = weight.of(loan.parameter(weight.source).data).to(dtype)
            own = nn.Parameter(values, not weight.frozen)
            made[key] = parameters.setdefault(weight.identity, own)
    tensors.assign_all(imported.model, made)


def finish(imported: Imported, loan: Loan, store: Store, surely: bool = True) -> None:
    """Undo what the comparisons did to the weights, and take the original's modes."""
    model, weights = imported.model, imported.written.weights
    loan.settle(surely)
    fill(imported, loan, store)
    for key, weight in weights.items():
        if weight.part:  # so that each can be saved alone
            own = model.get_parameter(key)
            own.data = own.data.clone()
        elif not weight.buffer and not (own := model.get_parameter(key)).is_contiguous():
            own.data = own.data.contiguous()
            # The module on loan gets a view of it, which frees the other copy.
            if (lent := loan.parameter(weight.source)).dtype == own.dtype:
                lent.data = own.data.t() if weight.transposed else own.data
    model.train(loan.was_training(loan.module))
    modes = {path: loan.was_training(module) for module, path in loan.paths.items()}
    layers = [node for node in model.plan.walk() if node.instance and not node.children]
    calls = list(_calls_with_modes(imported.program.root, modes))
    if [node.op for node in layers] == [name for name, _ in calls]:
        for node, (_, training) in zip(layers, calls, strict=True):
            if training != model.training:
                model.get_submodule(node.path).train(training)


def _calls_with_modes(scope: Scope, modes: Mapping[str, bool]) -> Iterator[tuple[str, bool]]:
    for item in scope.items:
        if isinstance(item, Scope):
            yield from _calls_with_modes(item, modes)
        else:
            yield item.op.name, modes.get(scope.path, modes[""])
