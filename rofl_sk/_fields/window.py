"""A window of cells on the retina, and the flow that a screen gives each cell.

Positions are (x, y) in degrees with y up: on the screen from the frame's centre, and
on the retina from the fovea. Arrays of them have shape (n_showings, 2, rows, columns).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from rofl_sk._fields.dense import fill_unknown, split_known
from rofl_sk._fields.geometry import eye_rotations
from rofl_sk._fields.layout import check_grid, check_origin
from rofl_sk._validation import check_number, check_option

_SLIVER = 1e-6  # of a cell's width: a smaller overlap is rounding
_ROUNDING = 1e-13  # of a running sum: a smaller difference is none


class Motion(NamedTuple):
    """The dense flow from one frame to the next."""

    flow: np.ndarray  # (height, width, 2), in pixels along the columns and the rows
    y: np.ndarray  # the borders of its rows on the screen
    x: np.ndarray  # and of its columns
    visible: np.ndarray | None = None  # where motion would show; None is everywhere
    stripes: np.ndarray | None = None  # a unit vector (x, y) along which none would


def pixels_within(edges: np.ndarray, middle: float, reach: float, least: int) -> slice:
    """Return the pixels whose centres are within `reach`, or the `least` nearest."""
    distances = np.abs((edges[:-1] + edges[1:]) / 2 - middle)
    count = max(least, int((distances <= reach).sum()))
    nearest = np.argsort(distances, kind="stable")[:count]
    return slice(int(nearest.min()), int(nearest.max()) + 1)


def _rotate(points: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Turn the directions (tan x, tan y, 1) by one rotation for each showing."""
    x, y = np.radians(points).swapaxes(0, 1)
    rays = [np.sin(x) * np.cos(y), np.cos(x) * np.sin(y), np.cos(x) * np.cos(y)]
    turned = np.einsum("nij,jn...->ni...", rotations, rays)
    return np.degrees(np.arctan2(turned[:, :2], turned[:, 2:]))


