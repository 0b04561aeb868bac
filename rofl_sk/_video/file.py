"""Decode a video file with PyAV, as a player would show it.

FFmpeg is made to play whatever it can, so it conceals damage. Here that is an error.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from rofl_sk._optional import import_optional
from rofl_sk._paths import readable_path

_SUFFIX = re.compile(r"\.(3gp|avi|flv|gif|m4v|mkv|mov|mp4|mpe?g|m?ts|mxf|ogv|webm|wmv)")
# Values of AVColorSpace. FFmpeg converts no others, such as YCgCo, to RGB.
_CONVERTIBLE = (0, 1, 2, 4, 5, 6, 7, 9)


def damaged(path: Path, reason: str) -> ValueError:
    return ValueError(f"{path} is damaged, cut off or not a video: {reason}.")


@contextmanager
def video_stream(path: Path) -> Iterator[Any]:
    """Open the file's main video stream, and turn FFmpeg's errors into ours."""
    av = import_optional("av", "video")
    path = readable_path(path)
    # Before version 19, PyAV fails on a title that is not UTF-8 unless it is told.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    is_video = bool(_SUFFIX.fullmatch(path.suffix.lower()))
    try:
        with av.open(
            str(path.absolute()),
            container_options={"protocol_whitelist": "file"},  # a playlist stays local
            **({"metadata_errors": "ignore"} if is_strict else {}),
        ) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                if not (container.streams and any(p.size for p in container.demux())):
                    raise damaged(path, "it holds no packets")
                raise ValueError(f"{path} has no video that FFmpeg has a decoder for.")
            is_video = True
            yield stream
    except av.FFmpegError as error:
        # Matroska's reader calls a header that ends early an error of input.
        is_invalid = isinstance(error, av.InvalidDataError | EOFError)
        if is_video and (is_invalid or error.errno == errno.EIO):
            raise damaged(path, error.strerror) from error
        raise ValueError(f"FFmpeg cannot read {path}: {error.strerror}.") from error


def _pictures(path: Path, stream: Any, n_skipped: int) -> Iterator[Any]:
    """Yield each decoded picture, in the order of showing."""
    codec = stream.codec_context
    # H.264 marks what it conceals, and would explode on a sound file that starts in an
    # open group of pictures.
    checks = "crccheck+bitstream+buffer" + "+explode" * (codec.name != "h264")
    codec.options = {"err_detect": checks}
    codec.thread_count = 1  # threads lose the decoder's errors
    packets = (packet for packet in stream.container.demux(stream) if packet.size)
    for packet in chain(islice(packets, n_skipped, None), [None]):
        for picture in codec.decode(packet):
            if picture.is_corrupt:
                raise damaged(path, "a picture is corrupt")
            yield picture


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


def _pixels(picture: Any, stretch: float, converter: Any) -> np.ndarray:
    """Return uint8 RGB or, if that would lose depth, uint16 grey or RGB."""
    parts, layout = picture.format.components, "rgb24"
    if sum(p.bits for p in parts) > 8 if picture.format.is_bayer else parts[0].bits > 8:
        layout = "gray16le" if len(parts) < 3 else "rgb48le"
    # Another matrix gives wrong hues, and the right luma.
    matrix = None if picture.colorspace in _CONVERTIBLE else "ITU601"
    width = round(picture.width * stretch)
    options = {"format": layout, "src_colorspace": matrix, "threads": 1}
    return converter.reformat(picture, width, picture.height, **options).to_ndarray()


def decode_file(path: Path, n_skipped: int) -> Iterator[tuple[np.ndarray, int | None]]:
    """Yield upright frames with square pixels, and any timestamps that they have."""
    with video_stream(path) as stream:
        stretch = float(stream.sample_aspect_ratio or 1)
        converter = import_optional("av.video.reformatter", "video").VideoReformatter()
        # AVI stores only the order of decoding. Pictures are shown at those same times.
        is_avi = stream.container.format.name == "avi"
        is_reordered = is_avi and stream.codec_context.has_b_frames
        for i, picture in enumerate(_pictures(path, stream, n_skipped)):
            if i == 0:
                signs = _orientation(path, picture)
            stamp = None if is_reordered else picture.dts if is_avi else picture.pts
            yield _upright(_pixels(picture, stretch, converter), signs), stamp
