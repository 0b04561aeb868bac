"""Plots of models that were evaluated on recorded neurons."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rofl_sk._arrays import list_names
from rofl_sk._validation import check_option
from rofl_sk.plotting._axes import COLORS, add_legend, get_axes
from rofl_sk.plotting._neuron import plot_predicted_responses

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from rofl_sk.benchmark import Evaluation

_LABELS = {
    "normalized_r": "held-out r / noise ceiling",
    "r": "held-out r",
    "r2": "held-out R²",
    "bits_per_spike": "held-out bits per spike",
    "alignment": "alignment",
}
_SHOWN_BINS = 300


def _check_result(result: Any, *models: Hashable) -> None:
    if not hasattr(result, "by_neuron") or isinstance(result, pd.DataFrame):
        raise TypeError(f"result must come from evaluate; got {type(result).__name__}.")
    for model in models:
        result._check_model(model)


def _choose_metric(table: pd.DataFrame, metric: str | None) -> str:
    scores = [s for s in _LABELS if f"{s}_low" in table and table[s].notna().any()]
    if not scores or not {"model", "control", "p_adjusted"} <= {*table.columns}:
        raise ValueError(
            "table must be the result of evaluate, or rows from score_on_neurons "
            f"without by_neuron; got {len(table)} rows with the columns "
            f"{list_names(table.columns)}."
        )
    metric = metric or table.attrs.get("metric", scores[0])
    check_option(metric, "metric", scores)
    return metric


def plot_ranking(
    table: "Evaluation | pd.DataFrame",
    metric: str | None = None,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each model's mean score and interval, best first and with grey controls.

    Intervals over neurons can overlap although one model wins on every neuron, so the
    paired test against the reference model stands at the right.

    Parameters
    ----------
    table : Evaluation or DataFrame
        From :func:`~rofl_sk.benchmark.evaluate`, which shows each neuron as a point;
        or some rows of its summary, or of :func:`~rofl_sk.benchmark.score_on_neurons`.
    metric : {"normalized_r", "r", "r2", "bits_per_spike", "alignment"}, default=None
        The score to draw. By default, the one that ranks the table; only that one has
        paired tests.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure that is tall enough for the table.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import evaluate
    >>> from rofl_sk.datasets import Recording
    >>> from rofl_sk.plotting import plot_ranking
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> models = {"sign": np.sign, "tanh": np.tanh}
    >>> result = evaluate(models, Recording(X, X), controls=False)
    >>> [label.get_text() for label in plot_ranking(result).get_yticklabels()]
    ['tanh', 'sign']
    """
    result = None
    if not isinstance(table, pd.DataFrame):
        _check_result(table)
        result, table = table, table.summary
    tested = _choose_metric(table, None)
    metric = _choose_metric(table, metric)
    table = table.sort_values(metric, ascending=False, kind="stable")
    if ax is None:
        ax = get_axes(None)
        height = 1.2 + (0.4 if result else 0.3) * len(table)
        ax.figure.set_figheight(height)  # type: ignore[union-attr]

    rows = np.arange(len(table))
    colors = np.where(table["control"], "0.55", COLORS[0]).tolist()
    ax.hlines(rows, table[f"{metric}_low"], table[f"{metric}_high"], colors)
    ax.scatter(table[metric], rows, color=colors, zorder=3)
    if result:
        points = np.array([result._scores(name, metric) for name in table["model"]])
        n_neurons = points.shape[1]
        heights = rows[:, None] + np.linspace(0.15, 0.4, n_neurons)
        ax.scatter(
            points,
            heights,
            s=10 if n_neurons < 50 else 4,
            color=np.repeat(colors, n_neurons).tolist(),
            alpha=0.5,
            linewidths=0,
        )
    if metric == "normalized_r":
        ax.axvline(1, color="black", linestyle=":", linewidth=1)
    ax.set_yticks(rows, table["model"].map(str), parse_math=False)
    ax.set(xlabel=_LABELS[metric], ylim=(len(table) - 0.5, -0.5))
    if metric == tested and table["p_adjusted"].notna().any():
        notes = [
            "reference" if row.model == row.baseline else _format_p(row.p_adjusted)
            for row in table.itertuples()
        ]
        right = ax.secondary_yaxis("right")
        right.set_yticks(rows, notes, fontsize="small")
        right.tick_params(length=0)
    return ax


