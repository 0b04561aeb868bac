"""Trials, lags and folds: which bins of a recording may be paired or held out."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.ndimage import maximum_filter1d
from sklearn.utils import gen_batches

from rofl_sk._arrays import as_labels, check_same_rows
from rofl_sk._moments import (
    BLOCK_ROWS,
)

Folds = list[tuple[np.ndarray, np.ndarray]]
"""For each fold, boolean masks of its training rows and its validation rows."""


def check_groups(groups: ArrayLike | None, n_bins: int) -> np.ndarray | None:
    """Return trial labels as integers, numbered in order of appearance."""
    if groups is None:
        return None
    labels = as_labels(groups, "groups")
    if labels.ndim != 1:
        raise ValueError(f"groups must be one label a bin; got shape {labels.shape}.")
    check_same_rows(n_bins, len(labels), "groups")
    return pd.factorize(labels)[0]


def check_lags(lags: Any) -> np.ndarray:
    """Return the distinct lags in rising order, as `np.intp`."""
    values = np.ma.atleast_1d(lags)
    whole = values.dtype.kind in "iu" and not np.ma.is_masked(values)
    if values.ndim != 1 or not values.size or not whole:
        raise ValueError(
            f"lags must be one or more whole numbers of bins; got {lags!r}."
        )
    return np.unique(values.data).astype(np.intp)


def shift(
    values: np.ndarray, lag: int, groups: np.ndarray | None, fill: Any
) -> np.ndarray:
    """Return ``values[t + lag]`` at row t, or `fill` if that is outside t's trial.

    A trial starts wherever `groups` changes.
    """
    n_kept = max(len(values) - abs(lag), 0)
    source = slice(max(lag, 0), max(lag, 0) + n_kept)
    target = slice(max(-lag, 0), max(-lag, 0) + n_kept)
    shifted = np.full_like(values, fill)
    shifted[target] = values[source]
    if groups is not None:
        trials = np.cumsum(np.diff(groups, prepend=groups[0]) != 0)
        shifted[target][trials[target] != trials[source]] = fill
    return shifted


def shift_columns(
    Y: np.ndarray, lags: np.ndarray, groups: np.ndarray | None, fill: float = np.nan
) -> np.ndarray:
    """Do `shift` to each column of `Y`, by its own lag."""
    shifted, bins = np.empty(Y.shape, Y.dtype), np.arange(len(Y))
    distinct, which = np.unique(lags, return_inverse=True)
    outside = np.array(
        [shift(np.zeros(len(Y), bool), k, groups, True) for k in distinct]
    )
    for part in gen_batches(len(Y), BLOCK_ROWS):
        sources = np.clip(bins[part, None] + lags, 0, len(Y) - 1)
        shifted[part] = np.take_along_axis(Y, sources, axis=0)
        shifted[part][outside[which, part].T] = fill
    return shifted


def pair_with_latents(
    Y: np.ndarray, delays: np.ndarray, reach: int, groups: np.ndarray | None
) -> np.ndarray:
    """Align responses with the latents that predict them.

    Each neuron moves earlier by its delay. A trial's first `reach` rows, which lack a
    full history, become NaN.
    """
    paired = shift_columns(Y, delays, groups)
    paired[~shift(np.ones(len(Y), dtype=bool), -reach, groups, False)] = np.nan
    return paired


def recorded_together(
    observed: np.ndarray, neurons: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield sets of neurons that are observed on mostly the same bins."""
    masks = np.packbits(observed.T, axis=1)
    while len(neurons):
        both, either = (
            np.bitwise_count(combine(masks[neurons], masks[neurons[0]])).sum(axis=1)
            for combine in (np.bitwise_and, np.bitwise_or)
        )
        yield neurons[2 * both > either]
        neurons = neurons[2 * both <= either]


def contiguous_folds(
    observed: np.ndarray, n_folds: int, gap: int, groups: np.ndarray | None
) -> Folds:
    """Cut a recording into contiguous folds with equally many observed bins or trials.

    Without `groups`, the `gap` rows on each side of a fold are left out of its training
    set. There are no folds if there are fewer bins or trials than `n_folds`.
    """
    units = np.arange(len(observed)) if groups is None else groups
    present = np.flatnonzero(np.bincount(units[observed]))
    if len(present) < n_folds:
        return []
    starts = [part[0] for part in np.array_split(present, n_folds)]
    labels = np.digitize(units, starts[1:])
    width = 2 * min(gap, len(observed)) + 1 if groups is None else 1
    held_out = [labels == fold for fold in range(n_folds)]
    return [(~maximum_filter1d(rows, width), rows) for rows in held_out]


def folds_from_indices(splits: Any, n_bins: int) -> Folds:
    """Turn a splitter's pairs of indices into masks."""
    folds = []
    for train, validation in splits:
        masks = np.zeros((2, n_bins), dtype=bool)
        masks[0, train] = masks[1, validation] = True
        if masks.all(axis=0).any():
            raise ValueError("cv has a fold that trains on its own validation bins.")
        folds.append((masks[0], masks[1]))
    return folds


def usable_folds(folds: Folds, rows: np.ndarray) -> Folds:
    """Restrict folds to `rows`, and drop those that cannot train or validate."""
    restricted = [(train & rows, validation & rows) for train, validation in folds]
    return [(t, v) for t, v in restricted if np.count_nonzero(t) > 1 and v.any()]


def group_by_mask(observed: np.ndarray) -> list[np.ndarray]:
    """Gather the columns that are observed on the same rows."""
    columns = defaultdict(list)
    for column, mask in enumerate(np.packbits(observed.T.copy(), axis=1)):
        columns[mask.tobytes()].append(column)
    return list(map(np.array, columns.values()))
