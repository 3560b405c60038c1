"""What a composite's body starts from. One that takes a block unfolds where it is called."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import lru_cache

from opspec.base.diagnostics import did_you_mean
from opspec.frontend.measures import SpecValue, measures_in
from opspec.frontend.source import Source
from opspec.frontend.values import Callee, Operation, Tensor, Text, TextError, Unusable, Variables
from opspec.spec.evaluate.evaluator import computing
from opspec.spec.format import python
from opspec.spec.format.model.arguments import AXIS_TYPES
from opspec.spec.op import Op
from opspec.symbolic.expression import namespace
from opspec.symbolic.show import plain

_RANK_IS_OPEN = Unusable(
    "E_SPEC",
    "the body decides how many axes the output has, so it cannot read the op's sizes",
    "read the size from an input, as in `x.shape[-1]`",
)


@lru_cache(maxsize=1024)
def body_of(op: Op) -> tuple[Source, frozenset[str]]:
    """The parsed body, and the arguments and sizes that it reads."""
    text = (op.spec.body or "").strip("\n")
    origin, ports = op.spec.find(op.spec.body or ""), op.input_names | op.output_dtypes.keys()
    source = Source(text, origin.file, origin)
    if op.blocks:
        source.claim_nodes()
    return source, (python.names(text)[0] & op.value_names) - ports


def leaves_rank_open(op: Op) -> bool:
    """Whether only its body tells how many axes an output has."""
    actions, packs = op.schedule.actions, op.schedule.packs
    return any(a.kind == "free" and a.subject in packs and not a.value for a in actions)


def by_name(args: tuple[object, ...]) -> tuple[object, ...]:
    """The arguments as relations see them, with its name for each op or block."""
    return tuple([value.name if isinstance(value, Callee) else value for value in args])


def with_ops(op: Op, site: ast.AST, args: tuple[object, ...]) -> tuple[object, ...]:
    """The arguments, with the op for each name of one. A name means what it does in the body."""
    found = list(args)
    for index in op.blocks:
        if isinstance(name := args[index], str):
            if name not in op.parts:
                message = (
                    f"{op.name}: `{op.names[index]}` names `{name[:80]}`, which it cannot find"
                )
                helps = did_you_mean(name, op.parts, "pass the op or the block without quotes")
                raise TextError("E_ARGUMENT", site, message, *helps)
            found[index] = Operation(op.parts[name])
    return tuple(found)


def body_variables(
    op: Op, inputs: list[tuple[str, Tensor]], args: tuple[object, ...], call: int
) -> Variables:
    """Its variables at its start. The `call` of that index works out the sizes."""
    source, read = body_of(op)
    variables = Variables(Text(source, op.parts))
    for port in op.spec.shape.inputs:
        own = tuple([tensor for name, tensor in inputs if name == port.name])
        variables[port.name] = (own if port.variadic else own[0]) if own else None
    constants, is_open = _constants(op, args), leaves_rank_open(op)
    for name in sorted(read):
        if name in constants:
            variables[name] = constants[name]
        elif is_open:
            variables[name] = _RANK_IS_OPEN
        else:
            is_run = name in op.schedule.packs
            variables[name] = SpecValue(name, call, name, inputs[0][1].number, is_run)
    return variables


def _constants(op: Op, args: tuple[object, ...]) -> Mapping[str, object]:
    """The values that need no shape, so that loops and conditions can use them."""
    known: dict[str, object] = {}
    formulas = dict(op.spec.let)
    for (name, argument), value in zip(op.spec.args.items(), args, strict=True):
        has_gaps = value is None or (isinstance(value, tuple) and None in value)
        if argument.type in AXIS_TYPES or argument.length or argument.partial:
            continue
        if value is None and argument.default_from:
            formulas[name] = argument.default_from
        elif not (has_gaps and (argument.binds or argument.default_from)):
            known[name] = value
    for action in (*op.schedule.actions, *op.schedule.late):
        name = action.subject if action.kind in ("argument", "let") else ""
        if (formula := formulas.get(name)) and formula.names <= known.keys():
            read = by_name(tuple([known[each] for each in formula.names]))
            if not measures_in(read):
                with computing(op, formula):
                    values = dict(zip(formula.names, read, strict=True))
                    known[name] = formula.evaluate(namespace(values))
        if (size := op.spec.args[name].binds if name in op.index else None) and name in known:
            known[size] = known[name]
    return {name: plain(v) if isinstance(v, tuple) else v for name, v in known.items()}
