"""Motion energy (Nishimoto and Gallant 2011), computed by pymoten."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._fields.window import make_window, pixels_within
from rofl_sk._fitting import atomic_fit
from rofl_sk._images.checks import check_range
from rofl_sk._images.color import white_level
from rofl_sk._optional import import_optional
from rofl_sk._validation import PlainParamsMixin, check_number
from rofl_sk._video.frames import MIN_SIDE, Frame, Video, to_grey
from rofl_sk.baselines._gabor import log_energy

_EXTRA = "motion-energy"
_CHUNK_FRAMES = 1024
_FRAMES_FOR_RATE = 100
_WHITE = 100  # pymoten's convention for luminance


def _on_clock(
    pictures: Iterator[tuple[np.ndarray, float]], rate: float, reach: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the frame shown at each tick of `rate`, and how many frames start there.

    The first and last frames are held for `reach` more ticks. A pause is cut to twice
    that, which changes no filter's output.
    """
    held, count, last = next(pictures)[0], 1, 0
    yield from [(held, 0)] * reach
    for picture, time in pictures:
        tick = round(time * rate)
        if tick > last:
            yield held, count
            yield from [(held, 0)] * min(tick - last - 1, 2 * reach)
            count = 0
        held, count, last = picture, count + 1, tick
    yield held, count
    yield from [(held, 0)] * reach


def _project(
    pyramid: Any, ticks: Iterator[tuple[np.ndarray, int]], reach: int
) -> np.ndarray:
    """Filter the output of `_on_clock` in overlapping chunks, to one row a frame."""
    parts, chunk = [], list(islice(ticks, 2 * reach))
    while more := list(islice(ticks, _CHUNK_FRAMES)):
        chunk = chunk[-2 * reach :] + more
        pictures, counts = map(np.array, zip(*chunk, strict=True))
        energy = log_energy(pyramid, pictures)
        parts.append(energy[reach:-reach].repeat(counts[reach:-reach], axis=0))
    return np.concatenate(parts)


