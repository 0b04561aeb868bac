"""Read a stack of TIFF pages with tifffile, one page at a time."""

import logging
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np

from rofl_sk._optional import import_optional
from rofl_sk._paths import readable_path
from rofl_sk._validation import check_memory

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
_PALETTE = 3  # a value of PhotometricInterpretation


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
    if file.is_shaped and first.axes == "SYX" and len(file.pages) == 1:
        return first.asarray()  # tifffile stores 3 or 4 grey frames as planes of colour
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


def count_pages(path: Path) -> int:
    """Count the frames, and refuse a file that lost any."""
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
        return len(pages)


def decode_tiff(path: Path) -> Iterator[np.ndarray]:
    """Yield grey or RGB frames in their own depth."""
    with _open(path) as file:
        key = file.series[0].keyframe
        for page in _pages(path, file):
            pixels = page if isinstance(page, np.ndarray) else page.asarray()
            if key.photometric == _PALETTE:
                pixels = key.colormap.T[pixels]
            elif pixels.ndim == 3:
                pixels = np.moveaxis(pixels, key.axes.index("S"), -1)
                pixels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
            yield pixels
