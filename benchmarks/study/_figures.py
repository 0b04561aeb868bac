"""The study's figures of whole models: Figures 4, 5, 14 and 15 of the paper."""

import matplotlib.pyplot as plt

from benchmarks.study._report import margin

MARKERS = "osD^v<>PX*h"
LABELS = {"beta": "β", "endpoint_error": "endpoint error (rad/s)", "nelbo": "NELBO"}

plt.style.use("tableau-colorblind10")


def save(figure, folder, name):
    figure.savefig(folder / f"{name}.png", dpi=110)
    plt.close(figure)


def _by_model(table):
    return zip(MARKERS, table.groupby("model", sort=False), strict=False)


def _panels(table, pairs, folder, name):
    """Draw a panel for each (x, y): a point for each β, and its interval over seeds."""
    figure, axes = plt.subplots(1, len(pairs), figsize=(8, 2.8), layout="constrained")
    for ax, (x, y) in zip(axes, pairs, strict=True):
        for marker, (model, part) in _by_model(table):
            runs = part.groupby("beta")
            errors = runs[y].agg(margin)
            ax.errorbar(
                runs[x].mean(), runs[y].mean(), errors, marker=marker, label=model
            )
        ax.set(xlabel=LABELS[x], ylabel=LABELS.get(y, y))
        ax.set_xscale("log" if x == "beta" else "linear")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    save(figure, folder, name)


def draw_figures(table, shown, folder):
    figure, ax = plt.subplots(figsize=(8, 3.4), layout="constrained")
    for marker, (name, part) in _by_model(shown):
        r2 = part.filter(like="r2_").rename(columns=lambda c: c.removeprefix("r2_"))
        points = r2.columns, r2.mean(), r2.agg(margin)
        ax.errorbar(*points, fmt=marker, label=name, fillstyle="none")
    ax.set(xlabel="factor", ylabel="held-out R²", ylim=(-0.05, 1.05))
    ax.tick_params("x", labelrotation=45)
    figure.legend(loc="outside right center")
    save(figure, folder, "r2")

    curves = table.dropna(subset="beta")
    scores = "informativeness", "disentanglement", "completeness"
    losses = "endpoint_error", "nelbo"
    if curves["beta"].nunique() > 1:
        _panels(curves, [("beta", score) for score in scores], folder, "dci")
        _panels(curves, [("beta", loss) for loss in losses], folder, "losses")
        pairs = [(loss, "informativeness") for loss in losses]
        _panels(curves, pairs, folder, "reconstruction")
