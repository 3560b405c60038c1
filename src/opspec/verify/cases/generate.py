"""Draws calls that an op's relations accept.

Arguments and ranks are drawn first. The relations are then evaluated on unknown sizes, and the
sizes are fitted to the conditions that come out, so divisibility rules cost no rejections.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import evolve

from opspec.base.diagnostics import Error
from opspec.base.dtypes import COMPUTE, FAMILIES
from opspec.ir.weights import declared_weights
from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.format.arguments import ArgumentError, misfit
from opspec.spec.op import Op
from opspec.symbolic.condition import conjuncts
from opspec.symbolic.search import connected
from opspec.symbolic.show import plain, predicate
from opspec.symbolic.size import Atom, Dim, Unknown, from_data, leaves, substitute, unknowns
from opspec.verify.cases.case import Case
from opspec.verify.cases.choices import LEFT_OUT, Chooser, draw_argument, sampled_sizes

# Subjects of choices. They are no identifiers, so that no argument's name can be one.
_RANKS, _SIZES, _DTYPES = "the ranks", "the sizes", "the dtypes"
_REPAIRS = 80
_LARGEST_SIZE = 1024
_BRANCHES = 12
_BACKTRACKS = 60
_MOST_VALUES = 40_000
_MOST_WEIGHTS = 1_000_000
_PACK_LENGTHS = (2, 1, 3, 1, 2, 0, 2, 1, 3, 4)
_OTHER_DTYPES = ("int64", "int32", "bool", "float64", "float16")


def accepted_case(op: Op, chooser: Chooser) -> Case | None:
    """A small call that the relations accept, or `None` if repeated repairs found none."""
    for repairs in range(_REPAIRS):
        found = _draw_case(op, chooser)
        if isinstance(found, Case):
            return found
        # Mostly a choice that the broken rule names; now and then any other.
        chooser.reroll(found if repairs % 4 < 3 else ())
    return None


def _draw_case(op: Op, chooser: Chooser) -> Case | set[str]:
    """A case, or the subjects of the choices that may have ruled it out."""
    ports, ranks = _draw_ports(op, chooser)
    axes = [[Unknown(f"{p}.{a}", "?") for a in range(rank)] for p, rank in enumerate(ranks)]
    shapes = tuple([tuple([axis.size for axis in own]) for own in axes])
    extension = chooser.pick((2, 1, 3), _RANKS, "open")
    lengths: dict[str, int] = {}
    # The first evaluation tells how many values each `ints` needs, for the second.
    rank = ranks[0] if ranks else 0
    for _ in range(2):
        drawn = {n: draw_argument(op, n, chooser, rank, lengths.get(n)) for n in op.names}
        args = {name: value for name, value in drawn.items() if value is not LEFT_OUT}
        case = Case(
            op, args, ports, shapes, _draw_dtypes(op, args, ports, chooser, op.input_dtypes)
        )
        try:
            ev = case.evaluate(extension)
        except ArgumentError:
            return set(args)
        if not (lengths := _lengths(op, ev, chooser)):
            break
    if ev.outputs:
        words = op.input_dtypes_at(ev.env)
        case = evolve(case, dtypes=_draw_dtypes(op, args, ports, chooser, words))
    if misfits := _misfits(case):
        return {*misfits, _DTYPES}
    if ev.rank_error or ev.broken:
        rule = ev.broken[0].rule if ev.broken else ev.scope.rule
        return _subjects(op, rule.names) | ({_RANKS} if ev.rank_error else set())
    variables = [*itertools.chain(*axes), *unknowns(tuple(ev.fresh.values()))]
    sizes = _fit(op, ev, variables, chooser)
    if sizes is None:
        named = frozenset().union(*[need.rule.names for need in ev.scope.needs])
        return _subjects(op, named) | {_SIZES}
    case = _filled(case, ev, sizes, chooser)
    if not _is_small(case, ev, sizes) or case.is_refused:
        return set()
    return _stretching(case, chooser)


def _misfits(case: Case) -> list[str]:
    """The numbers that the dtypes of the tensors that they meet do not hold."""
    return [
        name
        for (name, argument), value in zip(case.op.spec.args.items(), case.values, strict=True)
        for port, dtype in zip(case.ports, case.dtypes, strict=True)
        if port == argument.meets and misfit(argument, value, dtype)
    ]


def _stretching(case: Case, chooser: Chooser) -> Case:
    """Now and then, the case with less of an input that may be stretched."""
    positions = [n for n, port in enumerate(case.ports) if port in case.op.spec.stretch]
    if not positions or chooser.pick((True, False, False), _SIZES, "unstretched"):
        return case
    position = chooser.pick(positions[::-1], _SIZES, "stretched")
    shape = case.shapes[position][chooser.pick((0, 1, 0, 2), _SIZES, "missing") :]
    sizes = [chooser.pick((size, 1), _SIZES, "one", axis) for axis, size in enumerate(shape)]
    smaller = case.with_shape(position, tuple(sizes))
    return case if smaller.is_refused else smaller


def _lengths(op: Op, ev: Evaluation, chooser: Chooser) -> dict[str, int]:
    lengths = {}
    for name, argument in op.spec.args.items():
        if argument.length and isinstance(ev.env[name], tuple):
            lengths[name] = len(ev.env[name])
            count = argument.length.evaluate(ev.env) if ev.outputs else None
            if unknowns(count):  # the list decides a size
                lengths[name] = chooser.pick((3, 2, 4, 1, 6), _SIZES, "length", repr(count))
    return lengths


def _subjects(op: Op, names: frozenset[str]) -> set[str]:
    ranked = op.schedule.packs | {port.name for port in op.spec.shape.inputs}
    return {_RANKS if name in ranked else name for name in names}


def _draw_ports(op: Op, chooser: Chooser) -> tuple[tuple[str, ...], list[int]]:
    """The port and the rank of each input tensor."""
    ports, ranks = [], []
    for port in op.spec.shape.inputs:
        detail = op.spec.ports.get(port.name)
        count = 1
        if port.variadic:
            count = max(1, detail.min if detail else 1) + chooser.pick((0, 1), _RANKS, port.name)
        if port.optional:
            count *= chooser.pick((0, 1), _RANKS, port.name, "given")
        rank = sum(
            chooser.pick(_PACK_LENGTHS, _RANKS, axis.value.name) if axis.kind == "pack" else 1
            for axis in port.axes or ()
        )
        ports += [port.name] * count
        ranks += [rank] * count
    return tuple(ports), ranks


def _draw_dtypes(
    op: Op,
    args: dict[str, Any],
    ports: Sequence[str],
    chooser: Chooser,
    words: Mapping[str, str | None],
) -> tuple[str, ...]:
    def draw(word: str | None) -> str:
        if word in op.index:
            word = args.get(word, op.defaults[op.index[word]])
        if word not in FAMILIES:
            return word or COMPUTE
        others = [dtype for dtype in _OTHER_DTYPES if dtype in FAMILIES[word]]
        usual = [COMPUTE] * 2 * len(others) if "float32" in FAMILIES[word] else []
        return chooser.pick([*usual, *others], _DTYPES, word)

    return tuple([draw(words[port]) for port in ports])


def _fit(
    op: Op, ev: Evaluation, variables: list[Unknown], chooser: Chooser
) -> dict[Atom, Dim] | None:
    """A value for each variable that meets the evaluation's needs.

    A size is one of the first few that fit, and differs from the others where it can, so that
    swapped axes show. At the boundary it is the very first.
    """
    conditions: list[Any] = [part for need in ev.scope.needs for part in conjuncts(need.truth)]
    at_boundary = chooser.pick((False, False, True), _SIZES, "boundary")
    skips = (0, 0, 0, 1, 2) if at_boundary else (1, 2, 3, 4, 2, 9)
    pinned = {
        atom: (chooser.pinned[name],) if name in chooser.pinned else samples
        for name, samples in sampled_sizes(op).items()
        for atom in unknowns(ev.env.get(name))
    }
    sizes: dict[Atom, Dim] = {}
    budget = itertools.count()

    def extend(own: list[Unknown], tests: list[Callable[..., bool]], values: list[int]) -> bool:
        if len(values) == len(own):
            sizes.update(zip(own, values, strict=True))
            return True
        variable, holds = own[len(values)], tests[len(values)]
        span = pinned.get(variable) or range(variable.low, min(variable.high, _LARGEST_SIZE) + 1)
        fitting = list(itertools.islice((n for n in span if holds(*values, n)), _BRANCHES))
        skip = chooser.pick(skips, _SIZES, variables.index(variable)) % max(1, len(fitting))
        fitting = fitting[skip:] + fitting[:skip]
        if not at_boundary:
            fitting.sort(key=lambda size: size in values or size in sizes.values())
        for size in fitting:
            if extend(own, tests, [*values, size]):
                return True
            if next(budget) > _BACKTRACKS:
                break
        return False

    items: list[Any] = [*(variable.size for variable in variables), *conditions]
    for group in connected(items, leaves):
        own = [variable for variable in variables if variable in leaves(tuple(group))]
        # Each condition is tested as soon as its last variable has a value.
        last = {c: max(map(own.index, leaves(c))) for c in conditions if c in group}  # type: ignore[arg-type]
        tests = [
            predicate([c for c, index in last.items() if index == i], own[: i + 1])
            for i in range(len(own))
        ]
        if not extend(own, tests, []):
            return None
    return sizes


def _filled(case: Case, ev: Evaluation, sizes: dict[Atom, Dim], chooser: Chooser) -> Case:
    """The case with numbers in it. Arguments that the inputs determine are only sometimes given."""
    op, args = case.op, dict(case.args)
    for name, argument in op.spec.args.items():
        if name in ev.fresh or (
            argument.binds and chooser.pick((False, False, True), name, "given")
        ):
            args[name] = plain(substitute(ev.env[name], sizes))
    free = not op.blocks and any(name not in op.names for name in ev.fresh)  # or a block tells
    outputs = substitute(tuple(ev.outputs), sizes) if free else None
    return evolve(case, args=args, shapes=substitute(case.shapes, sizes), outputs=outputs)


def _is_small(case: Case, ev: Evaluation, sizes: dict[Atom, Dim]) -> bool:
    env = {name: substitute(value, sizes) for name, value in ev.env.items()}
    tensors = (*case.shapes, *substitute(tuple(ev.outputs), sizes))
    if (
        max([math.prod(shape) for shape in tensors if not from_data(shape)], default=0)
        > _MOST_VALUES
    ):
        return False
    try:
        weights = declared_weights(case.op, evaluator_of(case.op).with_late_values(env), "float32")
    except Error:
        return True  # checking the case reports this, with its network
    return sum(math.prod(weight.shape) for weight in weights.values()) <= _MOST_WEIGHTS
