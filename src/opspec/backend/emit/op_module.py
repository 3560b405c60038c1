"""Builds the torch module of one instance from its spec's `[torch]` table."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from attrs import evolve, frozen
from torch import nn

from opspec.backend.emit.generated import FollowsDtype, Generated, class_for
from opspec.backend.emit.snippets import Snippet, function
from opspec.backend.model.capacity import META_HELP
from opspec.backend.model.drawing import drawing
from opspec.backend.model.tensors import cast, ties_in
from opspec.base.diagnostics import error
from opspec.base.dtypes import COMPUTE, dtype_name
from opspec.ir.graph import Instance
from opspec.ir.weights import Weight
from opspec.spec.format import python
from opspec.spec.format.arguments import class_name
from opspec.spec.format.model import Code, Spec
from opspec.spec.format.python import is_norm_weight
from opspec.spec.op import Op
from opspec.symbolic.show import as_python, plain
from opspec.symbolic.size import Symbol, leaves

_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.modules.batchnorm._NormBase)


@frozen(cache_hash=True)
class OpRecipe:
    """A module class with a spec's `forward`. `base` is the class of its `module`, if any."""

    name: str
    base: type | None
    follows_dtype: bool
    parameters: tuple[str, ...]
    prelude: tuple[str, ...]
    forward: Snippet
    helpers: tuple[Snippet, ...]
    arguments: str

    def members(self) -> tuple[str, tuple[type, ...], dict[str, Any]]:
        own = FollowsDtype if self.follows_dtype else Generated
        members: dict[str, Any] = {
            "forward": function(
                "forward", self.parameters, self.prelude, self.forward, self.helpers
            )
        }
        if self.base is None:
            return self.name, (own,), members | {"extra_repr": lambda _: self.arguments}
        members["_module_forward"] = self.base.forward  # type: ignore[attr-defined]
        return self.base.__name__, (self.base, own), members

    @property
    def behaviour(self) -> Any:
        return self.base and self.base.__name__, self.prelude, self.forward.code


def build_op(instance: Instance) -> nn.Module:
    """The instance's module, in float32 on the default device."""
    table = instance.op.spec.torch
    assert table
    scope = dict(_scope(instance))
    with _as_spec_error(instance.op.spec):
        module = _run(instance, table.module, scope) if _applies(instance, table.module) else None
        if table.module and module is not None and not isinstance(module, nn.Module):
            raise TypeError(f"`module` must give an nn.Module, not {type(module).__name__}")
        if table.forward and _applies(instance, table.forward):
            base: Any = None if module is None else type(module)
            recipe = _recipe(instance, base)
            if module is None:
                module = class_for(recipe)()
            else:
                module.__class__ = class_for(recipe)
            if recipe.follows_dtype:
                module.compute = scope[COMPUTE]
        if module is None:
            raise TypeError("neither `module` nor `forward` applies to these arguments")
        scope["self"] = scope["module"] = module
        for name, code in table.parameters.items():
            value = _run(instance, code, scope) if _applies(instance, code) else None
            module.register_parameter(name, value if value is None else nn.Parameter(value))
        for name, code in table.buffers.items():
            module.register_buffer(
                name, _run(instance, code, scope) if _applies(instance, code) else None
            )
        for name, code in table.modules.items():
            setattr(module, name, _run(instance, code, scope) if _applies(instance, code) else None)
        if table.setup and _applies(instance, table.setup):
            members = {name: getattr(module, name) for name in _members(instance.op)}
            _run(instance, table.setup, scope | members)
    return module  # type: ignore[no-any-return]


def after_init(instance: Instance, module: nn.Module) -> None:
    """Let the op fit itself to the first values that `init=` or `tie=` gave it."""
    table = instance.op.spec.torch
    if table and table.after_init and _applies(instance, table.after_init):
        members = {name: getattr(module, name) for name in _members(instance.op)}
        with _as_spec_error(instance.op.spec), torch.no_grad():
            run_code(instance, table.after_init.code, {"self": module, "module": module, **members})


def run_code(instance: Instance, code: str, names: Mapping[str, object]) -> None:
    """Run statements of the instance's spec, which see its arguments and sizes and `names`."""
    _run(instance, Code(code=code), _scope(instance) | dict(names))


