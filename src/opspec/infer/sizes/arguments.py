"""Computes the arguments that depend on shapes, such as `h=H` and `skip.shape[2]`."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from opspec.frontend.draft import DraftCall
from opspec.frontend.measures import Known, OpenSizeError, computed, measures_in
from opspec.frontend.values import FollowOnError, whole
from opspec.infer.fault import Fault
from opspec.infer.sizes.unfolded import value_of
from opspec.infer.solver import Solver
from opspec.spec.format.arguments import ArgumentError, limits
from opspec.spec.op import Op
from opspec.symbolic.condition import above, at_least
from opspec.symbolic.pack import Pack
from opspec.symbolic.scope import Need, Rule, Scope
from opspec.symbolic.show import show
from opspec.symbolic.size import Size, bounds, leaves, may_be_zero, unknowns

_REAL = ("float", "number")


class Arguments(NamedTuple):
    """`is_open` says that some wait for sizes which are still to be inferred."""

    args: tuple[object, ...]
    needs: list[Need]
    is_open: bool


def measure(solver: Solver, call: DraftCall) -> Arguments | None:
    """`None` after a fault, here or earlier."""
    op, scope = call.op, Scope()
    assert op
    if not all(tensor in solver.types for tensor in call.measured):
        return None
    shapes = {t: solver.system.resolve(solver.types[t][0]) for t in call.measured}
    known = Known(shapes, partial(value_of, solver))
    args, waits = list(call.args), False
    fault = None
    for index, written in [(i, arg) for i, arg in enumerate(call.args) if measures_in(arg)]:
        name = op.names[index]
        scope.rule = Rule("", frozenset([name]))
        try:
            args[index] = _validated(op, index, computed(written, known, scope), scope)
        except FollowOnError:
            return None
        except ArgumentError as caught:
            fault = Fault("E_CONSTRAINT", call, f"`{name}` {caught}")
        except ValueError as caught:
            fault = Fault("E_CONSTRAINT", call, str(caught))
        except OpenSizeError as caught:
            if unknowns(caught.sizes) and op.spec.args[name].type in _REAL:
                args[index], waits = 1, True  # no shape depends on it
            elif solver.tainted.isdisjoint(unknowns(caught.sizes)):
                fault = _too_open(call, caught)
            else:
                return None
    if broken := [need for need in scope.needs if need.truth is False]:
        message = broken[0].template.format(*map(show, broken[0].values))
        fault = Fault("E_CONSTRAINT", call, message)
    if fault:
        solver.faults.append(fault)
        solver.tainted.update(unknowns(tuple(shapes.values())))
        return None
    solver.arguments[call.index] = found = tuple(args)
    return Arguments(found, scope.needs, waits or bool(unknowns(found)))


def needs_number(call: DraftCall, args: tuple[object, ...]) -> Fault:
    """For an op whose formulas cannot take a size in place of a number."""
    assert call.op
    name, value = next((n, v) for n, v in zip(call.op.names, args, strict=True) if leaves(v))
    return Fault("E_CONSTRAINT", call, f"`{name}` must be a fixed number, but is {show(value)}")


def _too_open(call: DraftCall, cause: OpenSizeError) -> Fault:
    size = next(size for size in cause.sizes if isinstance(size, Size))
    state = "is still to be inferred" if unknowns(size) else "is known only at run time"
    message = f"`{cause.formula}` needs a fixed number, but {show(size)} {state}"
    helps = ("such a size takes whole numbers, with + - * / // %, `min` and `max`",)
    return Fault("E_CONSTRAINT", call, message, helps=helps)


def _validated(op: Op, index: int, value: object, scope: Scope) -> object:
    """The validator sees a number in place of each size, whose range becomes a need."""
    name, validate = op.names[index], op.validators[index]
    argument = op.spec.args[name]
    low = 1 if argument.type == "sizes" else limits(argument)[0]

    def stand_in(item: object) -> object:
        if not isinstance(item, Size):
            return item if argument.type in _REAL else whole(item)
        numbers = [choice for choice in argument.choices or () if not isinstance(choice, str)]
        if numbers or argument.below is not None or (argument.max and not argument.binds):
            raise ArgumentError(f"must be a fixed number, but is {show(item)}")
        template = f"`{name}` would be {{0}}, which is too small"
        is_size = argument.type == "sizes" or (argument.binds and argument.min is None)
        if low is not None and not (is_size and may_be_zero(item) and bounds(item)[0] == 0):
            scope.require(at_least(item, int(-(-low // 1))), template, item)
        if argument.above is not None:
            scope.require(above(item, int(argument.above // 1)), template, item)
        return int(max(low or 1, (argument.above or 0) + 1) // 1)

    if isinstance(value, dict):
        validate({key: stand_in(item) for key, item in value.items()})
        return tuple(sorted((key, whole(item)) for key, item in value.items()))
    if not isinstance(value, tuple):
        checked = validate(stand_in(value))
        if not isinstance(value, Size):
            return checked
        return Pack([value]) if isinstance(checked, tuple) else value
    checked = validate(tuple(map(stand_in, value)))
    if not isinstance(checked, tuple):
        return checked
    pairs = zip(value, checked, strict=True)
    return Pack([item if isinstance(item, Size) else seen for item, seen in pairs])
