"""Score models and controls against eight real MT cells and 129 MSTd cells.

Usage: python -m benchmarks.cells.real [DATA_FOLDER] [--model KIND FILE]...

The method is in docs/measurements/neurons.rst.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import sem, zscore
from sklearn.model_selection import LeaveOneOut
from sklearn.preprocessing import scale

from benchmarks._contenders import add_model_option, contenders
from benchmarks._table import print_table
from rofl_sk import BrainAlignmentScorer, ROFLGenerator, vae
from rofl_sk.baselines import MSTdNMF, MTPopulation
from rofl_sk.benchmark import evaluate
from rofl_sk.benchmark._controls import CONTROLS
from rofl_sk.datasets import (
    fetch_crcns_stc1,
    fetch_osborne_mt,
    load_crcns_stc1,
    load_osborne_mt,
)
from rofl_sk.metrics import linear_cka
from rofl_sk.vae.networks.general._detail import _POPULATION_GAIN

N_FEW, N_DRAWS = 16, 20
POPULATION = 14  # the group of the general network that has a gain set by hand
MODELS = {
    "cNVAE": vae.CNVAETransformer,
    "VAE": vae.VAETransformer,
    "cNAE": vae.CNAETransformer,
    "AE": vae.AETransformer,
    "NVAE": vae.NVAETransformer,
}


def gather_models(natural, saved):
    """Return the shipped models, the saved ones and the baselines by name."""
    models = {"local": vae.CNVAETransformer.from_pretrained("local")}
    models |= contenders(natural)
    models |= {name: MODELS[name].load(path) for name, path in saved}
    scenes, _ = ROFLGenerator(random_state=0).sample(10_000)
    models["MT population"] = MTPopulation().fit(scenes)
    models["MSTd by NMF"] = MSTdNMF(random_state=0).fit(scenes)
    return models


def features(models, X):
    """Return the features of the models and of the controls."""
    of_models = {name: model.transform(X) for name, model in models.items()}
    return of_models | {name: fit(X)(X) for name, fit in CONTROLS.items()}


def few_shot(Z, recording):
    """Return the mean r for each draw of a few conditions to train on."""
    rng, ids, scores = np.random.default_rng(0), recording.stimulus_id, []
    readout = BrainAlignmentScorer(cv=LeaveOneOut())
    for _ in range(N_DRAWS):
        train = np.isin(ids, rng.permutation(np.unique(ids))[:N_FEW])
        result = evaluate({"": Z}, recording, readout, [(train, ~train)], False)
        scores.append(result.summary["r"].item())
    return np.array(scores)


def with_error(scores):
    return f"{scores.mean():.3f} ± {sem(scores):.3f}"


def with_interval(row, name):
    return f"{row[name]:.3f} ({row[f'{name}_low']:.3f}–{row[f'{name}_high']:.3f})"


def report_mt(models, recording):
    summary = evaluate(models, recording).summary.set_index("model")
    rows = []
    for name, Z in features(models, recording.stimulus).items():
        row = summary.loc[name]
        rows.append(
            [name, with_interval(row, "normalized_r"), f"{row['alignment']:.2f}"]
        )
        rows[-1] += [
            with_error(few_shot(values, recording))
            for values in (Z, scale(Z.astype(float)))
        ]
    header = ["MT", "normalised r", "alignment", f"r from {N_FEW}", "standardised"]
    print_table(header, rows)


def report_gain(models, recording):
    """Repeat the read-out of few conditions without the population's gain."""
    rows = []
    for name in "natural", "natural, untrained":
        Z = models[name].transform(recording.stimulus)
        Z[:, models[name].latent_groups_ == POPULATION] /= _POPULATION_GAIN
        rows.append([name, with_error(few_shot(Z, recording))])
    print_table(["MT", f"r from {N_FEW}, at a gain of 1"], rows)


def report_mstd(models, recording):
    result, rows = evaluate(models, recording), []
    medians = result.by_neuron.groupby("model")["r"].median()
    for name, Z in features(models, recording.stimulus).items():
        row = result.summary.set_index("model").loc[name]
        cka = linear_cka(Z, zscore(recording.responses))
        rows.append(
            [name, with_interval(row, "r"), f"{medians[name]:.3f}", f"{cka:.2f}"]
        )
    print_table(["MSTd", "mean r", "median r", "CKA"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        type=Path,
        nargs="?",
        help="holds mt_osborne/ and mstd_stc1/; by default they are fetched",
    )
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

    if args.data:
        mt = load_osborne_mt(args.data / "mt_osborne" / "mt8.npz", as_recording=True)
        mstd = load_crcns_stc1(args.data / "mstd_stc1" / "MSTd.mat", as_recording=True)
    else:
        mt = fetch_osborne_mt(as_recording=True)
        mstd = fetch_crcns_stc1(as_recording=True)
    models = gather_models(args.natural, args.model)
    report_mt(models, mt)
    report_gain(models, mt)
    report_mstd(models, mstd)


if __name__ == "__main__":
    main()
