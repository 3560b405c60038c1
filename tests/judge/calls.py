"""Turns one of torch's samples into a network of one call.

An op with torch's argument names needs nothing more. For any other, a function in adapters/ edits
the `Call` first:

    @adapter("concat")
    def joining(call):
        call.spell_out("dim")
        call.rename(dim="axis")

An adapter translates; it does not help. It may rename, regroup and lay out what the sample gives,
but computes no part of the result and adds no batch axis. It leaves in `args` whatever the op
cannot say, so that the sample counts as not accepted.
"""

import math
from collections import defaultdict

import torch

ADAPTERS = defaultdict(list)
# These say where a result or its gradient is kept, and not what it is.
STORAGE = ("device", "inplace", "layout", "memory_format", "pin_memory", "requires_grad")


class UnwritableError(Exception):
    """The op has no way to say what the sample asks for."""


def adapter(*ops):
    """Registers a function that edits each call of these ops. An op may have several."""

    def register(edit):
        for name in ops:
            ADAPTERS[name].append(edit)
        return edit

    return register


class Call:
    """A sample on its way to an op.

    name      torch's, such as `F.conv2d` or `nn.Conv2d`
    args      what the sample gives, by torch's names: tensors, and a layer's own arguments too
    defaults  torch's
    module    torch's layer; None for a function, or if torch refuses to make it
    weights   the op's whole `state_dict`; at first, the layer's
    training  the mode to run in
    results   takes torch's result, and gives the tensors that the op must give
    extension why the op runs this call, which torch refuses; only for what its page defines
    """

    def __init__(self, op, sample):
        self.op, self.name, self.module = op, sample.name, sample.module
        given, self.defaults = sample.arguments()
        self.args = {name: value for name, value in given.items() if name not in STORAGE}
        self.weights = dict(sample.module.state_dict()) if sample.module else {}
        self.training = self.take("training", sample.training)
        self.results = lambda result: result
        self.extension = None
        for edit in ADAPTERS[op.name]:
            edit(self)

    @property
    def is_layer(self):
        return self.name.startswith("nn.")

    @property
    def input(self):
        """The first argument."""
        return next(iter(self.args.values()))

    def get(self, name, otherwise=None):
        """An argument, or torch's default for it."""
        return self.args.get(name, self.defaults.get(name, otherwise))

    def take(self, name, otherwise=None):
        """The same, and the op is not given it."""
        value = self.get(name, otherwise)
        self.args.pop(name, None)
        return value

    def drop(self, *names):
        for name in names:
            self.args.pop(name, None)

    def spell_out(self, *names):
        """Passes torch's defaults, for an op that has others."""
        self.args |= {name: self.get(name) for name in names if name in self.defaults}

    def rename(self, **names):
        self.args = {names.get(name, name): value for name, value in self.args.items()}
        self.defaults = {names.get(name, name): value for name, value in self.defaults.items()}

    def as_weights(self, *names):
        """Moves the tensors that a function is given into the op's weights."""
        tensors = {name: self.take(name) for name in names}
        self.weights |= {name: value for name, value in tensors.items() if value is not None}

    def need(self, holds, reason):
        """Counts the sample as one that the op cannot say, unless this holds."""
        if not holds:
            raise UnwritableError(reason)

    def takes(self, name):
        """Whether the op has an argument of this name."""
        return self._argument(name) is not None

    def _argument(self, name):
        arguments = self.op.spec.args.items()
        return next((found for own, found in arguments if name in (own, *found.aliases)), None)

    def written(self):
        """The network's inputs by name, and the call as text."""
        ports = self._ports()
        inputs, parts = {}, []
        for port in self.op.spec.shape.inputs:
            if port.name not in ports and not port.optional:
                raise UnwritableError(f"nothing is given for the input `{port.name}`")
            for tensor in _tensors(self.args.get(ports.get(port.name))):
                name = f"x{len(inputs)}"
                inputs[name] = tensor
                parts.append(f"{port.name}={name}" if port.optional else name)
        for name, value in self.args.items():
            if name in ports.values() or self._says_nothing(name, value):
                continue
            if _tensors(value):
                raise UnwritableError(f"no input takes a tensor as `{name}`")
            if not self.takes(name):
                raise UnwritableError(f"no argument `{name}`")
            parts.append(f"{name}={_literal(_spelled(value, self._argument(name)))}")
        parts.append("name='op'")
        return inputs, f"{self.op.name}({', '.join(parts)})"

    def _ports(self):
        """The argument that each port gets: the one of its name, or else the next tensor."""
        ports = self.op.spec.shape.inputs
        tensors = [name for name, value in self.args.items() if _tensors(value)]
        found = {port.name: port.name for port in ports if port.name in tensors}
        left = [name for name in tensors if name not in found]
        for port in ports:
            # An optional port is the tensor form of an argument, as `b` is of `other`.
            if left and port.name not in found and (not port.optional or self.takes(left[0])):
                found[port.name] = left.pop(0)
        return found

    def _says_nothing(self, name, value):
        if _tensors(value):
            return False
        is_default = name in self.defaults and value == self.defaults[name]
        return (value is None and name not in self.defaults) or (
            is_default and (value is None or not self.takes(name))
        )


def _tensors(value):
    items = value if isinstance(value, list | tuple) else [value]
    return list(items) if all(isinstance(item, torch.Tensor) for item in items) else []


def _spelled(value, argument):
    """The same value, as a network writes it."""
    if isinstance(value, bool) and argument.type in ("number", "float"):
        return int(value)
    if isinstance(value, float) and str(value) in argument.choices:
        return str(value)  # "inf"
    return value


def _literal(value):
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, torch.dtype):
        return repr(dtype_name(value))
    if isinstance(value, float) and math.isnan(value):
        raise UnwritableError("a network cannot say NaN")
    if isinstance(value, float) and math.isinf(value):
        return repr(value).replace("inf", "1e999")
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    raise UnwritableError(f"a network has no values of type {type(value).__name__}")


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")
