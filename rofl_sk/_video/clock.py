"""When each frame of a file is shown, from timestamps that may be wrong."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rofl_sk._reporting import warn

DEFAULT_RATE = 30.0
_COARSEST_TICK = 1 / 100  # s, GIF's: a coarser clock counts frames, and rounds nothing
_COPIED_TICK = 1 / 600  # s, QuickTime's: its rounding outlives a copy to a finer clock
_SHORTEST_FIT, _LONGEST_FIT = 3, 256  # steps
_BUNCHED_RATIO, _BUNCHED_SHARE = 5, 0.1  # of neighbouring steps; of all steps


@dataclass(frozen=True)
class Timing:
    """What a file says about time."""

    stamps: np.ndarray | None = None  # in ticks, sorted; None if it stores none
    tick: float = 1.0  # s
    rates: tuple[float, ...] = ()  # Hz, as its headers state them


def _fit(stamps: np.ndarray, unit: float, periods: list[float]) -> np.ndarray | None:
    """Return evenly spaced times that round to `stamps`, or None if there are none.

    Frames may have been dropped. `unit` is the rounding, in ticks. The stated `periods`
    are tried before a fitted one.
    """
    steps = np.diff(stamps)
    median = np.quantile(steps, 0.5, method="lower")
    usual = steps[np.abs(steps - median) <= np.ceil(unit)].mean()
    for n_frames in np.ones(len(steps)), np.rint(steps / (usual or 1)).clip(1):
        beats = np.r_[0, n_frames.cumsum()]
        for period in *periods, np.polyfit(beats, stamps - stamps[0], 1)[0]:
            misfit = stamps - period * beats
            # A fitted period tilts the line a little, which adds to the rounding.
            if period > 0 and np.ptp(misfit) < unit * (1 if period in periods else 1.2):
                return period * beats + misfit.mean()
    return None


def _steady_parts(
    stamps: np.ndarray, unit: float, periods: list[float]
) -> list[np.ndarray]:
    """Bisect the stamps until each part has a constant rate. Parts share their ends."""
    times = _fit(stamps, unit, periods) if len(stamps) <= _LONGEST_FIT else None
    if times is not None or len(stamps) <= _SHORTEST_FIT:
        return [stamps if times is None else times]
    middle = len(stamps) // 2
    halves = stamps[: middle + 1], stamps[middle:]
    return [part for half in halves for part in _steady_parts(half, unit, periods)]


def _counts_frames(steps: np.ndarray) -> bool:
    """Tell whether timestamps count frames, so that a step of 2 is a dropped frame.

    Rounding gives such steps too, but at regular intervals.
    """
    gaps = np.diff(np.flatnonzero(steps > 1))
    is_regular = len(gaps) > 1 and np.mean(np.abs(gaps - np.median(gaps)) <= 1) > 0.9
    return steps.min() == np.median(steps) == 1 and not is_regular


def remove_rounding(
    stamps: np.ndarray, tick: float, rates: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the onsets and the intervals between them, in seconds.

    QuickTime's tick of 1/600 s stores 240 Hz as steps of 2 and 3, which look like a
    speed that jumps by half. Steps that no rounding explains are kept.
    """
    steps = np.diff(stamps)
    periods = [1 / (rate * tick) for rate in rates]
    if not np.ptp(steps) or tick > _COARSEST_TICK or _counts_frames(steps):
        return stamps * tick, steps * tick
    unit = max(1, min(1.05 * _COPIED_TICK / tick, np.median(steps) * 0.55))
    parts = _steady_parts(stamps - stamps[0], unit, periods)
    times = np.concatenate([parts[0][:1], *(part[1:] for part in parts)])
    return times * tick, np.concatenate([np.diff(part) for part in parts]) * tick


def use_frame_rate(intervals: np.ndarray) -> str:
    """Return the advice, for a message, on how to override wrong timestamps."""
    about = f" (they average {1 / intervals.mean():.4g} Hz)" if intervals.any() else ""
    return (
        "If the frames are evenly spaced, pass use_timestamps=False and the true "
        f"frame_rate{about}."
    )


class Clock:
    """Gives each frame in turn its onset, and the interval before it, in seconds."""

    def __init__(self, rate: float) -> None:
        self._rate, self._index = rate, -1

    def next(self, stamp: int | None) -> tuple[float, float]:
        self._index += 1
        return self._index / self._rate, (self._index > 0) / self._rate


class _StampedClock(Clock):
    def __init__(self, path: Path, stamps: np.ndarray, timing: Timing) -> None:
        self._path, self._stamps, self._index = path, stamps, -1
        self._times, self._steps = remove_rounding(stamps, timing.tick, timing.rates)
        if not self._steps.all():
            raise self._stalled(int(self._steps.argmin()) + 1)
        jumps = np.abs(np.diff(np.log(self._steps))) > np.log(_BUNCHED_RATIO)
        if jumps.sum() > max(2, _BUNCHED_SHARE * len(jumps)):
            warn(
                f"The timestamps of {path} come in bunches, from "
                f"{1e3 * self._steps.min():.3g} to {1e3 * self._steps.max():.3g} ms "
                "apart, as when frames are stamped on arrival. Speeds and times follow "
                f"them. {use_frame_rate(self._steps)}"
            )

    def next(self, stamp: int | None) -> tuple[float, float]:
        last, index = self._index, self._index + 1
        if stamp is not None:  # the decoder may have skipped pictures
            index = max(index, int(np.searchsorted(self._stamps, stamp)))
        if index >= len(self._stamps) or stamp not in (None, self._stamps[index]):
            raise self._stalled(last + 1)
        self._index = index
        if last < 0:
            self._start = self._times[index]
            return 0.0, 0.0
        interval = self._steps[last:index].sum()
        return float(self._times[index] - self._start), float(interval)

    def _stalled(self, frame: int) -> ValueError:
        return ValueError(
            f"The timestamps of {self._path} are equal or go back at frame {frame}. "
            f"{use_frame_rate(self._steps)}"
        )


def file_clock(path: Path, timing: Timing, frame_rate: float) -> Clock:
    """Return the clock of the timestamps, of the stated rate or of `frame_rate`."""
    if timing.stamps is not None:
        return _StampedClock(path, timing.stamps, timing)
    is_given = frame_rate != DEFAULT_RATE
    if not timing.rates:
        if not is_given:
            warn(
                f"{path} has no timestamps and states no rate, so it is read at "
                f"frame_rate={frame_rate:g}. Pass the true frame_rate, or "
                "use_timestamps=False if that is it."
            )
        return Clock(frame_rate)
    if is_given and not np.isclose(frame_rate, timing.rates[0], rtol=2e-3):
        warn(
            f"{path} has no timestamps, and is read at the {timing.rates[0]:g} Hz that "
            f"it states. Pass use_timestamps=False to use frame_rate={frame_rate:g}."
        )
    return Clock(timing.rates[0])
