"""Luminance and colour channels, from pixels of any layout and bit depth."""

from collections.abc import Iterator

import numpy as np

_LUMA = np.array([0.2126, 0.7152, 0.0722])  # ITU-R BT.709
_BACKGROUND = 0.5


def white_level(dtype: np.dtype) -> int:
    """Return the value of white: the largest of uint8 and uint16, and otherwise 1."""
    return np.iinfo(dtype).max if dtype.kind == "u" and dtype.itemsize <= 2 else 1


def to_luminance(pixels: np.ndarray) -> np.ndarray:
    """Map pixels (..., 1 to 4 channels) to float64 grey (...), 0 black and 1 white.

    They are divided by their `white_level`. Transparent pixels are mid-grey.
    """
    values = pixels.astype(np.float64)
    if (white := white_level(pixels.dtype)) != 1:
        values /= white
    n_channels = pixels.shape[-1]
    grey = values[..., 0]
    if n_channels >= 3:  # by differences, so that grey stored as colour is unchanged
        grey = grey + (values[..., 1:3] - values[..., :1]) @ _LUMA[1:]
    if n_channels in (2, 4):
        grey = grey + (1 - values[..., -1]) * (_BACKGROUND - grey)
    return grey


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
