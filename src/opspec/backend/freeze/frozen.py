"""The module that `freeze` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from opspec.backend.emit import entry
from opspec.backend.model import refusal
from opspec.backend.model.block import Network
from opspec.backend.stream.steps import Steps
from opspec.base.diagnostics import counted, error, listing

_FORWARD = """\
def forward({parameters}):
    if _autocasts({device!r}):
        with _torch.autocast({device!r}, enabled=False):
            return _forward(*_uncast({inputs}))
    if not ({test}):
        _refuse(self, {inputs})
    if {wants_gradient}:
        return _forward(*_detached({inputs}))
    return _run({inputs})
"""


class Frozen(nn.Module):
    """A model for inference only. `kernels` counts the layers that each kind of kernel runs."""

    def __init__(
        self,
        model: nn.Module,
        run: Callable[..., object],
        examples: Sequence[Tensor],
        kernels: dict[str, int],
        steps: Callable[[str | None], Steps] | None,
    ) -> None:
        super().__init__()
        self.training, self.kernels, self._steps = False, kernels, steps
        self._device = examples[0].device
        dtypes = [tensor.dtype for tensor in (*model.parameters(), *examples)]
        floats = [dtype for dtype in dtypes if dtype.is_floating_point]
        floats += [dtype.to_real() for dtype in dtypes if dtype.is_complex]
        self._dtype = floats[0] if floats else torch.get_default_dtype()
        if isinstance(model, Network):
            self.plan = model.plan
        self.forward = _checked(model, run, examples, self._dtype)

    def __call__(self, *args: object, **kwargs: object) -> object:
        if self._forward_hooks or self._forward_pre_hooks:
            return super().__call__(*args, **kwargs)
        return self.forward(*args, **kwargs)  # torch's dispatch is a fifth of a tiny model's time

    def steps(self, along: str | None) -> Steps:
        """What `opspec.stream` runs."""
        if self._steps is None:
            message = "only a whole model that opspec built can go step by step, frozen or not"
            raise error("E_ARGUMENT", message)
        return self._steps(along)

    def train(self, mode: bool = True) -> Self:
        return _untrainable() if mode else self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return _untrainable() if requires_grad else self

    def extra_repr(self) -> str:
        return ", ".join(["inference only", *(f"{k}={n}" for k, n in self.kernels.items())])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        probe = fn(torch.empty(0, dtype=self._dtype, device=self._device))
        if (probe.dtype, probe.device) != (self._dtype, self._device):
            message = "a frozen model cannot change its device or dtype"
            raise error("E_RUNTIME", message, None, "convert the original, then freeze that")
        return self

    def _save_to_state_dict(self, *_: object) -> NoReturn:
        _unstorable()

    def _load_from_state_dict(self, *_: object) -> NoReturn:
        _unstorable()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        _unstorable()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


class WithInputs(nn.Module):
    """A network with optional inputs, as a module of those that are `given` alone."""

    def __init__(self, network: Network, given: list[bool]) -> None:
        super().__init__()
        self.network, self.given = network, given

    def forward(self, *inputs: Tensor) -> object:
        rest = iter(inputs)
        return self.network(*[next(rest) if is_given else None for is_given in self.given])

    def around(self, tuned: Callable[..., object]) -> Callable[..., object]:
        """A function of all the inputs. With others given, the layers run as they are."""

        def run(*inputs: Tensor | None) -> object:
            if [tensor is not None for tensor in inputs] != self.given:
                return self.network(*inputs)
            return tuned(*[tensor for tensor in inputs if tensor is not None])

        return run


def _checked(
    model: nn.Module, run: Callable[..., object], examples: Sequence[Tensor], dtype: torch.dtype
) -> Any:
    """`run` behind the model's entry check, as one function with the model's parameter names."""
    scope: dict[str, Any] = {**refusal.GLOBALS, "_run": run, "_detached": _detached}
    scope["_autocasts"] = torch.is_autocast_enabled
    dtypes, optional = [tensor.dtype for tensor in examples], list[str]()
    # The check reads the plan and the weights' dtype from a model, so it gets one of no size.
    contract = scope["self"] = nn.Module()
    contract.weight = nn.Parameter(torch.empty(0, dtype=dtype, device="meta"))
    if isinstance(model, Network):
        names, test = list(model.plan.input_types), entry.test_source(model.plan)
        vars(contract).update(plan=model.plan, compute=dtype)
        kinds_in, optional = model.plan.input_dtypes.values(), model.plan.optional_inputs
        dtypes = [dtype if kind == model.plan.dtype else getattr(torch, kind) for kind in kinds_in]
    else:  # any other module is held to the ranks and dtypes that it was traced with
        names = [f"input{index}" for index in range(len(examples))]
        test = " and ".join(
            f"_isinstance({n}, _Tensor) and {n}.ndim == {t.ndim} and {n}.dtype is _{t.dtype}"
            for n, t in zip(names, examples, strict=True)
        )
        kinds = listing(f"{t.dtype} with {counted(t.ndim, 'axis', 'axes')}" for t in examples)
        scope["_refuse"] = lambda *_: _refuse(f"the frozen model takes {kinds}")
    scope["_uncast"] = partial(_uncast, dtypes)
    source = _FORWARD.format(
        parameters=", ".join(entry.with_defaults(names, len(optional))),
        inputs=", ".join(names),
        device=examples[0].device.type,
        test=test,
        wants_gradient=" or ".join(
            f"({name} is not None and {name}.requires_grad)"
            if name in optional
            else f"{name}.requires_grad"
            for name in names
        ),
    )
    exec(compile(source, "<opspec frozen>", "exec"), scope)
    scope["_forward"] = scope["forward"]
    return scope["forward"]


def _uncast(dtypes: Sequence[torch.dtype], *inputs: Tensor) -> list[Tensor]:
    """Under autocast, the layers before a frozen model hand it half precision."""
    halves = torch.float16, torch.bfloat16
    return [
        x.to(dtype) if dtype.is_floating_point and getattr(x, "dtype", None) in halves else x
        for x, dtype in zip(inputs, dtypes, strict=True)
    ]


def _detached(*inputs: Tensor | None) -> list[Tensor | None]:
    if torch.is_grad_enabled():
        _untrainable("an input requires a gradient: detach it, or run under torch.no_grad()")
    return [None if tensor is None else tensor.detach() for tensor in inputs]


def _refuse(message: str, *helps: str) -> NoReturn:
    raise error("E_RUNTIME", message, None, *helps)


def _untrainable(*helps: str) -> NoReturn:
    message = "a frozen model cannot be trained: it is for inference only"
    _refuse(message, *helps, "train the original model, then freeze it again")


def _unstorable() -> NoReturn:
    message = "a frozen model cannot be stored or loaded: its weights are packed for this machine"
    _refuse(message, "save the original model, and freeze it after loading")
