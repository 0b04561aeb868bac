"""The ranking of models on recorded neurons."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rofl_sk._arrays import list_names
from rofl_sk._validation import check_option
from rofl_sk.plotting._axes import COLORS, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS = {
    "normalized_r": "held-out r / noise ceiling",
    "r": "held-out r",
    "bits_per_spike": "held-out bits per spike",
    "alignment": "alignment",
}


def plot_ranking(
    table: pd.DataFrame, metric: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw each model's mean score and interval, best first and with grey controls.

    Intervals over neurons can overlap although one model wins on every neuron, so the
    paired test against the baseline stands at the right.

    Parameters
    ----------
    table : DataFrame
        From :func:`~rofl_sk.benchmark.score_on_neurons`, or some of its rows.
    metric : {"normalized_r", "r", "bits_per_spike", "alignment"}, default=None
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
    >>> from rofl_sk.benchmark import score_on_neurons
    >>> from rofl_sk.plotting import plot_ranking
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> models = {"sign": np.sign, "tanh": np.tanh}
    >>> table = score_on_neurons(models, X, X, controls=False, verbose=0)
    >>> [label.get_text() for label in plot_ranking(table).get_yticklabels()]
    ['tanh', 'sign']
    """
    scores = [s for s in _LABELS if f"{s}_low" in table and table[s].notna().any()]
    if not scores or not {"model", "control", "p_adjusted"} <= {*table.columns}:
        raise ValueError(
            "table must hold rows from score_on_neurons, without by_neuron; got "
            f"{len(table)} rows with the columns {list_names(table.columns)}."
        )
    metric = scores[0] if metric is None else metric
    check_option(metric, "metric", scores)
    table = table.sort_values(metric, ascending=False, kind="stable")
    if ax is None:
        ax = get_axes(None)
        ax.figure.set_figheight(1.2 + 0.3 * len(table))  # type: ignore[union-attr]

    rows = np.arange(len(table))
    colors = np.where(table["control"], "0.55", COLORS[0]).tolist()
    ax.hlines(rows, table[f"{metric}_low"], table[f"{metric}_high"], colors)
    ax.scatter(table[metric], rows, color=colors, zorder=3)
    if metric == "normalized_r":
        ax.axvline(1, color="black", linestyle=":", linewidth=1)
    ax.set_yticks(rows, table["model"].map(str), parse_math=False)
    ax.set(xlabel=_LABELS[metric], ylim=(len(table) - 0.5, -0.5))
    if metric == scores[0] and table["p_adjusted"].notna().any():
        notes = [
            "baseline" if row.model == row.baseline else _format_p(row.p_adjusted)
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
