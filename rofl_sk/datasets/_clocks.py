"""Signs that spikes, frames and intervals are not all in seconds on one clock.

Each `doubt_` function returns a message, or None.
"""

import numpy as np

from rofl_sk._moments import observed_mean
from rofl_sk.datasets._intervals import merge

# Milliseconds are 1,000 times too large, and the first or last spike may fall short.
_UNIT_RATIO = 300
_FASTEST = 250  # spikes per second; no neuron keeps this up over a whole recording
LIKE_MILLISECONDS = 4.0  # a frame or a bin that lasts this many seconds
_ENOUGH_SPIKES = 100  # to show where the trains end
_MOST_MERGED = 4  # clusters, each of which goes over the whole session
ONE_CLOCK = "Add each trial's start to its times, so that all are on one clock."


def _times_covered(train: np.ndarray) -> float:
    """Estimate how often the rising runs of a train go over the same stretch of time.

    That is the number of trials, if the clock restarts in each. It is 1 for times that
    are sorted, or that fall about as often as those in a random order.
    """
    steps, n = np.diff(train.astype(np.float64)), len(train)
    n_falls = np.count_nonzero(steps < 0)
    if not 0 < n_falls < (n - 1) / 2 - 5 * np.sqrt((n + 1) / 12):
        return 1.0
    # Sorting interleaves the runs, and shortens the steps by their number.
    interleaved = np.diff(np.unique(train).astype(np.float64))
    lengths = np.abs(steps[steps != 0])
    return float(np.quantile(lengths, 0.75) / np.quantile(interleaved, 0.75))


def restart_in_trials(trains: list[np.ndarray], trials: np.ndarray) -> bool:
    """Tell whether trains seem to be timed from each of the `trials` (start, stop)."""
    trains = [train for train in trains if len(train)]
    trials = trials[np.isfinite(trials).all(axis=1)]
    if trains and len(trials) > 1:
        last = max(train.max() for train in trains)
        if last <= 2 * np.diff(trials).max() and last < np.median(trials[:, 0]):
            return True
    return any(_times_covered(train) > _MOST_MERGED for train in trains)


def doubt_restarts(
    trains: list[np.ndarray], starts: np.ndarray, stops: np.ndarray
) -> str | None:
    """Doubt trains, in their given order, that seem to be timed from each trial."""
    trains = [train for train in trains if len(train)]
    if not trains:
        return None
    first, last = min(float(t.min()) for t in trains), max(t.max() for t in trains)
    end_early = last - starts[0] < 0.6 * (stops[-1] - starts[0])
    if max(map(_times_covered, trains)) > (1.5 if end_early else _MOST_MERGED):
        return (
            "The spike times go over the same stretch again and again, as if they "
            f"restart in each trial. {ONE_CLOCK} If they are already, sort them."
        )
    if end_early and max(map(len, trains)) > max(100, _FASTEST * (last - first)):
        return (
            f"The spikes pile up from {first:g} to {last:g} and the frames go on to "
            f"{stops[-1]:g}, as if their times restart in each trial, or are not both "
            f"in seconds. {ONE_CLOCK}"
        )
    return None


def doubt_units(
    trains: list[np.ndarray],
    starts: np.ndarray,
    stops: np.ndarray,
    counts: np.ndarray,
    has_intervals: bool,
) -> str | None:
    """Doubt sorted trains and bins that do not seem to share a unit."""
    trains = [train for train in trains if len(train)]
    if not (trains and (sign := _sign(trains, starts, stops, counts, has_intervals))):
        return None
    return (
        f"{sign}: the spikes run from {min(t[0] for t in trains):g} to "
        f"{max(t[-1] for t in trains):g} and the frames from {starts[0]:g} to "
        f"{stops[-1]:g}. Are all times in seconds on one clock? Divide milliseconds by "
        "1000, and sample numbers by the sampling rate."
    )


def _sign(
    trains: list[np.ndarray],
    starts: np.ndarray,
    stops: np.ndarray,
    counts: np.ndarray,
    has_intervals: bool,
) -> str | None:
    """Return the evidence, if any, that spikes and frames are in different units.

    Unequal spans are not enough: a short stimulus may lie in a long session, and a
    neuron may be lost early. Read as seconds, the larger times must look odd too.
    """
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


def doubt_offset(
    trains: list[np.ndarray], starts: np.ndarray, stops: np.ndarray
) -> str | None:
    """Doubt sorted trains that miss one end of the bins, and run on past the other."""
    trains = [train for train in trains if len(train)]
    if sum(map(len, trains)) < _ENOUGH_SPIKES:
        return None
    first, last = min(t[0] for t in trains), max(t[-1] for t in trains)
    shifts = np.array([first - starts[0], last - stops[-1]])
    missed = np.mean((stops < first) | (starts > last))
    if missed < 0.1 or np.ptp(shifts) > np.abs(shifts).max() / 2:
        return None
    return (
        f"The spikes run from {first:g} to {last:g} and the frames from {starts[0]:g} "
        f"to {stops[-1]:g}, so {missed:.0%} of the bins are empty. If the clocks "
        "differ, subtract the offset. If those bins were not recorded, pass observed."
    )


def doubt_frames(onsets: np.ndarray, counts: np.ndarray, width: float) -> str | None:
    """Doubt a movie whose frames and neurons are both too slow to be in seconds."""
    period = np.median(np.diff(onsets))
    if period < LIKE_MILLISECONDS:
        return None
    if (observed_mean(counts, 0) / width > _FASTEST / 1000).any():
        return None
    return (
        f"A frame lasts {period:.3g} s and no neuron reaches {_FASTEST / 1000:g} "
        "spikes/s, as if spike_times and frame_times are in milliseconds. Divide both "
        "by 1000."
    )


def doubt_intervals(
    trains: list[np.ndarray],
    observed: list[np.ndarray | None],
    stops: np.ndarray,
    counts: np.ndarray,
) -> str | None:
    """Doubt the intervals in which sorted trains were observed, given their counts."""
    reach = max([abs(stops[-1]), *(train[-1] for train in trains if len(train))])
    remedy = "Is observed in seconds on the spikes' clock? Divide milliseconds by 1000."
    for train, intervals in zip(trains, observed, strict=True):
        if intervals is not None and _fit_as_milliseconds(train, intervals, reach):
            return (
                "The observed intervals far outlast the spikes and the frames, which "
                f"end at {reach:g}, and fit the spikes as milliseconds. {remedy}"
            )
    if counts.size and np.isnan(counts).all():
        return f"No bin lies within the observed intervals, so all are NaN. {remedy}"
    return None


def _fit_as_milliseconds(
    train: np.ndarray, intervals: np.ndarray, reach: float
) -> bool:
    edges = merge(intervals.astype(np.float64)).ravel()
    last_edge = edges[np.isfinite(edges)].max(initial=0)
    if len(train) < 10 or not 10 * reach < last_edge < 2000 * reach:
        return False
    is_inside = np.searchsorted(edges / 1000, train, side="right") % 2 == 1
    return bool(is_inside.mean() > 0.4)
