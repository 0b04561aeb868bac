"""Score the local model and its controls on simulated and real cells, and its tuning.

Usage: python -m benchmarks.cells.local [DATA_FOLDER] [--parts NAME ...]

It trains the controls once, and keeps them in output/local. The method is in
docs/measurements/local.rst.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

from benchmarks._table import print_table
from benchmarks.cells._local_cells import KINDS, rates_of, smooth_fields
from benchmarks.cells._mt_cells import X, Y
from benchmarks.cells.real import few_shot
from rofl_sk import CNVAETransformer
from rofl_sk.baselines import MTPopulation, RandomFeatures
from rofl_sk.benchmark import evaluate, score_on_physiology
from rofl_sk.datasets import load_crcns_stc1, load_deangelis_mt, load_osborne_mt
from rofl_sk.flow import UniformMotion, motion_tuning
from rofl_sk.vae import VAETransformer
from training.local import train, training_flow

SEEDS, N_TRAIN = range(3), 2_400
SPEEDS, DIRECTIONS = np.array([1, 2, 4, 8, 16, 32, 64, 96]), np.arange(0, 360, 5)
FOLDER = Path(__file__).parents[2] / "output" / "local"
NETWORKS = {
    "local": {},
    "untrained": {"max_epochs": 0},
    "flat twin": {"estimator": VAETransformer},
    "Gaussian latents": {"architecture_params": {"distribution": "gaussian"}},
}


@cache
def network(name, seed):
    if (name, seed) == ("local", 0):
        return CNVAETransformer.from_pretrained("local")
    path = FOLDER / f"{name} {seed}.safetensors"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        train(training_flow(seed), seed, **NETWORKS[name]).save(path)
    return NETWORKS[name].get("estimator", CNVAETransformer).load(path)


def report(title, header, flow, measure, style=".3f"):
    """Table a measure of each model, as the mean ± SD over its seeds."""
    models = {"local, shipped": [network("local", 0)]}
    models |= {name: [network(name, seed) for seed in SEEDS] for name in NETWORKS}
    models["natural"] = [CNVAETransformer.from_pretrained("natural")]
    models["random features"] = [
        RandomFeatures(random_state=seed).fit(flow) for seed in SEEDS
    ]
    models["MT population"] = [MTPopulation().fit(flow)]
    rows, measure = [], cache(measure)
    for name, seeds in models.items():
        rows.append([name])
        for values in np.transpose([measure(model) for model in seeds]):
            spread = f" ± {values.std(ddof=1):{style}}" if len(seeds) > 1 else ""
            rows[-1].append(f"{values.mean():{style}}{spread}")
    print_table([title, *header], rows)


def _standard(values):
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)


def simulated(data):
    rng = np.random.default_rng(2023)  # the design was chosen on other cells
    flow = smooth_fields(rng)
    rates = np.hstack([rates_of(kind, flow, rng) for kind in KINDS])
    counts, flow = rng.poisson(rates[:N_TRAIN]), np.radians(flow)

    def by_kind(predictions):
        r = np.mean(_standard(predictions) * _standard(rates[N_TRAIN:]), axis=0)
        return r.reshape(len(KINDS), -1).mean(axis=1)

    def measure(model):
        Z, held_out = np.split(model.transform(flow).astype(float), [N_TRAIN])
        alphas = Z.var(axis=0).sum() * np.logspace(-3, 3, 13)
        ridge = RidgeCV(alphas, alpha_per_target=True, gcv_mode="eigen").fit(Z, counts)
        r = _standard(Z).T @ _standard(counts)
        best = np.abs(r).argmax(axis=0)
        units = held_out[:, best] * np.sign(r[best, np.arange(len(best))])
        return np.ravel([by_kind(ridge.predict(held_out)), by_kind(units)], "F")

    header = [f"{kind}, {how}" for kind in KINDS for how in ("ridge", "unit")]
    report("simulated", header, flow, measure)


def real(data):
    mt = load_osborne_mt(data / "mt_osborne" / "mt8.npz", as_recording=True)
    mstd = load_crcns_stc1(data / "mstd_stc1" / "MSTd.mat", as_recording=True)
    conditions, shown = np.unique(mt.stimulus, axis=0, return_inverse=True)

    def on_mt(model):
        Z = model.transform(conditions).astype(float)
        return [few_shot(z[shown], mt).mean() for z in (Z, scale(Z))]

    def on_mstd(model):
        return evaluate({"": model}, mstd, controls=False).summary["r"]

    report("MT", ["r from 16", "standardised"], mt.stimulus, on_mt)
    report("MSTd", ["mean r"], mstd.stimulus, on_mstd)


def peaks_in_the_middle(model, stimulus=None):
    """Tell for each unit whether its best speed is neither end, and give its peak."""
    responses = motion_tuning(model, speeds=SPEEDS, stimulus=stimulus).responses
    by_speed = responses.max(axis=0)[:, np.ptp(responses, axis=(0, 1)) > 0]
    return by_speed.argmax(axis=0) % (len(SPEEDS) - 1) > 0, by_speed.max(axis=0)


def bandwidth_and_suppression(model):
    """Return the medians over 200 units, each shown its own best motion."""
    responses = motion_tuning(model, DIRECTIONS, SPEEDS).responses
    units = np.random.default_rng(0).permutation(responses.shape[2])[:200]
    widths, indices, radii = [], [], np.linspace(1, 43, 15)[:, None]
    for unit in units:
        tuning = responses[..., unit]
        direction, speed = np.unravel_index(tuning.argmax(), tuning.shape)
        curve, angle = tuning[:, speed], np.radians(DIRECTIONS[direction])
        widths.append(360 * np.mean(curve > (curve.max() + curve.min()) / 2))
        velocity = np.radians(SPEEDS[speed]) * np.array([np.cos(angle), np.sin(angle)])

        def above_rest(masks, unit=unit, velocity=velocity):
            masks = np.vstack([np.zeros(len(X)), masks])
            rates = model.transform(np.kron(velocity, masks))[:, unit]
            return rates[1:] - rates[0]

        places = np.arange(len(X)).reshape(17, 17)[::2, ::2].ravel()
        distances = np.hypot(X - X[places, None], Y - Y[places, None])
        by_size = above_rest(distances[above_rest(distances < 3).argmax()] < radii)
        indices.append(1 - by_size[-1] / by_size.max() if by_size.max() > 0 else np.nan)
    return np.median(widths), 100 * np.nanmedian(indices)


def tuning(data):
    aperture = UniformMotion(diameter=24.4, scale=np.pi / 180).fit([[0, 0]])

    def measure(model):
        middle, peak = peaks_in_the_middle(model)
        strong = middle[peak > 0.1 * np.quantile(peak, 0.9)]
        shares = middle, strong, peaks_in_the_middle(model, aperture)[0]
        return *(100 * s.mean() for s in shares), *bandwidth_and_suppression(model)

    header = ["middle, %", "strong units", "aperture", "width, °", "suppression, %"]
    report("tuning", header, training_flow(0), measure, ".0f")


def speed_tuning(data):
    cells = load_deangelis_mt(data / "mt_speed" / "mt_speed.npz")
    models = {f"seed {seed}": network("local", seed) for seed in SEEDS}
    models["untrained"] = network("untrained", 0)
    table = score_on_physiology(
        models, speed_tuning=cells.tuning, controls=False, verbose=0
    )
    table = table[table["statistic"].str.startswith("speed")]
    wide = table.pivot(index=["statistic", "monkey"], columns="model", values="value")
    wide = wide.reset_index("monkey").map("{:.2f}".format).reset_index()
    print_table(wide.columns, wide.to_numpy())


PARTS = {part.__name__: part for part in (simulated, tuning, real, speed_tuning)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="see docs/test_data.rst")
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    args = parser.parse_args()
    parts = args.parts or list(PARTS)[: None if args.data else 2]
    if not args.data and {"real", "speed_tuning"} & set(parts):
        parser.error("the real cells need DATA_FOLDER")
    for name in parts:
        PARTS[name](args.data)
