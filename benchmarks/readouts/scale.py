"""The time and the peak memory of ranking a long recording.

The method is in docs/measurements/alignment.rst.
"""

import argparse
import resource
import time

import numpy as np

from benchmarks._table import print_table
from rofl_sk.benchmark import evaluate
from rofl_sk.datasets import Recording

RATE, N_NEURONS, N_FEATURES, LATENCY = 60, 300, 420, 5


def make_recording(minutes):
    """Return Poisson neurons that follow the features, in trials of a minute."""
    rng, n_bins = np.random.default_rng(0), int(minutes * 60 * RATE)
    X = rng.standard_normal((n_bins, N_FEATURES), np.float32)
    weights = rng.standard_normal((N_FEATURES, N_NEURONS), np.float32)
    Y = np.empty((n_bins, N_NEURONS))
    for j, w in enumerate(weights.T / (2 * N_FEATURES**0.5)):
        Y[:, j] = rng.poisson(np.exp(np.roll(X @ w.astype(np.float32), LATENCY)))
    return Recording(X, Y, 1 / RATE, trial=np.arange(n_bins) // (60 * RATE))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument(
        "--controls", action=argparse.BooleanOptionalAction, default=True
    )
    args = parser.parse_args()
    recording = make_recording(args.minutes)
    start = time.process_time()
    result = evaluate({"tanh": np.tanh}, recording, controls=args.controls, verbose=1)
    seconds = (time.process_time() - start) / len(result.summary)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # as on Linux
    data = recording.stimulus.nbytes + recording.responses.nbytes
    print(result.summary[["model", "r"]], end="\n\n")
    figures = f"{seconds:.0f} s", f"{data / 1e9:.2f} GB", f"{peak / 1e9:.2f} GB"
    print_table(
        ["minutes", "CPU time a model", "data", "peak", "peak over data"],
        [[f"{args.minutes:g}", *figures, f"{peak / data:.1f}"]],
    )
