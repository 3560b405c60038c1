"""Finds torch's functions by the names in `known_as`, and names the arguments of a call."""

import inspect
from functools import cache, reduce

import torch
from torch import nn
from torch._jit_internal import boolean_dispatched

ROOTS = {"torch": torch, "nn": nn, "F": nn.functional, "Tensor": torch.Tensor}
NUMBERS = (bool, int, float, complex)
KINDS = {
    "Tensor": (torch.Tensor,),
    "number": NUMBERS,
    "float": (int, float),
    "int": (int, torch.dtype, torch.layout, torch.memory_format),
    "bool": (bool, int),
    "str": (str,),
    "Device": (str, torch.device),
}


def find(name):
    """What a name such as `F.relu` stands for, or None."""
    root, *path = name.split(".")
    return reduce(lambda owner, part: getattr(owner, part, None), path, ROOTS.get(root))


def spellings(name):
    """The ways in which a spec may write one of op_db's names."""
    if name.startswith("nn.functional."):
        return [name.replace("nn.functional.", "F.")]
    return [f"torch.{name}", f"Tensor.{name}"]


def named(function, args, kwargs):
    """The arguments that a call gives, by name and in order, and the defaults of all of them."""
    if inspect.isfunction(function) and function in boolean_dispatched:
        function = boolean_dispatched[function]["if_true"]
    if inspect.isfunction(function) or inspect.ismethod(function) or inspect.isclass(function):
        return _by_signature(inspect.signature(function), args, kwargs)
    bindings = [_by_schema(schema, args, kwargs) for schema in _schemas(function.__name__)]
    unnamed = {"input": args[0], **({"args": args[1:]} if args[1:] else {}), **kwargs}
    _, given, defaults = min(filter(None, bindings), key=_misfits, default=(0, unnamed, {}))
    return given, defaults


def _misfits(binding):
    return binding[0]


def _by_signature(signature, args, kwargs):
    given, parameters = {}, signature.parameters
    for name, value in signature.bind_partial(*args, **kwargs).arguments.items():
        collects = parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        given |= value if collects else {name: value}
    return given, {name: p.default for name, p in parameters.items() if p.default is not p.empty}


@cache
def _schemas(name):
    packet = getattr(torch.ops.aten, name, None)
    return [getattr(packet, overload)._schema for overload in packet.overloads()] if packet else []


def _by_schema(schema, args, kwargs):
    """How many values have the wrong type for this overload, then what `named` gives."""
    arguments = {"input" if a.name == "self" else a.name: a for a in schema.arguments}
    positional = [name for name, argument in arguments.items() if not argument.kwarg_only]
    given = dict(zip(positional, args, strict=False)) | kwargs
    defaults = {name: a.default_value for name, a in arguments.items() if a.has_default_value()}
    unknown = given.keys() - arguments.keys() - {"requires_grad"}
    if len(args) > len(positional) or unknown or arguments.keys() - given.keys() - defaults.keys():
        return None
    given = {name: given[name] for name in arguments if name in given}
    misfits = sum(not _fits(value, arguments[name].type) for name, value in given.items())
    return misfits, given, defaults


def _fits(value, kind):
    if isinstance(kind, torch.OptionalType):
        return value is None or _fits(value, kind.getElementType())
    if isinstance(kind, torch.ListType):
        items = value if isinstance(value, list | tuple) else [value]
        return all(_fits(item, kind.getElementType()) for item in items)
    return isinstance(value, KINDS.get(str(kind), object))
