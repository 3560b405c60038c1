"""Matches a call's values to an op's ports and arguments."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from opspec.base.diagnostics import counted, did_you_mean, guess, listing
from opspec.frontend.measures import measures_in
from opspec.frontend.values import Broken, Callee, Operation, Tensor, TextError, whole
from opspec.spec.format.arguments import CALL_OPTIONS, PRESET_KEYWORD, ArgumentError, brief
from opspec.spec.op import Op
from opspec.spec.upgrades import CallForm, UpgradeError, upgraded_call

_TENSORS_FIRST = "tensors come before the other arguments"
_NUMBERS = ("int", "ints", "float", "number", "sizes")
# A value, and the text that gave it.
Given: TypeAlias = tuple[object, ast.AST]
Report: TypeAlias = Callable[[TextError | None], None]


def bind_ports(
    op: Op,
    site: ast.AST,
    tensors: list[Tensor],
    named: dict[str, Given],
    current: Callable[[ast.AST], Tensor],
) -> tuple[tuple[str, ...], list[Tensor]]:
    """The port of each input tensor, and those tensors. Takes ports' keywords out of `named`."""
    if len(tensors) < 2 and op.lone_port and (not named or op.input_names.isdisjoint(named)):
        return op.lone_port, tensors or [current(site)]
    inputs = op.spec.shape.inputs
    left = tensors[::-1] if tensors or not inputs or inputs[0].name in named else [current(site)]
    ports: list[str] = []
    bound: list[Tensor] = []
    for port in inputs:
        taken: list[Tensor] = []
        if port.name in named:
            value, node = named.pop(port.name)
            items = value if port.variadic and isinstance(value, tuple) else (value,)
            taken = [item for item in items if isinstance(item, Tensor)]
            if len(taken) < len(items) and not (value is None and port.optional):
                message = f"{op.name}: `{port.name}` must be a tensor, not {brief(value)}"
                raise TextError("E_ARGUMENT", node, message)
        else:
            while left and (port.variadic or not taken):
                taken.append(left.pop())
        detail = op.spec.ports.get(port.name)
        if len(taken) < (0 if port.optional else detail.min if detail else 1):
            raise _wrong_count(op, site, len(bound) + len(taken))
        ports += [port.name] * len(taken)
        bound += taken
    if left:
        raise _wrong_count(op, site, len(bound) + len(left))
    return tuple(ports), bound


def bind_arguments(
    op: Op,
    site: ast.AST,
    values: list[Given],
    named: dict[str, Given],
    report: Report,
    earlier: tuple[object, ...] | None = None,
) -> tuple[object, ...] | None:
    """The call's arguments in the op's order, or `None` after reporting every mistake.

    Those of an `earlier` call of the same module take the place of the defaults.
    """
    errors: list[TextError | None] = []
    given = dict(zip(op.positional, values, strict=False)) if values else {}
    if len(values) > len(op.positional):
        rest = values[len(op.positional) :]
        if op.variadic is None:
            uncalled = [not_called(node, v) for v, node in values if isinstance(v, Callee)]
            errors.append(uncalled[0] if uncalled else _too_many(op, rest[0]))
        elif any(type(value) is Broken for value, _ in rest):
            errors.append(None)
        else:
            is_list = len(rest) == 1 and isinstance(rest[0][0], tuple)
            given[op.variadic] = rest[0] if is_list else (tuple([v for v, _ in rest]), site)
    if op.collector is not None:
        others = {key: named.pop(key)[0] for key in list(named) if key not in op.index}
        if Broken in map(type, others.values()):
            errors.append(None)
        elif others:
            given[op.collector] = others, site
    for keyword, item in named.items():
        index = op.index.get(keyword)
        if index is None:
            if keyword != PRESET_KEYWORD or not op.spec.presets:
                errors.append(_unknown_keyword(op, keyword, item[1]))
        elif index in given:
            message = f"{op.name}: `{op.names[index]}` is given twice"
            errors.append(TextError("E_ARGUMENT", item[1], message))
        else:
            given[index] = item
    for index, other in op.for_lists.items():
        if index in given and other not in given and isinstance(given[index][0], tuple):
            given[other] = given.pop(index)
    args = list(op.defaults if earlier is None else earlier)
    preset: dict[int, object] = {}
    if PRESET_KEYWORD in named and op.spec.presets:
        preset = _preset(op, named[PRESET_KEYWORD], given, errors)
        for index, value in preset.items():
            args[index] = value
    # An unknown keyword is most often the missing one, misspelt.
    if op.required and earlier is None and not errors:
        missing = [op.names[i] for i in op.required if i not in given and i not in preset]
        if missing:
            message = f"{op.name} needs {listing(f'`{name}`' for name in missing)}"
            errors.append(TextError("E_ARGUMENT", site, message, f"the call is {usage(op)}"))
    for index, (value, node) in given.items():
        if value is args[index] and value is not None:
            continue
        try:
            args[index] = op.validators[index](value)
        except ArgumentError:
            try:
                args[index] = _converted(op, index, value)
            except ArgumentError as caught:
                errors.append(_invalid(op, index, value, node, caught))
    for found in errors:
        report(found)
    return None if errors else tuple(args)


