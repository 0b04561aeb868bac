"""Score models and controls against eight real MT cells and 129 MSTd cells.

Usage: python benchmarks/neurons.py DATA_FOLDER [--model KIND FILE]...

The method is in docs/measurements/neurons.rst.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from _contenders import add_model_option, contenders
from _table import print_table
from scipy.stats import pearsonr, zscore
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.preprocessing import scale

from rofl_sk import BrainAlignmentScorer, ROFLGenerator, vae
from rofl_sk.baselines import MSTdNMF, MTPopulation
from rofl_sk.benchmark._controls import CONTROLS
from rofl_sk.datasets import load_crcns_stc1, load_osborne_mt
from rofl_sk.flow import HeadingFlow, UniformMotion
from rofl_sk.metrics import linear_cka

APERTURE = 13 * 30 / 16  # degrees: 13 of the 17 pixels across
N_FEW, N_DRAWS = 16, 20
N_RESAMPLES = 1_000
MODELS = {
    "cNVAE": vae.CNVAETransformer,
    "VAE": vae.VAETransformer,
    "cNAE": vae.CNAETransformer,
    "AE": vae.AETransformer,
    "NVAE": vae.NVAETransformer,
}


def encoders(natural, saved):
    """Yield each model's name and its function from rows of flow to features."""
    for name, model in contenders(natural).items():
        yield name, model.transform
    for name, path in saved:
        yield name, MODELS[name].load(path).transform
    scenes, _ = ROFLGenerator(random_state=0).sample(10_000)
    for name, fit in CONTROLS.items():
        yield name, fit(scenes)
    yield "MT population", MTPopulation().fit(scenes).transform
    yield "MSTd by NMF", MSTdNMF(random_state=0).fit(scenes).transform


def few_shot(Z, Y):
    """Return each draw's mean r, from a read-out of a few conditions."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(N_DRAWS):
        train, test = np.split(rng.permutation(len(Z)), [N_FEW])
        predicted = ridge(Z[train], Y[train], Z[test])
        scores.append(pearsonr(predicted, Y[test]).statistic.mean())
    return np.array(scores)


def ridge(Z, Y, Z_test):
    """Predict each cell, with its penalty chosen by leaving out one training row."""
    scorer = BrainAlignmentScorer(cv=LeaveOneOut())
    return scorer.fit(Z, Y).predict(Z_test)


def score_mt(Z, Y):
    """Return each cell's held-out r and alignment."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(Z))  # conditions have no order in time
    Z, Y = Z[order], Y[order]
    predicted, alignments = np.empty_like(Y), []
    for train, test in KFold(5).split(Z):
        scorer = BrainAlignmentScorer().fit(Z[train], Y[train])
        predicted[test] = scorer.predict(Z[test])
        # A fold in which no latent helps a cell has no alignment, and is left out.
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            alignments.append(scorer.evaluate(Z[test], Y[test]).alignment)
    return pearsonr(predicted, Y).statistic, np.nanmean(alignments, axis=0)


def score_mstd(Z, Y):
    """Return each cell's r, with every heading predicted from the nine others."""
    folds = LeaveOneOut().split(Z)
    predicted = np.vstack([ridge(Z[train], Y[train], Z[test]) for train, test in folds])
    return pearsonr(predicted, Y).statistic


def median_and_interval(values):
    draws = np.random.default_rng(0).choice(values, (N_RESAMPLES, len(values)))
    low, high = np.percentile(np.median(draws, axis=1), [2.5, 97.5])
    return f"{np.median(values):.3f} ({low:.3f}–{high:.3f})"


def mean_and_error(values):
    return f"{values.mean():.3f} ± {values.std(ddof=1) / np.sqrt(len(values)):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds mt_osborne/ and mstd_stc1/")
    parser.add_argument(
        "--model",
        nargs=2,
        action="append",
        default=[],
        metavar=("KIND", "FILE"),
        help=f"a saved model to add; KIND is one of {', '.join(MODELS)}",
    )
    add_model_option(parser)
    args = parser.parse_args()
    if unknown := {kind for kind, _ in args.model} - set(MODELS):
        parser.error(f"KIND must be one of {list(MODELS)}; got {sorted(unknown)}")

    mt = load_osborne_mt(args.data / "mt_osborne" / "mt8.npz")
    mstd = load_crcns_stc1(args.data / "mstd_stc1" / "MSTd.mat")
    dots = UniformMotion(diameter=APERTURE, scale=np.pi / 180)
    motion = dots.fit_transform(mt.stimulus)
    headings = HeadingFlow().fit_transform(mstd.stimulus)
    mt_rows, mstd_rows = [], []
    for name, encode in encoders(args.natural, args.model):
        Z, Y = encode(motion), mt.responses
        scores = *score_mt(Z, Y), few_shot(Z, Y), few_shot(scale(Z.astype(float)), Y)
        mt_rows.append([name, *map(mean_and_error, scores)])
        Z, Y = encode(headings), mstd.responses
        cka = f"{linear_cka(Z, zscore(Y)):.2f}"
        mstd_rows.append([name, median_and_interval(score_mstd(Z, Y)), cka])
    print_table(["MT", "r", "alignment", f"r from {N_FEW}", "standardised"], mt_rows)
    print_table(["MSTd", "median r", "CKA"], mstd_rows)


if __name__ == "__main__":
    main()
