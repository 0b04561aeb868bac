"""From the times at which frames were shown to bins of about equal width."""

from typing import Any, NamedTuple

import numpy as np

from rofl_sk._arrays import as_array
from rofl_sk._validation import check_memory
from rofl_sk.datasets._spikes import _MOST_HELD_FRAMES, _MOST_HELD_SECONDS
from rofl_sk.datasets._trains import in_seconds

# Bins follow the frames if frames are this near to a whole number of them.
_MOST_JITTER, _MOST_MISMATCH = 0.35, 0.02  # of a bin; of the mean frame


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


def frame_ends(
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
    is_pause = intervals > max(_MOST_HELD_FRAMES * period, _MOST_HELD_SECONDS)
    is_last = np.r_[is_pause | new_trial[1:], True]
    following = np.r_[onsets[1:], np.inf]
    # A trial's last frame is as slow as the two before it.
    earlier = np.r_[0, 0, np.where(is_last[:-1], 0, intervals)]
    usual = period * np.rint(np.minimum(earlier[1:], earlier[:-1]) / period).clip(1)
    ends = np.where(is_last, np.minimum(onsets + usual, following), following)
    return ends, np.cumsum(is_last) - is_last, float(period)


def cut_into_bins(
    onsets: np.ndarray, ends: np.ndarray, trial: np.ndarray, width: float
) -> Bins:
    """Cut frames into equal parts if `width` divides them, or else trials into bins."""
    lengths = (ends - onsets) / width
    check_memory(100 * lengths.sum(), f"Bins of {width:g} s", "Raise bin_width.")
    n_parts = np.maximum(np.rint(lengths), 1).astype(np.intp)
    is_steady = np.quantile(abs(lengths - n_parts), 0.95) < _MOST_JITTER
    if is_steady and abs(lengths.sum() / n_parts.sum() - 1) < _MOST_MISMATCH:
        frame, part = _number_parts(n_parts)
        starts = onsets[frame] + part * ((ends - onsets) / n_parts)[frame]
        is_last = part + 1 == n_parts[frame]
        stops = np.where(is_last, ends[frame], np.roll(starts, -1))
        return Bins(starts, stops, trial[frame], frame, frame)

    begins = onsets[np.diff(trial, prepend=-1) > 0]
    durations = ends[np.diff(trial, append=trial[-1] + 1) > 0] - begins
    of_bin, index = _number_parts((durations / width + 1e-6).astype(np.intp))
    if not len(index):
        raise ValueError(
            f"bin_width is {width:g} s, and no trial lasts over {durations.max():g} s. "
            "Both are in seconds."
        )
    starts, stops = (begins[of_bin] + width * i for i in (index, index + 1))
    first, beyond = np.searchsorted((onsets + ends) / 2, [starts, stops])
    on_show = np.searchsorted(onsets, (starts + stops) / 2, side="right") - 1
    several = beyond - first > 1
    frames = np.where(several, [first, beyond - 1], on_show)
    return Bins(starts, stops, of_bin, *frames)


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
