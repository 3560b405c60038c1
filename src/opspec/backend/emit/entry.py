"""The source that checks a model's inputs on every call."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from opspec.backend.emit.source.units import RESERVED, Line, source_of
from opspec.backend.emit.source.values import expression, literal_source
from opspec.base.dtypes import COMPLEX, in_plan
from opspec.ir.network import ResolvedNetwork
from opspec.symbolic.show import as_python, show
from opspec.symbolic.size import Size, Symbol, leaves, may_be_zero

_COMPLEX = "(_torch.complex128 if self.compute is _torch.float64 else _torch.complex64)"
_CALLED = {"isinstance", "list", "min", "max", "ValueError"}
_OPPOSITES = {ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.LtE: ast.Gt, ast.GtE: ast.Lt}


def test_source(plan: ResolvedNetwork) -> str:
    """A Python expression that is true when the inputs meet the contract."""
    tests, optional = [], plan.optional_inputs
    for name, (shape, dtype) in plan.input_types.items():
        own = [f"_isinstance({name}, _Tensor)"]
        if dtype == plan.dtype:
            own.append(f"({name}.dtype is self.compute or _adapts(self, {name}))")
        elif dtype == in_plan(COMPLEX, plan.dtype):
            own.append(f"{name}.dtype is {_COMPLEX}")
        else:
            own.append(f"{name}.dtype is _torch.{dtype}")
        own.append(f"_len({shape_name(name)} := {name}.shape) == {len(shape)}")
        own += [
            f"{shape_name(name)}[{axis}] == {size}"
            for axis, size in enumerate(shape)
            if isinstance(size, int)
        ]
        tests += [f"({name} is None or {' and '.join(own)})"] if name in optional else own
    needs = [f"{shape_name(port)}[{axis}] >= 1" for port, axis in _never_zero(plan)]
    for need in [*needs, *size_needs(plan).values()]:
        absent = [f"{name} is None" for name in optional if f"{shape_name(name)}[" in need]
        tests.append(f"({' or '.join([*absent, need])})")
    return " and ".join(tests) or "True"


def _never_zero(plan: ResolvedNetwork) -> list[tuple[str, int]]:
    return [place for name, place in plan.size_axes.items() if name not in plan.may_be_zero]


def with_defaults(parameters: list[str], optional: int) -> list[str]:
    required = len(parameters) - optional
    return [*parameters[:required], *[f"{name}=None" for name in parameters[required:]]]


def shape_name(port: str) -> str:
    return f"_shape_{port}"


def size_needs(plan: ResolvedNetwork) -> dict[str, str]:
    """What run-time axes must meet: the text of each need, and its Python on the `shape_name`s."""
    places = plan.size_axes
    code = {name: f"{shape_name(port)}[{axis}]" for name, (port, axis) in places.items()}
    needs = {str(entry): as_python(entry.condition, code) for entry in plan.requirements}
    for port, axis in derived_axes(plan):
        size = plan.input_types[port][0][axis]
        source = f"{shape_name(port)}[{axis}] == {as_python(size, code)}"
        needs[f"{port}.shape[{axis}] == {show(size)}"] = source
    return needs


def derived_axes(plan: ResolvedNetwork) -> list[tuple[str, int]]:
    """The input axes that follow from others: a size's name met again, or a formula."""
    places = plan.size_axes.values()
    return [
        (port, axis)
        for port, (shape, _) in plan.input_types.items()
        for axis, size in enumerate(shape)
        if isinstance(size, Size) and (port, axis) not in places
    ]


def check_method(plan: ResolvedNetwork) -> Iterator[Line]:
    """`_check`, which refuses wrong sizes where there is no opspec to explain them."""
    taken = {*RESERVED, *_CALLED}

    def spare(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    ports, optional = {port: spare(port) for port in plan.input_types}, plan.optional_inputs

    def if_given(test: str, needed: Iterable[str]) -> str:
        given = [f"{ports[port]} is not None" for port in dict.fromkeys(needed) if port in optional]
        return " and ".join([*given, f"({test})" if given and " or " in test else test])

    def holders(formula: object) -> list[str]:
        return [plan.size_axes[name][0] for name in _sizes_in(formula)]

    yield Line(1, f"def _check({', '.join(['self', *ports.values()])}):")
    if not ports:
        yield Line(2, "pass")
        return
    yield Line(2, f"if isinstance({next(iter(ports.values()))}, torch.fx.Proxy):")
    yield Line(3, "return", "symbolic tracing has no sizes")
    for port, (shape, _) in plan.input_types.items():
        name = ports[port]
        wrong = [f"{name}.ndim != {len(shape)}"]
        wrong += [
            f"{name}.shape[{n}] != {size}" for n, size in enumerate(shape) if isinstance(size, int)
        ]
        if any(map(may_be_zero, shape)):
            wrong += [f"{name}.shape[{n}] == 0" for own, n in _never_zero(plan) if own == port]
        elif leaves(shape):
            wrong.append(f"0 in {name}.shape")
        yield from _refusal(
            if_given(" or ".join(wrong), [port]),
            f"{port} must be {show(shape)}, not ",
            [f"list({name}.shape)"],
        )

    derived = [(port, axis, plan.input_types[port][0][axis]) for port, axis in derived_axes(plan)]
    conditions = [requirement.condition for requirement in plan.requirements]
    needed = {
        name for formula in (*conditions, *(d[2] for d in derived)) for name in _sizes_in(formula)
    }
    sizes = {name: spare(name) for name in plan.size_axes if name in needed}
    for name, variable in sizes.items():
        port, axis = plan.size_axes[name]
        absent = f"None if {ports[port]} is None else " if port in optional else ""
        yield Line(2, f"{variable} = {absent}{ports[port]}.shape[{axis}]")
    for port, axis, size in derived:
        actual = f"{ports[port]}.shape[{axis}]"
        message = f"axis {axis} of {port} must be {show(size)}, not "
        test = _negated(f"{actual} == {as_python(size, sizes)}")
        yield from _refusal(if_given(test, [port, *holders(size)]), message, [actual])
    for condition in conditions:
        names = _sizes_in(condition)
        message = f"the model needs {show(condition)}, but got {', '.join(names)} = "
        yield from _refusal(
            if_given(_negated(as_python(condition, sizes)), holders(condition)),
            message,
            [sizes[n] for n in names],
        )


def _sizes_in(formula: object) -> list[str]:
    return sorted(leaf.name for leaf in leaves(formula) if isinstance(leaf, Symbol))


def _negated(test: str) -> str:
    match expression(test):
        case ast.Compare(left, [sign], right) if type(sign) in _OPPOSITES:
            return source_of(ast.Compare(left, [_OPPOSITES[type(sign)]()], right))
    return f"not ({test})"


def _refusal(test: str, message: str, values: list[str]) -> Iterator[Line]:
    shown = ", ".join(f"{{{value}}}" for value in values)
    yield Line(2, f"if {test}:")
    yield Line(3, f'raise ValueError(f{literal_source(message)[:-1]}{shown}")')
