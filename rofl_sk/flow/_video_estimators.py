"""Estimators of the dense flow between two frames."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rofl_sk._optional import import_optional
from rofl_sk.flow._frames import check_frame
from rofl_sk.flow._gaze import Showings
from rofl_sk.flow._retina import Motion, Window, pixels_within
from rofl_sk.flow._video_frames import MIN_SIDE, to_grey

_MARGIN = 0.25  # of fov: kept around the window, so that what leaves it is followed
_WORKING_SIDE = 256  # pixels: a smaller crop loses fast motion, and a larger is slow
_MAX_THREADS = 4  # more would wait for the decoder
_PIXELS_PER_CELL = 12  # fine grids shrink no further than this
# Correlations after warping. Unrelated pictures reach 0.5, since DIS finds look-alikes.
_GOOD_MATCH, _CLEAR_GAIN, _POOR_MATCH = 0.95, 0.03, 0.6
_SLIGHT_MISFIT = 0.002
_SHADING_SIDE = 25  # pixels: detail is what a mean over this many leaves out
_DETAIL_SIDE = 37  # pixels: flow is kept within a box of this side around any detail
_CODEC_NOISE = 3  # grey levels
_ROUNDING = 2e-6  # of the brightness: what shrinking leaves on a blank screen
_STRIPES = 0.15  # a grating's mean slope along its stripes is below this of that across


def _along_stripes(picture: np.ndarray) -> np.ndarray | None:
    """Return the unit vector along a grating's stripes, or None for other pictures."""
    down, right = np.gradient(picture.astype(np.float32))
    gradients = np.stack([right.ravel(), down.ravel()])
    _, axes = np.linalg.eigh(gradients @ gradients.T)
    along, across = np.abs(axes.T @ gradients).sum(axis=1)
    return None if along > _STRIPES * across else axes[:, 0]


class DIS:
    """OpenCV's dense inverse search (Kroeger et al. 2016), wherever a window goes.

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
        self._crop = crop(*showings.extent())
        sides = [part.stop - part.start for part in self._crop]
        self._shape = [max(MIN_SIDE, round(zoom * side)) for side in sides]
        self._grid = np.dstack(list(np.indices(self._shape, np.float32))[::-1])
        self._y, self._x = (
            np.interp(np.linspace(part.start, part.stop, n + 1), np.arange(len(e)), e)
            for part, n, e in zip(self._crop, self._shape, edges, strict=True)
        )

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        """Return the grey crop at the working size."""
        grey = to_grey(pixels[self._crop])
        area = self._cv2.INTER_AREA
        return self._cv2.resize(grey, self._shape[::-1], interpolation=area)

    def estimate(
        self, previous: np.ndarray, current: np.ndarray
    ) -> tuple[Motion, bool]:
        """Return the flow, and whether it fails to explain the change of frame."""
        # DIS takes bytes. Stretching each pair to fill them suits frames in any unit.
        pair = np.stack([previous, current])
        if np.ptp(pair) < _ROUNDING * np.abs(pair).max():
            pair[:] = 0
        pair = np.rint((pair - pair.min()) / (np.ptp(pair) or 1) * 255).astype(np.uint8)
        visible = self._has_texture(pair[0]) & self._has_texture(pair[1])
        if not visible.any():
            return Motion(np.zeros_like(self._grid), self._y, self._x, visible), False
        flow = self._search(*pair)
        match = self._match(pair, flow)
        if match < _GOOD_MATCH:
            # DIS searches nearby. Fast motion needs a start from the dominant shift.
            shift, _ = self._cv2.phaseCorrelate(*pair.astype(np.float32))
            x, y = np.rint(shift).astype(int)
            unmoved = np.roll(pair[1], (-y, -x), axis=(0, 1))
            second = self._search(pair[0], unmoved) + np.array([x, y], np.float32)
            if (better := self._match(pair, second)) > match + _CLEAR_GAIN:
                flow, match = second, better
        if (stripes := _along_stripes(pair[0])) is not None:
            flow, stripes = self._across(stripes, pair, flow, visible)
        motion = Motion(visible[..., None] * flow, self._y, self._x, visible, stripes)
        return motion, match < _POOR_MATCH

    def _across(
        self, stripes: np.ndarray, pair: np.ndarray, flow: np.ndarray, seen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Drop the flow along stripes, which DIS makes up, unless their ends show it.

        Bars fit clearly better with one shift along them. A grating does not, and its
        stripes are returned too, with y up.
        """
        along = flow @ stripes
        across = flow - along[..., None] * stripes
        shifted = across + np.median(along[seen]) * stripes
        without, with_shift = (1 - self._match(pair, f) for f in (across, shifted))
        if without > 2 * with_shift + _SLIGHT_MISFIT:
            return flow, None
        return across, stripes * [1, -1]

    def _search(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        cv2 = self._cv2  # its searches hold buffers, so threads cannot share one
        search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        search.setFinestScale(0)  # `prepare` does the shrinking
        search.setPatchStride(4)
        search.setGradientDescentIterations(8)
        return search.calc(first, second, None)

    def _has_texture(self, picture: np.ndarray) -> np.ndarray:
        """Return where there is detail. DIS makes up motion on a blank or a sky."""
        cv2, near = self._cv2, np.ones((_SHADING_SIDE, _SHADING_SIDE), np.uint8)
        detail = cv2.absdiff(picture, cv2.blur(picture, near.shape)) > _CODEC_NOISE
        # A very coarse grating is as smooth as a sky, but steeper.
        steep = cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, near) > _SHADING_SIDE
        box = np.ones((_DETAIL_SIDE, _DETAIL_SIDE), np.uint8)
        return cv2.dilate((detail | steep).astype(np.uint8), box) > 0

    def _match(self, pair: np.ndarray, flow: np.ndarray) -> float:
        """Correlate the first frame with the second, moved back along the flow."""
        target = self._grid + flow
        inside = (target >= 0) & (target <= self._grid[-1, -1])
        mask = (inside[..., 0] & inside[..., 1]).astype(np.uint8)
        moved = self._cv2.remap(pair[1], target, None, self._cv2.INTER_LINEAR)
        return float(np.nan_to_num(self._cv2.computeECC(pair[0], moved, mask)))


class UserEstimator:
    """A function of two whole frames, behind the same methods as `DIS`."""

    n_threads = 1  # it may hold state, or a GPU

    def __init__(
        self, function: Callable[..., Any], window: Window, shape: tuple[int, ...]
    ) -> None:
        self._function = function
        self._y, self._x = window.pixel_edges(shape)

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.copy()  # contiguous, and safe from a source that reuses a buffer

    def estimate(
        self, previous: np.ndarray, current: np.ndarray
    ) -> tuple[Motion, bool]:
        flow = self._function(previous, current.copy())  # `current` is used again
        flow = check_frame(flow, "the estimator's flow")
        if flow.shape[:2] != current.shape[:2]:
            raise ValueError(
                f"The estimator must return flow of shape {(*current.shape[:2], 2)}, "
                f"in the frames' own pixels; got {flow.shape}."
            )
        return Motion(flow, self._y, self._x), False
