"""Gets a module, and example inputs for it, from a name such as `models.nets:small`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from attrs import frozen
from torch import Tensor, nn

from opspec.backend.importer.capture.borrowing import borrowed
from opspec.backend.importer.capture.examples import evaluated
from opspec.backend.importer.places import failure
from opspec.base.diagnostics import did_you_mean, error, listing
from opspec.base.dtypes import BYTES, dtype_name
from opspec.ir.network import names_batch
from opspec.symbolic.pattern import Port

_LENGTHS = (32, 64, 224, 8, 16000)  # tried in turn for the sizes that are given no value
_BATCH = 2


@frozen
class Made:
    module: nn.Module
    args: Sequence[object]
    kwargs: Mapping[str, object]


def made_by(name: str) -> Made:
    """The factory gives a module, or that and then its inputs: one by one, as a tuple or a dict."""
    found = _found(name)
    try:
        result = found if isinstance(found, nn.Module | tuple) else found()  # type: ignore[operator]
    except Exception as caught:
        fix = "name a function that takes no arguments and returns the module"
        raise failure(f"calling `{name}` failed", caught, fix, code="E_ARGUMENT") from caught
    module, *inputs = result if isinstance(result, tuple | list) and result else [result]
    if not isinstance(module, nn.Module):
        raise error("E_ARGUMENT", f"`{name}` gives {type(module).__name__}, not an nn.Module")
    match inputs:
        case [Mapping() as named]:
            return Made(module, (), named)
        case [tuple() | list() as listed]:
            return Made(module, listed, {})
    return Made(module, inputs, {})


def _found(name: str) -> object:
    home, _, attribute = name.rpartition(":")
    folder = Path.cwd()
    if home.endswith(".py"):
        if not Path(home).is_file():
            raise error("E_ARGUMENT", f"there is no file {home}")
        folder, home = Path(home).resolve().parent, Path(home).stem
    sys.path.insert(0, str(folder))  # and it stays, for what `forward` imports
    try:
        found: object = importlib.import_module(home)
    except Exception as caught:
        raise failure(f"cannot import `{home}`", caught, code="E_ARGUMENT") from caught
    try:
        return functools.reduce(getattr, attribute.split("."), found)
    except AttributeError:
        helps = did_you_mean(attribute, dir(found))
        raise error("E_NAME", f"`{home}` has no `{attribute}`", None, *helps) from None


def with_inputs(module: nn.Module, ports: Sequence[Port], sizes: Mapping[str, int]) -> Made:
    """Made-up inputs that the module takes. Ports that have the names of its own go by keyword."""
    names = list(dict.fromkeys(name for port in ports for name in port.variables))
    takes = inspect.signature(module.forward).parameters
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
    refusal: Exception | None = None
    for values in _sizes_to_try(names, sizes):
        tensors = {port.name: _made_up(port, values, dtype) for port in ports}
        is_named = tensors.keys() <= takes.keys()
        made = Made(module, (), tensors) if is_named else Made(module, [*tensors.values()], {})
        try:
            with borrowed(module) as loan, torch.no_grad():
                loan.renew(training=False)
                module(*made.args, **made.kwargs)
        except Exception as caught:
            refusal = refusal or caught
        else:
            return made
    assert refusal
    fix = "give its sizes and dtypes, as in --shape 'ids[B, T]:int64' --set T=16"
    message = f"the module fails on made-up inputs for {listing(port.pattern for port in ports)}"
    raise failure(message, refusal, fix, "or have the factory return an example", code="E_ARGUMENT")


def _sizes_to_try(names: Sequence[str], given: Mapping[str, int]) -> Iterator[dict[str, int]]:
    free = [name for name in names if name not in given and not names_batch(name)]
    for length in _LENGTHS if free else _LENGTHS[:1]:
        yield {**dict.fromkeys(names, _BATCH), **dict.fromkeys(free, length), **given}


def _made_up(port: Port, sizes: Mapping[str, int], usual: torch.dtype) -> Tensor:
    """Whole numbers are 1, which is a valid token, class and mask value alike."""
    name = dtype_name(port.dtype or usual)
    shape: list[int] = []
    with contextlib.suppress(NameError, SyntaxError, TypeError):
        shape = [int(evaluated(str(axis), sizes)) for axis in port.axes or ()]
    if name not in BYTES or port.axes is None or len(shape) != len(port.axes):
        raise error("E_ARGUMENT", f"`{port.pattern}` must list each axis, and name a real dtype")
    dtype = getattr(torch, name)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return torch.ones(shape, dtype=dtype)
