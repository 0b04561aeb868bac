"""Score models and controls against eight real MT cells and 129 MSTd cells.

Usage: python benchmarks/neurons.py DATA_FOLDER [--model KIND FILE]...

The method is in docs/measurements/neurons.rst.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from _table import print_table
from scipy.stats import pearsonr, zscore
from sklearn.decomposition import PCA
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold

from rofl_sk import BrainAlignmentScorer, ROFLGenerator, vae
from rofl_sk.datasets import load_crcns_stc1, load_osborne_mt
from rofl_sk.flow import HeadingFlow, UniformMotion
from rofl_sk.metrics import linear_cka

N_LATENTS = 420
N_FEW, N_DRAWS = 16, 20
N_RESAMPLES = 200
MODELS = {
    "cNVAE": vae.CNVAETransformer,
    "VAE": vae.VAETransformer,
    "cNAE": vae.CNAETransformer,
    "AE": vae.AETransformer,
    "NVAE": vae.NVAETransformer,
}


def random_features(X):
    """Mix each field's pattern and log scale at random, and apply tanh."""
    rng = np.random.default_rng(0)
    scale = np.linalg.norm(X, axis=1, keepdims=True)
    inputs = np.hstack([X / scale, np.log(scale / np.median(scale)) / 1.5])
    weights = rng.normal(size=(inputs.shape[1], N_LATENTS))
    return np.tanh(inputs @ weights + rng.normal(size=N_LATENTS))


def encoders(saved):
    """Yield each model's name and its function from rows of flow to features."""
    scenes, _ = ROFLGenerator(random_state=0).sample(10_000)
    yield "cNVAE, shipped", vae.CNVAETransformer.from_pretrained("fixate-1").transform
    untrained = vae.CNVAETransformer(max_epochs=0, random_state=0, verbose=0)
    yield "cNVAE, untrained", untrained.fit(scenes).transform
    for name, path in saved:
        yield name, MODELS[name].load(path).transform
    yield "PCA", PCA(N_LATENTS, svd_solver="covariance_eigh").fit(scenes).transform
    yield "raw velocity", lambda X: X
    yield "random features", random_features


def score_mt(Z, Y):
    """Return each cell's held-out r and alignment, and each draw's few-shot r."""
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
    few = []
    for _ in range(N_DRAWS):
        train, test = np.split(rng.permutation(len(Z)), [N_FEW])
        scorer = BrainAlignmentScorer().fit(Z[train], Y[train])
        few.append(pearsonr(scorer.predict(Z[test]), Y[test]).statistic.mean())
    r = pearsonr(predicted, Y).statistic
    return r, np.nanmean(alignments, axis=0), np.array(few)


def score_mstd(Z, Y):
    """Return CKA, its 95% interval over cells, and its mean with headings shuffled."""
    rng = np.random.default_rng(0)
    Y = zscore(Y)
    draws = range(N_RESAMPLES)
    resampled = [linear_cka(Z, rng.choice(Y, Y.shape[1], axis=1)) for _ in draws]
    shuffled = [linear_cka(Z, rng.permutation(Y)) for _ in draws]
    return linear_cka(Z, Y), np.percentile(resampled, [2.5, 97.5]), np.mean(shuffled)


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
    args = parser.parse_args()
    if unknown := {kind for kind, _ in args.model} - set(MODELS):
        parser.error(f"KIND must be one of {list(MODELS)}; got {sorted(unknown)}")

    mt = load_osborne_mt(args.data / "mt_osborne" / "mt8.npz")
    mstd = load_crcns_stc1(args.data / "mstd_stc1" / "MSTd.mat")
    motion = UniformMotion().fit_transform(mt.stimulus)
    headings = HeadingFlow().fit_transform(mstd.stimulus)
    rows = []
    for name, encode in encoders(args.model):
        scores = score_mt(encode(motion), mt.responses)
        cka, (low, high), chance = score_mstd(encode(headings), mstd.responses)
        mstd_cells = [f"{cka:.2f} ({low:.2f}–{high:.2f})", f"{chance:.2f}"]
        rows.append([name, *map(mean_and_error, scores), *mstd_cells])
    print_table(
        ["model", "MT r", "MT alignment", f"MT r from {N_FEW}", "MSTd CKA", "shuffled"],
        rows,
    )


if __name__ == "__main__":
    main()
