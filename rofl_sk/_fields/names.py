"""The names of a flat field's columns, such as ``vx_r0_c3``, and their order."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._tables import column_labels, match_columns

_PIXEL_NAME = re.compile(r"v[xy]_r(\d+)_c(\d+)")


def pixel_names(size: int | tuple[int, int]) -> np.ndarray:
    """Name the columns of a flat field by component, row and column: ``vx_r0_c3``."""
    pixels = list(np.ndindex(size if isinstance(size, tuple) else (size, size)))
    names = [f"v{axis}_r{i}_c{j}" for axis in "xy" for i, j in pixels]
    return np.asarray(names, dtype=object)


def named_shape(labels: Iterable[Any] | None) -> tuple[int, int] | None:
    """Return the field's (rows, columns) if the labels are its `pixel_names`."""
    found = [] if labels is None else [_PIXEL_NAME.fullmatch(str(n)) for n in labels]
    if not found or not all(found):
        return None
    rows, columns = (1 + max(int(m[i]) for m in found if m) for i in (1, 2))
    return (rows, columns) if 2 * rows * columns == len(found) else None


def passes_for_square(shape: tuple[int, int]) -> bool:
    """Tell whether a field is not square, but has as many pixels as one that is."""
    return shape[0] != shape[1] and math.isqrt(n := math.prod(shape)) ** 2 == n


def in_pixel_order(X: Any, *, keeps_shape: bool = False) -> Any:
    """Put the columns of flow in order, if it is a table that has `pixel_names`.

    A field that `passes_for_square` is refused, unless the caller `keeps_shape`.
    """
    labels = column_labels(X)
    if labels is None:
        return X
    shape = named_shape(labels)
    if shape and passes_for_square(shape) and not keeps_shape:
        raise ValueError(
            f"X holds fields of {shape[0]} × {shape[1]} pixels, which would be taken "
            "for square ones here. Make them square, or a row or a column larger."
        )
    names = pixel_names(shape or math.isqrt(len(labels) // 2))
    return match_columns(X, names, "X") if labels.isin(names).any() else X


def with_fitted_names(model: Any, rows: Any) -> Any:
    """Return an array of flow as a table in the model's order, if it learned names."""
    names = getattr(model, "feature_names_in_", ())
    if not isinstance(rows, np.ndarray) or rows.shape[1:] != (len(names),):
        return rows
    shape = named_shape(names)
    return pd.DataFrame(rows, columns=pixel_names(shape) if shape else names)[names]
