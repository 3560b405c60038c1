"""Mistakes in a spec that show without a network."""

from __future__ import annotations

import ast
import builtins
import keyword
import re
from collections.abc import Collection, Iterator, Set

from opspec.base.diagnostics import Span, did_you_mean, listing
from opspec.base.dtypes import BYTES, COMPLEX, COMPUTE, DERIVED, FAMILIES, dtype_advice
from opspec.spec.format import python
from opspec.spec.format.arguments import CALL_OPTIONS, PRESET_KEYWORD, ArgumentError, validator
from opspec.spec.format.forms import Key, TableError
from opspec.spec.format.model.arguments import AXIS_TYPES
from opspec.spec.format.model.data_sizes import data_sizes
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.model.stream import (
    COLUMN,
    IS_FLOAT,
    PLACES,
    ROW,
    STEP_NAMES,
    TIME_AXIS,
    UNKNOWN,
    WIDE,
)
from opspec.spec.format.schedule import axis_names, message_names, names_in
from opspec.spec.format.statements import PARSE_ERRORS
from opspec.spec.format.statements import statements as top_level
from opspec.symbolic.expression import Expression, nodes
from opspec.symbolic.pattern import REST

_RESERVED = {*CALL_OPTIONS, PRESET_KEYWORD, "self", "keys", "items", "values", "get", "resolved"}


def check(spec: Spec) -> None:
    """Raise `TableError` for the first mistake."""
    sizes = axis_names((*spec.shape.inputs, *spec.shape.outputs)) - set(spec.args) - set(spec.let)
    known = {*sizes, *spec.args, *spec.let, *(port.name for port in spec.shape.inputs)}
    _check_names(spec, sizes)
    _check_ports(spec)
    _check_stretch(spec)
    _check_arguments(spec, sizes, known)
    known |= {arg.binds for arg in spec.args.values() if arg.binds}
    for key, expression, own_names in _expressions(spec):
        if expression:
            _check_bound(key, expression.names - own_names, known)
    for index, relation in enumerate(spec.relations):
        try:
            shown = message_names(relation)
        except ValueError as caught:
            raise TableError(("relations", index, "message"), str(caught)) from None
        _check_bound(("relations", index, "message"), shown, known)
    _check_body(spec, known)
    _check_determined(spec)
    _check_upgrades(spec)
    _check_repairs(spec)
    _check_input_makers(spec)


def _check_bound(key: Key, names: Collection[str], known: Collection[str]) -> None:
    if name := min((name for name in names if name not in known), default=None):
        raise _unbound(key, name, known)


def _unbound(key: Key, name: str, known: Collection[str], span: Span | None = None) -> TableError:
    helps = did_you_mean(name, known) or ("add it to `shape`, `[args]` or `[let]`",)
    message = f"`{name}` is not a size, an argument or a port of this op"
    return TableError(key, message, *helps, span=span)


def _check_names(spec: Spec, sizes: frozenset[str]) -> None:
    inputs = {port.name for port in spec.shape.inputs}
    for table, names in (("args", spec.args), ("let", spec.let)):
        for name in names:
            if not name.isidentifier() or keyword.iskeyword(name) or name[0] == "_":
                raise TableError(
                    (table, name), "is not a valid name", "use letters, digits and `_`"
                )
            if name in _RESERVED or name in inputs or (table == "let" and name in spec.args):
                raise TableError((table, name), "is already in use", "give it another name")
    if name := min(inputs & sizes, default=""):
        raise TableError(("shape",), f"`{name}` names both a port and a size", "rename one of them")
    computed = {*spec.let, *(n for n, arg in spec.args.items() if arg.binds or arg.default_from)}
    axes = {name for port in spec.shape.inputs for name in port.variables}
    if name := min(computed & axes, default=""):
        help_text = f"give the axis its own name, such as `{name.upper()}`, and relate the two"
        raise TableError(
            ("shape",), f"`{name}` is computed, so it cannot name an input's axis", help_text
        )
    if not spec.name.isidentifier() or keyword.iskeyword(spec.name):
        raise TableError(("shape",), f"a network cannot call `{spec.name}`", "rename the file")
    if not spec.category.replace("-", "_").replace(" ", "_").isidentifier():
        raise TableError(("category",), "must be a word or a few", 'such as "vision"')


