"""Read a stack of TIFF pages with tifffile, one page at a time."""

import logging
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np

from rofl_sk._memory import check_memory
from rofl_sk._optional import import_optional
from rofl_sk._paths import readable_path

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
_PALETTE, _CMYK = 3, 5  # values of PhotometricInterpretation
# The steps in y and x that undo Orientation 1 to 4, or 5 to 8 once transposed.
_FLIPS = (1, 1), (1, -1), (-1, -1), (-1, 1)
_OME_INTERVAL = re.compile(r'\b(TimeIncrement(?:Unit)?)="([^"]*)"')
_SECONDS = {
    "s": 1,
    "sec": 1,
    "ms": 1e-3,
    "msec": 1e-3,
    "µs": 1e-6,
    "us": 1e-6,
    "min": 60,
}


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """Open the file, and raise what tifffile only logs, such as pages that are lost."""
    tifffile = import_optional("tifffile", "video")
    path, log, errors = readable_path(path), tifffile.logger(), BufferingHandler(2**20)
    errors.setLevel(logging.ERROR)
    log.addHandler(errors)
    try:
        with tifffile.TiffFile(path) as file:
            if not (len(file.pages) and file.series) or errors.buffer:
                raise _cut_off(path)
            yield file
    except (tifffile.TiffFileError, RuntimeError, struct.error) as error:
        raise ValueError(f"{path} cannot be read as a TIFF stack: {error}") from error
    finally:
        log.removeHandler(errors)


def _cut_off(path: Path) -> ValueError:
    return ValueError(f"{path} is damaged or cut off: pages are missing.")


def _pages(path: Path, file: Any) -> Any:
    """Return the frames, as pages or as an array."""
    first = file.series[0]
    sizes = zip(first.axes, first.shape, strict=True)
    if sum(n > 1 for axis, n in sizes if axis not in "YXS") > 1:
        raise ValueError(
            f"{path} has the axes {first.axes} of shape {first.shape}, and a video has "
            "one besides those of a picture. Read it with tifffile, and pass the "
            "frames of one channel and plane."
        )
    # tifffile stores 3 or 4 grey frames as planes of colour, and a volume as one page.
    if (
        file.is_shaped
        and first.keyframe.axes in ("SYX", "ZYX")
        and len(file.pages) == 1
    ):
        return first.asarray()
    if first.is_truncated:  # above 4 GB, ImageJ describes only the first page
        mapped = import_optional("tifffile", "video").memmap(path, mode="r")
        return mapped.reshape(-1, *first.keyframe.shape)
    parts = [s for s in file.series if s.keyframe.shape == first.keyframe.shape]
    if len(parts) > 1 and file.is_ome:
        raise ValueError(
            f"{path} holds {len(parts)} stacks, as of several positions. Read it with "
            "tifffile, and pass the frames of one."
        )
    # Others were appended part by part, and may have thumbnails among them.
    return first if len(parts) == 1 else [page for part in parts for page in part]


def _stated_interval(file: Any) -> float:
    """Return the seconds between frames in ImageJ's or OME's metadata, or else 0."""
    tags = dict(_OME_INTERVAL.findall(file.ome_metadata or ""))
    tags |= file.imagej_metadata or {}
    unit = tags.get("tunit", tags.get("TimeIncrementUnit", "s"))
    with suppress(ValueError):
        interval = float(tags.get("finterval", tags.get("TimeIncrement", 0)))
        return interval * _SECONDS.get(unit, 0)
    return 0.0


def scan_tiff(path: Path) -> tuple[int, float]:
    """Return the number of frames and `_stated_interval`, unless frames are lost."""
    with _open(path) as file:
        pages = _pages(path, file)
        if len(pages) < (file.imagej_metadata or {}).get("images", 0):
            raise _cut_off(path)
        for page in [] if isinstance(pages, np.ndarray) else pages:
            if page is None or (
                np.add(page.dataoffsets, page.databytecounts).max()
                > page.parent.filehandle.size
            ):
                raise _cut_off(path)
        check_memory(8 * file.series[0].keyframe.size, f"A page of {path}", "Crop it.")
        return len(pages), _stated_interval(file)


def decode_tiff(path: Path) -> Iterator[np.ndarray]:
    """Yield upright grey or RGB frames in their own depth."""
    with _open(path) as file:
        key = file.series[0].keyframe
        turn = key.tags.valueof("Orientation", 1) - 1
        y_step, x_step = _FLIPS[turn % 4] if turn in range(8) else (1, 1)
        for page in _pages(path, file):
            pixels = page if isinstance(page, np.ndarray) else page.asarray()
            if key.photometric == _PALETTE:
                own = key if page is pixels else page.aspage()
                pixels = own.colormap.T[pixels]
            elif pixels.ndim == 3:
                pixels = np.moveaxis(pixels, key.axes.index("S"), -1)
                if key.photometric == _CMYK and pixels.shape[-1] >= 4:
                    light = 1 - pixels / (2**key.bitspersample - 1)
                    pixels = light[..., :3] * light[..., 3:4]
                pixels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
            yield (pixels.swapaxes(0, 1) if turn > 3 else pixels)[::y_step, ::x_step]
