"""Checks that each argument changes something."""

from __future__ import annotations

import ast
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import torch
from attrs import evolve
from torch import Tensor

from opspec.base.diagnostics import Error
from opspec.spec.format import python
from opspec.spec.format.arguments import ArgumentError
from opspec.spec.op import Op
from opspec.verify.cases.case import Case
from opspec.verify.cases.choices import BITS, Chooser, values_of
from opspec.verify.cases.generate import accepted_case
from opspec.verify.checks.watched_model import WatchedModel, identical, scramble
from opspec.verify.failure import Failure, declaring

# An argument may act only beside others, so more calls are drawn before it is blamed.
_MORE_CALLS = 40
_OTHER_VALUES = 6
_SELDOM = 0.25
# Limits act only on values beyond them, guards only near zero, and equality only on round ones.
_CHANGES: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda x: x * 1000,
    lambda x: x / 1000,
    lambda x: (x * 2).round(),
)

_Effects = list[object]


def check_arguments(op: Op, cases: Sequence[Case], chance: random.Random) -> None:
    spec = op.spec
    known: dict[tuple[str, str], _Effects] = {}

    def effects(case: Case, dtype: str) -> _Effects:
        if (case.text, dtype) not in known:
            known[case.text, dtype] = _effects(case, dtype)
        return known[case.text, dtype]

    for name, argument in spec.args.items():
        is_size = argument.binds or argument.type == "sizes"
        if is_size or name in spec.verify.no_effect or _is_limit(op, name):
            continue
        if _is_compared(op, name):
            continue
        tried, refused = [], 0
        for case, other, dtype in _pairs(op, name, cases, chance):
            # Calls that fail are for the other checks to report.
            with suppress(Error, Failure):
                if other.is_refused:
                    refused += 1
                    continue
                if not _same(effects(case, dtype), effects(other, dtype)):
                    break
                tried.append(case if name in case.args else other)
        else:
            # An argument that the shapes must nearly always follow cannot be changed alone.
            if len(tried) > _SELDOM * refused:
                message = f"`{name}` changes no weight, output or gradient, in eval or in training"
                fix = f"use it, or list values at which it acts: `samples.{name} = [...]`"
                helps = (fix, declaring(f'no_effect.{name} = "Why."'))
                network = min((case.text for case in tried), key=len)
                key = ("args", name)
                raise Failure("argument", spec, key, message, helps=helps, network=network)


def _is_compared(op: Op, name: str) -> bool:
    """Whether the op and a reference both read it, and so have been seen to agree on it."""
    spec = op.spec
    codes = [spec.body or ""]
    if spec.torch:
        codes += [code.code for _, code in python.snippets(spec.torch)]
        codes += [spec.torch.forward.code] if spec.torch.forward else []
    names = {name}
    for _ in spec.let:
        names |= {key for key, formula in spec.let.items() if names & formula.names}
    return all(
        any(names & python.names(code)[0] for code in group)
        for group in (codes, [reference.code for reference in spec.reference])
    )


def _is_limit(op: Op, name: str) -> bool:
    """Whether it turns a rule on, or says how large a size may be, as in `T <= max_length`."""
    for relation in op.spec.relations:
        if relation.when and name in relation.when.names:
            return True
        for node in ast.walk(relation.require.tree):
            match node:
                case ast.Compare(_, [*_, ast.Lt() | ast.LtE()], [*_, ast.Name(id=limit)]):
                    if limit == name:
                        return True
                case ast.Compare(ast.Name(id=limit), [ast.Gt() | ast.GtE()]) if limit == name:
                    return True
    return any(port.below and name in port.below.names for port in op.spec.ports.values())


def _pairs(
    op: Op, name: str, cases: Sequence[Case], chance: random.Random
) -> Iterator[tuple[Case, Case, str]]:
    """An accepted call, one that differs in this argument only, and a dtype to run them in."""
    values = [*values_of(op, name), *(case.args[name] for case in cases if name in case.args)]
    values = list({repr(value): value for value in values}.values())[:_OTHER_VALUES]
    drawn = (
        accepted_case(op, Chooser(lambda: chance.getrandbits(BITS))) for _ in range(_MORE_CALLS)
    )
    busiest = sorted(cases, key=lambda case: -len(case.args))
    for case, dtype in itertools.chain(
        ((case, "float32") for case in busiest),
        ((case, "bfloat16") for case in busiest),
        ((case, "float32") for case in drawn if case),
    ):
        without = evolve(case, args={key: v for key, v in case.args.items() if key != name})
        others = [case.with_argument(name, value) for value in values]
        for other in others if op.index[name] in op.required else [without, *others]:
            with suppress(ArgumentError):
                if other.values != case.values:
                    yield case, other, dtype


def _effects(case: Case, dtype: str) -> _Effects:
    """All that can be seen of a call."""
    watched = WatchedModel(case.op.spec, case.resolve(dtype), case.sizes, "cpu")
    model = watched.model
    seen: _Effects = [[(key, p.requires_grad) for key, p in model.named_parameters()]]
    seen += [tensor.clone() for tensor in model.state_dict().values()]
    scramble(watched.model)
    runs = [(torch.clone, True), (torch.clone, False), *((change, False) for change in _CHANGES)]
    for change, training in runs:
        leaves = [
            change(t).requires_grad_() if t.is_floating_point() else t for t in watched.inputs
        ]
        inputs = [leaf.clone() for leaf in leaves]
        model.zero_grad()
        # Changed inputs may be invalid, and a batch too small to train on.
        with suppress(Failure, RuntimeError):
            outputs = watched.call(inputs, training)
            seen += [tensor.detach().clone() for tensor in (*outputs, *inputs, *model.buffers())]
            moving = [tensor for tensor in outputs if tensor.requires_grad]
            torch.autograd.backward(moving, [torch.randn_like(tensor) for tensor in moving])
            seen += [tensor.grad for tensor in (*leaves, *model.parameters())]
    return seen


def _same(first: _Effects, second: _Effects) -> bool:
    return len(first) == len(second) and all(
        identical(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else _equal(a, b)
        for a, b in zip(first, second, strict=True)
    )


def _equal(a: object, b: object) -> bool:
    return type(a) is type(b) and a == b
