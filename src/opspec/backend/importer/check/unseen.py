"""Looks for what a graph cannot show: a choice by Python's random numbers, or by a count of calls.

Such a choice may come out one way in nearly every run, so the module is driven to its extremes.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy

from opspec.backend.importer.capture.borrowing import draws_kept
from opspec.backend.importer.check.comparison import Comparison, Inputs, Outputs

# The words of a Mersenne Twister's state that it gives out as all zeros, and as all ones.
_EXTREMES = (0, 0x12DD9BB3)
_FORCED = 600  # of its 624 words. The rest stay random, so that a loop that draws again does end.
_CALLS = 10**9


def unseen_cause(comparison: Comparison, inputs: Inputs, expected: Outputs) -> str | None:
    """What else decides the outputs. The module has just given `expected`, after a `renew`."""
    loan, training = comparison.loan, comparison.loan.module.training
    for cause, arrange in list(_trials(comparison, inputs)):
        loan.restart(training)
        with draws_kept(), suppress(Exception):  # it need not work at such an extreme
            arrange()
            if comparison.first_difference(comparison.original(inputs), expected):
                return cause
    return None


def _trials(comparison: Comparison, inputs: Inputs) -> Iterator[tuple[str, Callable[[], object]]]:
    loan = comparison.loan
    if loan.has_drawn:
        yield from (("Python's or NumPy's random numbers", partial(_force, w)) for w in _EXTREMES)
    if first := loan.changed_numbers():
        loan.restart(loan.module.training)
        with suppress(Exception):
            comparison.original(inputs)
            comparison.original(inputs)
        # A number that moved only once is a cache's, such as the longest length so far.
        for (owner, name), second in loan.changed_numbers().items():
            if step := second - first.get((owner, name), second):
                cause = f"`{name}`, which changes from call to call"
                yield cause, partial(setattr, owner, name, second + _CALLS * step)


def _force(word: int) -> None:
    words = [word] * _FORCED + list(random.getstate()[1][_FORCED:-1])
    random.setstate((random.Random.VERSION, (*words, 0), None))
    numpy.random.set_state(("MT19937", numpy.array(words, numpy.uint32), 0, 0, 0.0))
