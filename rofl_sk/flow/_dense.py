"""From dense flow of any shape, as read from a file, to model-sized fields."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._fields.dense import fill_unknown, iter_frames, split_known
from rofl_sk._fields.layout import MAX_SIZE, check_scale
from rofl_sk._fields.names import pixel_names
from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import check_memory
from rofl_sk._reporting import warn
from rofl_sk._validation import PlainParamsMixin, check_number, check_option

_TRAINING_SPEED = 0.14  # rad/s: the median over the pixels of fixate-1
_FAST_QUANTILE = 0.999  # not the maximum, which one wild pixel would set
_TOO_FAST, _FEW_PIXELS = 5, 20  # after scaling; fewer may be wild estimates
_NOISE_RATIO = 25  # of that quantile to the median; it is 13 in fixate-1


def _list_frames(X: Any) -> list[np.ndarray]:
    if isinstance(X, Iterator):
        raise ValueError("X is read more than once, so pass list(X), not an iterator.")
    return list(iter_frames(X))


def moving_speed(speeds: np.ndarray) -> float:
    """Return the median of positive `speeds`, without a background that only jitters.

    While the median is far below the fastest speeds, it is taken for noise, and all
    that is nearer to it than to them, on a log scale, is left out.
    """
    fast = float(np.quantile(speeds, _FAST_QUANTILE, method="lower"))
    while (median := float(np.median(speeds))) < fast / _NOISE_RATIO:
        speeds = speeds[speeds > math.sqrt(median * fast)]
    return median


def _area_weights(n_in: int, n_out: int) -> np.ndarray:
    """Return the share (n_out, n_in) of each new pixel that an old pixel covers."""
    edges = np.linspace(0, n_in, n_out + 1)[:, None]
    return np.diff(np.clip(edges - np.arange(n_in), 0, 1), axis=0) * (n_out / n_in)


def _resample(frame: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Average the known flow over each new pixel, as (2, *shape); NaN where none is.

    The vectors shrink with the image, so that they are in new pixels per frame.
    """
    flow, known = split_known(frame)
    if shape == known.shape:
        return np.where(known, flow, np.nan)
    rows, columns = map(_area_weights, known.shape, shape)
    total = rows @ flow @ columns.T
    share = rows @ known @ columns.T
    zoom = np.divide(shape, known.shape)[::-1, None, None]
    return zoom * total / np.where(share > 1e-9, share, np.nan)


