"""A loader for the size tuning of V1 multi-units, given the user's own copy."""

import io
import re
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath

import numpy as np
import pandas as pd

from rofl_sk._arrays import as_array, list_names
from rofl_sk._paths import PathLike, as_path, readable_path, unreadable
from rofl_sk.datasets._recording import Recording

_DIAMETERS = np.array(
    [0.1, 0.2, 0.4, 0.5, 0.6, 0.8, 1, 1.2, 1.5, 1.8, 2, 2.4, 3, 3.5, 5, 10, 15, 20, 26]
)
_WITHOUT_SMALLEST = "MK366P3"
_ONSET, _N_BINS = 100, 700  # ms
_LAYERS = {1: "supragranular", 2: "granular", 3: "infragranular"}
_RASTER = re.compile(r"(\w+)_stim_\d\d\.npy")

Files = Mapping[str, Callable[[], bytes]]


def load_nurminen_v1(
    path: PathLike, *, window: tuple[float, float] = (0.05, 0.45)
) -> Recording:
    """Load the responses of macaque V1 multi-units to gratings of 19 diameters.

    The data are by Nurminen, Bijanzadeh and Angelucci, eLife 86334, and on Dryad as
    doi:10.5061/dryad.hqbzkh1x4. Cite them if you use it. The gratings had full
    contrast. The authors kept only units with over 5% of surround suppression.

    Parameters
    ----------
    path : str or path-like
        The folder ``MU-analysis/2-PrecomputedAnalysis/GPFA-long-rasters`` of the GitHub
        repository ``nurminenlab/variability-sizetuning-analysis``, or a zip file of it.
        Each penetration needs all its ``SITE_stim_NN.npy``, and ``layers_SITE.npy``.
    window : (float, float), default=(0.05, 0.45)
        When to count spikes, in seconds from the grating's onset, within -0.1 to 0.6.

    Returns
    -------
    Recording
        With a row for each trial. The stimulus is one column, the diameter in degrees,
        and the responses are spike counts. Units of other penetrations are NaN. The
        names have the levels ``site``, ``unit`` and ``layer``. The order of the trials
        is not given, so each penetration's rows run through the diameters in turn.

    Examples
    --------
    >>> import tempfile, numpy as np
    >>> from rofl_sk.datasets import load_nurminen_v1
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/layers_P1.npy", [1, 3])
    ...     for size in range(19):  # two units, 700 ms, five trials
    ...         np.save(f"{folder}/P1_stim_{size:02}.npy", np.zeros((2, 700, 5)))
    ...     recording = load_nurminen_v1(folder)
    >>> recording.responses.shape, recording.names[1]
    ((95, 2), ('P1', 1, 'infragranular'))
    """
    edges = np.round(1000 * as_array(window, "window", float)) + _ONSET
    if edges.shape != (2,) or not 0 <= edges[0] < edges[1] <= _N_BINS:
        raise ValueError(
            f"window must be a start and a later end in seconds, from -0.1 to 0.6; got "
            f"{window!r}."
        )
    bins = slice(*edges.astype(int))
    if as_path(path).is_dir():
        files = {file.name: file.read_bytes for file in as_path(path).iterdir()}
        return _read_sites(files, bins, path)
    try:
        with zipfile.ZipFile(readable_path(path)) as archive:
            members = archive.namelist()
            return _read_sites(
                {PurePath(m).name: partial(archive.read, m) for m in members},
                bins,
                path,
            )
    except zipfile.BadZipFile as error:
        raise unreadable(path, "a folder or a zip file", error, False) from error


def _read_sites(files: Files, bins: slice, path: PathLike) -> Recording:
    sites = sorted({match[1] for name in files if (match := _RASTER.fullmatch(name))})
    if not sites:
        raise ValueError(
            f"{path} holds no files named SITE_stim_NN.npy. Pass the folder "
            "GPFA-long-rasters itself."
        )
    table = pd.concat([_read_site(files, site, bins, path) for site in sites])
    diameters = table.index.to_numpy()
    return Recording(
        diameters[:, None],
        table.to_numpy(),
        bin_width=None,
        stimulus_id=diameters,
        names=table.columns,
    )


def _read_site(files: Files, site: str, bins: slice, path: PathLike) -> pd.DataFrame:
    """Return counts with a row for each trial, indexed by its diameter."""
    diameters = _DIAMETERS[1:] if site == _WITHOUT_SMALLEST else _DIAMETERS
    rasters = [f"{site}_stim_{number:02}.npy" for number in range(len(diameters))]
    if missing := [n for n in [*rasters, f"layers_{site}.npy"] if n not in files]:
        raise ValueError(f"{path} lacks {list_names(missing)}. Copy them there.")
    layers = _read_array(files, f"layers_{site}.npy", path).ravel()
    if not np.isin(layers, list(_LAYERS)).all():
        raise ValueError(f"layers_{site}.npy in {path} should hold only 1, 2 and 3.")
    units = pd.MultiIndex.from_tuples(
        [(site, unit, _LAYERS[layer]) for unit, layer in enumerate(layers)],
        names=["site", "unit", "layer"],
    )
    counts = {}
    for name, diameter in zip(rasters, diameters, strict=True):
        raster = _read_array(files, name, path)
        if raster.shape[:-1] != (len(units), _N_BINS):
            raise ValueError(
                f"{name} in {path} should have shape ({len(units)} units, {_N_BINS} "
                f"ms, n_trials); found {raster.shape}."
            )
        counts[diameter] = pd.DataFrame(raster[:, bins].sum(axis=1).T, columns=units)
    return pd.concat(counts).sort_index(level=1).droplevel(1)


def _read_array(files: Files, name: str, path: PathLike) -> np.ndarray:
    try:
        return as_array(np.lib.format.read_array(io.BytesIO(files[name]())), name)
    except OSError:
        raise
    except Exception as error:  # bad bytes can end in any of them
        raise unreadable(f"{name} in {path}", "an array", error, False) from error