def _check_ports(spec: Spec) -> None:
    inputs, outputs = spec.shape.inputs, spec.shape.outputs
    dtypes = [COMPUTE, COMPLEX, *BYTES, *FAMILIES]
    dtypes += [name for name, argument in spec.args.items() if argument.type == "dtype"]
    for name, weight in (spec.weights or {}).items():
        allowed = [word for word in dtypes if word not in FAMILIES]
        if weight.dtype and weight.dtype not in allowed:
            helps = dtype_advice(weight.dtype, allowed)
            raise TableError(("weights", name, "dtype"), f"`{weight.dtype}` is not a dtype", *helps)
    derived = [f"{family}.{change}" for family in FAMILIES for change in DERIVED]
    for port in (*inputs, *outputs):
        if port.axes is None or any(axis.kind == "hole" for axis in port.axes):
            raise TableError(
                ("shape",), f"`{port.name}` needs a name for each axis", "as in `x[B, D]`"
            )
        if port.dtype and port.dtype not in (dtypes if port in inputs else dtypes + derived):
            helps = dtype_advice(port.dtype, dtypes)
            raise TableError(("shape",), f"`{port.dtype}` is not a dtype", *helps)
        if not port.variadic and any(axis.kind == "item" for axis in port.axes):
            raise TableError(("shape",), f"`[i]` needs a variadic port, as in `*{port.name}[K[i]]`")
    if any(port.optional for port in inputs[:1]) or any(port.variadic for port in inputs[:-1]):
        raise TableError(
            ("shape",), "the first input cannot be optional, and only the last variadic"
        )
    for port in outputs:
        detail = spec.ports.get(port.name)
        if port.variadic and not (detail and detail.count):
            help_text = f'add `{port.name} = {{ count = "..." }}` under [ports]'
            raise TableError(
                ("shape",), f"nothing says how many `{port.name}` there are", help_text
            )
        family = (port.dtype or "").partition(".")[0]
        if family in FAMILIES and all(source.dtype != family for source in inputs):
            raise TableError(("shape",), f"no input fixes the dtype family `{family}`")
    names = [port.name for port in (*inputs, *outputs)]
    for name, detail in spec.ports.items():
        if name not in names:
            raise TableError(("ports", name), "is not a port", *did_you_mean(name, names))
        if detail.holds_indices and name not in [p.name for p in inputs[1:] if p.dtype == "number"]:
            where = ("ports", name, "holds_indices")
            raise TableError(where, "is for a `:number` input after the first")
        _check_bound(("ports", name), names_in(detail.count, detail.when), spec.args)


def _check_stretch(spec: Spec) -> None:
    inputs = {port.name: port for port in spec.shape.inputs}
    for name in spec.stretch:
        if name not in inputs:
            raise TableError(("stretch",), f"`{name}` is not an input", *did_you_mean(name, inputs))
        port, first = inputs[name], inputs[spec.stretch[0]]
        if port.axes != first.axes and not spec.stretch_except:
            raise TableError(("stretch",), f"`{first.name}` and `{name}` must have one pattern")
        if any(axis.kind == "item" for axis in port.axes or ()):
            raise TableError(("stretch",), f"the tensors of `{name}` have sizes of their own")
        alike = [other for other in inputs.values() if other.axes == port.axes]
        if not port.variadic and len({*alike, first, inputs[spec.stretch[-1]]}) < 2:
            raise TableError(("stretch",), f"no other input has the pattern of `{name}`")


