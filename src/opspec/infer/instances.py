"""What can be checked of a call only once all its sizes are known: that it can be built."""

from __future__ import annotations

from itertools import combinations
from types import MappingProxyType

from attrs import evolve

from opspec.base.diagnostics import Diagnostic, Error, Label, listing
from opspec.ir.graph import Instance
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.format import python
from opspec.symbolic.scope import Need
from opspec.symbolic.show import show
from opspec.symbolic.size import Symbol, from_data, leaves, may_be_zero

# Products of two such numbers stay within the bound on arguments, which only a part could meet.
_ORDINARY = 2**15
_PLAIN = frozenset({int, bool, float, str, type(None)})


class UnbuildableError(Exception):
    """A call whose sizes all fit, but which cannot be built. `names` are the spec's, at fault."""

    def __init__(self, diagnostic: Diagnostic, names: frozenset[str] = frozenset()) -> None:
        self.diagnostic, self.names = diagnostic, names


def buildable_needs(instance: Instance) -> list[Need]:
    """What a composite's parts require of run-time sizes. Raises `UnbuildableError`."""
    if instance.op.blocks:
        return []  # its parts are calls of the draft
    if instance.maybe:
        _check_without(instance)
    if instance.is_composite:
        return [] if _relations_say_all(instance) else _needs_of_parts(instance)
    for name in instance.op.fixed_names:
        if type(value := instance.sizes.get(name)) not in _PLAIN and leaves(value):
            _check_fixed(instance)
            break
    return []


def _relations_say_all(instance: Instance) -> bool:
    """Whether its parts can wait until someone asks for them.

    The tests hold a built-in's relations to restate all that its parts need of fixed sizes. Only
    the parts can tell what they need of a run-time size other than the batch.
    """
    if not instance.op.is_builtin or instance.maybe:
        return False
    shapes = [shape for shape, _ in instance.inputs]
    sizes = [size for shape in shapes for size in shape[1:]]
    if any(may_be_zero(size) or from_data(size) for shape in shapes for size in shape[:1]):
        return False
    numbers = [value for value in instance.args.values() if isinstance(value, int) or leaves(value)]
    return (
        min(map(len, shapes)) > 1
        and all(isinstance(number, int) and number < _ORDINARY for number in (*sizes, *numbers))
        and all(sizes)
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


def _check_without(instance: Instance) -> None:
    """One module serves with and without an optional tensor, so nothing else may differ."""
    evaluator = evaluator_of(instance.op)
    for count in range(1, len(instance.maybe) + 1):
        for absent in combinations(sorted(instance.maybe), count):
            kept = [
                (p, k)
                for p, k in zip(instance.ports, instance.inputs, strict=True)
                if p not in absent
            ]
            ports, inputs = tuple([port for port, _ in kept]), tuple([kind for _, kind in kept])
            shapes = [shape for shape, _ in inputs]
            ev = evaluator.evaluate(instance.given_args, ports, shapes, given=instance.inferred)
            is_same = not ev.broken and ev.outputs == [shape for shape, _ in instance.outputs]
            other = evolve(instance, ports=ports, inputs=inputs, sizes=MappingProxyType(ev.env))
            if not (is_same and _what_code_reads(other) == _what_code_reads(instance)):
                names = listing(f"`{port}`" for port in absent)
                message = f"it is another layer without {names}, so that cannot be optional"
                raise UnbuildableError(Diagnostic("E_ARGUMENT", message))


def _what_code_reads(instance: Instance) -> object:
    if body := instance.op.spec.body:
        names = python.names(body.strip("\n"))[0] & instance.op.value_names
        return {name: instance.values.get(name) for name in names}
    read = {name: instance.values_from_inputs.get(name) for name in instance.run_names}
    return read, list(instance.build_time_values())


def _check_fixed(instance: Instance) -> None:
    op = instance.op
    for what, value in instance.build_time_values():
        if symbols := sorted(leaf.name for leaf in leaves(value) if isinstance(leaf, Symbol)):
            varying = frozenset(
                name for name in op.fixed_names if leaves(instance.values.get(name))
            )
            derived = [n for n, arg in op.spec.args.items() if arg.default_from and n in varying]
            verb = "are" if len(symbols) > 1 else "is"
            message = f"{what} {show(value)}, but {listing(symbols)} {verb} known only at run time"
            fix = f"write numbers for {listing(symbols)} in the contract"
            if from_data(value):
                fix = "a layer cannot be built for a size that depends on the data"
            helps = (f"give `{derived[0]}` a value" if derived else fix,)
            raise UnbuildableError(Diagnostic("E_CONSTRAINT", message, helps=helps), varying)
