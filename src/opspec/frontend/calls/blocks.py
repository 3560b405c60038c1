"""Defines `def` blocks, and matches a call's values to their parameters."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

from opspec.base.diagnostics import counted, did_you_mean, listing
from opspec.frontend.calls.binding import Given
from opspec.frontend.values import (
    Block,
    Broken,
    FollowOnError,
    Tensor,
    TextError,
    Variables,
    tensors_in,
)
from opspec.spec.format.arguments import CALL_OPTIONS


def define_block(
    node: ast.FunctionDef, outer: Variables, value: Callable[[ast.expr], object]
) -> Block:
    declared = node.args
    if node.decorator_list or declared.vararg or declared.kwarg or declared.posonlyargs:
        raise TextError("E_SYNTAX", node, "a block takes plain parameters, and no decorators")
    names = [parameter.arg for parameter in (*declared.args, *declared.kwonlyargs)]
    for name in names:
        if name in CALL_OPTIONS or names.count(name) > 1:
            reason = "every call has that keyword" if name in CALL_OPTIONS else "it is used twice"
            raise TextError("E_NAME", node, f"`{name}` cannot name a parameter: {reason}")
    pairs = [
        *zip(declared.args[::-1], declared.defaults[::-1], strict=False),
        *zip(declared.kwonlyargs, declared.kw_defaults, strict=True),
    ]
    defaults = {parameter.arg: value(default) for parameter, default in pairs if default}
    return Block(node, defaults, outer)


def lacks_tensor(block: Block, values: list[Given], named: dict[str, Given]) -> bool:
    """Whether the call gives the first parameter neither a tensor nor a keyword."""
    first = block.positional[:1]
    return bool(first) and first[0] not in named and not (values and tensors_in(values[0][0]))


def bind_parameters(
    block: Block,
    site: ast.Call,
    values: list[Given],
    named: dict[str, Given],
    current: Callable[[ast.AST], Tensor] | None,
    earlier: Mapping[str, object],
) -> Variables:
    """The block's variables at its start, in order. A function of constants has no `current`.

    The constants of an `earlier` call of the same module take the place of the defaults.
    """
    defaults = {**block.defaults, **earlier} if earlier else block.defaults
    name, positional, parameters = block.node.name, block.positional, block.parameters
    given = [value for value, _ in values]
    if given and type(given[0]) is Broken and not given[0].is_tensor:
        raise FollowOnError
    implicit = current is not None and lacks_tensor(block, values, named)
    if current and implicit:
        given.insert(0, current(site))

    def call_error(node: ast.AST, message: str, *helps: str) -> TextError:
        usage = f"it is defined as {name}({', '.join(parameters)})"
        usage += f", and `{positional[0]}` takes the current tensor" if implicit else ""
        return TextError("E_ARGUMENT", node, f"block `{name}` {message}", *helps or [usage])

    if len(given) > len(positional):
        raise call_error(site, f"takes {counted(len(positional), 'value')}, not {len(given)}")
    variables = Variables(block.outer)
    variables.update(zip(positional, given, strict=False))
    for keyword, (_, node) in named.items():
        if keyword in variables:
            raise call_error(node, f"is given `{keyword}` twice")
        if keyword not in parameters:
            has = f"it has {listing(parameters) or 'none'}"
            helps = did_you_mean(keyword, [*parameters, *CALL_OPTIONS], has)
            raise call_error(node, f"has no parameter `{keyword}`", *helps)
    for parameter in parameters[len(given) :]:
        if parameter not in named and parameter not in defaults:
            raise call_error(site, f"needs `{parameter}`")
        variables[parameter] = named[parameter][0] if parameter in named else defaults[parameter]
    return variables