def _check_arguments(spec: Spec, sizes: frozenset[str], known: set[str]) -> None:
    ports = (*spec.shape.inputs, *spec.shape.outputs)
    packs = names_in(*[a.value for port in ports for a in port.axes or () if a.kind == "pack"])
    mentioned = names_in(*[relation.require for relation in spec.relations])
    for name, arg in spec.args.items():
        if arg.binds and arg.binds not in sizes | (mentioned - known):
            helps = did_you_mean(arg.binds, sizes) or (f"the sizes are {listing(sorted(sizes))}",)
            raise TableError(("args", name, "binds"), f"`{arg.binds}` is not a size", *helps)
        if arg.binds in sizes and arg.type != ("ints" if arg.binds in packs else "int"):
            message = "must be `int` to bind a size, or `ints` to bind a pack"
            raise TableError(("args", name, "type"), message)
        if arg.type in AXIS_TYPES and not spec.shape.inputs:
            raise TableError(("args", name, "type"), "needs an input, whose axes it counts")
        if arg.length and arg.type not in ("ints", "floats"):
            message = "must be `ints` or `floats`, since it has a `length`"
            raise TableError(("args", name, "type"), message)
        if (arg.variadic or arg.partial) and arg.type != "ints":
            raise TableError(
                ("args", name, "type"), "must be `ints`, since it holds several values"
            )
        if arg.unset is not None and not (arg.binds or arg.default_from or arg.optional):
            raise TableError(("args", name, "unset"), "needs `binds`, `default_from` or `optional`")
        if arg.type == "block" and (spec.body is None or not spec.shape.inputs):
            message = "can be `block` only in a composite that has an input, whose `body` calls it"
            raise TableError(("args", name, "type"), message)
        if arg.type == "block" and (arg.choices or arg.default_from):
            message = "takes any op or block, so it has no `choices` and no `default_from`"
            raise TableError(("args", name), message, "a `default` is the name of an op")
        if arg.meets and arg.type != "number":
            raise TableError(("args", name, "type"), "must be `number`, since it meets a tensor")
        if arg.meets and arg.meets not in [port.name for port in spec.shape.inputs]:
            raise TableError(("args", name, "meets"), f"`{arg.meets}` is not an input")
        if arg.otherwise and arg.otherwise not in [port.dtype for port in spec.shape.inputs]:
            raise TableError(("args", name, "otherwise"), f"no input is `:{arg.otherwise}`")
        if arg.unpacked and arg.type != "int":
            raise TableError(("args", name, "type"), "must be `int`, since it counts names")
        if arg.if_list:
            _check_bound(("args", name, "if_list"), [arg.if_list], spec.args)
        if arg.integer_min is not None and not arg.meets:
            raise TableError(("args", name, "integer_min"), "needs `meets`")
        if arg.default is not None:
            _check_value(spec, ("args", name, "default"), name, arg.default)
    for preset, values in spec.presets.items():
        _check_bound(("presets", preset), values, spec.args)
        for name, value in values.items():
            _check_value(spec, ("presets", preset, name), name, value)


def _check_value(spec: Spec, key: Key, name: str, value: object) -> None:
    try:
        validator(spec.args[name])(value)
    except ArgumentError as caught:
        raise TableError(key, str(caught), *caught.helps) from None


def _expressions(spec: Spec) -> Iterator[tuple[Key, Expression | None, frozenset[str]]]:
    """Every formula, with its key and the names that only it may use."""
    none: frozenset[str] = frozenset()
    yield ("macs",), spec.macs, none
    yield ("verify", "causal"), spec.verify.causal, none
    yield ("verify", "random"), spec.verify.random, none
    yield ("verify", "stateful"), spec.verify.stateful, none
    yield ("verify", "mixes_samples"), spec.verify.mixes_samples, frozenset({"training"})
    for name, where in spec.verify.overwrites.items():
        yield ("verify", "overwrites", name), where, none
    for index, relation in enumerate(spec.relations):
        yield ("relations", index), relation.require, none
        yield ("relations", index, "when"), relation.when, none
    for index, reference in enumerate(spec.reference):
        yield ("reference", index, "when"), reference.when, none
    for name, value in spec.let.items():
        yield ("let", name), value, none
    for name, detail in spec.ports.items():
        yield ("ports", name, "below"), detail.below, none
        yield ("ports", name, "holds_indices"), detail.holds_indices, none
    for name, arg in spec.args.items():
        for part in ("default_from", "length", "rank"):
            yield ("args", name, part), getattr(arg, part), none
    for name, weight in (spec.weights or {}).items():
        for formula in (weight.shape, weight.when, *weight.each.values()):
            yield ("weights", name), formula, frozenset(weight.each)
    if spec.torch:
        for key, code in python.snippets(spec.torch):
            yield key, code.when, none
        if spec.torch.forward:
            yield ("torch", "forward"), spec.torch.forward.when, none
    for key, formula in spec.stream.formulas() if spec.stream else ():
        yield key, formula, frozenset({TIME_AXIS})
    if spec.stream:
        in_cell = frozenset({ROW, COLUMN, UNKNOWN, *(spec.weights or ())})
        yield ("stream", "pairs", "value"), spec.stream.pairs.value, in_cell
        yield ("stream", "pairs", "masked"), spec.stream.pairs.masked, in_cell | {IS_FLOAT}


