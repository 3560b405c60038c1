"""What can be checked of a call only once all its sizes are known: that it can be built."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from opspec.base.diagnostics import Diagnostic, Error, Label, listing
from opspec.ir.graph import Instance
from opspec.ir.weights import declared_weights
from opspec.spec.format import python
from opspec.symbolic.expression import applies, namespace
from opspec.symbolic.scope import Need
from opspec.symbolic.show import show
from opspec.symbolic.size import Size, Symbol, leaves, unknowns

# Products of two such numbers stay within the bound on arguments, which only a part could meet.
_ORDINARY = 2**15


class UnbuildableError(Exception):
    """A call whose sizes all fit, but which cannot be built. `names` are the spec's, at fault."""

    def __init__(self, diagnostic: Diagnostic, names: frozenset[str] = frozenset()) -> None:
        self.diagnostic, self.names = diagnostic, names


def buildable_needs(instance: Instance) -> list[Need]:
    """What a composite's parts require of run-time sizes. Raises `UnbuildableError`."""
    if instance.is_composite:
        return [] if _relations_say_all(instance) else _needs_of_parts(instance)
    for name in instance.op.fixed_names:
        if leaves(instance.sizes.get(name)):
            _check_fixed(instance)
            break
    if instance.inferred and leaves(tuple(instance.inferred.values())):
        _check_reachable(instance)
    return []


def _relations_say_all(instance: Instance) -> bool:
    """Whether its parts can wait until someone asks for them.

    The tests hold a built-in's relations to restate all that its parts need of fixed sizes. Only
    the parts can tell what they need of a run-time size other than the batch.
    """
    if not instance.op.is_builtin:
        return False
    shapes = [shape for shape, _ in instance.inputs]
    sizes = [size for shape in shapes for size in shape[1:]]
    numbers = [value for value in instance.args.values() if isinstance(value, int | Size)]
    return min(map(len, shapes)) > 1 and all(
        isinstance(number, int) and number < _ORDINARY for number in (*sizes, *numbers)
    )


def _needs_of_parts(instance: Instance) -> list[Need]:
    op = instance.op
    try:
        return list(instance.body.needs) if instance.body else []
    except Error as caught:
        inner = caught.diagnostics[0]
    labels = [Label(inner.span, f"in the definition of {op.name}")] if inner.span else []
    code = "E_SPEC" if inner.code in ("E_SYNTAX", "E_NAME", "E_AMBIGUOUS") else inner.code
    outer = evolve(inner, code=code, span=None, labels=tuple(labels))
    raise UnbuildableError(outer, frozenset(op.names))


def _build_time_values(instance: Instance) -> Iterator[tuple[str, object]]:
    """Each value that building its module depends on, after words for that."""
    op, values = instance.op, instance.values
    assert op.spec.torch
    snippets, env = list(python.snippets(op.spec.torch)), namespace(values)
    whens = {f"weight `{key}`": entry.when for key, entry in (op.spec.weights or {}).items()}
    whens |= {f"`{key[-1]}`": code.when for key, code in snippets}
    whens["`forward`"] = op.spec.torch.forward.when if op.spec.torch.forward else None
    for what, when in whens.items():
        if when:
            read = tuple([values.get(name) for name in sorted(when.names)])
            is_computable = when.names <= values.keys()  # one may read a name of `each`
            decider = applies(when, env) if is_computable else read
            yield f"whether its {what} applies would depend on", decider
    for key, weight in declared_weights(op, values, instance.compute).items():
        yield f"its weight `{key}` would have the shape", weight.shape
    for _, code in snippets:
        if instance.applies(code.when):
            for name in sorted(python.names(code.code)[0] & set(op.fixed_names)):
                yield f"`{name}`, which its module is built with, would be", values.get(name)


def _check_fixed(instance: Instance) -> None:
    op = instance.op
    for what, value in _build_time_values(instance):
        if symbols := sorted(leaf.name for leaf in leaves(value) if isinstance(leaf, Symbol)):
            varying = frozenset(
                name for name in op.fixed_names if leaves(instance.values.get(name))
            )
            derived = [n for n, arg in op.spec.args.items() if arg.default_from and n in varying]
            verb = "are" if len(symbols) > 1 else "is"
            message = f"{what} {show(value)}, but {listing(symbols)} {verb} known only at run time"
            fix = f"write numbers for {listing(symbols)} in the contract, or pool those axes first"
            helps = (f"give `{derived[0]}` a value" if derived else fix,)
            raise UnbuildableError(Diagnostic("E_CONSTRAINT", message, helps=helps), varying)


def _check_reachable(instance: Instance) -> None:
    """`forward` reads run-time sizes from its inputs' shapes, so each must follow from those."""
    table, formulas = instance.op.spec.torch, instance.values_from_inputs
    read = python.names(table.forward.code)[0] if table and table.forward else ()
    if name := min((name for name in read if unknowns(formulas.get(name))), default=None):
        value = show(instance.values[name])
        message = f"`{name}` would be {value}, which its inputs' shapes do not tell"
        helps = ("fix one of those sizes",)
        raise UnbuildableError(Diagnostic("E_CONSTRAINT", message, helps=helps))
