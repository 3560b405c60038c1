"""Turns each scheduled action of a spec into a function, once."""

from __future__ import annotations

from collections.abc import Callable
from string import Formatter
from typing import Any

from opspec.base.diagnostics import counted, listing
from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.format.arguments import limits
from opspec.spec.format.model.arguments import AXIS_TYPES
from opspec.spec.format.model.spec import Relation
from opspec.spec.format.schedule import Action, length_of
from opspec.spec.op import Op
from opspec.symbolic.condition import equal
from opspec.symbolic.expression import Expression, applies, escape
from opspec.symbolic.functions import all_at_least, same
from opspec.symbolic.pack import Pack, RankError, each
from opspec.symbolic.pattern import Port
from opspec.symbolic.scope import Rule, truth
from opspec.symbolic.show import show
from opspec.symbolic.size import Dim, Shape, Symbol, unknowns

_MOST_REPEATS = 2**16
Env = dict[str, Any]
Run = Callable[[Evaluation, Env], None]


def rule_for(op: Op, text: str, names: frozenset[str]) -> Rule:
    return Rule(text, names.union(*[op.schedule.depends.get(name, ()) for name in names]))


def _match(op: Op, action: Action) -> Run:
    port: Port = action.subject
    axes = port.axes or ()
    entries = [(a.value.name or f"{port.name} {i}", a.kind) for i, a in enumerate(axes)]
    packs = [name for name, kind in entries if kind == "pack"]
    items = [name for name, kind in entries if kind == "item"]
    scalars = len(entries) - len(packs)
    sized = {name: found[1] for name, r in action.lengths.items() if (found := length_of(r))}
    others = [p for p in op.spec.shape.inputs if p is not port]
    own = frozenset(name for name, _ in entries) - set(op.names)
    rule = rule_for(op, str(op.spec.shape), frozenset(port.variables) & set(op.names))
    port_name = port.name

    def wrong_rank(shape: Shape, wanted: str, who: str) -> RankError:
        has = f"{show(shape)} has {len(shape)}"
        return RankError(f"`{who}` must have {wanted}, as in {port.pattern}, but {has}")

    def lengths(env: Env, shape: Shape, who: str) -> list[int]:
        known = [len(env[n]) if env.get(n) is not None else None for n in packs]
        known = [
            sized[n].evaluate(env) if n in sized else k for n, k in zip(packs, known, strict=True)
        ]
        taken = scalars + sum(count for count in known if count is not None)
        rest = len(shape) - taken
        if rest < 0 or (rest and None not in known) or any(count and count < 0 for count in known):
            wanted = counted(taken, "axis", "axes")
            raise wrong_rank(shape, f"at least {wanted}" if None in known else wanted, who)
        return [rest if count is None else count for count in known]

    def disagree(ev: Evaluation, name: str, old: Any, new: Dim | Pack, axis: int, who: str) -> None:
        source = next((f"`{p.name}`" for p in others if name in p.variables), None)
        source = f"`{port_name}[0]`" if port.variadic and not source else source or f"`{name}`"
        ev.scope.rule = rule
        pairs = zip(old, new, strict=True) if isinstance(new, tuple) else [(old, new)]
        for offset, (wanted, got) in enumerate(pairs):
            template = f"axis {axis + offset} of `{who}` is {{0}}, but {source} has {{1}} there"
            ev.scope.require(equal(wanted, got), template, got, wanted)

    def bind(ev: Evaluation, env: Env, shape: Shape, who: str) -> None:
        extra = len(shape) - scalars
        if not packs:
            if extra:
                raise wrong_rank(shape, counted(scalars, "axis", "axes"), who)
        elif len(packs) == 1 and extra >= 0 and packs[0] not in env:
            counts = [extra]
        else:
            counts = lengths(env, shape, who)[::-1]
        position = 0
        for name, kind in entries:
            start = position
            if kind == "pack":
                position += counts.pop()
                value: Dim | Pack = Pack(shape[start:position])
            else:
                position += 1
                value = shape[start]
            old = env.get(name)
            if kind == "item":
                env[name].append(value)
            elif old is None:
                env[name] = value
            elif old != value:
                disagree(ev, name, old, value, start, who)

    def run(ev: Evaluation, env: Env) -> None:
        shape = env[port_name]
        if shape is None:
            missing = frozenset(name for name in own if env.get(name) is None)
            ev.absent |= missing
            env.update(dict.fromkeys(missing))
        elif port.variadic:
            env.update({name: [] for name in items})
            for index, item in enumerate(shape):
                bind(ev, env, item, f"{port_name}[{index}]")
            env.update({name: Pack(env[name]) for name in items})
        else:
            bind(ev, env, shape, port_name)
            if ev.absent:
                ev.absent -= own

    return run


