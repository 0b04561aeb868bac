"""Spike times, counted on the stimulus clock."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array
from rofl_sk._memory import allocate
from rofl_sk._reporting import warn
from rofl_sk._validation import check_number
from rofl_sk.datasets._clocks import (
    doubt_intervals,
    doubt_offset,
    doubt_restarts,
    doubt_units,
)
from rofl_sk.datasets._intervals import merge
from rofl_sk.datasets._trains import Trains, check_times, check_trains, in_seconds

# A gap between frames is a pause only if it is longer than both of these.
MOST_HELD_FRAMES, MOST_HELD_SECONDS = 5.5, 0.25


def bin_spikes(
    spike_times: Any,
    frame_times: ArrayLike,
    *,
    bin_width: float | None = None,
    observed: Any = None,
) -> np.ndarray | pd.DataFrame:
    """Count each neuron's spikes during each frame of a stimulus.

    A bin holds its start and not its end. A spike that misses an edge only by rounding
    is on that edge, so times on a clock give the counts of its whole ticks. Spikes
    outside every bin are left out. There is a warning if that is because frames were
    dropped, and if the times seem to be in two units or to restart in each trial.

    Parameters
    ----------
    spike_times : list of array-like, or another container of spikes
        One array of times for each neuron, in seconds and in any order. Masked
        entries are padding, and are left out. Also a dict of such arrays, an NWB file
        or its table of units, pynapple's ``TsGroup``, ``Ts`` or ``Tsd``, neo's spike
        trains, MATLAB's cell array, or Phy's pair of arrays ``(times, clusters)``;
        see :ref:`recordings`.
    frame_times : array-like of shape (n_bins,)
        The rising onset times of the frames, in seconds on the same clock.
    bin_width : float, default=None
        The length of every bin, in seconds. By default a bin ends at the next onset,
        except before a gap (over 1.5 median intervals) and at the end, where it
        lasts the median interval.
    observed : list or dict of array-like of shape (n_intervals, 2), default=None
        For each neuron, the start and stop times between which it was recorded,
        like NWB's ``obs_intervals``, or one pynapple ``IntervalSet`` for all. A dict
        or a Series is matched to the units' ids. By default these are the container's
        own intervals, if it has any.

    Returns
    -------
    ndarray or DataFrame of shape (n_bins, n_neurons), float64
        Spike counts, with NaN where a neuron was not observed for the whole bin. A
        list, an array or a Series of neurons gives an array in that order. A container
        that goes by the units' ids gives a DataFrame with those as its columns.

    Examples
    --------
    >>> from rofl_sk.datasets import bin_spikes
    >>> bin_spikes([[0.01, 0.02, 0.25], [0.15]], frame_times=[0.0, 0.1, 0.2])
    array([[2., 0.],
           [0., 1.],
           [1., 0.]])
    >>> bin_spikes({17: [0.01, 0.02], 4: [0.15]}, frame_times=[0.0, 0.1])
        17   4
    0  2.0  0.0
    1  0.0  1.0
    """
    onsets = check_times(frame_times, "frame_times")
    starts = onsets.astype(np.float64)
    stops = _bin_stops(starts, in_seconds(bin_width), _epsilon(onsets))
    if bin_width is None:
        _warn_if_frames_were_held(starts, stops)
    trains = check_trains(spike_times, observed)
    counts, ids = count_spikes(trains, onsets, stops)
    return pd.DataFrame(counts, columns=ids, copy=False) if trains.is_keyed else counts


def count_spikes(
    spike_times: Any, starts: ArrayLike, stops: ArrayLike, observed: Any = None
) -> tuple[np.ndarray, pd.Index]:
    """Count spikes in bins that rise, and warn of times that seem wrong.

    `spike_times` and `observed` are those of `bin_spikes`. Return the counts, of shape
    (n_bins, n_units) with NaN where unobserved, and the units' ids or positions.
    """
    trains = check_trains(spike_times, observed)
    onsets = check_times(starts, "starts")
    starts, stops = np.array([onsets, check_times(stops, "stops")], np.float64)
    slack = cache(lambda eps: _slack(starts, stops, eps + _epsilon(onsets)))
    counts = allocate((len(starts), len(trains.ids)), np.float64, "Bin fewer neurons.")
    times = [np.sort(train).astype(np.float64, copy=False) for train in trains.times]
    for i, (train, given) in enumerate(zip(times, trains.times, strict=True)):
        first, last = np.searchsorted(train, (starts, stops) - slack(_epsilon(given)))
        counts[:, i] = last - first
    observed = [None if o is None else _check_intervals(o) for o in trains.observed]
    has_intervals = any(intervals is not None for intervals in observed)
    doubt = doubt_units(times, starts, stops, counts, has_intervals)
    if not (doubt or has_intervals):
        doubt = doubt_offset(times, starts, stops)
    for i, intervals in enumerate(observed):
        if intervals is not None:
            counts[~_is_observed(starts, stops, intervals, slack), i] = np.nan
    doubts = [
        doubt_restarts(trains.times, starts, stops),
        doubt or doubt_intervals(times, observed, stops, counts),
        None if has_intervals else _doubt_silence(trains, starts, stops, slack),
    ]
    if any(doubts):
        warn(" ".join(filter(None, doubts)))
    return counts, trains.ids


def _epsilon(values: np.ndarray) -> float:
    """Return the relative error with which these numbers are stored."""
    return float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0.0


def _bin_stops(starts: np.ndarray, bin_width: float | None, eps: float) -> np.ndarray:
    intervals = np.diff(starts)
    if (intervals <= 0).any():
        i = np.argmax(intervals <= 0)
        raise ValueError(
            f"frame_times must rise, but {starts[i + 1]:g} follows {starts[i]:g} at "
            f"index {i + 1}. Use the session's clock, not the time within a trial."
        )
    if len(starts) < (2 if bin_width is None else 1):
        raise ValueError(
            f"Need two frame_times, or one and a bin_width; got {len(starts)}."
        )
    if bin_width is None:
        bin_width = float(np.median(intervals))
        adjacent = intervals <= 1.5 * (1 + 1e-6) * bin_width
    else:
        bin_width = check_number(bin_width, "bin_width", 0, strict=True)
        # Rounding must not put a spike on an edge into both bins, or neither.
        rounding = 1e-6 * bin_width + 2 * eps * np.abs(starts[1:])
        adjacent = np.abs(intervals - bin_width) <= rounding
    stops = starts + bin_width
    stops[:-1][adjacent] = starts[1:][adjacent]
    return stops


def _slack(starts: np.ndarray, stops: np.ndarray, eps: float) -> np.ndarray:
    """Return how far rounding can have moved a time from each start and stop, (2, n).

    To the error of storing a time, add that of computing it. ``np.arange`` and
    ``np.cumsum`` gather up to half a unit in the last place with each equal step.
    """
    edges, width = np.array([starts, stops]), np.median(stops - starts)
    stored = eps * np.abs(edges)
    if stored.max() > 0.1 * width:
        warn(
            f"The times are stored only to about {stored.max():.1g} s, too coarsely "
            f"for bins of {width:g} s. Keep them as float64 from the start."
        )
    last_place = np.spacing(np.abs(edges).max())
    is_equal_step = np.abs(np.diff(starts, 2)) <= 2 * last_place
    steps = np.concatenate([[0, 0], np.cumsum(is_equal_step)])
    # A bin's stop is the next one's start, and must move with it.
    n_steps = np.append(steps, steps[-1])[np.searchsorted(starts, edges)]
    drift = np.minimum(n_steps * last_place / 2, 1e-3 * width)
    return np.minimum(stored + 2 * last_place + drift + 1e-7 * width, width / 4)


def _warn_if_frames_were_held(starts: np.ndarray, stops: np.ndarray) -> None:
    """Warn of gaps between bins that are too short, or too many, to be pauses."""
    intervals, width = np.diff(starts), stops[-1] - starts[-1]
    is_gap = stops[:-1] < starts[1:]
    is_short = intervals < max(MOST_HELD_FRAMES * width, MOST_HELD_SECONDS)
    is_in_a_run = np.r_[False, is_gap[:-1]] | np.r_[is_gap[1:], False]
    if (is_held := is_gap & (is_short | is_in_a_run)).any():
        warn(
            f"{is_held.sum()} of {len(starts)} frames last longer than the usual "
            f"{width:g} s, as if frames were dropped or slowed down. Their bins keep "
            f"the usual length, so the spikes in {(intervals - width)[is_held].sum():g}"
            " s are left out. Use Recording.from_spikes to count them all, or pass "
            "bin_width to accept that."
        )


def _doubt_silence(
    trains: Trains,
    starts: np.ndarray,
    stops: np.ndarray,
    slack: Callable[[float], np.ndarray],
) -> str | None:
    """Return a warning if zero counts may be times when a unit was not recorded."""
    if trains.observed_by_all is None:
        return None
    seen = _is_observed(
        starts, stops, np.reshape(trains.observed_by_all, (-1, 2)), slack
    )
    if seen.all():
        return None
    return (
        f"By the NWB file's obs_intervals or invalid_times, {(~seen).sum()} bins were "
        "not recorded for some unit, and count as silence here. Pass the whole table, "
        'or observed=units["obs_intervals"], to make them NaN.'
    )


def _check_intervals(observed: ArrayLike) -> np.ndarray:
    intervals = as_array(observed, "observed")
    if intervals.size == 0:
        return np.empty((0, 2))
    if intervals.shape[1:] != (2,) or not (intervals[:, 0] <= intervals[:, 1]).all():
        raise ValueError(
            "Each neuron's entry in observed must be rows of (start, stop) with "
            f"start <= stop; got {intervals!r}."
        )
    return intervals


def _is_observed(
    starts: np.ndarray,
    stops: np.ndarray,
    intervals: np.ndarray,
    slack: Callable[[float], np.ndarray],
) -> np.ndarray:
    """Tell which bins lie within the union of the `intervals`."""
    if not len(intervals):
        return np.zeros(len(starts), dtype=bool)
    first, last = merge(intervals.astype(np.float64)).T
    early, late = slack(_epsilon(intervals))
    index = np.searchsorted(first, starts + early, side="right") - 1
    return (index >= 0) & (stops - late <= last[index])
