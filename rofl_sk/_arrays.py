"""The one way in for arrays and tables: masks, nullable types and column labels."""

import math
import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

FLOATS = [np.float64, np.float32]
"""The dtypes that large inputs may keep. Any other becomes the first."""

_SEQUENCES = (list, tuple)
_PIXEL_NAME = re.compile(r"v[xy]_r(\d+)_c(\d+)")
_PLAIN_SCALARS = {int, float, bool}


def list_names(names: Iterable[Any], limit: int = 10) -> str:
    """Join names for a message, cutting a long list short."""
    labels = [str(name) for name in names]
    rest = f" and {len(labels) - limit} more" if len(labels) > limit else ""
    return ", ".join(labels[:limit]) + rest


def _with_nan(values: np.ndarray, missing: Any, name: str, allow: bool) -> Any:
    """Return a copy of `values` with NaN where they are `missing`, if any are."""
    if not missing.any():
        return values
    if not allow:
        raise ValueError(
            f"{name} has masked or missing values (NaN), which are not allowed here. "
            "Fill them, or leave them out."
        )
    return np.where(missing, np.nan, values)


def _in_plain_colors(image: Any) -> Any:
    """Convert a Pillow image, whose palette or CMYK would pass for grey or RGBA."""
    if image.mode.startswith(("I", "F")):  # grey in more than 8 bits
        return image
    is_grey = image.mode in ("1", "L", "LA", "La")
    alpha = "A" if image.has_transparency_data else ""
    return image.convert(("L" if is_grey else "RGB") + alpha)


def _unwrap(values: Any, name: str, allow: bool) -> Any:
    """Replace each container that NumPy would misread by a plain array."""
    if isinstance(values, np.ma.MaskedArray):
        return _with_nan(np.asarray(values.data), np.ma.getmask(values), name, allow)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    pillow = sys.modules.get("PIL.Image")
    if pillow is not None and isinstance(values, pillow.Image):
        return np.asarray(_in_plain_colors(values))
    if isinstance(values, _SEQUENCES) and not set(map(type, values)) <= _PLAIN_SCALARS:
        return [_unwrap(item, name, allow) for item in values]
    return values


def as_array(
    values: Any, name: str, dtype: DTypeLike | None = None, *, missing: bool = False
) -> np.ndarray:
    """Return numbers in any container as an ndarray, without a copy if possible.

    A masked entry, ``pd.NA`` or None means missing. It becomes NaN if `missing`, and
    is refused otherwise. NaN itself, infinity and the shape are not checked.
    """
    if sparse.issparse(values):
        raise TypeError(f"{name} is sparse, and dense data is required: use toarray().")
    values = _unwrap(values, name, missing)
    try:
        array = np.asanyarray(values)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} must all have one shape ({error})"
        ) from error
    array = _unwrap(array, name, missing)  # a lazy array may only now show its mask
    if array.dtype.kind == "O":
        array = _with_nan(array, np.asarray(pd.isna(array)), name, missing)
        array = array.astype(np.float64)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must hold numbers, not strings, dates or durations; got the "
            f"dtype {array.dtype}. Convert it first."
        )
    return np.asarray(array, dtype)


def check_numeric(
    values: Any, name: str, *, missing: bool = False, **options: Any
) -> np.ndarray:
    """Do what `check_array` does with `options`, after `as_array`.

    With `missing`, NaN is allowed too.
    """
    options.setdefault("ensure_all_finite", "allow-nan" if missing else True)
    array = as_array(values, name, missing=missing)
    return check_array(array, input_name=name, **options)


def as_labels(values: Any, name: str) -> np.ndarray:
    """Return labels of any type, such as trials, as an array. None may be missing."""
    is_masked = isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    labels = np.asarray(values if is_masked else _unwrap(values, name, True))
    if is_masked or np.any(pd.isna(labels)):
        raise ValueError(
            f"{name} has missing labels (masked, NaN or None). Give each entry one."
        )
    native = labels.dtype if labels.dtype.isnative else labels.dtype.newbyteorder()
    return np.asarray(labels, native)  # pandas hashes no other byte order


def column_labels(table: Any) -> pd.Index | None:
    """Return the labels of a table's columns, of any type, or None for an array."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table.columns if table.ndim == 2 else None
    columns = getattr(table, "column_names", getattr(table, "columns", None))
    return None if columns is None else pd.Index(columns)  # pyarrow's or polars'


def target_labels(y: Any) -> pd.Index | None:
    """Return the labels of a table, a named Series or a list of tables; else None."""
    if isinstance(y, pd.Series) and y.name is not None:
        return pd.Index([y.name])
    return column_labels(y[0] if isinstance(y, list | tuple) and y else y)


def column_names(table: Any, n_columns: int) -> pd.Index:
    """Return the labels of a table's columns, or their positions if it has none."""
    labels = target_labels(table)
    return pd.RangeIndex(n_columns) if labels is None else labels


def check_same_rows(n_latent_rows: int, n_rows: int, name: str) -> None:
    """Refuse an array that does not have one row for each row of the latents."""
    if n_latent_rows != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has "
            f"{n_latent_rows} rows and {name} has {n_rows}. They must be equally long."
        )


def match_columns(table: Any, labels: Iterable[Any] | None, name: str) -> Any:
    """Return `table` with its columns in the order of `labels`.

    Columns go by position if either side has no labels. pandas' default labels,
    0, 1, 2, ..., count as none, unless the other side has those same labels.
    """
    given = column_labels(table)
    if given is None or labels is None:
        return table
    wanted = labels if isinstance(labels, pd.Index) else pd.Index(list(labels))
    if given.equals(wanted):
        return table
    if given.is_unique and len(given) == len(wanted) and set(given) == set(wanted):
        if isinstance(table, pd.DataFrame):
            return table.iloc[:, given.get_indexer(wanted)]
        return table.select(list(wanted))  # polars and pyarrow
    if any(index.equals(pd.RangeIndex(len(index))) for index in (given, wanted)):
        return table
    raise ValueError(
        f"The columns of {name} ({list_names(given)}) are not those expected "
        f"({list_names(wanted)}). Rename them, or pass an array to match by position."
    )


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


def check_columns(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """Record the columns of `X` or, unless `reset`, return it in the recorded order.

    Names that are strings follow scikit-learn's rule, which refuses another order.
    It ignores other labels, such as the numbers of units, so those are matched here.
    """
    if reset:
        estimator._column_labels = column_labels(X)
    elif not hasattr(estimator, "feature_names_in_"):
        X = match_columns(X, getattr(estimator, "_column_labels", None), "X")
    return validate_data(estimator, X, reset=reset, skip_check_array=True)


def check_features(
    estimator: BaseEstimator, X: Any, *, reset: bool, **options: Any
) -> np.ndarray:
    """Do what `validate_data` does, through `check_columns` and `check_numeric`."""
    if column_labels(X) is not None:
        X = check_columns(estimator, X, reset=reset)
        return check_numeric(X, "X", estimator=estimator, **options)
    X = check_numeric(X, "X", estimator=estimator, **options)
    return check_columns(estimator, X, reset=reset)
