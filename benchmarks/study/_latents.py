"""Single latents: Figure 3 of the paper, and 11 and 17 of its supplement.

A latent is chosen on the probe's scenes, and measured on the test scenes.
"""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import entropy

from benchmarks._table import print_table
from benchmarks.study._figures import save
from rofl_sk import DCIScorer, ROFLGenerator
from rofl_sk.metrics import mutual_information
from rofl_sk.plotting import plot_mutual_information
from training._held_out import held_out

N_SCENES, N_POINTS = 5_000, 1_000
DOTS = {"s": 2, "alpha": 0.5, "linewidths": 0}


@cache
def codes(model):
    """Return (Z, y) for some of the probe's scenes, and for as many test scenes."""
    return [(model.transform(X), y) for X, y in held_out(n_samples=N_SCENES)]


def _grid(models, n_columns, width):
    size = (width * n_columns, 0.3 + 1.1 * width * len(models))
    return plt.subplots(
        len(models), n_columns, figsize=size, layout="constrained", squeeze=False
    )


def best_latents(models, folder):
    """Draw each factor against the latent that correlates most with it."""
    factors = held_out(n_samples=N_SCENES)[0][1].columns
    figure, axes = _grid(models, len(factors), 1.05)
    columns = []
    for row, (name, model) in zip(axes, models.items(), strict=True):
        probe, (Z, y) = codes(model)
        chosen = DCIScorer().fit(*probe).evaluate(*probe).best_latent
        r = [np.corrcoef(y[f], Z[:, latent])[0, 1] for f, latent in chosen.items()]
        for ax, (factor, latent), value in zip(row, chosen.items(), r, strict=True):
            ax.scatter(y[factor][:N_POINTS], Z[:N_POINTS, latent], **DOTS)
            ax.set(xticks=[], yticks=[])
            ax.set_title(f"r = {value:.2f}", fontsize="small")
        row[0].set_ylabel(name.replace(" ", "\n"))
        columns.append([f"{value:.2f}" for value in [*np.abs(r), np.abs(r).mean()]])
    for ax, factor in zip(axes[-1], factors, strict=True):
        ax.set_xlabel(factor)
    save(figure, folder, "best-latents")
    rows = zip([*factors, "mean"], *columns, strict=True)
    print_table(["factor", *models], [list(row) for row in rows])


def speed_latent(models, folder):
    """Score the latent that best tells the observer's speed, in two coordinates.

    Its disentanglement (Eq. 17) takes mutual information as the importance.
    """
    to_polar = ROFLGenerator().to_polar
    shown = ["self_vx", "self_vy", "self_vz", "self_speed"]
    figure, axes = _grid(models, len(shown), 1.9)
    rows = []
    for row, (name, model) in zip(axes, models.items(), strict=True):
        (Z_probe, y_probe), (Z, y) = codes(model)
        speed = to_polar(y_probe)["self_speed"]
        information = mutual_information(Z_probe, speed, method="bins", verbose=0)
        latent = information.iloc[:, 0].idxmax()
        cartesian, polar = (
            mutual_information(Z[:, [latent]], factors, verbose=0).iloc[0]
            for factors in (y, to_polar(y))
        )
        scores = [1 - entropy(nats, base=len(nats)) for nats in (cartesian, polar)]
        values = polar["self_speed"], *scores
        rows.append([name, str(latent), *(f"{value:.2f}" for value in values)])
        both = y.assign(self_speed=to_polar(y)["self_speed"])[:N_POINTS]
        for ax, factor in zip(row, shown, strict=True):
            ax.scatter(both[factor], Z[:N_POINTS, latent], **DOTS)
            ax.set(xlabel=factor, yticks=[])
        row[0].set_ylabel(f"{name}\nlatent {latent}")
    save(figure, folder, "speed-latent")
    print_table(["model", "latent", "nats on speed", "D, Cartesian", "D, polar"], rows)


def information_maps(models, folder):
    """Draw the mutual information of each latent with each factor."""
    for name, model in models.items():
        information = mutual_information(*codes(model)[0], method="bins", verbose=0)
        ax = plot_mutual_information(information, model.latent_groups_)
        ax.set_title(name)
        save(ax.figure, folder, f"mutual-information-{name}")
