"""Loaders for the CRCNS sets mt-1 and stc-1, given the user's own copy."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from rofl_sk._fields.hyperflow import HYPERFLOW_COLUMNS
from rofl_sk._fields.units import RADIANS_PER_DEGREE
from rofl_sk._paths import PathLike
from rofl_sk._validation import check_number
from rofl_sk.datasets._archives import (
    describe_fields,
    pick_fields,
    read_mat,
)
from rofl_sk.datasets._recording import Recording
from rofl_sk.datasets._repeats import stack_repeats
from rofl_sk.flow import HeadingFlow, Hyperflow

_MT1_WIDTHS = {"spkbinned": 1, "opticflows": 6, "aperturecenter": 2, "eyeloc": 2}
_MT1_SCALARS = {"dt": ("ms", 0.2), "aperturediameter": ("degrees", 0)}


def load_crcns_mt1(
    path: PathLike, *, max_eye_offset: float | None = 3.0, as_recording: bool = False
) -> Bunch | Recording:
    """Load one MT neuron and its hyperflow stimulus from the CRCNS set mt-1.

    .. warning::
       This loader has not met a real file. The layout that it expects is inferred
       from three public loaders; see :ref:`fetchers`.

    Parameters
    ----------
    path : str or path-like
        One ``CellN.mat`` of your own copy, from crcns.org (it needs an account).
    max_eye_offset : float or None, default=3.0
        Bins in which the eye is further than this from fixation on either axis, in
        degrees, count as missing. None keeps them.
    as_recording : bool, default=False
        Whether to return a :class:`Recording`, with a row for each bin. Its stimulus
        is flow of size 17 in rad/s, over ±15° about the receptive field. Eye movements
        are not subtracted, and no bins are marked as repeats.

    Returns
    -------
    Bunch, unless `as_recording`
        With these fields:

        stimulus : DataFrame of shape (n_bins, 9)
            The input of :class:`~rofl_sk.flow.Hyperflow`. The aperture's centre is
            relative to the receptive field already, so leave `origin` at (0, 0). A bin
            whose stimulus is NaN in the file is blank, and its response is missing.
        responses : ndarray of shape (n_bins, 1)
            Spike counts, NaN where missing.
        eye_position : ndarray of shape (n_bins, 2)
            In degrees.
        bin_width : float
            In seconds.
        name : str
            The cell's name.

    Examples
    --------
    >>> import tempfile, numpy as np
    >>> from scipy.io import savemat
    >>> from rofl_sk.datasets import load_crcns_mt1
    >>> mtdata = dict(
    ...     cellid="demo", dt=25, spkbinned=np.ones((4, 1)), eyeloc=np.zeros((4, 2)),
    ...     opticflows=np.ones((4, 6)), aperturecenter=np.zeros((4, 2)),
    ...     aperturediameter=20)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     savemat(f"{folder}/Cell1.mat", {"mtdata": mtdata})
    ...     cell = load_crcns_mt1(f"{folder}/Cell1.mat")
    >>> cell.stimulus.shape, cell.responses.shape, cell.bin_width
    ((4, 9), (4, 1), 0.025)
    """
    if max_eye_offset is not None:
        check_number(max_eye_offset, "max_eye_offset", 0)
    struct = pick_fields(read_mat(path), ["mtdata"], path)["mtdata"]
    fields = pick_fields(struct, ["cellid", *_MT1_SCALARS, *_MT1_WIDTHS], path)
    n_bins = np.size(fields["spkbinned"])
    shapes = {name: (n_bins, width) for name, width in _MT1_WIDTHS.items()}
    shapes |= dict.fromkeys(_MT1_SCALARS, (1, 1))
    arrays = {}
    for name, shape in shapes.items():
        value = np.asarray(fields[name])
        squeezed = tuple(n for n in shape if n != 1)
        if value.dtype.kind not in "biuf" or value.shape != squeezed:
            raise ValueError(
                f"In {path}, {name} should be numbers of shape {shape}. "
                f"Found: {describe_fields(struct)}."
            )
        arrays[name] = value.astype(np.float64).reshape(shape)
    for name, (unit, least) in _MT1_SCALARS.items():
        what = f"In {path}, {name} ({unit})"
        check_number(arrays[name].item(), what, least, strict=True)

    stimulus = np.hstack([arrays["opticflows"], arrays["aperturecenter"]])
    missing = ~np.isfinite(stimulus).all(axis=1)
    stimulus[missing] = 0
    if max_eye_offset is not None:
        missing |= ~(np.abs(arrays["eyeloc"]) <= max_eye_offset).all(axis=1)
    arrays["spkbinned"][missing] = np.nan
    diameter = np.full((n_bins, 1), arrays["aperturediameter"])
    cell = Bunch(
        stimulus=pd.DataFrame(
            np.hstack([stimulus, diameter]), columns=list(HYPERFLOW_COLUMNS)
        ),
        responses=arrays["spkbinned"],
        eye_position=arrays["eyeloc"],
        bin_width=arrays["dt"].item() / 1000,
        name=str(fields["cellid"]),
    )
    if not as_recording:
        return cell
    flow = Hyperflow(scale=RADIANS_PER_DEGREE).fit_transform(cell.stimulus)
    return Recording(
        np.asarray(flow), cell.responses, cell.bin_width, names=[cell.name]
    )


def load_crcns_stc1(path: PathLike, *, as_recording: bool = False) -> Bunch | Recording:
    """Load the heading tuning of MSTd neurons from the CRCNS set stc-1.

    The data are by Gu, Chen, Liu, Fetsch, Yang, Sunkara, Lakshminarasimhan, Pitkow,
    DeAngelis and Angelaki (2018), doi:10.6080/K07P8WKF. Cite them if you use it.

    Parameters
    ----------
    path : str or path-like
        ``MSTd.mat`` of your own copy.
    as_recording : bool, default=False
        Whether to return a :class:`Recording`, with a row for each heading. Its
        stimulus is flow of size 17 in rad/s, over ±45°. The file gives no speed or
        depths, so this assumes :class:`~rofl_sk.flow.HeadingFlow`'s wall, at half its
        distance a second. It has no single trials, so there is no noise ceiling.

    Returns
    -------
    Bunch, unless `as_recording`
        With these fields:

        stimulus : DataFrame of shape (n_headings, 1)
            Rising ``azimuth`` in degrees, the input of
            :class:`~rofl_sk.flow.HeadingFlow`. 0 is taken to be straight ahead.
        responses : ndarray of shape (n_headings, n_neurons)
            The mean response to each optic flow, as in the file. It is NaN for a
            heading that a neuron was not shown.
        names : list of str
            The neurons' names.

    See Also
    --------
    fetch_crcns_stc1 : Downloads the file.

    Examples
    --------
    >>> import tempfile
    >>> from scipy.io import savemat
    >>> from rofl_sk.datasets import load_crcns_stc1
    >>> tuning = {"stim_global": [90, 0], "resp_global": [5.0, 20.0]}
    >>> units = [{"file_id": name, "vis": tuning} for name in "ab"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     savemat(f"{folder}/MSTd.mat", {"experiment1": {"units": units}})
    ...     load_crcns_stc1(f"{folder}/MSTd.mat").responses
    array([[20., 20.],
           [ 5.,  5.]])
    """
    experiment = pick_fields(read_mat(path), ["experiment1"], path)["experiment1"]
    units = pick_fields(experiment, ["units"], path)["units"]
    names, curves = [], []
    for unit in units if isinstance(units, list) else [units]:
        unit = pick_fields(unit, ["file_id", "vis"], path)
        visual = pick_fields(unit["vis"], ["stim_global", "resp_global"], path)
        azimuths, responses = map(np.ravel, visual.values())
        numeric = {azimuths.dtype.kind, responses.dtype.kind} <= set("iuf")
        if not (numeric and len(set(azimuths)) == len(azimuths) == len(responses)):
            raise ValueError(
                f"In {path}, unit {unit['file_id']} should have one number for each "
                f"of its distinct headings. Found: {describe_fields(visual)}."
            )
        names.append(str(unit["file_id"]))
        curves.append(pd.Series(responses, azimuths.astype(float), dtype=np.float64))
    table = pd.concat(curves, axis=1).sort_index()
    headings = pd.DataFrame({"azimuth": table.index.to_numpy()})
    responses = table.to_numpy(copy=True)
    if as_recording:
        flow = np.asarray(HeadingFlow().fit_transform(headings))
        return stack_repeats(flow, responses[None], names)
    return Bunch(stimulus=headings, responses=responses, names=names)