@contextmanager
def _as_spec_error(spec: Spec) -> Iterator[None]:
    try:
        yield
    except Exception as caught:
        if isinstance(caught, MemoryError) or "can't allocate memory" in str(caught):
            message = f"there is not enough memory to build {spec.name}"
            raise error("E_LIMIT", message, None, META_HELP) from caught
        files = {str(file.path): file for file in spec.files}
        frames = [f for f in traceback.extract_tb(caught.__traceback__) if f.filename in files]
        span = spec.files[0].locate(("torch",))
        if frames:
            span = files[frames[-1].filename].line_span(frames[-1].lineno or 1)
        message = f"{spec.path.name}: cannot build {spec.name}: {type(caught).__name__}: {caught}"
        raise error("E_SPEC", message, span) from caught


def measure(instance: Instance) -> dict[str, Weight]:
    """The instance's weights, read from a build that allocates nothing."""
    with drawing(), torch.device("meta"):
        module = cast(build_op(instance), torch.device("meta"), getattr(torch, instance.compute))
    return {
        key: evolve(
            weight, norm=weight.norm or is_norm_weight(instance.op.spec, key, len(weight.shape))
        )
        for key, weight in weights_of(module).items()
    }


def weights_of(module: nn.Module) -> dict[str, Weight]:
    state = module.state_dict(keep_vars=True)
    ties = ties_in(state)
    norms = [path for path, layer in module.named_modules() if isinstance(layer, _NORMS)]
    return {
        key: Weight(
            tuple(tensor.shape),
            dtype_name(tensor.dtype),
            buffer=not isinstance(tensor, nn.Parameter),
            trainable=tensor.requires_grad,
            tied_to=ties.get(key),
            norm=key.rpartition(".")[0] in norms,
        )
        for key, tensor in state.items()
    }


@lru_cache(maxsize=4096)
def _scope(instance: Instance) -> dict[str, Any]:
    names = {name: plain(value) for name, value in instance.values.items() if name.isidentifier()}
    return names | {COMPUTE: getattr(torch, instance.compute)}


def _applies(instance: Instance, code: Code | None) -> bool:
    return code is not None and instance.applies(code.when)


@lru_cache(maxsize=4096)
def _snippet(op: Op, code: str) -> Snippet:
    return Snippet.of(op.spec, code)


@lru_cache(maxsize=1024)
def _helpers(op: Op) -> tuple[Snippet, ...]:
    return Snippet.helpers(op.spec, "torch")


def _members(op: Op) -> list[str]:
    table = op.spec.torch
    return [*table.parameters, *table.buffers, *table.modules] if table else []


def _run(instance: Instance, code: Code | None, scope: dict[str, Any]) -> Any:
    assert code
    names = tuple(sorted(python.names(code.code)[0] & scope.keys()))
    build = function("build", names, (), _snippet(instance.op, code.code), _helpers(instance.op))
    return build(*[scope[name] for name in names])


@lru_cache(maxsize=4096)
def _recipe(instance: Instance, base: type | None) -> OpRecipe:
    op = instance.op
    assert op.spec.torch and op.spec.torch.forward
    code, ports = op.spec.torch.forward.code, op.spec.shape.inputs
    read = python.names(code)[0] - {port.name for port in ports}
    attributes = {name: name for name in _members(op)} | {"training": "training"}
    attributes[COMPUTE] = "_current_dtype"
    attributes |= {"module": "_module_forward"} if base else {}
    sizes = instance.values
    if any(leaves(sizes.get(name)) for name in read):
        sizes = instance.values_from_inputs
    prelude = []
    for name in sorted(read):
        if name in attributes:
            prelude.append(f"{name} = self.{attributes[name]}")
        elif name in sizes:
            # Arguments and fixed sizes are literals; run-time sizes are read from the inputs.
            symbols = {s.name: s.name for s in leaves(sizes[name]) if isinstance(s, Symbol)}
            prelude.append(f"{name} = {as_python(sizes[name], symbols)}")
    parameters = [f"{'*' * p.variadic}{p.name}{'=None' * p.optional}" for p in ports]
    given = zip(op.names, instance.given_args, op.defaults, strict=True)
    shown = [n for n, value, default in given if value != default or op.spec.args[n].binds]
    return OpRecipe(
        class_name(op.name),
        base,
        COMPUTE in read,
        ("self", *parameters),
        tuple(prelude),
        _snippet(op, code),
        _helpers(op),
        ", ".join(f"{name}={plain(instance.values[name])!r}" for name in shown),
    )
