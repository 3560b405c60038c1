"""Compares each gradient with the one that the spec states, or else with the reference's, or else
with the slope of the op's own outputs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor, nn

from opspec.backend.snippets import verify_code
from opspec.spec.format import python
from opspec.spec.format.model.testing import Reference
from opspec.symbolic.show import show
from opspec.verify.behaviour.slopes import Slope
from opspec.verify.behaviour.tracing import ValueReads
from opspec.verify.cases.case import Case
from opspec.verify.checks.reference import default_dtype, difference, scope_of, widened
from opspec.verify.checks.watched_model import WatchedModel, as_tensors, reseed
from opspec.verify.failure import Failure, blaming, body_key, declaring, noting

_TOLERANCE, _FLOOR = 1e-3, 1e-2
# An input by its position, or a weight by its key.
_Key = int | str


def check_gradients(
    case: Case, watched: WatchedModel, references: Sequence[Reference], can_train: bool
) -> None:
    spec = watched.spec
    codes = [*spec.verify.gradient.values(), *(reference.code for reference in references)]
    codes += [spec.torch.forward.code] if spec.torch and spec.torch.forward else []
    for training in (False, True)[: 1 + (can_train and any(map(_reads_training, codes)))]:
        usable = [r for r in references if not training or _reads_training(r.code)]
        run = _Backward(case, watched, training)
        with noting("in training" if training else ""):
            for key in run.gradients:
                if run.name(key) in spec.verify.gradient:
                    _check_stated(run, key)
                    continue
                compared = [_check_reference(run, key, reference) for reference in usable]
                failure = None if any(compared) or not run.has_slopes else _wrong_slope(run, key)
                # Where the reference departs from the slope in eval mode, that is meant.
                if failure and not (
                    training and _wrong_slope(_Backward(case, watched, False), key)
                ):
                    raise failure


def _reads_training(code: str) -> bool:
    return "training" in python.names(code)[0]


class _Backward:
    """One backward pass of the op, with random gradients for its outputs."""

    def __init__(self, case: Case, watched: WatchedModel, training: bool) -> None:
        self.case, self.watched, self.training = case, watched, training
        node, self.instance = watched.nodes[0]
        self.module = watched.module(node)
        self.tensors: dict[_Key, Tensor] = {
            position: tensor
            for position, tensor in enumerate(watched.inputs)
            if tensor.is_floating_point() or tensor.is_complex()
        }
        self.tensors |= {key: p for key, p in self.module.named_parameters() if p.requires_grad}
        self._referred: dict[Reference, dict[_Key, Tensor]] = {}
        inputs = [t.clone().requires_grad_(n in self.tensors) for n, t in enumerate(watched.inputs)]
        outputs = watched.run(inputs, training, keep_buffers=True)
        generator = torch.Generator().manual_seed(2)
        self.grads = [_noise(output, generator) for output in outputs]
        leaves = {
            key: inputs[key] if isinstance(key, int) else t for key, t in self.tensors.items()
        }
        with blaming("gradient", watched.spec, body_key(watched.spec), "its backward pass fails"):
            found = self._through(outputs, leaves)
        self.gradients = {key: found.get(key, torch.zeros_like(t)) for key, t in leaves.items()}

    @property
    def has_slopes(self) -> bool:
        """A composite's parts may state gradients. Running statistics are kept out of them."""
        has_statistics = self.training and next(self.module.buffers(), None) is not None
        return not (self.instance.is_composite or has_statistics)

    def name(self, key: _Key) -> str:
        return self.instance.ports[key] if isinstance(key, int) else key

    def _through(
        self, outputs: Sequence[Tensor], leaves: Mapping[_Key, Tensor]
    ) -> dict[_Key, Tensor]:
        """The gradients of those leaves that the outputs reach."""
        pairs = zip(outputs, self.grads, strict=True)
        terms = [(out.conj() * grad).real.sum() for out, grad in pairs if out.requires_grad]
        if not (terms and leaves):
            return {}
        found = torch.autograd.grad(terms, list(leaves.values()), allow_unused=True)
        return {
            key: self.trained(key, gradient.to_dense())
            for key, gradient in zip(leaves, found, strict=True)
            if gradient is not None
        }

    def trained(self, key: _Key, values: Tensor) -> Tensor:
        """Zero in the padding row of a table, which torch's layers never train."""
        owner = self.module.get_submodule(key.rpartition(".")[0]) if isinstance(key, str) else None
        if isinstance(owner, nn.Embedding | nn.EmbeddingBag) and owner.padding_idx is not None:
            return values.index_fill(0, torch.tensor(owner.padding_idx), 0)
        return values

    @cached_property
    def exact(self) -> _Backward | None:
        """The same in float64, if the op runs in that."""
        with suppress(Failure):
            return _Backward(self.case, widened(self.case, self.watched), self.training)
        return None

    def slope(self, key: _Key) -> Slope | None:
        tensor = self.tensors[key]
        if tensor.dtype not in (torch.float64, torch.complex128):
            return None
        direction = self.trained(key, _noise(tensor, torch.Generator().manual_seed(3)))
        return Slope(self.watched, tensor, direction, self.grads, self.training)

    def referred(self, reference: Reference) -> dict[_Key, Tensor]:
        """The gradients that the reference gives. One that leaves torch on the way gives none."""
        if reference not in self._referred:
            self._referred[reference] = {}
            with suppress(Exception), default_dtype(getattr(torch, self.watched.plan.dtype)):
                self._referred[reference] = self._refer(reference)
        return self._referred[reference]

    def _refer(self, reference: Reference) -> dict[_Key, Tensor]:
        leaves = {key: t.detach().clone().requires_grad_() for key, t in self.tensors.items()}
        inputs = [leaves.get(n, tensor) for n, tensor in enumerate(self.watched.inputs)]
        by_id = {id(self.tensors[key]): leaf for key, leaf in leaves.items()}
        stored = self.module.state_dict(keep_vars=True)
        weights = {key: by_id.get(id(tensor), tensor) for key, tensor in stored.items()}
        read: list[Tensor] = []
        scope = scope_of(self.watched, inputs, weights, self.training)
        reseed()
        with ValueReads(lambda _, tensor: read.append(tensor)):
            outputs = as_tensors(verify_code(self.watched.spec, reference.code, scope))
        if any(tensor.is_floating_point() or tensor.is_complex() for tensor in read):
            return {}
        found = self._through(outputs, leaves)
        if ".detach()" in reference.code:  # it is meant to give an input none
            found |= {
                n: torch.zeros_like(inputs[n])
                for n in leaves
                if isinstance(n, int) and n not in found
            }
        return found

    def stated(self, key: _Key) -> Tensor:
        spec, name, own = self.watched.spec, self.name(key), self.gradients[key]
        scope = scope_of(self.watched, self.watched.inputs, self.module.state_dict(), self.training)
        grads = tuple([grad.clone() for grad in self.grads])
        where = ("verify", "gradient", name)
        with blaming("gradient", spec, where, "the gradient that it states fails"):
            reseed()
            value = verify_code(
                spec, spec.verify.gradient[name], scope | {"grad": grads[0], "grads": grads}
            )
            if isinstance(key, int) and isinstance(value, tuple | list):
                value = value[key - self.instance.ports.index(name)]
        if value is None:
            return torch.zeros_like(own)
        if not isinstance(value, Tensor) or value.shape != own.shape:
            given = show(tuple(value.shape)) if isinstance(value, Tensor) else type(value).__name__
            message = f"the gradient that it states must be `None`, or have the shape of `{name}`"
            raise Failure("gradient", spec, where, message, given, show(tuple(own.shape)))
        return value