class DenseFlowTransformer(PlainParamsMixin, TransformerMixin, BaseEstimator):
    """Cut or resize dense optic flow of any shape into model-sized fields.

    The input is a frame of shape ``(height, width, 2)`` with row 0 at the top, or a
    stack or list of frames, whose sizes may differ. A pixel is unknown if it is NaN,
    infinite, masked or above 1e9. Unknown pixels are left out of averages, and those
    that remain take the flow of the nearest known pixel. The output has ROFL's
    layout: row 0 is the bottom and y points up.

    Parameters
    ----------
    size : int, default=17
        Pixels along each side of a field.
    method : {"patches", "resize"}, default="patches"
        "patches" cuts each frame into many fields, so there are more rows out than
        frames in. "resize" averages each whole frame into one field.
    stride : int, default=None
        The step between patches, in pixels after downsampling. None means `size`.
    downsample : int, default=1
        Average blocks of this many pixels a side before cutting patches.
    min_valid : float, default=0.9
        Patches in which a smaller share of the pixels is known are dropped.
    y_down : bool, default=True
        Whether the input's second component points down, as in ``.flo`` and KITTI
        files. If False, the input already has row 0 at the bottom and y up.
    scale : float or "auto", default="auto"
        The output is in its own pixels per frame, times this number. "auto" brings
        the median speed of the moving pixels seen in `fit` to 0.14, that of fixate-1.
        Where most pixels are over 25 times slower than the fastest thousandth, as when
        the camera is still and the flow is estimated, they count as not moving.

    Attributes
    ----------
    scale_ : float
        The number that multiplies output pixels per frame.

    See Also
    --------
    DenseFlowWindow : Resamples in degrees and seconds instead.
    rofl_sk.datasets.read_flo : Reads Middlebury and Sintel files.
    rofl_sk.datasets.read_kitti_flow : Reads KITTI files.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.flow import DenseFlowTransformer
    >>> falling = np.tile([0.0, 3.0], (40, 60, 1))
    >>> X = DenseFlowTransformer(scale=1).fit_transform(falling)
    >>> X.shape, X.reshape(-1, 2, 17, 17)[0, :, 0, 0]
    ((6, 578), array([ 0., -3.], dtype=float32))
    """

    def __init__(
        self,
        size: int = 17,
        method: str = "patches",
        *,
        stride: int | None = None,
        downsample: int = 1,
        min_valid: float = 0.9,
        y_down: bool = True,
        scale: float | str = "auto",
    ) -> None:
        self.size = size
        self.method = method
        self.stride = stride
        self.downsample = downsample
        self.min_valid = min_valid
        self.y_down = y_down
        self.scale = scale

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the frames `X`, and set the scale of the flow."""
        self._check_settings()
        frames = _list_frames(X)
        self.scale_ = (
            self._auto_scale(frames) if self.scale == "auto" else float(self.scale)
        )
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Make fields from frames.

        Parameters
        ----------
        X : ndarray of shape (height, width, 2), or a stack or list of them
            Dense flow, in pixels per frame.

        Returns
        -------
        fields : float32 ndarray of shape (n_fields, 2 * size * size)
            Frame by frame, and in reading order within a frame.
        """
        check_is_fitted(self)
        parts = []
        for flow, known, corners in self._cut(X):
            flow = (self.scale_ * fill_unknown(flow, known)).astype(np.float32)
            if self.y_down:
                flow[1] *= -1
            fields = self._windows(flow, corners).swapaxes(0, 1)
            parts.append(fields.reshape(len(corners), 2 * self.size**2))
        return np.concatenate(parts)

    def valid_mask(self, X: Any) -> np.ndarray:
        """Return which pixels of each field are known, bool (n_fields, size, size)."""
        return np.concatenate(
            [self._windows(known, corners) for _, known, corners in self._cut(X)]
        )

    def locate(self, X: Any) -> pd.DataFrame:
        """Return each field's ``frame``, and its first ``row`` and ``column`` there."""
        places = [
            np.column_stack([np.full(len(corners), i), corners * self.downsample])
            for i, (_, _, corners) in enumerate(self._cut(X))
        ]
        return pd.DataFrame(np.concatenate(places), columns=["frame", "row", "column"])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``vx_r0_c3``: component, row and column."""
        check_is_fitted(self)
        return pixel_names(self.size)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _check_settings(self) -> None:
        check_number(self.size, "size", 1, MAX_SIZE, integer=True)
        check_option(self.method, "method", ["patches", "resize"])
        if self.stride is not None:
            check_number(self.stride, "stride", 1, integer=True)
        check_number(self.downsample, "downsample", 1, integer=True)
        check_number(self.min_valid, "min_valid", 0, 1)
        check_option(self.y_down, "y_down", [True, False, 0, 1])
        check_scale(self.scale)

    def _auto_scale(self, frames: list[np.ndarray]) -> float:
        speeds = (np.hypot(*self._shrink(frame)) for frame in frames)
        moving = np.concatenate([s[s > 0].astype(np.float32) for s in speeds])
        if moving.size == 0:
            raise ValueError(
                'scale="auto" needs some motion, and all the flow is zero or unknown.'
            )
        scale = _TRAINING_SPEED / moving_speed(moving)
        if (n_fast := np.count_nonzero(moving > _TOO_FAST / scale)) > _FEW_PIXELS:
            warn(
                f'scale="auto" takes {n_fast:,} pixels above {_TOO_FAST}, far past the '
                "models' range. If they are what moves and the rest is noise, fit on "
                f"frames cropped to them, or pass a scale well below {scale:.3g}."
            )
        return scale

    def _shape(self, frame: np.ndarray) -> tuple[int, int]:
        """Return the height and width of the grid that fields are cut from."""
        if self.method == "resize":
            return self.size, self.size
        height, width = (n // self.downsample for n in frame.shape[:2])
        if min(height, width) < self.size:
            raise ValueError(
                f"A frame of shape {frame.shape} is too small for patches of "
                f"{self.size} pixels at downsample={self.downsample}. Lower them, or "
                'use method="resize".'
            )
        return height, width

    def _shrink(self, frame: np.ndarray) -> np.ndarray:
        height, width = self._shape(frame)
        if self.method == "patches":
            frame = frame[: height * self.downsample, : width * self.downsample]
        return _resample(frame, (height, width))

    def _cut(self, X: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each frame's shrunken flow, known pixels and field corners (n, 2)."""
        self._check_settings()
        frames, size, stride = _list_frames(X), self.size, self.stride or self.size
        steps = (np.array([self._shape(frame) for frame in frames]) - size) // stride
        check_memory(
            16.0 * size**2 * (steps + 1).prod(axis=1).sum(),
            "The fields",
            "Raise stride, or transform fewer frames at a time.",
        )
        n_fields, best = 0, 0.0
        for i, frame in enumerate(frames):
            flow = self._shrink(frame)
            known = ~np.isnan(flow[0])
            windows = sliding_window_view(known, (size, size))[::stride, ::stride]
            share = windows.mean(axis=(2, 3))
            keep = share > 0
            if self.method == "patches":
                keep &= share >= self.min_valid
            elif not keep.all():
                raise ValueError(f"Frame {i} has no known pixel to resize.")
            n_fields, best = n_fields + keep.sum(), max(best, share.max())
            yield flow, known, stride * np.argwhere(keep)
        if not n_fields:
            raise ValueError(
                f"No patch has min_valid={self.min_valid:g} of its pixels known; the "
                f"best has {best:.2f}. Lower min_valid, or raise downsample."
            )

    def _windows(self, grid: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """Cut (..., height, width) into (..., n, size, size), with row 0 lowest."""
        windows = sliding_window_view(grid, (self.size, self.size), axis=(-2, -1))
        fields = windows[..., corners[:, 0], corners[:, 1], :, :]
        return fields[..., ::-1, :] if self.y_down else fields
