"""Orders a spec's patterns, arguments and relations so that each uses only what is known.

The one order serves both directions: a size that the inputs do not give starts as an unknown,
and the relations that mention it become constraints for the solver.
"""

from __future__ import annotations

from collections.abc import Iterable
from string import Formatter
from typing import Any

from attrs import define, field

from opspec.spec.format.forms import TableError
from opspec.spec.format.model.arguments import AXIS_TYPES
from opspec.spec.format.model.spec import Relation, Spec
from opspec.symbolic.expression import Expression
from opspec.symbolic.pattern import Port


@define
class Action:
    """One step of evaluating an op.

    `kind` is `match` (an input's pattern), `argument`, `let`, `assign`, `check`, `formula` (an
    input axis written as one) or `free` (a size left to the solver).
    """

    kind: str
    subject: Any
    needs: frozenset[str] = frozenset()
    gives: frozenset[str] = frozenset()
    value: Expression | None = None
    lengths: dict[str, Relation] = field(factory=dict)


@define
class Schedule:
    actions: list[Action]
    late: list[Action]  # `let` entries that shapes do not depend on
    packs: frozenset[str]
    depends: dict[str, frozenset[str]]


def names_in(*expressions: Expression | None) -> frozenset[str]:
    return frozenset().union(*[item.names for item in expressions if item])


def axis_names(ports: Iterable[Port]) -> frozenset[str]:
    return names_in(*[axis.value for port in ports for axis in port.axes or ()])


def message_names(relation: Relation) -> set[str]:
    """The names whose values a relation's message shows."""
    return {name for _, name, _, _ in Formatter().parse(relation.message or "") if name is not None}


def length_of(relation: Relation) -> tuple[str, Expression] | None:
    """`(S, n)` if the relation is `len(S) == n`."""
    if relation.when is None and (sides := relation.require.sides) and sides[0].measured:
        return sides[0].measured, sides[1]
    return None


def schedule(spec: Spec) -> Schedule:
    ports = (*spec.shape.inputs, *spec.shape.outputs)
    packs = names_in(*[a.value for port in ports for a in port.axes or () if a.kind != "size"])
    packs |= {arg.binds for arg in spec.args.values() if arg.binds and arg.type == "ints"}
    lengths = {found[0]: r for r in spec.relations if (found := length_of(r))}
    matched = {name for port in spec.shape.inputs for name in port.variables}
    bound = {arg.binds for arg in spec.args.values() if arg.binds}
    waiting = [*_arguments(spec, matched), *_matches(spec, lengths)]
    known = {port.name for port in spec.shape.inputs}
    known |= set(spec.args) - {action.subject for action in waiting if action.kind == "argument"}
    open_sizes = axis_names(ports) - matched - bound - set(spec.args) - set(spec.let)
    used_lengths = [relation for action in waiting for relation in action.lengths.values()]
    waiting += [
        Action("let", name, value.names, frozenset([name]), value)
        for name, value in spec.let.items()
    ]
    waiting += [_relation(r, open_sizes) for r in spec.relations if r not in used_lengths]

    actions: list[Action] = []
    while waiting or open_sizes - known:
        ready = [action for action in waiting if action.needs <= known]
        if ready:
            # Checks come before assignments, so that a guard runs before the formula it protects.
            action = next((a for a in ready if a.kind != "assign"), ready[0])
            waiting.remove(action)
            actions.append(action)
            if action.kind != "assign" or action.subject.when is None:
                known |= action.gives
        else:
            actions.append(_free(open_sizes - known, known, actions, waiting, lengths, packs))
            known |= actions[-1].gives

    depends: dict[str, frozenset[str]] = {}
    for action in actions:
        reach = action.needs.union(*[depends.get(name, ()) for name in action.needs])
        for name in action.gives if action.kind != "match" else ():
            depends[name] = depends.get(name, frozenset()) | reach | action.gives
    early = axis_names(ports).union(*[action.needs for action in actions if action.kind != "let"])
    early |= names_in(*[port.holds_indices for port in spec.ports.values()])
    # An exact division is a requirement, so it cannot wait.
    early |= {name for name, value in spec.let.items() if value.divisions}
    early = early.union(*[depends.get(name, ()) for name in early])
    late = [action for action in actions if action.kind == "let" and action.subject not in early]
    ordered = _options_first(spec, [action for action in actions if action not in late])
    return Schedule(ordered, late, packs, depends)


