"""The scores of a parameter search, against β or another parameter."""

from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rofl_sk.plotting._axes import COLORS, add_legend, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
