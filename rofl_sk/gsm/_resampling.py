"""Pictures at another resolution, without aliasing."""

import math

import numpy as np
from PIL import Image
from sklearn.utils import gen_batches

from rofl_sk._images.color import to_luminance
from rofl_sk.gsm._kernels import FILTER_DIAMETER, PATCH_SIZE

_LOBES = 3
_PIXELS_PER_BATCH = 2**21


def line_weights(
    n_pixels: int, middle: float, step: float, size: int
) -> tuple[slice, np.ndarray]:
    """Return the pixels and the Lanczos weights for `size` samples around `middle`.

    Pixel i is at position i, and the pixels at the ends go on outwards. Pillow has
    neither that nor a batch of pictures.
    """
    positions, width = middle + step * (np.arange(size) - size // 2), max(step, 1.0)
    first, last = positions[0] - _LOBES * width, positions[-1] + _LOBES * width
    pixels = np.arange(math.ceil(first), math.floor(last) + 1)
    distance = (pixels - positions[:, None]) / width
    weights = np.sinc(distance) * np.sinc(distance / _LOBES) * (abs(distance) < _LOBES)
    used, starts = np.unique(pixels.clip(0, n_pixels - 1), return_index=True)
    weights = np.add.reduceat(weights, starts, axis=1)
    return slice(used[0], used[-1] + 1), weights / weights.sum(axis=1, keepdims=True)


def resample(
    images: np.ndarray, middles: np.ndarray, step: float, size: int, dtype: type = float
) -> np.ndarray:
    """Map images (n, height, width, channels) to grey squares, less a constant each.

    `middles` is the row and the column of the squares' middle.
    """
    (rows, down), (columns, across) = (
        line_weights(n_pixels, middle, step, size)
        for n_pixels, middle in zip(images.shape[1:3], middles, strict=True)
    )
    seen = images[:, rows, columns]
    squares: np.ndarray = np.empty((len(images), size, size), dtype)
    for batch in gen_batches(len(images), _PIXELS_PER_BATCH // seen[0].size + 1):
        grey = to_luminance(seen[batch])  # less a constant, so that blanks stay exact
        squares[batch] = down @ (grey - grey[:, :1, :1]) @ across.T
    return squares


def resize(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a picture (height, width) in another `shape`, with the same extent."""
    low, span = image.min(), np.ptp(image) or 1.0  # Pillow has only single precision
    scaled = Image.fromarray(((image - low) / span).astype(np.float32))
    resized = scaled.resize((shape[1], shape[0]), Image.Resampling.LANCZOS)
    return low + span * np.asarray(resized, np.float64)


def crop_field(images: np.ndarray, field: np.ndarray, wavelength: float) -> np.ndarray:
    """Resample images (n, height, width, channels) to grey patches (n, 21, 21).

    `field` is a receptive field's x, y and diameter, in pixels from the images' middle
    with y up. It becomes the 9 pixels that the centre filters cover.
    """
    x, y, diameter = field
    step = diameter / FILTER_DIAMETER
    if step * wavelength <= 2:
        raise ValueError(
            f"A receptive field is {diameter:g} pixels across, too few to hold the "
            "filters' stripes. Check diameter (in degrees) and pixels_per_degree."
        )
    for size, middle in zip(images.shape[1:3], (-y, x), strict=True):
        if abs(middle) + step * (PATCH_SIZE // 2) > size / 2:
            raise ValueError(
                f"A receptive field at ({x:g}, {y:g}) pixels has a surround "
                f"{step * PATCH_SIZE:g} pixels across, which leaves the images of "
                f"{images.shape[1]} x {images.shape[2]}. Check origin and diameter (in "
                "degrees), or pad the images with the screen's background."
            )
    middles = (np.array(images.shape[1:3]) - 1) / 2 + (-y, x)
    return resample(images, middles, step, PATCH_SIZE)