def _format_p(p: float) -> str:
    if np.isnan(p):
        return ""
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def plot_comparison(
    result: "Evaluation",
    first: Hashable,
    second: Hashable,
    metric: str | None = None,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each neuron's score under one model against its score under another.

    Parameters
    ----------
    result : Evaluation
        From :func:`~rofl_sk.benchmark.evaluate`.
    first, second : hashable
        The models on the horizontal and the vertical axis.
    metric : str, default=None
        As in :func:`plot_ranking`.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import evaluate
    >>> from rofl_sk.datasets import Recording
    >>> from rofl_sk.plotting import plot_comparison
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> models = {"sign": np.sign, "tanh": np.tanh}
    >>> result = evaluate(models, Recording(X, X), controls=False)
    >>> plot_comparison(result, "sign", "tanh").get_ylabel()
    'tanh: held-out r'
    """
    _check_result(result, first, second)
    metric = _choose_metric(result.summary, metric)
    x, y = (result._scores(model, metric) for model in (first, second))
    low, high = np.nanmin([x, y]), np.nanmax([x, y])
    limits = np.add([low, high], np.multiply([-0.06, 0.06], high - low or 1))
    ax = get_axes(ax)
    ax.plot(limits, limits, color="0.55", linewidth=0.8, zorder=0)
    ax.scatter(x, y, s=18, color=COLORS[0], alpha=0.7, linewidths=0)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    ax.set_xlabel(f"{first}: {_LABELS[metric]}", parse_math=False)
    ax.set_ylabel(f"{second}: {_LABELS[metric]}", parse_math=False)
    return ax


def plot_prediction(
    result: "Evaluation",
    model: Hashable,
    neuron: Hashable,
    *,
    bins: slice | None = None,
    unit: str = "spikes per bin",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a neuron's held-out prediction over its response.

    Both are averaged over any repeats, and the stimuli stand in the order of their
    first showing.

    Parameters
    ----------
    result : Evaluation
        From :func:`~rofl_sk.benchmark.evaluate`.
    model, neuron : hashable
        Their names.
    bins : slice, default=None
        The part to draw. By default, 300 bins from the first that was scored.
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
    >>> import numpy as np
    >>> from rofl_sk.benchmark import evaluate
    >>> from rofl_sk.datasets import Recording
    >>> from rofl_sk.plotting import plot_prediction
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> result = evaluate({"tanh": np.tanh}, Recording(X, X), controls=False)
    >>> plot_prediction(result, "tanh", 1).get_xlabel()
    'time (s)'
    """
    _check_result(result, model)
    if not isinstance(bins, slice | None):
        raise TypeError(f"bins must be a slice, such as slice(0, 300); got {bins!r}.")
    recording = result.recording
    curves = result._mean_over_repeats(model, result._position(neuron))
    start = curves["p"].notna().argmax()
    curves = curves.iloc[slice(start, start + _SHOWN_BINS) if bins is None else bins]
    ax = plot_predicted_responses(
        curves["y"], curves["p"], bin_width=recording.bin_width, unit=unit, ax=ax
    )
    for line in ax.lines[-2:]:
        line.set_xdata(curves.index * (recording.bin_width or 1))
    ax.relim()
    ax.autoscale_view()
    if recording.bin_width is None:
        ax.set_xlabel("stimulus")
    return ax


def plot_kernels(
    result: "Evaluation",
    model: Hashable,
    neurons: Sequence[Hashable] | None = None,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the neurons' temporal kernels, from :meth:`.Evaluation.kernels`.

    The default read-out has one lag for each neuron, so its kernels are single peaks.
    ``BrainAlignmentScorer(temporal="kernel")`` and linear regressors fit whole ones.

    Parameters
    ----------
    result : Evaluation
        From :func:`~rofl_sk.benchmark.evaluate`.
    model : hashable
        Its name.
    neurons : sequence, default=None
        The names of those to draw. By default, all. Up to seven get a legend, and more
        are drawn in grey under their mean.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> from rofl_sk.benchmark import evaluate
    >>> from rofl_sk.datasets import Recording
    >>> from rofl_sk.plotting import plot_kernels
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> recording = Recording(X, np.roll(X, 2, 0) - np.roll(X, 4, 0) / 2)
    >>> result = evaluate({"linear": X}, recording, Ridge(), controls=False)
    >>> plot_kernels(result, "linear").get_xlabel()
    'lag (ms)'
    """
    _check_result(result, model)
    if len(result.lags) < 2:
        raise ValueError("The read-out has a single lag, and so no kernel to draw.")
    kernels = result.kernels(model)
    if neurons is not None:
        if not pd.api.types.is_list_like(neurons) or not len(neurons):
            raise ValueError(f"neurons must be a list of names; got {neurons!r}.")
        kernels = kernels.iloc[[result._position(neuron) for neuron in neurons]]
    ax, lags = get_axes(ax), 1000 * kernels.columns.to_numpy()
    if len(kernels) <= len(COLORS):
        pairs = zip(kernels.to_numpy(), COLORS, strict=False)
        lines = [ax.plot(lags, kernel, ".-", color=color)[0] for kernel, color in pairs]
        add_legend(ax, lines, list(kernels.index))
    else:
        lines = ax.plot(lags, kernels.T, color="0.75", linewidth=0.7)[:1]
        lines += ax.plot(lags, kernels.mean(), ".-", color=COLORS[0], linewidth=2)
        add_legend(ax, lines, ["neurons", "mean"])
    ax.axhline(0, color="black", linewidth=0.6, zorder=0)
    ax.set(xlabel="lag (ms)", ylabel="weight (unit length)")
    return ax
