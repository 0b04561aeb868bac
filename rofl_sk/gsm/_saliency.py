"""Saliency maps of photographs, from model V1 neurons."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter

from rofl_sk._images.checks import check_pixels, check_range
from rofl_sk._images.color import to_opponent_channels, to_planes
from rofl_sk._images.files import has_lost_color, read_pixels
from rofl_sk._paths import PathLike
from rofl_sk._reporting import warn
from rofl_sk._threads import blas_threads_taken
from rofl_sk.gsm._kernels import PATCH_SIZE, apply_kernels
from rofl_sk.gsm._neuron_model import NeuronModel
from rofl_sk.gsm._neurons import as_neuron_model
from rofl_sk.gsm._resampling import resize
from rofl_sk.gsm._v1 import V1Transformer

# A picture's size is the square root of its number of pixels. It is filtered at each of
# these that it reaches, with these weights. The last serves a few large items.
SIZES = {252 * 2 ** (-k / 2): weight for k, weight in enumerate([1, 1, 1, 1, 1, 0.5])}
_MAP_SIZE = 126  # at which the views are added
_GRID_SIZE = 64  # at most, of the grid of neurons at each of those
_BLUR = 0.04  # the standard deviation, as a fraction of the size
_COLOR_WEIGHT = 0.5  # of red-green and blue-yellow, which take every second size
_FAINTEST = 0.1  # of the strongest view: no other is taken to have less contrast
_FLAT = 1e-9  # of the largest value: less contrast than this is round-off

Sizes = Mapping[float, float]
Respond = Callable[[np.ndarray], np.ndarray]


@cache
def _shipped(surround: str) -> V1Transformer:
    return V1Transformer.from_pretrained(surround)


def _shrunk(shape: tuple[int, ...], size: float) -> tuple[int, ...]:
    """Return `shape` at a smaller `size`, or as it is."""
    factor = min(size / math.sqrt(math.prod(shape)), 1.0)
    return tuple(max(round(factor * side), 1) for side in shape)


def _filter_on_grid(
    channel: np.ndarray, shape: tuple[int, ...], kernels: np.ndarray
) -> np.ndarray:
    """Shrink a channel to `shape` and filter it on a grid: (rows, columns, n)."""
    stride = max(math.ceil(math.sqrt(math.prod(shape)) / _GRID_SIZE), 2)
    padded = np.pad(resize(channel, shape), PATCH_SIZE // 2, mode="symmetric")
    windows = sliding_window_view(padded, (PATCH_SIZE, PATCH_SIZE))
    top, left = ((side - 1) % stride // 2 for side in shape)
    windows = windows[top::stride, left::stride]
    return np.array([apply_kernels(row, kernels) for row in windows])


def _views(
    pixels: np.ndarray, model: NeuronModel, sizes: Sizes
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield a weight and filter outputs for each channel and size that has contrast.

    The outputs have the contrast of the model's training photographs, so that its
    floor on contrast falls at the same place for any picture.
    """
    weights: dict[tuple[int, ...], float] = {}
    for size, weight in sizes.items():
        weights.setdefault(_shrunk(pixels.shape[:2], size), weight)
    levels = list(weights.items())
    planes = [resize(plane, levels[0][0]) for plane in to_planes(pixels)]
    grey, *colors = to_opponent_channels(planes)
    kernels, center = model.filters.kernels_, slice(model.n_center)
    views = [
        (weight, _filter_on_grid(grey, shape, kernels)) for shape, weight in levels
    ]
    views += [
        (_COLOR_WEIGHT * weight, _filter_on_grid(channel, shape, kernels))
        for channel in colors
        for shape, weight in levels[::-2]
    ]
    contrasts = [np.sqrt(np.mean(outputs[..., center] ** 2)) for _, outputs in views]
    trained = np.sqrt(model.parameters.noise[center].mean() / model.reg_covar)
    flat = _FLAT * max(np.abs(channel).max() for channel in (grey, *colors))
    for (weight, outputs), contrast in zip(views, contrasts, strict=True):
        if contrast > flat:
            outputs *= trained / max(contrast, _FAINTEST * max(contrasts))
            yield weight, outputs


def map_responses(
    image: ArrayLike, model: NeuronModel, respond: Respond, sizes: Sizes = SIZES
) -> np.ndarray:
    """Run `saliency_map` with any function from filter outputs to four responses."""
    pixels = check_pixels(image)
    if pixels.shape[2] in (2, 4):  # opacity alone has a scale that matters
        check_range(pixels, "The image")
    total = np.zeros(_shrunk(pixels.shape[:2], _MAP_SIZE))
    with blas_threads_taken():
        views = list(_views(pixels, model, sizes))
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


def saliency_map(image: ArrayLike | PathLike, model: Any = "binary") -> np.ndarray:
    """Predict where people look in a photograph.

    Model V1 neurons look at the picture's luminance and two colour channels, at up to
    six resolutions. Saliency is high where they respond and their surrounds do not
    suppress them. See :ref:`the guide <gsm_saliency>`.

    Parameters
    ----------
    image : path-like, or array-like of shape (height, width[, channels])
        Grey, RGB or RGBA, of any size. The map does not depend on its brightness or
        contrast, so floats may run to 1 or to 255, unless there is an alpha channel.
    model : str, V1Transformer or ModelNeurons, default="binary"
        The kind of surround of a shipped :class:`V1Transformer`, or your own fitted
        neurons. "none" is the simplest, and predicts fixations on photographs as well.
        A surround makes an odd bar in a display stand out more.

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
    neurons = as_neuron_model(
        _shipped(model) if isinstance(model, str) else model, "model"
    )
    if isinstance(image, str | os.PathLike):
        image = read_pixels(image)
    elif has_lost_color(image):
        warn(
            "read_image has made this picture grey, and colour attracts the eye. Pass "
            "its path, or read it with color=True, or with color=False if you mean it."
        )
    return map_responses(image, neurons, neurons.respond)
