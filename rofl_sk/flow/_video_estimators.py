"""Estimators of the dense flow between two frames."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rofl_sk._fields.dense import check_frame
from rofl_sk._fields.window import Motion, Window, pixels_within
from rofl_sk._optional import import_optional
from rofl_sk._video.frames import MIN_SIDE, to_grey
from rofl_sk.flow._gaze import Showings
from rofl_sk.flow._video_contrast import to_bytes
from rofl_sk.flow._video_masks import (
    has_slope,
    keeps_its_envelope,
    near_detail,
    outline,
    widen,
    without_rim,
)
from rofl_sk.flow._video_periodic import (
    Fit,
    find_wavelength,
    is_too_fine,
    slowest_flow,
    under_envelopes,
)
from rofl_sk.flow._video_search import Search

_MARGIN = 0.25  # of fov: kept around the window, so that what leaves it is followed
_WORKING_SIDE = 256  # pixels: a smaller crop loses fast motion, and a larger is slow
_ANTI_ALIAS = 0.4  # pixels: without this blur, small dots move in jumps once shrunk
_MAX_THREADS = 4  # more would wait for the decoder
_PIXELS_PER_CELL = 12  # fine grids shrink no further than this
_LINE_STEP = 16  # pixels
_ANY_MOTION, _CLEAR_MOTION, _SLOW = 0.02, 0.25, 0.6  # pixels
_DOT_SIDE = 17  # pixels: a search's flow is kept half this far past the last detail
_DOT_WINDOW = 12  # pixels over which slow dots are pooled
_LEAST_AREA = 24**2  # pixels: a smaller stimulus is mostly rim
_FAINT_CHANGE = 0.2  # grey levels, on average: a fixation point changes less
# An outline's overlap between frames. An aperture stays, and an object may not.
_SAME_OUTLINE, _STILL_OUTLINE = 0.75, 0.98
_AT_RIM = 0.7  # of the change: more there is an edge that only grazes an aperture
_POOR_FIT = 0.05  # of a periodic picture's variance
_STRONG = 32  # grey levels from the median
_NOISY = 0.2  # a standard error, over the speed

UNEXPLAINED = (
    "it does not turn the frame before into that frame. Causes are a cut, flicker, "
    "noise or very fast motion. Leave those rows out, or pass another estimator"
)
TOO_SMALL = (
    "the stimulus is too small: under 27 pixels wide once the frames are shrunk, or "
    "under one cycle. Lower fov, or pass its true motion to UniformMotion"
)
TOO_FINE = (
    "the pattern is too fine for the size to which frames are shrunk. Lower fov or "
    "raise size, until a cycle spans a quarter of a cell"
)


class Shrunk(NamedTuple):
    """The grey crop of a frame at the working size."""

    pixels: np.ndarray
    lines: tuple[np.ndarray, ...]  # some rows and some columns, before shrinking


def _shows_little(
    pair: np.ndarray, stimulus: np.ndarray, inside: np.ndarray, is_still: bool
) -> bool:
    """Tell whether a changing stimulus is too small, or changes only at its rim."""
    area = stimulus.sum()
    if area > stimulus.size / 2:
        return False
    change = np.ptp(pair, axis=0)
    total = change[stimulus].sum()
    is_grazed = is_still and total - change[inside].sum() > _AT_RIM * total
    return total > _FAINT_CHANGE * area and (area < _LEAST_AREA or is_grazed)


def _are_slow_dots(pair: np.ndarray, flow: np.ndarray, inside: np.ndarray) -> bool:
    """Tell whether a static background or aperture edge would bias DIS towards 0."""
    if has_slope(pair[0]).mean() > 0.5 or not inside.any():
        return False
    return _ANY_MOTION < np.quantile(np.hypot(*flow[inside].T), 0.95) < _SLOW


def _is_poor(fit: Fit, inside: np.ndarray) -> bool:
    """Tell whether a periodic fit fails, or its speed is too uncertain."""
    flow = fit.flow.reshape(-1, 2)[np.flatnonzero(inside)[::7]]
    drift, speed = np.hypot(*flow.mean(axis=0)), np.hypot(*flow.T).mean()
    is_noisy = fit.noise > _NOISY * speed and drift > max(_ANY_MOTION, speed / 2)
    return bool(fit.misfit > _POOR_FIT or is_noisy)


class DefaultEstimator:
    """Dense inverse search, or the method of Lucas and Kanade for periodic patterns.

    It works on a downsampled crop that holds the window wherever the gaze takes it.
    `n_threads` pairs of frames may be estimated at once.
    """

    def __init__(self, showings: Showings, shape: tuple[int, ...]) -> None:
        self._cv2 = import_optional("cv2", "video")
        self.n_threads = min(self._cv2.getNumThreads(), _MAX_THREADS)
        window = showings.window
        edges, margin = window.pixel_edges(shape), _MARGIN * window.fov

        def crop(low: np.ndarray, high: np.ndarray) -> tuple[slice, ...]:
            middles, reaches = (high + low)[::-1] / 2, (high - low)[::-1] / 2 + margin
            return tuple(
                map(pixels_within, edges, middles, reaches, 2 * [_WORKING_SIDE])
            )

        # The gaze widens the crop, and leaves its resolution as for a still eye.
        n_cells = max(window.shape) + 2 * margin / window.spacing
        limit = max(_WORKING_SIDE, _PIXELS_PER_CELL * n_cells)
        zoom = min(1, limit / max(p.stop - p.start for p in crop(*window.extent(None))))
        self._zoom = zoom
        low, high = showings.extent()
        self._crop = crop(low, high)
        sides = [part.stop - part.start for part in self._crop]
        self._shape = [max(MIN_SIDE, round(zoom * side)) for side in sides]
        self._search = Search(self._shape)
        self._y, self._x = (
            np.interp(np.linspace(part.start, part.stop, n + 1), np.arange(len(e)), e)
            for part, n, e in zip(self._crop, self._shape, edges, strict=True)
        )
        x, y = ((edges[:-1] + edges[1:]) / 2 for edges in (self._x, self._y))
        self._in_window = np.outer(
            y == y.clip(low[1], high[1]), x == x.clip(low[0], high[0])
        )

    def prepare(self, pixels: np.ndarray) -> Shrunk:
        cv2, grey = self._cv2, to_grey(pixels[self._crop])
        blur = _ANTI_ALIAS * math.sqrt(1 / self._zoom**2 - 1)
        smooth = cv2.GaussianBlur(grey, (0, 0), blur) if blur else grey
        small = cv2.resize(smooth, self._shape[::-1], interpolation=cv2.INTER_AREA)
        return Shrunk(small, (grey[::_LINE_STEP].copy(), grey.T[::_LINE_STEP].copy()))

    def estimate(self, previous: Shrunk, current: Shrunk) -> tuple[Motion, str | None]:
        """Return the flow, and why it is unreliable if it is."""
        pair, *others = to_bytes(previous.pixels, current.pixels)
        motion, fault = self._estimate(pair)
        # What was clipped may be all that moves, or a small grating amid noise.
        if others and (fault or self._is_drifting(others[0])):
            second, second_fault = self._estimate(others[0])
            moves = np.abs(second.flow).max() > _CLEAR_MOTION
            if moves and second_fault != UNEXPLAINED:
                motion, fault = second, second_fault
        if any(map(is_too_fine, previous.lines, current.lines, 2 * [self._zoom])):
            fault = TOO_FINE
        return motion, fault

    def _is_drifting(self, pair: np.ndarray) -> bool:
        """Tell a drifting grating from a stuck line of pixels, which never changes."""
        extreme = np.abs(pair[0] - np.median(pair[0])) > _STRONG
        changes = (pair[0] != pair[1])[extreme].sum() > extreme.sum() / 4
        return bool(changes and find_wavelength(pair[0], self._in_window))

    def _estimate(self, pair: np.ndarray) -> tuple[Motion, str | None]:
        """Choose the method for a pair of uint8 pictures, and run it."""
        visible = near_detail(pair[0]) & near_detail(pair[1])
        first, second = map(outline, pair)
        stimulus = first | second
        overlap = (first & second).sum() / max(1, stimulus.sum())
        inside = visible & without_rim(stimulus)
        is_in_place = overlap > _SAME_OUTLINE or keeps_its_envelope(pair)
        wavelength = find_wavelength(pair[0], inside) if is_in_place else None
        is_small = _shows_little(pair, stimulus, inside, overlap > _STILL_OUTLINE)
        if wavelength:
            visible &= stimulus
            fit = slowest_flow(pair, inside, wavelength)
            is_lost = _is_poor(fit, inside)
            # A photodiode's patch may flicker in the margin.
            if is_lost and (seen := inside & self._in_window).any():
                fit = slowest_flow(pair, seen, wavelength)
                is_lost = _is_poor(fit, seen)
            flow, stripes = fit.flow, fit.stripes
            if stripes is None:
                flow = under_envelopes(pair, inside, flow, wavelength)
            if (area := inside.sum() / wavelength**2) < (3 if stripes is None else 2):
                # So few cycles give a speed only if they move clearly. With under
                # two, the pattern must also be a single sinusoid.
                is_smooth = has_slope(pair[0])[inside].mean() > 0.5
                is_sine = is_smooth and stripes is not None
                enough = _CLEAR_MOTION if is_sine or area > 2 else math.inf
                is_small |= bool(_ANY_MOTION < np.abs(flow).max() < enough)
        else:
            visible &= widen(stimulus, _DOT_SIDE)
            flow, is_lost, stripes = np.zeros((*self._shape, 2)), False, None
            if visible.any():
                flow, is_lost, stripes = self._search(pair, visible)
                if stripes is None and _are_slow_dots(pair, flow, inside):
                    fit = slowest_flow(pair, inside, _DOT_WINDOW)
                    flow = fit.flow if fit.misfit < _POOR_FIT else flow
        upward = None if stripes is None else stripes * [1, -1]
        motion = Motion(visible[..., None] * flow, self._y, self._x, visible, upward)
        return motion, TOO_SMALL if is_small else UNEXPLAINED if is_lost else None


class UserEstimator:
    """A function of two whole frames, behind the same methods as the default."""

    n_threads = 1  # it may hold state, or a GPU

    def __init__(
        self,
        function: Callable[..., Any],
        window: Window,
        shape: tuple[int, ...],
        wants_bytes: bool,
    ) -> None:
        self._function, self._wants_bytes = function, wants_bytes
        self._y, self._x = window.pixel_edges(shape)

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        if self._wants_bytes and pixels.ndim == 2:
            return np.dstack([pixels] * 3)
        return pixels.copy()  # contiguous, and safe from a source that reuses a buffer

    def estimate(
        self, previous: np.ndarray, current: np.ndarray
    ) -> tuple[Motion, str | None]:
        if self._wants_bytes and current.dtype != np.uint8:
            previous, current = to_bytes(previous, current)[0]
        flow = self._function(previous, current.copy())  # `current` is used again
        flow = check_frame(flow, "the estimator's flow")
        if flow.shape[:2] != current.shape[:2]:
            raise ValueError(
                f"The estimator must return flow of shape {(*current.shape[:2], 2)}, "
                f"in the frames' own pixels; got {flow.shape}."
            )
        return Motion(flow, self._y, self._x), None
