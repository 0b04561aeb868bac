"""Decode a video file with PyAV, as a player would show it.

FFmpeg is made to play whatever it can, so it conceals damage and stops in silence
where a file is cut off. Here both are errors.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rofl_sk._optional import import_optional
from rofl_sk._paths import readable_path

_FINE_TICK = Fraction(1, 1000)  # s: a coarser clock counts frames, and rounds nothing


def _damaged(path: Path, reason: str) -> ValueError:
    return ValueError(f"{path} is damaged, cut off or not a video: {reason}.")


@contextmanager
def _video_stream(path: Path) -> Iterator[Any]:
    """Open the file's main video stream, and turn FFmpeg's errors into ours."""
    av = import_optional("av", "video")
    path = readable_path(path)
    # Before version 19, PyAV fails on a title that is not UTF-8 unless it is told.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    try:
        with av.open(
            str(path.absolute()),
            container_options={"protocol_whitelist": "file"},  # a playlist stays local
            **({"metadata_errors": "ignore"} if is_strict else {}),
        ) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise _damaged(path, "it has no video stream that FFmpeg can decode")
            yield stream
    except av.FFmpegError as error:
        raise _damaged(path, error.strerror) from error


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect FFmpeg's errors as (level, source, text), and then restore its log."""
    log = import_optional("av.logging", "video")
    level, skips = log.get_level(), log.get_skip_repeated()
    log.set_level(log.ERROR)
    log.set_skip_repeated(False)
    try:
        with log.Capture() as errors:
            yield errors
    finally:
        log.set_level(level)
        log.set_skip_repeated(skips)


def count_packets(path: Path) -> int:
    """Count the coded pictures without decoding them, and refuse a file that lost any.

    Each kind of file shows a loss in its own way: MP4 lists its pictures, AVI states
    its length, and the reader of Matroska logs what it had to skip.
    """
    with _logged_errors() as errors, _video_stream(path) as stream:
        kind = stream.container.format.name
        count = last = longest_step = 0
        for packet in stream.container.demux(stream):
            if packet.is_corrupt:
                raise _damaged(path, f"picture {count} is incomplete")
            count += packet.size > 0
            if packet.dts is not None:
                last, longest_step = packet.dts, max(longest_step, packet.dts - last)
        if (
            ("mp4" in kind and count < len(stream.index_entries))
            or (kind == "avi" and last + longest_step < stream.frames)
            or ("matroska" in kind and any(source == kind for _, source, _ in errors))
        ):
            raise _damaged(path, f"pictures are missing, and only {count} are left")
    if count < 2:
        raise _damaged(path, "it holds fewer than two pictures")
    return count


def _pictures(path: Path, stream: Any) -> Iterator[tuple[Any, int]]:
    """Yield each decoded picture and its timestamp, in the order of showing."""
    codec = stream.codec_context
    codec.options = {"err_detect": "crccheck+bitstream+buffer+explode"}
    codec.thread_count = 1  # threads lose the decoder's errors
    # AVI stores only the order of decoding. Pictures are shown at those same times.
    is_reordered = stream.container.format.name == "avi" and codec.has_b_frames
    stored: deque[int] = deque()
    for packet in stream.container.demux(stream):
        if is_reordered:
            stored.append(packet.dts)
        for picture in packet.decode():
            if picture.is_corrupt:
                raise _damaged(path, "a picture is corrupt")
            stamp = stored.popleft() if stored else picture.pts
            if stamp is None:
                raise ValueError(
                    f"{path} has no timestamps, as in a bare stream. Put it in an MP4 "
                    "or MKV file, or pass its frames with frame_rate."
                )
            yield picture, stamp


def _interval(ticks: int, stream: Any) -> Fraction:
    """Return a step of the clock in seconds, without the rounding of its timestamps.

    Matroska keeps whole milliseconds, so 120 Hz is stored as steps of 8 and 9.
    """
    tick, rate = stream.time_base, stream.guessed_rate
    if rate and tick <= _FINE_TICK and abs(ticks * tick - 1 / rate) < tick:
        return 1 / rate
    return ticks * tick


def _orientation(path: Path, picture: Any) -> np.ndarray:
    """Return the signs M (2, 2) that take a stored pixel (x, y) to (x, y) @ M."""
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return np.eye(2, dtype=int)
    signs = np.sign(np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2])
    if (signs @ signs.T != np.eye(2)).any():
        raise ValueError(
            f"{path} is shown turned by about {picture.rotation}°, and only multiples "
            "of 90° are supported. Export it upright."
        )
    return signs


def _upright(pixels: np.ndarray, signs: np.ndarray) -> np.ndarray:
    x_step, y_step = signs.sum(axis=0)
    return (pixels if signs[0, 0] else pixels.swapaxes(0, 1))[::y_step, ::x_step]


def decode_file(path: Path) -> Iterator[tuple[np.ndarray, float, float]]:
    """Yield upright RGB frames, with seconds since the first and since the last."""
    with _video_stream(path) as stream:
        stretch = stream.sample_aspect_ratio or 1  # makes the pixels square
        first = last = 0
        for i, (picture, stamp) in enumerate(_pictures(path, stream)):
            if i == 0:
                signs, first = _orientation(path, picture), stamp
            elif stamp <= last:
                raise _damaged(path, f"its timestamps do not rise at frame {i}")
            pixels = picture.to_ndarray(
                width=round(picture.width * stretch), format="rgb24"
            )
            time = float((stamp - first) * stream.time_base)
            interval = float(_interval(stamp - last, stream)) if i else 0.0
            yield _upright(pixels, signs), time, interval
            last = stamp
