"""Time and memory of BrainAlignmentScorer.fit, beside RidgeCV run for each lag.

The method is in docs/measurements/alignment.rst.
"""

import argparse
import time
import tracemalloc

import numpy as np
from sklearn.linear_model import RidgeCV

from rofl_sk import BrainAlignmentScorer

N_BINS, N_LATENTS, N_NEURONS = 50_000, 420, 141
LAGS, ALPHAS = np.arange(13), np.logspace(-4, 8, 13)


def make_recording(n_bins, n_neurons=N_NEURONS):
    """Return float32 latents, noisy linear responses, and the planted lags."""
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((n_bins, N_LATENTS), np.float32)
    drive = Z @ rng.standard_normal((N_LATENTS, n_neurons), np.float32) / 40
    lags = rng.choice(LAGS, n_neurons)
    Y = rng.normal(size=drive.shape)
    for j, lag in enumerate(lags):
        Y[:, j] += np.roll(drive[:, j], lag)
    return Z, Y, lags


def time_fit(label, Z, Y, lags):
    tracemalloc.start()
    start = time.perf_counter()
    scorer = BrainAlignmentScorer(lags=LAGS, alphas=ALPHAS).fit(Z, Y)
    seconds = time.perf_counter() - start
    peak = tracemalloc.get_traced_memory()[1] + Z.nbytes + Y.nbytes
    tracemalloc.stop()
    print(
        f"{label}: {seconds:.1f} s, {peak / 1e6:,.0f} MB with the data, "
        f"{np.sum(scorer.lag_ == lags)} of {len(lags)} lags found",
        flush=True,
    )
    return seconds


def time_peer(Z, Y, lags):
    """Return RidgeCV's mean time for one lag."""
    start = time.perf_counter()
    for lag in lags:
        RidgeCV(ALPHAS, alpha_per_target=True).fit(Z[: len(Z) - lag], Y[lag:])
    return (time.perf_counter() - start) / len(lags)


def speed(n_timed):
    Z, Y, lags = make_recording(N_BINS)
    ours = time_fit("ours", Z, Y, lags)
    peer = len(LAGS) * time_peer(Z, Y, LAGS[:n_timed])
    print(f"RidgeCV, {n_timed} of {len(LAGS)} lags timed: {peer:.1f} s for all")
    print(f"ratio {peer / ours:.1f}")


def scaling():
    short, long = (
        time_fit(f"{n:,} bins", *make_recording(n)) for n in (N_BINS, 10 * N_BINS)
    )
    print(f"ratio {long / short:.1f}")


def missing():
    """Drop 5% of each neuron's bins, in stretches of 40 bins or one by one."""
    rng = np.random.default_rng(1)
    for run, n_neurons in (40, N_NEURONS), (1, 5):
        Z, Y, lags = make_recording(N_BINS, n_neurons)
        Y[(rng.random((N_BINS // run, n_neurons)) < 0.05).repeat(run, axis=0)] = np.nan
        ours = time_fit(f"gaps of {run} bins, {n_neurons} neurons", Z, Y, lags)
        observed = ~np.isnan(Y[:, 0])
        peer = time_peer(Z[observed], Y[observed, 0], [0]) * len(LAGS) * n_neurons
        print(
            f"RidgeCV, scaled up from one fit: {peer:,.0f} s; ratio {peer / ours:.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=["speed", "scaling", "missing"])
    parser.add_argument(
        "--peer-lags",
        type=int,
        default=len(LAGS),
        help="time RidgeCV on this many lags, and scale up",
    )
    args = parser.parse_args()
    if args.case == "scaling":
        scaling()
    elif args.case == "missing":
        missing()
    else:
        speed(args.peer_lags)
