"""The entries of torch's `op_db` and `module_db`, and their samples, from the installed wheel."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import FunctionInput, module_db
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_names import find, named, spellings

INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
# These entries list their first two arguments the other way round from the function.
SWAPPED = ("where", "einsum", "nn.functional.embedding")


@dataclass
class Sample:
    """One call of a function, or the making and calling of a layer."""

    name: str
    target: Callable
    call: FunctionInput
    constructor: FunctionInput | None = None
    training: bool = False
    must_fail: bool = False
    dtype: torch.dtype | None = None
    module: torch.nn.Module | None = None

    def arguments(self):
        """What it gives by name, a layer's own arguments last, and torch's defaults."""
        if self.constructor is None:
            return named(self.target, self.call.args, self.call.kwargs)
        made = named(self.target, self.constructor.args, self.constructor.kwargs)
        forward = self.target.forward.__get__(self.target)  # bound, so that `self` is left out
        given, defaults = named(forward, self.call.args, self.call.kwargs)
        own = {name: value for name, value in made[0].items() if name != "dtype"}
        return given | own, defaults | made[1]

    def tensors(self):
        parts = [(part.args, part.kwargs) for part in (self.call, self.constructor) if part]
        return [leaf for leaf in tree_leaves(parts) if isinstance(leaf, torch.Tensor)]

    def run(self, change=torch.clone):
        """Torch's result on `change` of each tensor. A layer is kept as it was before the call."""
        args, kwargs = tree_map_only(torch.Tensor, change, (self.call.args, self.call.kwargs))
        target = self.target
        if self.constructor is not None:
            self.module = self._layer(args, kwargs)
            target = copy.deepcopy(self.module)
        reseed()
        return target(*args, **kwargs)

    def _layer(self, args, kwargs):
        reseed()
        layer = self.target(*self.constructor.args, **self.constructor.kwargs)
        if isinstance(layer, torch.nn.modules.lazy.LazyModuleMixin):
            layer(*args, **kwargs)
        for name, weight in (*layer.named_parameters(), *layer.named_buffers()):
            if isinstance(weight, torch.nn.Parameter) or "running" in name:
                weight += torch.rand_like(weight) / 4  # first values of 0 and 1 would hide mistakes
        return layer.train(self.training)


def reseed():
    torch.default_generator.manual_seed(0)


def function_samples(info, with_complex):
    name = next(name for name in spellings(info.name) if callable(find(name)))

    def sample(given, **labels):
        args = [given.input, *given.args]
        if info.name in SWAPPED:
            args[:2] = reversed(args[:2])
        return Sample(name, find(name), FunctionInput(*args, **given.kwargs), **labels)

    supported = info.supported_dtypes("cpu")
    whole = [torch.float32, torch.bool, *([torch.complex64] if with_complex else [])]
    for dtype in whole:
        if dtype in supported:
            yield from (sample(given, dtype=dtype) for given in info.sample_inputs("cpu", dtype))
    # The integer dtypes have the same samples, so they take turns.
    integers = [dtype for dtype in INTEGERS if dtype in supported]
    for turn, dtype in enumerate(integers):
        share = islice(info.sample_inputs("cpu", dtype), turn, None, len(integers))
        yield from (sample(given, dtype=dtype) for given in share)
    if info.error_inputs_func:
        yield from (sample(bad.sample_input, must_fail=True) for bad in info.error_inputs("cpu"))


def layer_samples(info, with_complex):
    def sample(given, **labels):
        call = given.forward_input or FunctionInput()
        keywords = given.constructor_input.kwargs
        if "_random_samples" in keywords:  # they are float64, whatever dtype is asked for
            keywords["_random_samples"] = keywords["_random_samples"].float()
        return Sample(info.name, info.module_cls, call, given.constructor_input, **labels)

    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False}
    keeps_statistics = issubclass(info.module_cls, torch.nn.modules.batchnorm._NormBase)
    for training in (False, True) if keeps_statistics else (False,):
        reseed()
        for given in info.module_inputs_func(info, training=training, **options):
            yield sample(given, training=training, dtype=torch.float32)
    if info.module_error_inputs_func:
        for bad in info.module_error_inputs_func(info, training=True, **options):
            yield sample(bad.module_error_input, training=True, must_fail=True)


def entries():
    """Each entry's title, all its names, and what gives its samples."""
    for info in op_db:
        names = [info.name, *[alias.name for alias in info.aliases]]
        written = {spelling for name in names for spelling in spellings(name)}
        title = info.full_name.replace("nn.functional.", "F.")
        yield title, written, partial(function_samples, info)
    for info in module_db:
        yield info.name, {info.name}, partial(layer_samples, info)