def _noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """The same values at any precision. Integers have no gradient."""
    kind = torch.complex64 if like.is_complex() else torch.float32
    noise = torch.randn(like.shape, generator=generator, dtype=kind)
    return noise.to(like.dtype) if like.is_floating_point() or like.is_complex() else noise * 0


def _mismatch(actual: Tensor, wanted: Tensor) -> tuple[str, str] | None:
    """Both values where they differ most. A naive formula may have no gradient at some."""
    wanted = wanted.where(wanted.isfinite(), actual)
    if (index := difference(actual, wanted, _TOLERANCE, _FLOOR)) is None:
        return None
    declared, found = (f"{t[index].item():.6g} at {list(index)}" for t in (wanted, actual))
    return declared, found


def _check_stated(run: _Backward, key: _Key) -> None:
    spec, name = run.watched.spec, run.name(key)
    values = _mismatch(run.gradients[key], run.stated(key))
    if values and (not run.exact or _mismatch(run.exact.gradients[key], run.exact.stated(key))):
        message = f"the gradient of `{name}` is not the one that the spec states"
        helps = (f"fix `{'.'.join(map(str, body_key(spec)))}`, or `gradient` under [verify]",)
        raise Failure("gradient", spec, ("verify", "gradient", name), message, *values, helps)


def _check_reference(run: _Backward, key: _Key, reference: Reference) -> bool:
    """Whether the reference has this gradient."""
    if (wanted := run.referred(reference).get(key)) is None:
        return False
    if not (values := _mismatch(run.gradients[key], wanted)):
        return True
    if (exact := run.exact) and (precise := exact.referred(reference).get(key)) is not None:
        slope = exact.slope(key)
        # At a kink, as where two values tie for the greatest, either gradient will do.
        if not _mismatch(exact.gradients[key], precise) or (slope and slope.measured(0) is None):
            return True
    raise _failure(run, key, "differs from the reference's", *values)


def _wrong_slope(run: _Backward, key: _Key) -> Failure | None:
    if not run.exact or not (slope := run.exact.slope(key)):
        return None
    expected = slope.of(run.exact.gradients[key])
    with suppress(Failure):  # a step may leave the values that the op takes
        if (measured := slope.measured(expected)) not in (None, expected):
            values = (f"{value:.6g} along a random direction" for value in (measured, expected))
            return _failure(run, key, "is not the slope of the outputs", *values)
    return None


def _failure(run: _Backward, key: _Key, what: str, *values: str) -> Failure:
    spec, name = run.watched.spec, run.name(key)
    message = f"the gradient of `{name}` {what}"
    if not run.gradients[key].any():
        message = f"no gradient reaches `{name}`"
    written = f'"{name}"' if "." in name else name
    helps = (
        "look for `.detach()`, `.data`, `no_grad`, or a `backward` that does not fit its `forward`",
        declaring(f'gradient.{written} = "..."') + ", as code that sees the output's, `grad`",
    )
    declared, actual = values
    return Failure("gradient", spec, body_key(spec), message, declared, actual, helps)
