"""The table of sorted units in an NWB file.

It is read with h5py, as NWB's schema lays it out. pynwb would first build the whole
session, and fail on a fault in any part of it.
"""

from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._optional import import_optional
from rofl_sk._paths import PathLike, readable_path
from rofl_sk._validation import check_memory
from rofl_sk.datasets._intervals import ALWAYS, OBSERVED_BY_ALL, cut, intersect


class _Link(str):
    """The name of an object in the file, with its plain attributes as its own."""


class _UnusableError(ValueError):
    """The file may be whole, but it lacks the table, or that is too large."""


def read_nwb_units(path: PathLike, *, table: str | None = None) -> pd.DataFrame:
    """Read the sorted units of an NWB file. Needs the ``nwb`` extra.

    Parameters
    ----------
    path : str or path-like
        An NWB 2 file in HDF5.
    table : str, default=None
        Where the table is in the file, such as ``"processing/ecephys/units"``. By
        default it is the session's own, or else the only one in a processing module.

    Returns
    -------
    DataFrame of shape (n_units, n_columns)
        The units table, indexed by unit id, without the waveforms of single spikes.
        It is all in memory. ``spike_times`` holds an array of seconds for each unit.
        ``obs_intervals`` holds the times at which each was recorded, less the
        session's ``invalid_times``, and is there if the file has either. Pass the two
        to :func:`bin_spikes`. ``electrodes`` holds rows of the electrodes table, and
        ``electrode_group`` holds names, each of which has a ``location``.

    Examples
    --------
    >>> import datetime, pynwb, tempfile
    >>> from rofl_sk.datasets import bin_spikes, read_nwb_units
    >>> session = pynwb.NWBFile("demo", "1", datetime.datetime.now(datetime.UTC))
    >>> _ = session.add_unit(spike_times=[0.01, 0.02, 0.15])
    >>> _ = session.add_invalid_time_interval(0.2, 0.3)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with pynwb.NWBHDF5IO(f"{folder}/demo.nwb", "w") as file:
    ...         file.write(session)
    ...     units = read_nwb_units(f"{folder}/demo.nwb")
    >>> observed = units.get("obs_intervals")
    >>> bin_spikes(units["spike_times"], [0.0, 0.1, 0.2], observed=observed).ravel()
    array([ 2.,  1., nan])
    """
    h5py = import_optional("h5py", "nwb")
    path = readable_path(path)
    try:
        with h5py.File(path, "r") as file:
            if "nwb_version" not in file.attrs:
                raise ValueError("it has no nwb_version")
            units = _read_table(_find_table(file, table))
            invalid = _read_invalid_times(file)
            if len(invalid):
                observed = units.get("obs_intervals", [ALWAYS] * len(units))
                units["obs_intervals"] = _cells([cut(o, invalid) for o in observed])
            if "obs_intervals" in units:  # so that `bin_spikes` can tell if it matters
                shared = intersect(units["obs_intervals"])
                units.attrs[OBSERVED_BY_ALL] = tuple(shared.ravel().tolist())
    except _UnusableError as error:
        raise ValueError(f"{path} {error}") from None
    except Exception as error:  # damaged bytes can end in any of them
        raise ValueError(
            f"{path} is cut off, damaged, or is not an NWB 2 file ({error})."
        ) from error
    return units


def _find_table(file: Any, table: str | None) -> Any:
    """Return the group of the units table that has spike times."""
    places = ["units"]
    for module in file.get("processing", ()):
        places += [f"processing/{module}/{name}" for name in file["processing"][module]]
    found = [place for place in places if f"{place}/spike_times" in file]
    if table is not None:
        if f"{table}/spike_times" in file:
            return file[table]
        raise _UnusableError(f"has spike times at {found}, and not at {table!r}.")
    if not found:
        raise _UnusableError(
            "holds no sorted spikes: neither the session nor a processing module has "
            f"a units table with spike_times (found: {list(file.get('units', ()))})."
        )
    if found[0] != "units" and len(found) > 1:
        raise _UnusableError(f"has several units tables. Pass one of {found} as table.")
    return file[found[0]]


def _read_table(group: Any) -> pd.DataFrame:
    names = [_plain(name, group.file) for name in group.attrs["colnames"]]
    if "spike_times" not in names or "spike_times_index" not in group:
        raise ValueError("its spike times are not divided among its units")
    columns = {}
    for name in names:
        if name != "waveforms":
            values = _read_column(group, name, len(group["id"]))
            has_links = any(isinstance(value, _Link) for value in values[:1])
            columns[name] = pd.Series(values, dtype=object if has_links else None)
    return pd.DataFrame(columns).set_axis(pd.Index(group["id"][:], name="id"))


def _read_column(group: Any, name: str, n_rows: int) -> np.ndarray:
    """Return a column. A ragged one has an index, which holds the end of each row."""
    dataset, ends = group[name], None
    if f"{name}_index" in group:
        ends = _read_column(group, f"{name}_index", n_rows)
        n_rows = _count_indexed(ends)
    if len(dataset) != n_rows:
        raise ValueError(f"{name} has {len(dataset)} entries, and should have {n_rows}")
    try:
        check_memory(dataset.nbytes, f"its column {name}", "Split the file.")
    except ValueError as error:
        raise _UnusableError(f"is too large: {error}") from None
    values = dataset[:]
    if values.dtype.kind in "OSV":
        values = _cells([_plain(value, group.file) for value in values])
    if ends is not None:
        return _split(values, ends, 0)[0]
    return values if values.ndim == 1 else _cells(list(values))


def _count_indexed(ends: np.ndarray) -> int:
    """Return how many entries an index spans, which may itself be ragged."""
    return max(map(_count_indexed, ends), default=0) if np.ndim(ends) else int(ends)


def _split(values: np.ndarray, ends: np.ndarray, start: int) -> tuple[np.ndarray, int]:
    """Cut `values` from `start` at `ends`. Return the pieces, and the last end."""
    pieces = []
    for end in ends:
        if np.ndim(end):
            piece, start = _split(values, end, start)
        elif end < start:
            raise ValueError("the index of a ragged column falls")
        else:
            piece, start = values[start : int(end)], int(end)
        pieces.append(piece)
    return _cells(pieces), start


def _cells(values: list[Any]) -> np.ndarray:
    """Return one object for each value, even if they are arrays of one length."""
    return np.fromiter(values, dtype=object, count=len(values))


def _plain(value: Any, file: Any) -> Any:
    """Return a value as one that needs no open file."""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.void | np.ndarray) and value.dtype.kind in "OSV":
        items: Any = value  # a record iterates over its fields
        return tuple(_plain(item, file) for item in items)
    if not isinstance(value, import_optional("h5py", "nwb").Reference):
        return value
    target = file[value]
    link = _Link(target.name.rpartition("/")[2])
    texts = {key: text for key, text in target.attrs.items() if isinstance(text, str)}
    vars(link).update(texts, name=str(link))
    return link


def _read_invalid_times(file: Any) -> np.ndarray:
    """Return the session's rows of (start, stop). One with no stop lasts for ever."""
    if "intervals/invalid_times" not in file:
        return np.empty((0, 2))
    group = file["intervals/invalid_times"]
    starts, stops = (
        _read_column(group, name, len(group["id"]))
        for name in ("start_time", "stop_time")
    )
    stops = np.where(np.isnan(stops), np.inf, stops)
    if not (starts <= stops).all():
        raise ValueError("one of its invalid_times stops before it starts")
    return np.column_stack([starts, stops])
