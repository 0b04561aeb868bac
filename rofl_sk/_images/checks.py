"""Checks of the shape and the range of pictures."""

import os

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array
from rofl_sk._images.color import to_luminance, white_level
from rofl_sk._reporting import warn

_MAX_UNSIGNED, _MAX_SIGNED = 4, 50  # room for highlights, and for z-scored pictures


def check_range(pixels: np.ndarray, name: str) -> None:
    """Warn of pixels that seem to be on another scale than their dtype implies."""
    if pixels.dtype.itemsize == 1 and pixels.dtype.kind in "bu":
        return
    low, high = float(pixels.min()), float(pixels.max())
    if (white := white_level(pixels.dtype)) == 65535:
        is_odd = 0 < high <= 255
    else:
        is_odd = max(high, -low) > (_MAX_SIGNED if low < 0 else _MAX_UNSIGNED)
    if is_odd:
        warn(
            f"{name} runs from {low:g} to {high:g}, but in {pixels.dtype} black is 0 "
            f"and white is {white}, and responses depend on contrast. Divide it by "
            "its white level, such as 255, or pass it as uint8."
        )


def check_pixels(
    image: ArrayLike, min_size: int = 1, name: str = "The image"
) -> np.ndarray:
    """Return a grey, RGB or RGBA picture as (height, width, channels), or refuse it."""
    if isinstance(image, str | os.PathLike):
        raise ValueError(
            f"{name} must be an array of numbers; got the path {image!r}. Read it "
            "first, as with rofl_sk.datasets.read_image."
        )
    pixels = as_array(image, name)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise ValueError(
            f"{name} must have shape (height, width) or (height, width, channels), "
            f"with up to 4 channels; got {np.shape(image)}."
        )
    height, width = pixels.shape[:2]
    if min(height, width) < min_size:
        raise ValueError(
            f"{name} is too small: {height} x {width} pixels, where at least "
            f"{min_size} x {min_size} are needed."
        )
    if not np.isfinite(pixels).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return pixels


def check_image(
    image: ArrayLike, min_size: int = 1, name: str = "The image"
) -> np.ndarray:
    """Return a picture that passes `check_pixels` as luminance (height, width)."""
    pixels = check_pixels(image, min_size, name)
    check_range(pixels, name)
    return to_luminance(pixels)
