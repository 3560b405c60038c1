"""Times contenders in alternation, so that a drift in the machine's speed falls on all alike."""

import gc
import random
import statistics
import time


def seconds(call, repeats=1, clock=time.perf_counter):
    """The time of one call, averaged over `repeats`."""
    start = clock()
    for _ in range(repeats):
        call()
    return (clock() - start) / repeats


def alternate(trials, rounds):
    """Run each `trial(round)` in turn, and give each name's list of results.

    The order is shuffled, since a contender inherits the heap and the caches of the one before.
    """
    names, draw = list(trials), random.Random(0)
    results = {name: [] for name in names}
    for number in range(rounds):
        draw.shuffle(names)
        for name in names:
            results[name].append(trials[name](number))
    return results


def medians(trials, rounds):
    """The median of what each `trial(round)` returns."""
    return {name: statistics.median(found) for name, found in alternate(trials, rounds).items()}


def race(calls, budget=1.0, least=5, clock=time.perf_counter):
    """Median seconds for each call, which takes no argument, after a warm-up.

    Rounds fill about `budget` seconds. Calls too quick to time alone are timed in batches.
    """
    gc.collect()
    for call in calls.values():
        call()
    once = sum(seconds(call, 1, clock) for call in calls.values())
    repeats = max(1, int(0.004 / once))
    rounds = max(least, int(budget / (once * repeats)))
    trials = {
        name: lambda _, call=call: seconds(call, repeats, clock) for name, call in calls.items()
    }
    return medians(trials, rounds)


def show_time(duration):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if duration >= size or unit == "µs":
            value = duration / size
            return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"
