"""Activation curves, drawn by running the op. Nothing else in the site imports torch."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from opspec import api
from opspec.base.diagnostics import Error, error
from opspec.base.files import replacing
from opspec.plan.plan import Plan
from opspec.site.pages.categories import category_key
from opspec.spec.format.arguments import is_required
from opspec.spec.format.helpers import helper_files
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.python import called
from opspec.spec.registry import Registry

CATEGORY = "activation"
REACH = 8
XS = tuple(step / 20 for step in range(-20 * REACH, 20 * REACH + 1))
Samples = list[list[float]]


@frozen
class Curve:
    """An op's values and slopes at `xs`, with its default arguments."""

    xs: Sequence[float]
    values: Sequence[float]
    slopes: Sequence[float]

    def zoomed(self) -> Curve:
        """The middle half, if the curve is nearly straight beyond it."""
        cut = len(self.xs) // 4
        if any(max(end) - min(end) > 0.1 for end in (self.slopes[:cut], self.slopes[-cut:])):
            return self
        return Curve(self.xs[cut:-cut], self.values[cut:-cut], self.slopes[cut:-cut])

    @property
    def ticks(self) -> list[float]:
        """Round heights, evenly spaced, that span both lines and zero."""
        heights = [0.0, *self.values, *self.slopes]
        low, high = min(heights), max(heights)
        rough = (high - low or 1) / 7
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        # A line may pass the last tick by a hair, rather than add a whole empty band.
        first, last = math.floor(low / step + 0.05), math.ceil(high / step - 0.05)
        return [index * step for index in range(first, max(last, first + 1) + 1)]


def curves(registry: Registry, names: Iterable[str], cache: Path) -> dict[str, Curve]:
    """The curve of each elementwise activation. Torch is imported only for new or changed specs."""
    keys = {n: _fingerprint(registry, n) for n in names if _may_have_curve(registry[n].spec)}
    known: dict[str, Samples] = {}
    with suppress(OSError, ValueError, TypeError):
        known = dict(json.loads(cache.read_bytes()))
    found = {key: known[key] if key in known else _sample(n, registry) for n, key in keys.items()}
    if found != known:
        with suppress(OSError):  # a folder that cannot be written only makes the next run slower
            cache.parent.mkdir(parents=True, exist_ok=True)
            with replacing(cache) as scratch:
                scratch.write_text(json.dumps(found), encoding="utf-8")
    return {name: Curve(XS, *found[key]).zoomed() for name, key in keys.items() if found[key]}


def _may_have_curve(spec: Spec) -> bool:
    ports = (*spec.shape.inputs, *spec.shape.outputs)
    keeps_shape = len(ports) == 2 and ports[0].axes == ports[1].axes
    return (
        category_key(spec.category) == CATEGORY
        and keeps_shape
        and not any(map(is_required, spec.args.values()))
    )


def _fingerprint(registry: Registry, name: str) -> str:
    spec = registry[name].spec
    parts = [_fingerprint(registry, n) for n in sorted(called(spec.body or "")) if n in registry]
    texts = [repr(XS), *(file.text for file in (*spec.files, *helper_files(spec, "torch"))), *parts]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def _sample(name: str, registry: Registry) -> Samples:
    """Values and slopes at the first rank that the op takes."""
    for ones in ((1,), (1, 1), (1, 1, 1)):
        try:
            plan = api.resolve(f"{name}()", input_shape=(*ones, len(XS)), registry=registry)
        except Error:
            continue
        try:
            return _run(plan, (*ones, len(XS)))
        except Exception as caught:  # a spec's code can raise anything
            message = f"cannot draw the curve of {registry.path(name)}: {caught}"
            helps = (f"run `opspec test {name}`, or leave curves out with --no-plots",)
            raise error("E_SPEC", message, None, *helps) from caught
    return []


def _run(plan: Plan, shape: tuple[int, ...]) -> Samples:
    """Nothing, if an element's result depends on its neighbours or is not finite."""
    import torch

    model = plan.build(device="cpu", seed=0).eval()
    x = torch.tensor(XS).reshape(shape).requires_grad_()
    y = model(x.clone())
    slopes = torch.autograd.grad(y.sum(), x)[0] if y.requires_grad else torch.zeros_like(x)
    kept = torch.arange(len(XS)) % 2 == 0
    alone = model(torch.where(kept, x.detach(), 1.0))
    lines = torch.stack([y.detach(), slopes]).reshape(2, -1)
    if torch.allclose(alone[..., kept], y[..., kept]) and lines.isfinite().all():
        return [[round(value, 5) for value in line] for line in lines.tolist()]
    return []
