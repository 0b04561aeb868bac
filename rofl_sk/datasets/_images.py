"""Photographs, and patches drawn from them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from rofl_sk._paths import PathLike, as_path
from rofl_sk._reporting import warn
from rofl_sk._validation import (
    check_memory,
    check_number,
    check_option,
    plain_arguments,
)
from rofl_sk.datasets._decoding import decode_image
from rofl_sk.gsm._filters import PATCH_SIZE
from rofl_sk.gsm._luminance import check_image

_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
# Values of TIFF's PhotometricInterpretation. Others below 7 are grey, RGB and YCbCr.
_WHITE_IS_ZERO, _PALETTE, _CMYK, _FIRST_RARE = 0, 3, 5, 7


def _misread_layout(path: Path, spec: Any) -> str | None:
    """Name a TIFF's layout, if the decoder gets it wrong without a word."""
    import OpenImageIO as oiio

    kind = spec.get_int_attribute("tiff:PhotometricInterpretation", -1)
    if kind == _WHITE_IS_ZERO and spec.format != oiio.UINT8:
        return "white as zero in more than 8 bits"
    if kind == _PALETTE and spec.alpha_channel >= 0:
        return "a palette with transparency"
    if kind == _CMYK:
        unconverted = oiio.ImageSpec()
        unconverted["oiio:RawColor"] = 1
        file: Any = oiio.ImageInput.open(str(path), unconverted)
        if file.spec().nchannels != 4:
            return "other inks than CMYK, or transparency"
    return "Lab or raw colours" if kind >= _FIRST_RARE else None


def _as_shown(pixels: np.ndarray, spec: Any) -> np.ndarray:
    """Turn a picture upright, and take the opacity out of its colours."""
    import OpenImageIO as oiio

    image = oiio.ImageBuf(pixels)
    image.specmod().alpha_channel = spec.alpha_channel
    is_tiff_with_alpha = "tiff:Compression" in spec and spec.alpha_channel >= 0
    if is_tiff_with_alpha and "tiff:UnassociatedAlpha" not in spec:
        image = oiio.ImageBufAlgo.unpremult(image, nthreads=1)
    if spec.getattribute("Orientation") in range(2, 9):  # 1 is upright
        image.orientation = spec["Orientation"]
        image = oiio.ImageBufAlgo.reorient(image, nthreads=1)
    return np.asarray(image.get_pixels(image.spec().format))


