"""Checks of image patches, in any of the shapes that the estimators take."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._arrays import check_numeric
from rofl_sk._images.checks import check_range
from rofl_sk._tables import check_columns, column_labels
from rofl_sk.gsm._kernels import PATCH_SIZE


def _patch_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Return the height, width and channels of the patches in an array of `shape`."""
    side = math.isqrt(shape[1])
    if len(shape) == 2 and side**2 == shape[1]:
        height, width, channels = side, side, 1
    elif len(shape) == 3 or (len(shape) == 4 and shape[3] <= 4):
        height, width, channels = (*shape, 1)[1:4]
    else:
        raise ValueError(
            "Patches must have shape (n, height, width), (n, height, width, channels) "
            f"with up to 4 channels, or (n, side * side); got {shape}. For a single "
            "patch use X[None], and for a whole image use transform_image."
        )
    if min(height, width) < PATCH_SIZE:
        raise ValueError(
            f"The patches are too small: {height} x {width} pixels (shape {shape}), "
            f"where the filters cover {PATCH_SIZE} x {PATCH_SIZE}."
        )
    return height, width, channels


def check_patches(X: ArrayLike) -> np.ndarray:
    """Return patches as (n, height, width, channels), in their own dtype."""
    pixels = check_numeric(X, "X", allow_nd=True)
    return pixels.reshape(-1, *_patch_shape(pixels.shape))


def check_fitted_patches(estimator: Any, X: ArrayLike, reset: bool) -> np.ndarray:
    """Run `check_patches`, and record or compare the patches' shape and columns."""
    is_table = column_labels(X) is not None
    patches = check_patches(check_columns(estimator, X, reset=reset) if is_table else X)
    shape = patches.shape[1:3]
    if reset:
        estimator.patch_shape_ = shape
    elif shape != estimator.patch_shape_:
        raise ValueError(
            f"The patches have shape {shape}, but {type(estimator).__name__} was "
            f"fitted on {estimator.patch_shape_}."
        )
    if not is_table:
        check_columns(estimator, np.empty((0, math.prod(shape))), reset=reset)
    return patches


def read_patches(patches: ArrayLike) -> np.ndarray:
    """Run `check_patches`, and warn of pixels on another scale than their dtype's."""
    pixels = check_patches(patches)
    check_range(pixels, "patches")
    return pixels
