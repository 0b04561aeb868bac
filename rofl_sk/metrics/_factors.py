"""Ground-truth factors that are categorical: which they are, and their codes."""

from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._arrays import as_array, as_labels, list_names
from rofl_sk._tables import column_names, target_labels

Categories = dict[int, pd.Index]
"""The classes of each categorical factor, under the position of its column."""


def as_table(y: Any) -> pd.DataFrame:
    """Return the factors as a table with a column for each, of any type."""
    if isinstance(y, pd.DataFrame | pd.Series | pd.Categorical):
        return pd.DataFrame(y)
    try:
        values = as_array(y, "y")
    except ValueError:
        values = np.asarray(y, dtype=object)
        if np.ma.is_masked(y) or not any(isinstance(v, str) for v in values.flat):
            raise
    if values.ndim not in (1, 2):
        raise ValueError(
            f"y must have shape (n_samples, n_factors) or (n_samples,); got "
            f"{values.shape}."
        )
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    return pd.DataFrame(native, columns=target_labels(y)).infer_objects()


def _holds_labels(column: pd.Series, whole_numbers: bool) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if not (whole_numbers or pd.api.types.infer_dtype(column) == "string"):
        return False
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    return not (numbers % 1 > 0).any()  # text such as "0.53" is a measurement


def _positions(categorical: Any, names: pd.Index) -> list[int]:
    """Find the factors that are given by name, by position or by a mask."""
    chosen = list(categorical) if pd.api.types.is_list_like(categorical) else None
    if chosen and np.asarray(chosen).dtype == bool:
        if len(chosen) == len(names):
            return np.flatnonzero(chosen).tolist()
    elif chosen is not None:
        if all(name in names for name in chosen):
            return np.flatnonzero(names.isin(chosen)).tolist()
        if all(position in range(len(names)) for position in chosen):
            return sorted({int(position) for position in chosen})
    raise ValueError(
        "categorical must be 'auto', or a list of factors' names or positions, or a "
        f"mask of them; got {categorical!r} for the factors {list_names(names)}."
    )


def find_categories(
    y: Any, categorical: Any = "auto", whole_numbers: bool = False
) -> Categories:
    """List the classes of the `categorical` factors.

    "auto" takes text and pandas' categories, and with `whole_numbers` those too.
    """
    table = as_table(y)
    names = column_names(y, table.shape[1])
    columns = [column for _, column in table.items()]
    if isinstance(categorical, str) and categorical == "auto":
        chosen = [j for j, c in enumerate(columns) if _holds_labels(c, whole_numbers)]
    else:
        chosen = _positions(categorical, names)
    categories = {}
    for j in chosen:
        _, classes = pd.factorize(as_labels(columns[j], "y"), sort=True)
        if len(classes) > max(20, len(table) / 2):
            raise ValueError(
                f"The factor {names[j]!r} is taken as categorical, but has "
                f"{len(classes)} classes in {len(table)} rows. Give it as numbers, and "
                "leave it out of `categorical`."
            )
        categories[j] = pd.Index(classes)
    return categories


def with_codes(y: Any, categories: Categories) -> Any:
    """Replace each label by its class's position. New classes follow the known ones."""
    if not categories:
        return y
    table = as_table(y).copy()
    for j, classes in categories.items():
        labels = as_labels(table.iloc[:, j], "y")
        codes = classes.get_indexer(labels)
        codes[codes < 0] = len(classes) + pd.factorize(labels[codes < 0])[0]
        table.isetitem(j, codes)
    coded = table.iloc[:, 0] if np.ndim(y) == 1 else table
    return coded.to_numpy() if target_labels(y) is None else coded


def with_labels(codes: np.ndarray, categories: Categories) -> np.ndarray:
    """Undo `with_codes` on an array. It holds objects unless all labels are numbers."""
    kinds = {classes.dtype.kind for classes in categories.values()}
    labels = codes.astype(float if kinds <= set("iuf") else object)
    for j, classes in categories.items():
        labels[:, j] = classes[codes[:, j].astype(int)]
    return labels
