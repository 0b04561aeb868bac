"""What the plots share: their axes, their colours and a family of curves."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rofl_sk._optional import import_optional

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")


def get_axes(ax: "Axes | None") -> "Axes":
    """Return `ax`, or the axes of a new figure with room for labels and keys."""
    if ax is not None:
        return ax
    pyplot = import_optional("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(5.5, 3.8), layout="compressed")[1]


def add_legend(ax: "Axes", handles: list[Any], labels: list[Any]) -> None:
    """Put a legend above the axes, whose labels stay plain text."""
    legend = ax.legend(
        handles,
        ["-"] * len(labels),  # Matplotlib 3.9 drops a label that starts with "_"
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3 if max(len(str(label)) for label in labels) < 13 else 2,
        frameon=False,
        fontsize="small",
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False)


def plot_family(
    ax: "Axes", x: Any, curves: np.ndarray, labels: list[str], title: str
) -> None:
    """Draw the columns of `curves` from dark to light, with a legend outside."""
    viridis = import_optional("matplotlib", "plot").colormaps["viridis"]
    colors = viridis(np.linspace(0, 0.9, len(labels)))
    for curve, label, color in zip(curves.T, labels, colors, strict=True):
        ax.plot(x, curve, ".-", label=label, color=color)
    ax.legend(
        title=title,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=-(-len(labels) // 11),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
    )
