"""Detect approximate repeats of a stimulus in different folds, which would leak.

`S` is the stimulus's `sketch`. A match played backwards serves as the chance level,
since it has the same statistics and cannot be a repeat.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.preprocessing import normalize

_N_COMPONENTS, _N_PROBES, _N_ROWS = 16, 100, 10_000
_SEQUENCE, _LONGEST_TRIAL, _MOST_TRIALS = 24, 1000, 500  # frames, frames, trials
# Shares of the probes, the rows or sequences whose nearest neighbours are sought.
_RECURRING, _CLUSTERED, _NEARLY_ALL = 0.1, 0.3, 0.8


def sketch(X: np.ndarray) -> np.ndarray:
    """Return a few leading components of the rows, whitened unless they are tiny."""
    sample = X[:: len(X) // 2000 + 1].astype(np.float64)
    mean = sample.mean(axis=0)
    sample -= mean
    mixing = np.random.default_rng(0).normal(size=(len(sample), 2 * _N_COMPONENTS))
    basis = np.linalg.qr(sample.T @ mixing).Q
    _, sizes, axes = np.linalg.svd(sample @ basis, full_matrices=False)
    scales = np.maximum(sizes[:_N_COMPONENTS], 0.2 * sizes[0] or 1) / len(sample) ** 0.5
    projection = basis @ axes[:_N_COMPONENTS].T / scales
    parts = np.array_split(X, len(X) // 4096 + 1)
    return np.vstack([(part - mean) @ projection for part in parts], dtype=np.float32)


def _centered(sequences: np.ndarray) -> np.ndarray:
    """Flatten (n, n_components, n_frames), less each sequence's mean over time."""
    changes = sequences - sequences.mean(axis=2, keepdims=True)
    return changes.reshape(len(sequences), -1)


def trials_recur(S: np.ndarray, fold: np.ndarray, trial: np.ndarray) -> bool:
    """Tell whether trials match other folds' trials better than when reversed."""
    _, starts, lengths = np.unique(trial, return_index=True, return_counts=True)
    length = min(int(np.quantile(lengths, 0.25)), _LONGEST_TRIAL)
    starts = starts[lengths >= length]
    starts = starts[:: len(starts) // _MOST_TRIALS + 1]
    if length < _SEQUENCE or len(starts) < 6 or len(set(fold[starts])) < 2:
        return False
    trials = sliding_window_view(S, length, axis=0)[starts]
    forwards, backwards = (normalize(_centered(t)) for t in (trials, trials[..., ::-1]))
    is_apart = fold[starts, None] != fold[starts]
    is_apart &= abs(trial[starts, None] - trial[starts]) > 1  # one continues the next
    best = [
        np.where(is_apart, t @ forwards.T, -1).max(1) for t in (forwards, backwards)
    ]
    chance = 4 * np.std(best, axis=1).sum() / len(starts) ** 0.5
    return np.mean(best[0] - best[1]) > max(0.1, chance)


def sequences_recur(S: np.ndarray, fold: np.ndarray) -> bool:
    """Tell whether sequences match other folds better than they do when reversed."""
    # Take frames far enough apart to differ, or a slow stimulus matches itself.
    change = np.sqrt(np.mean(np.diff(S, axis=0) ** 2) / (S.var(axis=0).mean() or 1))
    step = max(int(0.5 / max(change, 1e-3)), 1)
    span = step * (_SEQUENCE - 1) + 1
    n = len(S) - span + 1
    if n < 4 * span:
        return False
    windows, fold = sliding_window_view(S, span, axis=0)[..., ::step], fold[span // 2 :]
    starts = np.linspace(0, n - 1, _N_PROBES).astype(int)
    probes = _centered(np.vstack([windows[starts], windows[starts, :, ::-1]]))
    own, nearest = np.tile(starts, 2)[:, None], np.full(len(probes), np.inf)
    for part in np.array_split(np.arange(n), n // 8192 + 1):
        others = _centered(windows[part])
        distances = np.vecdot(others, others) - 2 * probes @ others.T
        distances[(fold[own] == fold[part]) | (abs(own - part) < span)] = np.inf
        nearest = np.minimum(nearest, distances.min(axis=1))
    sizes = np.vecdot(probes, probes)
    forwards, backwards = np.split(nearest + sizes + 1e-3 * sizes.mean(), 2)
    far_better = np.mean(forwards < backwards / 2) - np.mean(backwards < forwards / 2)
    chance = 1.5 / np.sqrt(n / span)  # the probes of a short stimulus overlap
    # Noise or eye movements leave each match only a little better, but nearly all are.
    better = np.mean(forwards < 0.95 * backwards)
    return far_better > max(_RECURRING, chance) or better > max(
        _NEARLY_ALL, 0.5 + chance
    )


def rows_recur(S: np.ndarray, fold: np.ndarray) -> bool:
    """Tell whether rows lie in tight clusters that span folds."""
    step = len(S) // _N_ROWS + 1
    S, fold = S[::step].astype(np.float64), fold[::step]
    probes = np.linspace(0, len(S) - 1, _N_PROBES).astype(int)
    distances = np.vecdot(S, S) - 2 * S[probes] @ S.T + np.vecdot(S, S)[probes, None]
    order = np.argsort(distances, axis=1)[:, : 2 * len(S) // 5 + 2]
    distances = np.take_along_axis(distances, order, axis=1) + 1e-8
    spans_folds = np.cumsum(fold[order] != fold[probes, None], axis=1) > 0
    is_edge = (distances[:, 1:] > 3 * distances[:, :-1]) & spans_folds[:, :-1]
    # Among few dimensions, the very nearest rows stand apart by chance.
    n_dimensions = np.count_nonzero(S.var(axis=0) > 0.1)
    is_large = n_dimensions * np.arange(is_edge.shape[1]) >= 6
    is_edge &= is_large | (distances[:, :-1] < 2e-8)
    return is_edge.any(axis=1).mean() > _CLUSTERED
