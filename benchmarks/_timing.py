"""The benchmarks' one stopwatch."""

import timeit


def best_seconds(work, repeats=3):
    """Return the shortest of `repeats` runs of `work`, the one least disturbed."""
    return min(timeit.repeat(work, number=1, repeat=repeats))
