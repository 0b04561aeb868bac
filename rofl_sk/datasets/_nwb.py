"""The table of sorted units in an NWB file.

It is read with h5py, as NWB's schema lays it out. pynwb would first build the whole
session, and fail on a fault in any part of it.
"""

import re
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._memory import check_memory
from rofl_sk._optional import import_optional
from rofl_sk._paths import PathLike, readable_path, unreadable
from rofl_sk._reporting import warn
from rofl_sk.datasets._clocks import ONE_CLOCK, restart_in_trials
from rofl_sk.datasets._intervals import ALWAYS, OBSERVED_BY_ALL, cut, intersect

# HDF5's words for bytes that are missing or wrong.
_DAMAGE = re.compile(
    "truncated file|checksum|wrong .*signature|filter returned failure"
)


class _Link(str):
    """The name of an object in the file, with its plain attributes as its own."""


class _UnusableError(ValueError):
    """What is wrong with a file, in words that follow its name."""


def read_nwb_units(path: PathLike, *, table: str | None = None) -> pd.DataFrame:
    """Read the sorted units of an NWB file. Needs the ``nwb`` extra.

    Parameters
    ----------
    path : str or path-like
        An NWB 2 file in HDF5. Compressions such as Zstandard and Blosc need the
        package ``hdf5plugin``.
    table : str, default=None
        Where the table is in the file, such as ``"processing/ecephys/units"``. By
        default it is the session's own, or else the only one in a processing module.

    Returns
    -------
    DataFrame of shape (n_units, n_columns)
        The units table, indexed by unit id, without the waveforms of single spikes.
        It is all in memory. ``spike_times`` holds an array of seconds for each unit.
        ``obs_intervals`` holds the times at which each was recorded, less the
        session's ``invalid_times``, and is there if the file has either. Pass the table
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
    >>> bin_spikes(units, [0.0, 0.1, 0.2])[0].tolist()
    [2.0, 1.0, nan]
    """
    h5py = import_optional("h5py", "nwb")
    path = readable_path(path)
    try:
        with h5py.File(path, "r") as file:
            if "nwb_version" not in file.attrs:
                raise _UnusableError("is not an NWB 2 file: it has no nwb_version.")
            units = _read_table(_find_table(file, table))
            invalid, trials = _read_invalid_times(file), _read_trials(file)
            if len(invalid):
                observed = units.get("obs_intervals", [ALWAYS] * len(units))
                units["obs_intervals"] = _cells([cut(o, invalid) for o in observed])
            if "obs_intervals" in units:  # so that `bin_spikes` can tell if it matters
                shared = intersect(units["obs_intervals"])
                units.attrs[OBSERVED_BY_ALL] = tuple(shared.ravel().tolist())
    except _UnusableError as error:
        raise ValueError(f"{path} {error}") from None
    except Exception as error:  # bad bytes can end in any of them
        damaged = bool(_DAMAGE.search(str(error).replace(str(path), "")))
        raise unreadable(path, "an NWB 2 file in HDF5", error, damaged) from error
    if restart_in_trials(list(map(np.ravel, units["spike_times"])), trials):
        warn(f"The spike times in {path} seem to restart in each trial. {ONE_CLOCK}")
    return units


def _find_table(file: Any, table: str | None) -> Any:
    """Return the group of the units table that has spike times."""
    places = ["units"]
    for module in file.get("processing", ()):
        places += [
            f"processing/{module}/{name}" for name in file["processing"].get(module, ())
        ]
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
    names = [_plain(name, group.file) for name in np.ravel(group.attrs["colnames"])]
    indices = _find_indices(group, names)
    if "spike_times" not in names or group["spike_times"] not in indices:
        raise _UnusableError("has spike times that are not divided among its units.")
    columns = {}
    for name in names:
        if name != "waveforms" and group[name] not in indices.values():
            values = _read_column(group[name], len(group["id"]), indices)
            has_links = any(isinstance(value, _Link) for value in values[:1])
            columns[name] = pd.Series(values, dtype=object if has_links else None)
    ids = pd.Index(_read_values(group["id"]), name="id")
    return pd.DataFrame(columns).set_axis(ids)