def _check_brightness(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Pass the frames on, and warn at the end if they were bytes stored as uint16."""
    extremes = []
    for frame in frames:
        if white_level(frame.pixels.dtype) == 65535:
            extremes += [frame.pixels.min(), frame.pixels.max()]
        yield frame
    if extremes:
        check_range(np.array(extremes), "The video")


def _check_frequencies(values: Any, name: str, limit: float) -> list[float]:
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"{name} must be a list of numbers; got {values!r}.")
    return [check_number(value, f"Each of {name}", 0, limit) for value in values]


class MotionEnergy(
    PlainParamsMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """The log energy of spatiotemporal Gabor filters that tile a video's frames.

    This is the front end of Nishimoto and Gallant (2011), computed by pymoten, with 8
    directions. It takes the video itself, as :class:`~rofl_sk.flow.VideoFlow` does,
    and gives one row for each frame. It needs the ``motion-energy`` extra.

    The filters are centred in time, so row t also depends on the frames of the next
    ``duration / 2`` seconds. The first and last frames are held beyond the ends.

    Parameters
    ----------
    fov : float, default=None
        Look only at -fov to +fov degrees about `origin`. None takes whole frames.
    origin : (float, float), default=(0, 0)
        The middle of that window, in degrees right of and above the frame's centre.
    pixels_per_degree : float, default=20.0
        Used only with `fov`.
    frame_rate : float, default=30.0
        Frames per second of an array, a TIFF stack or a file that states no rate.
        Any other file brings its own.
    resolution : int, default=64
        Frames are resized to this height before filtering.
    spatial_frequencies : sequence of float, default=(0, 2, 4, 8, 16)
        In cycles per height of the window, up to half of `resolution`.
    temporal_frequencies : sequence of float, default=(0, 2, 4)
        In Hz, up to half of the frame rate.
    duration : float, default=2 / 3
        The length of a filter in seconds.
    verbose : int, default=1
        0 hides the progress bar.
    use_timestamps : bool, default=True
        False ignores a file's own clock, and spaces its frames by `frame_rate`.

    Attributes
    ----------
    filters_ : DataFrame of shape (n_filters, 5)
        Each column's ``direction`` (degrees; 0 is rightward and 90 is upward),
        ``spatial_frequency`` and ``temporal_frequency``, and its centre ``x`` and
        ``y``, in heights of the window from its bottom left corner.
    frame_rate_ : float
        The rate at which the filters run: that of the video seen in `fit`. At each
        step they see the frame that is then on show.
    frame_shape_ : (int, int)
        The height and width of the frames seen in `fit`.
    pyramid_ : moten.pyramids.MotionEnergyPyramid
        The filters.

    Examples
    --------
    A grating that drifts upward:

    >>> import numpy as np
    >>> from rofl_sk.baselines import MotionEnergy
    >>> t, row, _ = np.ogrid[:40, :32, :32]
    >>> frames = np.tile(0.5 + 0.5 * np.sin(2 * np.pi * (row / 8 + t / 15)), 32)
    >>> model = MotionEnergy(resolution=32, spatial_frequencies=[4], verbose=0)
    >>> best = model.fit_transform(frames)[20].argmax()
    >>> model.filters_.loc[best, ["direction", "temporal_frequency"]].tolist()
    [90.0, 2.0]
    """

    use_timestamps = True  # for pickles that lack it

    def __init__(
        self,
        fov: float | None = None,
        origin: tuple[float, float] = (0, 0),
        pixels_per_degree: float = 20.0,
        frame_rate: float = 30.0,
        *,
        resolution: int = 64,
        spatial_frequencies: Sequence[float] = (0, 2, 4, 8, 16),
        temporal_frequencies: Sequence[float] = (0, 2, 4),
        duration: float = 2 / 3,
        verbose: int = 1,
        use_timestamps: bool = True,
    ) -> None:
        self.fov = fov
        self.origin = origin
        self.pixels_per_degree = pixels_per_degree
        self.frame_rate = frame_rate
        self.resolution = resolution
        self.spatial_frequencies = spatial_frequencies
        self.temporal_frequencies = temporal_frequencies
        self.duration = duration
        self.verbose = verbose
        self.use_timestamps = use_timestamps

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Build filters for the shape and the frame rate of the video `X`."""
        check_number(self.frame_rate, "frame_rate", 0, strict=True)
        check_number(self.resolution, "resolution", MIN_SIDE, 1024, integer=True)
        check_number(self.duration, "duration (seconds)", 0, 10, strict=True)
        if isinstance(X, Iterator):
            raise ValueError(
                "X is read twice, so pass a path or a list, not an iterator."
            )
        frames = Video(X, self.frame_rate, self.use_timestamps).read()
        self.frame_shape_ = next(frames).pixels.shape[:2]
        intervals = [frame.interval for frame in islice(frames, _FRAMES_FOR_RATE)]
        self.frame_rate_ = 1 / float(np.median(intervals or 1 / self.frame_rate))
        self._crop = self._find_crop()
        self._build_filters()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute the log energy of every filter.

        Parameters
        ----------
        X : path, or frames of shape (n, height, width) or (n, height, width, 3)
            The video. uint8 and uint16 run over their type, and others from 0 to 1.

        Returns
        -------
        float32 ndarray of shape (n_frames, n_filters)
            The columns are the rows of `filters_`.
        """
        check_is_fitted(self, "pyramid_")
        reach = self.pyramid_.definition.filter_temporal_width // 2
        video = Video(X, self.frame_rate, self.use_timestamps)
        frames = video.read("Motion energy", self.verbose)
        pictures = ((self._picture(f), f.time) for f in _check_brightness(frames))
        return _project(
            self.pyramid_, _on_clock(pictures, self.frame_rate_, reach), reach
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.filters_)

    def _find_crop(self) -> tuple[slice, ...]:
        if self.fov is None:
            return tuple(slice(0, side) for side in self.frame_shape_)
        window = make_window(2, self.fov, self.origin, self.pixels_per_degree, "linear")
        origin, (y, x) = window.origin, window.pixel_edges(self.frame_shape_)
        edges = y - origin[1], x - origin[0]
        if any(e.min() >= self.fov or e.max() <= -self.fov for e in edges):
            raise ValueError(
                f"The window of ±{self.fov:g} degrees about {origin} lies outside the "
                "frame. Check origin and pixels_per_degree."
            )
        return tuple(pixels_within(e, 0, self.fov, 1) for e in edges)

    def _build_filters(self) -> None:
        rate = self.frame_rate_
        spatial = _check_frequencies(
            self.spatial_frequencies, "spatial_frequencies", self.resolution / 2
        )
        temporal = _check_frequencies(
            self.temporal_frequencies, "temporal_frequencies", round(rate / 2, 6)
        )
        n_taps = int(self.duration * rate + 1e-6)
        if n_taps < 3:
            raise ValueError(
                f"duration={self.duration:g} s is under 3 frames at {rate:g} Hz. "
                "Raise it."
            )
        height, width = (part.stop - part.start for part in self._crop)
        # pymoten takes a whole frame rate, so its clock runs a little fast or slow.
        whole_rate = max(1, round(rate))
        self.pyramid_ = import_optional("moten", _EXTRA).pyramids.MotionEnergyPyramid(
            (self.resolution, max(1, round(self.resolution * width / height))),
            whole_rate,
            temporal_frequencies=[f * whole_rate / rate for f in temporal],
            spatial_frequencies=spatial,
            filter_temporal_width=n_taps,
        )
        found = self.pyramid_.parameters
        hertz = (found.temporal_freq * rate / whole_rate).round(9)
        self.filters_ = pd.DataFrame(
            {
                # pymoten convolves, so a filter prefers the opposite of its own drift.
                "direction": (found.direction + 180) % 360,
                "spatial_frequency": found.spatial_freq,
                "temporal_frequency": hertz,
                "x": found.centerh,
                "y": 1 - found.centerv,
            }
        )

    def _picture(self, frame: Frame) -> np.ndarray:
        """Return the window's luminance at the filters' resolution."""
        pixels = frame.pixels
        if pixels.shape[:2] != self.frame_shape_:
            raise ValueError(
                f"The filters were fitted to frames of shape {self.frame_shape_}; got "
                f"{pixels.shape[:2]}."
            )
        grey = to_grey(pixels[self._crop]) / white_level(pixels.dtype)
        if np.abs(grey).max() > 2:
            raise ValueError(
                f"Frames of {pixels.dtype} must run from 0 to 1; got {grey.min():g} to "
                f"{grey.max():g}. Divide them by their white level, such as 255."
            )
        cv2 = import_optional("cv2", _EXTRA)
        size = self.pyramid_.definition.stimulus_vhsize[::-1]
        return _WHITE * cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
