"""The frames of a video file or an array, upright and with their times."""

import os
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from rofl_sk._arrays import as_array
from rofl_sk._paths import as_path
from rofl_sk._reporting import progress, warn
from rofl_sk._validation import check_option
from rofl_sk._video.clock import Clock, file_clock
from rofl_sk._video.file import decode_file
from rofl_sk._video.scan import scan_file
from rofl_sk._video.tiff import SUFFIXES, decode_tiff, scan_tiff

MIN_SIDE = 16  # pixels
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


class Frame(NamedTuple):
    """One picture of a video."""

    pixels: np.ndarray  # (height, width) or (height, width, 3), with row 0 at the top
    time: float  # seconds since the first frame
    interval: float  # seconds since the frame before, or 0 for the first


def is_path(video: Any) -> bool:
    """Return whether `video` names a file."""
    return isinstance(video, str | os.PathLike)


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """Return a frame's luma as float32 (height, width), in the frame's own units."""
    values = pixels.astype(np.float32, order="C")
    return values @ _LUMA if values.ndim == 3 else values


class Video:
    """A path or frames, to be read in order.

    `n_frames` is None for an iterator, and a decoder may give fewer than it counts.
    """

    def __init__(self, source: Any, frame_rate: float, use_timestamps: bool) -> None:
        check_option(use_timestamps, "use_timestamps", [True, False, 0, 1])
        self._clock = Clock(frame_rate)
        self._decode: Callable[[], Iterable[tuple[np.ndarray, int | None]]]
        self.is_file = is_path(source)
        if not self.is_file:
            if not isinstance(source, Iterable):
                raise TypeError(
                    f"A video is a path, or frames; got {type(source).__name__}."
                )
            self.n_frames = len(source) if isinstance(source, Sized) else None
            self._decode = lambda: _unstamped(source)
            return
        path = as_path(source)
        if path.suffix.lower() in SUFFIXES:
            n_frames, interval = scan_tiff(path)
            # It is not used unasked, as microscopes' software may write a placeholder.
            if (
                use_timestamps
                and interval > 0
                and abs(interval * frame_rate - 1) > 0.01
            ):
                warn(
                    f"{path} states a rate of {1 / interval:.4g} Hz, and is read at "
                    f"frame_rate={frame_rate:g}. Pass the true frame_rate, or "
                    "use_timestamps=False if that is it."
                )
            self._decode = lambda: _unstamped(decode_tiff(path))
        else:
            n_frames, n_skipped, timing = scan_file(path)
            self._decode = lambda: decode_file(path, n_skipped)
            if use_timestamps and n_frames > 1:
                self._clock = file_clock(path, timing, frame_rate)
        if n_frames < 2:
            raise ValueError(
                f"{path} holds fewer than two pictures. Read a series of single "
                "pictures, or an animated WebP, into frames and pass those."
            )
        self.n_frames = n_frames

    def count(self, expected: int) -> int | None:
        """Return the number of frames, decoding a file if it is not as `expected`."""
        if self.is_file and self.n_frames != expected:
            return sum(1 for _ in self._decode())
        return self.n_frames

    def read(self, description: str = "", verbose: int = 0) -> Iterator[Frame]:
        """Yield frames of one shape. Call it once."""
        shape, options = None, {"total": self.n_frames, "unit": "frame"}
        with progress(None, description, verbose, **options) as bar:
            for i, (pixels, stamp) in enumerate(self._decode()):
                shape = shape or pixels.shape
                if pixels.shape != shape:
                    raise ValueError(
                        f"The frames change shape from {shape} to {pixels.shape} at "
                        f"frame {i}. Transform each part on its own."
                    )
                yield Frame(pixels, *self._clock.next(stamp))
                bar.update()
        if shape is None:
            raise ValueError("The video holds no frames.")


def _check_pixels(frame: Any, i: int) -> np.ndarray:
    if is_path(frame):
        raise ValueError(
            "A video is one path, or frames; got a list of paths. Transform each video "
            "on its own, or read the pictures into frames."
        )
    pixels = as_array(frame, f"Frame {i}")
    if pixels.shape[2:] == (1,):
        pixels = pixels[:, :, 0]
    if (
        pixels.ndim < 2
        or pixels.shape[2:] not in [(), (3,)]
        or min(pixels.shape[:2]) < MIN_SIDE
    ):
        raise ValueError(
            "Frames must have shape (n, height, width) or (n, height, width, 3), with "
            f"time first and sides of at least {MIN_SIDE} pixels; frame {i} has shape "
            f"{pixels.shape}. Move colour channels last, and drop an alpha channel."
        )
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ValueError(f"Frame {i} holds NaN or infinity.")
    return pixels


def _unstamped(frames: Iterable[Any]) -> Iterator[tuple[np.ndarray, None]]:
    return ((_check_pixels(frame, i), None) for i, frame in enumerate(frames))
