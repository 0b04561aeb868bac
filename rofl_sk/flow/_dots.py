"""Movies of random dots that move with a sequence of flow fields."""

import math
import os
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from rofl_sk._fields.layout import check_fields
from rofl_sk._fields.units import warn_of_units
from rofl_sk._fields.window import Window, make_window
from rofl_sk._memory import check_memory
from rofl_sk._optional import import_optional
from rofl_sk._paths import PathLike, as_path, writable_path
from rofl_sk._reporting import progress, warn
from rofl_sk._validation import check_number, plain_arguments

_FFV1: tuple[str, dict[str, str]] = ("ffv1", {})
_H264 = ("libx264", {"qp": "0", "preset": "veryfast"})
_CODECS = {".mkv": _FFV1, ".avi": _FFV1, ".mp4": _H264, ".mov": _H264}
_LEAST_DOT = 2.0  # pixels: a smaller dot flickers as it moves between them
_LEAST_LIFE = 2  # frames


def _flow_at(field: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the flow (2, n) at places (x, y), in cells from the window's corner.

    It is linear within a cell, with the lesser of the slopes to its neighbours (the
    minmod limiter). So each cell keeps its mean, and an aperture its sharp edge.
    """
    cells = np.minimum(places.astype(int), np.array(field.shape[:0:-1])[:, None] - 1)
    flow = field[:, cells[1], cells[0]].astype(np.float64)
    for axis, offsets in zip((2, 1), places - cells - 0.5, strict=True):
        steps, n = np.diff(field, axis=axis), field.shape[axis]
        before, after = (
            steps.take(np.arange(n) - k, axis, mode="clip") for k in (1, 0)
        )
        slopes = np.median([before, after, 0 * after], axis=0)
        flow += offsets * slopes[:, cells[1], cells[0]]
    return flow


def _move_dots(
    fields: np.ndarray,
    shown: np.ndarray,
    spacing: float,
    n_dots: int,
    life: float,
    random: np.random.RandomState,
) -> Iterator[np.ndarray]:
    """Yield each frame's dots (2, n_dots), in degrees from the window's centre.

    `fields` are in degrees a frame, `shown` lists each frame's field, and `life` is in
    frames. A dot that leaves the window enters at the other side.
    """
    sides = spacing * np.array(fields.shape[:1:-1])[:, None]
    dots, ages = sides * random.random((2, n_dots)), random.random(n_dots)
    yield dots - sides / 2
    for index in shown[1:]:
        dots += _flow_at(fields[index], dots / spacing)
        dots %= sides
        ages += 1 / life
        dots[:, ages >= 1] = sides * random.random((2, np.count_nonzero(ages >= 1)))
        ages %= 1
        yield dots - sides / 2


def _to_pixels(degrees: np.ndarray, window: Window) -> np.ndarray:
    """Return places on the screen in pixels from its centre."""
    if window.projection == "tangent":
        degrees = np.degrees(np.tan(np.radians(degrees)))
    return window.pixels_per_degree * degrees


def _draw(dots: np.ndarray, radius: float, shape: tuple[int, int]) -> np.ndarray:
    """Draw white discs with soft rims, at (x, y) pixels from the centre with y up."""
    offsets = np.arange(-math.ceil(radius + 1), math.ceil(radius + 1) + 1)
    x, y = (shape[1] - 1) / 2 + dots[0], (shape[0] - 1) / 2 - dots[1]
    x, y = x[:, None, None], y[:, None, None]
    columns, rows = np.broadcast_arrays(
        np.rint(x) + offsets, np.rint(y) + offsets[:, None]
    )
    cover = radius + 0.5 - np.hypot(columns - x, rows - y)
    lit = (cover > 0) & (rows >= 0) & (columns >= 0)
    lit &= (rows < shape[0]) & (columns < shape[1])
    picture = np.zeros(math.prod(shape), np.uint8)
    pixels = (rows[lit] * shape[1] + columns[lit]).astype(np.intp)
    np.maximum.at(
        picture, pixels, np.rint(255 * cover[lit].clip(0, 1)).astype(np.uint8)
    )
    return picture.reshape(shape)


def _screen_shape(window: Window, screen: Any) -> tuple[int, int]:
    """Return the frame's (height, width): that given, or the least that will do."""
    corner = np.abs(window.extent(None)).max(axis=0)
    if window.projection == "tangent" and corner.max() >= 90:
        raise ValueError(f"A flat screen cannot reach {corner.max():.3g} degrees.")
    width, height = (2 * math.ceil(n - 1e-6) for n in _to_pixels(corner, window))
    if screen is None:
        return height, width
    if np.shape(screen) != (2,):
        raise ValueError(f"screen must be (height, width) in pixels; got {screen!r}.")
    rows, columns = (check_number(n, "Each of screen", 2, integer=True) for n in screen)
    if rows < height or columns < width:
        warn(
            f"The window needs a screen of (height, width) = ({height}, {width}) "
            f"pixels, so ({rows}, {columns}) cuts some of it off."
        )
    return rows, columns


@plain_arguments
def write_dot_movie(
    path: PathLike,
    flow: ArrayLike,
    *,
    pixels_per_degree: float,
    frame_rate: float,
    fov: float = 15.0,
    duration: float | None = None,
    density: float = 4.0,
    lifetime: float | None = 0.5,
    dot_size: float = 0.2,
    origin: tuple[float, float] = (0, 0),
    screen: tuple[int, int] | None = None,
    projection: str = "linear",
    random_state: Any = None,
    verbose: int = 1,
) -> np.ndarray:
    """Write flow fields as a lossless movie of white dots on black, for a rig.

    Each dot moves with the flow at its place. As in :class:`VideoFlow`, a frame's field
    is the motion from the frame before, so the first frame shows none. Frames are
    written as they are drawn. This needs the ``video`` extra.

    Parameters
    ----------
    path : str or path
        A ``.mkv`` or ``.avi`` file gets FFV1, and a ``.mp4`` or ``.mov`` file lossless
        H.264. A file that exists is replaced once the new one is whole.
    flow : array-like of shape (n, 2 * size * size) or (n, 2, rows, columns)
        In rad/s, with row 0 at the bottom and y up. One field (2, rows, columns) will
        do too.
    pixels_per_degree : float
        At the screen's centre.
    frame_rate : float
        Frames per second.
    fov : float, default=15.0
        The fields' columns run from -fov to +fov degrees about `origin`. The dots reach
        half a cell further.
    duration : float, default=None
        How long each field is shown, in seconds, such as a recording's ``bin_width``.
        By default, one frame.
    density : float, default=4.0
        Dots in a square degree.
    lifetime : float or None, default=0.5
        Seconds after which a dot jumps to a random place. The dots' ages are staggered.
        With None they stay, and gather wherever the flow converges.
    dot_size : float, default=0.2
        A dot's diameter in degrees, at the screen's centre. It is at least two pixels.
    origin : (float, float), default=(0, 0)
        The middle of the window, in degrees right of and above the screen's centre.
    screen : (int, int), default=None
        The frames' (height, width) in pixels. By default, the least that holds the
        window.
    projection : {"linear", "tangent"}, default="linear"
        As in :class:`VideoFlow`: "tangent" is a flat screen.
    random_state : int, RandomState instance or None, default=None
        Pass an integer for the same dots on each call.
    verbose : int, default=1
        0 hides the progress bar.

    Returns
    -------
    ndarray of int of shape (n_frames,)
        The row of `flow` that each frame shows.

    Examples
    --------
    A fifth of a second of upward motion at 8 deg/s, and its flow as estimated again:

    >>> import tempfile
    >>> import numpy as np
    >>> from rofl_sk.flow import UniformMotion, VideoFlow, write_dot_movie
    >>> X = UniformMotion(scale=np.pi / 180).fit_transform([[90, 8]])
    >>> rig = {"pixels_per_degree": 8, "frame_rate": 60, "verbose": 0}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = f"{folder}/dots.mkv"
    ...     shown = write_dot_movie(path, X, duration=0.2, random_state=0, **rig)
    ...     again = VideoFlow(**rig).fit_transform(path)
    >>> len(shown), round(float(np.degrees(again[1:, 289:].mean())))
    (12, 8)
    """
    av, suffix = import_optional("av", "video"), as_path(path).suffix.lower()
    if suffix not in _CODECS:
        raise ValueError(
            f"path must end in one of {list(_CODECS)}, to be lossless; got {path}."
        )
    target = writable_path(path)
    is_one = isinstance(flow, np.ndarray) and flow.ndim == 3 and len(flow) == 2
    fields = check_fields(np.asanyarray(flow)[None] if is_one else flow, square=False)
    warn_of_units(fields)
    check_number(density, "density", 0, strict=True)
    check_number(dot_size, "dot_size", 0, strict=True)
    check_number(frame_rate, "frame_rate", 1, 1000)
    window = make_window(fields.shape[2:], fov, origin, pixels_per_degree, projection)
    shape = _screen_shape(window, screen)

    held, life = 1.0, math.inf  # frames
    if duration is not None:
        held = frame_rate * check_number(duration, "duration (seconds)", 0, strict=True)
    if lifetime is not None:
        life = frame_rate * check_number(lifetime, "lifetime (seconds)", 0, strict=True)
    n_frames = round(len(fields) * held)
    if held < 0.99 or life < _LEAST_LIFE or n_frames < 2:
        raise ValueError(
            f"At {frame_rate:g} Hz each field lasts {held:.3g} frames, a dot "
            f"{life:.3g} and the movie {n_frames}. Motion needs at least 1, 2 and 2. "
            "Raise duration or lifetime, which are in seconds."
        )
    radius = max(dot_size * pixels_per_degree, _LEAST_DOT) / 2
    n_dots = math.ceil(density * math.prod(window.shape) * window.spacing**2)
    check_memory(
        16 * n_frames + 4 * math.prod(shape) + 40 * n_dots * (2 * radius + 5) ** 2,
        f"{n_dots:,} dots on {shape[0]:,} × {shape[1]:,} pixels",
        "Lower density, dot_size or pixels_per_degree.",
    )
    shown = np.minimum((np.arange(n_frames) + 0.5) / held, len(fields) - 1).astype(int)
    steps, random = np.degrees(fields) / frame_rate, check_random_state(random_state)
    moving = _move_dots(steps, shown, window.spacing, n_dots, life, random)

    codec, options = _CODECS[suffix]
    with tempfile.TemporaryDirectory(prefix=".rofl_sk-", dir=target.parent) as folder:
        unfinished = f"{folder}/movie{suffix}"
        with av.open(unfinished, "w") as file:
            rate = Fraction(frame_rate).limit_denominator(1001)
            stream = file.add_stream(codec, rate, dict(options), pix_fmt="gray")
            coder = stream.codec_context
            coder.height, coder.width = shape
            coder.color_range = av.video.reformatter.ColorRange.JPEG
            for dots in progress(moving, "Frames", verbose, total=n_frames):
                places = _to_pixels(dots + np.array(window.origin)[:, None], window)
                picture = av.VideoFrame.from_ndarray(
                    _draw(places, radius, shape), "gray"
                )
                file.mux(stream.encode(picture))
            file.mux(stream.encode())
        os.replace(unfinished, target)
    return shown
