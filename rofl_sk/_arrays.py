"""The one way in for arrays: masks, nullable types, tensors and pictures."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils import check_array

FLOATS = [np.float64, np.float32]
"""The dtypes that large inputs may keep. Any other becomes the first."""

_SEQUENCES = (list, tuple)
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
    if isinstance(values, dict):
        raise TypeError(f"{name} must be an array or a table of numbers; got a dict.")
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


def check_same_rows(n_latent_rows: int, n_rows: int, name: str) -> None:
    """Refuse an array that does not have one row for each row of the latents."""
    if n_latent_rows != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has "
            f"{n_latent_rows} rows and {name} has {n_rows}. They must be equally long."
        )
