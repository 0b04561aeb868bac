"""Optic flow from a video, on a window in degrees and seconds."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from rofl_sk._arrays import list_names
from rofl_sk._fields.layout import Size, warn_if_passes_for_square
from rofl_sk._fields.window import Window
from rofl_sk._reporting import warn
from rofl_sk._threads import serial_blas_pool
from rofl_sk._validation import check_number
from rofl_sk._video.frames import Video
from rofl_sk.flow._gaze import Showings, wrong_length
from rofl_sk.flow._video_cadence import Cadence
from rofl_sk.flow._video_estimators import DefaultEstimator, UserEstimator
from rofl_sk.flow._window import WindowTransformer


def _in_threads(work: Callable, jobs: Iterable[tuple], n_threads: int) -> Iterator[Any]:
    """Do what `starmap` does. Unlike ``Executor.map``, read only a few jobs ahead."""
    if n_threads == 1:
        yield from starmap(work, jobs)
        return
    started: deque[Future] = deque()
    # BLAS's own threads would spin between its small products, and take the cores.
    with threadpool_limits(1, "blas"), serial_blas_pool(n_threads) as pool:
        for job in jobs:
            started.append(pool.submit(work, *job))
            if len(started) > 2 * n_threads:
                yield started.popleft().result()
        yield from (future.result() for future in started)


class VideoFlow(WindowTransformer):
    """Estimate a video's optic flow in rad/s, on a window of stated size and position.

    Row t is the motion from frame t - 1 to frame t, and row 0 is zero. Each sample is
    the mean over its own cell. A cell outside the frame is 0, with a warning. Frames
    are read as they are needed, so a video of any length fits in memory.

    A file is read as a player shows it: by its own timestamps, upright, and with
    square pixels. Timestamps that cannot be right get a warning or an error, which
    names the cure. This needs the ``video`` extra.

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
        Frames per second of an array, a TIFF stack or a file that states no rate.
        Any other file brings its own.
    projection : {"linear", "tangent"}, default="linear"
        "linear" gives every degree the same number of pixels. "tangent" is a flat
        screen or a pinhole camera, where a degree takes more pixels off the centre.
    estimator : callable, default=None
        ``estimator(previous, current)`` gets two whole frames, as uint8 RGB from a
        file and otherwise as they were given. It returns their flow, of shape
        (height, width, 2), in pixels with y down. NaN marks an unknown pixel, as in
        :class:`DenseFlowWindow`. None uses OpenCV's dense inverse search (DIS), or
        the method of Lucas and Kanade for gratings and plaids, and warns of the frames
        that it could not follow.
    verbose : int, default=1
        0 hides the progress bar.
    use_timestamps : bool, default=True
        False ignores a file's own clock, and spaces its frames by `frame_rate`.
    content_rate : float, default=None
        The frames per second of footage that was padded to a higher rate by repeating
        frames. Speeds then follow this rate, and a repeat keeps the flow before it.
        None warns of repeats.

    See Also
    --------
    DenseFlowWindow : The same resampling, for flow that is already estimated.

    Examples
    --------
    A texture that moves right by 2 pixels a frame moves at 2 / 4 × 30 = 15 deg/s.

    >>> import numpy as np
    >>> from rofl_sk.flow import VideoFlow
    >>> texture = np.random.default_rng(0).random((160, 160))
    >>> frames = [np.roll(texture, 2 * t, axis=1) for t in range(3)]
    >>> X = VideoFlow(pixels_per_degree=4, verbose=0).fit_transform(frames)
    >>> np.degrees(X[:, :289].mean(axis=1)).round()
    array([ 0., 15., 15.], dtype=float32)
    """

    # For pickles that lack them.
    use_timestamps = True
    content_rate: float | None = None

    def __init__(
        self,
        size: Size = 17,
        fov: float = 15.0,
        origin: tuple[float, float] = (0, 0),
        pixels_per_degree: float = 20.0,
        frame_rate: float = 30.0,
        *,
        projection: str = "linear",
        estimator: Callable[[np.ndarray, np.ndarray], Any] | None = None,
        verbose: int = 1,
        use_timestamps: bool = True,
        content_rate: float | None = None,
    ) -> None:
        self.size = size
        self.fov = fov
        self.origin = origin
        self.pixels_per_degree = pixels_per_degree
        self.frame_rate = frame_rate
        self.projection = projection
        self.estimator = estimator
        self.verbose = verbose
        self.use_timestamps = use_timestamps
        self.content_rate = content_rate

    def transform(self, X: Any, *, gaze: ArrayLike | None = None) -> np.ndarray:
        """Estimate the flow.

        Parameters
        ----------
        X : path, or frames of shape (n, height, width) or (n, height, width, 3)
            A video file, a TIFF stack or frames. Frames may come from any iterable,
            have row 0 at the top, and may be in any unit of brightness.
        gaze : array-like of shape (n, 2) or (n_showings, n, 2), default=None
            Where the eye looked at the onset of each frame, in degrees right of and
            above the frame's centre. The window moves with it, and the eye's velocity
            is subtracted wherever the screen is not blank. The rows on both sides of
            a NaN, as in a blink, are 0, with a warning. The video's flow is estimated
            once for all showings, whose rows come one showing after another.

        Returns
        -------
        flow : float32 ndarray of shape (n_showings * n, 2 * rows * columns)
            In rad/s. Each row is a C-order (2, rows, columns) field, with row 0 at
            the bottom and y up.
        """
        showings = Showings(self._window(), self._gaze(gaze))
        warn_if_passes_for_square(showings.window.shape)
        return showings.rows(self._fields(X, showings), first_step=1)

    def frame_times(self, X: Any) -> np.ndarray:
        """Return the onset of each frame of the video `X`, in seconds from 0."""
        self._window()
        video = Video(X, self.frame_rate, self.use_timestamps)
        return np.array([frame.time for frame in video.read()])

    def _window(self) -> Window:
        if self.estimator is not None and not callable(self.estimator):
            raise ValueError(
                "estimator must be None or a function of (previous, current) frames; "
                f"got {self.estimator!r}."
            )
        if self.content_rate is not None:
            check_number(self.content_rate, "content_rate", 0, strict=True)
        return super()._window()

    def _fields(self, X: Any, showings: Showings) -> Iterator[np.ndarray]:
        video = Video(X, self.frame_rate, self.use_timestamps)
        window, gaze = showings.window, showings.gaze
        n_showings, n_samples = (1, 0) if gaze is None else gaze.shape[:2]
        if n_samples and (n := video.count(n_samples)) not in (None, n_samples):
            raise wrong_length(n_samples, n)
        frames = video.read("Estimating flow", self.verbose)
        first = next(frames)
        shape = first.pixels.shape
        showings.show(shape)
        method = (
            DefaultEstimator(showings, shape)
            if self.estimator is None
            else UserEstimator(self.estimator, window, shape, video.is_file)
        )

        def estimate(previous: tuple, current: tuple) -> tuple[Any, ...]:
            return *method.estimate(previous[0], current[0]), current[1]

        prepared = (
            (method.prepare(frame.pixels), frame.interval)
            for frame in chain([first], frames)
        )
        steps = _in_threads(estimate, pairwise(prepared), method.n_threads)
        i, faults, cadence = 0, defaultdict(list), Cadence(self.content_rate)
        yield np.zeros((n_showings, 2, *window.shape))
        for i, (motion, fault, interval) in enumerate(steps, start=1):
            if i == n_samples:
                raise wrong_length(n_samples, "more")
            if fault:
                faults[fault].append(i)
            motion = cadence.follow(motion, interval, bool(fault))
            yield showings.step(i - 1, motion, interval)[0]
        if i + 1 < n_samples:
            raise wrong_length(n_samples, i + 1)
        cadence.report()
        for fault, rows in faults.items():
            warn(
                f"The flow is unreliable in {len(rows)} of {i + 1} rows "
                f"({list_names(rows)}){' of each showing' * (n_showings > 1)}, since "
                f"{fault}."
            )
