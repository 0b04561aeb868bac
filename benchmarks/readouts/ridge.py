"""Time and memory of BrainAlignmentScorer.fit, beside RidgeCV run for each lag.

The method is in docs/measurements/alignment.rst.
"""

import argparse
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import RidgeCV

from benchmarks._table import print_table
from benchmarks.readouts._timing import (
    GAPS,
    cost_of_gaps,
    held_out_r,
    timed,
    traced,
    with_gaps,
)
from rofl_sk import BrainAlignmentScorer
from rofl_sk.readouts import _ridge_search

N_BINS, N_LATENTS, N_NEURONS = 50_000, 420, 141
LAGS, ALPHAS = np.arange(13), np.logspace(-4, 8, 13)


def make_recording(n_bins, n_neurons=N_NEURONS, n_latents=N_LATENTS, r=0.45, width=0):
    """Return float32 latents, noisy linear responses, and the planted lags.

    `r` is that of the true model. With a `width` in bins, the latents are smoothed by a
    Gaussian, and their principal components' SDs fall as 1 / rank.
    """
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((n_bins, n_latents), np.float32)
    if width:
        axes = np.linalg.qr(rng.standard_normal((n_latents, n_latents), np.float32)).Q
        Z = (
            gaussian_filter1d(Z, width, axis=0)
            / np.arange(1, n_latents + 1, dtype=Z.dtype)
            @ axes
        )
    drive = Z @ rng.standard_normal((n_latents, n_neurons), np.float32)
    drive *= r / np.sqrt(1 - r**2) / drive.std(axis=0)
    lags = rng.choice(LAGS, n_neurons)
    Y = rng.normal(size=drive.shape)
    for j, lag in enumerate(lags):
        Y[:, j] += np.roll(drive[:, j], lag)
    return Z, Y, lags


def time_fit(label, Z, Y, lags):
    scorer = BrainAlignmentScorer(lags=LAGS, alphas=ALPHAS)
    seconds, peak = traced(scorer.fit, Z, Y)
    peak += (Z.nbytes + Y.nbytes) / 1e6
    print(
        f"{label}: {seconds:.1f} s, {peak:,.0f} MB with the data, "
        f"{np.sum(scorer.lag_ == lags)} of {len(lags)} lags found",
        flush=True,
    )
    return seconds


def time_peer(Z, Y, lags):
    """Return RidgeCV's mean time for one lag."""
    peer = RidgeCV(ALPHAS, alpha_per_target=True)
    return np.mean([timed(peer.fit, Z[: len(Z) - lag], Y[lag:])[1] for lag in lags])


def speed(args):
    n_timed = args.peer_lags
    Z, Y, lags = make_recording(N_BINS)
    ours = time_fit("ours", Z, Y, lags)
    peer = len(LAGS) * time_peer(Z, Y, LAGS[:n_timed])
    print(f"RidgeCV, {n_timed} of {len(LAGS)} lags timed: {peer:.1f} s for all")
    print(f"ratio {peer / ours:.1f}")


def scaling(args):
    short, long = (
        time_fit(f"{n:,} bins", *make_recording(n)) for n in (N_BINS, 10 * N_BINS)
    )
    print(f"ratio {long / short:.1f}")


def missing(args):
    """Drop 5% of each neuron's bins, in stretches of 40 bins or one by one."""
    rows = []
    for r, width, trial in (0.45, 0, 0), (0.9, 0, 0), (0.9, 3, 0), (0.9, 3, 50):
        Z, Y, _ = make_recording(N_BINS, r=r, width=width)
        groups = np.arange(N_BINS) // trial if trial else None
        fit = partial(BrainAlignmentScorer(lags=LAGS).fit, Z, groups=groups)
        rows.append([str(r), "smooth" if width else "white", str(trial or "none")])
        rows[-1] += cost_of_gaps(fit, Y, args.repeats)
    print_table(["r", "latents", "trials", *GAPS], rows)


def choice(args):
    """Compare the held-out r of the search that fills gaps with the exact search's."""
    rows, n_test = [], 5000
    for n_bins, share in product((2000, 10_000), (0.05, 0.25)):
        changes = []
        for r, width, run in product((0.3, 0.6, 0.95), (0, 3, 20), (1, 40)):
            Z, Y, _ = make_recording(n_bins + n_test, 8, 40, r, width)
            scores, gapped = [], with_gaps(Y[:n_bins], share, run)
            for fewest in _ridge_search.MIN_BINS, np.inf:
                with patch.object(_ridge_search, "MIN_BINS", fewest):
                    scorer = BrainAlignmentScorer(lags=LAGS).fit(Z[:n_bins], gapped)
                scores.append(held_out_r(scorer.predict(Z)[n_bins:], Y[n_bins:]))
            changes.extend(scores[0] - scores[1])
        figures = np.mean(changes), np.std(changes), min(changes), max(changes)
        rows.append([f"{n_bins:,}", f"{share:.0%}", *(f"{x:.4f}" for x in figures)])
    print_table(["bins", "missing", "mean", "SD", "lowest", "highest"], rows)


def hour(args):
    """Fit, predict and score an hour at 60 Hz of 300 neurons, with 19 lags."""
    Z, Y, _ = make_recording(216_000, 300)
    scorer, rows = BrainAlignmentScorer(lags=range(19)), []
    for call, *data in (scorer.fit, Z, Y), (scorer.predict, Z), (scorer.evaluate, Z, Y):
        seconds, megabytes = traced(call, *data)
        rows.append([call.__name__, f"{seconds:.0f} s", f"{megabytes:,.0f} MB"])
    print_table(["", "time", "memory beyond the data"], rows)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (speed, scaling, missing, choice, hour)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=cases, default="speed")
    parser.add_argument("--repeats", type=int, default=1, help="for missing")
    parser.add_argument(
        "--peer-lags",
        type=int,
        default=len(LAGS),
        help="time RidgeCV on this many lags, and scale up",
    )
    args = parser.parse_args()
    cases[args.case](args)
