"""The frames of a video file or an array, upright and with their times."""

import os
from collections.abc import Iterable, Iterator, Sized
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from rofl_sk._arrays import as_array
from rofl_sk._paths import as_path
from rofl_sk._reporting import progress
from rofl_sk.flow._video_file import count_packets, decode_file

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


def count_frames(video: Any, expected: int) -> int | None:
    """Count the frames, or return None for an iterator.

    A file is decoded only if it does not hold the `expected` number of coded pictures.
    """
    if not is_path(video):
        return len(video) if isinstance(video, Sized) else None
    if count_packets(as_path(video)) == expected:
        return expected
    return sum(1 for _ in decode_file(as_path(video)))


def read_frames(
    video: Any, frame_rate: float, description: str = "", verbose: int = 0
) -> Iterator[Frame]:
    """Yield frames of one shape from a path, or from frames shown at `frame_rate`."""
    total: int | None
    frames: Iterator[Frame]
    if is_path(video):
        path = as_path(video)
        total, frames = count_packets(path), starmap(Frame, decode_file(path))
    elif isinstance(video, Iterable):
        total = len(video) if isinstance(video, Sized) else None
        frames = _array_frames(video, frame_rate)
    else:
        raise TypeError(f"A video is a path, or frames; got {type(video).__name__}.")
    shape = None
    with progress(None, description, verbose, total=total, unit="frame") as bar:
        for i, frame in enumerate(frames):
            shape = shape or frame.pixels.shape
            if frame.pixels.shape != shape:
                raise ValueError(
                    f"The frames change shape from {shape} to {frame.pixels.shape} at "
                    f"frame {i}. Transform each part on its own."
                )
            yield frame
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


def _array_frames(video: Any, frame_rate: float) -> Iterator[Frame]:
    for i, frame in enumerate(video):
        yield Frame(_check_pixels(frame, i), i / frame_rate, 1 / frame_rate if i else 0)
