"""Accuracy and speed of the kernel and Poisson read-outs, beside other libraries.

The method is in docs/measurements/alignment.rst.
"""

import argparse
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.ndimage import gaussian_filter1d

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

BIPHASIC = [0, 0.4, 1, 0.6, -0.2, -0.7, -0.6, -0.3, -0.1]
LAGS, N_TEST, N_BUMPS = np.arange(13), 3000, 7
KINDS = ["lag-gaussian", "lag-poisson", "kernel-gaussian", "kernel-poisson"]


def make_recording(n_bins, n_latents, n_neurons):
    """Return smooth float32 latents, and biphasic neurons' drive, rate and counts."""
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((n_bins + N_TEST, n_latents), np.float32)
    Z = gaussian_filter1d(Z, 0.7, axis=0)
    signals = Z @ rng.standard_normal((n_latents, n_neurons), np.float32)
    drive = sum(k * np.roll(signals, lag, axis=0) for lag, k in enumerate(BIPHASIC))
    drive /= drive.std(axis=0)
    rate = np.exp(0.7 * drive - 0.5)
    return Z, drive, rate, rng.poisson(rate).astype(np.float32)


def make_scorer(kind):
    temporal, likelihood = kind.split("-")
    return BrainAlignmentScorer(lags=LAGS, temporal=temporal, likelihood=likelihood)


def without_search(kind, alpha):
    """Return a scorer that is told the penalty and the best lag, as the peers are."""
    lags = LAGS if kind.startswith("kernel") else np.argmax(BIPHASIC)
    return make_scorer(kind).set_params(lags=lags, alphas=alpha, max_rank=1)


def mean_r(predicted, truth):
    return f"{held_out_r(predicted[-N_TEST:], truth[-N_TEST:]).mean():.3f}"


def fit_ours(scorer, Z, Y):
    """Return the seconds of a fit, and its peak megabytes with the data."""
    seconds, megabytes = traced(scorer.fit, Z[:-N_TEST], Y[:-N_TEST])
    return seconds, megabytes + (Z.nbytes + Y.nbytes) / 1e6


def accuracy(args):
    rows = []
    for n_bins, n_latents in (2000, 20), (10_000, 20), (10_000, 420):
        Z, drive, rate, counts = make_recording(n_bins, n_latents, 12)
        noisy = drive + 0.5 * np.random.default_rng(1).normal(size=drive.shape)
        rows.append([f"{n_bins:,}", str(n_latents)])
        for kind in KINDS:
            Y, truth = (counts, rate) if kind.endswith("poisson") else (noisy, drive)
            scorer = make_scorer(kind).fit(Z[:-N_TEST], Y[:-N_TEST])
            rows[-1].append(mean_r(scorer.predict(Z), truth))
    print_table(["bins", "latents", *KINDS], rows)


def peer_design(Z, kind):
    """Return the latents at the neurons' best lag, or filtered by raised cosines."""
    if kind.startswith("lag"):
        return np.roll(Z, np.argmax(BIPHASIC), axis=0)
    centres, spacing = np.linspace(LAGS[0], LAGS[-1], N_BUMPS, retstep=True)
    bumps = 1 + np.cos(np.pi * np.clip((LAGS[:, None] - centres) / spacing / 2, -1, 1))
    basis = np.linalg.qr(bumps).Q.astype(np.float32)
    X = np.zeros((len(Z), N_BUMPS, Z.shape[1]), np.float32)
    for lag, weights in zip(LAGS, basis, strict=True):
        for i, weight in enumerate(weights):
            X[lag:, i] += weight * Z[: len(Z) - lag]
    return X.reshape(len(Z), -1)


def himalaya(X, Y, likelihood, alpha):
    from himalaya.ridge import Ridge

    return Ridge(alpha, fit_intercept=True).fit(X, Y)


def glum(X, Y, likelihood, alpha):
    from glum import GeneralizedLinearRegressor

    options = {"family": likelihood, "alpha": alpha / len(X), "solver": "lbfgs"}
    return GeneralizedLinearRegressor(l1_ratio=0, **options).fit(X, Y[:, 0])


def nemos(X, Y, likelihood, alpha):
    from nemos.glm import PopulationGLM

    # Its Gaussian loss is the mean squared error, where the others take half of that.
    strength = alpha / len(X) * (2 if likelihood == "gaussian" else 1)
    return PopulationGLM(
        likelihood.capitalize(),
        regularizer="Ridge",
        regularizer_strength=float(strength),
        solver_name="LBFGS",
    ).fit(X, Y)


def fits_in_a_search(peer):
    """Count a peer's fits, in units of all bins: five folds of each, and a refit."""
    n_penalties = 1 if peer is himalaya else 3  # its one decomposition serves all
    return 5 * 0.8 * n_penalties + 1


def speed(args):
    Z, _, rate, Y = make_recording(args.bins, 420, 141)
    for kind in args.kinds:
        scorer, likelihood = make_scorer(kind), kind.split("-")[1]
        search, megabytes = fit_ours(scorer, Z, Y)
        alpha = np.median(scorer.alpha_)
        told = without_search(kind, alpha)
        _, one = timed(told.fit, Z[:-N_TEST], Y[:-N_TEST], repeats=args.repeats)
        r = mean_r(scorer.predict(Z[-2 * N_TEST :]), rate)
        rows = [["rofl-sk", r, f"{one:.1f} s", "", f"{search:.1f} s", ""]]
        print(f"{kind}: {megabytes:,.0f} MB with the data", flush=True)
        X = peer_design(Z, kind)
        for peer in himalaya, glum, nemos:
            name = peer.__name__
            if (peer, likelihood) == (himalaya, "poisson") or not find_spec(name):
                continue
            peer(X[:200, :5].copy(), Y[:200], likelihood, 1.0)  # imports are not timed
            arguments = X[:-N_TEST], Y[:-N_TEST], likelihood, alpha
            model, seconds = timed(peer, *arguments, repeats=args.repeats)
            predicted = np.reshape(model.predict(X[-N_TEST:]), (N_TEST, -1))
            seconds *= Y.shape[1] / predicted.shape[1]
            total = seconds * fits_in_a_search(peer)
            rows.append([name, mean_r(predicted, rate[:, : predicted.shape[1]])])
            for theirs, ours in (seconds, one), (total, search):
                rows[-1] += [f"{theirs:,.1f} s", f"{theirs / ours:.1f}"]
        print_table(["", "r", "one fit", "ratio", "search", "ratio"], rows)


def scaling(args):
    rows = []
    for n_bins, missing in (5000, 0), (5000, 0.05), (50_000, 0):
        Z, _, _, Y = make_recording(n_bins, 420, 14)
        Y = with_gaps(Y, missing, 1)
        seconds, megabytes = fit_ours(make_scorer("kernel-poisson"), Z, Y)
        figures = f"{missing:.0%}", f"{seconds:.1f} s", f"{megabytes:,.0f} MB"
        rows.append([f"{n_bins:,}", *figures])
    print_table(["bins", "missing", "time", "memory"], rows)


def gaps(args):
    Z, _, _, Y = make_recording(args.bins, 420, 141)
    rows = []
    for kind in args.kinds:
        fit = partial(make_scorer(kind).fit, Z[:-N_TEST])
        rows.append([kind, *cost_of_gaps(fit, Y[:-N_TEST], args.repeats)])
    print_table(["", *GAPS], rows)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (accuracy, speed, scaling, gaps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--bins", type=int, default=20_000, help="for speed and gaps")
    parser.add_argument("--repeats", type=int, default=1, help="keep the best time")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS[1:])
    args = parser.parse_args()
    cases[args.case](args)
