"""Dense flow in pixels per frame, resampled on a window in degrees and seconds."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from rofl_sk._fields.dense import iter_frames
from rofl_sk._fields.layout import Size, warn_if_passes_for_square
from rofl_sk._fields.names import pixel_names
from rofl_sk._fields.window import Motion, Window, make_window
from rofl_sk._reporting import warn
from rofl_sk._validation import PlainParamsMixin, check_number, check_option
from rofl_sk.flow._gaze import Showings, check_gaze, wrong_length


class WindowTransformer(PlainParamsMixin, TransformerMixin, BaseEstimator):
    """A transformer from a series of frames to flow on a window. It learns nothing."""

    size: Size
    fov: float
    origin: tuple[float, float]
    pixels_per_degree: float
    frame_rate: float
    projection: str

    # With metadata routing, a Pipeline passes the gaze on without being asked.
    __metadata_request__fit: ClassVar = {"gaze": True}
    __metadata_request__transform: ClassVar = {"gaze": True}
    _expects_gaze = False

    def fit(
        self, X: Any = None, y: Any = None, *, gaze: ArrayLike | None = None
    ) -> Self:
        """Check the settings. Nothing is learned, and `X` is not read."""
        self._window()
        self._expects_gaze = check_gaze(gaze) is not None
        return self

    def fit_transform(
        self, X: Any, y: Any = None, *, gaze: ArrayLike | None = None
    ) -> np.ndarray:
        """Do what `transform` does, with the same `X` and `gaze`."""
        return self.fit(X, gaze=gaze).transform(X, gaze=gaze)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``vx_r0_c3``: component, row and column."""
        return pixel_names(self._window().shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _window(self) -> Window:
        check_number(self.frame_rate, "frame_rate", 0, strict=True)
        return make_window(
            self.size, self.fov, self.origin, self.pixels_per_degree, self.projection
        )

    def _gaze(self, gaze: ArrayLike | None) -> np.ndarray | None:
        if gaze is None and self._expects_gaze:
            warn(
                "fit was given a gaze and this call was not, so the eye is taken as "
                "still. Pass gaze here too. A Pipeline's transform and predict take it "
                "after sklearn.set_config(enable_metadata_routing=True)."
            )
        return check_gaze(gaze)


class DenseFlowWindow(WindowTransformer):
    """Resample dense optic flow in rad/s, on a window of stated size and position.

    This is the resampling of :class:`VideoFlow`, for flow that is already estimated.
    The result depends on neither the resolution nor the aspect ratio of the frames.

    A pixel is unknown if it is NaN, infinite, masked or above 1e9. Each sample is the
    mean of the known flow over its own cell. A cell with no known pixel takes the flow
    of the nearest cell that has one, and a cell outside the frame is 0, with a warning.

    Parameters
    ----------
    size : int or (int, int), default=17
        Samples along each side of the window, or its (rows, columns). Cells are square,
        so `fov` then sets the width, and the height follows.
    fov : float, default=15.0
        The samples run from -fov to +fov degrees about `origin`.
    origin : (float, float), default=(0, 0)
        The middle of the window, in degrees right of and above the gaze, or the
        frame's centre if there is none.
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
        size: Size = 17,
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

    def transform(self, X: Any, *, gaze: ArrayLike | None = None) -> np.ndarray:
        """Make one field from each frame.

        Parameters
        ----------
        X : array of shape (height, width, 2), or a stack, list or iterator of them
            Dense flow, in pixels per frame. One frame is held at a time.
        gaze : array-like of shape (n + 1, 2) or (n_showings, n + 1, 2), default=None
            Where the eye looked, as in :meth:`VideoFlow.transform`. Frame t of the n
            frames of flow leads from ``gaze[t]`` to ``gaze[t + 1]``. With only n
            samples, the eye keeps its velocity through the last frame.

        Returns
        -------
        flow : float32 ndarray of shape (n_showings * n, 2 * rows * columns)
            In rad/s. Each row is a C-order (2, rows, columns) field, with row 0 at
            the bottom and y up.
        """
        showings, steps = self._steps(X, gaze)
        warn_if_passes_for_square(showings.window.shape)
        return showings.rows(fields for fields, _ in steps)

    def valid_mask(self, X: Any, *, gaze: ArrayLike | None = None) -> np.ndarray:
        """Return which cells hold a known pixel, as bool (n, rows, columns)."""
        showings, steps = self._steps(X, gaze)
        rows = showings.rows(known for _, known in steps)
        return rows.reshape(-1, *showings.window.shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _steps(
        self, X: Any, gaze: ArrayLike | None
    ) -> tuple[Showings, Iterator[tuple[np.ndarray, np.ndarray]]]:
        window, path = self._window(), self._gaze(gaze)
        check_option(self.y_down, "y_down", [True, False, 0, 1])
        if path is not None:  # one more sample, for a gaze that lacks the last
            path = np.pad(path, [(0, 0), (0, 1), (0, 0)], "reflect", reflect_type="odd")
        showings = Showings(window, path)

        def steps() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            frames = iter_frames(X)
            for t, frame in enumerate(frames):
                if path is not None and t + 1 == path.shape[1]:
                    raise wrong_length(t, t + 1 + sum(1 for _ in frames))
                showings.show(frame.shape)
                y, x = window.pixel_edges(frame.shape)
                motion = Motion(frame, y if self.y_down else y[::-1], x)
                yield showings.step(t, motion, 1 / self.frame_rate)
            if path is not None and t + 3 < path.shape[1]:
                raise wrong_length(path.shape[1] - 1, t + 1)

        return showings, steps()
