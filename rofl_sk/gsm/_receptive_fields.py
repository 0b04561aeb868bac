"""Receptive fields as users give them: in degrees, perhaps in labelled tables."""

from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._arrays import as_array, list_names
from rofl_sk._reporting import warn
from rofl_sk._tables import column_labels, match_columns

_AXES = ["x", "y"]


def _are_axes(labels: pd.Index) -> bool:
    return sorted(str(label).lower() for label in labels) == _AXES


def _by_neuron(table: pd.DataFrame, neurons: pd.Index, name: str) -> np.ndarray:
    """Return a table's rows in the neurons' order. It may list other neurons too."""
    are_labelled = not any(isinstance(i, pd.RangeIndex) for i in (table.index, neurons))
    if are_labelled and table.index.is_unique and neurons.isin(table.index).all():
        table = table.loc[neurons]
    try:
        return as_array(match_columns(table.T, neurons, name).T, name, float)
    except ValueError as error:
        if table.isna().any(axis=None):
            raise
        raise ValueError(
            f"{name} must hold numbers, with a row for each of the neurons "
            f"({list_names(neurons)}); got the rows {list_names(table.index)}. Rename "
            "them, or pass an array to match by position."
        ) from error


def _read_origin(origin: Any, neurons: pd.Index) -> np.ndarray:
    """Match a table's columns to x and y, and its rows to the neurons."""
    if isinstance(origin, pd.Series):
        return _read_origin(origin.to_frame(0).T, pd.RangeIndex(1))[0]
    if (labels := column_labels(origin)) is None:
        return as_array(origin, "origin", float)
    if not isinstance(origin, pd.DataFrame):
        origin = pd.DataFrame({label: origin[label] for label in labels})
    table = origin.T if _are_axes(origin.index) else origin
    if _are_axes(table.columns):
        table = table.rename(columns=str.lower)[_AXES]
    elif not table.columns.equals(pd.RangeIndex(table.shape[1])):
        warn(
            f"origin has the labels {list_names(table.columns)}, which are taken for x "
            "and y in that order. Name them x and y."
        )
    return _by_neuron(table, neurons, "origin")


def check_receptive_fields(origin: Any, diameter: Any, neurons: pd.Index) -> np.ndarray:
    """Return each neuron's x, y and diameter, (n_neurons, 3)."""
    origin, n_neurons = _read_origin(origin, neurons), len(neurons)
    if isinstance(diameter, pd.Series):
        diameter = _by_neuron(diameter.to_frame(), neurons, "diameter")[:, 0]
    diameter = as_array(diameter, "diameter", float)
    if (
        origin.shape not in ((2,), (n_neurons, 2))
        or diameter.shape not in ((), (n_neurons,))
        or not (np.isfinite(origin).all() and np.isfinite(diameter).all())
    ):
        raise ValueError(
            f"origin must have shape (2,) or ({n_neurons}, 2), and diameter be one "
            f"number or {n_neurons}, all finite; got {origin} and {diameter}."
        )
    fields = np.empty((n_neurons, 3))
    fields[:, :2], fields[:, 2] = origin, diameter
    return fields
