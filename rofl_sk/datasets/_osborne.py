"""A loader for Osborne and Macellaio's MT neurons, given the user's own copy."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from rofl_sk._paths import PathLike, as_path
from rofl_sk.datasets._archives import (
    describe_fields,
    pick_fields,
    read_npz,
    read_rdata,
)
from rofl_sk.datasets._recording import Recording
from rofl_sk.datasets._repeats import moving_dots, stack_repeats


def load_osborne_mt(path: PathLike, *, as_recording: bool = False) -> Bunch | Recording:
    """Load the responses of eight macaque MT neurons to steps of uniform motion.

    The data are by Leslie Osborne and Matthew Macellaio, "Characterizing Neural
    Responses", BSD QBio workshop, 2016. Cite them if you use it.

    Parameters
    ----------
    path : str or path-like
        The workshop's ``MTneurons8.Rdata``, which needs the ``datasets`` extra, or an
        ``.npz`` file converted from it; see :ref:`fetchers`.
    as_recording : bool, default=False
        Whether to return a :class:`Recording`, with the spike count in each trial:
        every condition of the first repeat, then of the next, and NaN for a repeat that
        a neuron lacks. The true order of trials is not known. Its stimulus is flow of
        size 17 in rad/s, over ±15°. The aperture is not given either, so this assumes
        one 24.4° across, in the middle.

    Returns
    -------
    Bunch, unless `as_recording`
        With these fields:

        stimulus : DataFrame of shape (n_conditions, 2)
            ``direction`` in degrees and ``speed`` in degrees per second, the input of
            :class:`~rofl_sk.flow.UniformMotion`. Speed varies fastest.
        responses : ndarray of shape (n_conditions, n_neurons)
            The mean spike count in a trial, over the repeats that were recorded.
        repeats : ndarray of shape (n_repeats, n_conditions, n_neurons)
            The spike count in each trial, NaN for a repeat that was not recorded.
        psth : ndarray of shape (n_conditions, n_ms, n_neurons)
            The mean rate in each millisecond from motion onset, in spikes per second.
        names : list
            The neurons' names, or their positions if the file has none.

    See Also
    --------
    fetch_osborne_mt : Downloads the file.

    Examples
    --------
    >>> import tempfile, numpy as np
    >>> from rofl_sk.datasets import load_osborne_mt
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(
    ...         f"{folder}/mt.npz", directions=[0, 180], speeds=[2, 8, 32],
    ...         spikes=np.ones((2, 3, 5, 200, 8)), valid=np.ones((2, 3, 5, 8), bool))
    ...     cells = load_osborne_mt(f"{folder}/mt.npz")
    >>> cells.stimulus.shape, cells.responses.shape, cells.repeats.shape
    ((6, 2), (6, 8), (5, 6, 8))
    """
    spikes, valid, grid, names = _read_osborne(path)
    spikes = spikes.reshape(-1, *spikes.shape[2:])
    valid = valid.reshape(-1, *valid.shape[2:])
    repeats = np.where(valid, spikes.sum(axis=2), np.nan).swapaxes(0, 1)
    pairs = pd.MultiIndex.from_product(grid, names=["direction", "speed"])
    conditions = pairs.to_frame(index=False).astype(np.float64)
    if as_recording:
        return stack_repeats(moving_dots(conditions), repeats, names)
    with np.errstate(invalid="ignore"):  # NaN for a condition with no repeat
        psth = spikes.sum(axis=1, where=valid[:, :, None]) / valid.sum(axis=1)[:, None]
    return Bunch(
        stimulus=conditions,
        responses=psth.sum(axis=1),
        repeats=repeats,
        psth=1000 * psth,
        names=names,
    )


def _read_osborne(path: PathLike) -> tuple[np.ndarray, np.ndarray, list, list]:
    """Return the spikes, which repeats are valid, the stimulus grid and the names."""
    is_r = as_path(path).suffix.lower() in (".rdata", ".rda")
    found = read_rdata(path) if is_r else read_npz(path)
    wanted = ["spikes", "nReps" if is_r else "valid", "directions", "speeds"]
    spikes, valid, *grid = map(np.asarray, pick_fields(found, wanted, path).values())
    if not (
        spikes.ndim == 5
        and spikes.shape[:2] == (*grid[0].shape, *grid[1].shape)
        and valid.shape == (*(() if is_r else spikes.shape[:3]), spikes.shape[4])
    ):
        layout = (
            "nReps (cells,)" if is_r else "valid (directions, speeds, repeats, cells)"
        )
        raise ValueError(
            f"In {path}, spikes should be (directions, speeds, repeats, ms, cells) and "
            f"{layout}. Found: {describe_fields(found)}."
        )
    if is_r:
        valid = np.arange(spikes.shape[2])[:, None] < valid
    valid = valid.astype(bool) & ~np.isnan(spikes).any(axis=3)
    names = np.ravel(found.get("dates", np.arange(spikes.shape[4])))
    return spikes, valid, grid, names.tolist()
