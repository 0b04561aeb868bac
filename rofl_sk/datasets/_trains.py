"""The field's containers of spikes, as one array of seconds for each unit.

They are known by their attributes, so none of their libraries is imported.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._arrays import as_array, as_labels, list_names
from rofl_sk._reporting import warn
from rofl_sk.datasets._intervals import OBSERVED_BY_ALL
from rofl_sk.datasets._nwb import read_nwb_units


@dataclass(frozen=True)
class Trains:
    """Each unit's spike times, in the order and the dtype in which they came."""

    times: list[np.ndarray]
    observed: list[Any]
    """For each unit, the intervals in which it was recorded, or None if always."""
    ids: pd.Index
    is_keyed: bool = False
    """Whether the container sets the units' order, so that a user needs their ids."""
    observed_by_all: Any = None
    """What a column of `read_nwb_units` remembers of its table's intervals."""


def _is_pynapple(values: Any) -> bool:
    return hasattr(values, "time_support")


def _is_quantity(values: Any) -> bool:
    return hasattr(values, "dimensionality") and hasattr(values, "rescale")


def in_seconds(values: Any) -> Any:
    """Return the times of a pynapple series or of neo's quantities; others as is."""
    if _is_pynapple(values):
        return values.t
    if _is_quantity(values):
        return values.magnitude * values.units.rescale("s").item()
    if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
        return [in_seconds(item) for item in values]
    return values


def _is_vector(array: np.ndarray) -> bool:
    """Tell a row or a column, as MATLAB and Kilosort store them, from a matrix."""
    return array.ndim == 1 or (array.ndim == 2 and min(array.shape) <= 1)


def check_times(values: Any, name: str) -> np.ndarray:
    """Return finite times in seconds as a vector. Its dtype tells their precision."""
    values = in_seconds(values)
    if getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M"):
        raise ValueError(f"{name} must be numbers of seconds, not dates or durations.")
    times = as_array(values, name)
    if not _is_vector(times):
        raise ValueError(
            f"{name} must be 1-dimensional, or a column; got shape {times.shape}."
        )
    if not np.isfinite(times).all():
        raise ValueError(f"{name} holds NaN or infinite times. Drop any padding.")
    return times.ravel()


def check_trains(spikes: Any, observed: Any = None) -> Trains:
    """Read any container of spikes. `observed` replaces its own intervals."""
    trains = spikes if isinstance(spikes, Trains) else _read(spikes)
    if observed is None:
        return trains
    has_labels = trains.is_keyed or isinstance(spikes, pd.Series)
    return replace(trains, observed=_match(observed, trains.ids, has_labels))


def _read(spikes: Any) -> Trains:
    if isinstance(spikes, str | os.PathLike):
        return _from_table(read_nwb_units(spikes))
    if hasattr(spikes, "colnames"):  # pynwb's table of units
        names = {"spike_times", "obs_intervals"}.intersection(spikes.colnames)
        columns = {name: spikes[name][:] for name in names}
        return _from_table(pd.DataFrame(columns, index=spikes.id[:]))
    if _is_pynapple(spikes):
        return _from_pynapple(spikes)
    if isinstance(spikes, Mapping) and "spike_times" not in spikes:
        return replace(_from_list(spikes.values(), list(spikes)), is_keyed=True)
    if isinstance(spikes, Mapping | pd.DataFrame):
        return _from_table(spikes)
    if isinstance(spikes, pd.Series):
        trains = _from_list(spikes, spikes.index)
        return replace(trains, observed_by_all=spikes.attrs.get(OBSERVED_BY_ALL))
    if _is_quantity(spikes) and spikes.ndim == 1:
        return _from_list([spikes])
    if isinstance(spikes, np.ndarray) and not np.ma.isMaskedArray(spikes):
        return _from_array(spikes)
    if _is_times_and_clusters(spikes):
        return _from_clusters(*spikes)
    if not (isinstance(spikes, Iterable) or hasattr(spikes, "__getitem__")):
        raise TypeError(
            "spike_times must hold an array of times for each neuron; got a "
            f"{type(spikes).__name__}. Pass its units or its spike trains."
        )
    return _from_list(spikes)


def _from_list(units: Any, ids: Any = None) -> Trains:
    units, times = list(units), []
    ids = _neo_ids(units) if ids is None else pd.Index(ids, tupleize_cols=False)
    for label, unit in zip(ids, units, strict=True):
        if np.ma.isMaskedArray(unit) and _is_vector(unit):
            unit = unit.compressed()
        name = f"spike_times[{label!r}] (one array for each neuron)"
        times.append(check_times(unit, name))
        if _look_like_ids(times[-1]):
            warn(
                f"spike_times[{label!r}] repeats a few whole numbers, like unit ids. "
                "If it holds those, pass just two NumPy arrays of one length, (times, "
                "unit ids)."
            )
    return Trains(times, list(map(_own_intervals, units, times)), ids)


def _neo_ids(units: list[Any]) -> pd.Index:
    """Return the ids or names of neo's trains if they are distinct; else positions."""
    notes = [getattr(unit, "annotations", {}) for unit in units]
    for labels in (
        [note.get("unit_id", note.get("id")) for note in notes],
        [unit.name if hasattr(unit, "annotations") else None for unit in units],
    ):
        if len(set(labels) - {None}) == len(units):
            return pd.Index(labels)
    return pd.RangeIndex(len(units))


