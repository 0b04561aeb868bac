"""Plots of the mixture of Gaussian scale mixtures and its neurons."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array
from rofl_sk._center_surround import (
    ORIENTATIONS,
    POSITIONS,
    SURROUND_RADIUS,
    count_phases,
)
from rofl_sk._optional import import_optional
from rofl_sk._validation import check_number, check_option, plain
from rofl_sk.gsm import GSMMixture
from rofl_sk.plotting._axes import COLORS, get_axes, plot_family

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONDITIONS = {
    "diameter": "grating diameter (pixels)",
    "orientation": "surround orientation from centre's (°)",
    "position": "flanker position from collinear (°)",
}
_QUANTITIES = {
    "response": "response (filter units)",
    "coassignment": "co-assignment probability",
    "suppression": "suppression (fraction of response)",
}


def plot_bowtie(
    surround: ArrayLike, center: ArrayLike, *, bins: int = 31, ax: "Axes | None" = None
) -> "Axes":
    """Plot the histogram of one output given another, as in Figure 1 of Text S2.

    Each column is scaled to its peak. The lines are the conditional mean and one
    standard deviation around it. They fan out like a bow-tie if the two outputs share
    a mixer.

    Parameters
    ----------
    surround, center : array-like of shape (n_samples,)
        Filter outputs or Gaussian estimates. Each is drawn in units of its standard
        deviation, out to 2.5.
    bins : int, default=31
        Along each axis.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rofl_sk import GSMMixture
    >>> from rofl_sk.plotting import plot_bowtie
    >>> R, _ = GSMMixture.from_pretrained().sample(5000)
    >>> ax = plot_bowtie(R[:, 12], R[:, 0])
    """
    bins = check_number(bins, "bins", 2, 1000, integer=True)
    x, y = as_array(surround, "surround", float), as_array(center, "center", float)
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(
            f"surround and center must be 1-D and equally long; got {x.shape} and "
            f"{y.shape}."
        )
    if not (np.isfinite([x, y]).all() and x.std() > 0 and y.std() > 0):
        raise ValueError("surround and center must be finite, and must vary.")
    x, y = x / x.std(), y / y.std()
    edges = np.linspace(-2.5, 2.5, bins + 1)
    counts = np.histogram2d(x, y, [edges, edges])[0].T
    moments = (
        pd.Series(y).groupby(pd.cut(x, edges), observed=False).agg(["mean", "std"])
    )
    middles = (edges[1:] + edges[:-1]) / 2
    ax = get_axes(ax)
    ax.pcolormesh(edges, edges, counts / counts.max(axis=0).clip(1), cmap="gray")
    for sign, style in ((0, "-"), (1, "--"), (-1, "--")):
        ax.plot(
            middles, moments["mean"] + sign * moments["std"], style, color=COLORS[1]
        )
    ax.set(xlabel="surround (s.d.)", ylabel="centre (s.d.)", aspect="equal")
    ax.set(xlim=edges[[0, -1]], ylim=edges[[0, -1]])
    return ax


def plot_covariance(
    mixture: GSMMixture, orientation: int = 0, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw a joint covariance in space, with a bar where each filter is.

    A bar's width is proportional to its filter's variance. Its colour is the strength
    of its correlation with the centre filter of the surround's orientation, whatever
    the phase.

    Parameters
    ----------
    mixture : GSMMixture
        Fitted on the outputs of `CenterSurroundFilters`.
    orientation : {0, 45, 90, 135}, default=0
        Of the surround that shares the centre's mixer, in degrees.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rofl_sk import GSMMixture
    >>> from rofl_sk.plotting import plot_covariance
    >>> ax = plot_covariance(GSMMixture.from_pretrained(), orientation=45)
    """
    check_option(plain(orientation), "orientation", ORIENTATIONS)
    n_phases = count_phases(mixture)
    index = ORIENTATIONS.index(orientation)
    covariance = mixture.joint_covariances_[index]
    n_bars = len(covariance) // n_phases
    variances = np.diag(covariance).reshape(n_bars, n_phases).mean(axis=1)
    deviations = np.sqrt(np.diag(covariance))
    blocks = (covariance / np.outer(deviations, deviations)).reshape(
        n_bars, n_phases, n_bars, n_phases
    )
    strengths = np.sqrt((blocks[index] ** 2).sum(axis=(0, 2)) / n_phases)

    def towards(degrees: ArrayLike) -> np.ndarray:
        return np.c_[-np.sin(np.radians(degrees)), np.cos(np.radians(degrees))]

    middles = np.r_[
        np.zeros((len(ORIENTATIONS), 2)), SURROUND_RADIUS * towards(POSITIONS)
    ]
    halves = 1.7 * towards([*ORIENTATIONS, *[orientation] * len(POSITIONS)])
    ax = get_axes(ax)
    bars = import_optional("matplotlib.collections", "plot").LineCollection(
        np.stack([middles - halves, middles + halves], axis=1),
        linewidths=8 * variances / variances.max(),
        array=strengths,
        cmap="viridis_r",
        clim=(0, np.delete(strengths, index).max()),
    )
    ax.add_collection(bars)
    ax.figure.colorbar(bars, ax=ax, label="correlation with centre", extend="max")
    ax.set(xlim=(-9, 9), ylim=(-9, 9), aspect="equal")
    ax.set(xlabel="x (pixels)", ylabel="y (pixels)")
    return ax


