"""Dense flow in pixels per frame, resampled on a window in degrees and seconds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from rofl_sk._angles import check_fov
from rofl_sk._arrays import pixel_names
from rofl_sk._reporting import warn
from rofl_sk._validation import PlainParamsMixin, check_number, check_option
from rofl_sk.flow._fields import MAX_SIZE
from rofl_sk.flow._frames import fill_unknown, iter_frames, split_known

_SLIVER = 1e-6  # of a cell: a smaller overlap is rounding


def check_origin(origin: Any) -> tuple[float, float]:
    """Return a position as (x, y) in degrees."""
    if np.shape(origin) != (2,):
        raise ValueError(f"origin must be (x, y) in degrees; got {origin!r}.")
    x, y = (check_number(value, "Each part of origin", -180, 180) for value in origin)
    return x, y


def pixels_within(edges: np.ndarray, reach: float, at_least: int) -> slice:
    """Return the pixels whose centres lie within `reach` of 0, or the nearest few."""
    distances = np.abs(edges[:-1] + edges[1:]) / 2
    count = max(at_least, int((distances <= reach).sum()))
    nearest = np.argsort(distances, kind="stable")[:count]
    return slice(int(nearest.min()), int(nearest.max()) + 1)


@dataclass(frozen=True)
class Window:
    """A square grid of cells in the visual field, and the screen that it looks at."""

    size: int
    fov: float
    origin: tuple[float, float]
    pixels_per_degree: float
    projection: str

    @property
    def spacing(self) -> float:
        """The width of a cell, in degrees."""
        return 2 * self.fov / (self.size - 1)

    def pixel_edges(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the borders of a frame's rows and columns, in degrees from `origin`.

        The first run downward from the top, and the second rightward.
        """
        y, x = ((np.arange(n + 1) - n / 2) / self.pixels_per_degree for n in shape[:2])
        if self.projection == "tangent":
            y, x = (np.degrees(np.arctan(np.radians(edges))) for edges in (y, x))
        return -y - self.origin[1], x - self.origin[0]

    def overlaps(self, edges: np.ndarray) -> np.ndarray:
        """Return the share (size, n) of each cell's width that each pixel covers."""
        borders = np.arange(self.size + 1)[:, None] - self.size / 2
        inside = np.clip(edges / self.spacing, borders[:-1], borders[1:])
        return np.abs(np.diff(inside, axis=1))

    def cells_on_frame(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return which cells (size, size) see a frame, and say so unless all do."""
        y, x = self.pixel_edges(shape)
        seen = np.outer(*(self.overlaps(e).sum(axis=1) > _SLIVER for e in (y, x)))
        if not seen.all():
            message = (
                f"{(~seen).sum()} of the window's {seen.size} cells lie outside the "
                f"frame, which spans {np.ptp(x):.3g} × {np.ptp(y):.3g} degrees at "
                f"pixels_per_degree={self.pixels_per_degree:g}. Check that, "
                f"fov={self.fov:g} (the half-width) and origin={self.origin}."
            )
            if not seen.any():
                raise ValueError(message)
            warn(f"{message} Their flow is 0.")
        return seen

    def average(
        self, flow: np.ndarray, y: np.ndarray, x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Average flow (height, width, 2), whose pixels have the borders `y` and `x`.

        Returns the field (2, size, size) in radians per frame, and which cells hold a
        known pixel. The others take the flow of the nearest that does.
        """
        (u, v), known = split_known(flow)
        rows, columns = self.overlaps(y), self.overlaps(x)
        degrees = np.stack([u * np.diff(x), v * np.diff(y)[:, None]])
        share = rows @ known @ columns.T
        filled = share > _SLIVER**2
        field = np.radians(rows @ degrees @ columns.T) / np.where(filled, share, 1)
        return fill_unknown(field, filled), filled


class WindowTransformer(PlainParamsMixin, TransformerMixin, BaseEstimator):
    """A transformer from a series of frames to flow on a window. It learns nothing."""

    size: int
    fov: float
    origin: tuple[float, float]
    pixels_per_degree: float
    frame_rate: float
    projection: str

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Check the settings. Nothing is learned, and `X` is not read."""
        self._window()
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``vx_r0_c3``: component, row and column."""
        return pixel_names(self._window().size)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _window(self) -> Window:
        check_number(self.size, "size", 2, MAX_SIZE, integer=True)
        check_fov(self.fov)
        check_number(self.pixels_per_degree, "pixels_per_degree", 0, strict=True)
        check_number(self.frame_rate, "frame_rate", 0, strict=True)
        check_option(self.projection, "projection", ["linear", "tangent"])
        origin = check_origin(self.origin)
        return Window(
            self.size, self.fov, origin, self.pixels_per_degree, self.projection
        )

    def _rows(self, fields: Iterable[np.ndarray]) -> np.ndarray:
        row = np.dtype((np.float32, 2 * self.size**2))
        return np.fromiter((field.ravel() for field in fields), row)


class DenseFlowWindow(WindowTransformer):
    """Resample dense optic flow in rad/s, on a window of stated size and position.

    This is the resampling of :class:`VideoFlow`, for flow that is already estimated.
    The result depends on neither the resolution nor the aspect ratio of the frames.

    A pixel is unknown if it is NaN, infinite, masked or above 1e9. Each sample is the
    mean of the known flow over its own cell. A cell with no known pixel takes the flow
    of the nearest cell that has one, and a cell outside the frame is 0, with a warning.

    Parameters
    ----------
    size : int, default=17
        Samples along each side of the window.
    fov : float, default=15.0
        The samples run from -fov to +fov degrees about `origin`.
    origin : (float, float), default=(0, 0)
        The middle of the window, in degrees right of and above the frame's centre.
    pixels_per_degree : float, default=20.0
        At the frame's centre.
    frame_rate : float, default=30.0
        Frames per second.
    projection : {"linear", "tangent"}, default="linear"
        "linear" gives every degree the same number of pixels. "tangent" is a flat
        screen or a pinhole camera, where a degree takes more pixels off the centre.
    y_down : bool, default=True
        Whether row 0 is the top and the second component points down, as in ``.flo``
        and KITTI files. If False, row 0 is the bottom and y points up.

    See Also
    --------
    DenseFlowTransformer : Cuts patches, and needs no calibration.

    Examples
    --------
    At 10 pixels per degree and 60 Hz, 2 pixels per frame are 12 deg/s.

    >>> import numpy as np
    >>> from rofl_sk.flow import DenseFlowWindow
    >>> falling = np.tile([0.0, 2.0], (90, 160, 1))
    >>> window = DenseFlowWindow(fov=4, pixels_per_degree=10, frame_rate=60)
    >>> np.degrees(window.transform(falling).reshape(2, 17, 17)[:, 8, 8]).round(3)
    array([  0., -12.], dtype=float32)
    """

    def __init__(
        self,
        size: int = 17,
        fov: float = 15.0,
        origin: tuple[float, float] = (0, 0),
        pixels_per_degree: float = 20.0,
        frame_rate: float = 30.0,
        *,
        projection: str = "linear",
        y_down: bool = True,
    ) -> None:
        self.size = size
        self.fov = fov
        self.origin = origin
        self.pixels_per_degree = pixels_per_degree
        self.frame_rate = frame_rate
        self.projection = projection
        self.y_down = y_down

    def transform(self, X: Any) -> np.ndarray:
        """Make one field from each frame.

        Parameters
        ----------
        X : array of shape (height, width, 2), or a stack, list or iterator of them
            Dense flow, in pixels per frame. One frame is held at a time.

        Returns
        -------
        flow : float32 ndarray of shape (n_frames, 2 * size * size)
            In rad/s. Each row is a C-order (2, size, size) field, with row 0 at the
            bottom and y up.
        """
        return self._rows(field for field, _ in self._fields(X))

    def valid_mask(self, X: Any) -> np.ndarray:
        """Return which cells hold a known pixel, as bool (n_frames, size, size)."""
        return np.array([known for _, known in self._fields(X)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fields(self, X: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        window, shape = self._window(), None
        check_option(self.y_down, "y_down", [True, False, 0, 1])
        for i, frame in enumerate(iter_frames(X)):
            if frame.shape != shape:
                shape, seen = frame.shape, window.cells_on_frame(frame.shape)
            y, x = window.pixel_edges(frame.shape)
            field, known = window.average(frame, y if self.y_down else y[::-1], x)
            if not known.any():
                raise ValueError(f"Frame {i} has no known pixel inside the window.")
            yield self.frame_rate * field * seen, known