def _own_intervals(unit: Any, times: np.ndarray) -> np.ndarray | None:
    """Return the times at which a container says that it was recording, if it does."""
    if hasattr(unit, "t_stop"):
        return np.array(in_seconds([(unit.t_start, unit.t_stop)]))
    if not _is_pynapple(unit):
        return None
    # Unless told, pynapple takes the span of the spikes, which says nothing.
    support = unit.time_support.values
    return None if np.isin(support, times).all() else support


def _from_pynapple(spikes: Any) -> Trains:
    if isinstance(spikes, Mapping):
        trains = _from_list([unit.t for unit in spikes.values()], list(spikes.keys()))
        trains = replace(trains, is_keyed=True)
    elif len(spikes.shape) > 1:
        raise TypeError(
            f"spike_times is a {type(spikes).__name__}, which holds samples and not "
            "spikes. Pass a TsGroup, or use its values as the responses."
        )
    elif (
        hasattr(spikes, "d")
        and _are_whole(d := np.asarray(spikes.d))
        and (d >= -1).all()
    ):
        # Ids from `to_tsd`. Sorters call noise -1, and lower values are amplitudes.
        trains = _from_clusters(spikes.t, d)
    else:
        return _from_list([spikes])
    support = _own_intervals(spikes, np.concatenate([[], *trains.times]))
    return replace(trains, observed=[support] * len(trains.times))


def _from_table(table: Any) -> Trains:
    """Read NWB's columns, with a row for each unit, or Phy's, with one for a spike."""
    column = table.get("spike_times")
    if column is not None and "spike_clusters" in table:
        return _from_clusters(column, table["spike_clusters"])
    if column is None or getattr(column, "dtype", object) != np.dtype(object):
        raise TypeError(
            'spike_times needs a column "spike_times" with an array for each unit '
            f"(found: {list_names(table)}). If a row is a spike, pass the pair of "
            "columns (times, unit ids)."
        )
    trains = check_trains(column, table.get("obs_intervals"))
    return replace(trains, is_keyed=True)


def _from_array(spikes: np.ndarray) -> Trains:
    if spikes.dtype.kind == "O" and _is_vector(spikes):  # MATLAB's cell array
        if spikes.size > 1 and all(map(np.isscalar, spikes.flat)):
            return _from_list(spikes)
        return _from_list([[c] if np.isscalar(c) else c for c in spikes.flat])
    if spikes.dtype.kind == "O" and not all(map(np.isscalar, spikes.flat)):
        raise ValueError(
            f"spike_times has cells of shape {spikes.shape}, and should have one for "
            "each neuron. Add each trial's onset to its times, and join the trials."
        )
    if spikes.ndim == 2 and spikes.shape[1] == 1:
        return _from_list([spikes])
    if spikes.ndim == 2 and len(spikes) > 10 * spikes.shape[1] > 0:
        warn(
            f"spike_times is read as {len(spikes)} neurons with {spikes.shape[1]} "
            "spikes each. If a row is a spike, pass the pair (times, unit ids)."
        )
    return _from_list(spikes)


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf" and bool((values == np.round(values)).all())


def _look_like_ids(times: np.ndarray) -> bool:
    start = times[:10_000]
    return _are_whole(start) and len(start) > 5 * len(np.unique(start))


def _is_times_and_clusters(pair: Any) -> bool:
    """Tell ids from a second neuron's times, which would not repeat."""
    if not (isinstance(pair, list | tuple) and len(pair) == 2):
        return False
    plain = (np.ndarray, np.memmap, pd.Series, pd.Index)
    if not all(type(item) in plain for item in pair):
        return False
    times, ids = map(np.ravel, pair)
    are_labels = ids.dtype.kind in "OSU" or _are_whole(ids)
    return len(times) == len(ids) and are_labels and pd.Index(ids).has_duplicates


def _from_clusters(times: Any, clusters: Any) -> Trains:
    times = check_times(times, "spike_times")
    labels = as_labels(clusters, "spike_clusters").ravel()
    if len(labels) != len(times):
        raise ValueError(
            f"There are {len(times)} spike times and {len(labels)} unit ids. Each "
            "spike needs one."
        )
    codes, ids = pd.factorize(
        labels.astype(np.int64) if _are_whole(labels) else labels, sort=True
    )
    ends = np.cumsum(np.bincount(codes))
    units = np.split(times[np.argsort(codes, kind="stable")], ends)[:-1]
    return Trains(units, [None] * len(ids), pd.Index(ids), is_keyed=True)


def _match(observed: Any, ids: pd.Index, has_labels: bool) -> list[Any]:
    """Return each unit's entry of `observed`, by label if both sides have labels."""
    if hasattr(observed, "tot_length"):  # one IntervalSet of pynapple's, for all
        return [observed.values] * len(ids)
    if isinstance(observed, Mapping):
        observed, has_labels = pd.Series(dict(observed), dtype=object), True
    if (
        has_labels
        and isinstance(observed, pd.Series)
        and not ids.equals(observed.index)
    ):
        if not (observed.index.is_unique and ids.isin(observed.index).all()):
            raise ValueError(
                f"observed is for the units {list_names(observed.index)}, and "
                f"spike_times for {list_names(ids)}. Take both from one table."
            )
        observed = observed.loc[ids]
    entries = [in_seconds(entry) for entry in observed]
    if len(entries) != len(ids):
        raise ValueError(f"observed has {len(entries)} entries for {len(ids)} neurons.")
    return entries