def _check_determined(spec: Spec) -> None:
    if any(arg.type == "block" for arg in spec.args.values()):
        if name := min(data_sizes(spec), default=None):
            message = (
                f"`{name}` has only a bound, but an op that takes a block has its body's sizes"
            )
            raise TableError(("relations",), message, "remove the bound")
        return
    given = axis_names(spec.shape.inputs) | set(spec.args) | set(spec.let)
    given |= {arg.binds for arg in spec.args.values() if arg.binds}
    given |= names_in(*[r.require for r in spec.relations if r.require.sides])
    if name := min(axis_names(spec.shape.outputs) - given - {*data_sizes(spec)}, default=None):
        if name == REST:
            raise TableError(("shape",), "an output has `...`, but no input has `...`")
        raise TableError(
            ("shape",),
            f"nothing determines the output size `{name}`",
            *did_you_mean(name, axis_names(spec.shape.inputs)),
            f'add a relation `{name} == ...`, or an argument with `binds = "{name}"`',
            f"if it depends on the data, give it only a bound: `{name} <= ...`",
        )
    for name in data_sizes(spec):
        forward = spec.torch and spec.torch.forward
        if forward and name in python.names(forward.code)[0]:
            message = f"reads `{name}`, which depends on the data and is known only afterwards"
            raise TableError(("torch", "forward"), message, "take it from a tensor's shape")
    _check_bound(("may_be_zero",), spec.may_be_zero, axis_names(spec.shape.inputs))


def _check_body(spec: Spec, known: set[str]) -> None:
    torch = spec.torch
    if (torch is None) == (spec.body is None):
        raise TableError(("torch",), "an op needs either a [torch] table or a `body`, and not both")
    if torch is None:
        _parse(spec, ("body",), spec.body or "")
        derived = {"weights": spec.weights, "macs": spec.macs, "stream": spec.stream}
        if name := next((name for name, value in derived.items() if value is not None), None):
            raise TableError((name,), "is derived from a composite's parts", "remove it")
        return
    if not torch.module and (not torch.forward or torch.forward.when):
        raise TableError(("torch",), "needs a `module`, or a `forward` that always applies")
    members = {*torch.modules, *torch.parameters, *torch.buffers}
    if clash := min(members & {port.name for port in spec.shape.inputs}, default=None):
        table = next(t for t in ("modules", "parameters", "buffers") if clash in getattr(torch, t))
        raise TableError(
            ("torch", table, clash), "is also the name of a port", "rename one of them"
        )
    visible = known | members | python.PROVIDED | vars(builtins).keys()
    visible |= {"self", "module", COMPUTE, "training"}
    for helper in torch.helpers:
        _parse(spec, ("torch", "helpers"), helper)
        visible |= {name for statement in top_level(helper) for name in statement.binds}
    if torch.forward:
        _parse(spec, ("torch", "forward"), torch.forward.code)
        if lost := python.lost_updates(torch.forward.code, torch.buffers):
            raise TableError(
                ("torch", "forward"),
                f"assigning to `{lost[0]}` makes a local name, and leaves the buffer as it was",
                f"to update the buffer, write `{lost[0]}.copy_(...)` of a detached value",
                "for a value that only this call uses, choose another name",
            )
    forward = [(("torch", "forward"), torch.forward)] if torch.forward else []
    for key, code in (*python.snippets(torch), *forward):
        _check_code(spec, key, code.code, visible)
    _check_stream(spec, known, members, visible)


def _check_code(spec: Spec, key: Key, code: str, visible: Set[str]) -> None:
    statements = _parse(spec, key, code)
    read, written = python.names(code)
    if unknown := read - written - visible:
        uses = [n for n in nodes(python.parsed(code)) if isinstance(n, ast.Name)]
        line, name = min((use.lineno, use.id) for use in uses if use.id in unknown)
        raise _unbound(key, name, visible, python.line_of(spec, code, line))
    is_expression = len(statements) == 1 and isinstance(statements[0], ast.Expr)
    returns = (isinstance(n, ast.Return) for node in statements[::-1] for n in nodes(node))
    if not (is_expression or key[-1] in ("setup", "after_init", "begin", "shared") or any(returns)):
        raise TableError(key, "gives no value", "end it with `return ...`")


