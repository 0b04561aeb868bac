"""From the times at which frames were shown to bins of about equal width."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from rofl_sk._arrays import as_array
from rofl_sk._memory import check_memory
from rofl_sk._validation import check_number
from rofl_sk.datasets._spikes import MOST_HELD_FRAMES, MOST_HELD_SECONDS
from rofl_sk.datasets._trains import in_seconds

_OVERLAP = 0.05  # of a trial: onsets jitter
_MOST_JITTER = 0.35  # of a period
# A bin this near to a simple fraction of a period is that, as 10 ms is at 59.94 Hz.
_MOST_MISMATCH, _FINEST = 0.01, 10
_TIE = 1e-6  # of a period


class Bins(NamedTuple):
    """Each bin's edges and trial, and the first and last frame that it shows."""

    starts: np.ndarray
    stops: np.ndarray
    trial: np.ndarray
    first: np.ndarray
    last: np.ndarray


def check_onsets(frame_times: Any) -> np.ndarray:
    """Return (n_showings, n_frames), rising but for the NaN of frames never shown."""
    times = as_array(in_seconds(frame_times), "frame_times", missing=True)
    times = times.T if times.shape[1:] == (1,) else np.atleast_2d(times)
    shown = times[~np.isnan(times)]
    if times.ndim != 2 or not shown.size or np.isinf(shown).any():
        raise ValueError(
            "frame_times must hold seconds, in the shape (n_frames,) or (n_showings, "
            f"n_frames); got {shown.size} times in the shape {times.shape}."
        )
    if (falls := shown[1:] <= shown[:-1]).any():
        i = falls.argmax()
        raise ValueError(
            f"frame_times must rise, but {shown[i + 1]:g} follows {shown[i]:g}. Use "
            "the recording's clock, and NaN for a frame that was never shown."
        )
    return times


def bin_frames(
    onsets: np.ndarray, new_trial: np.ndarray, bin_width: Any, duration: Any
) -> tuple[Bins, float | None]:
    """Return the bins of the frames that were shown, and their width."""
    onsets = onsets.astype(np.float64)
    if bin_width is not None:
        bin_width = check_number(bin_width, "bin_width (seconds)", 0, strict=True)
    if duration is None:
        ends, trial, period = _frame_ends(onsets, new_trial)
        width = bin_width or period
        return _cut_into_bins(onsets, ends, trial, period, width), width
    duration = check_number(duration, "duration (seconds)", 0, strict=True)
    if duration > (1 + _OVERLAP) * (gap := np.diff(onsets).min(initial=np.inf)):
        raise ValueError(
            f"duration is {duration:g} s, but some trials start only {gap:g} s apart."
        )
    ends = np.minimum(onsets + duration, np.r_[onsets[1:], np.inf])
    trial = np.arange(len(onsets))
    bins = _cut_into_bins(onsets, ends, trial, duration, bin_width or duration)
    return bins, bin_width


def _frame_ends(
    onsets: np.ndarray, new_trial: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return when each frame left the screen, its trial, and the display's period.

    A frame stays until the next one, unless a pause or a new trial follows.
    """
    intervals = np.diff(onsets)
    within = intervals[~new_trial[1:]]
    if not within.size:
        raise ValueError(
            "No trial has two frames, so their length is unknown. Pass duration."
        )
    period = within[within < 1.5 * np.quantile(within, 0.25)].mean()
    is_pause = intervals > max(MOST_HELD_FRAMES * period, MOST_HELD_SECONDS)
    is_last = np.r_[is_pause | new_trial[1:], True]
    following = np.r_[onsets[1:], np.inf]
    # A trial's last frame is as slow as the two before it.
    earlier = np.r_[0, 0, np.where(is_last[:-1], 0, intervals)]
    usual = period * np.rint(np.minimum(earlier[1:], earlier[:-1]) / period).clip(1)
    ends = np.where(is_last, np.minimum(onsets + usual, following), following)
    return ends, np.cumsum(is_last) - is_last, float(period)


def _cut_into_bins(
    onsets: np.ndarray, ends: np.ndarray, trial: np.ndarray, period: float, width: float
) -> Bins:
    """Cut each trial into bins of `width`, counted in periods of the display.

    The edges then follow the onsets, and jitter never changes which frames a bin shows.
    Frames that last no whole number of periods are cut by the clock.
    """
    lengths, step = (ends - onsets) / period, width / period
    check_memory(100 * lengths.sum() / step, f"Bins of {width:g} s", "Raise bin_width.")
    whole = np.maximum(np.rint(lengths), 1)
    if np.quantile(abs(lengths - whole), 0.95) < _MOST_JITTER:
        simple = float(Fraction(step).limit_denominator(max(round(1 / step), _FINEST)))
        lengths = whole
        step = simple if abs(simple / step - 1) < _MOST_MISMATCH else step
    ticks = np.cumsum(lengths) - lengths
    of_bin, index = _number_parts(
        (np.bincount(trial, lengths) / step + _TIE).astype(int)
    )
    if not len(index):
        raise ValueError(
            f"bin_width is {width:g} s, and no trial lasts over "
            f"{np.bincount(trial, ends - onsets).max():g} s. Both are in seconds."
        )
    begins = ticks[np.diff(trial, prepend=-1) > 0][of_bin]
    edges = begins + step * np.array([index, index + 1])
    # An edge between two trials is the end of one's last frame, or the other's start.
    frames = np.searchsorted(ticks, edges + np.array([[_TIE], [-_TIE]])) - 1
    shares = (edges - ticks[frames]) / lengths[frames]
    starts, stops = onsets[frames] + shares * (ends - onsets)[frames]
    stops[:-1] = np.where(np.diff(of_bin), stops[:-1], starts[1:])
    first, beyond = np.searchsorted(ticks + lengths / 2, edges - _TIE)
    on_show = np.searchsorted(ticks, edges.mean(axis=0) + _TIE) - 1
    return Bins(
        starts,
        stops,
        of_bin,
        *np.where(beyond - first > 1, [first, beyond - 1], on_show),
    )


def _number_parts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the whole to which each part belongs, and its position there."""
    whole = np.repeat(np.arange(len(counts)), counts)
    return whole, np.arange(len(whole)) - (np.cumsum(counts) - counts)[whole]


def average_frames(values: np.ndarray, rows: np.ndarray, bins: Bins) -> np.ndarray:
    """Give each bin the mean of ``values[rows]`` over the frames that it shows."""
    n_frames = bins.last - bins.first + 1
    shape = len(n_frames), *values.shape[1:]
    check_memory(values[0].nbytes * shape[0], f"Bins {shape}", "Raise bin_width.")
    total = values[rows[bins.first]]
    if n_frames.max() == 1:
        return total
    total = total.astype(np.result_type(total, np.float32))
    for k in range(1, n_frames.max()):
        total[k < n_frames] += values[rows[bins.first[k < n_frames] + k]]
    return np.divide(total.T, n_frames, dtype=total.dtype).T