def _formula(op: Op, action: Action) -> Run:
    port, position = action.subject
    assert action.value
    code, rule = action.value.code, rule_for(op, str(op.spec.shape), action.value.names)
    template = f"`{port.name}` has {{0}} where {escape(port.pattern)} needs {{1}}"

    def run(ev: Evaluation, env: Env) -> None:
        if env[port.name] is not None:
            ev.scope.rule = rule
            got, wanted = env[f"{port.name} {position}"], eval(code, env)
            ev.scope.require(same(got, wanted), template, got, wanted)

    return run


def _argument(op: Op, action: Action) -> Run:
    name: str = action.subject
    arg = op.spec.args[name]
    size, (low, high) = arg.binds, limits(arg)
    source = f"{name} = {arg.default_from}" if arg.default_from else ""
    if arg.type == "floats" and arg.length:
        source = f"len({name}) == {arg.length}"
    rule = rule_for(op, f"{size} == {name}" if size else source, action.gives | action.needs)
    holder = next((f"`{p.name}`" for p in op.spec.shape.inputs if size in p.variables), "the op")
    differs = f"`{name}` is {{0}}, but {holder} has {{1}}"
    out_of_range = f"`{name}` would have to be {{0}}, but must be at {{1}}"
    least, most = int(low or 0), int(high or 0)
    is_size = bool(size) and arg.min is None

    def check_range(ev: Evaluation, value: object) -> None:
        for item in value if isinstance(value, tuple) else (value,):
            if low is not None and not (type(item) is int and least <= item <= most):
                return require_range(ev, value)
        return None

    def require_range(ev: Evaluation, value: object) -> None:
        lows = each(ev.least, value) if is_size else low
        ev.scope.require(all_at_least(value, lows), out_of_range, value, Words(f"least {low}"))
        if not high:
            return
        for item in value if isinstance(value, tuple) else (value,):
            if type(item) is int or unknowns(item):
                too_high = Words(f"most {high}")
                ev.scope.require(all_at_least(high, item), out_of_range, value, too_high)

    def normalise(ev: Evaluation, env: Env, value: Any) -> object:
        if value is None and arg.default_from:
            value = arg.default_from.evaluate(env)
            if arg.type == "floats":
                value = op.validators[op.index[name]](value)
            else:
                check_range(ev, value)
        elif arg.default_from and type(value) is Pack and None in value:
            derived = arg.default_from.evaluate(env)
            value = each(lambda own, default: default if own is None else own, value, derived)
        if arg.type in AXIS_TYPES and value is not None:
            first = op.spec.shape.inputs[0]
            shape = env[first.name][0] if first.variadic else env[first.name]
            rank = arg.rank.evaluate(env) if arg.rank else len(shape)
            return _from_the_front(name, value, rank, shape)
        if arg.type == "floats" and arg.length and not isinstance(value, str | None):
            return _one_for_each(ev, name, value, arg.length)
        if arg.length and not isinstance(value, str) and (value is not None or size):
            count = arg.length.evaluate(env)
            if not isinstance(value, tuple):
                return Pack((value,) * count)
            if len(value) != count:
                wanted = counted(count, "value")
                raise RankError(f"`{name}` must have {wanted}, one for each axis, not {len(value)}")
        return value

    def infer(ev: Evaluation, value: Pack | None, known: Pack | None) -> object:
        if name in ev.given:
            return ev.given[name]
        if known is not None:
            if (
                value is None
                or len(value) > len(known)
                or (not arg.partial and len(value) < len(known))
            ):
                return known if value is None else value
            return Pack(
                [
                    n if i >= len(value) or value[i] is None else value[i]
                    for i, n in enumerate(known)
                ]
            )
        lowest = 0 if is_size and ev.has_zero else least
        if arg.type == "int":
            ev.fresh[name] = ev.unknown(name, None, lowest, most)
        else:
            more = value is None or arg.partial
            ev.fresh[name] = ev.unknown_pack(name, value or (), more, lowest, most)
        return ev.fresh[name]

    plain = not (arg.default_from or arg.length or arg.type in AXIS_TYPES)

    def run(ev: Evaluation, env: Env) -> None:
        ev.scope.rule = rule
        value = env[name] if plain else normalise(ev, env, env[name])
        if size:
            known = env.get(size)
            if value is None and type(known) is int and least <= known <= most:
                value = known
            elif value is None or (type(value) is Pack and (arg.partial or None in value)):
                value = infer(ev, value, known)
                if name not in ev.fresh:
                    check_range(ev, value)
            if known is None:
                env[size] = value
            elif known is not value:
                ev.scope.require(same(value, known), differs, value, known)
        env[name] = value

    return run


