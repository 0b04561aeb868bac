"""Scores of a latent code: against factors, against β, and against neurons."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import (
    as_array,
    as_labels,
    column_labels,
    list_names,
    match_columns,
)
from rofl_sk._validation import check_number, check_option
from rofl_sk.metrics import DCIResult
from rofl_sk.plotting._axes import COLORS, add_legend, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.container import BarContainer

_MAX_TICKS = 12


def _label_factors(ax: "Axes", names: pd.Index) -> None:
    ax.set_yticks(range(len(names)), [str(name) for name in names], parse_math=False)
    ax.set(ylabel="factor", ylim=(len(names) - 0.5, -0.5))


def _grouped_bars(
    ax: "Axes", table: pd.DataFrame, grey: Sequence[Any] = ()
) -> list["BarContainer"]:
    """Draw a group of bars for each row of scores up to 1, a colour to a column."""
    height = 0.8 / table.shape[1]
    bars = [
        ax.barh(
            np.arange(len(table)) - 0.4 + (i + 0.5) * height,
            scores,
            height,
            color=str(0.4 + 0.6 * grey.index(name) / len(grey))
            if name in grey
            else COLORS[i % len(COLORS)],
            hatch="" if name in grey else "////" * (i // len(COLORS)),
        )
        for i, (name, scores) in enumerate(table.items())
    ]
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlim(min(0, 1.05 * table.min(axis=None)), 1)
    return bars


def plot_r2(
    results: DCIResult | Mapping[str, DCIResult], *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the held-out R² of each factor, for one model or several.

    Parameters
    ----------
    results : DCIResult, or mapping from a model's name to one
        From :meth:`~rofl_sk.metrics.DCIScorer.evaluate`.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk import DCIScorer
    >>> from rofl_sk.plotting import plot_r2
    >>> y = np.random.default_rng(0).normal(size=(200, 2))
    >>> result = DCIScorer().fit(y[:100], y[:100]).evaluate(y[100:], y[100:])
    >>> plot_r2({"the factors themselves": result}).get_xlabel()
    'held-out R²'
    """
    named = results if isinstance(results, Mapping) else {"": results}
    if not named:
        raise ValueError("results is empty: there is no model to draw.")
    table = pd.DataFrame({name: result.r2 for name, result in named.items()})
    ax = get_axes(ax)
    bars = _grouped_bars(ax, table)
    ax.set_xlabel("held-out R²")
    _label_factors(ax, table.index)
    if named is results:
        add_legend(ax, bars, list(named))
    return ax


def plot_task_scores(
    table: pd.DataFrame, metric: str = "informativeness", *, ax: "Axes | None" = None
) -> "Axes":
    """Draw each model's score on each task, with its interval and grey controls.

    Parameters
    ----------
    table : DataFrame
        From :func:`~rofl_sk.benchmark.score_on_causes`, or some of its rows.
    metric : {"informativeness", "disentanglement", "completeness"}
        The score to draw. By default, the first.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure that is tall enough for the table.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from rofl_sk.benchmark import score_on_causes
    >>> from rofl_sk.plotting import plot_task_scores
    >>> table = score_on_causes({}, "fixate-0", n_samples=1000, verbose=0)
    >>> plot_task_scores(table).get_xlabel()
    'informativeness'
    """
    check_option(
        metric, "metric", ("disentanglement", "completeness", "informativeness")
    )
    values = [metric, f"{metric}_low", f"{metric}_high"]
    if table.empty or not {"task", "model", "control", *values} <= {*table.columns}:
        raise ValueError(
            "table must hold rows from score_on_causes, without by_factor; got "
            f"{len(table)} rows with the columns {list_names(table.columns)}."
        )
    tasks, models = table["task"].unique(), table["model"].unique()
    wide = table.pivot(index="task", columns="model", values=values)
    scores, low, high = (wide[name].loc[tasks, models] for name in values)
    controls = table.loc[table["control"], "model"].unique()
    if ax is None:
        ax = get_axes(None)
        ax.figure.set_figheight(max(3.0, 1.2 + 0.12 * scores.size))  # type: ignore[union-attr]
    bars = _grouped_bars(ax, scores, list(controls))
    for group, model in zip(bars, models, strict=True):
        heights = [bar.get_center()[1] for bar in group]
        ax.hlines(heights, low[model], high[model], color="black", linewidth=1)
    _label_factors(ax, scores.index)
    ax.set(xlabel=metric, ylabel="task")
    add_legend(ax, bars, list(models))
    return ax


