"""A recording as the benchmark scores it: each stimulus once, cut into folds."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse, stats

from rofl_sk._moments import divide, observed_mean, observed_variance
from rofl_sk.metrics._reliability import pool_repeats
from rofl_sk.readouts._time import Folds, contiguous_folds, shift

_SEQUENCE = 10  # frames
_CHANCE = 0.01  # how often a neuron that is all noise gets a ceiling


def number_runs(*labels: np.ndarray) -> np.ndarray:
    """Number the stretches of bins in which none of the labels changes."""
    return np.cumsum(np.diff(labels, prepend=-1).any(axis=0)) - 1


def clear_of_edges(runs: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Mask the bins that have all their lags within their own run."""
    bins = np.ones(len(runs), dtype=bool)
    return shift(bins, -lags[0], runs, False) & shift(bins, -lags[-1], runs, False)


def _match_trials(X: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row where each row was first shown, and how often it was before."""
    first, repeat = np.arange(len(X)), np.zeros(len(X), dtype=np.intp)
    showings: dict[bytes, list[int]] = {}
    for rows in np.split(first.copy(), np.flatnonzero(np.diff(runs)) + 1):
        # Adding 0 turns -0.0 into 0.0.
        starts = showings.setdefault(hashlib.sha256(X[rows] + 0).digest(), [])
        starts.append(rows[0])
        first[rows], repeat[rows] = rows - rows[0] + starts[0], len(starts) - 1
    return first, repeat


def _typical(X: np.ndarray, trials: np.ndarray, repeated: np.ndarray) -> np.ndarray:
    """Mask the bins whose noise can stand for that of bins which were shown once.

    Blank catch trials are all alike, but have only the spontaneous rate's noise.
    """
    changes = (X[1:] != X[:-1]).any(axis=1) & (trials[1:] == trials[:-1])
    varied = repeated & np.isin(trials, trials[1:][changes])
    if varied.any():
        return varied
    return repeated & (X[repeated] != X[repeated][:1]).any()


def recurring_share(X: np.ndarray, folds: Folds) -> float:
    """Return the share of the stimulus's short sequences that lie in several folds."""
    rows = pd.factorize(np.array([hash((row + 0).tobytes()) for row in X]))[0]
    starts = np.flatnonzero(np.diff(rows, prepend=-1))  # a frame may last several bins
    if len(starts) < _SEQUENCE:
        return 0.0
    sequences = sliding_window_view(rows[starts], _SEQUENCE)
    table = pd.DataFrame(sequences)
    fold = np.argmax([test for _, test in folds], axis=0)[starts[: len(table)]]
    n_folds = pd.Series(fold).groupby([table[k] for k in table]).transform("nunique")
    # Sequences of only a few different frames recur by chance.
    rich = np.count_nonzero(np.diff(np.sort(sequences)), axis=1) >= _SEQUENCE // 2
    return float(np.mean(rich & (n_folds > 1)))


@dataclass(frozen=True)
class Recording:
    """The mean responses to each distinct trial.

    Trials whose stimulus is identical are repeats. Holding out one of them would
    reward a read-out for memorising the others, so they are merged.
    """

    bin_of_row: np.ndarray  # for each row of the stimulus as it was given
    rows: np.ndarray  # the first row of each bin
    labels: np.ndarray  # of each bin's trial
    trials: np.ndarray
    responses: np.ndarray
    counts: np.ndarray  # of the repeats behind each response
    noise: np.ndarray  # the variance of each response, or NaN if it is unknown
    n_free: np.ndarray  # behind each of those

    @classmethod
    def merge(cls, X: np.ndarray, Y: np.ndarray, labels: np.ndarray) -> Self:
        """Merge the repeats of (n_repeats, n_rows, n_neurons), and identical trials."""
        trials = number_runs(labels)
        first, showing = _match_trials(X, trials)
        rows, bin_of_row = np.unique(first, return_inverse=True)
        bins = np.tile(bin_of_row, len(Y))
        repeat = (showing * len(Y) + np.arange(len(Y))[:, None]).ravel()
        typical = _typical(X[rows], trials[rows], np.bincount(bins) > 1)
        pooled = pool_repeats(np.concatenate(Y), bins, repeat, typical)
        codes = pd.factorize(labels[rows])[0]
        return cls(bin_of_row, rows, codes, trials[rows], *pooled)

    def average(self, Z: np.ndarray) -> np.ndarray:
        """Average latents over repeats; a model with a memory may give them others."""
        if len(self.rows) == len(Z):
            return Z
        shares = 1 / np.bincount(self.bin_of_row)[self.bin_of_row]
        where = self.bin_of_row, np.arange(len(Z))
        return sparse.csr_array((shares.astype(Z.dtype), where)) @ Z

    def folds(self, n_folds: int, gap: int) -> Folds:
        """Deal out the trials in turn or, with too few, cut the bins into stretches."""
        observed = self.counts.sum(axis=1) > 0
        present = np.unique(self.labels[observed])
        if len(present) < n_folds:
            return contiguous_folds(observed, n_folds, gap, None)
        fold = np.searchsorted(present, self.labels) % n_folds
        return [(fold != i, fold == i) for i in range(n_folds)]

    def ceilings(self, scored: list[np.ndarray]) -> np.ndarray:
        """Return the noise ceiling on each set of bins: (n_sets, n_neurons).

        It is NaN for a neuron whose reliability could be chance, by an F-test over all
        the sets, because a score divided by so uncertain a ceiling can be anything.
        """
        own = np.where(self.n_free > 0, self.n_free, np.nan)
        n_free = np.isfinite(own).sum(axis=0) / observed_mean(1 / own, 0)  # of the mean
        noise = np.array([observed_mean(self.noise[b], 0) for b in scored])
        total = np.array([observed_variance(self.responses[b]) for b in scored])
        n_bins = np.count_nonzero(np.vstack([self.counts[b] for b in scored]), axis=0)
        n_between = n_bins - len(scored)
        chance = stats.f.isf(_CHANCE, n_between, n_free) * divide(n_between, n_bins)
        reliable = observed_mean(total, 0) > chance * observed_mean(noise, 0)
        ceilings = np.sqrt(np.maximum(1 - divide(noise, total), 0))
        return np.where(reliable, ceilings, np.nan)
