"""Take the fast network's design apart, one change at a time.

    python -m benchmarks.vae.ablation [--epochs 1] [--jobs 2]

Each variant trains on 200,000 scenes, and is scored by `score_on_causes`.
"""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import torch
from joblib import Parallel, delayed

from benchmarks._table import print_table
from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.benchmark import score_on_causes
from rofl_sk.vae.networks import FAMILIES
from rofl_sk.vae.networks.fast import FAST, _layered, _segmentation
from training._held_out import held_out


def six_motion_latents():
    first = _layered.FIRST._replace(motion=6)
    second = _layered.SECOND._replace(motion=6, gains=10, normalized_gains=4)
    return patch.multiple(_layered, FIRST=first, SECOND=second)


def least_squares():
    fit = _segmentation.robust_fit
    return patch.object(_segmentation, "robust_fit", lambda x, b, n=0: fit(x, b, 0))


def adamw():
    def optimizer(network, lr):
        return torch.optim.AdamW(network.parameters(), lr, fused=True)

    recipe = replace(FAST.recipe, optimizer=optimizer)
    return patch.dict(FAMILIES, fast=replace(FAST, recipe=recipe))


VARIANTS = {
    "the design": nullcontext,
    "AdamW, not SOAP": adamw,
    "6 motion latents a layer, not 3": six_motion_latents,
    "wide groups start with σ = 1": lambda: patch.object(
        _layered, "_WIDE_LOG_SIGMA", 0.0
    ),
    "least squares, not a robust fit": least_squares,
    "untrained": nullcontext,
}


def run(name, X, epochs):
    with VARIANTS[name]():
        vae = CNVAETransformer(max_epochs=epochs * (name != "untrained"))
        vae.set_params(random_state=0).fit(X)
        scores = score_on_causes(
            {name: vae}, "fixate-1", controls=False, by_factor=True, verbose=0
        )
        error = vae.endpoint_error(held_out()[1][0])
    r2 = scores.set_index("factor")["r2"]
    parts = r2, r2.filter(like="fix"), r2.filter(like="self"), r2.filter(like="obj")
    return [name, *(f"{part.mean():.2f}" for part in parts), f"{error:.4f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    X, _ = ROFLGenerator(random_state=0).sample(200_000)
    rows = Parallel(args.jobs)(delayed(run)(name, X, args.epochs) for name in VARIANTS)
    print_table(
        ["variant", "mean R²", "gaze", "self", "object", "endpoint error"], rows
    )
