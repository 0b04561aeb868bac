"""Repeated frames and wrong timestamps, detected from a video's motion."""

import math

import numpy as np

from rofl_sk._arrays import list_names
from rofl_sk._fields.dense import split_known
from rofl_sk._fields.window import Motion
from rofl_sk._reporting import warn
from rofl_sk._video.clock import use_frame_rate

_STRIDE = 4  # pixels between the samples of the flow
_MOVING = 0.05  # pixels a frame: less may be a codec's noise
_REPEAT = 0.15  # of the motion before: a lossy codec repeats a frame only nearly
_MOST_REPEATS = 7  # 30 Hz at 240 Hz; a longer stop is a pause
_SAME_MOTION = 0.45  # the most that the flow may change across a repeat, as a share
_UNEVEN, _GLITCH = math.log(1.1), math.log(4)  # ratios of neighbouring intervals


def _alike(a: np.ndarray, b: np.ndarray) -> bool:
    change, *lengths = map(np.linalg.norm, (a - b, a, b))
    return bool(change < _SAME_MOTION * max(lengths))


class Cadence:
    """Detects repeated frames, and uneven timestamps that the motion does not follow.

    With a `content_rate`, repeats are expected, and they keep the preceding motion.
    """

    def __init__(self, content_rate: float | None) -> None:
        self._content_rate = content_rate
        self._distances: list[float] = []
        self._intervals: list[float] = []
        self._repeats: list[int] = []
        self._moving: tuple[Motion, np.ndarray, float] | None = None
        self._n_still = 0

    def follow(self, motion: Motion, interval: float, is_lost: bool) -> Motion:
        """Record a frame's motion, and return it corrected for `content_rate`."""
        sample, _ = split_known(motion.flow[::_STRIDE, ::_STRIDE])
        shown = 1.0 if motion.visible is None else motion.visible.mean()
        distance = np.hypot(*sample).mean() / shown if shown and not is_lost else np.nan
        self._distances.append(distance)
        self._intervals.append(interval)
        share = min(1, interval * (self._content_rate or math.inf))
        if self._moving and distance < _REPEAT * self._moving[2]:
            self._n_still += 1
            if self._n_still * share < 0.999:
                motion = self._moving[0]
        else:
            if self._moving and 0 < self._n_still <= _MOST_REPEATS:
                before, row = self._moving[1], len(self._distances)
                # The motion goes on as it was, or makes up for the frames that it lost.
                if _alike(before, sample) or _alike(
                    before * (self._n_still + 1), sample
                ):
                    self._repeats += range(row - self._n_still, row)
            self._moving = (motion, sample, distance) if distance > _MOVING else None
            self._n_still = 0
        return motion._replace(flow=motion.flow * share) if share < 1 else motion

    def report(self) -> None:
        """Warn of all that `follow` found."""
        intervals, distances = np.array(self._intervals), np.array(self._distances)
        if self._repeats and self._content_rate is None:
            rate = (len(intervals) - len(self._repeats)) / intervals.sum()
            warn(
                f"{len(self._repeats)} of {len(intervals) + 1} frames "
                f"({list_names(self._repeats)}) repeat the frame before in the midst "
                "of motion, so their flow is 0 and that of the others is too fast. If "
                "slower footage was padded, pass its rate as content_rate (about "
                f"{rate:.3g} Hz). If it is meant so, pass the video's own rate."
            )
        by_clock = np.abs(np.diff(np.log(intervals)))
        by_motion = np.abs(
            np.diff(np.log(np.where(distances > _MOVING, distances, np.nan)))
        )
        uneven = (by_clock > _UNEVEN) & ~np.isnan(by_motion)
        ignored = uneven & (by_motion < by_clock / 3)
        if 2 * ignored.sum() > uneven.sum() or (by_clock[ignored] > _GLITCH).any():
            warn(
                "The timestamps are uneven, but the picture moves as far in a short "
                f"interval as in a long one, so the speed jumps at {ignored.sum()} "
                f"frames ({list_names(np.flatnonzero(ignored) + 2)}). "
                f"{use_frame_rate(intervals)}"
            )
