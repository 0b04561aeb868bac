"""Where people look in a photograph, from the binary mixture's neurons."""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter

from rofl_sk._images.checks import check_pixels, check_range
from rofl_sk._images.color import to_opponent_channels, to_planes
from rofl_sk.gsm._batches import blas_threads_taken
from rofl_sk.gsm._filters import PATCH_SIZE, apply_kernels
from rofl_sk.gsm._layout import ORIENTATIONS
from rofl_sk.gsm._resampling import resize
from rofl_sk.gsm._v1 import V1Transformer

# A picture's size is the square root of its number of pixels.
_SIZES = 252 * 2 ** (-np.arange(6) / 2)  # at which it is filtered, if it is that large
_SIZE_WEIGHTS = (1, 1, 1, 1, 1, 0.5)  # the last serves displays of a few large items
_GRID_SIZE = 64  # at most, of the grid of neurons at each of those
_BLUR = 0.04  # the standard deviation, as a fraction of the size
_COLOR_WEIGHT = 0.5  # of red-green and blue-yellow, which take every second size
_FAINTEST = 0.1  # of the strongest view: no other is taken to have less contrast
_FLAT = 1e-9  # of the largest value: less contrast than this is round-off
_N_CENTER = 2 * len(ORIENTATIONS)

Respond = Callable[[np.ndarray], np.ndarray]


@cache
def _shipped() -> V1Transformer:
    return V1Transformer.from_pretrained("binary")


def _shrunk(shape: tuple[int, ...], size: float) -> tuple[int, ...]:
    """Return `shape` at a smaller `size`, or as it is."""
    factor = min(size / math.sqrt(math.prod(shape)), 1.0)
    return tuple(max(round(factor * side), 1) for side in shape)


def _filter_on_grid(channel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Shrink a channel to `shape` and filter it on a grid: (rows, columns, 72)."""
    stride = max(math.ceil(math.sqrt(math.prod(shape)) / _GRID_SIZE), 2)
    padded = np.pad(resize(channel, shape), PATCH_SIZE // 2, mode="symmetric")
    windows = sliding_window_view(padded, (PATCH_SIZE, PATCH_SIZE))
    top, left = ((side - 1) % stride // 2 for side in shape)
    windows, kernels = windows[top::stride, left::stride], _shipped().filters_.kernels_
    return np.array([apply_kernels(row, kernels) for row in windows])


def _contrast(outputs: np.ndarray) -> float:
    """Return the root mean square of the centre filters' outputs."""
    return float(np.sqrt(np.mean(outputs[..., :_N_CENTER] ** 2)))


def _views(pixels: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Yield a weight and filter outputs for each channel and size that has contrast.

    The outputs have the contrast of the model's training photographs, so that its
    floor on contrast falls at the same place for any picture.
    """
    weights: dict[tuple[int, ...], float] = {}
    for size, weight in zip(_SIZES, _SIZE_WEIGHTS, strict=True):
        weights.setdefault(_shrunk(pixels.shape[:2], size), weight)
    levels = list(weights.items())
    planes = [resize(plane, levels[0][0]) for plane in to_planes(pixels)]
    grey, *colors = to_opponent_channels(planes)
    views = [(weight, _filter_on_grid(grey, shape)) for shape, weight in levels]
    views += [
        (_COLOR_WEIGHT * weight, _filter_on_grid(channel, shape))
        for channel in colors
        for shape, weight in levels[::-2]
    ]
    model, contrasts = _shipped(), [_contrast(outputs) for _, outputs in views]
    trained = np.sqrt(model.noise_variance_[:_N_CENTER].mean() / model.reg_covar)
    flat = _FLAT * max(np.abs(channel).max() for channel in (grey, *colors))
    for (weight, outputs), contrast in zip(views, contrasts, strict=True):
        if contrast > flat:
            outputs *= trained / max(contrast, _FAINTEST * max(contrasts))
            yield weight, outputs


def map_responses(image: ArrayLike, respond: Respond) -> np.ndarray:
    """Run `saliency_map` with any function from filter outputs to four responses."""
    pixels = check_pixels(image)
    if pixels.shape[2] in (2, 4):  # opacity alone has a scale that matters
        check_range(pixels, "The image")
    total = np.zeros(_shrunk(pixels.shape[:2], _SIZES[2]))
    with blas_threads_taken():
        views = list(_views(pixels))
    for weight, outputs in views:
        pooled = respond(outputs.reshape(-1, outputs.shape[2])).sum(axis=1) ** 2
        total += weight * resize(pooled.reshape(outputs.shape[:2]), total.shape)
    # Beyond the edges is a typical value, which damps what mirroring made there.
    blur = _BLUR * math.sqrt(total.size)
    total = gaussian_filter(total, blur, mode="constant", cval=np.median(total))
    total = resize(total, pixels.shape[:2])
    low, high = total.min(), total.max()
    if high - low <= _FLAT * high:
        return np.zeros(total.shape)
    return ((total - low) / (high - low)) ** 2


def saliency_map(image: ArrayLike) -> np.ndarray:
    """Predict where people look in a photograph.

    The shipped binary :class:`V1Transformer` looks at the picture's luminance and two
    colour channels, at up to six resolutions. Saliency is high where its neurons
    respond and their surrounds do not suppress them. See
    :ref:`the guide <gsm_saliency>`.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, channels)
        Grey, RGB or RGBA, of any size. The map does not depend on its brightness or
        contrast, so floats may run to 1 or to 255, unless there is an alpha channel.

    Returns
    -------
    ndarray of shape (height, width)
        From 0 at the least salient pixel to 1 at the most, or all 0 for a uniform
        picture. It leaves out the bias that people have towards the middle.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.gsm import bar_display, saliency_map
    >>> orientations = np.zeros((9, 9))
    >>> orientations[2, 6] = 90
    >>> saliency = saliency_map(bar_display(orientations, spacing=6))
    >>> [int(i) // 6 for i in np.unravel_index(saliency.argmax(), saliency.shape)]
    [2, 6]
    """
    return map_responses(image, _shipped()._respond)
