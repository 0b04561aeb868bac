"""Effect sizes on MT cells: Figure 16 and Table 5 of the paper's supplement."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold

from benchmarks._table import print_table
from benchmarks.study._figures import save
from rofl_sk import BrainAlignmentScorer
from rofl_sk.datasets import load_osborne_mt
from rofl_sk.flow import UniformMotion
from rofl_sk.metrics import compare_models


def mt_conditions(path):
    """Return the flow and the mean counts of the 192 conditions, in random order."""
    cells = load_osborne_mt(path)
    X, Y = UniformMotion().fit_transform(cells.stimulus), cells.responses
    order = np.random.default_rng(0).permutation(len(X))
    return X[order], Y[order]


def score_cells(models, X, Y):
    """Return each cell's r and alignment, averaged over five folds and the models."""
    tables = []
    for Z in (model.transform(X) for model in models):
        for train, test in KFold(5).split(Z):
            scorer = BrainAlignmentScorer().fit(Z[train], Y[train])
            # A fold in which no latent helps a cell has no alignment, and is left out.
            with warnings.catch_warnings(
                action="ignore", category=UndefinedMetricWarning
            ):
                tables.append(scorer.evaluate(Z[test], Y[test]).to_frame())
    return pd.concat(tables)[["r", "alignment"]].groupby(level=0).mean()


def report_effects(pairs, path, folder):
    """Compare the two lists of models under each label, as one family of tests."""
    X, Y = mt_conditions(path)
    scores = {
        f"{label}{mark}": score_cells(models, X, Y)
        for label, sides in pairs.items()
        for mark, models in zip(("", "'"), sides, strict=True)
    }
    tests = compare_models(scores, pairs=[(label, f"{label}'") for label in pairs])
    figure, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
    rows = []
    for shift, metric, marker in (-0.1, "r", "o"), (0.1, "alignment", "s"):
        part, places = tests.loc[metric], np.arange(len(pairs)) + shift
        (points,) = ax.plot(places, part["cohens_d"], marker, label=metric)
        bounds = part["cohens_d_low"], part["cohens_d_high"]
        ax.vlines(places, *bounds, color=points.get_color())
        for sides, test in part.iterrows():
            means = (f"{scores[side][metric].mean():.3f}" for side in sides)
            effect = f"{test['cohens_d']:.2f}", f"{test['p_adjusted']:.2g}"
            rows.append([metric, sides[0], *means, *effect])
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_xticks(range(len(pairs)), pairs, rotation=30)
    ax.set_ylabel("Cohen's d, first less second")
    figure.legend(loc="outside right center")
    save(figure, folder, "effect-sizes")
    print_table(["score", "pair", "first", "second", "Cohen's d", "adjusted p"], rows)


def effect_sizes(table, shown, load, path, folder):
    """Compare hierarchical with flat at each β, at their best, and untrained."""
    candidates = {
        f"β = {beta:g}": (part, "cNVAE", "VAE") for beta, part in table.groupby("beta")
    }
    candidates["best β"] = shown, "cNVAE", "VAE"
    candidates["no KL"] = shown, "cNAE", "AE"
    candidates["untrained"] = shown, "untrained cNVAE", "untrained VAE"
    pairs = {}
    for label, (part, *names) in candidates.items():
        runs = [part.loc[part["model"] == n, ["model", "beta", "seed"]] for n in names]
        if all(map(len, runs)):
            pairs[label] = [(load(*run) for run in side.to_numpy()) for side in runs]
    report_effects(pairs, path, folder)
