"""Everything that a plan is resolved from, as plain data."""

from __future__ import annotations

import itertools
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, SupportsIndex

from attrs import evolve, field, frozen

from opspec.base import resources
from opspec.base.diagnostics import Error, did_you_mean, error, listing, read_text
from opspec.base.dtypes import PLAN_DTYPES, dtype_name
from opspec.base.limits import MAX_DEPTH, MAX_ITEMS
from opspec.frontend.source import Source
from opspec.infer.contract import run_time_names
from opspec.plan.stored_files import READERS
from opspec.spec.format.arguments import brief, whole_number
from opspec.symbolic.expression import NotationError
from opspec.symbolic.pattern import Port, Signature, parse_axes

if TYPE_CHECKING:
    from opspec.plan.stored_ops import StoredOps

_NO_CONTRACT = Signature((Port("x", None),), (Port("out", None),))


@frozen
class Request:
    """`shape` is the contract in force; `fixed` gives values to its run-time sizes.

    `imports` has the text of each imported file, once they have been read.
    """

    text: str
    file: str
    shape: Signature
    dtype: str
    constants: Mapping[str, object] = field(factory=dict)
    fixed: Mapping[str, int] = field(factory=dict)
    zoo: str | None = None
    stored: StoredOps | None = None
    imports: Mapping[str, str] | None = None
    is_first_language: bool = False

    @property
    def sizes(self) -> tuple[str, ...]:
        """The run-time sizes that are still open."""
        return tuple([name for name in run_time_names(self.shape) if name not in self.fixed])


def fix_sizes(request: Request, sizes: Mapping[str, int]) -> Request:
    names = request.sizes
    if unknown := [name for name in sizes if name not in names]:
        known = f"its run-time sizes are {listing(names)}" if names else "it has none"
        helps = did_you_mean(unknown[0], names) or (known,)
        raise error("E_NAME", f"the network has no run-time size `{unknown[0][:80]}`", None, *helps)
    values = {name: whole_number(name, value) for name, value in sizes.items()}
    return evolve(request, fixed={**request.fixed, **values})


def read_source(source: str | os.PathLike[str]) -> Source:
    if isinstance(source, os.PathLike):
        if reader := READERS.get(Path(source).suffix):
            message = f"{source} is not a network's text"
            raise error("E_SYNTAX", message, None, f"read it with `opspec.{reader}`")
        return Source(read_text(Path(source), "E_SYNTAX"), str(source))
    if not isinstance(source, str):
        raise error("E_ARGUMENT", f"a network is text or a Path, not {type(source).__name__}")
    named = len(source) < 1000 and re.fullmatch(r"[^\n()#]+(\.\w+)", source)
    if named and named[1] in (".opnet", *READERS):
        raise error(
            "E_SYNTAX", "this is a file's name, not network text", None, "pass it as a Path"
        )
    return Source(source)


def make_request(
    source: Source,
    shape: str | Signature | None = None,
    input_shape: object = None,
    output_shape: object = None,
    input_dtype: object = None,
    dtype: object = "float32",
    constants: Mapping[str, object] | None = None,
) -> Request:
    signature = source.contract or _NO_CONTRACT
    try:
        if isinstance(shape, Signature):
            signature = shape
        elif isinstance(shape, str):
            signature = _override(signature, shape)
        elif shape is not None:
            message = f"`shape` is a contract as text, not {type(shape).__name__}"
            raise error("E_ARGUMENT", message, None, "pass a tuple as `input_shape`")
        inputs = _reshaped(signature.inputs, input_shape, "input_shape")
        outputs = _reshaped(signature.outputs, output_shape, "output_shape")
    except NotationError as caught:
        raise error("E_SYNTAX", f"in the given shape: {caught}", None, *caught.helps) from None
    if source.contract is None and inputs and inputs[0].axes is None:
        if source.diagnostics:
            raise Error(*source.diagnostics)
        start = source.span(source.statements[0]) if source.statements else None
        help_text = "start with a line such as `x[B, 3, 32, 32] -> out[B, 10]`, or pass a shape"
        raise error("E_SYNTAX", "the network has no contract", start, help_text)
    compute = plan_dtype(dtype)
    if constants is not None and not isinstance(constants, Mapping):
        raise error("E_ARGUMENT", "`constants` must be a dict of names and values")
    items = itertools.count()
    values = {str(name): _constant(name, value, items) for name, value in (constants or {}).items()}
    signature = Signature(_retyped(inputs, input_dtype), outputs)
    return Request(source.text, source.file, signature, compute, values, zoo=_zoo_name(source))


def plan_dtype(dtype: object) -> str:
    compute = dtype_name(dtype)
    if compute not in PLAN_DTYPES:
        raise error(
            "E_DTYPE", f"a plan's dtype is {listing(PLAN_DTYPES, 'or')}, not {brief(compute)}"
        )
    return compute


def _zoo_name(source: Source) -> str | None:
    if not source.file.endswith(".opnet"):
        return source.zoo
    path = Path(source.file).resolve()
    return path.stem if path.parent == resources.NETWORKS.resolve() else None


