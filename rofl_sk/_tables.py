"""The labels of a table's columns: read, recorded at `fit` and matched afterwards."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from rofl_sk._arrays import check_numeric, list_names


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


def are_default_labels(labels: Any) -> bool:
    """Tell the labels 0, 1, 2, ... that pandas makes up when it is given none."""
    return isinstance(labels, pd.RangeIndex) and labels.start == 0 and labels.step == 1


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
