"""OpenCV's dense inverse search (DIS; Kroeger et al. 2016) on two pictures of bytes."""

import threading

import numpy as np

from rofl_sk._optional import import_optional

# Correlations after warping. Unrelated pictures reach 0.5, since DIS finds look-alikes.
_GOOD_MATCH, _CLEAR_GAIN, _POOR_MATCH = 0.95, 0.03, 0.6
_SMALL = 60**2  # pixels: a smaller area matches by chance, so it needs _GOOD_MATCH
_SLIGHT_MISFIT = 0.002
_STRIPES = 0.15  # a bar's mean slope along its length is below this of that across
_LARGE = 160**2  # pixels: larger pictures get fewer rounds of refinement
_DOT_BLUR = 1.0  # pixels: DIS misjudges the slow motion of dots that are sharper


def _along_stripes(picture: np.ndarray) -> np.ndarray | None:
    """Return the unit vector along stripes or bars, or None for other pictures."""
    slopes = import_optional("cv2", "video").spatialGradient(picture)
    gradients = np.array(slopes, np.float32).reshape(2, -1)
    _, axes = np.linalg.eigh(gradients @ gradients.T)
    along, across = np.abs(axes.T @ gradients).sum(axis=1)
    return None if along > _STRIPES * across else axes[:, 0]


class Search(threading.local):
    """A search on pictures of one shape. Each thread gets its own buffers."""

    def __init__(self, shape: list[int]) -> None:
        self._cv2 = cv2 = import_optional("cv2", "video")
        self._grid = np.dstack(list(np.indices(shape, np.float32))[::-1])
        self._dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._dis.setFinestScale(0)  # the pictures are shrunk already
        self._dis.setPatchStride(4)
        self._dis.setGradientDescentIterations(8)
        if shape[0] * shape[1] > _LARGE:  # the preset's five take half of the time
            self._dis.setVariationalRefinementIterations(2)

    def __call__(
        self, pair: np.ndarray, visible: np.ndarray
    ) -> tuple[np.ndarray, bool, np.ndarray | None]:
        """Return the flow, whether it fails to explain the change, and any stripes."""
        cv2 = self._cv2
        levels = np.bincount(pair[0, ::3, ::3].ravel())
        if levels.max() > levels.sum() / 2:  # a plain background
            pair = np.array([cv2.GaussianBlur(p, (0, 0), _DOT_BLUR) for p in pair])
        flow = self._dis.calc(*pair, None)
        match = self._match(pair, flow)
        if match < _GOOD_MATCH:
            # DIS searches nearby. Fast motion needs a start from the dominant shift.
            shift, _ = cv2.phaseCorrelate(*pair.astype(np.float32))
            x, y = np.rint(shift).astype(int)
            unmoved = np.roll(pair[1], (-y, -x), axis=(0, 1))
            second = self._dis.calc(pair[0], unmoved, None)
            second += (x, y)
            if (better := self._match(pair, second)) > match + _CLEAR_GAIN:
                flow, match = second, better
        is_small = visible.sum() < min(_SMALL, visible.size / 2)
        is_lost = match < (_GOOD_MATCH if is_small else _POOR_MATCH)
        if (stripes := _along_stripes(pair[0])) is not None:
            # DIS makes up motion along stripes. Bars fit clearly better with some.
            along = flow @ stripes
            across = flow - along[..., None] * stripes
            shifted = across + np.median(along[visible]) * stripes
            without, with_shift = (1 - self._match(pair, f) for f in (across, shifted))
            if without <= 2 * with_shift + _SLIGHT_MISFIT:
                return across, is_lost, stripes
        return flow, is_lost, None

    def _match(self, pair: np.ndarray, flow: np.ndarray) -> float:
        """Correlate the first frame with the second, moved back along the flow."""
        cv2, target = self._cv2, self._grid + flow
        inside = cv2.inRange(target, (0, 0), tuple(self._grid[-1, -1].tolist()))
        moved = cv2.remap(pair[1], target, None, cv2.INTER_LINEAR)
        return float(np.nan_to_num(cv2.computeECC(pair[0], moved, inside)))