def _find_indices(group: Any, columns: list[str]) -> dict[Any, Any]:
    """Map each ragged dataset to its index, which holds the end of each row.

    An index names its ``target``. Where a copy between files has broken that link,
    NWB's rule for names decides, but a column may end in "_index" too.
    """
    members = {name: member for name, member in group.items() if member is not None}
    indices = {}
    for name, member in members.items():
        target, stem = None, name.removesuffix("_index")
        with suppress(KeyError, TypeError, ValueError):
            target = member.file[member.attrs["target"]]
        is_index = _plain(member.attrs.get("neurodata_type"), None) == "VectorIndex"
        if target is not None and target in members.values():
            indices[target] = member
        elif stem != name and stem in members and (is_index or name not in columns):
            indices.setdefault(members[stem], member)
    return indices


def _read_column(dataset: Any, n_rows: int, indices: dict[Any, Any]) -> np.ndarray:
    """Return a column, cut into rows if it has one of the `indices`."""
    ends = None
    if dataset in indices:
        ends = _read_column(indices[dataset], n_rows, indices)
        n_rows = _count_indexed(ends)
    if len(dataset) != n_rows:
        raise _UnusableError(
            f"is damaged: {dataset.name} has {len(dataset)} entries, and should have "
            f"{n_rows}."
        )
    values = _read_values(dataset)
    if _plain(dataset.attrs.get("neurodata_type"), None) == "EnumData":
        values = _read_values(dataset.file[dataset.attrs["elements"]])[values]
    if values.dtype.kind in "OSV":
        values = _cells([_plain(value, dataset.file) for value in values])
    if ends is not None:
        return _split(values, ends, 0)[0]
    return values if values.ndim == 1 else _cells(list(values))


def _read_values(dataset: Any) -> np.ndarray:
    name = dataset.name.rpartition("/")[2]
    try:
        check_memory(dataset.nbytes, f"its column {name}", "Split the file.")
    except ValueError as error:
        raise _UnusableError(f"is too large: {error}") from None
    is_available = import_optional("h5py", "nwb").h5z.filter_avail
    storage = dataset.id.get_create_plist()
    for code, *_ in map(storage.get_filter, range(storage.get_nfilters())):
        if not is_available(code):
            with suppress(ImportError):
                import_module("hdf5plugin")  # which registers its filters
        if not is_available(code):
            raise _UnusableError(
                f"has its column {name} compressed with HDF5's filter {code}, which "
                "is not installed. For the usual ones: pip install hdf5plugin"
            )
    return dataset[:]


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
            raise _UnusableError("is damaged: the index of a ragged column falls.")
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
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.void | np.ndarray) and value.dtype.kind in "OSV":
        items: Any = value  # a record iterates over its fields
        return tuple(_plain(item, file) for item in items)
    if not isinstance(value, import_optional("h5py", "nwb").Reference):
        return value
    if not value:  # a link to nothing
        return None
    target = file[value]
    link = _Link(target.name.rpartition("/")[2])
    texts = {key: text for key, text in target.attrs.items() if isinstance(text, str)}
    vars(link).update(texts, name=str(link))
    return link


def _read_intervals(group: Any) -> np.ndarray:
    edges = group["start_time"], group["stop_time"]
    return np.column_stack([_read_column(e, len(group["id"]), {}) for e in edges])


def _read_trials(file: Any) -> np.ndarray:
    """Return the trials' rows of (start, stop), which serve only as a check."""
    with suppress(KeyError, OSError, ValueError):
        return _read_intervals(file["intervals/trials"])
    return np.empty((0, 2))


def _read_invalid_times(file: Any) -> np.ndarray:
    """Return the session's rows of (start, stop). One with no stop lasts for ever."""
    if "intervals/invalid_times" not in file:
        return np.empty((0, 2))
    starts, stops = _read_intervals(file["intervals/invalid_times"]).T
    stops = np.where(np.isnan(stops), np.inf, stops)
    if not (starts <= stops).all():
        raise _UnusableError("has invalid_times that stop before they start.")
    return np.column_stack([starts, stops])
