"""Sets of times, each held as rows of (start, stop)."""

from collections.abc import Iterable

import numpy as np

ALWAYS = np.array([[-np.inf, np.inf]])
OBSERVED_BY_ALL = "observed_by_all"
"""The key in a units table's `attrs` of the edges of the times that all units have."""


def merge(intervals: np.ndarray) -> np.ndarray:
    """Return the same times as rising intervals that do not touch."""
    if not len(intervals):
        return np.empty((0, 2))
    starts, stops = intervals[np.argsort(intervals[:, 0])].T
    reach = np.maximum.accumulate(stops)
    opens = np.r_[True, starts[1:] > reach[:-1]]
    return np.column_stack([starts[opens], reach[np.r_[opens[1:], True]]])


def _complement(intervals: np.ndarray) -> np.ndarray:
    lasting = intervals[intervals[:, 0] < intervals[:, 1]]
    gaps = np.r_[-np.inf, merge(lasting).ravel(), np.inf].reshape(-1, 2)
    return gaps[gaps[:, 0] < gaps[:, 1]]


def intersect(sets: Iterable[np.ndarray]) -> np.ndarray:
    """Return the times that are in every one of `sets`."""
    gaps = [_complement(np.reshape(intervals, (-1, 2))) for intervals in sets]
    return _complement(np.concatenate([np.empty((0, 2)), *gaps]))


def cut(intervals: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Return what `holes` leave of `intervals`."""
    return intersect([intervals, _complement(holes)])