def _plot_latent_map(
    table: pd.DataFrame,
    label: str,
    groups: ArrayLike | None,
    top: int | None,
    ax: "Axes | None",
) -> "Axes":
    """Draw a (n_latents, n_factors) table, with the latents along x by group."""
    labels = np.zeros(len(table)) if groups is None else as_labels(groups, "groups")
    if labels.shape != (len(table),):
        raise ValueError(
            f"groups must have one entry for each of the {len(table)} latents; "
            f"got shape {labels.shape}."
        )
    shown = np.arange(len(table))
    if top is not None:
        top = check_number(top, "top", 1, integer=True)
        shown = np.sort(np.argsort(-table.max(axis=1).to_numpy(), kind="stable")[:top])
    shown = shown[np.argsort(labels[shown], kind="stable")]

    ax = get_axes(ax)
    image = ax.imshow(
        table.to_numpy()[shown].T,
        cmap="Blues",
        vmin=0,
        aspect="auto",
        interpolation="nearest",
    )
    ax.figure.colorbar(image, ax=ax, label=label)
    _label_factors(ax, table.columns)
    if groups is None:
        ticks = np.arange(len(shown), dtype=float)
        names = table.index.map(str).to_numpy()[shown]
    else:
        names, starts, counts = np.unique(
            labels[shown], return_index=True, return_counts=True
        )
        ticks = starts + (counts - 1) / 2
        for start in starts[1:]:
            ax.axvline(start - 0.5, color="grey", linewidth=0.4, alpha=0.5)
    spaced = [0]
    for i, tick in enumerate(ticks):
        if tick - ticks[spaced[-1]] >= len(shown) / _MAX_TICKS:
            spaced.append(i)
    ax.set_xticks(ticks[spaced], names[spaced].astype(str), parse_math=False)
    ax.tick_params("x", labelsize="small")
    which = f" (top {len(shown)} of {len(table)})" if len(shown) < len(table) else ""
    ax.set_xlabel(("latent" if groups is None else "latents, by group") + which)
    return ax


