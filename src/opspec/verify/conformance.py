"""Holds an op against cases generated from its own argument types and relations."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable
from contextlib import suppress

import hypothesis
from attrs import evolve, frozen
from hypothesis import strategies
from hypothesis.errors import NoSuchExample, Unsatisfiable

from opspec.diagnostics import Error
from opspec.expr.size import leaves
from opspec.runtime.samples import fix
from opspec.spec.arguments import BadValue
from opspec.spec.op import Op
from opspec.verify.case import Case
from opspec.verify.checks import check_case, laboratory
from opspec.verify.dice import FACES, Dice, values_of
from opspec.verify.failure import Failure, blaming, shown_with
from opspec.verify.generate import accepted_case, near_miss
from opspec.verify.inference import Hidden, check_inference, hideable
from opspec.verify.refusals import check_refusal

_SIZE_NAMES = "BNMKJIHGFEDCA"
_SHRINKS = 60


@frozen
class Profile:
    """An op gets `cases`, and `per_argument` more for each argument that it has."""

    cases: int
    per_argument: int
    dtypes: tuple[str, ...]


QUICK = Profile(8, 1, ("bfloat16",))
THOROUGH = Profile(60, 12, ("bfloat16", "float64"))


@frozen
class Draw:
    """An accepted call, how many of its sizes to leave to run time, and two variations on it."""

    case: Case
    open_sizes: int
    refused: Case | None
    hidden: Hidden | None


def check_op(op: Op, thorough: bool, seed: int, counts: dict[str, int], skipped: set[str]) -> None:
    """Raise the smallest failure found. `counts` gets the number of distinct cases of each kind."""
    spec, profile = op.spec, THOROUGH if thorough else QUICK
    _check_samples(op)
    search = _Search(profile, counts, skipped)
    options = hypothesis.settings(
        # A user's own profile must not change which cases these are.
        hypothesis.settings.get_profile("default"),
        max_examples=profile.cases + profile.per_argument * len(op.names),
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        verbosity=hypothesis.Verbosity.quiet,
    )
    chance = random.Random(f"{op.name} {seed}")
    with (
        laboratory(),
        blaming("cases", spec, ("relations",), "cannot generate calls"),
        suppress(NoSuchExample, Unsatisfiable),
    ):
        hypothesis.find(_draws(op), search.fails, settings=options, random=chance)
    if search.failures:
        raise min(search.failures, key=lambda found: found[0].weight)[1]
    if not counts.get("accepted"):
        helps = ("list values that work under [verify], as in `samples.heads = [2, 4]`",)
        message = "found no small call that its relations accept"
        raise Failure("cases", spec, ("relations",), message, helps=helps)


def _check_samples(op: Op) -> None:
    spec = op.spec
    for name, values in spec.verify.samples.items():
        key = ("verify", "samples", name)
        if name not in op.names:
            ports = spec.shape.inputs
            if not any(name == port.name or name in port.variables for port in ports):
                raise Failure("cases", spec, key, f"`{name}` is no argument, input or size")
            if not values or any(type(value) not in (int, float) for value in values):
                raise Failure("cases", spec, key, f"the samples of `{name}` must be numbers")
        for value in values if name in op.names else ():
            try:
                op.validators[op.index[name]](value)
            except BadValue as problem:
                raise Failure("cases", spec, key, f"a sample of `{name}` {problem}") from None
    for index in op.required:
        name = op.names[index]
        if not values_of(op, name):
            helps = (f"list some under [verify]: `samples.{name} = [...]`",)
            message = f"its type does not tell which values `{name}` takes"
            raise Failure("cases", spec, ("args", name), message, helps=helps)


@strategies.composite
def _draws(draw: strategies.DrawFn, op: Op) -> Draw:
    face = strategies.integers(0, FACES - 1)
    dice = Dice(lambda: draw(face))
    case = accepted_case(op, dice)
    if case is None:
        hypothesis.reject()
    open_sizes = dice.pick((0, len(_SIZE_NAMES), 1, len(_SIZE_NAMES)), "run-time sizes")
    hidden = dice.pick(hideable(case) or [None], "a hidden size")
    return Draw(case, open_sizes, near_miss(case, dice), hidden)


class _Search:
    """Checks each distinct case once, however often hypothesis comes back to it."""

    def __init__(self, profile: Profile, counts: dict[str, int], skipped: set[str]) -> None:
        self.profile, self.counts, self.skipped = profile, counts, skipped
        self.failures: list[tuple[Case, Failure]] = []
        self._verdicts: dict[object, bool] = {}
        self._kind, self._shrinks = "", itertools.count()

    def fails(self, draw: Draw) -> bool:
        case, refused, hidden = draw.case, draw.refused, draw.hidden

        def accepted() -> None:
            check_case(_opened(case, draw.open_sizes), self.profile.dtypes, self.skipped)

        if self._fails("accepted", case, draw.open_sizes, accepted):
            return True
        if refused and self._fails("refused", refused, None, lambda: check_refusal(refused)):
            return True
        if hidden is None:
            return False
        place = hidden.owner, hidden.place
        return self._fails("inferred", case, place, lambda: check_inference(hidden))

    def _fails(self, kind: str, case: Case, detail: object, check: Callable[[], None]) -> bool:
        key = kind, case.text, detail
        if key not in self._verdicts:
            self._verdicts[key] = False
            if not self.failures:
                self.counts[kind] = self.counts.get(kind, 0) + 1
            elif kind != self._kind or next(self._shrinks) > _SHRINKS:
                return False
            try:
                check()
            except Failure as failure:
                # While shrinking, stay with the fault that was found first.
                if not self.failures or failure.check == self.failures[0][1].check:
                    self.failures.append((case, failure))
                    self._verdicts[key], self._kind = True, kind
        return self._verdicts[key]


def _opened(case: Case, most: int) -> Case:
    """The case with as many of its first `most` sizes left to run time as the op allows."""
    if case.outputs is not None:
        return case
    for size in list(dict.fromkeys(size for shape in case.shapes for size in shape))[:most]:
        wider = evolve(case, run_time={**case.run_time, size: _SIZE_NAMES[len(case.run_time)]})
        what = "its relations fail on a run-time size"
        with shown_with(wider.text), blaming("run time", case.op.spec, ("relations",), what):
            try:
                plan = wider.resolve()
            except Error as problem:
                if problem.code == "E_SPEC":
                    raise
                continue
        conditions = [entry.condition for entry in plan.attempt.conditions]
        symbols = leaves(tuple([shape for shape, _ in plan.input_types.values()]))
        whole = all(wider.sizes[s.name] % s.step == 0 for s in symbols)  # type: ignore[attr-defined]
        if whole and all(fix(condition, wider.sizes) is True for condition in conditions):
            case = wider
    return case