def _scale_to_white(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Divide signed and 32-bit integers by their largest value, if that is white."""
    if pixels.dtype == np.uint16 and 2**8 <= pixels.max() < 2**12:
        warn(
            f"{path} reaches only {pixels.max()} of 65535, as a 12-bit camera would, "
            "and responses depend on contrast. If its white is 4095, multiply by 16."
        )
    if pixels.dtype.kind == "f" or pixels.dtype in (np.uint8, np.uint16):
        return pixels
    low, high, white = pixels.min(), pixels.max(), np.iinfo(pixels.dtype).max
    if low < 0 or 1 < high < white / 8:
        raise ValueError(
            f"{path} holds {pixels.dtype} values from {low} to {high}, so it is not "
            "clear which are black and white. Save it with 8 or 16 unsigned bits, or "
            "scale it from 0 to 1 and pass the array."
        )
    return pixels / (white if high > 1 else 1)


def read_image(path: PathLike) -> np.ndarray:
    """Read a photograph as grey levels.

    Parameters
    ----------
    path : path-like
        A PNG, JPEG, TIFF, WebP or BMP file: grey, RGB, CMYK or with a palette. An
        integer's largest value is white, and so is a float's 1. Signed or 32-bit
        integers that are negative, or stay below an eighth of that value, are refused
        as ambiguous. The picture is turned upright by its EXIF tag. Of a stack, only
        the first page is read. A TIFF may not be in Lab.

    Returns
    -------
    ndarray of shape (height, width)
        Luma (ITU-R BT.709), from 0 for black to 1 for white. What is transparent is
        mid-grey.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from rofl_sk.datasets import read_image
    >>> read_image(files("sklearn.datasets.images") / "china.jpg").shape
    (427, 640)
    """
    path = as_path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name one picture in it.")
    check_option(path.suffix.lower(), f"The suffix of {path}", _SUFFIXES)
    pixels, spec = decode_image(path)
    if layout := _misread_layout(path, spec):
        raise ValueError(f"{path} stores {layout}. Save it as plain grey or RGB.")
    pixels = _as_shown(pixels, spec)
    if spec.alpha_channel < 0 or spec.getattribute("bmp:version") == 3:
        pixels = pixels[..., : 3 if spec.nchannels >= 3 else 1]  # the rest is filler
    return check_image(_scale_to_white(pixels, path), name=str(path))


def _list_images(images: PathLike | Iterable[PathLike | ArrayLike]) -> list:
    if isinstance(images, np.ndarray) and images.dtype.kind in "buif":
        raise ValueError(
            f"images is one array, of shape {images.shape}. Put each picture in a list."
        )
    if isinstance(images, str | os.PathLike) and as_path(images).is_dir():
        return sorted(
            path
            for path in as_path(images).iterdir()
            if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")
        )
    if isinstance(images, str) or not isinstance(images, Iterable):
        images = [images]
    sources = list(images)
    for source in sources:
        if isinstance(source, str | os.PathLike) and not as_path(source).exists():
            raise FileNotFoundError(
                f"The file or folder {as_path(source).absolute()} does not exist. Name "
                "a folder, or list the files: wildcards are not expanded."
            )
    return sources


@plain_arguments
def sample_patches(
    images: PathLike | Iterable[PathLike | ArrayLike],
    n_patches: int = 25_000,
    *,
    size: int = PATCH_SIZE,
    random_state: int | np.random.RandomState | None = None,
) -> np.ndarray:
    """Draw grey patches from photographs, equally many from each, in random order.

    Parameters
    ----------
    images : path-like, or iterable of path-like or array-like
        A folder of image files, one file, or a list of files, arrays or Pillow images.
        They may differ in size, colour and bit depth (see `read_image`). Files are read
        one at a time. Arrays other than uint8 and uint16 should run from 0 to 1.
    n_patches : int, default=25000
        How many to draw in all. They may overlap.
    size : int, default=21
        A patch's side in pixels. The default is what `CenterSurroundFilters` covers.
    random_state : int, RandomState instance or None, default=None
        Seeds the positions.

    Returns
    -------
    ndarray of shape (n_patches, size, size)
        float32, from 0 for black to 1 for white.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from rofl_sk.datasets import sample_patches
    >>> sample_patches([load_sample_image("china.jpg")], 100, random_state=0).shape
    (100, 21, 21)
    """
    check_number(n_patches, "n_patches", 1, integer=True)
    check_number(size, "size", 1, integer=True)
    check_memory(
        12.0 * n_patches * size**2, f"{n_patches:,} patches", "Draw fewer at a time."
    )
    sources = _list_images(images)
    if not sources:
        raise ValueError(
            f"There are no images in {images!r}. In a folder, they are the files that "
            f"end in {', '.join(_SUFFIXES)}."
        )
    rng = check_random_state(random_state)
    shares = np.array_split(rng.permutation(n_patches), len(sources))
    patches = np.empty((n_patches, size, size), dtype=np.float32)
    for rows, index in zip(shares, rng.permutation(len(sources)), strict=True):
        source = sources[index]
        if isinstance(source, str | os.PathLike):
            grey = check_image(read_image(source), size, str(source))
        else:
            grey = check_image(source, size, f"Item {index} of the list of images")
        windows = sliding_window_view(grey, (size, size))
        top, left = (rng.randint(n, size=len(rows)) for n in windows.shape[:2])
        patches[rows] = windows[top, left]
    return patches
