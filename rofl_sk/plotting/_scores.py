"""Scores of a latent code against ground-truth factors."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array, as_labels, list_names
from rofl_sk._tables import column_labels
from rofl_sk._validation import check_number, check_option
from rofl_sk.metrics import DCIResult
from rofl_sk.plotting._axes import COLORS, add_legend, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.container import BarContainer

_MAX_TICKS = 12


def _r2_of(result: Any) -> pd.Series:
    if not isinstance(getattr(result, "r2", None), pd.Series):
        raise TypeError(
            f"A result must come from DCIScorer.evaluate; got {type(result).__name__}."
        )
    return result.r2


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
    table = pd.DataFrame({name: _r2_of(result) for name, result in named.items()})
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
    metrics = "disentanglement", "completeness", "informativeness"
    check_option(metric, "metric", metrics)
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
    factors = _r2_of(result).index
    table = pd.DataFrame(result.importances, columns=factors)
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
