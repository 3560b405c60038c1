"""Holds an op against cases generated from its own argument types and relations."""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import hypothesis
from attrs import evolve, frozen
from hypothesis import strategies
from hypothesis.errors import NoSuchExample

from opspec.backend.model.samples import fix
from opspec.base.diagnostics import Error
from opspec.spec.op import Op
from opspec.symbolic.size import Symbol, leaves
from opspec.verify.behaviour.arguments import check_arguments
from opspec.verify.behaviour.cells import check_cells
from opspec.verify.behaviour.steps import check_steps
from opspec.verify.behaviour.tracing import check_tracing
from opspec.verify.cases.case import Case
from opspec.verify.cases.choices import BITS, Chooser, options_of, sampled_sizes
from opspec.verify.cases.generate import accepted_case
from opspec.verify.cases.hints import check_hints
from opspec.verify.cases.neighbours import refused_neighbours
from opspec.verify.checks.accepted import check_case, laboratory
from opspec.verify.checks.empty import check_empty
from opspec.verify.checks.inference import Hidden, check_inference, hideable
from opspec.verify.checks.refused import check_refused
from opspec.verify.failure import Failure, blaming, shown_with
from opspec.verify.remarks import Remarks

_SIZE_NAMES = "BNMKJIHGFEDCA"
_MOST_DRAWS = 200
_SHRINKS = 150


@frozen
class Profile:
    """An op gets `cases`, and `per_argument` more for each argument that it has, up to a limit."""

    cases: int
    per_argument: int
    dtypes: tuple[str, ...]


QUICK = Profile(12, 1, ("bfloat16",))
THOROUGH = Profile(60, 12, ("bfloat16", "float64"))


@frozen
class Draw:
    """An accepted call, how many of its sizes to leave to run time, and a size to hide."""

    case: Case
    open_sizes: int
    hidden: Hidden | None


def check_op(op: Op, thorough: bool, seed: int, counts: dict[str, int], remarks: Remarks) -> None:
    """Raise the smallest failure found. `counts` gets the number of distinct cases of each kind."""
    spec, profile = op.spec, THOROUGH if thorough else QUICK
    check_hints(op)
    search = _Search(profile, counts, remarks)
    chance = random.Random(f"{op.name} {seed}")
    with laboratory(), blaming("cases", spec, ("relations",), "cannot generate calls"):
        count = min(profile.cases + profile.per_argument * len(op.names), _MOST_DRAWS)
        search.explore(_draws(op, {}), count, chance)
        for name, value in options_of(op):
            if not (search.failures or (name, value) in search.tried):
                search.explore(_draws(op, {name: value}), 2, chance)
        for name, sizes in sampled_sizes(op).items():
            for size in sizes:
                if not search.failures and not search.explore(_draws(op, {name: size}), 2, chance):
                    remarks.skipped.add(f"the sample {name} = {size} fits no small call")
        if not search.failures:
            cases = list(search.accepted.values())
            check_empty(cases, first_axis=thorough and op.is_builtin)
            check_arguments(op, cases, chance)
            check_steps(cases, chance, thorough, remarks)
            check_cells(cases, chance, thorough)
            check_tracing(cases, always=thorough)
    if search.failures:
        raise min(search.failures, key=_size)
    if not counts.get("accepted"):
        helps = ("list values that work under [verify], as in `samples.heads = [2, 4]`",)
        message = "found no small call that its relations accept"
        raise Failure("cases", spec, ("relations",), message, helps=helps)


def _size(failure: Failure) -> tuple[int, int]:
    """Fewer arguments first, then smaller numbers."""
    numbers = re.findall(r"(?<![\w.])\d+\b", failure.network)
    return failure.network.count("="), sum(map(int, numbers))


@strategies.composite
def _draws(draw: strategies.DrawFn, op: Op, pinned: dict[str, object]) -> Draw | Failure | None:
    # Bits, because hypothesis favours small integers, and these should be even.
    bit = strategies.booleans()
    chooser = Chooser(lambda: sum(draw(bit) << place for place in reversed(range(BITS))), pinned)
    try:
        case = accepted_case(op, chooser)
    except Failure as failure:
        return failure
    if case is None:
        return None
    open_sizes = chooser.pick((0, len(_SIZE_NAMES), 1, len(_SIZE_NAMES)), "run-time sizes")
    return Draw(case, open_sizes, chooser.pick(hideable(case) or [None], "a hidden size"))


class _Search:
    """Checks each distinct case once, however often hypothesis comes back to it."""

    def __init__(self, profile: Profile, counts: dict[str, int], remarks: Remarks) -> None:
        self.profile, self.counts, self.remarks = profile, counts, remarks
        self.failures: list[Failure] = []
        self.tried: list[tuple[str, object]] = []
        self.accepted: dict[str, Case] = {}
        self._checked: dict[object, Failure | None] = {}
        self._found = False
        self._shrinks = itertools.count()

    def explore(
        self,
        draws: strategies.SearchStrategy[Draw | Failure | None],
        count: int,
        chance: random.Random,
    ) -> bool:
        """Whether any draw gave a call."""
        self._found = False
        options = hypothesis.settings(
            # A user's own profile must not change which cases these are.
            hypothesis.settings.get_profile("default"),
            max_examples=count,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
        )
        with suppress(NoSuchExample, _ShrunkEnoughError):
            hypothesis.find(draws, self._fails, settings=options, random=chance)
        return self._found

    def _fails(self, draw: Draw | Failure | None) -> bool:
        if self.failures and next(self._shrinks) > _SHRINKS:
            raise _ShrunkEnoughError
        try:
            if isinstance(draw, Failure):
                raise draw
            if draw:
                self._found = True
                self._check(draw)
        except Failure as failure:
            # While shrinking, stay with the check that failed first.
            if not self.failures or failure.check == self.failures[0].check:
                self.failures.append(failure)
                return True
        return False

    def _check(self, draw: Draw) -> None:
        case, hidden, dtypes = draw.case, draw.hidden, self.profile.dtypes
        self.tried += case.args.items()
        self.accepted[case.text] = case
        failed = self.failures[0].check if self.failures else None
        if failed not in ("refusal", "inference"):
            self._once(
                ("accepted", case.text, draw.open_sizes),
                lambda: check_case(_opened(case, draw.open_sizes), dtypes, self.remarks),
            )
        if failed in (None, "refusal", "relations"):
            for index, neighbour in enumerate(refused_neighbours(case)):
                self._once(
                    ("refused", neighbour.text), partial(check_refused, neighbour, index == 0)
                )
        if hidden and failed in (None, "inference", "relations"):
            key = "inferred", case.text, hidden.owner, hidden.place
            self._once(key, partial(check_inference, hidden))

    def _once(self, key: tuple[str, *tuple[object, ...]], check: Callable[[], None]) -> None:
        if key not in self._checked:
            self._checked[key] = None
            if not self.failures:
                self.counts[key[0]] = self.counts.get(key[0], 0) + 1
            try:
                check()
            except Failure as failure:
                self._checked[key] = failure
        if found := self._checked[key]:
            raise found


class _ShrunkEnoughError(BaseException):
    """Ends the shrinking. hypothesis would take an `Exception` for one more failure to shrink."""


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
            except Error as caught:
                if caught.code == "E_SPEC":
                    raise
                continue
        conditions = [entry.condition for entry in plan.requirements]
        symbols = leaves(tuple([shape for shape, _ in plan.input_types.values()]))
        whole = all(wider.sizes[s.name] % s.step == 0 for s in symbols if isinstance(s, Symbol))
        if whole and all(fix(condition, wider.sizes) is True for condition in conditions):
            case = wider
    return case
