"""Photographs, and patches drawn from them."""

import os
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from rofl_sk._images.checks import check_image, check_range
from rofl_sk._images.color import to_luminance, to_planes
from rofl_sk._images.files import SUFFIXES, note_lost_color, read_pixels
from rofl_sk._memory import check_memory
from rofl_sk._paths import PathLike, as_path
from rofl_sk._validation import check_number, check_option, plain_arguments


def read_image(path: PathLike, *, color: bool | None = None) -> np.ndarray:
    """Read a photograph as grey levels, or in colour.

    Parameters
    ----------
    path : path-like
        A PNG, JPEG, TIFF, WebP or BMP file: grey, RGB, CMYK or with a palette. An
        integer's largest value is white, and so is a float's 1. Signed or 32-bit
        integers that are negative, or stay below an eighth of that value, are refused
        as ambiguous. The picture is turned upright by its EXIF tag. Of a stack, only
        the first page is read. A TIFF may not be in Lab.
    color : bool, default=None
        Whether to return red, green and blue. None gives grey, as False does, but
        :func:`~rofl_sk.gsm.saliency_map` then warns if the file had colour.

    Returns
    -------
    ndarray of shape (height, width), or (height, width, 3) with `color`
        From 0 for black to 1 for white. Grey is luma (ITU-R BT.709). What is
        transparent is mid-grey.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from rofl_sk.datasets import read_image
    >>> read_image(files("sklearn.datasets.images") / "china.jpg").shape
    (427, 640)
    """
    if color is not None:
        check_option(color, "color", [True, False])
    pixels = read_pixels(path)
    check_range(pixels, str(path))
    if color:
        return np.dstack(list(to_planes(pixels))) * np.ones(3)
    grey = to_luminance(pixels).copy()  # owns its memory, so that views lead to it
    if color is None and pixels.shape[2] >= 3 and np.diff(pixels[..., :3]).any():
        note_lost_color(grey)
    return grey


def _list_images(images: PathLike | Iterable[PathLike | ArrayLike]) -> list:
    if isinstance(images, np.ndarray) and images.dtype.kind in "buif":
        raise ValueError(
            f"images is one array, of shape {images.shape}. Put each picture in a list."
        )
    if isinstance(images, str | os.PathLike) and as_path(images).is_dir():
        return sorted(
            path
            for path in as_path(images).iterdir()
            if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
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
    size: int = 21,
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
            f"end in {', '.join(SUFFIXES)}."
        )
    rng = check_random_state(random_state)
    shares = np.array_split(rng.permutation(n_patches), len(sources))
    patches = np.empty((n_patches, size, size), dtype=np.float32)
    for rows, index in zip(shares, rng.permutation(len(sources)), strict=True):
        source = sources[index]
        if isinstance(source, str | os.PathLike):
            grey = check_image(read_pixels(source), size, str(source))
        else:
            grey = check_image(source, size, f"Item {index} of the list of images")
        windows = sliding_window_view(grey, (size, size))
        top, left = (rng.randint(n, size=len(rows)) for n in windows.shape[:2])
        patches[rows] = windows[top, left]
    return patches