def _converted(op: Op, index: int, value: object) -> object:
    """A value that the argument does not take as it is. One with a shape in it is checked later."""
    if measures_in(value):
        name = op.names[index]
        if op.spec.args[name].type not in _NUMBERS or name in op.port_deciders:
            raise ArgumentError("must be known before any shape is, so it cannot depend on one")
        return value
    if index in op.blocks and isinstance(value, Callee):
        return value
    if isinstance(value, Operation) and value.op.is_builtin:
        with suppress(ArgumentError):
            return op.validators[index](value.name)
    return op.validators[index](whole(value))


def _invalid(
    op: Op, index: int, value: object, node: ast.AST, cause: ArgumentError
) -> TextError | None:
    if Broken in map(type, value if isinstance(value, tuple) else [value]):
        return None
    if isinstance(value, Callee) and op.spec.args[op.names[index]].type in _NUMBERS:
        return not_called(node, value)
    helps = [_TENSORS_FIRST] if isinstance(value, Tensor) else []
    message = f"{op.name}: `{op.names[index]}` {cause}"
    return TextError("E_ARGUMENT", node, message, *cause.helps, *helps)


def as_now_written(
    op: Op, form: CallForm, site: ast.AST, values: list[Given], named: dict[str, Given]
) -> dict[str, Given]:
    """The arguments of a stored call, for the op as it is now."""
    given = [value for value, _ in values], {name: value for name, (value, _) in named.items()}
    try:
        return {name: (value, site) for name, value in upgraded_call(op.spec, form, *given).items()}
    except UpgradeError as caught:
        message = f"{op.name} has changed since this call was stored: {caught}"
        fix = "raise the spec's `version`, and say under `[[upgrades]]` what such a call becomes"
        raise TextError("E_SPEC", site, message, fix) from None


def not_called(node: ast.AST, value: Callee) -> TextError:
    name = value.name
    uses = {f"{name}()": f"call it: `{name}()`", f'"{name}"': f'for a string, write `"{name}"`'}
    helps = guess(name, uses, "a call has brackets, with its arguments in them")
    return TextError("E_NAME", node, f"{value!r} is not called", *helps)


def usage(op: Op) -> str:
    """The op's call with its positional and required arguments."""
    parts = [op.names[index] for index in op.positional]
    parts += [] if op.variadic is None else [f"*{op.names[op.variadic]}"]
    parts += [f"{op.names[index]}=..." for index in op.required if index not in op.positional]
    parts += ["..."] if len(parts) < len(op.names) else []
    return f"{op.name}({', '.join(parts)})"


def _preset(
    op: Op, choice: Given, given: dict[int, Given], errors: list[TextError | None]
) -> dict[int, object]:
    """The preset's arguments. Adds to `errors` each that the call gives another value."""
    name, node = choice
    if not isinstance(name, str) or name not in op.presets:
        message = f"{op.name}: `{PRESET_KEYWORD}` must be {listing(map(repr, op.presets), 'or')}"
        unknown = TextError("E_ARGUMENT", node, message, *did_you_mean(str(name), op.presets))
        errors.append(None if type(name) is Broken else unknown)
        return {}
    for keyword, value in op.spec.presets[name].items():
        if op.index[keyword] in given:
            own, place = given[op.index[keyword]]
            if own != value and not (isinstance(own, tuple) and all(n == value for n in own)):
                message = f"{op.name}: {name!r} sets `{keyword}` to {value}, not {brief(own)}"
                errors.append(TextError("E_ARGUMENT", place, message, "leave one of them out"))
    return op.presets[name]


def _wrong_count(op: Op, site: ast.AST, count: int) -> TextError:
    inputs = op.spec.shape.inputs
    if not inputs:
        message = f"{op.name} takes no tensor, but got {counted(count, 'tensor')}"
        return TextError("E_ARGUMENT", site, message, f"the call is {usage(op)}")
    detail = op.spec.ports.get(inputs[-1].name)
    if inputs[-1].variadic:
        wanted = f"at least {counted(len(inputs) - 1 + (detail.min if detail else 1), 'tensor')}"
    else:
        wanted = listing(f"`{p.name}` (optional)" if p.optional else f"`{p.name}`" for p in inputs)
    message = f"{op.name} takes {wanted}, but got {counted(count, 'tensor')}"
    is_short = count < sum(not port.optional for port in inputs) or inputs[-1].variadic
    helps = ["pass every input tensor, before the arguments"] if is_short else []
    return TextError("E_ARGUMENT", site, message, *helps)


def _too_many(op: Op, extra: Given) -> TextError | None:
    if type(extra[0]) is Broken:
        return None
    keywords = [name for index, name in enumerate(op.names) if index not in op.positional]
    helps = [f"the call is {usage(op)}"]
    if isinstance(extra[0], Tensor):
        helps = [_TENSORS_FIRST]
    elif keywords:
        helps.append(f"give the others by keyword: {listing(keywords)}")
    message = f"{op.name} takes {counted(len(op.positional), 'positional argument')}"
    return TextError("E_ARGUMENT", extra[1], message, *helps)


def _unknown_keyword(op: Op, keyword: str, node: ast.AST) -> TextError:
    known = [*op.index, *(port.name for port in op.spec.shape.inputs[1:])]
    known += [PRESET_KEYWORD] if op.spec.presets else []
    takes = f"its arguments are {listing(known)}" if known else "it takes none"
    helps = did_you_mean(keyword, [*known, *CALL_OPTIONS], takes)
    return TextError("E_ARGUMENT", node, f"{op.name} has no argument `{keyword}`", *helps)
