"""Watches the original run in one mode, to see what each of its modules does there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from opspec.backend.importer.capture.checks import READS, Place, place_of_check

Form = tuple[torch.Size, torch.dtype]


class Survey(TorchFunctionMode):
    """`steps` names each module's own calls of torch.

    `forms` has a module's input, for each run that took one tensor and gave one of its shape, and
    `None` for any other. `has_own_gradient` is set by a `torch.autograd.Function`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps: defaultdict[nn.Module, list[str]] = defaultdict(list)
        self.forms: defaultdict[nn.Module, list[Form | None]] = defaultdict(list)
        self.answers: dict[Place, object] = {}  # of its checks on values
        self.has_own_gradient = False
        self._running: list[nn.Module] = []

    @contextmanager
    def watching(self, root: nn.Module) -> Iterator[None]:
        with ExitStack() as stack:
            for module in root.modules():
                enter = module.register_forward_pre_hook(self._enter, prepend=True)
                leave = module.register_forward_hook(self._leave, with_kwargs=True)
                stack.callback(enter.remove)
                stack.callback(leave.remove)
                self.has_own_gradient |= bool(module._backward_hooks or module._backward_pre_hooks)
            with self:
                yield

    def _enter(self, module: nn.Module, args: object) -> None:
        self._running.append(module)

    def _leave(self, module: nn.Module, args: Sequence[Any], kwargs: object, result: Any) -> None:
        self._running.pop()
        keeps = len(args) == 1 and not kwargs and isinstance(args[0], Tensor)
        keeps = keeps and isinstance(result, Tensor) and result.shape == args[0].shape
        self.forms[module].append((result.shape, args[0].dtype) if keeps else None)

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in READS and (place := place_of_check()):
            self.answers[place] = result
        changes = name == "__setitem__" or any(isinstance(r, Tensor) for r in tree_leaves(result))
        if changes and self._running and not _is_routine(name, kwargs, args):
            self.steps[self._running[-1]].append(name)
        # Inside the `forward` of an autograd function, torch turns this off.
        self.has_own_gradient |= not torch._C._is_fwd_grad_enabled()
        return result


def _is_routine(name: str, kwargs: Any, args: Sequence[Any]) -> bool:
    """Whether a module may make the call in training alone, and a network follow it."""
    if name == "add_":  # a norm counts its batches
        return bool(args[0].ndim == 0 and args[0].dtype == torch.int64)
    return bool(kwargs) and {"p", "training"} <= kwargs.keys()
