"""A loader for the speed tuning of MT neurons, given the user's own copy."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from rofl_sk._paths import PathLike, as_path
from rofl_sk.datasets._archives import describe_fields, pick_fields, read_mat, read_npz
from rofl_sk.datasets._recording import Recording
from rofl_sk.datasets._repeats import moving_dots, stack_repeats


def load_deangelis_mt(
    path: PathLike, *, as_recording: bool = False
) -> Bunch | Recording:
    """Load the speed tuning of 470 macaque MT neurons.

    The data are by DeAngelis and Uka (2003), as shared in the repository
    ``lingqiz/Speed_Prior_2021``. Cite them if you use it.

    Parameters
    ----------
    path : str or path-like
        That repository's folder ``neural/DeAngelis``, with a ``.mat`` file for each
        cell. Or an ``.npz`` file with ``cell`` (an index), ``speed`` and ``rate`` for
        each trial, and ``name`` and ``rf_xy`` for each cell.
    as_recording : bool, default=False
        Whether to return a :class:`Recording`, with the rate in each trial: every
        speed of the first repeat, then of the next, and NaN for a trial that a neuron
        lacks. Its stimulus is flow of size 17 in rad/s, over ±15°. Directions and
        apertures are not given, so this assumes rightward motion for every neuron, in
        an aperture 24.4° across in the middle.

    Returns
    -------
    Bunch, unless `as_recording`
        With these fields:

        tuning : DataFrame of shape (n_speeds, n_neurons)
            The mean rate in spikes per second. The index is the speed in degrees per
            second, and the columns are the neurons' names. It is NaN for a speed that
            a neuron was not shown.
        trials : DataFrame of shape (n_trials, 3)
            Each trial's ``cell`` (a position among those), ``speed`` and ``rate``.
        rf_centers : ndarray of shape (n_neurons, 2)
            The receptive fields' (x, y), in degrees. The ``.mat`` files have none, and
            give NaN.

    Examples
    --------
    >>> import tempfile, numpy as np
    >>> from rofl_sk.datasets import load_deangelis_mt
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(
    ...         f"{folder}/mt.npz", cell=[0, 0, 0], speed=[2, 8, 8], rate=[5, 20, 30],
    ...         name=["a"], rf_xy=[[-7, 3]])
    ...     load_deangelis_mt(f"{folder}/mt.npz").tuning["a"].to_dict()
    {2.0: 5.0, 8.0: 25.0}
    """
    found = _read_cells(path) if as_path(path).is_dir() else read_npz(path)
    fields = pick_fields(found, ["cell", "speed", "rate", "name", "rf_xy"], path)
    cell, speed, rate, names, centers = map(np.asarray, fields.values())
    if not (
        cell.ndim == names.ndim == 1
        and cell.shape == speed.shape == rate.shape
        and centers.shape == (len(names), 2)
        and all(a.dtype.kind in "iuf" for a in (cell, speed, rate, centers))
        and np.isin(cell, np.arange(len(names))).all()
        and (np.isfinite(speed) & (speed >= 0) & ~np.isinf(rate)).all()
    ):
        raise ValueError(
            f"In {path}, each trial should have a cell (an index into name, from 0), a "
            "speed of at least 0 and a rate, and each name a row (x, y) of rf_xy. "
            f"Found: {describe_fields(found)}."
        )
    trials = pd.DataFrame({"cell": cell, "speed": speed, "rate": rate})
    trials = trials.astype({"cell": int, "speed": float, "rate": float})
    labels = list(map(str, names))
    if as_recording:
        return _as_recording(trials, labels)
    tuning = trials.groupby(["speed", "cell"])["rate"].mean().unstack()
    tuning = tuning.reindex(columns=range(len(names))).set_axis(labels, axis=1)
    return Bunch(tuning=tuning, trials=trials, rf_centers=centers.astype(np.float64))


def _as_recording(trials: pd.DataFrame, names: list[str]) -> Recording:
    speeds, condition = np.unique(trials["speed"], return_inverse=True)
    repeat = trials.groupby(["cell", "speed"]).cumcount()
    repeats = np.full((repeat.max() + 1, len(speeds), len(names)), np.nan)
    repeats[repeat, condition, trials["cell"]] = trials["rate"]
    flow = moving_dots(pd.DataFrame({"direction": 0.0, "speed": speeds}))
    return stack_repeats(flow, repeats, names)


def _read_cells(folder: PathLike) -> dict[str, np.ndarray]:
    """Join the files of single cells, in the order of their names."""
    files = sorted(as_path(folder).glob("[!.]*.[mM][aA][tT]"), key=lambda f: f.stem)
    if not files:
        raise ValueError(
            f"{folder} holds no .mat files. Pass the folder neural/DeAngelis itself."
        )
    speeds, rates = [], []
    for file in files:
        fields = pick_fields(read_mat(file), ["speed_values", "response_values"], file)
        speed, rate = map(np.ravel, fields.values())
        if len(speed) != len(rate):
            raise ValueError(
                f"In {file}, each trial should have a speed and a response. Found: "
                f"{describe_fields(fields)}."
            )
        speeds.append(speed)
        rates.append(rate)
    return {
        "cell": np.repeat(np.arange(len(files)), list(map(len, speeds))),
        "speed": np.concatenate(speeds),
        "rate": np.concatenate(rates),
        "name": np.array([file.stem for file in files]),
        "rf_xy": np.full((len(files), 2), np.nan),
    }
