"""Spike times, counted on the stimulus clock."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array, list_names
from rofl_sk._reporting import warn
from rofl_sk._validation import allocate, check_number
from rofl_sk.datasets._intervals import OBSERVED_BY_ALL, merge

# Milliseconds are 1,000 times too large, and the first or last spike may fall short.
_UNIT_RATIO = 300


def bin_spikes(
    spike_times: Iterable[ArrayLike],
    frame_times: ArrayLike,
    *,
    bin_width: float | None = None,
    observed: Iterable[ArrayLike] | None = None,
) -> np.ndarray:
    """Count each neuron's spikes during each frame of a stimulus.

    A bin holds its start and not its end. A spike that misses an edge only by rounding
    is on that edge, so times on a clock give the counts of its whole ticks. Spikes
    outside every bin are left out. Times that seem to be in two units get a warning.

    Parameters
    ----------
    spike_times : list of array-like of shape (n_spikes,)
        One array of times for each neuron, in seconds and in any order. Masked
        entries are padding, and are left out.
    frame_times : array-like of shape (n_bins,)
        The rising onset times of the frames, in seconds on the same clock.
    bin_width : float, default=None
        The length of every bin, in seconds. By default a bin ends at the next onset,
        except before a pause (over 1.5 median intervals) and at the end, where it
        lasts the median interval.
    observed : list of array-like of shape (n_intervals, 2), default=None
        For each neuron, the start and stop times between which it was recorded,
        like NWB's ``obs_intervals``. By default, always. If this and `spike_times`
        are both Series, they are matched by their index.

    Returns
    -------
    ndarray of shape (n_bins, n_neurons), float64
        Spike counts, with NaN where a neuron was not observed for the whole bin.

    Examples
    --------
    >>> from rofl_sk.datasets import bin_spikes
    >>> bin_spikes([[0.01, 0.02, 0.25], [0.15]], frame_times=[0.0, 0.1, 0.2])
    array([[2., 0.],
           [0., 1.],
           [1., 0.]])
    """
    starts, frame_eps = _check_times(frame_times, "frame_times")
    stops = _bin_stops(starts, bin_width, frame_eps)
    trains, epsilons = _check_trains(spike_times)
    counts = allocate((len(starts), len(trains)), np.float64, "Bin fewer neurons.")
    slack = cache(lambda eps: _slack(starts, stops, eps + frame_eps))
    for i, (train, eps) in enumerate(zip(trains, epsilons, strict=True)):
        first, last = np.searchsorted(train, (starts, stops) - slack(eps))
        counts[:, i] = last - first
    if doubt := _doubt_units(trains, starts, stops, counts, observed is not None):
        spikes = np.concatenate(trains)
        warn(
            f"{doubt}: the spikes run from {spikes.min():g} to {spikes.max():g} and "
            f"the frames from {starts[0]:g} to {stops[-1]:g}. Are all times in seconds "
            "on one clock? Divide milliseconds by 1000."
        )
    shared = getattr(spike_times, "attrs", {}).get(OBSERVED_BY_ALL)
    if observed is None and shared is not None:
        seen = _is_observed(starts, stops, np.reshape(shared, (-1, 2)), slack)
        if not seen.all():
            warn(
                f"By the NWB file's obs_intervals or invalid_times, {(~seen).sum()} "
                "bins were not recorded for some unit, and count as silence here. "
                'Pass observed=units["obs_intervals"] to make them NaN.'
            )
    for i, intervals in enumerate(_check_observed(observed, spike_times, len(trains))):
        counts[~_is_observed(starts, stops, intervals, slack), i] = np.nan
    return counts


def _epsilon(values: np.ndarray) -> float:
    """Return the relative error with which these numbers are stored."""
    return float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0.0


def _check_times(values: ArrayLike, name: str) -> tuple[np.ndarray, float]:
    """Return the times as float64, and the `_epsilon` that they came with."""
    if getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M"):
        raise ValueError(f"{name} must be numbers of seconds, not dates or durations.")
    times = as_array(values, name)
    if times.ndim != 1:
        raise ValueError(f"{name} must be 1-dimensional; got shape {times.shape}.")
    if not np.isfinite(times).all():
        raise ValueError(f"{name} holds NaN or infinite times. Drop any padding.")
    return times.astype(np.float64), _epsilon(times)


def _check_trains(spike_times: Any) -> tuple[list[np.ndarray], list[float]]:
    if isinstance(spike_times, Mapping | pd.DataFrame):
        raise TypeError(
            f"spike_times must be a list of arrays; got a {type(spike_times).__name__}."
            ' Pass its values, or its column "spike_times".'
        )
    trains, epsilons = [], []
    for i, values in enumerate(spike_times):
        if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
            values = values.compressed()
        times, eps = _check_times(
            values, f"spike_times[{i}] (one array for each neuron)"
        )
        trains.append(np.sort(times))
        epsilons.append(eps)
    return trains, epsilons


def _check_observed(observed: Any, spike_times: Any, n_neurons: int) -> list[Any]:
    """Return each neuron's intervals, or an empty list if all were always observed."""
    if observed is None:
        return []
    are_series = isinstance(observed, pd.Series) and isinstance(spike_times, pd.Series)
    if are_series and not observed.index.equals(spike_times.index):
        units = spike_times.index
        if not (observed.index.is_unique and units.isin(observed.index).all()):
            raise ValueError(
                f"observed is for the units {list_names(observed.index)}, and "
                f"spike_times for {list_names(units)}. Take both from one table."
            )
        observed = observed.loc[units]
    observed = list(observed)
    if len(observed) != n_neurons:
        raise ValueError(
            f"observed has {len(observed)} entries for {n_neurons} neurons."
        )
    return observed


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


