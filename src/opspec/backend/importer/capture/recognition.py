"""Shows, by running both, that a small module of any class computes what an op does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import cast

import torch
from torch import Tensor, nn

from opspec.backend.importer.capture.survey import Survey
from opspec.backend.importer.check.chance import FixedChance
from opspec.backend.importer.check.closeness import are_close
from opspec.backend.importer.rules.book import RuleBook
from opspec.backend.importer.rules.proposal import LAYER, Checker, Proposal
from opspec.backend.model.tensors import all_tensors

# An epsilon shows at the small scales, and a clamp at the large ones.
_SCALES = (1.0, 1e-6, 1e-3, 8.0, 1e2, 1e5)
_TOLERANCE = 2e-5
_MOST_STEPS, _MOST_TENSORS, _ROWS = 40, 5, 5
Recognised = tuple[Proposal, Mapping[str, str]]


class Recogniser:
    """Modules of one class with the same settings are tried once."""

    def __init__(self, book: RuleBook, surveys: Sequence[Survey]) -> None:
        self._book, self._surveys = book, surveys
        self._checker = Checker(book.registry, torch.float32)
        self._found: dict[object, Recognised | None] = {}

    def recognised(self, module: nn.Module) -> Recognised | None:
        """A call, and the module's key for each of its weights."""
        forms = [form for survey in self._surveys for form in survey.forms[module]]
        if not forms or None in forms or not self._is_small(module):
            return None
        shapes = {form[0] for form in forms if form and form[1].is_floating_point}
        if len({len(shape) for shape in shapes}) != 1:
            return None
        likeness = _likeness(module), frozenset(shapes)
        if likeness not in self._found:
            self._found[likeness] = next(self._shown(module, sorted(shapes)), None)
        return self._found[likeness]

    def _is_small(self, module: nn.Module) -> bool:
        inner = list(module.modules())
        steps = max(
            sum(len(survey.steps[part]) for part in inner) / max(len(survey.forms[module]), 1)
            for survey in self._surveys
        )
        is_hooked = any(part._forward_hooks or part._forward_pre_hooks for part in inner)
        is_torchs = type(module).__module__.startswith("torch.")
        is_few = len(inner) <= 2 and len(all_tensors(module)) <= _MOST_TENSORS
        is_plain = steps <= 1 and not any(s.has_own_gradient for s in self._surveys)
        return is_few and steps <= _MOST_STEPS and not (is_plain or is_hooked or is_torchs)

    def _shown(self, module: nn.Module, shapes: Sequence[torch.Size]) -> Iterator[Recognised]:
        keys = {id(tensor): key for key, tensor in all_tensors(module).items()}
        for claim in self._book.guessers:
            guesses: list[Proposal] = []
            with suppress(Exception):  # a guess may assume what this module lacks
                scope = {"module": module, "x": torch.empty(shapes[0], device="meta")}
                guesses = cast("list[Proposal]", claim.run(scope) or [])
            for guess in guesses:
                theirs = {key: keys.get(id(weight), "") for key, weight in guess.weights.items()}
                modes = {part: part.training for part in module.modules()}
                try:
                    agrees = all(self._agrees(module, guess, theirs, shape) for shape in shapes)
                except Exception:  # the op, or the module, refuses such a call
                    agrees = False
                for part, training in modes.items():
                    part.training = training
                if agrees:
                    yield guess, theirs

    def _agrees(
        self, module: nn.Module, guess: Proposal, keys: Mapping[str, str], shape: torch.Size
    ) -> bool:
        floats = {key for key, old in all_tensors(module).items() if old.is_floating_point()}
        if floats - set(keys.values()):
            return False
        if shape[1:] and not any(shape[0] in weight.shape for weight in guess.weights.values()):
            shape = torch.Size([_ROWS, *shape[1:]])  # enough for a draw for each to show
        x = torch.empty(shape, device="meta")
        call = Proposal(guess.op, ((guess.inputs[0][0], x),), guess.args, {})
        plan, trains = self._checker.plan(call), dict(module.named_parameters())
        if any(
            plan.weights[f"{LAYER}.{key}"].buffer == (own in trains) for key, own in keys.items()
        ):
            return False
        model = plan.build(seed=0)
        generator = torch.Generator().manual_seed(0)
        theirs = {
            key: (torch.rand(old.shape, generator=generator) + 0.5).requires_grad_(key in trains)
            for key, old in all_tensors(module).items()
            if old.is_floating_point()
        }
        ours = {f"{LAYER}.{key}": theirs[own] for key, own in keys.items() if own in theirs}
        trained = [tensor for tensor in theirs.values() if tensor.requires_grad]
        for training, scale in [(False, scale) for scale in _SCALES] + [(True, 1.0)]:
            x = (torch.randn(shape, generator=generator) + 0.3) * scale
            wanted = trained if scale == 1 else None
            expected = _run(module.train(training), theirs, x, wanted)
            if not are_close(_run(model.train(training), ours, x, wanted), expected, _TOLERANCE):
                return False
        return True


def _run(
    module: nn.Module, weights: dict[str, Tensor], x: Tensor, trained: list[Tensor] | None
) -> list[Tensor]:
    """The result and, with `trained`, its gradients."""
    call: Callable[..., Tensor] = torch.func.functional_call
    x = x.clone().requires_grad_()
    weights = {key: w if w.requires_grad else w.clone() for key, w in weights.items()}
    with FixedChance(), torch.set_grad_enabled(trained is not None):
        result = call(module, weights, (x.clone(),))
    if trained is None:
        return [result]
    slope = torch.linspace(-1, 2, result.numel()).cos().reshape(result.shape)
    return [result.detach(), *torch.autograd.grad(result, [x, *trained], slope)]


def _likeness(module: nn.Module) -> object:
    def setting(value: object) -> object:
        if isinstance(value, tuple | list):
            return tuple(map(setting, value))
        if inspect_method := getattr(value, "__func__", None):
            return inspect_method if getattr(value, "__self__", None) is module else id(value)
        return value if isinstance(value, int | float | str | None) else id(value)

    common = vars(_BARE)
    own = tuple([(n, setting(value)) for n, value in vars(module).items() if n not in common])
    shapes = tuple([(key, tensor.shape) for key, tensor in all_tensors(module).items()])
    return type(module), own, shapes, tuple(map(_likeness, module.children()))


_BARE = nn.Module()