def plot_importances(
    result: DCIResult,
    groups: ArrayLike | None = None,
    *,
    top: int | None = 60,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each latent's share of the importance for each factor.

    Read it beside :func:`plot_r2`: the shares of a factor with R² near 0 are noise.

    Parameters
    ----------
    result : DCIResult
        From :meth:`~rofl_sk.metrics.DCIScorer.evaluate`.
    groups : array-like of shape (n_latents,), default=None
        The group of each latent, such as a VAE's ``latent_groups_``, to order them by.
    top : int or None, default=60
        Draw only this many latents: those with the largest share for any factor.
        None draws all, and needs axes that are a few pixels wide for each.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk import DCIScorer
    >>> from rofl_sk.plotting import plot_importances
    >>> Z = np.random.default_rng(0).normal(size=(200, 4))
    >>> result = DCIScorer().fit(Z[:100], Z[:100, :2]).evaluate(Z[100:], Z[100:, :2])
    >>> plot_importances(result, groups=[0, 0, 1, 1]).get_xlabel()
    'latents, by group'
    """
    table = pd.DataFrame(result.importances, columns=result.r2.index)
    label = "share of the factor's importance"
    return _plot_latent_map(table / table.sum(), label, groups, top, ax)


def plot_mutual_information(
    information: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    top: int | None = 60,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the mutual information of each latent with each factor.

    Parameters
    ----------
    information : DataFrame or array-like of shape (n_latents, n_factors)
        In nats, from :func:`~rofl_sk.metrics.mutual_information`.
    groups : array-like of shape (n_latents,), default=None
        The group of each latent, such as a VAE's ``latent_groups_``, to order them by.
    top : int or None, default=60
        Draw only this many latents: those with the most information on any factor.
        None draws all, and needs axes that are a few pixels wide for each.
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.metrics import mutual_information
    >>> from rofl_sk.plotting import plot_mutual_information
    >>> Z = np.random.default_rng(0).normal(size=(200, 4))
    >>> plot_mutual_information(mutual_information(Z, Z[:, :2]), top=3).get_xlabel()
    'latent (top 3 of 4)'
    """
    label = "mutual information (nats)"
    values = as_array(information, "information", np.float64, missing=True)
    index = information.index if isinstance(information, pd.DataFrame) else None
    table = pd.DataFrame(values, index, column_labels(information))
    return _plot_latent_map(table, label, groups, top, ax)


def _short_name(column: str) -> str:
    name = column.removeprefix("param_").rpartition("__")[2]
    return "β" if name == "beta" else name


def plot_search_scores(
    cv_results: Mapping[str, Any] | pd.DataFrame,
    parameter: str = "beta",
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a search's scores against β, or against another parameter.

    There is one curve for each scorer and each setting of the other parameters. The
    bars are standard deviations over folds.

    Parameters
    ----------
    cv_results : dict or DataFrame
        The ``cv_results_`` of a fitted search.
    parameter : str, default="beta"
        The parameter along x, with or without its pipeline step, as in "vae__beta".
    ax : matplotlib Axes, default=None
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from rofl_sk.plotting import plot_search_scores
    >>> cv_results = {
    ...     "param_vae__beta": [0.1, 0.3, 1.0],
    ...     "mean_test_score": [0.6, 0.7, 0.5],
    ...     "std_test_score": [0.01, 0.02, 0.01],
    ... }
    >>> plot_search_scores(cv_results).get_xlabel()
    'β'
    """
    table = pd.DataFrame(cv_results)
    searched = [column for column in table if column.startswith("param_")]
    matches = [
        column
        for column in searched
        if column == f"param_{parameter}" or column.endswith(f"__{parameter}")
    ]
    if len(matches) != 1:
        raise ValueError(
            "parameter must name exactly one of those searched, "
            f"{[c.removeprefix('param_') for c in searched]}; got {parameter!r}."
        )
    [x] = matches
    table = table.dropna(subset=x).infer_objects()
    numeric = table[x].dtype.kind in "iuf"
    table = table.sort_values(x) if numeric else table.astype({x: str})
    others = [c for c in searched if c != x and table[c].map(str).nunique() > 1]
    settings = np.array(
        [
            ", ".join(f"{_short_name(c)}={table[c][row]}" for c in others)
            for row in table.index
        ]
    )
    metrics = [
        c.removeprefix("mean_test_") for c in table if c.startswith("mean_test_")
    ]

    ax = get_axes(ax)
    curves, labels = [], []
    styles = zip(cycle(COLORS), cycle("os^Dv"))
    for metric in metrics:
        for setting, rows in table.groupby(settings):
            color, marker = next(styles)
            scores = rows[f"mean_test_{metric}"], rows[f"std_test_{metric}"]
            curves.append(ax.errorbar(rows[x], *scores, color=color, marker=marker))
            labels.append(f"{metric if len(metrics) > 1 else ''} {setting}".strip())
    if len(curves) > 1:
        add_legend(ax, curves, labels)
    if not numeric:
        names = table[x].unique()
        ax.set_xticks(names, names, parse_math=False)
    elif 0 < 10 * table[x].min() <= table[x].max():
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params("x", which="minor", labelbottom=False)
    ax.set_xlabel(_short_name(x), parse_math=False)
    score = metrics[0] if len(metrics) == 1 else "score"
    ax.set_ylabel(f"held-out {score}", parse_math=False)
    return ax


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
    if labels is not None and given is not None and set(labels) == set(given):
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