def _doubt_units(
    trains: list[np.ndarray],
    starts: np.ndarray,
    stops: np.ndarray,
    counts: np.ndarray,
    has_intervals: bool,
) -> str | None:
    """Say why spikes and frames do not seem to share a unit, if they do not.

    Unequal spans are not enough: a short stimulus may lie in a long session, and a
    neuron may be lost early. Read as seconds, the larger times must look odd too.
    """
    trains = [train for train in trains if len(train)]
    if not trains:
        return None
    if not counts.any():
        return "No spike falls in any bin"
    interval = np.median(np.diff(starts)) if len(starts) > 1 else np.inf
    width = np.median(stops - starts)
    if width >= 5 and width > 100 * interval:
        return f"bin_width is {width:g} s, with a frame every {interval:g} s"
    reach = _UNIT_RATIO * max(abs(starts[0]), abs(stops[-1]))
    late = [train for train in trains if train[-1] > reach]
    if late and all(len(t) < 0.5 * (t[-1] - min(t[0], 0)) for t in late):  # 500 Hz
        return "The spikes are slow and far outlast the frames, as if in milliseconds"
    last_spike = max(train[-1] for train in trains)
    share = (last_spike - starts[0]) / (stops[-1] - starts[0])
    is_early = share < (1 / _UNIT_RATIO if has_intervals else 0.1)
    by_chance = min(max(share, 0), 1) ** counts.sum()
    if is_early and by_chance < 1e-9 and 0.5 <= interval < np.inf:
        return "The frames are slow and far outlast the spikes, as if in milliseconds"
    return None


def _is_observed(
    starts: np.ndarray,
    stops: np.ndarray,
    observed: ArrayLike,
    slack: Callable[[float], np.ndarray],
) -> np.ndarray:
    """Tell which bins lie within the union of the `observed` intervals."""
    given = as_array(observed, "observed")
    intervals = given.astype(np.float64)
    if intervals.size == 0:
        return np.zeros(len(starts), dtype=bool)
    if intervals.shape[1:] != (2,) or not (intervals[:, 0] <= intervals[:, 1]).all():
        raise ValueError(
            "Each neuron's entry in observed must be rows of (start, stop) with "
            f"start <= stop; got {intervals!r}."
        )
    first, last = merge(intervals).T
    early, late = slack(_epsilon(given))
    index = np.searchsorted(first, starts + early, side="right") - 1
    return (index >= 0) & (stops - late <= last[index])
