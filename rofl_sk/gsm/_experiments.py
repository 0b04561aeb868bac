"""Classical experiments on the vertical model neuron."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product, starmap
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import check_numeric
from rofl_sk.gsm._displays import annulus, bar_display, flankers, grating
from rofl_sk.gsm._kernels import FILTER_DIAMETER
from rofl_sk.gsm._neurons import ModelNeurons, as_neuron_model
from rofl_sk.gsm._v1 import V1Transformer

Neurons = V1Transformer | ModelNeurons


def _wavelength(neurons: Neurons) -> float:
    return as_neuron_model(neurons, "neurons").filters.wavelength


def _levels(name: str, values: Iterable[float]) -> list[float]:
    options = {"ensure_2d": False, "ensure_min_samples": 0}
    return check_numeric(list(values), name, missing=False, **options).tolist()


def _record(
    neurons: Neurons,
    center: Callable[..., np.ndarray],
    surround: Callable[..., np.ndarray] | None,
    **conditions: Iterable[float],
) -> pd.DataFrame:
    """Show every combination of `conditions`, with and without the surround."""
    trials = list(product(*starmap(_levels, conditions.items())))
    if not trials:
        raise ValueError(f"Give at least one value for each of {list(conditions)}.")
    alone = np.array([center(*trial) for trial in trials])
    whole = alone + [surround(*trial) for trial in trials] if surround else alone
    table = pd.DataFrame(trials, columns=list(conditions))
    table["response"] = neurons.respond(whole)[:, 0]
    table["coassignment"] = neurons.coassignment(whole)[:, 0]
    if surround:
        table["suppression"] = 1 - table["response"] / neurons.respond(alone)[:, 0]
    return table


def size_tuning(
    neurons: Neurons,
    diameters: Iterable[float] = range(1, 22),
    contrasts: Iterable[float] = (0.05, 0.2, 0.8),
) -> pd.DataFrame:
    """Record the vertical neuron as a disc of its preferred grating grows.

    Parameters
    ----------
    neurons : V1Transformer or ModelNeurons
        The model.
    diameters : iterable of float, default=1 to 21
        In pixels.
    contrasts : iterable of float, default=(0.05, 0.2, 0.8)
        Michelson contrasts.

    Returns
    -------
    DataFrame
        A row for each `contrast` and `diameter`, with the `response` and the
        probability of `coassignment` with the vertical surround.

    Examples
    --------
    >>> from rofl_sk.gsm import GSMMixture, ModelNeurons, size_tuning
    >>> neurons = ModelNeurons(GSMMixture.from_pretrained())
    >>> small, large = size_tuning(neurons, [7, 21], [0.5])["response"]
    >>> small > large
    True
    """
    wavelength = _wavelength(neurons)
    return _record(
        neurons,
        lambda c, diameter: grating(diameter, contrast=c, wavelength=wavelength),
        None,
        contrast=contrasts,
        diameter=diameters,
    )


def _record_around_center(
    neurons: Neurons,
    stimulus: Callable[..., np.ndarray],
    contrasts: Iterable[float],
    surround_contrast: float | None,
    diameter: float,
    **conditions: Iterable[float],
) -> pd.DataFrame:
    """Add a `stimulus`, varied by one keyword, to a disc of preferred grating."""
    (name,) = conditions
    wavelength = _wavelength(neurons)

    def center(contrast: float, value: float) -> np.ndarray:
        return grating(diameter, contrast=contrast, wavelength=wavelength)

    def surround(contrast: float, value: float) -> np.ndarray:
        contrast = contrast if surround_contrast is None else surround_contrast
        return stimulus(contrast=contrast, wavelength=wavelength, **{name: value})

    return _record(neurons, center, surround, contrast=contrasts, **conditions)


def surround_orientation_tuning(
    neurons: Neurons,
    orientations: Iterable[float] = range(-90, 91, 15),
    contrasts: Iterable[float] = (0.5,),
    surround_contrast: float | None = None,
    *,
    diameter: float = FILTER_DIAMETER,
) -> pd.DataFrame:
    """Record the vertical neuron as an annulus turns around its preferred grating.

    Parameters
    ----------
    neurons : V1Transformer or ModelNeurons
        The model.
    orientations : iterable of float, default=-90 to 90
        Of the annulus, in degrees. 0 is parallel to the centre.
    contrasts : iterable of float, default=(0.5,)
        Of the centre.
    surround_contrast : float, default=None
        Of the annulus. None means the centre's.
    diameter : float, default=9
        Of the centre, and of the annulus's hole, in pixels.

    Returns
    -------
    DataFrame
        A row for each `contrast` and `orientation`, with the `response`, the
        probability of `coassignment` with the vertical surround, and `suppression`:
        the fraction lost of the response to the centre alone.

    Examples
    --------
    >>> from rofl_sk.gsm import GSMMixture, ModelNeurons, surround_orientation_tuning
    >>> neurons = ModelNeurons(GSMMixture.from_pretrained())
    >>> table = surround_orientation_tuning(neurons, [0, 90])
    >>> parallel, orthogonal = table["suppression"]
    >>> parallel > 1.5 * orthogonal
    True
    """
    ring = partial(annulus, diameter)
    return _record_around_center(
        neurons, ring, contrasts, surround_contrast, diameter, orientation=orientations
    )


def surround_position_tuning(
    neurons: Neurons,
    positions: Iterable[float] = range(-90, 91, 15),
    contrasts: Iterable[float] = (0.5,),
    surround_contrast: float | None = None,
) -> pd.DataFrame:
    """Record the vertical neuron as two vertical flankers circle its preferred grating.

    Parameters
    ----------
    neurons : V1Transformer or ModelNeurons
        The model.
    positions : iterable of float, default=-90 to 90
        Of the flankers, in degrees. 0 is at the ends (collinear) and 90 at the sides.
    contrasts : iterable of float, default=(0.5,)
        Of the centre, a grating 9 pixels across.
    surround_contrast : float, default=None
        Of the flankers. None means the centre's.

    Returns
    -------
    DataFrame
        A row for each `contrast` and `position`, with the other columns of
        `surround_orientation_tuning`. Negative suppression is facilitation.

    Examples
    --------
    >>> from rofl_sk.gsm import GSMMixture, ModelNeurons, surround_position_tuning
    >>> neurons = ModelNeurons(GSMMixture.from_pretrained())
    >>> surround_position_tuning(neurons, [0, 90]).columns.tolist()
    ['contrast', 'position', 'response', 'coassignment', 'suppression']
    """
    return _record_around_center(
        neurons,
        flankers,
        contrasts,
        surround_contrast,
        FILTER_DIAMETER,
        position=positions,
    )


def bar_saliency(
    neurons: Neurons, orientations: ArrayLike, **settings: Any
) -> np.ndarray:
    """Return the mean saliency over the pixels of each bar in a display.

    Parameters
    ----------
    neurons : V1Transformer or ModelNeurons
        The model.
    orientations : array-like of shape (n_rows, n_columns)
        As for `bar_display`. The outer two rings of bars feel the image's edge.
    **settings
        The contrast, spacing, length and width, as for `bar_display`.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
        NaN where there is no bar.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.gsm import GSMMixture, ModelNeurons, bar_saliency
    >>> orientations = np.full((9, 9), 90)
    >>> orientations[4, 4] = 0
    >>> bars = bar_saliency(ModelNeurons(GSMMixture.from_pretrained()), orientations)
    >>> bool(bars[4, 4] > 1.5 * bars[4, 5])
    True
    """
    display = bar_display(orientations, **settings)
    n_rows, n_columns = np.shape(orientations)
    cells = n_rows, len(display) // n_rows, n_columns, -1
    weighted = (display * neurons.saliency(display)).reshape(cells).sum(axis=(1, 3))
    with np.errstate(invalid="ignore"):
        return weighted / display.reshape(cells).sum(axis=(1, 3))