def _check_stream(spec: Spec, known: Set[str], members: Set[str], visible: Set[str]) -> None:
    if not (stream := spec.stream):
        return
    if not (stream.mixes or stream.order or stream.along):
        raise TableError(("stream",), "needs `mixes`, `order` or `along`")
    if bool(stream.along) != bool(stream.step or stream.window):
        raise TableError(("stream",), "has `along` together with a `step` or a `window`, or none")
    is_whole_idle = stream.whole and not stream.pairs.masked
    if stream.step is None and (stream.state or stream.begin or stream.shared or is_whole_idle):
        raise TableError(("stream",), "has keys that are of use only to a `step`, and no `step`")
    inputs = [port.name for port in spec.shape.inputs]
    _check_bound(("stream", "lengths"), stream.lengths, spec.args)
    _check_bound(("stream", "whole"), stream.whole, inputs)
    _check_bound(("stream", "unread"), stream.unread, inputs)
    dtypes = [*BYTES, WIDE, *inputs, *(port.name for port in spec.shape.outputs)]
    for name, state in stream.state.items():
        if name in {*known, *members, *STEP_NAMES} or not name.isidentifier():
            raise TableError(("stream", "state", name), "is not a free name", "give it another")
        if state.dtype and state.dtype not in dtypes:
            message, helps = f"`{state.dtype}` is not a dtype", did_you_mean(state.dtype, dtypes)
            raise TableError(("stream", "state", name, "dtype"), message, *helps)
    seen = {*visible, *stream.state, *STEP_NAMES}
    if stream.pairs.step:
        _check_code(spec, ("stream", "pairs", "step"), stream.pairs.step, {*visible, PLACES})
    if stream.shared:
        own = {"self", "module", *members, *stream.state}
        _check_code(spec, ("stream", "shared"), stream.shared, seen - own)
    if stream.begin:
        _check_code(spec, ("stream", "begin"), stream.begin, seen - STEP_NAMES | {TIME_AXIS})
    if stream.step:
        _check_code(
            spec, ("stream", "step"), stream.step, seen | python.names(stream.shared or "")[1]
        )


def _check_upgrades(spec: Spec) -> None:
    indexes = [
        n for n in range(len(spec.upgrades)) if spec.origin(("upgrades", n))[0] == spec.files[0]
    ]
    own = [spec.upgrades[index] for index in indexes]
    for position, (index, upgrade) in enumerate(zip(indexes, own, strict=True)):
        if upgrade.version >= spec.version:
            message = f"is the version to start from, so it must be below {spec.version}"
            raise TableError(("upgrades", index, "version"), message)
        if any(other.version == upgrade.version for other in own[:position]):
            raise TableError(("upgrades", index, "version"), "already has an upgrade")
        # An argument of an earlier version is one of today's, or is removed on the way.
        later = [name for other in own if other.version > upgrade.version for name in other.removed]
        _check_bound(("upgrades", index, "args"), upgrade.args, {*spec.args, *later})
        read = [*names_in(*upgrade.args.values()), *upgrade.defaults, *(upgrade.positional or ())]
        if unknown := sorted({*read} - {*spec.args, *later, *upgrade.removed}):
            message = f"`{unknown[0]}` is not an argument, and `removed` does not list it"
            raise TableError(("upgrades", index), message, *did_you_mean(unknown[0], spec.args))
        if upgrade.weights is not None:
            _parse(spec, ("upgrades", index, "weights"), upgrade.weights)


def _parse(spec: Spec, key: Key, code: str) -> list[ast.stmt]:
    try:
        return python.parsed(code).body
    except PARSE_ERRORS as caught:
        span = python.line_of(spec, code, getattr(caught, "lineno", None) or 1)
        reason = getattr(caught, "msg", caught)
        raise TableError(key, f"is not valid Python syntax: {reason}", span=span) from None


def _check_repairs(spec: Spec) -> None:
    for index, repair in enumerate(spec.repairs):
        if not spec.shape.inputs:
            raise TableError(("repairs", index), "needs an input, which this op does not have")
        port = spec.shape.inputs[0].name
        if other := min(repair.when.names - {port}, default=None):
            message = f"reads `{other}`, but has only the shape `{port}`"
            raise TableError(("repairs", index, "when"), message)
        if not re.fullmatch(r"\w+\(.*\)", repair.insert):
            raise TableError(("repairs", index, "insert"), "must be one call, on one line")


def _check_input_makers(spec: Spec) -> None:
    """Exports and freezing run these too, to draw sample inputs."""
    for name, code in spec.verify.inputs.items():
        _parse(spec, ("verify", "inputs", name), code)
