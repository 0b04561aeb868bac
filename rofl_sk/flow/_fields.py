"""The layout of model-sized flow fields: (2, size, size), with row 0 at the bottom."""

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array, check_numeric, in_pixel_order
from rofl_sk._validation import check_number, check_option, field_size

MAX_SIZE = 4096


def check_fields(X: ArrayLike) -> np.ndarray:
    """Return rows or fields of finite flow as float32 of shape (n, 2, size, size)."""
    X = as_array(in_pixel_order(X), "flow")
    size = field_size(X.shape)
    X = check_numeric(X, "flow", dtype=np.float32, allow_nd=True)
    return np.reshape(X, (-1, 2, size, size))


def check_scale(scale: float | str) -> None:
    """Refuse a factor on speeds that is neither "auto" nor a positive number."""
    if isinstance(scale, str):
        check_option(scale, "scale", ["auto"])
    else:
        check_number(scale, "scale", 0, strict=True)
