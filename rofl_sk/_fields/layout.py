"""The layout of model-sized fields: (2, rows, columns), with row 0 at the bottom."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._angles import check_fov
from rofl_sk._arrays import as_array, check_numeric
from rofl_sk._fields.names import in_pixel_order, named_shape, passes_for_square
from rofl_sk._reporting import warn
from rofl_sk._tables import column_labels
from rofl_sk._validation import check_number, check_option

MAX_SIZE = 4096

Size = int | tuple[int, int]


def check_grid(size: Any, fov: float, least: int) -> tuple[int, int]:
    """Return a field's (rows, columns), from one side or both, and check its extent."""
    if np.shape(size) not in ((), (2,)):
        raise ValueError(f"size must be an integer or (rows, columns); got {size!r}.")
    rows, columns = (
        check_number(side, "size", least, MAX_SIZE, integer=True)
        for side in (size if np.ndim(size) else (size, size))
    )
    check_fov(fov)
    if (height := fov * (rows - 1) / (columns - 1)) >= 90:
        raise ValueError(
            f"fov={fov:g} is the half-width, so size=({rows}, {columns}) reaches "
            f"{height:.3g} degrees up and down. Lower fov until that is under 90."
        )
    return rows, columns


def sample_angles(size: Size, fov: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the x of each column, out to `fov`, and the y of each row, in degrees."""
    rows, columns = size if isinstance(size, tuple) else (size, size)
    height = fov * ((rows - 1) / (columns - 1)) if rows != columns else fov
    return np.linspace(-fov, fov, columns), np.linspace(-height, height, rows)


def warn_if_passes_for_square(shape: tuple[int, int]) -> None:
    """Warn that flat rows of this shape will be misread."""
    if passes_for_square(shape):
        warn(
            f"A flat row of a field of {shape[0]} × {shape[1]} is as long as one of a "
            "square field, and would be taken for it. Pass it on as "
            f"X.reshape(-1, 2, {shape[0]}, {shape[1]}), or as a table with named "
            "columns. A size with one more row or column has no such twin."
        )


def read_flow(
    X: Any, name: str, **options: Any
) -> tuple[np.ndarray, tuple[int, int] | None]:
    """Return flow as an array, and the fields' shape if it is stated.

    It is stated by the array's own shape (n, 2, rows, columns), or by a table's names.
    """
    values = as_array(in_pixel_order(X, keeps_shape=True), name, **options)
    # A last axis of 2 may be the channels of dense flow.
    if values.ndim == 4 and values.shape[1] == 2 and values.shape[3] > 2:
        return values, (values.shape[2], values.shape[3])
    return values, named_shape(column_labels(X))


def as_fields(X: Any, **options: Any) -> np.ndarray:
    """Return flow as (n, 2, rows, columns). Flat rows without names must be square."""
    values, shape = read_flow(X, "flow", **options)
    return values.reshape(len(values), 2, *(shape or 2 * [field_size(values.shape)]))


def check_fields(X: ArrayLike, *, square: bool = True) -> np.ndarray:
    """Return rows or fields of finite flow as float32 (n, 2, rows, columns)."""
    fields = as_fields(X)
    if square:
        field_size(fields.shape)
    return check_numeric(fields, "flow", dtype=np.float32, allow_nd=True)


def check_scale(scale: float | str) -> None:
    """Refuse a factor on speeds that is neither "auto" nor a positive number."""
    if isinstance(scale, str):
        check_option(scale, "scale", ["auto"])
    else:
        check_number(scale, "scale", 0, strict=True)


def field_size(shape: tuple[int, ...]) -> int:
    """Return the side of the flow fields in an array of this shape.

    The array is ``(n, 2 * size * size)`` or ``(n, 2, size, size)``.
    """
    size = math.isqrt(math.prod(shape[1:]) // 2)
    if size and tuple(shape[1:]) in ((2 * size * size,), (2, size, size)):
        return size
    hint = ""
    if len(shape) == 4 and shape[-1] == 2:
        hint = " The channels seem to come last: use np.moveaxis(X, -1, 1)."
    elif len(shape) in (1, 3):
        hint = " Reshape your data with X[None] if it is a single field."
    elif len(shape) == 4 and shape[1] == 2:
        hint = " Only square fields are taken here."
    elif len(shape) == 2 and shape[1] % 2 == 0:
        hint = (
            " If the fields are not square, a flat row does not say their shape. The "
            "baselines, probes and plots take X.reshape(-1, 2, rows, columns)."
        )
    raise ValueError(
        "Flow must have shape (n, 2 * size * size) or (n, 2, size, size); "
        f"got {tuple(shape)}.{hint}"
    )


def check_origin(origin: Any) -> tuple[float, float]:
    """Return a position as (x, y) in degrees."""
    if np.shape(origin) != (2,):
        raise ValueError(f"origin must be (x, y) in degrees; got {origin!r}.")
    if isinstance(origin, pd.Series) and set(origin.index) == {"x", "y"}:
        origin = origin[["x", "y"]]
    x, y = (check_number(value, "Each part of origin", -180, 180) for value in origin)
    return x, y
