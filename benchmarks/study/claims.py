"""Run the papers' analyses that need no training, on the shipped models.

    python -m benchmarks.study.claims [--photographs FOLDER] [--output FOLDER]

These are Figures 11 and 17 of the cNVAE paper's supplement and, given photographs,
Figure 1a of Text S2. The method is in docs/measurements/vae_study.rst.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from benchmarks._table import print_table
from benchmarks.study._figures import save
from benchmarks.study._latents import best_latents, speed_latent
from rofl_sk import CenterSurroundFilters, CNVAETransformer, GSMMixture, ROFLGenerator
from rofl_sk.baselines import RandomFeatures
from rofl_sk.datasets import sample_patches


def marginals(photographs, folder):
    """Compare the vertical centre filter and its Gaussian estimate with a Gaussian."""
    patches = sample_patches(photographs, 25_000, random_state=0)
    R = CenterSurroundFilters().fit_transform(patches)
    estimates = GSMMixture.from_pretrained().transform(R)
    figure, ax = plt.subplots(figsize=(5, 3.2), layout="constrained")
    edges, rows = np.linspace(-6, 6, 61), []
    for name, values in {"filter output": R, "Gaussian estimate": estimates}.items():
        z = stats.zscore(values[:, 0])
        ax.stairs(
            np.histogram(z, edges)[0] / len(z) / np.diff(edges), edges, label=name
        )
        distance = stats.kstest(z, "norm").statistic
        rows.append([name, f"{stats.kurtosis(z, fisher=False):.1f}", f"{distance:.3f}"])
    ax.plot(edges, stats.norm.pdf(edges), "k--", linewidth=1, label="Gaussian")
    ax.set(xlabel="standard deviations", ylabel="density", yscale="log", ylim=(1e-4, 3))
    ax.legend(frameon=False, fontsize="small")
    save(figure, folder, "marginals")
    print_table(["values", "kurtosis", "Kolmogorov distance from a Gaussian"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", type=Path, help="a folder of grey scenes")
    parser.add_argument("--output", type=Path, default=Path("output", "claims"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    X, _ = ROFLGenerator(random_state=0).sample(10_000)
    models = {
        "shipped": CNVAETransformer.from_pretrained("fixate-1"),
        "untrained": CNVAETransformer(max_epochs=0, random_state=0).fit(X),
        "random features": RandomFeatures(random_state=0).fit(X),
    }
    best_latents(models, args.output)
    speed_latent(models, args.output)
    if args.photographs:
        marginals(args.photographs, args.output)


if __name__ == "__main__":
    main()
