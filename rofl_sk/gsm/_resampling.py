"""Pictures at another resolution, without aliasing."""

import math

import numpy as np
from PIL import Image
from scipy.sparse import csr_array
from sklearn.utils import gen_batches

from rofl_sk._images.color import to_luminance
from rofl_sk.gsm._filters import FILTER_DIAMETER, PATCH_SIZE

_LOBES = 3
_PIXELS_PER_BATCH = 2**21


def lanczos_weights(n_pixels: int, positions: np.ndarray, step: float) -> csr_array:
    """Return the matrix that samples a line of pixels at `positions`, `step` apart.

    Pixel i is at position i, and the pixels at the ends go on outwards.
    """
    width = max(step, 1.0)
    reach = math.ceil(_LOBES * width)
    pixels = np.round(positions)[:, None] + np.arange(-reach, reach + 1)
    distance = (pixels - positions[:, None]) / width
    weights = np.sinc(distance) * np.sinc(distance / _LOBES) * (abs(distance) < _LOBES)
    weights /= weights.sum(axis=1, keepdims=True)
    rows = np.arange(len(positions)).repeat(pixels.shape[1])
    columns = pixels.clip(0, n_pixels - 1).astype(np.intp).ravel()
    return csr_array((weights.ravel(), (rows, columns)), (len(positions), n_pixels))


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
    windows, weights = [], []
    for size, middle in zip(images.shape[1:3], (-y, x), strict=True):
        if abs(middle) + step * (PATCH_SIZE // 2) > size / 2:
            raise ValueError(
                f"A receptive field at ({x:g}, {y:g}) pixels has a surround "
                f"{step * PATCH_SIZE:g} pixels across, which leaves the images of "
                f"{images.shape[1]} x {images.shape[2]}. Check origin and diameter (in "
                "degrees), or pad the images with the screen's background."
            )
        offsets = step * (np.arange(PATCH_SIZE) - PATCH_SIZE // 2)
        matrix = lanczos_weights(size, (size - 1) / 2 + middle + offsets, step)
        windows.append(slice(matrix.indices.min(), matrix.indices.max() + 1))
        weights.append(matrix[:, windows[-1]].toarray())
    seen = images[:, windows[0], windows[1]]
    patches = np.empty((len(images), PATCH_SIZE, PATCH_SIZE))
    for rows in gen_batches(len(images), _PIXELS_PER_BATCH // seen[0].size + 1):
        grey = to_luminance(seen[rows])  # less a constant, so that blanks stay exact
        patches[rows] = weights[0] @ (grey - grey[:, :1, :1]) @ weights[1].T
    return patches
