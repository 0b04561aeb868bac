"""Compare hierarchical and flat models on fixate-1 (Vafaii, Yates and Butts, 2023).

    python -m benchmarks.study.hierarchy [--architecture general] [--seeds 3] ...

Every model has the same scenes and the same budget. A run that is stopped goes on where
it was, and a later one may add seeds, models or values of β. The folder gets the
models, results.csv (one row a model) and figures. The method is in
docs/measurements/vae_study.rst.
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.preprocessing import FunctionTransformer

from benchmarks.study._figures import draw_figures
from benchmarks.study._latents import best_latents, information_maps, speed_latent
from benchmarks.study._neurons import effect_sizes
from benchmarks.study._report import SCORES, best_betas, print_findings
from rofl_sk import DCIScorer, ROFLGenerator, vae
from rofl_sk.benchmark import score_on_causes
from rofl_sk.vae.training._callbacks import ACTIVE_KL
from training._held_out import has_object, held_out

VARIATIONAL = {
    "cNVAE": vae.CNVAETransformer,
    "VAE": vae.VAETransformer,
    "NVAE": vae.NVAETransformer,
}
MODELS = VARIATIONAL | {"cNAE": vae.CNAETransformer, "AE": vae.AETransformer}
UNTRAINED = "untrained "
N_RENDERED = 2_000


def causes(Z):
    """Return the benchmark's row for the latents of its fixate-1 scenes."""
    options = {"n_samples": len(Z) // 2, "controls": False, "verbose": 0}
    means, factors = (
        score_on_causes({"": lambda X: Z}, "fixate-1", by_factor=by_factor, **options)
        for by_factor in (False, True)
    )
    r2 = factors.set_index("factor")["r2"].add_prefix("r2_")
    return means.iloc[0].to_dict() | {"object": r2.filter(like="obj").mean(), **r2}


def path_of(folder, name, beta, seed):
    label = name if pd.isna(beta) else f"{name}-beta{beta:g}"
    return folder / f"{label.replace(' ', '-')}-seed{seed:g}.safetensors"


def trained(path, name, X, settings):
    """Return the saved model, after training it if there is none."""
    kind = MODELS[name.removeprefix(UNTRAINED)]
    if not path.exists():
        if name.startswith(UNTRAINED):
            settings = settings | {"max_epochs": 0, "max_time": None}
        checkpoints = path.parent / "checkpoints" / path.stem
        kind(checkpoint_dir=checkpoints, **settings).fit(X).save(path)
    return kind.load(path)


def object_error(model, X, y):
    """Return the endpoint error on the object's pixels, over their mean speed."""
    masks = ROFLGenerator().masks(y).reshape(len(X), -1)
    errors, speeds = (
        np.hypot(*np.hsplit(flow, 2))[masks].mean()
        for flow in (model.inverse_transform(model.transform(X)) - X, X)
    )
    return float(errors / speeds)


def measure(model, name, n_samples):
    """Score a model. Only the probe's scenes enter `validation`, which chooses β."""
    (X_probe, y_probe), (X, y) = held_out(n_samples=n_samples)
    Z = model.transform(np.vstack([X_probe, X]))  # once, for every table
    row = causes(Z) | {"model": name}
    row["validation"] = DCIScorer()(FunctionTransformer(), Z[:n_samples], y_probe)
    if name.startswith(UNTRAINED):
        return row
    X, y = X[:N_RENDERED], y[:N_RENDERED]
    row["endpoint_error"] = model.endpoint_error(X)
    row["object_error"] = object_error(model, X, y)
    row["steps"] = int(model.history_["steps"].sum())
    row["seconds"] = float(model.history_["seconds"].iloc[-1])
    if name in VARIATIONAL:
        active = model.latent_kl_ > ACTIVE_KL
        row["nelbo"], row["active_latents"] = model.nelbo(X), int(active.sum())
        row["samples_with_object"] = float(has_object(model.sample(len(X))).mean())
        if active.sum() > 1:
            alone = causes(Z[:, active])
            row |= {f"active_{score}": alone[score] for score in SCORES}
    return row


def run(name, beta, seed, X, folder, settings, n_samples):
    """Return one row of the table. A model that diverges gets a row that says so."""
    path, row = path_of(folder, name, beta, seed), {"beta": beta, "seed": seed}
    record = path.with_suffix(f".{n_samples}.json")
    if not record.exists():
        settings = settings | {"random_state": seed}
        settings |= {} if beta is None else {"beta": beta}
        try:
            scores = measure(trained(path, name, X, settings), name, n_samples)
        except FloatingPointError as error:
            scores = {"model": name, "error": str(error)}
        record.with_suffix(".part").write_text(json.dumps(scores))
        record.with_suffix(".part").replace(record)
    row |= json.loads(record.read_text())
    print(f"{path.stem}: {row.get('error') or row['informativeness']}", flush=True)
    return row


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--architecture", default="fast", help="fast, general, paper or separable")
    add("--params", type=json.loads, default={}, help="architecture_params, as JSON")
    add("--models", nargs="+", choices=MODELS, default=["cNVAE", "VAE"])
    add("--betas", type=float, nargs="+", default=[0.01, 0.03, 0.1, 0.3, 1, 3, 10])
    add("--flat-betas", type=float, nargs="+", help="for the VAE, if they differ")
    add("--seconds", type=float, default=60, help="for each model")
    add("--epochs", type=int, help="for each model, in place of --seconds")
    add("--batch-size", type=int)
    add("--scenes", type=int, default=200_000)
    add("--samples", type=int, default=20_000, help="scenes for the probe, and to test")
    add("--seed", type=int, default=0, help="the first seed")
    add("--seeds", type=int, default=3, help="how many")
    add("--neurons", type=Path, help="mt8.npz, for the effect sizes on MT cells")
    add("--jobs", type=int, default=1, help="models trained at once")
    add("--output", type=Path, default=Path("output", "study"))
    return parser.parse_args()


def main():
    args = parse()
    settings = {
        "architecture": args.architecture,
        "architecture_params": args.params,
        "batch_size": args.batch_size,
    }
    if args.epochs is None:
        settings["max_time"], budget = args.seconds, f"{args.seconds:g}s"
    else:
        settings["max_epochs"], budget = args.epochs, f"{args.epochs}epochs"
    shape = args.params | ({"batch": args.batch_size} if args.batch_size else {})
    words = re.findall(r"[\w.]+", json.dumps(shape, sort_keys=True))
    folder = args.output / "-".join(
        [args.architecture, *words, budget, f"{args.scenes}"]
    )
    folder.mkdir(parents=True, exist_ok=True)

    betas = dict.fromkeys(VARIATIONAL, args.betas)
    betas["VAE"] = args.flat_betas or args.betas
    names = [*args.models, *(UNTRAINED + n for n in args.models if n in VARIATIONAL)]
    X, _ = ROFLGenerator(random_state=0).sample(args.scenes)
    rows = Parallel(args.jobs)(
        delayed(run)(name, beta, seed, X, folder, settings, args.samples)
        for seed in range(args.seed, args.seed + args.seeds)
        for name in names
        for beta in betas.get(name, [None])
    )
    table = pd.DataFrame(rows)
    table.to_csv(folder / "results.csv", index=False)

    def load(name, beta, seed):
        kind = MODELS[name.removeprefix(UNTRAINED)]
        return kind.load(path_of(folder, name, beta, seed))

    table = table.dropna(subset="informativeness").astype({"beta": float})
    shown = best_betas(table)
    first = shown[(shown["seed"] == args.seed) & shown["model"].isin(list(MODELS))]
    models = {r.model: load(r.model, r.beta, r.seed) for r in first.itertuples()}
    print_findings(table, shown)
    draw_figures(table, shown, folder)
    information_maps(models, folder)
    best_latents(models, folder)
    speed_latent(models, folder)
    if args.neurons:
        effect_sizes(table, shown, load, args.neurons, folder)
    print(f"The table and the figures are in {folder}")


if __name__ == "__main__":
    main()
