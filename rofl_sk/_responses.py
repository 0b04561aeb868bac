"""Checks of a stimulus and its responses, which may have repeats and missing bins."""

from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._arrays import check_numeric, check_same_rows
from rofl_sk._fields.names import in_pixel_order
from rofl_sk._moments import observed_mean
from rofl_sk._tables import match_columns, target_labels


def read_responses(values: Any, name: str) -> np.ndarray:
    """Return float64 with NaN where missing. Tables of repeats are matched by label."""
    if isinstance(values, list | tuple):
        labels = target_labels(values)
        values = [match_columns(repeat, labels, name) for repeat in values]
    return check_numeric(
        values, name, missing=True, dtype=np.float64, ensure_2d=False, allow_nd=True
    )


def check_responses(values: Any, n_bins: int, name: str) -> np.ndarray:
    """Return responses of shape (n_bins, n_neurons), or repeats of that shape."""
    Y = read_responses(values, name)
    Y = Y[:, None] if Y.ndim == 1 else Y
    if Y.ndim > 3 or not Y.size:
        raise ValueError(
            f"{name} must have shape (n_bins, n_neurons) or (n_repeats, n_bins, "
            f"n_neurons); got {Y.shape}."
        )
    check_same_rows(n_bins, Y.shape[-2], name)
    return Y


def check_counts(Y: np.ndarray) -> None:
    """Refuse responses that a Poisson likelihood cannot have given."""
    if (Y < 0).any():
        raise ValueError(
            f'likelihood="poisson" needs spike counts, but the responses go down to '
            f"{np.nanmin(Y):g}. Pass counts with no baseline subtracted and NaN for "
            'missing bins, or use likelihood="gaussian".'
        )


def mean_response(Y: np.ndarray) -> np.ndarray:
    """Average over repeats, if there are any."""
    return observed_mean(Y, axis=0) if Y.ndim == 3 else Y


def check_stimulus(stimulus: Any, name: str) -> Any:
    """Return finite numbers with a row for each bin. A DataFrame stays one."""
    stimulus = in_pixel_order(stimulus, keeps_shape=True)
    values = check_numeric(stimulus, name, allow_nd=True, ensure_2d=False)
    if isinstance(stimulus, pd.DataFrame):
        return stimulus
    return values[:, None] if values.ndim == 1 else values
