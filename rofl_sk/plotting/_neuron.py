"""Plots of one neuron: its receptive field and tuning, or its predicted response."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.ndimage import convolve1d

from rofl_sk._arrays import as_array
from rofl_sk._optional import import_optional
from rofl_sk._tables import column_labels, match_columns
from rofl_sk._validation import check_number, check_option
from rofl_sk.plotting._axes import COLORS, add_legend, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from rofl_sk.benchmark import NeuronProfile

_MOST_ARROWS = 24  # along a side


def _note(ax: "Axes", text: str) -> None:
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)


def _plot_field(ax: "Axes", profile: "NeuronProfile") -> None:
    x, y, summary = profile.x, profile.y, profile.summary
    step, spacing = -(-max(len(x), len(y)) // _MOST_ARROWS), x[1] - x[0]
    if np.isnan(profile.receptive_field).all():
        _note(ax, "no place\ndetermined")
    else:
        ax.quiver(
            *np.meshgrid(x[::step], y[::step]),
            *profile.receptive_field[:, ::step, ::step],
            angles="xy",
            scale_units="xy",
            scale=1 / (1.3 * step * spacing),
            pivot="middle",
            minlength=0.5,
        )
    if not np.isnan(summary["size"]):
        circle = summary["size"] * np.exp(1j * np.linspace(0, 2 * np.pi, 100))
        ax.plot(summary["x"] + circle.real, summary["y"] + circle.imag, color=COLORS[1])
    ax.set(xlim=x[[0, -1]] + [-spacing, spacing], xlabel="x (deg)", aspect="equal")
    ax.set(ylim=y[[0, -1]] + [-spacing, spacing], ylabel="y (deg)")


def _plot_curve(ax: "Axes", curve: pd.DataFrame, unit: str) -> list[Any]:
    ax.set_ylabel(unit, parse_math=False)
    return [
        ax.errorbar(
            curve.index, curve["response"], curve["error"], fmt="o", color="black", ms=3
        ),
        *ax.plot(curve["model"], color=COLORS[0]),
        *ax.plot(curve["description"], color=COLORS[1]),
    ]


def _mark(ax: "Axes", summary: pd.Series, name: str, scale: float = 1) -> None:
    """Shade an estimate's interval, and write it in the axis's label."""
    value, low, high = (scale * summary[name + end] for end in ("", "_low", "_high"))
    if np.isnan(value):
        return
    limits = ax.get_xlim()
    for turn in (-360, 0, 360) if name == "direction" else (0,):
        ax.axvspan(low + turn, high + turn, color=COLORS[1], alpha=0.25, linewidth=0)
    text = f"{ax.get_xlabel()}\npeak at {value:.3g} ({low:.3g} to {high:.3g})"
    ax.set(xlim=limits, xlabel=text)


def plot_neuron(
    profile: "NeuronProfile", *, unit: str = "spikes per bin", axes: Any = None
) -> np.ndarray:
    """Draw a neuron's receptive field, direction and speed tuning, and temporal kernel.

    The circle on the field has the radius ``size``. Error bars are standard errors, and
    bands are 95% intervals. The kernel's line is smoothed over three lags.

    Parameters
    ----------
    profile : NeuronProfile
        From :func:`~rofl_sk.benchmark.profile_neuron`.
    unit : str, default="spikes per bin"
        The unit of the responses.
    axes : sequence of four matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    ndarray of four matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import evaluate, profile_neuron
    >>> from rofl_sk.datasets import simulate_mt_neurons
    >>> from rofl_sk.plotting import plot_neuron
    >>> flow = np.random.default_rng(0).normal(0, 10, (3000, 2, 5, 5))
    >>> recording = simulate_mt_neurons(flow, 2, random_state=0, as_recording=True)
    >>> result = evaluate({"linear": np.asarray}, recording, controls=False)
    >>> plot_neuron(profile_neuron(result, "linear", "simulated0"))[0].get_xlabel()
    'x (deg)'
    """
    if not hasattr(profile, "by_direction"):
        raise TypeError(
            f"profile must come from profile_neuron; got {type(profile).__name__}."
        )
    summary = profile.summary
    if axes is None:
        pyplot = import_optional("matplotlib.pyplot", "plot")
        figure, axes = pyplot.subplots(2, 2, figsize=(8, 7), layout="constrained")
        title = f"Neuron {summary['neuron']}, held-out r = {summary['r']:.2f}"
        title += f"\n{summary['reason']}" * bool(summary["reason"])
        figure.suptitle(title, parse_math=False, wrap=True)
    axes = np.ravel(axes)
    if len(axes) != 4:
        raise ValueError(f"axes must be four matplotlib Axes; got {len(axes)}.")
    field, direction, speed, kernel = axes

    _plot_field(field, profile)
    handles = _plot_curve(direction, profile.by_direction, unit)
    add_legend(direction, handles, ["recorded", "model", "description"])
    direction.set(xlabel="direction (deg)", xlim=(-15, 360), xticks=range(0, 361, 90))
    _mark(direction, summary, "direction")

    _plot_curve(speed, profile.by_speed, unit)
    speed.set_xscale("log", base=2)
    speed.xaxis.set_major_formatter("{x:g}")
    speed.set_xlabel("speed (deg/s)")
    _mark(speed, summary, "speed")

    if len(profile.kernel) > 1:
        weights, errors = profile.kernel["weight"], profile.kernel["error"]
        lags = 1000 * weights.index
        kernel.errorbar(lags, weights, errors, fmt="o", color="black", ms=3)
        # A stimulus that is smooth in time leaves errors that alternate in sign.
        kernel.plot(lags, convolve1d(weights, [0.25, 0.5, 0.25]), color=COLORS[1])
        kernel.axhline(0, color="black", linewidth=0.6, zorder=0)
        kernel.set(xlabel="lag (ms)", ylabel="weight")
        _mark(kernel, summary, "latency", 1000)
    else:
        _note(kernel, "no lags, so no\ntemporal kernel")
        kernel.set_axis_off()
    return axes


def plot_predicted_responses(
    recorded: ArrayLike,
    predicted: ArrayLike,
    neuron: int = 0,
    *,
    kind: str = "trace",
    bin_width: float | None = None,
    unit: str = "spikes per bin",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one neuron's predicted response against its recorded one.

    Parameters
    ----------
    recorded : array-like of shape (n_bins, n_neurons) or (n_bins,)
        The responses, with NaN or a mask for missing bins.
    predicted : array-like of the same shape
        From :meth:`~rofl_sk.metrics.BrainAlignmentScorer.predict`.
    neuron : int, default=0
        The position of the column to draw.
    kind : {"trace", "scatter"}, default="trace"
        Both against time, or one against the other.
    bin_width : float, default=None
        In seconds. By default, time is counted in bins.
    unit : str, default="spikes per bin"
        The unit of the responses.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from rofl_sk.plotting import plot_predicted_responses
    >>> ax = plot_predicted_responses([0, 3, 1], [0.4, 2.5, 1.2], bin_width=0.025)
    >>> ax.get_xlabel()
    'time (s)'
    """
    check_option(kind, "kind", ["trace", "scatter"])
    labels, given = column_labels(recorded), column_labels(predicted)
    if labels is not None and given is not None and set(labels) & set(given):
        predicted = match_columns(predicted, labels, "predicted")
    Y = as_array(recorded, "recorded", np.float64, missing=True)
    P = as_array(predicted, "predicted", np.float64, missing=True)
    if Y.shape != P.shape or Y.ndim not in (1, 2) or not Y.size:
        raise ValueError(
            "recorded and predicted must both have shape (n_bins, n_neurons); "
            f"got {Y.shape} and {P.shape}."
        )
    check_number(neuron, "neuron", 0, Y[0].size - 1, integer=True)
    if bin_width is not None:
        bin_width = check_number(bin_width, "bin_width", 0, strict=True)
    y, p = (values.reshape(len(Y), -1)[:, neuron] for values in (Y, P))

    ax = get_axes(ax)
    if kind == "scatter":
        ax.scatter(p, y, s=12, color=COLORS[0], alpha=0.6, linewidths=0)
        ax.axline((np.nanmean(p),) * 2, slope=1, color="grey", linewidth=0.8)
        ax.set_xlabel(f"predicted ({unit})", parse_math=False)
        ax.set_ylabel(f"recorded ({unit})", parse_math=False)
        return ax
    time = np.arange(len(y)) * (bin_width or 1)
    lines = ax.plot(time, y, color="0.6", linewidth=1)
    lines += ax.plot(time, p, color=COLORS[0])
    add_legend(ax, lines, ["recorded", "predicted"])
    ax.set_xlabel("time (s)" if bin_width else "time (bins)")
    ax.set_ylabel(f"response ({unit})", parse_math=False)
    return ax
