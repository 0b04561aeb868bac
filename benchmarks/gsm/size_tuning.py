"""Fit size tuning curves to recorded V1 cells, and predict their variability.

    python -m benchmarks.gsm.size_tuning NURMINEN [--parts PART [PART ...]]

NURMINEN is what load_nurminen_v1 reads. The parts are fit, variability and speed.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.special import softmax

from benchmarks._table import print_table
from rofl_sk.benchmark import evaluate
from rofl_sk.datasets import load_nurminen_v1
from rofl_sk.gsm import SizeTuningRegressor
from rofl_sk.gsm._size_curves import filter_outputs, shipped_neuron

MODELS = "gsm", "ratio_of_gaussians", "no_surround"


def by_diameter(recording, values):
    return pd.DataFrame(values, recording.stimulus[:, 0])


def fit(recording):
    """Predict each diameter's mean count from the other diameters."""
    means = by_diameter(recording, recording.responses).groupby(level=0).mean()
    X, rows, scores = means.index.to_numpy()[:, None], [], {}
    index = 1 - means.iloc[-1] / means.max()
    is_inner = means.ffill().shift().notna() & means.bfill().shift(-1).notna()
    resamples = np.random.default_rng(0).choice(means.shape[1], (2000, means.shape[1]))
    for model in MODELS:
        regressor = SizeTuningRegressor(model, verbose=0)
        result = evaluate({0: np.asarray}, recording, readout=regressor, controls=False)
        held_out = by_diameter(recording, result.predictions[0]).groupby(level=0).mean()
        r = scores[model] = means.corrwith(held_out)
        fitted = regressor.fit(X, means).suppression_index_
        rows.append(
            [
                model,
                f"{r.median():.3f} ± {np.median(r.to_numpy()[resamples], 1).std():.3f}",
                "{:.3f} to {:.3f}".format(*r.quantile([0.25, 0.75])),
                f"{means[is_inner].corrwith(held_out).median():.3f}",
                f"{result.by_neuron['r'].median():z.3f}",
                f"{(r > scores['gsm']).sum()} of {len(r)}" if rows else "",
                f"{np.median(fitted):.2f}",
                f"{np.median(abs(fitted - index)):.2f}",
            ]
        )
    print(
        f"recorded index: {index.median():.2f}, {index.min():.2f} to {index.max():.2f}"
    )
    header = [
        "median r",
        "quartiles",
        "inner diameters",
        "by evaluate",
        "beats gsm in",
        "index",
        "its error",
    ]
    print_table(["model", *header], rows)


def draw_with_noise(outputs, n_samples, rng):
    """Draw the centre's length under x = v g + noise, as Festa et al. (2021) do.

    Each trial has its own noise. Given v the posterior is normal, and v is on a grid.
    """
    _, (covariance,), noise = shipped_neuron()[0].parameters
    variances, axes = eigh(covariance, np.diag(noise))  # the noise is white along these
    x = outputs @ axes + rng.normal(size=(n_samples, len(outputs), len(noise)))
    grid = np.geomspace(0.01, 30, 300)
    spread = 1 + grid[:, None] ** 2 * variances
    log_p = 2 * np.log(grid) - grid**2 / 2 - np.log(spread).sum(axis=1) / 2
    cumulative = softmax(log_p - x**2 @ (1 / spread.T) / 2, axis=2).cumsum(axis=2)
    v = grid[(cumulative[..., :-1] < rng.random((*x.shape[:2], 1))).sum(2), None]
    posterior = variances / (1 + v**2 * variances)
    g = posterior * v * x + np.sqrt(posterior) * rng.normal(size=x.shape)
    return np.linalg.norm(g @ np.linalg.inv(axes)[:, :2], axis=2)


def variability(recording):
    """The Fano factor at each cell's smallest, preferred and largest diameter."""
    rng, found = np.random.default_rng(0), {}
    for _, counts in by_diameter(recording, recording.responses).items():
        by_size = counts.dropna().groupby(level=0)
        means, X = by_size.mean(), by_size.mean().index.to_numpy()[:, None]
        cell = SizeTuningRegressor().fit(X, means)
        draws = cell.sample_responses(X, 2000, random_state=0)
        noisy = draw_with_noise(filter_outputs(cell._shapes(), X[:, 0]), 1000, rng)
        noisy *= means.max() / noisy.mean(axis=0).max()
        fanos = {
            "recorded": (by_size.var() / means).to_numpy(),
            "posterior": draws.var(axis=0) / draws.mean(axis=0),
            "with additive noise": noisy.var(axis=0) / noisy.mean(axis=0),
        }
        places = [0, cell.predict(X).argmax(), -1]
        for name, fano in fanos.items():
            r = pd.Series(fano).corr(pd.Series(fanos["recorded"]))
            found.setdefault(name, []).append([*fano[places], r])
    rows = []
    for name, values in found.items():
        table = pd.DataFrame(values)
        lower = [f"{(table[1] < table[k]).sum()}" for k in (0, 2)]
        rows.append([name, *map("{:z.2f}".format, table.median()), " / ".join(lower)])
    header = ["smallest", "preferred", "largest", "r", "lower at preferred"]
    print_table(["Fano factor", *header], rows)


def speed(recording):
    """Fit 100 cells at once and one by one, on all their trials."""
    X, rows = recording.stimulus, []
    Y = recording.responses[:, np.arange(100) % len(recording.names)]
    for model in MODELS[:2]:
        rows.append([model])
        for targets in [Y], Y.T:
            start = time.process_time()
            for y in targets:
                SizeTuningRegressor(model, verbose=0).fit(X, y)
            rows[-1].append(f"{time.process_time() - start:.1f} s")
    print_table(["100 cells", "in one fit", "in 100 fits"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fit, variability, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    recording = load_nurminen_v1(arguments.path)
    for part in arguments.parts:
        parts[part](recording)
