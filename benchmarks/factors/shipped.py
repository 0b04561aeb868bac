"""Read the ground-truth factors of flow from the shipped models and the controls.

Usage: python -m benchmarks.factors.shipped [DATA_FOLDER] [--tasks NAME...]

With a folder, the measured maps in its depth/ are scored too. The method is in
docs/measurements/causes.rst.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.preprocessing import FunctionTransformer

from benchmarks._contenders import add_model_option, contenders
from benchmarks._table import print_table
from benchmarks.factors._rooms import HEADING, ROTATION, walk
from rofl_sk import DCIScorer
from rofl_sk.benchmark import score_on_causes
from rofl_sk.benchmark._controls import CONTROLS
from rofl_sk.vae.training._callbacks import ACTIVE_KL

N_SCENES = 20_000


def score_rooms(models, maps):
    """Fit one probe on walks through all the rooms, and test it on other walks."""
    (X, y), (X_test, y_test) = (walk(maps, N_SCENES, seed) for seed in (1, 2))
    encoders = {name: model.transform for name, model in models.items()}
    encoders |= {name: fit(X) for name, fit in CONTROLS.items()}
    for name, encode in encoders.items():
        r2 = DCIScorer().fit(encode(X), y).evaluate(encode(X_test), y_test).r2
        yield [name, *(f"{r.mean():.3f}" for r in (r2[HEADING], r2[ROTATION], r2))]


def active_latents(model):
    """Return `model` without the hidden units of its decoder."""
    active = model.latent_kl_ > ACTIVE_KL
    return FunctionTransformer(lambda X: model.transform(X)[:, active])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="holds depth/")
    parser.add_argument("--tasks", nargs="+", help="by default, all of them")
    add_model_option(parser)
    args = parser.parse_args()
    models = contenders(args.natural)
    models["natural, active"] = active_latents(models["natural"])
    if args.data:
        maps = [np.load(path) for path in sorted(args.data.glob("depth/*.npz"))]
        rows = list(score_rooms(models, maps))
        print_table(["model", "heading", "rotation", "mean"], rows)

    table = score_on_causes(models, args.tasks, by_factor=True)
    means = table.pivot_table("r2", "task", "model", sort=False)
    print_table(
        ["task", *means.columns],
        [[task, *(f"{r2:.3f}" for r2 in row)] for task, row in means.iterrows()],
    )


if __name__ == "__main__":
    main()
