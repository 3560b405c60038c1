"""Checks a size that depends on data, as a model runs and as it is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from opspec.base.diagnostics import error

_traced: ContextVar[list[tuple[str, Tensor]]] = ContextVar("traced")


def require(holds: bool | torch.SymBool | torch.fx.Proxy, message: Callable[[], str]) -> None:
    if isinstance(holds, torch.fx.Proxy):
        return
    if torch.compiler.is_compiling() or isinstance(holds, torch.SymBool):
        if not torch.compiler.is_dynamo_compiling() and (traced := _traced.get(None)) is not None:
            traced.append((message(), torch.scalar_tensor(holds, dtype=torch.bool)))  # type: ignore[arg-type]
        torch._check(holds, message)  # type: ignore[no-untyped-call]
    elif not holds:
        raise error("E_RUNTIME", message())


@contextmanager
def checks_as_outputs(model: nn.Module) -> Iterator[list[str]]:
    """Meanwhile a trace of the model also gives a flag for each check. Yields their messages."""
    traced: list[tuple[str, Tensor]] = []
    messages: list[str] = []

    def extended(_: nn.Module, __: object, given: Tensor | tuple[Tensor, ...]) -> object:
        messages[:] = [message for message, _ in traced]
        flags = [flag for _, flag in traced]
        traced.clear()
        return (*(given if isinstance(given, tuple) else [given]), *flags) if flags else given

    token = _traced.set(traced)
    try:
        with model.register_forward_hook(extended):
            yield messages
    finally:
        _traced.reset(token)
