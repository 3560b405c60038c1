"""Checks that an op compiles and exports, or says that it does not.

Loading torch's compiler takes longer than all other checks of a simple op together, so code that
only calls torch's operators on shapes known beforehand is taken to pass.
"""

from __future__ import annotations

import ast
import builtins
import io
import math
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from opspec.backend.model.generated import Generated
from opspec.backend.snippets import Snippet
from opspec.spec.format import python
from opspec.spec.op import Op
from opspec.verify.cases.case import Case
from opspec.verify.checks.watched_model import WatchedModel, tensors_in
from opspec.verify.failure import Failure, blaming, body_key, noting, place_in, shown_with

_READS = {
    **{name: f".{name}()" for name in ("item", "tolist", "numpy")},
    **{f"__{name}__": f"{name}(...)" for name in ("int", "float", "complex")},
    "__bool__": "a condition",
    "__index__": "a tensor used as a size",
    "__contains__": "`in`",
    "__array__": "NumPy",
}
_ABILITIES = ("compile", "export")
_MOST_TRACED = 3
_PLAIN_SYNTAX = (
    *(ast.Module, ast.FunctionDef, ast.arguments, ast.arg, ast.Return, ast.Expr, ast.Assign),
    *(ast.AugAssign, ast.If, ast.For, ast.IfExp, ast.Call, ast.keyword, ast.Starred, ast.Name),
    *(ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.ListComp),
    *(ast.comprehension, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.expr_context),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_PLAIN_BUILTINS = {"len", "range", "zip", "min", "max", "sum", "abs", "int", "float", "tuple"}
_PLAIN_ATTRIBUTES = {
    *("shape", "ndim", "dtype", "device", "T", "mT", "weight", "bias", "float", "double", "long"),
    *("bool", "float32", "float64", "int64", "interpolate", "normalize", "linalg", "fft"),
    *vars(math),
}
# Operators that act on autograd, on storage or on the generator.
_UNPLAIN_ATTRIBUTES = re.compile(r"requires_grad_|retain_grad|backward|\w*seed|data|set_|resize\w*")


class ValueReads(TorchFunctionMode):
    """Calls `found` where code takes a tensor's values out to Python."""

    def __init__(self, found: Callable[[str, Tensor], None]) -> None:
        self.found = found

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        if how := _READS.get(getattr(func, "__name__", "")):
            self.found(how, args[0])
        return func(*args, **(kwargs or {}))


def _disclaiming(*abilities: str) -> str:
    lines = " and ".join(f'`{ability} = "Why."`' for ability in abilities)
    return f"if it must stay so, add {lines} under [unsupported]"


def _disclaims(watched: WatchedModel, ability: str) -> bool:
    return any(ability in instance.op.spec.unsupported for _, instance in watched.nodes)


def check_value_reads(watched: WatchedModel, can_train: bool) -> None:
    """Some reads get through a compiler's strictest mode, yet split the graph in its usual one.

    Code that provides for tensors with no values is left to `check_tracing`.
    """
    spec = watched.spec
    if watched.plan.bounds or any(
        _disclaims(watched, ability) for ability in (*_ABILITIES, "meta")
    ):
        return

    def refuse(how: str, _: Tensor) -> None:
        shown = f"`{how}`" if how.endswith(")") else how
        message = f"it reads a tensor's values through {shown}, so it cannot be traced as one graph"
        helps = ("keep the value a tensor, as `torch.where` does", _disclaiming(*_ABILITIES))
        raise Failure("compile", spec, body_key(spec), message, helps=helps, place=place_in(spec))

    for training in (False, True)[: 1 + can_train]:
        try:
            with ValueReads(refuse):
                watched.run(training=training)
        except Failure:
            if not _runs_without_values(watched, training):
                raise


def _runs_without_values(watched: WatchedModel, training: bool) -> bool:
    try:
        model = watched.plan.build(device="meta").train(training)
        model(*[tensor.to("meta") for tensor in watched.inputs])
    except Exception:
        return False
    return True


class _Operators(TorchDispatchMode):
    """The operators that a call runs, and whether values decide one's size or Python's course."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: set[object] = set()
        self.follow_values = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would load its compiler

    def __torch_dispatch__(
        self,
        func: torch._ops.OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        self.seen.add(func)
        if func.overloadpacket is torch.ops.aten.index:
            self.follow_values |= any(t.dtype is torch.bool for t in tensors_in(args[1]))
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}:
            self.follow_values = True
        return func(*args, **(kwargs or {}))


@cache
def _is_plain(op: Op) -> bool:
    """Whether the op's own code does no more than call operators and its modules."""
    table = op.spec.torch
    if table is None:
        return True
    codes = [helper.code for helper in Snippet.helpers(op.spec, "torch")]
    codes += [table.forward.code] if table.forward else []
    building = [code.code for _, code in python.snippets(table)]
    if table.setup or any("lambda" in code for code in building):
        return False
    for node in [node for code in codes for node in ast.walk(python.parsed(code))]:
        match node:
            case ast.Attribute(_, name, context):
                known = name in _PLAIN_ATTRIBUTES or hasattr(torch.ops.aten, name)
                if not known or _UNPLAIN_ATTRIBUTES.fullmatch(name) or type(context) is ast.Store:
                    return False
            case ast.Name(name) if name in vars(builtins) and name not in _PLAIN_BUILTINS:
                if name not in op.value_names | op.input_names:
                    return False
            case ast.FunctionDef(decorator_list=[_, *_]):
                return False
        if not isinstance(node, _PLAIN_SYNTAX):
            return False
    return True


def _has_plain_code(watched: WatchedModel) -> bool:
    own = {watched.model, *(watched.module(node) for node, _ in watched.nodes)}
    return all(_is_plain(instance.op) for _, instance in watched.nodes) and all(
        not isinstance(module, nn.RNNBase)
        and (module in own or isinstance(module, Generated) or _is_torchs(module))
        for module in watched.model.modules()
    )


def _is_torchs(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.modules.")


def check_tracing(cases: Sequence[Case], always: bool) -> None:
    """Traces the few calls that between them run the most operators, in the modes that differ."""
    runs = []
    for case in sorted(cases, key=lambda case: -len(case.args)):
        watched = WatchedModel(case.op.spec, case.resolve(), case.sizes, "cpu")
        is_plain = _has_plain_code(watched)
        for training in (False, True):
            with suppress(Failure), _Operators() as operators:  # a batch may be too small to train
                watched.run(training=training)
                if always or operators.follow_values or not is_plain:
                    runs.append((case, watched, training, operators.seen | {None}))
    covered: set[object] = set()
    for _ in range(_MOST_TRACED):
        if runs := [run for run in runs if run[-1] - covered]:
            case, watched, training, seen = max(runs, key=lambda run: len(run[-1] - covered))
            covered |= seen
            with shown_with(case.text), noting("in training" if training else ""):
                _trace(watched, training)


def _trace(watched: WatchedModel, training: bool) -> None:
    spec, failures = watched.spec, {}
    for ability in [ability for ability in _ABILITIES if not _disclaims(watched, ability)]:
        model = watched.plan.build(seed=0).train(training)
        inputs = tuple([tensor.clone() for tensor in watched.inputs])
        try:
            with (
                blaming(ability, spec, body_key(spec), f"it does not {ability}"),
                redirect_stdout(io.StringIO()),
                redirect_stderr(io.StringIO()),  # a failed export prints its graph
            ):
                if ability == "compile":
                    torch.compiler.reset()
                    torch.compile(model, fullgraph=True, backend="eager")(*inputs)
                else:
                    torch.export.export(model, inputs)
        except Failure as failure:
            failure.message = failure.message.partition("\n")[0]
            failures[ability] = failure
    if first := next(iter(failures.values()), None):
        first.helps = (f"fix `{first.dotted_key}`", _disclaiming(*failures))
        raise first
