"""Oriented filters at a centre and on a ring around it, as functions of arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import gen_batches

from rofl_sk._center_surround import ORIENTATIONS, POSITIONS, SURROUND_RADIUS
from rofl_sk._images.color import to_luminance
from rofl_sk._tables import column_labels, match_columns

FILTER_DIAMETER = 9
PATCH_SIZE = 2 * SURROUND_RADIUS + FILTER_DIAMETER
WAVELENGTH = 3.5

_PHASES = ("even", "odd")
_PATCHES_PER_BATCH = 1024


def turned_grid(size: int, angle: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's distance across and along a line through a square's middle.

    The line is `angle` degrees anticlockwise from vertical, with row 0 at the top.
    """
    rows, columns = np.indices((size, size)) - (size - 1) / 2
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    return columns * cos - rows * sin, -columns * sin - rows * cos


def make_kernels(
    n_phases: int, wavelength: float, turn: float = 0.0, n_filters: int | None = None
) -> np.ndarray:
    """Return the first `n_filters`, or all 36 * n_phases, as (n_filters, 21, 21).

    Each has mean 0, norm 1 and an exact position. `turn` turns the whole bank
    anticlockwise about its middle, in degrees.
    """
    places = [(o, 0, 0) for o in ORIENTATIONS]
    places += [(o, p, SURROUND_RADIUS) for o in ORIENTATIONS for p in POSITIONS]
    places = places[: n_filters and n_filters // n_phases]
    orientation, position, distance = np.transpose(places)[..., None, None, None]
    across, along = turned_grid(PATCH_SIZE, orientation + turn)
    across += distance * np.sin(np.radians(position - orientation))
    along -= distance * np.cos(np.radians(position - orientation))
    radius = np.hypot(across, along) / FILTER_DIAMETER
    inside, phase = radius < 0.5, 2 * np.pi * across / wavelength
    window, *waves = np.zeros((3, *radius.shape))
    np.cos(np.pi * radius, out=window, where=inside)
    np.cos(phase, out=waves[0], where=inside)
    np.sin(phase, out=waves[1], where=inside)
    pairs = window * np.concatenate(waves[:n_phases], axis=1)
    pixels: dict[str, Any] = {"axis": (2, 3), "keepdims": True}
    pairs -= window * pairs.sum(**pixels) / window.sum(**pixels)
    return np.concatenate(pairs / np.linalg.norm(pairs, **pixels))


def filter_names(n_filters: int) -> list[str]:
    """Return the names of the 36 or 72 filters, in column order."""
    places = [f"center_{o}" for o in ORIENTATIONS]
    places += [f"surround_{o}_at_{p}" for o in ORIENTATIONS for p in POSITIONS]
    return [f"{a}_{b}" for a in places for b in _PHASES[: n_filters // len(places)]]


def are_filter_names(labels: Any) -> bool:
    """Tell whether `labels` are the `filter_names`, in any order."""
    if labels is None or len(labels) not in (36, 72):
        return False
    return set(labels) == set(filter_names(len(labels)))


def in_filter_order(R: Any) -> Any:
    """Put the columns of a table in order, if they have the filters' own names."""
    labels = column_labels(R)
    if labels is None or not are_filter_names(labels):
        return R
    return match_columns(R, filter_names(len(labels)), "X")


def apply_kernels(patches: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Filter grey patches (..., 21, 21) to rows (n_patches, n_filters)."""
    # The kernels ignore a constant. Taking one off first makes flat patches exactly 0.
    contrast = np.subtract(patches, patches[..., :1, :1], order="C")
    return contrast.reshape(-1, PATCH_SIZE**2) @ kernels.reshape(len(kernels), -1).T


def middle_of(patches: np.ndarray) -> np.ndarray:
    """Crop patches (n, height, width, ...) to their middle 21 x 21 pixels."""
    top, left = ((side - PATCH_SIZE) // 2 for side in patches.shape[1:3])
    return patches[:, top : top + PATCH_SIZE, left : left + PATCH_SIZE]


def filter_patches(patches: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Filter the middle of patches (n, height, width, channels) to (n, n_filters)."""
    patches = middle_of(patches)
    outputs = np.empty((len(patches), len(kernels)))
    for rows in gen_batches(len(patches), _PATCHES_PER_BATCH):
        outputs[rows] = apply_kernels(to_luminance(patches[rows]), kernels)
    return outputs


def convolve_in_strips(
    grey: np.ndarray, kernels: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of an image's rows with their outputs (n_pixels, n_filters)."""
    padded = np.pad(grey, PATCH_SIZE // 2, mode="reflect")
    windows = sliding_window_view(padded, (PATCH_SIZE, PATCH_SIZE))
    height, width = grey.shape
    for rows in gen_batches(height, math.ceil(4 * _PATCHES_PER_BATCH / width)):
        yield rows, apply_kernels(windows[rows], kernels)