def plot_saliency(saliency: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Show a saliency map with its colour bar.

    Parameters
    ----------
    saliency : array-like of shape (height, width)
        From `saliency_map`, or from the `saliency` method of some neurons.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rofl_sk.gsm import GSMMixture, ModelNeurons, grating
    >>> from rofl_sk.plotting import plot_saliency
    >>> neurons = ModelNeurons(GSMMixture.from_pretrained())
    >>> ax = plot_saliency(neurons.saliency(grating(30, size=64)))
    """
    values = as_array(saliency, "saliency", float, missing=True)
    if values.ndim != 2:
        raise ValueError(
            f"saliency must have shape (height, width); got {values.shape}."
        )
    ax = get_axes(ax)
    image = ax.imshow(values, cmap="magma", vmin=0)
    ax.figure.colorbar(image, ax=ax, label="saliency")
    ax.set(xlabel="column (pixels)", ylabel="row (pixels)")
    return ax


def plot_surround_tuning(
    table: pd.DataFrame, quantity: str = "response", *, ax: "Axes | None" = None
) -> "Axes":
    """Plot an experiment on the model neuron, with a line for each contrast.

    Parameters
    ----------
    table : DataFrame
        From `size_tuning`, `surround_orientation_tuning` or `surround_position_tuning`.
    quantity : {"response", "coassignment", "suppression"}, default="response"
        The column to plot.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rofl_sk.gsm import GSMMixture, ModelNeurons, size_tuning
    >>> from rofl_sk.plotting import plot_surround_tuning
    >>> neurons = ModelNeurons(GSMMixture.from_pretrained())
    >>> ax = plot_surround_tuning(size_tuning(neurons))
    """
    condition = next((name for name in _CONDITIONS if name in table), None)
    if condition is None or "contrast" not in table:
        raise ValueError(
            f"table needs a contrast column and one of {list(_CONDITIONS)}; got "
            f"{list(table)}."
        )
    check_option(quantity, "quantity", [name for name in _QUANTITIES if name in table])
    ax = get_axes(ax)
    curves = table.pivot_table(quantity, condition, "contrast", dropna=False)
    labels = [f"{contrast:g}" for contrast in curves.columns]
    plot_family(ax, curves.index, curves.to_numpy(), labels, "contrast")
    ax.set(xlabel=_CONDITIONS[condition], ylabel=_QUANTITIES[quantity])
    return ax