def _from_the_front(name: str, value: int | Pack, rank: int, shape: Shape) -> int | Pack:
    if not isinstance(value, tuple):
        if not -rank <= value < rank:
            axes = f"from {-rank} to {rank - 1}"
            raise RankError(f"`{name}` is {value}, but for {show(shape)} it must be {axes}")
        return value % rank
    counted_axes: list[int] = []
    for axis in value:
        if not -rank <= axis < rank:
            axes = f"from {-rank} to {rank - 1}"
            raise RankError(f"`{name}` has {axis}, but for {show(shape)} each must be {axes}")
        if axis % rank in counted_axes:
            raise RankError(f"`{name}` names axis {axis % rank} of {show(shape)} twice")
        counted_axes.append(axis % rank)
    return Pack(counted_axes)


def _one_for_each(ev: Evaluation, name: str, value: float | Pack, length: Expression) -> Pack:
    """A list's length is a size like any other, so the list may be what determines it."""
    count = length.evaluate(ev.env)
    if isinstance(value, tuple):
        template = f"`{name}` has {counted(len(value), 'value')}, but must have {{0}}"
        ev.scope.require(equal(count, len(value)), template, count)
        return value
    if type(count) is int and count > _MOST_REPEATS:
        raise RankError(f"`{name}` would have {count} values, but may have {_MOST_REPEATS}")
    return Pack((value,) * (count if type(count) is int else 1))


class Words(str):
    """Text in a need's values, which is shown without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _let(op: Op, action: Action) -> Run:
    assert action.value
    name, value, needs = action.subject, action.value, action.needs
    rule = rule_for(op, f"{name} = {value.text}", needs)

    def run(ev: Evaluation, env: Env) -> None:
        ev.scope.rule = rule
        env[name] = eval(value.code, env)

    return run


def _relation(op: Op, action: Action) -> Run:
    relation: Relation = action.subject
    require, when, needs = relation.require, relation.when, action.needs
    (target,) = action.gives or (None,)
    assigned = action.value
    text = require.text + (f" when {when.text}" if when else "")
    rule = rule_for(op, text, require.names | needs)
    if action.kind == "check" and not needs.isdisjoint(op.data_sizes):
        return lambda ev, env: None  # a promise of the op's, and no need

    tests_absence = " is None" in require.text or " is not None" in require.text

    def check(ev: Evaluation, env: Env) -> None:
        holds = eval(require.code, env)
        if holds is not True:
            template, values = _wording(relation, env)
            ev.scope.require(truth(holds), template, *values)

    def run(ev: Evaluation, env: Env) -> None:
        # What names a size of an absent input does not apply, unless it says what to do then.
        is_missing = ev.absent and any(env[name] is None for name in ev.absent & needs)
        if is_missing and not (assigned and tests_absence):
            return
        ev.scope.rule = rule
        if when and (holds := applies(when, env)) is not True:
            if holds is not False:
                if target and target not in env:
                    _leave_open(ev, env, target, target in op.schedule.packs, None)
                ev.scope.under(holds, lambda: check(ev, env))
        elif assigned and target and target not in env:
            env[target] = eval(assigned.code, env)
        else:
            check(ev, env)

    return run


def _wording(relation: Relation, env: Env) -> tuple[str, list[object]]:
    """A template for a broken relation, and the values that fill it."""
    if relation.message is None:
        names = sorted(relation.require.names)
        shown = listing(f"{'...' if n[0] == '_' else n} is {{{i}}}" for i, n in enumerate(names))
        return f"needs `{escape(relation.require.text)}`, but {shown}", [env[n] for n in names]
    template = ""
    values: list[object] = []
    for text, name, _, _ in Formatter().parse(relation.message):
        template += escape(text)
        if name:
            template += f"{{{len(values)}}}"
            values.append(env.get(name, Words(name)))
    return template, values


def _leave_open(ev: Evaluation, env: Env, name: str, is_pack: bool, length: int | None) -> None:
    if name in ev.given:
        env[name] = ev.given[name]
    elif is_pack:
        env[name] = ev.fresh[name] = ev.unknown_pack(name, (None,) * (length or 0), length is None)
    else:
        env[name] = ev.fresh[name] = ev.unknown(name)


def _free(op: Op, action: Action) -> Run:
    name, length = action.subject, action.value
    limits = op.data_sizes.get(name)

    def run(ev: Evaluation, env: Env) -> None:
        if limits and name not in ev.given:
            env[name] = Symbol(name, 1, limits.least, op.name).size
        elif name not in env:
            _leave_open(
                ev, env, name, name in op.schedule.packs, length.evaluate(env) if length else None
            )

    return run


_COMPILERS: dict[str, Callable[[Op, Action], Run]] = {
    "match": _match,
    "formula": _formula,
    "argument": _argument,
    "let": _let,
    "assign": _relation,
    "check": _relation,
    "free": _free,
}


def compile_action(op: Op, action: Action) -> Run:
    return _COMPILERS[action.kind](op, action)
