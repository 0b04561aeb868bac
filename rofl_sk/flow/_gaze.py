"""The retinal flow of a movie under eye movements, for each presentation of it."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from rofl_sk._arrays import as_array, list_names
from rofl_sk._fields.window import Motion, Window
from rofl_sk._memory import allocate
from rofl_sk._reporting import warn
from rofl_sk._tables import column_labels

_FASTEST_EYE = 1500  # deg/s: a monkey's saccades peak at about 1000
_CHUNK_CELLS = 2**16


def _x_first(gaze: Any) -> Any:
    """Reorder each table whose labels end in y and then x, as ``eye_y``, ``eye_x``."""
    if isinstance(gaze, list | tuple):
        return [_x_first(item) for item in gaze]
    labels = column_labels(gaze)
    if labels is not None and [str(name)[-1:].lower() for name in labels] == ["y", "x"]:
        return as_array(gaze, "gaze", missing=True)[:, ::-1]
    return gaze


def check_gaze(gaze: Any) -> np.ndarray | None:
    """Return the gaze as (n_showings, n_frames, 2), with NaN where it is unknown."""
    if gaze is None:
        return None
    if isinstance(gaze, list | tuple) and len({np.shape(g) for g in gaze}) > 1:
        raise ValueError(
            "Each showing's gaze must have shape (n_frames, 2), for one movie; got "
            f"{list_names(dict.fromkeys(map(np.shape, gaze)))}. Pad a showing that "
            "ended early with NaN."
        )
    values = as_array(_x_first(gaze), "gaze", np.float64, missing=True)
    if values.ndim not in (2, 3) or values.shape[-1] != 2 or not values.size:
        raise ValueError(
            "gaze must have shape (n_frames, 2) or (n_showings, n_frames, 2), with x "
            f"and y last; got {values.shape}."
        )
    if (np.abs(values) >= 90).any():
        raise ValueError(
            "gaze must be in degrees right of and above the frame's centre, and under "
            f"90; got {np.nanmax(np.abs(values)):g}. Convert it if it is in pixels, "
            "and put NaN for an eye tracker's code of a lost sample."
        )
    is_lost = np.isnan(values).any(axis=-1, keepdims=True)
    if is_lost.all():
        raise ValueError("gaze is NaN in every frame. Leave it out for a still eye.")
    return np.where(is_lost, np.nan, values).reshape(-1, *values.shape[-2:])


def wrong_length(n_samples: int, n_frames: object) -> ValueError:
    """Return the error for a gaze that does not match the movie."""
    return ValueError(
        f"gaze has {n_samples} samples, and X has {n_frames} frames. Give the gaze at "
        "the onset of each frame, as np.interp(onsets, tracker_times, x) does for x."
    )


class Showings:
    """The retinal flow in a window, for each presentation of a movie and its gaze.

    Step t is the motion that starts at the gaze's sample t, and ends at the next.
    """

    def __init__(self, window: Window, gaze: np.ndarray | None) -> None:
        self.window, self.gaze = window, gaze
        n_showings, n_samples = (1, 0) if gaze is None else gaze.shape[:2]
        self._lost, self._outside, self._too_fast, self._inside = np.zeros(
            (4, n_showings, n_samples), bool
        )
        self._frame_shape: tuple[int, ...] = ()

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest (x, y) that the window ever covers."""
        if self.gaze is None:
            return self.window.extent(None)
        known = self.gaze[~np.isnan(self.gaze[..., 0])]
        size = max(1, _CHUNK_CELLS // int(np.prod(self.window.shape)))
        parts = [self.window.extent(known[p]) for p in gen_batches(len(known), size)]
        return np.min(parts, axis=(0, 1)), np.max(parts, axis=(0, 1))

    def show(self, frame_shape: tuple[int, ...]) -> None:
        """Record the frames' shape and, with no gaze, check that the window fits."""
        if frame_shape[:2] == self._frame_shape:
            return
        self._frame_shape = frame_shape[:2]
        self._seen = seen = self.window.on_frame(frame_shape, None)
        if self.gaze is None and not seen.all():
            cells = f"{(~seen).sum()} of the window's {seen.size} cells lie"
            self._say_outside(cells, seen.any())

    def step(
        self, t: int, motion: Motion, interval: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each showing's field in rad/s, and which cells hold a known pixel."""
        before = after = None
        seen = self._seen
        if self.gaze is not None:
            pair = self.gaze[:, t : t + 2].swapaxes(0, 1)
            lost = self._lost[:, t] = np.isnan(pair).any(axis=(0, 2))
            before, after = np.where(lost[:, None], 0, pair)
            seen = self.window.on_frame(self._frame_shape, before)
            self._outside[:, t] = ~lost & ~seen.all(axis=(1, 2))
            seen &= ~lost[:, None, None]
            self._inside[:, t] = seen.any(axis=(1, 2))
            speed = np.hypot(*(after - before).T) / interval
            self._too_fast[:, t] = speed > _FASTEST_EYE
        fields, known = self.window.average(motion, before, after)
        if (seen.any(axis=(1, 2)) & ~known.any(axis=(1, 2))).any():
            raise ValueError(
                f"The flow from frame {t} has no known pixel inside the window."
            )
        return fields * seen[:, None] / interval, known & seen

    def rows(self, steps: Iterable[np.ndarray], first_step: int = 0) -> np.ndarray:
        """Stack an array (n_showings, ...) for each frame, showing after showing.

        `first_step` is the row of a showing in which step 0 lands.
        """
        steps = iter(steps)
        first = next(steps)
        dtype = np.float32 if first.dtype.kind == "f" else first.dtype
        rest = chain([first], steps)
        if self.gaze is None:
            row = np.dtype((dtype, (first.size,)))
            return np.fromiter((values.ravel() for values in rest), row)
        shape = (len(first), self.gaze.shape[1] - 1 + first_step, first[0].size)
        rows = allocate(shape, dtype, "Transform fewer showings at a time.")
        for i, values in enumerate(rest):
            rows[:, i] = values.reshape(len(values), -1)
        self._report(i + 1, first_step)
        return rows[:, : i + 1].reshape(-1, shape[2])

    def _say_outside(self, cells: str, is_partly_inside: bool | np.bool_) -> None:
        window = self.window
        y, x = window.pixel_edges(self._frame_shape)
        message = (
            f"{cells} outside the frame, which spans {np.ptp(x):.3g} × {np.ptp(y):.3g} "
            f"degrees at pixels_per_degree={window.pixels_per_degree:g}. Check that, "
            f"fov={window.fov:g} (the half-width) and origin={window.origin}."
        )
        if self.gaze is not None:
            message += " gaze must be in degrees from the frame's centre, with y up."
        if not is_partly_inside:
            raise ValueError(message)
        warn(f"{message} Their flow is 0.")

    def _report(self, n_rows: int, first_step: int) -> None:
        def listed(flags: np.ndarray) -> str:
            showing, t = np.nonzero(flags)
            rows = list_names(showing * n_rows + t + first_step)
            return f"{len(t)} of {len(flags) * n_rows} rows ({rows})"

        if self._outside.any():
            cells = f"In {listed(self._outside)}, cells of the window lie"
            self._say_outside(cells, self._inside.any())
        if self._lost.any():
            warn(
                f"gaze is NaN at the start or the end of {listed(self._lost)}, so "
                "their flow is 0. Set the responses that follow them to NaN."
            )
        if self._too_fast.any():
            warn(
                f"gaze moves at over {_FASTEST_EYE} deg/s, faster than any saccade, in "
                f"{listed(self._too_fast)}. It must be in degrees, with NaN in blinks."
            )
