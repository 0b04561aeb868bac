"""One grey scale for pictures of any colour layout and bit depth."""

import os
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array
from rofl_sk._reporting import warn

_LUMA = np.array([0.2126, 0.7152, 0.0722])  # ITU-R BT.709
_BACKGROUND = 0.5
_MAX_UNSIGNED, _MAX_SIGNED = 4, 50  # room for highlights, and for z-scored pictures


def check_range(pixels: np.ndarray, name: str) -> None:
    """Warn of pixels that seem to be on another scale than their dtype implies."""
    if pixels.dtype.itemsize == 1 and pixels.dtype.kind in "bu":
        return
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        white, is_odd = 65535, 0 < high <= 255
    else:
        white, is_odd = 1, max(high, -low) > (_MAX_SIGNED if low < 0 else _MAX_UNSIGNED)
    if is_odd:
        warn(
            f"{name} runs from {low:g} to {high:g}, but in {pixels.dtype} black is 0 "
            f"and white is {white}, and responses depend on contrast. Divide it by "
            "its white level, such as 255, or pass it as uint8."
        )


def to_luminance(pixels: np.ndarray) -> np.ndarray:
    """Map pixels (..., 1 to 4 channels) to float64 grey (...), 0 black and 1 white.

    8- and 16-bit unsigned integers are divided by their largest value. Other numbers
    are taken as they are. What is transparent shows mid-grey.
    """
    values = pixels.astype(np.float64)
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 2:
        values /= np.iinfo(pixels.dtype).max
    n_channels = pixels.shape[-1]
    grey = values[..., 0]
    if n_channels >= 3:  # by differences, so that grey stored as colour is unchanged
        grey = grey + (values[..., 1:3] - values[..., :1]) @ _LUMA[1:]
    if n_channels in (2, 4):
        grey = grey + (1 - values[..., -1]) * (_BACKGROUND - grey)
    return grey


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


def to_planes(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield grey, or red, green and blue, each scaled as by `to_luminance`."""
    n_colors = 3 if pixels.shape[-1] >= 3 else 1
    for color in range(n_colors):
        yield to_luminance(pixels[..., [color, *range(n_colors, pixels.shape[-1])]])


def to_opponent_channels(planes: list[np.ndarray]) -> list[np.ndarray]:
    """Map planes to luminance and, if in colour, R - G and B - (R + G) / 2."""
    if len(planes) == 1:
        return planes
    red, green, blue = planes
    return [to_luminance(np.dstack(planes)), red - green, blue - (red + green) / 2]