def _options_first(spec: Spec, actions: list[Action]) -> list[Action]:
    """Arguments that contradict each other are the mistake to report, whatever the shapes."""
    options = {n for n, arg in spec.args.items() if not arg.binds and arg.type not in AXIS_TYPES}
    known = options - {action.subject for action in actions if action.kind == "argument"}
    first, rest = [], []
    for action in actions:
        shown = message_names(action.subject) if action.kind == "check" else set()
        is_option = action.kind == "argument" and action.gives <= options
        if (is_option or action.kind in ("let", "check")) and action.needs | shown <= known:
            first.append(action)
            known |= action.gives
        else:
            rest.append(action)
    return first + rest


def _arguments(spec: Spec, matched: set[str]) -> Iterable[Action]:
    for name, arg in spec.args.items():
        if arg.binds or arg.default_from or arg.length or arg.type in AXIS_TYPES:
            needs, gives = names_in(arg.default_from, arg.length, arg.rank), {name}
            if arg.binds in matched:
                needs |= {arg.binds}
            elif arg.binds:
                gives.add(arg.binds)
            yield Action("argument", name, needs, frozenset(gives))


def _matches(spec: Spec, lengths: dict[str, Relation]) -> Iterable[Action]:
    seen: frozenset[str] = frozenset()
    for index, port in enumerate(spec.shape.inputs):
        axes = port.axes or ()
        new = [a.value.name or "" for a in axes if a.kind == "pack" and a.value.name not in seen]
        # One pack takes the axes that are left over. Each of the others needs its length.
        unsized = [name for name in new if name not in lengths]
        if len(unsized) > 1:
            raise TableError(
                ("shape",),
                f"nothing says where `{unsized[0]}` ends and `{unsized[1]}` begins in {port}",
                f"add a relation such as `len({unsized[0]}) == dim`",
            )
        sized = {name: lengths[name] for name in new if name != (unsized or new)[-1]}
        needs = names_in(*[relation.require for relation in sized.values()]) - set(sized)
        after = frozenset([f"port {index - 1}"] if index else [])
        gives = frozenset([*port.variables, f"port {index}"])
        yield Action("match", port, needs | after, gives, lengths=sized)
        for position, axis in enumerate(axes):
            if axis.value.name is None:
                needs = axis.value.names | {f"port {index}"}
                yield Action("formula", (port, position), needs, value=axis.value)
        seen |= gives


def _relation(relation: Relation, open_sizes: frozenset[str]) -> Action:
    needs = names_in(relation.require, relation.when)
    if sides := relation.require.sides:
        for target, value in (sides, sides[::-1]):
            if target.name in open_sizes and target.name not in names_in(value, relation.when):
                return Action("assign", relation, needs - target.names, target.names, value)
    return Action("check", relation, needs)


def _free(
    sizes: frozenset[str],
    known: set[str],
    done: list[Action],
    waiting: list[Action],
    lengths: dict[str, Relation],
    packs: frozenset[str],
) -> Action:
    """Leave one size to the solver, so that the rest can go on."""
    if not sizes:
        stuck = sorted(name for action in waiting for name in action.gives if " " not in name)
        raise TableError(
            ("let",),
            f"these are defined in terms of each other: {', '.join(stuck)}",
            "define one of them from the inputs or the arguments alone",
        )
    assigned_later = {
        name for action in waiting if action.kind == "assign" for name in action.gives
    }
    assigned = {name for action in done if action.kind == "assign" for name in action.gives}
    name = min(sizes, key=lambda size: (size in assigned_later, size not in assigned, size))
    length = length_of(lengths[name]) if name in lengths and name in packs else None
    value = length[1] if length and length[1].names <= known else None
    return Action("free", name, names_in(value), frozenset([name]), value)