def _override(signature: Signature, shape: str) -> Signature:
    """`shape` is a whole contract, or its left side, or the axes of a lone input."""
    left, arrow, right = shape.partition("->")
    if signature.inputs and not re.match(r"\s*\w+\s*\??\s*\[", left):
        left = f"{signature.inputs[0].name}[{left.strip().strip('[]()')}]"
    given = Signature.parse(f"{left}->{right if arrow else 'out'}")
    dtypes = {port.name: port.dtype for port in signature.inputs}
    optional = {port.name for port in signature.inputs + given.inputs if port.optional}
    inputs = [
        evolve(p, extent=None, dtype=p.dtype or dtypes.get(p.name), optional=p.name in optional)
        for p in given.inputs
    ]
    if arrow:
        return Signature(tuple(inputs), tuple(evolve(port, extent=None) for port in given.outputs))
    return Signature(_merged(signature.inputs, inputs), signature.outputs)


def _merged(ports: tuple[Port, ...], given: list[Port]) -> tuple[Port, ...]:
    """Ports of the contract are replaced one by one; a new name replaces them all."""
    by_name = {port.name: port for port in given}
    if by_name.keys() <= {port.name for port in ports}:
        followers = [port for port in ports if port.optional and port.name not in by_name]
        by_name |= {port.name: _following(port, ports, by_name) for port in followers}
        return tuple([by_name.get(port.name, port) for port in ports])
    return tuple(given)


def _following(optional: Port, ports: tuple[Port, ...], given: Mapping[str, Port]) -> Port:
    """A mask that is not restated takes the sizes that were given to the input beside it."""
    sizes = {
        old.value.name: new
        for port in ports
        if port.name in given and len(port.axes or ()) == len(given[port.name].axes or ())
        for old, new in zip(port.axes or (), given[port.name].axes or (), strict=True)
        if old.value.name and new.kind == "size"
    }
    if not (optional.axes and sizes):
        return optional
    return evolve(optional, axes=tuple([sizes.get(a.value.name or "", a) for a in optional.axes]))


def _reshaped(ports: tuple[Port, ...], shapes: object, keyword: str) -> tuple[Port, ...]:
    if shapes is None:
        return ports
    dtypes = {port.name: port.dtype for port in ports}
    optional = {port.name for port in ports if port.optional}
    given = []
    for name, shape in _by_name(ports, shapes, keyword).items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise NotationError(f"{brief(name)} cannot name a port")
        Signature.parse(f"{name} -> out")
        axes = None if shape is None else parse_axes(", ".join(_axes(shape, keyword)))
        given.append(Port(name, axes, dtypes.get(name), optional=name in optional))
    return _merged(ports, given)


def _by_name(ports: tuple[Port, ...], value: object, keyword: str) -> Mapping[str, object]:
    if isinstance(value, Mapping):
        return value
    if not ports:
        raise error("E_ARGUMENT", f"`{keyword}` is given, but the contract has no input")
    if any(not port.optional for port in ports[1:]):
        names = listing(f"`{port.name}`" for port in ports)
        raise error("E_ARGUMENT", f"`{keyword}` must be a dict, since the contract has {names}")
    return {ports[0].name: value}


def _axes(shape: object, keyword: str) -> list[str]:
    def axis(size: SupportsIndex | str | None) -> str:
        if size is None or isinstance(size, str):
            return "?" if size is None else size
        if isinstance(size, bool):
            raise TypeError
        return brief(operator.index(size))

    try:
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise TypeError
        return [axis(size) for size in shape]
    except TypeError:
        message = (
            f"`{keyword}` must be a tuple of whole numbers, names and None, not {brief(shape)}"
        )
        raise error("E_ARGUMENT", message, None, 'as in ("B", 3, 224, 224)') from None


def _retyped(ports: tuple[Port, ...], dtypes: object) -> tuple[Port, ...]:
    if dtypes is None:
        return ports
    names = [port.name for port in ports]
    # One dtype for all is not meant for a mask that has its own.
    plain = [port.name for port in ports if not (port.optional and port.dtype)]
    by_name = dtypes if isinstance(dtypes, Mapping) else dict.fromkeys(plain, dtypes)
    for name in by_name:
        if name not in names:
            message = f"`input_dtype` names `{name}`, which is not an input"
            raise error("E_NAME", message, None, *did_you_mean(str(name), names))
    return tuple(
        evolve(p, dtype=dtype_name(by_name[p.name])) if p.name in by_name else p for p in ports
    )


def _constant(name: str, value: object, items: Iterator[int], depth: int = 0) -> object:
    if next(items) > MAX_ITEMS:
        raise error("E_LIMIT", f"the constants have more than {MAX_ITEMS:,} items")
    if depth > MAX_DEPTH:
        raise error("E_LIMIT", f"the constant `{name}` is nested more than {MAX_DEPTH} deep")
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple([_constant(name, item, items, depth + 1) for item in value])
    if isinstance(value, dict):
        return {str(key): _constant(name, item, items, depth + 1) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    message = (
        f"the constant `{name}` must be a number, a string or a list, not {type(value).__name__}"
    )
    raise error("E_ARGUMENT", message)