def _integrate_grid(
    maps: np.ndarray, y: np.ndarray, x: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Do what `_integrate` does, but faster, for one showing's rows and columns."""
    rows = np.diff(np.clip(y, low[0, 1, :, :1], high[0, 1, :, :1]))
    columns = np.diff(np.clip(x, low[0, 0, :1].T, high[0, 0, :1].T))
    return (np.abs(rows) @ maps @ columns.T)[:, None]


def _integrate(
    maps: np.ndarray, y: np.ndarray, x: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Integrate maps (n, height, width) over the boxes from `low` to `high`.

    One table of running sums serves every box, so more showings cost little.
    """
    if y[0] > y[-1]:
        maps, y = maps[:, ::-1], y[::-1]
    tables = np.zeros((len(maps), len(y), len(x)))
    np.multiply(maps, np.outer(np.diff(y), np.diff(x)), out=tables[:, 1:, 1:])
    np.cumsum(np.cumsum(tables, axis=2, out=tables), axis=1, out=tables)
    columns, rows = (
        np.interp([low[:, axis], high[:, axis]], edges, np.arange(len(edges)))
        for axis, edges in enumerate([x, y])
    )
    corners = np.broadcast_arrays(rows[:, None], columns)
    at = np.array([map_coordinates(table, corners, order=1) for table in tables])
    sums = at[:, 1, 1] - at[:, 1, 0] - at[:, 0, 1] + at[:, 0, 0]
    return np.where(np.abs(sums) > _ROUNDING * np.abs(at).max(axis=(1, 2)), sums, 0)


@dataclass(frozen=True)
class Window:
    """A grid of square cells on the retina, and the screen that it looks at.

    A gaze has shape (n_showings, 2). None is an eye that stays on the frame's centre.
    """

    shape: tuple[int, int]
    fov: float
    origin: tuple[float, float]
    pixels_per_degree: float
    projection: str

    @property
    def spacing(self) -> float:
        """The width of a cell, in degrees."""
        return 2 * self.fov / (self.shape[1] - 1)

    def pixel_edges(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the borders of a frame's rows, from the top, and of its columns."""
        y, x = ((np.arange(n + 1) - n / 2) / self.pixels_per_degree for n in shape[:2])
        if self.projection == "tangent":
            y, x = (np.degrees(np.arctan(np.radians(edges))) for edges in (y, x))
        return -y, x

    def extent(self, gaze: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest (x, y) on the screen that a cell covers."""
        low, high = self._cells(gaze)
        return low.min(axis=(0, 2, 3)), high.max(axis=(0, 2, 3))

    def on_frame(self, shape: tuple[int, ...], gaze: np.ndarray | None) -> np.ndarray:
        """Return which cells (n_showings, rows, columns) see a frame of this shape."""
        y, x = self.pixel_edges(shape)
        corner = np.array([x[-1], y[0]])[:, None, None]
        low, high = (np.clip(side, -corner, corner) for side in self._cells(gaze))
        return (high - low > _SLIVER * self.spacing).all(axis=1)

    def average(
        self, motion: Motion, before: np.ndarray | None, after: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's mean motion while the gaze goes from `before` to `after`.

        It is in radians. Also returns which cells hold a known pixel. The other cells
        take the motion of the nearest cell that does.
        """
        (u, v), known = split_known(motion.flow)
        visible = known if motion.visible is None else known & motion.visible
        degrees = u * np.diff(motion.x), v * np.diff(motion.y)[:, None]
        maps, (low, high) = np.stack([known, visible, *degrees]), self._cells(before)
        integrate = _integrate_grid if before is None else _integrate
        sums = integrate(maps, motion.y, motion.x, low, high).swapaxes(0, 1)
        filled = sums[:, 0] > (_SLIVER * self.spacing) ** 2
        means = sums[:, 1:] / np.where(filled[:, None], sums[:, :1], np.inf)
        means = np.array(list(map(fill_unknown, means, filled)))
        share, shift = means[:, :1], means[:, 1:]
        if before is None or after is None:
            return np.radians(shift), filled
        start = self._to_screen(self._centers(), before)
        unmoved = self._to_retina(start, after)
        by_screen = self._to_retina(start + shift, after) - unmoved
        by_eye = unmoved - self._to_retina(start, before)
        if motion.stripes is not None:
            along = motion.stripes[:, None, None]
            by_eye -= along * (along * by_eye).sum(axis=1, keepdims=True)
        return np.radians(by_screen + share * by_eye), filled

    def _centers(self) -> np.ndarray:
        y, x = ((np.arange(n) - (n - 1) / 2) * self.spacing for n in self.shape)
        return np.array([np.meshgrid(x + self.origin[0], y + self.origin[1])])

    def _cells(self, gaze: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners of the upright box that stands for each cell on screen."""
        centers, steps = self._centers(), np.eye(2)[..., None, None] * self.spacing / 2

        def side(sign: int, axis: int) -> np.ndarray:
            return self._to_screen(centers + sign * steps[axis], gaze)[:, axis]

        low, high = (np.stack([side(s, 0), side(s, 1)], axis=1) for s in (-1, 1))
        return low, np.maximum(low, high)

    def _to_screen(self, points: np.ndarray, gaze: np.ndarray | None) -> np.ndarray:
        if gaze is None:
            return points
        if self.projection == "linear":
            return points + gaze[:, :, None, None]
        return _rotate(points, eye_rotations(np.tan(np.radians(gaze))))

    def _to_retina(self, points: np.ndarray, gaze: np.ndarray) -> np.ndarray:
        if self.projection == "linear":
            return points - gaze[:, :, None, None]
        return _rotate(points, eye_rotations(np.tan(np.radians(gaze))).mT)


def make_window(
    size: Any, fov: float, origin: Any, pixels_per_degree: float, projection: str
) -> Window:
    """Check a user's description of a window."""
    shape = check_grid(size, fov, 2)
    check_number(pixels_per_degree, "pixels_per_degree", 0, strict=True)
    check_option(projection, "projection", ["linear", "tangent"])
    return Window(shape, fov, check_origin(origin), pixels_per_degree, projection)
