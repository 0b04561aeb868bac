"""What the benchmarks of read-outs share: CPU time, peak memory and missing bins."""

import time
import tracemalloc

import numpy as np

GAPS = ["no gaps", "runs of 40", "one at a time"]


def timed(work, *arguments, repeats=1):
    """Return the result and the fewest seconds of CPU, summed over any threads."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work(*arguments)
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def traced(work, *arguments):
    """Return the seconds of CPU, and the peak megabytes beyond the arguments."""
    tracemalloc.start()
    _, seconds = timed(work, *arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def with_gaps(Y, share, run):
    """Drop a share of each neuron's bins, separately, in runs of this many."""
    gaps = np.random.default_rng(1).random((len(Y) // run, Y.shape[1])) < share
    return np.where(gaps.repeat(run, axis=0), np.nan, Y)


def cost_of_gaps(fit, Y, repeats):
    """Time fits with no gaps, and 5% in runs of 40 and one by one, in turn."""
    versions = Y, with_gaps(Y, 0.05, 40), with_gaps(Y, 0.05, 1)
    rounds = [[timed(fit, y)[1] for y in versions] for _ in range(repeats)]
    none, *others = np.min(rounds, axis=0)
    return [f"{none:.1f} s", *(f"{t:.1f} s ({t / none:.1f})" for t in others)]


def held_out_r(predicted, truth):
    """Return Pearson's r of each pair of columns."""
    pairs = zip(predicted.T, truth.T, strict=True)
    return np.array([np.corrcoef(pair)[0, 1] for pair in pairs])
